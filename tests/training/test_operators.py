"""Each operator learns, and its model predicts the same in every place."""

import base64
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tanada as td
from tanada import ops

torch = pytest.importorskip("torch")
onnxruntime = pytest.importorskip("onnxruntime")
SMALL = {"backbone": "test_efficientnet", "pretrained": False, "size": 64, "batch_size": 8, "learning_rate": 5e-3}


def test_a_table_with_text_and_gaps(penguins_csv):
    parts = ops.split(td.Dataset(penguins_csv), stratify="species")
    model = ops.train_neural_network(parts.train, "species", noise=0.1)
    assert ops.evaluate(model, parts.evaluation)["accuracy"] > 0.95
    mass = ops.train_neural_network(parts.train, "body_mass_g", skip_unlabelled=True)
    assert ops.evaluate(mass, parts.evaluation, skip_unlabelled=True)["r2"] > 0.75
    odd = parts.evaluation.to_pandas().assign(island="Atlantis", bill_depth_mm=np.inf, year=None)
    assert np.isfinite(mass.predict(odd)).all() and mass.summary["onnx_difference"] < 1e-4


def test_a_table_of_categories_alone():
    rows = pd.DataFrame(np.random.default_rng(0).choice(["x", "y"], (400, 2)), columns=["a", "b"])
    model = ops.train_neural_network(rows.assign(same=rows.a == rows.b), "same", epochs=8)
    assert model.predict([["x", "x"], ["x", "y"]]).tolist() == [True, False]


def sentences(count):
    random = np.random.default_rng(count)
    animals, deeds = (
        random.choice(["猫", "犬", "ウサギ"], (2, count)),
        random.choice(["走っている", "庭で静かに寝ている"], count),
    )
    first, second = ([f"{animal}が{deed}" for animal, deed in zip(side, deeds, strict=True)] for side in animals)
    return pd.DataFrame(
        {"a": first, "b": second, "same": animals[0] == animals[1], "animal": animals[0], "deed": deeds}
    )


def test_japanese_pairs():
    model = ops.train_text_classifier(sentences(300), "a", "same", pair="b", epochs=5)
    rows = sentences(50)
    assert ops.evaluate(model, rows)["accuracy"] == 1
    assert model.summary["onnx_difference"] < 1e-4
    singly = np.vstack([model.predict_proba(rows[row : row + 1]) for row in range(len(rows))])
    np.testing.assert_allclose(singly, model.predict_proba(rows), atol=1e-5)  # so padding changes nothing


def test_any_text_gets_a_class():
    model = ops.train_text_classifier(sentences(200), "a", "animal", epochs=2)
    assert model.predict(["ｳｻｷﾞが走っている", "猫が走っている"]).tolist() == ["ウサギ", "猫"]
    assert model.predict("犬が走っている").tolist() == ["犬"]
    assert np.isfinite(model.predict_proba(["", None, "[PAD]", "🐧", "猫" * 100_000])).all()
    assert model.predict([]).shape == (0,)


def test_an_encoder_from_a_folder(tmp_path):
    transformers = pytest.importorskip("transformers")
    rows, _ = sentences(300), torch.manual_seed(0)
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set("".join(rows.a)))]
    transformers.BertTokenizer(vocab={piece: place for place, piece in enumerate(pieces)}).save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), **sizes)).save_pretrained(tmp_path)
    model = ops.train_text_classifier(rows, "a", "deed", "b", td.Folder(tmp_path), learning_rate=2e-3, epochs=6)
    rows = sentences(40)
    assert ops.evaluate(model, rows)["accuracy"] == 1 and model.summary["onnx_difference"] < 1e-4
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)(
        list(rows.a), list(rows.b), padding=True, return_tensors="pt"
    )
    expected = model.unwrap().model(**inputs).logits.softmax(1).detach()
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-5)


FLOW = f"""
from tanada import ops

@td.workflow
def flow(train: td.Folder, test: td.Folder) -> td.Dataset:
    model = ops.train_image_classifier(train, epochs=8, **{SMALL})
    ops.promote(model, "colour@production", test, metric="accuracy")
    return ops.predict(model, test, probabilities=True)
"""


