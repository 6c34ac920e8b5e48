"""JPEGs of a photograph's size and weight, made of small real pictures."""

import gzip
from pathlib import Path
from typing import Any

FASHION = Path("/usr/share/datasets/fashion-mnist")


def small_pictures() -> tuple[Any, Any]:
    """Fashion-MNIST where Debian's package has installed it, else scikit-learn's digits, repeated."""
    import numpy as np

    if FASHION.is_dir():
        pixels, kinds = (gzip.decompress(path.read_bytes()) for path in sorted(FASHION.glob("train-*.gz")))
        return np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(kinds, np.uint8, offset=8)
    from sklearn.datasets import load_digits

    digits = load_digits()
    return np.tile(digits.images * 15, (30, 1, 1)).astype(np.uint8), np.tile(digits.target, 30)


def write(folder: Path, **counts: int) -> None:
    """For each part, that many pictures of 500 by 375, with a tint and grain, in a subfolder per class."""
    import numpy as np
    from PIL import Image

    random, examples = np.random.default_rng(0), zip(*small_pictures(), strict=True)
    grain = random.normal(0, 6, (375, 500, 3)).astype(np.float32)
    for part, count in counts.items():
        for number, (pixels, kind) in zip(range(count), examples, strict=False):
            large = np.asarray(Image.fromarray(pixels).resize((500, 375), Image.Resampling.BICUBIC))
            tinted = large[..., None] * random.uniform(0.6, 1, 3).astype(np.float32) + grain + 10
            (path := folder / part / str(kind) / f"{number:05}.jpg").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(tinted.clip(0, 255).astype(np.uint8)).save(path, quality=90)


def weights_of(backbone: str) -> str:
    from huggingface_hub import hf_hub_download

    return hf_hub_download(f"timm/{backbone}", "model.safetensors")
