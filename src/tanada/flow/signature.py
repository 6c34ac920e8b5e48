"""The channels of a function's parameters and result. They drive the check, the CLI's flags and the JSON Schema."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any

from tanada.errors import InvalidInput, Mistake, did_you_mean, listed
from tanada.flow.places import Place
from tanada.values.channel import Channel, Mismatch, StoredChannel
from tanada.values.containers import DictChannel, SequenceChannel, UnionChannel
from tanada.values.resolve import ANY, channel_for, channel_for_parameter
from tanada.values.scalars import NONE, TEXT

_Parameter = inspect.Parameter


class Signature:
    def __init__(self, function: Callable[..., Any], local_names: dict[str, Any]) -> None:
        source = inspect.unwrap(function)
        self.name = function.__name__
        self.place = Place(source.__code__.co_filename, source.__code__.co_firstlineno)
        self.problems: list[Mistake] = []
        self.hints: dict[str, Any] = {}
        declared = inspect.signature(function)
        self.channels: dict[str, Channel] = {}
        for name, parameter in declared.parameters.items():
            channel = self._channel(source, name, parameter.annotation, local_names)
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                channel = SequenceChannel(channel, tuple)
            elif parameter.kind is _Parameter.VAR_KEYWORD:
                channel = DictChannel(TEXT, channel)
            elif parameter.default is None and channel is not ANY and "None" not in map(str, channel.alternatives()):
                channel = UnionChannel([channel, NONE])
            self.channels[name] = channel
        self.declares_result = declared.return_annotation is not _Parameter.empty
        annotation = declared.return_annotation if self.declares_result else None
        self.result = self._channel(source, "return", annotation, local_names)
        bare = [parameter.replace(annotation=_Parameter.empty) for parameter in declared.parameters.values()]
        self._bare = inspect.Signature(bare)
        self._by_name = all(item.kind in (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY) for item in bare)
        self.defaults = {item.name: item.default for item in bare if item.default is not _Parameter.empty}
        # Defaults that are tables or files are passed like arguments, so that they are read and tracked.
        self.stored = {
            name
            for name, default in self.defaults.items()
            if default is not None
            and any(isinstance(kind, StoredChannel) for kind in self.channels[name].alternatives())
        }
        self.environments = {name for name, channel in self.channels.items() if str(channel) in ("Env", "Env | None")}
        spread = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
        self.required = [item.name for item in bare if item.name not in self.defaults and item.kind not in spread]
        self._positional = [item.name for item in bare if item.kind <= _Parameter.POSITIONAL_OR_KEYWORD]

    def _channel(self, source: Any, name: str, annotation: Any, local_names: dict[str, Any]) -> Channel:
        what = f"the result of {self.name}" if name == "return" else f'the parameter "{name}" of {self.name}'
        try:
            if annotation is _Parameter.empty:
                return channel_for_parameter(annotation, local_names)
            holder = types.SimpleNamespace(__annotations__={name: annotation})
            self.hints[name] = typing.get_type_hints(holder, source.__globals__, local_names, include_extras=True)[name]
            return channel_for(self.hints[name], local_names)
        except Mismatch as mismatch:
            self.problems.append(self.place.mistake(f"{what} {mismatch}"))
        except InvalidInput as error:
            self.problems.append(self.place.mistake(f"{what}: {error}"))
        except Exception as error:
            self.problems.append(self.place.mistake(f"the type of {what} cannot be resolved: {error}."))
        return ANY

    def bind(self, positional: tuple[Any, ...], named: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The arguments by name, and everything that is wrong with the names."""
        if not self._by_name:
            try:
                return dict(self._bare.bind(*positional, **named).arguments), []
            except TypeError as error:
                return {}, [f"{self.name}(): {error}."]
        given = dict(zip(self._positional, positional, strict=False))
        problems = list(self._naming_problems(given, named, len(positional)))
        given.update(named)
        return {name: given[name] for name in self.channels if name in given}, problems

    def _naming_problems(self, given: dict[str, Any], named: dict[str, Any], count: int) -> Iterator[str]:
        if count > len(self._positional):
            yield f"{self.name} takes {len(self._positional)} arguments by position, but got {count}."
        for name in named:
            if name in given:
                yield f'{self.name} got "{name}" twice.'
            elif name not in self.channels:
                hint = did_you_mean(name, self.channels) or f" It has {listed(self.channels)}."
                yield f'{self.name} has no input "{name}".{hint}'
        if missing := [name for name in self.required if name not in given and name not in named]:
            yield f"{self.name} needs {listed(missing)}."

    def call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        if self._by_name:
            return function(**arguments)
        bound = inspect.BoundArguments(self._bare, arguments)
        bound.apply_defaults()
        return function(*bound.args, **bound.kwargs)

    def json_schema(self) -> dict[str, Any]:
        properties = {name: channel.json_schema() for name, channel in self.channels.items()}
        for name, default in self.defaults.items():
            if default is None or type(default) in (bool, int, float, str):
                properties[name]["default"] = default
        schema = {"type": "object", "title": self.name, "properties": properties, "required": self.required}
        return {**schema, "additionalProperties": False}
