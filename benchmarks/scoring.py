"""What the batch cases share: a deployment, and the ways to run its script over a folder. Each way is a whole process.

Every way gives the script lists of ten paths on two workers with one thread each, and writes Azure's bytes in order.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks.harness import TANADA, Figures, execute, expect

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
DEPLOYMENT = """
name: main
endpoint_name: scores
model: {path: model}
code_configuration: {code: code, scoring_script: score.py}
mini_batch_size: 10
"""
script: Any = None


def deploy(folder: Path, source: str) -> None:
    for name in ("code", "model", "in"):
        (folder / name).mkdir()
    (folder / "code/score.py").write_text(source)
    (folder / "deployment.yml").write_text(DEPLOYMENT)


def by_tanada(folder: Path, workers: int, expected: bytes) -> Figures:
    command = [TANADA, "batch", "deployment.yml", "--input", "in", "--output", "out", "--workers", str(workers)]
    return _checked(execute([*command, "--overwrite"], folder)[0], folder / "out/predictions.csv", expected)


def by_peer(python: Iterable[str], way: Callable[[int], Any], folder: Path, workers: int, expected: bytes) -> Figures:
    program = f"import benchmarks.scoring as s; s.Path('peer.csv').write_text(''.join(s.{way.__name__}({workers})))"
    path = os.pathsep.join([str(Path(__file__).resolve().parents[1]), str(folder / "code")])
    seconds, _ = execute([*python, "-c", program], folder, PYTHONPATH=path, AZUREML_MODEL_DIR=str(folder), **ONE_THREAD)
    return _checked(seconds, folder / "peer.csv", expected)


def _checked(seconds: float, file: Path, expected: bytes) -> Figures:
    expect(file.name, file.read_bytes(), expected)
    file.unlink()
    return {"seconds": seconds}


def mini_batches() -> list[list[str]]:
    paths = sorted(entry.path for entry in os.scandir(Path("in").absolute()))
    return [paths[start : start + 10] for start in range(0, len(paths), 10)]


def score(batch: Iterable[str]) -> str:
    global script
    if script is None:
        script = __import__("score")
        script.init()
    result = script.run(list(batch))
    if isinstance(result, list):
        return "".join(f"{item}\n" for item in result)
    return result.to_csv(sep=" ", header=False, index=False)


def pool(workers: int) -> list[str]:
    from multiprocessing import Pool

    with Pool(workers) as processes:
        return processes.map(score, mini_batches())


def with_dask(workers: int) -> list[str]:
    import dask.bag

    return dask.bag.from_sequence(mini_batches()).map(score).compute(scheduler="processes", num_workers=workers)


def with_daft(workers: int) -> list[str]:
    import daft

    @daft.cls(max_concurrency=workers, use_process=True)
    class Scorer:
        def __call__(self, batch: list[str]) -> str:
            return score(batch)

    rows = daft.from_pydict({"batch": mini_batches()}).into_batches(100)
    return rows.select(Scorer()(rows["batch"]).alias("text")).to_pydict()["text"]


def _score_row(row: dict[str, Any]) -> dict[str, str]:
    return {"text": score(row["batch"])}


def with_ray_data(workers: int) -> list[str]:
    import ray

    ray.init(
        "local", num_cpus=workers, include_dashboard=False, _node_ip_address="127.0.0.1", _temp_dir=str(Path.cwd())
    )
    ray.data.DataContext.get_current().execution_options.preserve_order = True
    rows = ray.data.from_items([{"batch": batch} for batch in mini_batches()], override_num_blocks=8 * workers)
    return [row["text"] for row in rows.map(_score_row).take_all()]
