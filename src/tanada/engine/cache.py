"""Reuses results across runs. A key covers the code, the installed packages, the secrets and the inputs' content."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from tanada.engine.plan import Kind, Task
from tanada.errors import listed
from tanada.store.records import CacheHit, NewRun, StepRecord
from tanada.values.encoded import Blob, Source, digest_of, identity, leaves, with_leaves
from tanada.values.paths import content_digest

if TYPE_CHECKING:
    from tanada.store.lease import Lease
    from tanada.store.store import Store

_EXPLAINED_ONE_BY_ONE = 50  # later steps of an operator are compared with the last record that was fetched


class Cache:
    def __init__(
        self,
        store: Store,
        lease: Lease,
        run: NewRun,
        secrets: dict[str, str],
        add_document: Callable[[tuple[str, bytes]], None],
    ) -> None:
        self._store, self._lease, self._secrets, self._add_document = store, lease, secrets, add_document
        self._packages, self._ancestors = run.packages, run.details.get("ancestors", ())
        self._common: dict[Kind, dict[str, str]] = {}
        self._documents: dict[str, dict[str, str]] = {}
        self._hasher = ThreadPoolExecutor(2)  # so that time-outs and cancel work meanwhile
        self._digests: dict[object, Future[str]] = {}
        self._hashing: list[Task] = []
        self._waiting: dict[str, list[Task]] = {}
        self._claimed: dict[str, str] = {}  # key -> the step that computes it
        self._keys: dict[str, str] = {}
        self._earlier: dict[Kind, tuple[int, dict[str, Any] | None]] = {}

    @property
    def waiting(self) -> int:
        return len(self._hashing) + sum(map(len, self._waiting.values()))

    @property
    def is_hashing(self) -> bool:
        return bool(self._hashing)

    def enter(self, task: Task) -> bool:
        """False if the task cannot be cached. Otherwise `look_up` will give it back."""
        if doubt := task.uncacheable or next(iter(task.kind.code.doubts), None):
            task.cache_reason = f"not cached: {doubt}"
            return False
        digests = [self._digest(leaf) for leaf in leaves(task.arguments) if not leaf.digest]
        if not all(digest.done() for digest in digests):
            self._hashing.append(task)
            return True
        arguments = with_leaves(task.arguments, (Blob, Source), self._by_content) if digests else task.arguments
        inputs = {name: identity(data) for name, data in arguments.items()}
        task.basis = {**self._basis_of(task.kind), "inputs": inputs}
        task.cache_key = digest_of(json.dumps(task.basis, sort_keys=True).encode())
        task.basis["step"] = task.name
        self._waiting.setdefault(task.cache_key, []).append(task)
        return True

    def look_up(self) -> tuple[list[tuple[Task, CacheHit]], list[Task]]:
        """The hits, and the misses that must run. A task whose twin is running, here or in another run, waits."""
        hits, misses = [], []
        hashing, self._hashing = self._hashing, []
        for task in hashing:
            self.enter(task)
        keys = [key for key in self._waiting if key not in self._claimed]
        for key, found in (self._lease.look_up(keys, self._ancestors) if keys else {}).items():
            if isinstance(found, CacheHit):
                hits += [(task, found) for task in self._waiting.pop(key)]
            elif found == "claimed":
                task = self._waiting[key].pop(0)
                task.cache_reason = self._reason(task)
                self._claimed[key], self._keys[task.name] = task.name, key
                misses.append(task)
                if not self._waiting[key]:
                    del self._waiting[key]
        return hits, misses

    def vouch_for(self, task: Task) -> None:
        """Withdraws a finished task's key if something that it read may not be what the key describes."""
        if task.uncacheable:
            task.cache_key, task.cache_reason = None, task.cache_reason and f"not cached: {task.uncacheable}"

    def committed(self, step: StepRecord) -> None:
        if step.status.finished and (key := self._keys.pop(step.name, None)):
            del self._claimed[key]
            if step.cache_key is None:
                self._lease.release([key])

    def stop(self) -> None:
        self._waiting.clear()
        self._hashing.clear()
        if self._claimed:
            self._lease.release(list(self._claimed))

    def close(self) -> None:
        self._hasher.shutdown(wait=False, cancel_futures=True)

    def _document(self, content: dict[str, str]) -> str:
        text = json.dumps(content, sort_keys=True).encode()
        self._add_document((digest_of(text), text))
        self._documents[digest_of(text)] = content
        return digest_of(text)

    def _basis_of(self, kind: Kind) -> dict[str, str]:
        if kind not in self._common:
            self._common[kind] = {"code": self._document(kind.code.parts), "packages": self._document(self._packages)}
            if kind.gpus:  # it may get any of them, so the key names every model
                models = sorted({f"{device.vendor} {device.name} {device.driver}" for device in kind.gpus})
                self._common[kind]["gpus"] = f"{kind.policy.gpu} of {models}"
            if secrets := [self._secrets[name] for name in sorted(kind.policy.secrets)]:
                # Slow on purpose, so that the record does not help to guess a password.
                salt = f"{self._store.artifacts.url}{kind.code.digest}".encode()
                slow = hashlib.pbkdf2_hmac("sha256", repr(secrets).encode(), salt, 200_000)
                self._common[kind]["secrets"] = slow[:8].hex()
        return self._common[kind]

    def _by_content(self, leaf: Blob | Source) -> Blob | Source:
        digest = leaf.digest or self._digest(leaf).result()
        if isinstance(leaf, Blob):
            return Blob(leaf.key, leaf.size, digest)
        return Source(leaf.path, leaf.size, leaf.stamp, digest)

    def _digest(self, leaf: Blob | Source) -> Future[str]:
        """Large values are hashed here, at most once, and only because a key needs it."""
        key = leaf.key if isinstance(leaf, Blob) else (leaf.path, leaf.stamp)
        if key not in self._digests:
            work = (self._store.artifacts.digest, leaf.key) if isinstance(leaf, Blob) else (content_digest, leaf.path)
            self._digests[key] = self._hasher.submit(*work)
        return self._digests[key]

    def _reason(self, task: Task) -> str:
        count, earlier = self._earlier.get(task.kind, (0, None))
        if count < _EXPLAINED_ONE_BY_ONE:
            earlier = self._lease.last_basis(task.kind.name, task.name)
        self._earlier[task.kind] = count + 1, earlier
        if earlier is None or task.basis is None:
            return "no earlier result"
        now, reasons = task.basis, []
        if code := self._differences(earlier["code"], now["code"]):
            edited = [name for name, (old, new) in code.items() if old and new]
            reasons.append(f"{', '.join((edited or list(code))[:5])} changed")
        for name, (old, new) in list(self._differences(earlier["packages"], now["packages"]).items())[:3]:
            reasons.append(f"package {name} " + (f"went from {old} to {new}" if old and new else _came_or_went(new)))
        if earlier.get("secrets") != now.get("secrets") and not code:
            reasons.append("a secret changed")
        if earlier.get("gpus") != now.get("gpus"):
            reasons.append("the device or its driver changed")
        if inputs := _differing(earlier["inputs"], now["inputs"]):
            if earlier["step"] != task.name:
                return "; ".join(reasons) or "no earlier result"
            reasons.append(f"input {listed(inputs)} changed")
        return "; ".join(reasons) or "the earlier result is gone"

    def _differences(self, old: str, new: str) -> dict[str, tuple[Any, Any]]:
        if old not in self._documents:
            self._documents[old] = json.loads(self._store.document(old))
        return _differing(self._documents[old], self._documents[new]) if old != new else {}


def _came_or_went(version: str | None) -> str:
    return "was installed" if version else "was removed"


def _differing(old: dict[str, str], new: dict[str, str]) -> dict[str, tuple[Any, Any]]:
    return {name: (old.get(name), new.get(name)) for name in {**new, **old} if old.get(name) != new.get(name)}
