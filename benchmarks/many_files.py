"""A script that does nothing, over 100,000 and 1,000,000 empty files, for the growth of time and of memory.

Timed: the whole job in a new process, in mini-batches of ten. Memory is the coordinator's peak resident size.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import scoring
from benchmarks.harness import PYTHON, Bench, Figures, Row, call, expect, memory, scratch, timed, versus

FEW, MANY = 100_000, 1_000_000
SCRIPT = "def run(mini_batch):\n    return [path[-7:] for path in mini_batch]\n"


def tanada(source: str, count: int) -> Figures:
    from pathlib import Path

    from tanada.cli.main import app

    flags = ["--input", source, "--output", "out", "--workers", "2", "--overwrite"]
    seconds, _ = timed(app, ["batch", "deployment.yml", *flags], standalone_mode=False)
    peak = memory("VmHWM")
    expect("rows", Path("out/predictions.csv").read_text().split(), [f"{number:07}" for number in range(count)])
    return {"seconds": seconds, "peak": peak}


def measure(bench: Bench) -> Iterator[Row]:
    with scratch() as folder:
        scoring.deploy(folder, SCRIPT)
        for part in range(MANY // FEW):
            (folder / f"in/{part}").mkdir()
            for number in range(part * FEW, (part + 1) * FEW):
                (folder / f"in/{part}/{number:07}").touch()
        jobs = ("in/0", FEW), ("in", MANY)
        few, many = bench.medians(*(partial(call, PYTHON, tanada, *job, folder=folder) for job in jobs))
    case = f"many_files: {MANY:,} files"
    yield versus(case, many["seconds"], f"itself, 10 × {FEW:,}", 10 * few["seconds"], "about 1×")
    yield Row(f"{case}, the coordinator's peak memory", f"{many['peak'] / 1e6:.0f} MB", target="< 300 MB")
