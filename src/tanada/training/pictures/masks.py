"""Reads the masks of a folder's pictures."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from tanada.errors import InvalidInput, listed
from tanada.models.pictures import EXIF_ORIENTATION, opened, orientation_of, upright_size
from tanada.models.signature import Array
from tanada.training.pictures.folders import Finder, Labelled, Listing, same_shape

IGNORED = 255
_FOLDERS = ("masks", "mask", "labels", "annotations", "segmentationclass")
_ENDINGS = ("_mask", "-mask", ".mask")
_LEAST_STEP_OF_GREYS = 10
_COLOUR = 1 << 24  # added to a colour's code, to keep it apart from a number


def read_masks(folder: Path, *, for_test: bool = False) -> Labelled:
    """Each label is the path of a mask: a file of the picture's name in `masks`, or beside it with `_mask` added."""
    listing = Listing(folder, for_test=for_test)
    masks = {name: meant for name in listing.pictures if (meant := _picture_meant(name))}
    if not masks:
        raise InvalidInput(f"{folder} holds no masks. Put the pictures in images/, and PNGs of their names in masks/.")
    pictures, found = [name for name in listing.pictures if name not in masks], dict[str, Path]()
    listing.declare_image_sets("segmentation", finder := Finder(pictures))
    for mask, meant in masks.items():
        picture = finder.one(meant, f"The mask {folder / mask}", mask)
        if found.setdefault(picture, folder / mask) != folder / mask:
            raise InvalidInput(f"{picture} has two masks, {found[picture]} and {folder / mask}. Keep one.")
    return listing.labelled(found, pictures)


def _picture_meant(name: str) -> str | None:
    path = PurePosixPath(name)
    ending = next((ending for ending in _ENDINGS if path.stem.casefold().endswith(ending)), "")
    if not (ending or any(part.casefold() in _FOLDERS for part in path.parts[:-1])):
        return None
    return path.stem[: len(path.stem) - len(ending)]


def mask_values(mask: Path, picture: Path) -> Array:
    """The mask's numbers, or the codes of its colours, turned as its picture is shown."""
    with opened(picture) as stored:
        size, turn = upright_size(stored), orientation_of(stored)
    with opened(mask) as image:
        if image.format == "JPEG":
            raise InvalidInput(f"The mask {mask} is a JPEG, which blurs its values. Make it again as a PNG.")
        if not same_shape(upright_size(image), size) and turn >= 5 and same_shape(image.size, size[::-1]):
            image.getexif()[EXIF_ORIENTATION] = turn  # it was drawn on the picture as stored
        image = ImageOps.exif_transpose(image)
        if not same_shape(image.size, size):
            raise InvalidInput(f"The mask {mask} is {image.size}, but its picture is {size}. Give them one shape.")
        if len(image.getbands()) == 1:
            return np.asarray(image).astype(np.int32) * (255 if image.mode == "1" else 1)
        pixels = np.asarray(image.convert("RGBA")).astype(np.int32)
    red, green, blue = np.moveaxis(pixels[..., :3] * (pixels[..., 3:] > 0), 2, 0)
    values: Array = np.where((red == green) & (green == blue), red, _COLOUR + (red << 16) + (green << 8) + blue)
    return values


def resized(values: Array, size: tuple[int, int]) -> Array:
    return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.NEAREST))


def _colours_of(mask: Path) -> dict[int, tuple[int, ...]]:
    """Those of the palette's entries that it uses, if it has a palette."""
    with opened(mask) as image:
        palette, used = (image.getpalette() or [], image.histogram()) if image.mode == "P" else ([], [])
    return {index: tuple(palette[3 * index : 3 * index + 3]) for index, count in enumerate(used) if count}


def require_one_palette(masks: Iterable[Path]) -> None:
    known: dict[int, tuple[tuple[int, ...], Path]] = {}
    for mask in masks:
        for index, colour in _colours_of(mask).items():
            if known.setdefault(index, (colour, mask))[0] != colour:
                raise InvalidInput(
                    f"Index {index} has one colour in {known[index][1]} and another in {mask}. Save the masks in RGB, "
                    "or with one palette."
                )


def class_values(found: Collection[frozenset[int]], count: int | None = None) -> list[int]:
    """The values that are classes, from those of each mask. Beside class numbers 255 marks a gap, unless the
    `count` of classes says otherwise."""
    values = sorted(frozenset[int]().union(*found))
    if values == [0, 1, IGNORED] and count != len(values) and not any(each >= {1, IGNORED} for each in found):
        raise InvalidInput("Some masks mark their objects with 1 and others with 255. Use one of the two in all.")
    others = [value for value in values if value != IGNORED]
    if count != len(values) and any(high - low < _LEAST_STEP_OF_GREYS for low, high in pairwise(others)):
        values = others
    if not 2 <= len(values) < IGNORED:
        advice = "Mark the objects in them." if len(values) < 2 else "Save them without smoothed edges."
        raise InvalidInput(f"The masks hold {len(values):,} different values, and 2 to 254 can be classes. {advice}")
    return values


def class_names(values: Sequence[int], given: Sequence[str] | None) -> tuple[Any, ...]:
    if given is None:
        if max(values) < _COLOUR:
            return tuple(values)
        return tuple(f"#{value - _COLOUR if value >= _COLOUR else value * 0x010101:06x}" for value in values)
    if len(set(given)) == len(given) == len(values):
        return tuple(given)
    raise InvalidInput(
        f"classes needs a name for each of the masks' values, in order: {listed(class_names(values, None))}."
    )


def places_of(mask: Array, values: Sequence[int]) -> Array:
    """Each pixel's place among the values; `IGNORED` for any other."""
    known = np.array(values)
    places = known.searchsorted(mask).clip(max=len(known) - 1)
    return np.where(known[places] == mask, places, IGNORED).astype(np.uint8)
