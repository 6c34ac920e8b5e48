"""A loop that logs metric points, against trackio storing locally.

Timed: a whole run, until its points are committed: `.run()` for Tanada, `init` to `finish` for trackio, without its
system monitors and console capture. trackio takes all of a step's metrics in one call, which costs it less per point,
so there is a row for one metric per step and a row for ten. Tanada gets one call per point in both.
Not timed: imports, starting the worker, a short run that makes the store, reading every point back.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import PYTHON, Bench, Figures, Row, call, expect, timed, versus

POINTS = 200_000
WARM_UP_STEPS = 1000


def curve(steps: int) -> list[tuple[int, float]]:
    return [(step, 1 / (step + 1)) for step in range(steps)]


def tanada(steps: int, names: list[str]) -> Figures:
    import tanada as td

    @td.operator
    def train(steps: int) -> None:
        for step in range(steps):
            for name in names:
                td.log_metric(name, 1 / (step + 1), step)

    @td.workflow
    def training(steps: int) -> None:
        train(steps)

    training.run(steps=WARM_UP_STEPS)
    seconds, run = timed(training.run, steps=steps)
    stored = td.get_run(run.id).curves
    for name in names:
        expect(name, list(zip(*stored[name], strict=True)), curve(steps))
    return {"seconds": seconds}


def local_trackio(steps: int, names: list[str]) -> Figures:
    import trackio
    from trackio.sqlite_storage import SQLiteStorage

    def train(run: str, steps: int) -> None:
        trackio.init("benchmark", run, embed=False, auto_log_cpu=False, auto_log_gpu=False, capture_console=False)
        for step in range(steps):
            trackio.log(dict.fromkeys(names, 1 / (step + 1)), step)
        trackio.finish()

    train("warm-up", WARM_UP_STEPS)
    seconds, _ = timed(train, "timed", steps)
    stored = SQLiteStorage.get_logs("benchmark", "timed")
    for name in names:
        expect(name, sorted((entry["step"], entry[name]) for entry in stored), curve(steps))
    return {"seconds": seconds}


def measure(bench: Bench) -> Iterator[Row]:
    for width in (1, 10):
        work = POINTS // width, [f"loss_{at}" for at in range(width)]
        ours, theirs = bench.medians(
            partial(call, PYTHON, tanada, *work), partial(call, bench.python("trackio"), local_trackio, *work)
        )
        case = f"metrics: {POINTS:,} points, {width} per step"
        yield versus(case, ours["seconds"], "trackio", theirs["seconds"], "≥ 10×", POINTS)
