"""Where the runs of every user of a machine post what they hold.

Each run writes only a file of its own, in a folder like /tmp. What the others wrote is read as plain data, so no
user can overwrite another's files or run code as them. There is no lock, which a suspended run could hold for ever.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from tanada.engine.resources import Cards, Resources, Wish, cards_of
from tanada.errors import StoreError
from tanada.store.processes import birth_of, this_host

_SUFFIX = ".booking-1"
_LARGEST = 1 << 16
_UNSEEN_SECONDS = 60  # for a process whose id means nothing here: in another container, or from before a reboot
_READ_ONLY = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Entry(NamedTuple):
    held: Resources
    next: Resources | None  # what one more step without a GPU needs
    since: float  # when it last went from holding no CPU to some, or back
    wish: Wish | None = None  # what one more step with a GPU needs
    cards_since: float = 0  # the same for cards
    lent: Cards = ()  # those in `held` that its waiting steps leave to their child runs


class Notice(NamedTuple):
    run_id: str
    name: str
    entry: Entry
    processors: tuple[int, ...]  # those that it may run on, where the system says
    total: Resources  # of the machine, unless its user set a limit
    seen: float = 0
    user: int = 0


def folder() -> Path:
    """Not the temporary folder, which users and shells choose for themselves."""
    usual = Path(os.environ["PROGRAMDATA"] if sys.platform == "win32" else "/tmp", "tanada-queue")
    return Path(os.environ.get("TANADA_QUEUE") or usual).expanduser().absolute()


class Board:
    def __init__(self) -> None:
        self._folder = folder()
        self._file = self._folder / f"{os.urandom(8).hex()}{_SUFFIX}"

    def post(self, notice: Notice) -> None:
        content = json.dumps([this_host(), os.getpid(), birth_of(os.getpid()), *notice[:5]])
        draft = self._file.with_suffix(".draft")
        try:
            self._make_folder()
            with draft.open("x") as file:
                if sys.platform != "win32":
                    os.fchmod(file.fileno(), 0o644)
                file.write(content)
            self._publish(draft)
        except OSError as error:
            raise StoreError(
                f"Cannot book this machine in {self._folder}: {error.strerror}. It must be a folder in which every "
                "user may write (chmod 1777), or set TANADA_QUEUE to another."
            ) from None

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):  # it ends with this process anyway
            self._file.unlink()

    def others(self) -> list[Notice]:
        files = sorted(self._folder.glob(f"*{_SUFFIX}"))
        return [notice for file in files if file != self._file and (notice := _read(file))]

    def _make_folder(self) -> None:
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(parents=True)
            self._folder.chmod(0o1777)
        if self._folder.is_symlink():
            raise OSError(0, "it is a link")

    def _publish(self, draft: Path) -> None:
        for _ in range(100):
            with contextlib.suppress(PermissionError):  # Windows cannot replace a file while another reads it
                draft.replace(self._file)
                return
            time.sleep(0.005)
        draft.replace(self._file)


def _read(file: Path) -> Notice | None:
    """None unless it is the notice of a live process."""
    try:
        with os.fdopen(os.open(file, _READ_ONLY), "rb") as stream:
            about = os.fstat(stream.fileno())
            content = stream.read(_LARGEST) if stat.S_ISREG(about.st_mode) else b""
        host, pid, birth, run_id, name, entry, processors, total = json.loads(content)
        facts = _entry(*entry), tuple(map(int, processors)), _resources(*total)
        notice = Notice(str(run_id), str(name), *facts, about.st_mtime, about.st_uid)
        if birth_of(int(pid)) in (birth, None) if host == this_host() else time.time() - notice.seen < _UNSEEN_SECONDS:
            return notice
        file.unlink()  # only its own user can
    except (OSError, ValueError, TypeError, OverflowError, RecursionError):
        pass
    return None


def _entry(held: Any, following: Any, since: Any, wish: Any, cards_since: Any, lent: Any) -> Entry:
    return Entry(
        _resources(*held),
        _resources(*following) if following else None,
        min(max(0, float(since)), time.time()),
        _wish(*wish) if wish else None,
        float(cards_since),
        _resources(0, 0, lent).cards,
    )


def _resources(millicpu: Any, memory: Any, cards: Any) -> Resources:
    shares = {str(card): max(0, int(share)) for card, share in cards}
    return Resources(max(0, int(millicpu)), max(0, int(memory)), cards_of(shares))


def _wish(resources: Any, gpu: Any, among: Any) -> Wish:
    return Wish(_resources(*resources), max(1, int(gpu)), tuple(map(str, among)))
