"""One step makes a 400 MB pandas table and four steps each sum all of it, against Hamilton with its cache.

Timed: one run, with the table stored, to holding the sums. Tanada uses two workers. Hamilton hands the table on in
process, pickles it, and hashes it row by row for its cache, so a wide table, as here, suits it. Tanada's steps do not
opt in to its cache, so it hashes nothing; a second row has them opt in.
Not timed: imports, starting workers, a tiny run and a full one with other values, reading the table back.
A reader's growth is its anonymous memory while it holds the table, less the least that a reader of the tiny one had.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.harness import PYTHON, Bench, Figures, Row, call, expect, hamilton_results, memory, timed, versus

ROWS, COLUMNS, READERS = 1_000_000, 50, 4
TINY = 10


def make_table(rows: int, first: int) -> Any:
    import numpy as np
    import pandas as pd

    cells = np.arange(first, first + rows * COLUMNS, dtype=np.float64).reshape(COLUMNS, rows).T
    return pd.DataFrame(cells, columns=[f"c{at}" for at in range(COLUMNS)], copy=False)


def total(table: Any) -> int:
    return int(table.sum().sum())


def check(rows: int, first: int, sums: list[int], stored: Any) -> None:
    cells = rows * COLUMNS
    wanted = cells * first + cells * (cells - 1) // 2  # below 2**53, so floats hold it exactly
    expect("sums", sums, [wanted + reader for reader in range(READERS)])
    expect("the stored table is the one made", make_table(rows, first).equals(stored), True)


def tanada(rows: int, cache: bool) -> Figures:
    import pandas as pd

    import tanada as td

    @td.operator(cache=cache)
    def make(rows: int, first: int) -> pd.DataFrame:
        return make_table(rows, first)

    @td.operator(cache=cache)
    def read(table: pd.DataFrame, reader: int) -> tuple[int, int]:
        return total(table) + reader, memory("RssAnon")

    @td.workflow(workers=2)
    def share(rows: int, first: int) -> list[tuple[int, int]]:
        table = make(rows, first)
        return [read(table, reader) for reader in range(READERS)]

    idle = min(private for _, private in share.run(rows=TINY, first=0).result)
    share.run(rows=rows, first=1)
    seconds, (run, result) = timed(lambda: (run := share.run(rows=rows, first=2), run.result))
    check(rows, 2, [value for value, _ in result], td.get_run(run.id).steps["make"].output)
    return {"seconds": seconds} | {f"reader {at}": private - idle for at, (_, private) in enumerate(result)}


def hamilton(rows: int) -> Figures:
    import pandas as pd
    from hamilton import ad_hoc_utils, driver
    from hamilton.function_modifiers import parameterize, value

    readers = {f"read_{reader}": {"reader": value(reader)} for reader in range(READERS)}

    def table(rows: int, first: int) -> pd.DataFrame:
        return make_table(rows, first)

    @parameterize(**readers)
    def read(table: pd.DataFrame, reader: int) -> int:
        return total(table) + reader

    share = driver.Builder().with_modules(ad_hoc_utils.create_temporary_module(table, read)).with_cache().build()
    share.execute(list(readers), inputs={"rows": TINY, "first": 0})
    share.execute(list(readers), inputs={"rows": rows, "first": 1})
    seconds, result = timed(share.execute, list(readers), inputs={"rows": rows, "first": 2})
    check(rows, 2, [result[name] for name in readers], hamilton_results(share)["table"])
    return {"seconds": seconds}


def measure(bench: Bench) -> Iterator[Row]:
    ours, theirs, cached = bench.medians(
        partial(call, PYTHON, tanada, ROWS, False),
        partial(call, bench.python("hamilton"), hamilton, ROWS),
        partial(call, PYTHON, tanada, ROWS, True),
    )
    size = f"{ROWS * COLUMNS * 8 / 1e6:.0f} MB"
    case = f"big_table: {size}, {READERS} readers"
    yield versus(case, ours["seconds"], "Hamilton", theirs["seconds"], "≥ 2×")
    yield versus(f"{case}, `cache=True`", cached["seconds"], "Hamilton", theirs["seconds"], "")
    growth = ", ".join(f"{ours[f'reader {at}'] / 1e6:.0f}" for at in range(READERS))
    yield Row("big_table: private memory that each reader gains", f"{growth} MB", target=f"far below {size}")
