"""Finds red cells, white cells and platelets in pictures of blood. The data is BCCD (MIT), with Pascal VOC boxes.

It is at https://github.com/Shenggan/BCCD_Dataset.

tanada run examples/blood_cells.py:detect --data BCCD
"""

import shutil
import tempfile
from xml.etree import ElementTree

import numpy as np

import tanada as td
from tanada import ops
from tanada.training.pictures.scores import box_scores

CELLS = ["Platelets", "RBC", "WBC"]


@td.operator(cache=True)
def part(data: td.Folder, is_test: bool) -> td.Folder:
    """Every fifth picture is for the test."""
    folder, boxes = tempfile.mkdtemp(), {path.stem: path for path in data.rglob("*.xml")}
    for number, picture in enumerate(sorted(data.rglob("*.jpg"))):
        if (number % 5 == 0) == is_test:
            shutil.copyfile(picture, f"{folder}/{picture.name}")
            shutil.copyfile(boxes[picture.stem], f"{folder}/{picture.stem}.xml")
    return td.Folder(folder)


@td.operator
def baseline(test: td.Folder) -> float:
    """Of giving each picture the boxes of the one before."""
    pictures = []
    for path in sorted(test.glob("*.xml")):
        cells = ElementTree.parse(path).findall("object")
        corners = [[float(side.text) for side in cell.find("bndbox")] for cell in cells]
        pictures.append(
            np.column_stack([corners, [CELLS.index(cell.findtext("name")) for cell in cells], [1] * len(cells)])
        )
    return box_scores([pictures[-1], *pictures[:-1]], pictures)["ap50"]


@td.workflow
def detect(data: td.Folder, epochs: int = 12) -> dict[str, float]:
    model, test = ops.train_detector(part(data, False), epochs=epochs), part(data, True)
    scores = ops.evaluate(model, test)
    return {"ap50": scores["ap50"], "ap": scores["ap"], "baseline": baseline(test)}
