"""Trains a classifier, a U-Net or a detector from a labelled folder."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from tanada.errors import InvalidInput, listed
from tanada.models.formats.network import Network
from tanada.models.model import Model
from tanada.models.neural import heads
from tanada.models.neural.readers import PictureReader
from tanada.models.pictures import Pictures
from tanada.models.signature import Array, Signature, Task
from tanada.tables.dataset import Dataset
from tanada.training import goals
from tanada.training.batches import held_out
from tanada.training.checkpoints import seeded
from tanada.training.finishing import finished
from tanada.training.pictures import examples, masks, scores
from tanada.training.pictures.backbones import backbone_for
from tanada.training.pictures.boxes import read_boxes
from tanada.training.pictures.classes import read_classes
from tanada.training.pictures.folders import Labelled
from tanada.training.pictures.networks import Detector, Fcos, UNet
from tanada.training.plan import Goal, History, Plan
from tanada.training.trainer import train

_SAMPLES = 4


class Settings(NamedTuple):
    folder: Path
    backbone: str
    pretrained: bool | os.PathLike[str]
    size: int
    validation: float
    augment: bool
    flip: bool
    plan: Plan


class _Job:
    def __init__(self, settings: Settings, labelled: Labelled) -> None:
        self._settings, self.labelled = settings, labelled
        for what, count in self.labelled.left_out.items():
            if count:
                print(f"Left out {what.replace('_', ' ')}: {count:,}.", file=sys.stderr)
        self.facts: dict[str, Any] = {"pictures": len(self.labelled.pictures), **self.labelled.left_out}
        self.pictures: Pictures
        self._history: History

    def backbone(self, **options: Any) -> Any:
        _, name, pretrained, size, *_ = self._settings
        network, self.pictures = backbone_for(name, pretrained, size, **options)
        return network

    def train(
        self, network: Any, kind: type[examples.Labels], targets: Any, goal: Goal, groups: Array | None = None
    ) -> None:
        settings, count = self._settings, len(self.labelled.pictures)
        if "val" in (parts := self.labelled.parts or []):
            rows, held = (np.flatnonzero(np.array(parts) == part) for part in ("train", "val"))
        else:
            rows, held = held_out(count, settings.validation, settings.plan.seed, groups)
        if min(len(rows), settings.plan.batch_size) < 2:
            raise InvalidInput("Batch norm needs two pictures or more in a batch. Give more, or raise batch_size.")
        pixels = examples.pixels_of(self.labelled.pictures, self.pictures)
        how = examples.Augmentation(settings.flip) if settings.augment else None
        learning, checking = (kind(pixels, targets, part, self.pictures, how) for part in (rows, held))
        plan = settings.plan._replace(graphs=kind is not examples.Boxes)  # FCOS's loss waits for the device
        self._history = train(network, learning, checking, goal, plan)
        self.facts["validation_pictures"] = len(held)

    def model(self, network: Any, head: heads.Head, task: Task, classes: Sequence[Any], algorithm: str = "") -> Model:
        signature, reader = Signature(None, None, task, tuple(classes), "pictures"), PictureReader.of(self.pictures)
        name = f"{algorithm} on {self._settings.backbone}" if algorithm else self._settings.backbone
        samples = self.labelled.pictures[:: -(-len(self.labelled.pictures) // _SAMPLES)]
        return finished(Network(network, reader, head, signature, name), self._history, samples, self.facts)


def classifier(settings: Settings, table: Dataset[Any] | None) -> Model:
    job = _Job(settings, read_classes(settings.folder, table))
    is_multiple = any(isinstance(label, list) for label in job.labelled.labels)
    labels = [label if isinstance(label, list) else [label] for label in job.labelled.labels]
    classes = sorted({each for row in labels for each in row})
    if len(classes) < 2 - is_multiple:
        raise InvalidInput(f"{settings.folder} has only the class {listed(classes)}. Add pictures of another.")
    parts = job.labelled.parts or ["train"] * len(labels)
    learnt = {each for row, part in zip(labels, parts, strict=True) if part == "train" for each in row}
    if unseen := [label for label in classes if label not in learnt]:
        raise InvalidInput(
            f"{settings.folder} has {listed(unseen)} only among the pictures for validation, and "
            f"{listed(sorted(learnt))} for training. Spell the classes alike, or move some pictures."
        )
    places = {label: place for place, label in enumerate(classes)}
    with seeded(settings.plan.seed):
        network = job.backbone(num_classes=len(classes))
        last = [layer for layer in network.modules() if getattr(layer, "out_features", 0) == len(classes)]
        for layer in last[-1:]:  # timm's scale suits a thousand classes; with few, the first steps would wreck the rest
            torch.nn.init.normal_(layer.weight, std=0.01)
    if not is_multiple:
        codes = np.array([places[label] for (label,) in labels])
        job.train(network, examples.Labels, codes, goals.ACCURATE_CLASSES, codes)
        return job.model(network, heads.OneClass(), "classification", classes)
    flags = np.zeros((len(labels), len(classes)), np.float32)
    for row, present in enumerate(labels):
        flags[row, [places[label] for label in present]] = 1
    job.train(network, examples.Labels, flags, _LABELS)
    return job.model(network, heads.Labels(), "multilabel", classes)


_LABELS = Goal(
    functional.binary_cross_entropy_with_logits,
    lambda said, actual: scores.label_scores(said.numpy() > 0, actual.numpy() > 0),
    "macro_f1",
)


def segmenter(settings: Settings, names: Sequence[str] | None) -> Model:
    job, shape, found = (
        _Job(settings, masks.read_masks(settings.folder)),
        (settings.size, settings.size),
        set[frozenset[int]](),
    )
    masks.require_one_palette(job.labelled.labels)

    def read(pair: tuple[Path, Path]) -> Array:
        found.add(frozenset(np.unique(whole := masks.mask_values(*pair)).tolist()))
        return masks.resized(whole, shape)

    raw = examples.decoded(list(zip(job.labelled.labels, job.labelled.pictures, strict=True)), shape, np.int32, read)
    values = job.facts["mask_values"] = masks.class_values(found, None if names is None else len(names))
    if masks.IGNORED not in values and any(masks.IGNORED in each for each in found):
        print("Pixels of the value 255 are ignored. If they are a class, name it in classes=.", file=sys.stderr)
    classes = masks.class_names(values, names)
    targets = examples.decoded(raw, shape, np.uint8, lambda mask: masks.places_of(mask, values))  # type: ignore[arg-type]
    del raw

    def score(said: torch.Tensor, actual: torch.Tensor) -> dict[str, float]:
        pairs = zip(said.numpy(), actual.numpy(), strict=True)
        return scores.mask_scores(sum((scores.confusion(*pair, len(values)) for pair in pairs), np.zeros(1, np.int64)))

    with seeded(settings.plan.seed):
        network = UNet(job.backbone(features_only=True), len(classes))
    job.train(network, examples.Masks, targets, Goal(_mask_loss, score, "miou", lambda each: each.argmax(1).byte()))
    return job.model(network, heads.Masks(), "segmentation", classes, "U-Net")


def _mask_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """Cross-entropy, plus Dice's loss, which weighs a small class like a large one."""
    classes = torch.arange(logits.shape[1], device=logits.device)[:, None, None]
    is_actual, is_known = targets[:, None] == classes, targets[:, None] != masks.IGNORED
    logs = logits.log_softmax(1)
    shares = logs.exp() * is_known
    dice = (2 * (shares * is_actual).sum((0, 2, 3)) + 1) / (shares.sum((0, 2, 3)) + is_actual.sum((0, 2, 3)) + 1)
    return -(logs * is_actual).sum() / is_known.sum().clamp(min=1) + (1 - dice).mean()


def detector(settings: Settings) -> Model:
    job, head = _Job(settings, read_boxes(settings.folder)), heads.Boxes()
    classes = sorted({box.label for boxes in job.labelled.labels for box in boxes})
    places = {label: place for place, label in enumerate(classes)}
    rows = ([[*corners, places[label]] for label, corners in boxes] for boxes in job.labelled.labels)
    targets = [np.array(each, np.float32).reshape(-1, 5) for each in rows]
    with seeded(settings.plan.seed):
        network = Fcos(job.backbone(features_only=True, out_indices=(-3, -2, -1)), len(classes), settings.size)

    def keep(outputs: dict[str, torch.Tensor]) -> list[Array]:
        return list(map(head.found, *(each.cpu().numpy() for each in network.decoded(outputs))))

    goal = Goal(
        network.loss, lambda said, actual: scores.box_scores(said, [each.numpy() for each in actual]), "ap", keep
    )
    job.train(network, examples.Boxes, targets, goal)
    return job.model(Detector(network), head, "detection", classes, "FCOS")