def test_pictures_are_classified_alike_by_a_workflow_a_batch_job_and_the_library(by_colour, project, save):
    project.write("flow.py", FLOW)
    run = td.get_run(project.json("run", "flow.py:flow", "--train", "train", "--test", "test")["id"])
    assert run.metrics["accuracy_of_candidate"] == 1 and len(run.curve("validation_accuracy")[0]) >= 5
    said, model = run.result.to_pandas(), td.load_model("colour@production")
    assert list(said.prediction) == [name.split("/")[0] for name in said.source] == list(model.predict(by_colour[1]))
    save("test/labels.csv", "file,label"), save("test/red/cut.jpg", (by_colour[1] / "red/0.jpg").read_bytes()[:900])
    arguments = "batch", "colour", "--input", "test", "--output", "out"
    assert "red/cut.jpg cannot be read as a picture" in project.call(*arguments, status=1).stderr
    project.call(*arguments, "--error-threshold", "1")
    scored = td.Dataset(project.folder / "out/predictions.csv").to_pandas()
    pd.testing.assert_frame_equal(scored[said.columns], said, atol=1e-5)
    script = "import sys, tanada; tanada.load_model('colour').predict(sys.argv[1]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, by_colour[1] / "red/0.jpg"]).split() == [b"False"]

    model.save_onnx(project.folder / "colour.onnx")
    pixels = td.training.Pictures(64, mean=[0.5] * 3, std=[0.5] * 3)([by_colour[1] / "red/0.jpg"])
    [logits] = onnxruntime.InferenceSession(project.folder / "colour.onnx").run(None, {"input_0": pixels})
    np.testing.assert_allclose(logits, model.unwrap()(torch.tensor(pixels)).detach(), atol=1e-4)


def test_train_and_val_folders_and_damaged_pictures(by_colour, save, tmp_path):
    by_colour[1].rename(tmp_path / "val")
    model = ops.train_image_classifier(tmp_path, epochs=1, **SMALL)
    assert model.classes == ("blue", "red") and model.summary["validation_pictures"] == 12
    assert model.to_bytes() == ops.train_image_classifier(tmp_path, epochs=1, **SMALL).to_bytes()
    assert ops.evaluate(model, tmp_path) == ops.evaluate(model, tmp_path / "val")
    with pytest.raises(td.InvalidInput, match="takes pictures, not a table"):
        ops.evaluate(model, td.Dataset({"a": [1]}))
    save("train/red/empty.png", b""), save("val/blue/page.jpg", "<html>")
    with pytest.raises(td.InvalidInput, match=r"red/empty\.png is damaged.*\n.*blue/page\.jpg is damaged"):
        ops.train_image_classifier(tmp_path, **SMALL)
    (tmp_path / "val/red").rename(tmp_path / "val/Red")
    with pytest.raises(td.InvalidInput, match='"Red" only among the pictures for validation'):
        ops.train_image_classifier(tmp_path, **SMALL)


def test_twelve_bits_in_sixteen_are_refused(save, tmp_path):
    for name in "a/1", "a/2", "b/1", "b/2":
        save(f"{name}.png", Image.fromarray(np.full((9, 9), 4095, np.uint16)))
    with pytest.raises(td.InvalidInput, match="nearly black"):
        ops.train_image_classifier(tmp_path, **SMALL)


@pytest.fixture
def scenes(scene, save, voc, tmp_path):
    """Labelled in all three ways, each in a folder of its own."""
    for part, count in ("train", 64), ("test", 12):
        lines = ["file,labels"]
        for number in range(count):
            picture, mask, boxes = scene(*[("red",), ("blue",), ("red", "blue"), ()][number % 4])
            for way in "tags", "pixels", "boxes":
                save(f"{way}/{part}/images/{number}.png", picture)
            save(f"pixels/{part}/masks/{number}.png", mask), save(f"boxes/{part}/{number}.xml", voc(boxes))
            lines.append(f"{number}.png,{'|'.join(name for name, _ in boxes)}")
        save(f"tags/{part}/labels.csv", "\n".join(lines))
    return tmp_path


def scored_as_csv(model, folder, project):
    ops.register(model, "scenes")
    project.call("batch", "scenes", "--input", str(folder), "--output", "out")
    return td.Dataset(project.folder / "out/predictions.csv").to_pandas().set_index("source").prediction


