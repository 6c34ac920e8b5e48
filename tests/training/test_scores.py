import numpy as np
import pytest
from sklearn import metrics

from tanada.models.neural.heads import Boxes
from tanada.training.pictures import scores

RANDOM = np.random.default_rng(0)


def test_labels_and_masks_score_as_in_scikit_learn():
    said, actual = RANDOM.random((2, 50, 4)) < [0.1, 0.3, 0.5, 0.9]
    expected = {f"{mean}_f1": metrics.f1_score(actual, said, average=mean) for mean in ("macro", "micro")}
    assert scores.label_scores(said, actual) == pytest.approx(expected)
    said, actual = RANDOM.choice([0, 1, 3], (9, 9)), RANDOM.choice([0, 1, 3, 255], (9, 9))
    pair = actual[actual != 255], said[actual != 255]
    expected = {"miou": metrics.jaccard_score(*pair, average="macro"), "pixel_accuracy": metrics.accuracy_score(*pair)}
    assert scores.mask_scores(scores.confusion(said, actual, 5)) == pytest.approx(expected)


def test_average_precision():
    actual = [np.array([[0, 0, 10, 10, 0], [20, 0, 30, 10, 0]]), np.empty((0, 5))]
    hit, twice, loose = [0, 0, 10, 10, 0, 0.9], [0, 0, 10, 10, 0, 0.8], [20, 0, 30, 6.2, 0, 0.7]
    found = scores.box_scores([np.array([loose, hit, twice]), np.array([[0, 0, 10, 10, 1, 0.99]])], actual)
    # Precision is 1 up to a recall of a half. It is two thirds beyond, for the overlaps up to 0.6.
    with_loose, without = (51 + 50 * 2 / 3) / 101, 51 / 101
    assert found == pytest.approx({"ap50": with_loose, "ap": 0.3 * with_loose + 0.7 * without})
    assert scores.box_scores([np.empty((0, 6))] * 2, actual) == {"ap": 0, "ap50": 0}


def test_overlapping_boxes_are_dropped_as_by_torchvision():
    torch, ops = pytest.importorskip("torch"), pytest.importorskip("torchvision.ops")
    boxes, chances = np.sort(RANDOM.random((80, 2, 2)), axis=1).reshape(-1, 4), RANDOM.uniform(0.1, 1, (80, 2))
    flat = np.repeat(boxes, 2, axis=0), chances.ravel(), np.tile([0, 1], 80)
    kept = ops.batched_nms(*map(torch.from_numpy, flat), 0.5).numpy()
    assert 10 < len(kept) < 150
    np.testing.assert_array_equal(Boxes().found(chances, boxes), np.column_stack([flat[0], flat[2], flat[1]])[kept])
