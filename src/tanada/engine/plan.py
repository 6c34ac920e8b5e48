"""A checked workflow as data: what the coordinator needs, with the user's code already packed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from tanada.engine.resources import Resources, Wish
from tanada.values.encoded import Encoded, Source

if TYPE_CHECKING:
    from tanada.devices.device import Device
    from tanada.engine.usage import Usage
    from tanada.environments.env import Env

MAX_STEPS = 2_000_000
BUILDER = "tanada.flow.environment"  # the module of the operator that builds environments
ENVIRONMENT = "<environment>"  # the argument that says where an operator with `env` runs


class Policy(NamedTuple):
    """What an operator declares about how it runs."""

    resources: Resources = Resources(1000)
    retries: int = 0
    timeout: float | None = None
    cache: bool = False
    secrets: tuple[str, ...] = ()
    workers: int | None = None  # how many of its steps may run at once
    env: Env | None = None
    group: str | None = None  # its steps go to the workers that keep state for this group
    gpu: int = 0  # thousandths of a card
    gpu_optional: bool = False  # whether the CPU may stand in
    all_cpus: bool = False


class Code(NamedTuple):
    """An operator on its way to a worker."""

    pickled: bytes  # names the user's modules
    with_modules: Callable[[], bytes]  # holds them, for a worker that finds them in another state
    digest: str
    parts: dict[str, str]
    doubts: list[str]
    uses_modules: bool
    sources: list[Source]  # read from disk by the code itself, such as files that it imports inside functions
    module: str
    cells: dict[str, list[str]]  # source that has no file, for tracebacks


class Kind:
    """One operator with one policy. Tasks of a kind can share a worker's turn."""

    __slots__ = ("code", "gpus", "name", "number", "on_cpu", "policy", "stands_in", "wish")

    def __init__(self, number: int, name: str, policy: Policy, code: Code, gpus: tuple[Device, ...] = ()) -> None:
        """`gpus` are the cards that it may be given."""
        self.number, self.name, self.policy, self.code, self.gpus = number, name, policy, code, gpus
        self.wish = Wish(policy.resources, policy.gpu, tuple(device.id for device in gpus)) if policy.gpu else None
        self.on_cpu: Kind | None = None  # what its tasks become if the GPU lets them down
        self.stands_in = False  # it is another's `on_cpu`


class Ref(NamedTuple):
    """Stands in an encoded value for a node's output, or a member of it."""

    node: int
    path: tuple[Any, ...] = ()


Conform = Callable[[Encoded, Any], Encoded]  # gives a value as its declared type, from its stored form and a ValueIO


class Node:
    """`action` is an operator to call, or the name of a small computation such as "gt" or "choose"."""

    __slots__ = ("action", "after", "arguments", "conform", "guard", "name", "needs", "over", "site")

    def __init__(self, name: str, action: Kind | str, arguments: dict[str, Encoded], site: str) -> None:
        self.name, self.action, self.arguments, self.site = name, action, arguments, site
        self.needs: tuple[int, ...] = ()  # the nodes that its arguments refer to
        self.after: tuple[int, ...] = ()
        self.guard: tuple[int, bool] | None = None  # it runs only if that node gave this answer
        self.over: str | None = None  # the argument whose items it is mapped over
        self.conform: Conform | None = None  # for the action "conform"

    @property
    def waits_for(self) -> set[int]:
        return {*self.needs, *self.after, *(self.guard[:1] if self.guard else ())}


class Plan(NamedTuple):
    nodes: list[Node]
    kinds: list[Kind]
    result: Encoded
    conform_result: Conform | None  # set if only the real result can prove its type


class Task:
    """One step on its way through the engine."""

    __slots__ = (
        "arguments",
        "attempt",
        "basis",
        "cache_key",
        "cache_reason",
        "earlier_logged",
        "failures",
        "follows_new_work",
        "goes_on",
        "index",
        "kind",
        "logged",
        "name",
        "needs",
        "node",
        "resume_key",
        "sources",
        "started",
        "tally",
        "uncacheable",
        "usage",
    )

    def __init__(
        self, name: str, kind: Kind, arguments: dict[str, Encoded], node: int = 0, index: int | None = None
    ) -> None:
        self.name, self.kind, self.arguments, self.node, self.index = name, kind, arguments, node, index
        self.needs: tuple[str, ...] = ()
        self.follows_new_work = False  # ordered after a step that has just run, whose side effects may be new
        self.attempt, self.failures = 1, 0
        self.started: float | None = None
        self.logged: dict[str, Any] | None = None
        self.earlier_logged: dict[str, Any] | None = None  # by the attempts before this one
        self.goes_on = False  # from a checkpoint, so what those attempts logged still holds
        self.tally: dict[str, int] | None = None
        self.sources: list[Source] = []
        self.resume_key: str | None = None
        self.cache_key: str | None = None
        self.cache_reason: str | None = None
        self.basis: dict[str, Any] | None = None
        self.uncacheable: str | None = None  # why this attempt's result must not be reused
        self.usage: Usage | None = None
