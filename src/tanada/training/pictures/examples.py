"""Pictures as examples: decoded once, and augmented a batch at a time on the device."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from tanada.engine import access
from tanada.errors import InvalidInput
from tanada.models.neural.process import threads
from tanada.models.pictures import Pictures
from tanada.models.signature import Array
from tanada.training.batches import Batch, Examples, Random
from tanada.training.pictures.masks import IGNORED

_MOST_IN_MEMORY = 500_000_000
_MOST_NAMED = 10
_DARK = 16
_FILES_PER_TASK = 32


class Augmentation(NamedTuple):
    flip: bool
    least_side: float = 0.7  # of the window that is cut out, as a share of the picture's
    stretch: float = 1.15
    light: float = 0.15  # the most that brightness and contrast change

    def draw(self, count: int, random: np.random.Generator) -> Array:
        """For each picture its window's scales and shifts, where the picture runs from -1 to 1; then its light."""
        side, stretch = random.uniform(self.least_side, 1, count), self.stretch ** random.uniform(-1, 1, count)
        scales = np.minimum(1, np.column_stack([side * stretch, side / stretch]))
        shifts = (1 - scales) * random.uniform(-1, 1, (count, 2))
        scales[:, 0] *= random.choice([-1, 1], count) if self.flip else 1
        return np.hstack([scales, shifts, 1 + random.uniform(-self.light, self.light, (count, 2))]).astype(np.float32)


def decoded(files: Sequence[Any], shape: tuple[int, ...], kind: Any, read: Callable[[Any], Array]) -> Array:
    """What `read` gives for each file. Every file that fails is reported at once."""
    array, faults = _space((len(files), *shape), kind), dict[int, str]()

    def fill(start: int) -> None:
        for place in range(start, min(len(files), start + _FILES_PER_TASK)):
            try:
                array[place] = read(files[place])
            except InvalidInput as error:
                faults[place] = str(error)

    with ThreadPoolExecutor(threads()) as pool:
        list(pool.map(fill, range(0, len(files), _FILES_PER_TASK)))
    if faults:
        more = [f"{len(faults) - _MOST_NAMED:,} more files fail too."] * (len(faults) > _MOST_NAMED)
        raise InvalidInput("\n".join([faults[place] for place in sorted(faults)[:_MOST_NAMED]] + more))
    return array


def _space(shape: tuple[int, ...], kind: Any) -> Array:
    """A large array is in a nameless file, of which the system keeps in memory what fits."""
    if (size := math.prod(shape) * np.dtype(kind).itemsize) <= _MOST_IN_MEMORY:
        return np.empty(shape, kind)
    (folder := access.home()).mkdir(parents=True, exist_ok=True)  # the temporary folder is often memory itself
    if size > shutil.disk_usage(folder).free:
        raise InvalidInput(
            f"The decoded pictures need {size / 1e9:.1f} GB, which {folder} lacks. Lower size, or free space."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        return np.memmap(file, kind, "w+", shape=shape)


def pixels_of(files: Sequence[Path], pictures: Pictures) -> Array:
    pixels = decoded(files, (pictures.size, pictures.size, 3), np.uint8, lambda file: pictures.pixels(file)[0])
    if not any(each.max() > _DARK for each in pixels):
        raise InvalidInput(
            f"{files[0]} and all the other pictures are nearly black. If they hold 12 bits in a 16-bit file, "
            "scale them to the full range."
        )
    return pixels


class Labels(Examples):
    """Some rows of the pixels, with targets that a window does not change."""

    def __init__(self, pixels: Array, targets: Any, rows: Array, pictures: Pictures, how: Augmentation | None) -> None:
        self._pixels, self._targets, self._rows, self._how = pixels, targets, rows, how
        mean, std = (torch.tensor(each).reshape(3, 1, 1) for each in (pictures.mean, pictures.std))
        self._scale, self._shift = 1 / (255 * std), -mean / std

    def __len__(self) -> int:
        return len(self._rows)

    def gather(self, chosen: Array, random: Random) -> Batch:
        rows = self._rows[chosen]
        drawn = self._how.draw(len(rows), random) if self._how and random else np.empty(0, np.float32)
        return [torch.from_numpy(self._pixels[rows]), torch.from_numpy(drawn), self._gather_targets(rows, drawn)]

    def _gather_targets(self, rows: Array, drawn: Array) -> Any:
        return torch.from_numpy(self._targets[rows])

    def _finish_targets(self, targets: Any, grid: torch.Tensor) -> Any:
        return targets

    def finish(self, batch: Batch) -> Batch:
        pixels, drawn, targets = batch
        values = pixels.permute(0, 3, 1, 2).float()
        if self._scale.device != values.device:
            self._scale, self._shift = self._scale.to(values.device), self._shift.to(values.device)
        if len(drawn):
            windows = torch.cat([torch.diag_embed(drawn[:, :2]), drawn[:, 2:4, None]], dim=2)
            grid = functional.affine_grid(windows, list(values.shape), align_corners=False)
            # No window leaves the picture, so reflecting only repeats its last half pixel.
            values = functional.grid_sample(values, grid, padding_mode="reflection", align_corners=False)
            brightness, contrast = drawn[:, 4:].t().reshape(2, -1, 1, 1, 1)
            grey = values.mean(dim=(1, 2, 3), keepdim=True) * (1 - contrast) * brightness
            values = values.mul_(contrast * brightness).add_(grey).clamp_(0, 255)
            targets = self._finish_targets(targets, grid)
        return [values.mul_(self._scale).add_(self._shift), targets]


class Masks(Labels):
    def _finish_targets(self, targets: Any, grid: torch.Tensor) -> Any:
        moved = functional.grid_sample(targets[:, None].float() - IGNORED, grid, "nearest", align_corners=False)
        return (moved[:, 0] + IGNORED).to(torch.uint8)


class Boxes(Labels):
    """A picture's target is rows of left, top, right and bottom, as shares of its sides, and the class."""

    def _gather_targets(self, rows: Array, drawn: Array) -> Any:
        boxes = [self._targets[row] for row in rows]
        return [torch.from_numpy(each) for each in (map(_in_window, boxes, drawn) if len(drawn) else boxes)]


def _in_window(boxes: Array, drawn: Array) -> Array:
    """Without those of which little is left."""
    points = np.sort(((boxes[:, :4].reshape(-1, 2, 2) * 2 - 1 - drawn[2:4]) / drawn[:2] + 1) / 2, axis=1)
    inside = points.clip(0, 1)
    before, after = ((each[:, 1] - each[:, 0]).prod(axis=1) for each in (points, inside))
    kept: Array = np.column_stack([inside.reshape(-1, 4), boxes[:, 4]])[after > 0.2 * before]
    return kept
