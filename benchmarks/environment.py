"""A conda.yml with Python and a pip list of the usual libraries, against micromamba, which calls pip.

Timed: from asking to a ready environment with its bytecode, first with empty download caches and then with full ones.
Tanada does not compile pip and the packages' tests, and caches bytecode.
Reuse is a whole warm run whose step is in the built environment.
Not timed: importing the libraries in the environment afterwards.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import PYTHON, Bench, Failed, Figures, Row, call, duration, execute, scratch, timed, versus

CONDA = """
channels: [conda-forge]
dependencies:
  - python=3.11
  - pip
  - pip: [numpy, pandas, scikit-learn, pillow]
"""
CHECK = ("-c", "import pandas, sklearn, PIL")


def tanada() -> Figures:
    import subprocess

    import tanada as td
    from tanada.environments.build import build

    shutil.rmtree("store", ignore_errors=True)
    seconds, env = timed(build, td.Env(conda="conda.yml"))
    subprocess.run([env.built.python, *CHECK], check=True)

    @td.operator(env=td.Env(conda="conda.yml"))
    def inside() -> None: ...

    @td.workflow
    def flow() -> None:
        inside()

    flow.run()
    return {"seconds": seconds, "reuse": timed(flow.run)[0]}


def micromamba(folder: Path) -> Figures:
    shutil.rmtree(folder / "env", ignore_errors=True)
    command = [
        "micromamba",
        "create",
        "-y",
        "-q",
        "-r",
        str(folder / "root"),
        "-p",
        str(folder / "env"),
        "-f",
        "conda.yml",
    ]
    seconds, _ = execute(command, folder)
    execute([str(folder / "env/bin/python"), *CHECK], folder)
    return {"seconds": seconds}


def twice(build: partial[Figures]) -> Figures:
    with scratch() as folder:
        (folder / "conda.yml").write_text(CONDA)
        cold, warm = build(folder=folder), build(folder=folder)
    return {"empty caches": cold["seconds"], "full caches": warm["seconds"], "reuse": warm.get("reuse", 0)}


def measure(bench: Bench) -> Iterator[Row]:
    if not shutil.which("micromamba"):
        raise Failed("micromamba is not installed.")
    ours, theirs = bench.medians(partial(twice, partial(call, PYTHON, tanada)), partial(twice, partial(micromamba)))
    for caches in ("empty caches", "full caches"):
        yield versus(f"environment: {caches}", ours[caches], "micromamba with pip", theirs[caches], "≥ 4×")
    yield Row("environment: reuse", duration(ours["reuse"]), target="< 0.1 s")
