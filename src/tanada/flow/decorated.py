"""What operators and workflows have in common: a function with a typed signature."""

from __future__ import annotations

import contextvars
import functools
import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from tanada.errors import InvalidInput, listed
from tanada.values import imported

if TYPE_CHECKING:
    from tanada.flow.signature import Signature
    from tanada.flow.trace import Trace

TRACE: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("trace", default=None)


class Decorated:
    __tanada_step__ = True
    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(inspect.unwrap(function)):
            raise InvalidInput(f"Only a function can be decorated, not {function!r}. Give options by name.")
        functools.update_wrapper(
            self, function, assigned=("__module__", "__name__", "__qualname__", "__doc__"), updated=()
        )
        # Postponed annotations may name the locals of the function in which this one is defined.
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"].startswith("tanada.flow."):
            frame = frame.f_back
        self._local_names = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        if frame.f_locals is frame.f_globals:
            imported.remember(frame.f_code.co_filename)
        self._resolved: list[Signature] = []  # shared with the copies that `options` makes

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        return self.__wrapped__(*positional, **named)

    @property
    def signature(self) -> Signature:
        if not self._resolved:
            from tanada.flow.signature import Signature

            signature = Signature(self.__wrapped__, self._local_names)
            if signature.problems:  # a notebook may define the missing name and try again
                return signature
            self._resolved.append(signature)
            self._local_names.clear()
        return self._resolved[0]

    def __reduce__(self) -> tuple[Any, ...]:
        from tanada.values.usercode import ENTRY_MODULES

        module = self.__module__
        if module not in ENTRY_MODULES and getattr(sys.modules.get(module), self.__name__, None) is self:
            import cloudpickle

            if not {module, module.partition(".")[0]} & set(cloudpickle.list_registry_pickle_by_value()):
                return _imported, (module, self.__name__)
        state = {**vars(self), "_resolved": [self.signature], "_local_names": {}}
        return object.__new__, (type(self),), state

    def _copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.__name__}>"


def _imported(module: str, name: str) -> Any:
    import importlib

    return getattr(importlib.import_module(module), name)


def check_option_names(given: Any, known: Any, of: str) -> None:
    for name in given:
        if name not in known:
            raise InvalidInput(f'{of} has no option "{name}". It has {listed(known)}.')
