"""`@td.operator`: a function that becomes a step when a workflow calls it."""

from __future__ import annotations

import datetime as dt
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Self, TypedDict, TypeVar, Unpack, overload

from tanada.devices.device import WHOLE
from tanada.engine.plan import Policy
from tanada.engine.secrets import checked_name
from tanada.errors import InvalidInput
from tanada.flow.decorated import TRACE, Decorated, check_option_names
from tanada.settings import parse_size

if TYPE_CHECKING:
    from tanada.environments.env import Env
    from tanada.flow.calls import Call
    from tanada.values.channel import Channel, ValueIO
    from tanada.values.encoded import Encoded

P = ParamSpec("P")
R = TypeVar("R")
Cpu = float | Literal["all"]
Gpu = float | Literal["auto"]


class OperatorOptions(TypedDict, total=False):
    name: str
    cpu: Cpu
    gpu: Gpu
    memory: int | str | None
    retries: int
    timeout: float | dt.timedelta | None
    cache: bool
    secrets: Sequence[str]
    env: Env | None
    workers: int | None
    derive: Callable[[Call], Channel | None]


class Operator(Decorated, Generic[P, R]):
    """Outside a workflow it is an ordinary function."""

    def __init__(self, function: Callable[P, R], **options: Unpack[OperatorOptions]) -> None:
        super().__init__(function)
        self.name, self.policy = self.__name__, Policy()
        self.derive: Callable[[Call], Channel | None] | None = None
        self.original = self
        self._apply(options)

    def __call__(self, /, *positional: P.args, **named: P.kwargs) -> R:
        if trace := TRACE.get():
            return trace.call(self, positional, named)  # type: ignore[no-any-return]
        return self.__wrapped__(*positional, **named)  # type: ignore[no-any-return]

    def map(self, items: Iterable[Any], /, **fixed: Any) -> list[R]:
        """One step per item, which goes to the first parameter that is not in `fixed`. The results keep the order."""
        over = next((name for name in self.signature.channels if name not in fixed), None)
        if over is None:
            raise InvalidInput(f"{self.name}.map has no parameter left for the items. Leave one out of the fixed ones.")
        if trace := TRACE.get():
            return trace.call(self, (), {over: items, **fixed}, over)  # type: ignore[no-any-return]
        return [self.signature.call(self.__wrapped__, {over: item, **fixed}) for item in items]

    def options(self, **options: Unpack[OperatorOptions]) -> Self:
        """The same operator with other settings, such as a `name` for its step or more `memory`."""
        twin = self._copy()
        twin._apply(options)
        return twin

    def in_group(self, group: str, **options: Unpack[OperatorOptions]) -> Self:
        """Its steps share `access.host.kept`, and a tally, with the other steps of the group."""
        twin = self.options(**options)
        twin.policy = twin.policy._replace(group=group)
        return twin

    @property
    def essence(self) -> Any:
        return self.__wrapped__, self.signature.hints

    def execute(self, arguments: dict[str, Encoded], io: ValueIO) -> Encoded:
        """Checks the values on their way in and out."""
        from tanada.values.channel import Mismatch

        signature, values = self.signature, {}
        for name, data in arguments.items():
            try:
                values[name] = signature.channels[name].decode(data, io)
            except Mismatch as mismatch:
                raise Mismatch(f"{self.__name__}({name}=...) {mismatch}") from None
        result = signature.call(self.__wrapped__, values)
        if inspect.iscoroutine(result):
            import asyncio

            result = asyncio.run(result)
        try:
            return signature.result.encode(result, io)
        except Mismatch as mismatch:
            advice = "" if signature.declares_result else " Declare its type after -> in the def line."
            raise Mismatch(f"The result of {self.__name__} {mismatch}{advice}") from None

    def _apply(self, options: OperatorOptions) -> None:
        check_option_names(options, OperatorOptions.__annotations__, "An operator")
        self.name, self.derive = options.get("name", self.name), options.get("derive", self.derive)
        if not isinstance(self.name, str) or not self.name.isprintable() or not self.name or "[" in self.name:
            raise InvalidInput(f"A step's name is a text on one line without brackets, not {self.name!r}.")
        self.policy = _policy(self.policy, options)


