"""How code reaches the records: directly, or from inside a step through its coordinator."""

from __future__ import annotations

import atexit
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from tanada.settings import Settings

if TYPE_CHECKING:
    from tanada.engine.io import StoreIO
    from tanada.store.store import Store
    from tanada.values.encoded import Encoded


class Host(Protocol):
    """The worker, as the step that it runs sees it."""

    io: StoreIO
    step: str
    home: Path  # of the store
    environment: Encoded  # where the step runs; None in the caller's environment
    kept: dict[str, Any]  # for the later steps of its group, which find it while it is not empty

    def ask(self, request: str, *arguments: Any) -> Any: ...


host: Host | None = None


class _Remote:
    def __init__(self, through: Host, path: tuple[str, ...] = ()) -> None:
        self._host, self._path = through, path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._host.io.artifacts if name == "artifacts" else _Remote(self._host, (*self._path, name))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._host.ask("store", self._path, arguments, keywords)


def current_store() -> Store:
    if host is not None:
        return cast("Store", _Remote(host))
    collecting = gc.isenabled()
    gc.disable()  # importing SQLAlchemy makes many objects and no garbage
    try:
        from tanada.store.store import open_store
    finally:
        if collecting:
            gc.enable()
    return open_store()


def current_io(prefix: str = "") -> StoreIO:
    """Outside a step, what it writes goes under a new id with that prefix."""
    if host is not None:
        return host.io
    from tanada.engine.io import StoreIO
    from tanada.store.artifacts import open_artifacts
    from tanada.store.records import new_run_id

    settings = Settings.from_environment()
    return StoreIO(open_artifacts(settings.artifacts_url, settings.home / "downloads"), prefix + new_run_id())


def home() -> Path:
    return host.home if host else Settings.from_environment().home


def checkpoint_dir() -> Path:
    """A folder of this step's own that survives retries and resume. Outside a run, each call gets an empty one."""
    if host is not None:
        return Path(host.ask("checkpoint"))
    import shutil
    import tempfile

    folder = tempfile.mkdtemp(prefix="tanada-checkpoint-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
