"""A flow of one step that doubles a number, against Hamilton with its cache and Metaflow with its local store.

Timed: the whole process, from its start to its exit, with an input that the store has not seen. The flow's folder is
not a git repository. Hamilton loads no extensions; Metaflow is quiet, skips pylint, and starts and ends in one step.
Not timed: a first run, which makes the store and the bytecode; a third process, which reads the stored results.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from benchmarks.harness import PYTHON, TANADA, Bench, Figures, Row, call, execute, expect, scratch, versus

INPUTS = (100, 200)

TANADA_FLOW = """
import sys
import tanada as td

@td.operator
def double(value: int) -> int:
    return 2 * value

@td.workflow
def flow(value: int) -> int:
    return double(value)

if __name__ == "__main__":
    print(flow.run(value=int(sys.argv[1])).result)
"""

HAMILTON_FLOW = """
import sys
from hamilton import driver

def double(value: int) -> int:
    return 2 * value

flow = driver.Builder().with_modules(sys.modules[__name__]).with_cache("store").build()
print(flow.execute(["double"], inputs={"value": int(sys.argv[1])})["double"])
"""

METAFLOW_FLOW = """
from metaflow import FlowSpec, Parameter, step

class Double(FlowSpec):
    value = Parameter("value", type=int)

    @step(start=True, end=True)
    def double(self):
        self.result = 2 * self.value
        print(self.result)

if __name__ == "__main__":
    Double()
"""


def stored_by_tanada() -> list[int]:
    import tanada as td

    return [run.result for run in td.runs()]


def stored_by_hamilton() -> list[int]:
    from hamilton.caching.stores.file import FileResultStore
    from hamilton.caching.stores.sqlite import SQLiteMetadataStore

    runs, results = SQLiteMetadataStore("store"), FileResultStore("store")
    return [results.get(node["data_version"]) for run in runs.get_run_ids() for node in runs.get_run(run)]


def stored_by_metaflow() -> list[int]:
    from metaflow import Flow

    return [run.data.result for run in Flow("Double") if run.successful]


def whole_process(
    source: str, command: Sequence[str], python: Sequence[str], stored: Callable[[], list[int]]
) -> Figures:
    with scratch() as folder:
        (folder / "flow.py").write_text(source)
        for value in INPUTS:
            seconds, output = execute([*command, str(value)], folder)
            expect(f"{2 * value} is among the words of {output!r}", str(2 * value) in output.split(), True)
        expect("stored results", sorted(call(python, stored, folder=folder)), [2 * value for value in INPUTS])
    return {"seconds": seconds}


def measure(bench: Bench) -> Iterator[Row]:
    hamilton, metaflow = bench.python("hamilton"), bench.python("metaflow")
    metaflow_run = [*metaflow, "flow.py", "--quiet", "--no-pylint", "run", "--value"]
    script, command, *peers = bench.medians(
        partial(whole_process, TANADA_FLOW, [*PYTHON, "flow.py"], PYTHON, stored_by_tanada),
        partial(whole_process, TANADA_FLOW, [TANADA, "run", "flow.py:flow", "--value"], PYTHON, stored_by_tanada),
        partial(whole_process, HAMILTON_FLOW, [*hamilton, "flow.py"], hamilton, stored_by_hamilton),
        partial(whole_process, METAFLOW_FLOW, metaflow_run, metaflow, stored_by_metaflow),
    )
    for way, ours in (("python flow.py", script), ("tanada run", command)):
        for peer, theirs in zip(("Hamilton", "Metaflow"), peers, strict=True):
            yield versus(f"one_step: `{way}`", ours["seconds"], peer, theirs["seconds"], "> 1×, aim 2×")
