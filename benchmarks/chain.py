"""Steps that each add one to the result of the step before, against Hamilton storing every result in its cache.

Timed: one run, to holding its result; a process gives the median of several, each from a new start so that no cache
hits. Tanada traces and checks its graph in every run and sends the steps to a worker; Hamilton runs them in process.
Not timed: imports, building Hamilton's driver, the first run, reading every step's result back.
Hamilton's database syncs each commit to disk and Tanada's does not, so a second row gives Hamilton Tanada's settings.
"""

import statistics
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import PYTHON, Bench, Figures, Row, call, expect, hamilton_results, timed, versus

STEPS = 100
STARTS = range(0, 10_000, 1000)


def tanada() -> Figures:
    import tanada as td

    @td.operator
    def add_one(value: int) -> int:
        return value + 1

    @td.workflow(workers=2)
    def chain(value: int) -> int:
        for _ in range(STEPS):
            value = add_one(value)
        return value

    def once(start: int) -> float:
        seconds, (run, result) = timed(lambda: (run := chain.run(value=start), run.result))
        expect("result", result, start + STEPS)
        stored = sorted(step.output for step in td.get_run(run.id).steps.values())
        expect("stored outputs", stored, list(range(start + 1, start + STEPS + 1)))
        return seconds

    return {"seconds": statistics.median([once(start) for start in STARTS][1:])}


def hamilton(synced: bool) -> Figures:
    from hamilton import ad_hoc_utils, driver

    source = "".join(f"def v{at + 1}(v{at}: int) -> int:\n    return v{at} + 1\n" for at in range(STEPS))
    chain = driver.Builder().with_modules(ad_hoc_utils.module_from_source(source)).with_cache().build()
    if not synced:
        chain.cache.metadata_store.connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")

    def once(start: int) -> float:
        seconds, result = timed(chain.execute, [f"v{STEPS}"], inputs={"v0": start})
        expect("result", result, {f"v{STEPS}": start + STEPS})
        expect("stored outputs", hamilton_results(chain), {f"v{at}": start + at for at in range(1, STEPS + 1)})
        return seconds

    return {"seconds": statistics.median([once(start) for start in STARTS][1:])}


def measure(bench: Bench) -> Iterator[Row]:
    peer = partial(call, bench.python("hamilton"), hamilton)
    ours, default, unsynced = bench.medians(partial(call, PYTHON, tanada), partial(peer, True), partial(peer, False))
    case = f"chain: {STEPS} steps"
    yield versus(case, ours["seconds"], "Hamilton", default["seconds"], "≥ 2×")
    yield versus(case, ours["seconds"], "Hamilton, unsynced", unsynced["seconds"], "")
