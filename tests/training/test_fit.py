"""The trainer, with the user's own module and data."""

import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tanada as td

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.utils.data import DataLoader, TensorDataset  # noqa: E402

from tanada.training import fit  # noqa: E402
from tanada.training.batches import Arrays, held_out  # noqa: E402
from tanada.training.plan import Diverged  # noqa: E402

X = np.random.default_rng(0).normal(size=(300, 4))
Y = (X[:, 0] + X[:, 1] > 0).astype(int)
PAIRS = TensorDataset(torch.tensor(X).float(), torch.tensor(Y))


def network(outputs=2):
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, outputs))


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        (X.tolist(), Y.tolist()),
        (X, Y[:, None] > 0),
        PAIRS,
        list(zip(X, Y, strict=True)),
        DataLoader(PAIRS, 32, shuffle=True),
    ],
)
def test_it_learns_from_each_kind_of_data(data):
    history = fit(net := network(), data, (X, Y), learning_rate=0.02)
    assert history.best["validation_accuracy"] > 0.95
    assert (td.Model(net, classes=[0, 1]).predict(X) == Y).mean() == history.best["validation_accuracy"]


def test_ignored_targets_and_frozen_layers_are_left_out():
    net = nn.Sequential(nn.BatchNorm1d(4).requires_grad_(False).eval(), network())
    history = fit(net, (X, Y), (X, np.where(X[:, 2] > -1, -100, Y)), learning_rate=0.02)
    assert history.best["validation_accuracy"] > 0.9 and not net[0].running_mean.any()


def test_the_libraries_networks_train():
    transformers, models = pytest.importorskip("transformers"), pytest.importorskip("torchvision.models")
    pictures = np.random.default_rng(0).normal(size=(8, 3, 32, 32))
    assert fit(models.mnasnet0_5(num_classes=2), (pictures, Y[:8]), 0.25, epochs=1).best["validation_loss"] > 0
    sizes = {
        "vocab_size": 9,
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    ids = torch.randint(1, 9, (64, 5), generator=torch.manual_seed(0))
    tagger = transformers.BertForTokenClassification(transformers.BertConfig(**sizes))
    rows = [{"input_ids": row, "labels": row % 2} for row in ids]
    assert fit(tagger, rows, 0.2, learning_rate=0.02, batch_size=8).best["validation_accuracy"] == 1


def test_a_loss_may_view_the_outputs():
    pictures = np.random.default_rng(0).normal(size=(16, 2, 5, 5))
    options = {"loss": lambda said, wanted: (said.view(-1) - wanted.view(-1)).square().mean(), "learning_rate": 0.1}
    assert fit(nn.Conv2d(2, 2, 1), (pictures, pictures), batch_size=2, **options).best["loss"] < 0.01


def test_moments_from_another_layout_take_that_of_their_weights():
    from tanada.training import goals, hardware, plan, stepping

    net = nn.Conv2d(3, 4, 3, bias=False).to(memory_format=torch.channels_last)
    stepper = stepping.Stepper(hardware.Hardware(net, "full"), goals.AMOUNTS, plan.Plan(1, 1, 0.1), 1, None)
    moment = torch.rand(4, 3, 3, 3)
    stepper.restore({0: {"step": torch.tensor(1.0), "exp_avg": moment, "exp_avg_sq": moment}})
    assert stepper.state()[0]["exp_avg"].stride() == net.weight.stride() and stepper.state()[0]["exp_avg"].equal(moment)


@pytest.mark.parametrize("loss", [None, nn.MSELoss()])
def test_amounts_are_not_broadcast(loss):
    history = fit(network(1), (X, X[:, 0]), 0.2, loss=loss, learning_rate=0.02)
    assert history.best["validation_loss"] < 0.02 and history.precision == "float32"


def test_a_seed_fixes_the_result_and_leaves_the_callers_generators_alone():
    nets = network(), network(), network()
    before = random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
    first, again, other = (
        fit(net, (X, Y), epochs=2, seed=seed).epochs for net, seed in zip(nets, (0, 0, 1), strict=True)
    )
    assert first == again != other
    assert before == (random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()[1].tolist())


def test_it_stops_early_and_keeps_the_best_epoch():
    history = fit(net := network(), (X, Y), (X, 1 - Y), learning_rate=0.02, epochs=10, patience=2)
    assert (history.best_epoch, len(history.epochs)) == (1, 5)
    loss = nn.functional.cross_entropy(net.eval()(PAIRS.tensors[0]), 1 - PAIRS.tensors[1])
    assert loss.item() == pytest.approx(history.best["validation_loss"], rel=1e-5)


def test_the_users_loss_score_and_optimizer():
    def wrongness(outputs, targets):
        return float((outputs.argmax(1) != targets).float().mean())

    options = {"loss": nn.MultiMarginLoss(), "optimizer": lambda weights: torch.optim.SGD(weights, 0.3)}
    history = fit(network(), PAIRS, 0.3, score=wrongness, patience=None, **options)
    assert history.best_epoch == 1 and history.epochs[-1]["validation_wrongness"] < 0.15


def test_a_network_that_refuses_the_quick_layout_trains_and_is_handed_back_as_it_came():
    class Viewing(nn.Module):
        def __init__(self):
            super().__init__()
            self.filters, self.decide = nn.Conv2d(4, 8, 3, 2, groups=2), nn.Linear(8 * 9, 2)

        def forward(self, pictures):
            return self.decide(self.filters(pictures).view(len(pictures), -1))

    pictures, net = np.tile(X[:, :, None, None], (7, 7)), Viewing().eval()
    history = fit(net, (pictures, Y), 0.2, learning_rate=0.02, precision="mixed")
    assert history.best["validation_accuracy"] > 0.9
    assert (td.Model(net).predict(pictures).argmax(1) == Y).mean() > 0.9
    assert not net.training and "forward" not in vars(net.filters) and net.filters.weight.is_contiguous()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(network(), (X, Y[:9])), r"same number of rows, but they have \[9, 300\]"),
        (lambda: fit(network(), (X, Y.astype(str))), "array 2 holds others"),
        (lambda: fit(network(), X), "An example is a tuple"),
        (lambda: fit(network(), "rows.csv"), "needs a tuple of arrays"),
        (lambda: fit(network(), (X[:0], Y[:0])), "no examples"),
        (lambda: fit(network(1), (X, Y)), "need a score each"),
        (lambda: fit(network(), (X, Y * 1.0)), "needs a target for each output"),
        (lambda: fit(network(), (X, Y + 1)), "2 classes from 0"),
        (lambda: fit(nn.LazyLinear(2), (X, Y)), "Call the network once"),
        (lambda: fit(network(), (X, Y), 20), r"validation=20\) needs a share"),
        (lambda: fit(network(), DataLoader(PAIRS), 0.1), "Give a second one"),
        (lambda: fit(network(), (X, Y), epochs=0), r"epochs=0\) needs a whole number"),
        (lambda: fit(nn.ReLU(), (X, Y)), "weights to train"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(td.InvalidInput, match=message):
        call()


def test_a_loss_that_is_no_number_ends_the_training():
    with pytest.raises(Diverged, match="The loss is nan by step 10"):
        fit(network(), (np.where(X > 2.5, np.nan, X), Y))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=300), st.integers(1, 40), st.floats(0, 0.9), st.booleans())