def policy_of(**options: Unpack[OperatorOptions]) -> Policy:
    return _policy(Policy(), options)


def _policy(policy: Policy, options: OperatorOptions) -> Policy:
    millicpu, memory, _ = policy.resources
    if "cpu" in options:
        policy = policy._replace(all_cpus=options["cpu"] == "all")
        millicpu = 1000 if policy.all_cpus else round(1000 * _at_least(0.01, "cpu", options["cpu"], ' or "all"'))
    if "gpu" in options:
        policy = policy._replace(gpu=_thousandths(options["gpu"]), gpu_optional=options["gpu"] == "auto")
    if "memory" in options:
        memory = 0 if options["memory"] is None else parse_size(options["memory"], "memory")
        if 0 < memory < 1_000_000:
            raise InvalidInput(f'memory={options["memory"]!r} means bytes. Give a unit, such as "2GB".')
    timeout = options.get("timeout", policy.timeout)
    if timeout is not None:
        timeout = _at_least(0.001, "timeout", timeout.total_seconds() if isinstance(timeout, dt.timedelta) else timeout)
    secrets = options.get("secrets", policy.secrets)
    env, workers = options.get("env", policy.env), options.get("workers", policy.workers)
    if env is not None and type(env).__name__ != "Env":
        raise InvalidInput(f'env must be a td.Env, such as td.Env(pip=["torch"]), not {env!r}.')
    return policy._replace(
        resources=policy.resources._replace(millicpu=millicpu, memory=memory),
        retries=int(_at_least(0, "retries", options.get("retries", policy.retries))),
        timeout=timeout,
        cache=bool(options.get("cache", policy.cache)),
        secrets=tuple(map(checked_name, [secrets] if isinstance(secrets, str) else secrets)),
        workers=None if workers is None else int(_at_least(1, "workers", workers)),
        env=env,
    )


def _thousandths(gpu: Any) -> int:
    """Of a card. They are rounded down, so that three thirds fit."""
    if gpu == "auto":
        return WHOLE
    if not isinstance(gpu, int | float) or not (0.01 <= gpu < 1 or (0 <= gpu < float("inf") and gpu % 1 == 0)):
        raise InvalidInput(f'gpu must be a whole number of cards, a fraction of one from 0.01, or "auto", not {gpu!r}.')
    return int(round(WHOLE * gpu, 6))


def _at_least(lowest: float, name: str, value: Any, otherwise: str = "") -> float:
    if not isinstance(value, int | float) or not lowest <= value < float("inf"):
        raise InvalidInput(f"{name} must be a number of at least {lowest:g}{otherwise}, not {value!r}.")
    return value


@overload
def operator(function: Callable[P, R], /, **options: Unpack[OperatorOptions]) -> Operator[P, R]: ...
@overload
def operator(**options: Unpack[OperatorOptions]) -> Callable[[Callable[P, R]], Operator[P, R]]: ...
def operator(function: Any = None, /, **options: Unpack[OperatorOptions]) -> Any:
    """Makes a typed function a step of workflows.

    `cpu` (1 by default, or "all"), `memory` and `gpu` are booked before it starts. `gpu` is a number of cards, a
    fraction of one, or "auto": a card if the machine has any, or else the CPU. `timeout` is in seconds, per attempt.
    `cache=True` says that it reads nothing but its inputs. `secrets` names the environment variables that it needs.
    `env` is where it runs, and `workers` how many of its steps may run at once. `derive` works out the result's type
    from the arguments while the workflow is checked.
    """
    return (lambda late: Operator(late, **options)) if function is None else Operator(function, **options)
