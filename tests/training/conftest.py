import numpy as np
import pytest
from PIL import Image, ImageDraw

COLOURS = {"red": (220, 30, 30), "blue": (30, 30, 220)}


@pytest.fixture
def scene():
    """Makes a noisy picture with a rectangle of each of the named colours. Gives it, its mask and its boxes."""
    random = np.random.default_rng(0)

    def make(*names, size=(96, 64)):
        picture = Image.fromarray(random.integers(100, 156, (size[1], size[0], 3), np.uint8))
        mask, boxes, half = Image.new("L", size), [], size[0] // 2
        for name, side in zip(names, random.permutation(2).tolist(), strict=False):
            width, height = random.integers(half // 2, half - 4), random.integers(size[1] // 3, size[1] // 2 + 8)
            left, top = side * half + random.integers(half - width), random.integers(size[1] - height)
            box = [int(each) for each in (left, top, left + width, top + height)]
            for canvas, fill in (picture, COLOURS[name]), (mask, 1 + list(COLOURS).index(name)):
                ImageDraw.Draw(canvas).rectangle([*box[:2], box[2] - 1, box[3] - 1], fill)
            boxes.append((name, box))
        return picture, mask, boxes

    return make


@pytest.fixture
def save(tmp_path):
    def save(name, content, **options):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(path, **options)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def voc():
    def text(boxes, size=(96, 64), file="other.jpg"):
        sides = ("xmin", "ymin", "xmax", "ymax")
        corners = ["".join(f"<{side}>{at}</{side}>" for side, at in zip(sides, box, strict=True)) for _, box in boxes]
        items = [
            f"<object><name>{box[0]}</name><bndbox>{at}</bndbox></object>"
            for box, at in zip(boxes, corners, strict=True)
        ]
        stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        return f"<annotation><filename>{file}</filename>{stated}{''.join(items)}</annotation>"

    return text


@pytest.fixture
def by_colour(scene, save, tmp_path):
    """Folders `train` and `test`, with a subfolder for each colour."""
    for part, count in ("train", 24), ("test", 6):
        for name in COLOURS:
            for number in range(count):
                save(f"{part}/{name}/{number}.jpg", scene(name)[0])
    return tmp_path / "train", tmp_path / "test"