def test_an_epoch_has_every_example_and_can_go_on_anywhere(groups, size, share, by_length):
    groups = np.array(groups)
    rows, held = held_out(len(groups), share, 3, groups)
    assert sorted([*rows, *held]) == list(range(len(groups))) and set(groups[rows]) == set(groups)
    assert abs(len(held) - share * len(groups)) <= len(set(groups))
    examples = Arrays([np.arange(len(groups))], rows)
    examples.lengths = groups[rows] if by_length else None
    whole, rest = ([batch[0].tolist() for batch in examples.shuffled(size, 0, 1, start)] for start in (0, 2))
    assert {row for batch in whole for row in batch} == set(rows) and rest == whole[2:]
    assert len(whole) == examples.count(size) and {len(batch) for batch in whole} == {min(size, len(rows))}


KILLED = """
import numpy as np, torch
from tanada.training import checkpoints, fit

@td.operator
def learn(dies_at: int, within: bool) -> list[float]:
    checkpoints._SECONDS_WITHIN_EPOCH, checkpoints._WORK_PER_SAVE = 0 if within else 60, 0
    x = np.random.default_rng(0).normal(size=(200, 4))
    calls, y = [], (x[:, 0] > 0).astype(int)

    def loss(outputs, targets):
        calls.append(torch.is_grad_enabled())
        if sum(calls) == dies_at and not Path("died").exists():
            Path("died").touch()
            os.kill(os.getpid(), 9)
        return torch.nn.functional.cross_entropy(outputs, targets)

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 2))
    for _ in range(2):
        fit(net, (x, y), 0.2, loss=loss, epochs=3, batch_size=16)
    return [sum(calls), *net[0].weight.flatten().tolist()]

@td.workflow
def flow(dies_at: int = 0, within: bool = False, retries: int = 0) -> list[float]:
    return learn.options(retries=retries)(dies_at, within)
"""


def test_a_killed_step_goes_on_to_the_very_same_weights(project):
    project.write("flow.py", KILLED)
    whole = project.json("run", "flow.py:flow")
    killed = project.json("run", "flow.py:flow", "--dies-at", "45", status=1)
    resumed = project.json("resume", killed["id"])
    (project.folder / "died").unlink()
    retried = project.json("run", "flow.py:flow", "--dies-at", "15", "--within", "--retries", "1")
    assert [run["result"][0] for run in (whole, resumed, retried)] == [60, 20, 46]
    for run in resumed, retried:
        assert run["result"][1:] == whole["result"][1:]
        for name in "validation_loss", "fit2_validation_loss":
            assert td.get_run(run["id"]).curve(name) == td.get_run(whole["id"]).curve(name)
    assert {"loss", "fit2_loss", "best_validation_loss"} < set(resumed["metrics"])
