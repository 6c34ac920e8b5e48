"""Both training cases on an NVIDIA or AMD GPU, beside their plain loops there and on the CPU. It needs no network.

The backbone is not pretrained here, and the loop on the CPU runs for two epochs only. Without Fashion-MNIST the test
pictures repeat those of training, so their accuracy shows only that both sides learn.
"""

from collections.abc import Iterator

from benchmarks import image_training, photos, text_training, training
from benchmarks.harness import Bench, Failed, Row, scratch


def measure(bench: Bench) -> Iterator[Row]:
    import torch

    if not torch.cuda.is_available():
        raise Failed("PyTorch finds no GPU here.")
    with scratch() as folder:
        photos.write(folder, **image_training.PICTURES)
        cases = {
            "MobileNetV2": (image_training.tanada, image_training.tutorial, (str(folder), None), 10),
            "BiLSTM": (text_training.tanada, text_training.padded, text_training.files(), 20),
        }
        for name, (ours, plain, data, epochs) in cases.items():
            sides = [training.side(way, *data, epochs) for way in (ours, plain)]
            sides.append(training.side(plain, *data, 2, **training.NO_GPU))
            yield from training.rows(bench, f"{name} on {torch.cuda.get_device_name()}", "plain loop", "≥ 2×", *sides)