def test_several_labels(scenes, project):
    model = ops.train_image_classifier(scenes / "tags", epochs=20, patience=None, **SMALL)
    assert ops.evaluate(model, scenes / "tags/test") == {"macro_f1": 1, "micro_f1": 1}
    said = scored_as_csv(model, scenes / "tags/test/images", project)
    assert [json.loads(said[f"{number}.png"]) for number in (1, 2, 3)] == [["blue"], ["blue", "red"], []]


def test_masks(scenes, project):
    model = ops.train_segmenter(scenes / "pixels", ["none", "red", "blue"], epochs=8, **SMALL)
    assert ops.evaluate(model, scenes / "pixels/test")["miou"] > 0.85 and model.summary["onnx_difference"] < 1e-3
    [mask] = model.predict(scenes / "pixels/test/images/2.png")
    assert (mask == np.array(Image.open(scenes / "pixels/test/masks/2.png"))).mean() > 0.95
    address = scored_as_csv(model, scenes / "pixels/test/images", project)["2.png"]
    assert (mask == np.array(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))).mean() > 0.999


def test_boxes(scenes, project):
    model = ops.train_detector(scenes / "boxes", epochs=20, **SMALL)
    assert ops.evaluate(model, scenes / "boxes/test")["ap50"] > 0.9 and model.summary["onnx_difference"] < 1e-3
    best = json.loads(scored_as_csv(model, scenes / "boxes/test/images", project)["0.png"])[0]
    assert best["label"] == "red"
    assert best["box"] == pytest.approx(Image.open(scenes / "pixels/test/masks/0.png").getbbox(), abs=8)


def test_a_window_moves_pictures_masks_and_boxes_alike(scene):
    from tanada.training.pictures import examples

    picture, mask, [(_, box)] = scene("red", size=(64, 64))
    pixels, how, rows = np.array(picture)[None], examples.Augmentation(True, light=0), np.zeros(40, int)
    found = []
    for kind, targets in (examples.Masks, np.array(mask)[None]), (examples.Boxes, [np.array([[*box, 0]]) / 64]):
        each = kind(pixels, targets, rows, td.training.Pictures(64, None, [0] * 3, [1] * 3), how)
        found += each.finish(each.gather(np.arange(40), np.random.default_rng(0)))
    assert ((found[0][:, 0] > 0.7) == found[1]).float().mean() > 0.99 and len(found[1].unique(dim=0)) > 30
    for moved, boxes in zip(found[1], found[3], strict=True):
        for corners in boxes[:, :4] * 64:
            assert corners.tolist() == pytest.approx(Image.fromarray(moved.numpy()).getbbox(), abs=1)


def test_an_encoder_is_cached_only_where_its_weights_are_fixed(tmp_path):
    from tanada.ops import checks

    @td.operator(cache=True, derive=checks.train_text)
    def train(rows: td.Dataset, text: str, label: str, pair: str | None, encoder: str | td.Folder | None) -> td.Model:
        return td.Model(torch.nn.Identity())

    @td.workflow
    def flow():
        for encoder in None, td.Folder(tmp_path), f"maker/name@{'0a' * 20}", "maker/name@main", "maker/name":
            train(td.Dataset({"a": ["x"], "b": ["y"]}), "a", "b", None, encoder)

    flow.run()
    assert [step.cache == "hit" for step in flow.run().steps.values()] == [True, True, True, False, False]


def test_mistakes_are_found_before_anything_runs(by_colour):
    @td.workflow
    def flow(rows: td.Dataset):
        ops.train_text_classifier(rows, text="sentense", label="same")
        ops.evaluate(ops.train_detector(by_colour[0]), by_colour[1], ["accuracy"])
        ops.predict(ops.train_image_classifier(by_colour[0]), rows)

    with pytest.raises(td.CheckFailed, match=r'(?s)3 mistakes.*"sentence".*Choose from "ap", "ap50".*takes pictures'):
        flow.run(td.Dataset({"sentence": ["a"], "same": [True]}))
    with pytest.raises(td.InvalidInput, match='Did you mean "resnet18"'):
        ops.train_image_classifier(by_colour[0], backbone="resnet_18")
