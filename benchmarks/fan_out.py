"""Many steps that return their argument, on two workers, against Ray Core.

Timed: from asking for the work to holding the list of results. For Tanada that includes tracing, checking, progress
lines and recording every step; Ray stores nothing and has its task events off. Ray submits everything and then gets
once, as its docs advise. Neither side's user batches the work.
Not timed: imports, starting workers, one warm-up of the smaller size, reading the steps back.
Memory is the sum of the peak resident sizes of the caller and its workers, so shared pages count in each.
"""

import socket
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import PYTHON, Bench, Figures, Row, call, expect, loopback_only, memory, timed, versus

STEPS = 10_000
TIMES_MORE = 10
STYLES = ("map", "loop")


def tanada(style: str, steps: int, warm_up: int) -> Figures:
    import psutil

    import tanada as td

    @td.operator
    def same(item: int) -> int:
        return item

    @td.workflow(workers=2)
    def fan_out(count: int) -> list[int]:
        return same.map(list(range(count))) if style == "map" else [same(item) for item in range(count)]

    fan_out.run(count=warm_up)
    seconds, run = timed(fan_out.run, count=steps)
    reading, result = timed(lambda: run.result)
    caller = psutil.Process()
    peak = sum(memory("VmHWM", process.pid) for process in [caller, *caller.children(recursive=True)])
    expect("result", result, list(range(steps)))
    stored = [step.output for step in td.get_run(run.id).steps.values() if step.operator == "same"]
    expect("stored outputs", sorted(stored), list(range(steps)))
    return {"seconds": seconds + reading, "peak": peak}


def ray_core(steps: int) -> Figures:
    expect("network interfaces", [name for _, name in socket.if_nameindex()], ["lo"])
    import ray

    @ray.remote(enable_task_events=False)
    def same(item: int) -> int:
        return item

    def fan_out() -> list[int]:
        return ray.get([same.remote(item) for item in range(steps)])

    ray.init(
        "local",
        num_cpus=2,
        include_dashboard=False,
        log_to_driver=False,
        _node_ip_address="127.0.0.1",
        _temp_dir=str(Path.cwd()),
    )
    try:
        fan_out()
        seconds, result = timed(fan_out)
    finally:
        ray.shutdown()
    expect("result", result, list(range(steps)))
    return {"seconds": seconds}


def measure(bench: Bench) -> Iterator[Row]:
    isolated, many = (*loopback_only(), *bench.python("ray")), STEPS * TIMES_MORE
    sizes = [(style, steps) for style in STYLES for steps in (STEPS, many)]
    ray, *figures = bench.medians(
        partial(call, isolated, ray_core, STEPS), *(partial(call, PYTHON, tanada, *size, STEPS) for size in sizes)
    )
    ours = dict(zip(sizes, figures, strict=True))
    for style in STYLES:
        small, large = ours[style, STEPS]["seconds"], ours[style, many]
        yield versus(f"fan_out: {STEPS:,} steps, {style}", small, "Ray Core", ray["seconds"], "≥ 2×", STEPS)
        case = f"fan_out: {many:,} steps, {style}"
        yield versus(case, large["seconds"], f"itself, {TIMES_MORE} × {STEPS:,}", TIMES_MORE * small, "about 1×")
        yield Row(f"{case}, peak memory", f"{large['peak'] / 1e6:.0f} MB", target="< 1 GB")
