"""An unchanged script that only computes, on one worker and on two, beside a bare pool.

Timed: the whole process. The work takes about 20 s on one worker, so that starting counts for little.
"""

from collections.abc import Iterator
from functools import partial

from benchmarks import scoring
from benchmarks.harness import PYTHON, Bench, Row, duration, scratch

FILES, ROUNDS = 1000, 600_000
SCRIPT = f"""
def init():
    pass

def run(mini_batch):
    return [sum(n * n for n in range({ROUNDS})) + int(open(path).read()) for path in mini_batch]
"""


def measure(bench: Bench) -> Iterator[Row]:
    total = sum(n * n for n in range(ROUNDS))
    expected = "".join(f"{total + number}\n" for number in range(FILES)).encode()
    with scratch() as folder:
        scoring.deploy(folder, SCRIPT)
        for number in range(FILES):
            (folder / f"in/{number:04}").write_text(str(number))
        ways = scoring.by_tanada, partial(scoring.by_peer, PYTHON, scoring.pool)
        sides = (partial(way, folder, workers, expected) for way in ways for workers in (1, 2))
        one, two, pool_one, pool_two = (figures["seconds"] for figures in bench.medians(*sides))
    ours, theirs = one / two, pool_one / pool_two
    yield Row(
        "scaling: from one worker to two",
        f"{duration(one)} to {duration(two)}: {ours:.2f}×",
        f"Pool: {duration(pool_one)} to {duration(pool_two)}: {theirs:.2f}×",
        f"{ours / theirs:.0%} of its gain",
        "≥ 1.8×, or 95%",
    )
