"""A registered, pretrained ResNet-18 over JPEGs in float32, against Daft and Ray Data.

Timed: the whole process, from its start to the labels on disk. The peers run the module and the torchvision transform
that were registered, on two workers with one thread each, in batches of ten. All must give the same labels. Tanada
also writes the 1,000 probabilities of each picture, and records the job. Not timed: registering, which exports to ONNX.
"""

import csv
import functools
import sys
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import photos
from benchmarks.harness import (
    PYTHON,
    TANADA,
    Bench,
    Figures,
    Row,
    call,
    execute,
    expect,
    loopback_only,
    scratch,
    timed,
    versus,
)
from benchmarks.scoring import ONE_THREAD

COUNTS, BACKBONE, WORKERS = (600, 2400), "resnet18.a1_in1k", 2


@functools.cache
def model(weights: str, packages: str) -> tuple[Any, Any]:
    sys.path.append(packages)  # the peers borrow this environment's PyTorch
    from safetensors.torch import load_file
    from torchvision import models, transforms

    network = models.resnet18().eval()
    network.load_state_dict(load_file(weights))
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return network, transforms.Compose(
        [transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor(), normalize]
    )


def labels_of(paths: list[str], *source: str) -> list[int]:
    network, transform = model(*source)
    import torch
    from PIL import Image

    with torch.inference_mode():
        return network(torch.stack([transform(Image.open(path).convert("RGB")) for path in paths])).argmax(1).tolist()


def register(*source: str) -> None:
    import tanada as td
    from tanada import ops

    network, transform = model(*source)
    ops.register(td.Model(network, preprocess=transform, classes=range(1000)), "resnet")


def pictures() -> list[str]:
    return sorted(str(path) for path in Path("in").absolute().rglob("*.jpg"))


def with_daft(*source: str) -> list[int]:
    import daft

    @daft.cls(max_concurrency=WORKERS, use_process=True)
    class Scorer:
        @daft.method.batch(return_dtype=daft.DataType.int64(), batch_size=10)
        def label(self, paths: daft.Series) -> list[int]:
            return labels_of(paths.to_pylist(), *source)

    rows = daft.from_pydict({"path": pictures()}).into_batches(10)
    return rows.select(Scorer().label(rows["path"]).alias("label")).to_pydict()["label"]


def _label_batch(batch: dict[str, Any], *source: str) -> dict[str, Any]:
    return {"label": labels_of(list(batch["path"]), *source)}


def with_ray_data(*source: str) -> list[int]:
    import ray

    ray.init(
        "local", num_cpus=WORKERS, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=str(Path.cwd())
    )
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    rows = ray.data.from_items([{"path": path} for path in pictures()], override_num_blocks=10 * WORKERS)
    return [row["label"] for row in rows.map_batches(_label_batch, batch_size=10, fn_args=source).take_all()]


def by_tanada(folder: Path, found: list[list[int]]) -> Figures:
    seconds, _ = execute([TANADA, "batch", "resnet", "--input", "in", "--output", "out", "--overwrite"], folder)
    with (folder / "out/predictions.csv").open() as file:
        found.append([int(row["prediction"]) for row in csv.DictReader(file)])
    return {"seconds": seconds}


def by_peer(python: Any, way: Callable[..., list[int]], source: Any, folder: Path, found: list[list[int]]) -> Figures:
    seconds, labels = timed(call, python, way, *source, folder=folder, **ONE_THREAD)
    expect(f"{way.__name__}'s labels", labels, found[0])
    return {"seconds": seconds}


def measure(bench: Bench) -> Iterator[Row]:
    source = photos.weights_of(BACKBONE), sysconfig.get_path("purelib")
    python, peers = (*loopback_only(), *bench.python("frameworks")), {"Daft": with_daft, "Ray Data": with_ray_data}
    for count in COUNTS:
        with scratch() as folder:
            photos.write(folder, **{"in": count})
            call(PYTHON, register, *source, folder=folder)
            found: list[list[int]] = []
            sides = (functools.partial(by_peer, python, way, source, folder, found) for way in peers.values())
            ours, *theirs = bench.medians(functools.partial(by_tanada, folder, found), *sides)
        for name, figures in zip(peers, theirs, strict=True):
            yield versus(f"picture_scoring: {count:,} JPEGs", ours["seconds"], name, figures["seconds"], "≥ 2×", count)
