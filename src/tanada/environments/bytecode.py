"""Compiles a folder of packages, which is most of a build. It runs on the environment's Python, from 3.6 on.

What was compiled for another environment is taken from a cache.
"""

import contextlib
import hashlib
import importlib.util
import multiprocessing
import os
import py_compile
import shutil
import sys
import warnings
from typing import Iterator

# Programs do not import these, and they are over half of the code.
INSTALLERS, TESTS = ("pip", "setuptools", "wheel"), "tests"


def sources(site: str) -> Iterator[str]:
    for folder, folders, files in os.walk(site):
        folders[:] = [name for name in folders if name != TESTS and not (folder == site and name in INSTALLERS)]
        yield from (os.path.join(folder, name) for name in files if name.endswith(".py"))


def compile_one(source: str) -> None:
    """A file that cannot be compiled is left for whoever imports it."""
    target = importlib.util.cache_from_source(source)
    with contextlib.suppress(OSError, py_compile.PyCompileError), open(source, "rb") as file:
        if os.path.exists(target):
            return
        # Bytecode holds its source's time, but not its place.
        about = f"{sys.version}{int(os.fstat(file.fileno()).st_mtime)}".encode()
        cached = os.path.join(sys.argv[2], hashlib.sha256(about + file.read()).hexdigest()[:32])
        if os.path.exists(cached):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            share(cached, target)
        else:
            py_compile.compile(source, target, doraise=True)
            share(target, cached)


def share(file: str, name: str) -> None:
    try:
        os.link(file, name)
    except OSError:  # such as on another disk
        os.replace(shutil.copyfile(file, f"{name}.{os.getpid()}"), name)


warnings.simplefilter("ignore")
if __name__ == "__main__":
    with contextlib.suppress(OSError):
        os.makedirs(sys.argv[2], 0o700, exist_ok=True)
    with multiprocessing.Pool(min(16, os.cpu_count() or 1)) as pool:
        pool.map(compile_one, list(sources(sys.argv[1])), chunksize=16)
