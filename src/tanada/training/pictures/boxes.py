"""Reads the boxes of a folder's pictures, from Pascal VOC's XML or COCO's JSON."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tanada.errors import InvalidInput
from tanada.models.pictures import opened, orientation_of, upright_size
from tanada.training.pictures.folders import Finder, Labelled, Listing, same_shape

Corners = tuple[float, float, float, float]
_MASKS = re.compile("(^|/)(masks?|segmentationclass)/", re.I)
_SIDES = ("xmin", "ymin", "xmax", "ymax")


class Box(NamedTuple):
    label: str
    corners: Corners  # left, top, right and bottom


class _Annotation(NamedTuple):
    picture: str
    where: str
    size: tuple[float, float]  # as the file states it; zeros if it does not
    boxes: list[Box]


def read_boxes(folder: Path, *, for_test: bool = False) -> Labelled:
    """Each label is a list of boxes, whose corners are shares of the upright picture's sides."""
    listing = Listing(folder, for_test=for_test)
    pictures = [name for name in listing.pictures if not _MASKS.search(name)]
    finder, found, dropped = Finder(pictures), dict[str, tuple[str, list[Box]]](), 0
    voc = [each for name in listing.others if name.lower().endswith(".xml") for each in _voc(folder, name, finder)]
    files = [name for name in listing.others if name.lower().endswith(".json") and not voc]
    coco = {name: list(_coco(folder, name, finder)) for name in files}
    listing.declare_image_sets("main", finder)
    listing.declare({each.picture: name.rpartition("/")[2] for name in coco for each in coco[name]})
    for annotation in (each for each in chain(voc, *coco.values()) if listing.is_used(each.picture)):
        boxes = _shares(annotation, folder / annotation.picture)
        if annotation.picture in found:
            earlier = found[annotation.picture][0]
            raise InvalidInput(f"{annotation.picture} is labelled by {earlier} and by {annotation.where}. Keep one.")
        found[annotation.picture] = annotation.where, boxes
        dropped += len(annotation.boxes) - len(boxes)
    if not any(boxes for _, boxes in found.values()):
        raise InvalidInput(f"{folder} holds no boxes. Add a Pascal VOC .xml for each picture, or one COCO .json.")
    return listing.labelled({name: boxes for name, (_, boxes) in found.items()}, pictures, boxes_without_area=dropped)


def _voc(folder: Path, name: str, finder: Finder) -> Iterator[_Annotation]:
    where = str(folder / name)
    try:
        root = ElementTree.parse(folder / name).getroot()
    except (ElementTree.ParseError, ValueError, OSError) as error:
        raise InvalidInput(f"{where} is not XML that can be read: {error}. Save it again in UTF-8.") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        return
    # People rename the two files together, and leave the old name inside.
    own = PurePosixPath(name).stem
    picture = finder.one(own if finder.find(own, name) else root.findtext("filename") or own, where, name)
    boxes = []
    for number, item in enumerate(root.findall("object"), 1):
        place = f"{where}, object {number}"
        left, top, right, bottom = (_number(item.findtext(f"bndbox/{side}"), place, side) for side in _SIDES)
        boxes.append(Box(_label(item.findtext("name"), place), (left, top, right, bottom)))
    width, height = (_number(root.findtext(f"size/{side}") or 0, where, side) for side in ("width", "height"))
    yield _Annotation(picture, where, (width, height), boxes)


def _coco(folder: Path, name: str, finder: Finder) -> Iterator[_Annotation]:
    where = str(folder / name)
    try:
        content = json.loads((folder / name).read_bytes())
    except (ValueError, OSError, RecursionError) as error:
        raise InvalidInput(f"{where} is not JSON that can be read: {error}. Mend or remove it.") from None
    if not (isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()):
        return
    place, near = where, "/".join(re.split(r"[/_.-]", name))  # instances_val.json is near val/
    try:
        labels = {str(item["id"]): _label(item["name"], where) for item in content["categories"]}
        boxes: dict[str, list[Box]] = {str(item["id"]): [] for item in content["images"]}
        for number, item in enumerate(content["annotations"], 1):
            place = f"{where}, annotation {number}"
            if not int(item.get("iscrowd") or 0):
                left, top, width, height = (_number(value, place, "bbox") for value in item["bbox"])
                box = Box(labels[str(item["category_id"])], (left, top, left + width, top + height))
                boxes[str(item["image_id"])].append(box)
        for number, item in enumerate(content["images"], 1):
            place = f"{where}, image {number}"
            width, height = (_number(item.get(side) or 0, place, side) for side in ("width", "height"))
            picture = finder.one(item["file_name"], place, near)
            yield _Annotation(picture, place, (width, height), boxes[str(item["id"])])
    except InvalidInput:
        raise
    except KeyError as error:
        raise InvalidInput(f"{place}: the key or id {error} is not in the file. Add it, or remove the entry.") from None
    except (TypeError, ValueError, AttributeError):
        raise InvalidInput(f"{place} is not in COCO's form, in which a bbox is [left, top, width, height].") from None


def _number(value: Any, place: str, name: str) -> float:
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InvalidInput(f"{place}: {name} needs a number of pixels, but is {value!r:.40}. Mend it.")
    return number


def _label(value: Any, place: str) -> str:
    if not (label := unicodedata.normalize("NFC", "" if value is None else str(value)).strip()):
        raise InvalidInput(f"{place} has no name. Give it its class.")
    return label


def _shares(annotation: _Annotation, picture: Path) -> list[Box]:
    """Leaves out the boxes that have no area inside the picture."""
    with opened(picture) as stored:
        size, turn = upright_size(stored), orientation_of(stored)
    width, height = stated = annotation.size if min(annotation.size) > 0 else size
    is_as_stored = not same_shape(stated, size)
    if is_as_stored and not (turn >= 5 and same_shape(stated, size[::-1])):
        raise InvalidInput(
            f"{annotation.where} is for a picture of {width:g} by {height:g}, but {picture} is {size[0]} by {size[1]}. "
            "Label this picture again, or mend the size."
        )
    if annotation.boxes and max(max(box.corners) for box in annotation.boxes) <= 1 < min(size) / 8:
        raise InvalidInput(f"{annotation.where} has corners from 0 to 1. Give them in pixels.")
    boxes = []
    for label, corners in annotation.boxes:
        across = [min(1.0, max(0.0, value / width)) for value in corners[::2]]
        down = [min(1.0, max(0.0, value / height)) for value in corners[1::2]]
        if is_as_stored:
            across, down = [1 - y if turn in (6, 7) else y for y in down], [1 - x if turn >= 7 else x for x in across]
        if across[0] != across[1] and down[0] != down[1]:
            boxes.append(Box(label, (min(across), min(down), max(across), max(down))))
    return boxes
