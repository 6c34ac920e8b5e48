"""Lists adapters through DXCore and DXGI. Both are COM, so a method is a position in a table."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import struct
import uuid
from collections.abc import Callable, Iterator
from ctypes import byref, c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

_FACTORY = "78ee5945-c36e-4b13-a669-005dd11c0f06"
_LIST = "526c7776-40e9-459b-b711-f32ad76dfc28"
_ADAPTER = "f0db4c7f-fe5a-42a2-bd62-f2a6cf6fc83e"
_CORE_COMPUTE = "248e2800-a793-4724-abaa-23a6de1be090"
_DXGI_FACTORY = "770aae78-f26f-4dba-a829-253c83d1b387"

_RELEASE = 2
_CREATE_LIST = 3
_GET_ADAPTER, _COUNT, _SORT = 3, 4, 7
_GET_PROPERTY, _PROPERTY_SIZE, _QUERY_STATE = 6, 7, 9
_DXGI_ADAPTER, _DXGI_DESCRIPTION = 12, 10

_LUID, _DRIVER, _NAME, _HARDWARE_ID, _DEDICATED, _SHARED, _IS_HARDWARE, _IS_INTEGRATED = 0, 1, 2, 3, 7, 9, 11, 12
_BYTES_IN_USE = 2
_FASTEST_FIRST = 2
_DESCRIPTION = struct.Struct("<296xQ8x")  # DXGI_ADAPTER_DESC1, for its LUID


class Adapter(NamedTuple):
    luid: int
    name: str
    driver: str | None
    hardware: str
    memory: int | None
    memory_used: int | None
    is_hardware: bool
    integrated: bool


def _guid(text: str) -> Any:
    return ctypes.create_string_buffer(uuid.UUID(text).bytes_le)


def _method(this: c_void_p, position: int) -> Callable[..., int]:
    table = ctypes.cast(this, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    function = ctypes.CFUNCTYPE(ctypes.c_int32)(table[position])
    function.argtypes = None  # type: ignore[assignment]
    return lambda *arguments: int(function(this, *arguments))


@contextlib.contextmanager
def _made(by: Callable[..., int], *arguments: Any) -> Iterator[c_void_p]:
    made = c_void_p()
    if (status := by(*arguments, byref(made))) < 0:
        raise OSError(f"HRESULT {status & 0xFFFFFFFF:#x}")
    try:
        yield made
    finally:
        _method(made, _RELEASE)()


def adapters(library: str) -> list[Adapter]:
    """The fastest comes first, as DirectML's plugins count. Without DXCore there are none."""
    found = []
    with (
        contextlib.suppress(OSError),
        _made(ctypes.CDLL(library).DXCoreCreateAdapterFactory, _guid(_FACTORY)) as factory,
        _made(_method(factory, _CREATE_LIST), 1, _guid(_CORE_COMPUTE), _guid(_LIST)) as listed,
    ):
        _method(listed, _SORT)(1, byref(c_uint32(_FASTEST_FIRST)))
        for index in range(_method(listed, _COUNT)()):
            with _made(_method(listed, _GET_ADAPTER), index, _guid(_ADAPTER)) as adapter:
                found.append(_described(adapter))
    return found


def _described(adapter: c_void_p) -> Adapter:
    def raw(name: int) -> bytes:
        size = c_size_t(0)
        _method(adapter, _PROPERTY_SIZE)(name, byref(size))
        content = ctypes.create_string_buffer(size.value)
        return b"" if _method(adapter, _GET_PROPERTY)(name, size, content) < 0 else content.raw

    def number(name: int) -> int:
        return int.from_bytes(raw(name), "little")

    in_use = (ctypes.c_uint64 * 2)()  # committed, resident
    own_memory = (c_uint32 * 2)()  # adapter 0, dedicated memory
    knows = _method(adapter, _QUERY_STATE)(_BYTES_IN_USE, c_size_t(8), own_memory, c_size_t(16), in_use) >= 0
    driver, ids, integrated = number(_DRIVER), number(_HARDWARE_ID), bool(number(_IS_INTEGRATED))
    return Adapter(
        number(_LUID),
        raw(_NAME).rstrip(b"\0").decode(errors="replace"),
        ".".join(str(driver >> shift & 0xFFFF) for shift in (48, 32, 16, 0)) if driver else None,
        f"{ids & 0xFFFF:04x}:{ids >> 32 & 0xFFFF:04x}",
        number(_DEDICATED) + number(_SHARED) * integrated or None,
        in_use[1] if knows else None,
        bool(number(_IS_HARDWARE)),
        integrated,
    )


def dxgi_order() -> list[int]:
    """The LUIDs as ONNX Runtime counts them, with the display's adapter first."""
    found: list[int] = []
    with (
        contextlib.suppress(OSError),
        _made(ctypes.CDLL("dxgi.dll").CreateDXGIFactory1, _guid(_DXGI_FACTORY)) as factory,
    ):
        for index in itertools.count():  # until there is no such adapter
            with _made(_method(factory, _DXGI_ADAPTER), index) as adapter:
                description = ctypes.create_string_buffer(_DESCRIPTION.size)
                _method(adapter, _DXGI_DESCRIPTION)(description)
                found += _DESCRIPTION.unpack(description.raw)
    return found
