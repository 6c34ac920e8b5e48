"""An unchanged script that classifies 20,000 small PNGs and returns DataFrames, against a pool and three frameworks.

Timed: the whole process, from its start to the predictions on disk. Only Tanada records the job and can resume it.
Not timed: making the pictures, and a first job, which makes the store.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import scoring
from benchmarks.harness import PYTHON, Bench, Row, loopback_only, scratch, versus

FILES, TIMES_MORE = 20_000, 10
SCRIPT = """
import os
import numpy as np
import pandas as pd
from PIL import Image

def init():
    global weights
    weights = np.load(os.path.join(os.environ["AZUREML_MODEL_DIR"], "model", "weights.npy"))

def run(mini_batch):
    pixels = [np.array(Image.open(path)).reshape(784) for path in mini_batch]
    return pd.DataFrame([[os.path.basename(path), np.argmax(row @ weights)] for path, row in zip(mini_batch, pixels)])
"""


def measure(bench: Bench) -> Iterator[Row]:
    import numpy as np
    from PIL import Image

    random, lines = np.random.default_rng(0), []
    weights = random.integers(-99, 99, (784, 10)).astype(float)
    with scratch() as folder:
        scoring.deploy(folder, SCRIPT)
        np.save(folder / "model/weights.npy", weights)
        for number in range(FILES):
            pixels = (random.random(784) < 0.15).astype("uint8") * 255
            Image.fromarray(pixels.reshape(28, 28)).save(folder / f"in/{number:05}.png")
            lines.append(f"{number:05}.png {np.argmax(pixels @ weights)}\n")
        job, frameworks = (folder, 2, "".join(lines).encode()), (*loopback_only(), *bench.python("frameworks"))
        peers = {
            "Pool(2)": (PYTHON, scoring.pool),
            "Daft": (frameworks, scoring.with_daft),
            "Dask": (frameworks, scoring.with_dask),
            "Ray Data": (frameworks, scoring.with_ray_data),
        }
        scoring.by_tanada(*job)
        sides = (partial(scoring.by_peer, *peer, *job) for peer in peers.values())
        ours, *theirs = bench.medians(partial(scoring.by_tanada, *job), *sides)
        for copy, line in [(copy, line) for copy in "abcdefghi"[: TIMES_MORE - 1] for line in lines[:FILES]]:
            (folder / "in" / f"{copy}{line[:9]}").hardlink_to(folder / "in" / line[:9])
            lines.append(copy + line)
        job = folder, 2, "".join(lines).encode()
        more = bench.medians(partial(scoring.by_tanada, *job), partial(scoring.by_peer, PYTHON, scoring.pool, *job))
    for name, figures in zip(peers, theirs, strict=True):
        target = "≥ 0.8×" if name == "Pool(2)" else ""
        yield versus(f"small_files: {FILES:,} PNGs", ours["seconds"], name, figures["seconds"], target, FILES)
    case = f"small_files: {len(lines):,} PNGs"
    yield versus(case, more[0]["seconds"], "Pool(2)", more[1]["seconds"], "", len(lines))
