"""`td.Model` around the user's PyTorch module."""

import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tanada as td
from tanada import ops

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torchvision import models, transforms  # noqa: E402
from torchvision.transforms import v2  # noqa: E402

ROWS = np.random.default_rng(0).normal(size=(20, 3))
NORMALIZE = transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4])


def stored(model):
    return pickle.loads(pickle.dumps(model))


def expected(net, rows):
    return net.eval()(torch.as_tensor(rows).float()).detach().numpy()


def test_it_gives_what_the_module_gives_and_leaves_it_training():
    net = nn.Sequential(nn.Linear(3, 4), nn.Dropout(), nn.BatchNorm1d(4))
    model = td.Model(net)
    forms = ROWS, ROWS.tolist(), pd.DataFrame(ROWS, columns=[*"abc"]), torch.tensor(ROWS), list(torch.tensor(ROWS))
    found = [each.predict(rows) for each in (model, stored(model)) for rows in forms]
    assert net.training and net[1].training
    np.testing.assert_array_equal(found, [expected(net, ROWS)] * len(found))
    with pytest.raises(td.InvalidInput, match=r"needs numbers.*preprocess="):
        model.predict(["a.jpg"])


@pytest.mark.parametrize("last", [nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
def test_classes_make_a_classifier(last):
    model = td.Model(nn.Sequential(layer := nn.Linear(3, 3), last), classes=["a", "b", "b"])
    assert model.classes == ("a", "b", "b (2)")
    np.testing.assert_allclose(model.predict_proba(ROWS), torch.tensor(expected(layer, ROWS)).softmax(1), atol=1e-6)
    with pytest.raises(td.InvalidInput, match=r"shape \(3,\) for each row, but has 2 classes"):
        td.Model(layer, classes=["a", "b"]).predict(ROWS)
    with pytest.raises(td.InvalidInput, match="not finite"):
        model.predict([[1, np.nan, 2]])


@pytest.mark.parametrize(
    ("transform", "has_graph"),
    [
        (
            transforms.Compose([transforms.Resize(40), transforms.CenterCrop(33), transforms.ToTensor(), NORMALIZE]),
            True,
        ),
        (transforms.Compose([transforms.Resize((32, 32), Image.BICUBIC), transforms.ToTensor()]), True),
        (models.ResNet18_Weights.DEFAULT.transforms(), True),
        (transforms.Compose([transforms.Resize((32, 48)), transforms.ToTensor()]), False),
        (transforms.Compose([transforms.ToTensor(), transforms.Resize((32, 32))]), False),
        (v2.Compose([v2.ToImage(), v2.Resize((9, 9)), v2.ToDtype(torch.float32, scale=True)]), False),
    ],
)
def test_a_torchvision_transform_gives_the_same_numbers(transform, has_graph, scene, save):
    files = [save(f"{size[0]}.jpg", scene("red", size=size)[0]) for size in ((96, 64), (131, 300), (50, 50))]
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    model = stored(td.Model(net, preprocess=transform))
    wanted = expected(net, torch.stack([transform(Image.open(file)) for file in files]))
    np.testing.assert_allclose(model.predict(files), wanted, atol=1e-5)
    assert (model.predictor.graph is not None) == has_graph and model.signature.reads == "pictures"


def test_a_graph_is_made_on_request_and_keeps_the_preprocessing(tmp_path):
    model = td.Model(net := nn.Linear(2, 1), preprocess=lambda rows: 2 * rows[["b", "a"]].to_numpy())
    rows = pd.DataFrame(ROWS, columns=[*"abc"])
    with pytest.raises(td.InvalidInput, match="with_onnx"):
        model.save_onnx(tmp_path / "net.onnx")
    exported = stored(ops.to_onnx(model, rows))
    np.testing.assert_allclose(exported.predict(rows), expected(net, 2 * ROWS[:, [1, 0]]), atol=1e-6)
    assert exported.predictor.graph and exported.summary["onnx_difference"] < 1e-6


def test_another_size_than_the_graphs_goes_to_the_module():
    net, pictures = nn.Conv2d(1, 1, 3), np.ones((2, 1, 9, 9))
    np.testing.assert_allclose(
        td.Model(net).with_onnx(pictures[..., :5]).predict(pictures), expected(net, pictures), 1e-5
    )


class Branching(nn.Linear):
    def forward(self, rows):
        return super().forward(rows) if rows.abs().max() < 100 else -rows


class Drifting(nn.Linear):
    def forward(self, rows):
        return super().forward(rows) + (torch.onnx.is_in_onnx_export() or torch.compiler.is_exporting())


@pytest.mark.parametrize(("kind", "reason"), [(Branching, "data-dependent"), (Drifting, "differ from PyTorch's")])
def test_a_graph_that_could_answer_otherwise_is_refused(kind, reason):
    with pytest.raises(td.InvalidInput, match=f"cannot be exported to ONNX.*{reason}"):
        td.Model(kind(3, 3)).with_onnx(ROWS)


def test_a_module_of_the_users_opens_where_its_file_is_absent(project):
    project.write(
        "nets.py", "import torch\nclass Double(torch.nn.Module):\n    def forward(self, a, b): return 2 * a + b"
    )
    project.write("make.py", "import nets, torch\ntd.Model(nets.Double(), lambda n: (n, n * 10)).save('double.model')")
    project.call("make.py")
    assert td.Model(project.folder / "double.model").predict(np.array([1, 2])).tolist() == [12, 24]


def test_a_saved_graph_runs_on_the_devices_providers(tmp_path):
    onnxruntime, net = pytest.importorskip("onnxruntime"), nn.Linear(3, 2)
    td.Model(net).with_onnx(ROWS).save_onnx(tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx", providers=td.device().onnx_providers)
    assert session.get_providers() == ["CPUExecutionProvider"]
    np.testing.assert_allclose(
        session.run(None, {"input_0": ROWS.astype("float32")})[0], expected(net, ROWS), atol=1e-6
    )
