import numpy as np
import pytest

import tanada as td
from tanada import ops

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def test_replayed_graphs_give_the_weights_of_plain_steps():
    from tanada.training import fit

    x, weights = np.random.default_rng(0).normal(size=(640, 4)), []
    for graphs in False, True:
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 2))
        history = fit(net, (x, (x[:, 0] > 0).astype(int)), 0.1, epochs=3, learning_rate=0.02, graphs=graphs)
        assert history.device != "CPU" and net[0].weight.is_cpu
        weights.append(net[0].weight.detach())
    np.testing.assert_allclose(*weights, atol=1e-3)


def test_pictures_learn_in_a_step_and_the_cpus_graph_agrees(by_colour):
    @td.workflow
    def flow() -> td.Model:
        return ops.train_image_classifier(
            by_colour[0], pretrained=False, size=64, batch_size=8, epochs=30, patience=None
        )

    model = flow.run().result
    assert model.summary["device"] != "CPU" and model.summary["onnx_difference"] < 1e-3
    assert ops.evaluate(model, by_colour[1])["accuracy"] > 0.9


def test_texts_of_many_lengths_learn():
    random = np.random.default_rng(0)
    labels = random.choice(["cat", "dog"], 2000)
    rows = td.Dataset({"text": [f"{'very ' * random.integers(40)}{label}" for label in labels], "label": labels})
    model = ops.train_text_classifier(rows, "text", "label", epochs=3)
    assert model.summary["device"] != "CPU" and ops.evaluate(model, rows)["accuracy"] == 1


def test_masks_and_boxes_learn(scene, save, voc, tmp_path):
    for number in range(64):
        picture, mask, boxes = scene(*[("red",), ("blue",), ("red", "blue")][number % 3])
        save(f"pixels/images/{number}.png", picture), save(f"pixels/masks/{number}.png", mask)
        save(f"boxes/{number}.png", picture), save(f"boxes/{number}.xml", voc(boxes))
    small = {"backbone": "test_efficientnet", "pretrained": False, "size": 64, "learning_rate": 5e-3}
    assert ops.evaluate(ops.train_segmenter(tmp_path / "pixels", **small), tmp_path / "pixels")["miou"] > 0.8
    assert ops.evaluate(ops.train_detector(tmp_path / "boxes", **small), tmp_path / "boxes")["ap50"] > 0.8
