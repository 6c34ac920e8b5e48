"""Three tasks on Fashion-MNIST (Zalando Research, MIT), which Debian installs by `apt install dataset-fashion-mnist`.

tanada run examples/clothes.py:classify    # which garment is this?
tanada run examples/clothes.py:tag         # which are on this sheet of four?
tanada run examples/clothes.py:segment     # and at which pixels?
"""

import gzip
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import tanada as td
from tanada import ops

DEBIAN = td.Folder("/usr/share/datasets/fashion-mnist")
NAMES = ["T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


def garments(data: td.Folder, part: str, count: int) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.frombuffer(gzip.decompress((data / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
    kinds = np.frombuffer(gzip.decompress((data / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return pixels.reshape(-1, 28, 28)[:count], kinds[:count]


def save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)


def tiled(four: np.ndarray) -> np.ndarray:
    return np.block([[four[0], four[1]], [four[2], four[3]]])


@td.operator(cache=True)
def singles(data: td.Folder, part: str, count: int) -> td.Folder:
    folder = Path(tempfile.mkdtemp())
    for number, (pixels, kind) in enumerate(zip(*garments(data, part, count), strict=True)):
        save(pixels, folder / NAMES[kind] / f"{number}.png")
    return td.Folder(folder)


@td.operator(cache=True)
def sheets(data: td.Folder, part: str, count: int, with_masks: bool) -> td.Folder:
    """A mask gives a garment's class to the pixels that are not black."""
    folder, (pixels, kinds), lines = Path(tempfile.mkdtemp()), garments(data, part, 4 * count), ["file,labels"]
    for number, (four, codes) in enumerate(zip(pixels.reshape(-1, 4, 28, 28), kinds.reshape(-1, 4), strict=True)):
        save(tiled(four), folder / "images" / f"{number}.png")
        lines.append(f"{number}.png,{';'.join(NAMES[code] for code in codes)}")
        if with_masks:
            save(tiled((four > 10) * (codes[:, None, None] + 1)), folder / "masks" / f"{number}.png")
    if not with_masks:
        (folder / "labels.csv").write_text("\n".join(lines))
    return td.Folder(folder)


@td.operator
def baselines(data: td.Folder, count: int) -> dict[str, float]:
    """Of saying the commonest class, every tag, and background."""
    pixels, kinds = garments(data, "t10k", 4 * count)
    shares = np.array([(kinds.reshape(-1, 4) == kind).any(axis=1).mean() for kind in range(len(NAMES))])
    return {
        "accuracy": float(np.bincount(kinds).max() / len(kinds)),
        "macro_f1": float((2 * shares / (1 + shares)).mean()),
        "miou": float((pixels <= 10).mean() / (1 + len(NAMES))),
    }


@td.workflow
def classify(data: td.Folder = DEBIAN, pictures: int = 3000, epochs: int = 3) -> dict[str, float]:
    model = ops.train_image_classifier(singles(data, "train", pictures), size=96, epochs=epochs)
    scores = ops.evaluate(model, singles(data, "t10k", 1000))
    return {"accuracy": scores["accuracy"], "baseline": baselines(data, 250)["accuracy"]}


@td.workflow
def tag(data: td.Folder = DEBIAN, pictures: int = 1500, epochs: int = 5) -> dict[str, float]:
    model = ops.train_image_classifier(sheets(data, "train", pictures, False), size=128, epochs=epochs)
    scores = ops.evaluate(model, sheets(data, "t10k", 250, False))
    return {"macro_f1": scores["macro_f1"], "baseline": baselines(data, 250)["macro_f1"]}


@td.workflow
def segment(data: td.Folder = DEBIAN, pictures: int = 600, epochs: int = 6) -> dict[str, float]:
    folder = sheets(data, "train", pictures, True)
    model = ops.train_segmenter(folder, classes=["background", *NAMES], size=128, epochs=epochs)
    scores = ops.evaluate(model, sheets(data, "t10k", 250, True))
    return {"miou": scores["miou"], "baseline": baselines(data, 250)["miou"]}
