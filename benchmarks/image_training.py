"""A pretrained MobileNetV2 at 160 by 160, in batches of 32, from folders of JPEGs, on the CPU.

The peer is the loop of PyTorch's transfer-learning tutorial: ImageFolder, random crops and flips, and a DataLoader
with a worker for each CPU, up to four. See training.py for what is timed.
"""

import os
from collections.abc import Iterator

from benchmarks import photos, training
from benchmarks.harness import Bench, Figures, Row, scratch

PICTURES = {"train": 3200, "val": 160, "test": 3000}
EPOCHS, BACKBONE = 3, "mobilenetv2_100.ra_in1k"


def tanada(folder: str, weights: str | None, epochs: int, seed: int) -> Figures:
    import tanada as td
    from tanada import ops

    @td.workflow
    def flow() -> td.Model:
        pretrained = td.File(weights) if weights else False
        return ops.train_image_classifier(
            td.Folder(folder), backbone=BACKBONE, pretrained=pretrained, size=160, epochs=epochs, seed=seed
        )

    return training.by_tanada(flow, f"{folder}/test")


def tutorial(folder: str, weights: str | None, epochs: int, seed: int) -> Figures:
    import timm
    import torch
    from torchvision import datasets, transforms

    torch.manual_seed(seed)
    finish = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
    crop = [transforms.RandomResizedCrop(160, (0.5, 1), (1, 16 / 9)), transforms.RandomHorizontalFlip()]
    loaders = []
    for part in PICTURES:
        steps = transforms.Compose([*(crop if part == "train" else [transforms.Resize((160, 160))]), *finish])
        pictures = datasets.ImageFolder(f"{folder}/{part}", steps)
        workers = min(4, len(os.sched_getaffinity(0)))
        loaders.append(torch.utils.data.DataLoader(pictures, 32, shuffle=part == "train", num_workers=workers))
    network = timm.create_model(BACKBONE, bool(weights), pretrained_cfg_overlay={"file": weights}, num_classes=10)
    network.classifier.reset_parameters()  # as a new nn.Linear, which learns sooner than timm's
    return training.plain_loop(network, loaders, epochs, 1e-3)


def measure(bench: Bench) -> Iterator[Row]:
    with scratch() as folder:
        photos.write(folder, **PICTURES)
        job = str(folder), photos.weights_of(BACKBONE), EPOCHS
        sides = (training.side(way, *job, **training.NO_GPU) for way in (tanada, tutorial))
        yield from training.rows(bench, "image_training", "tutorial loop", "≥ 2.5×", *sides)
