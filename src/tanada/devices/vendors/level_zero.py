"""The few calls of Level Zero's Sysman API that describe a card. The layouts are those of zes_api.h."""

from __future__ import annotations

import ctypes
import functools
import sys
import time
from ctypes import byref, c_char, c_uint32, c_uint64, c_void_p
from typing import Any

_ALL_ENGINES, _COMPUTE_ENGINES = 0, 1
_SAMPLE_SECONDS = 0.05
_HEAD: list[Any] = [("stype", c_uint32), ("next", c_void_p)]


class _Core(ctypes.Structure):
    _fields_ = (
        *_HEAD,
        *[(name, c_uint32) for name in ("type", "vendor", "product", "flags", "subdevice", "clock")],
        ("limits", c_uint64 * 9),
        ("name", c_char * 256),
    )


class _Properties(ctypes.Structure):
    STYPE = 0x1
    _fields_ = (
        *_HEAD,
        ("core", _Core),
        ("subdevices", c_uint32),
        *[(name, c_char * 64) for name in ("serial", "board", "brand", "model", "maker", "driver")],
    )


class _Pci(ctypes.Structure):
    STYPE = 0x2
    _fields_ = (*_HEAD, ("address", c_uint32 * 4), ("rest", c_uint64 * 3))


class _Engine(ctypes.Structure):
    STYPE = 0x5
    _fields_ = (*_HEAD, ("group", c_uint32), ("rest", c_uint32 * 2))


class _Memory(ctypes.Structure):
    STYPE = 0x1E
    _fields_ = (*_HEAD, ("health", c_uint32), ("free", c_uint64), ("size", c_uint64))


@functools.cache
def _library() -> Any:
    try:
        library = ctypes.CDLL("ze_loader.dll" if sys.platform == "win32" else "libze_loader.so.1")
        return None if library.zesInit(0) else library
    except (OSError, AttributeError):  # an old loader has no zesInit
        return None


def _listed(call: str, *parent: c_void_p) -> list[c_void_p]:
    function, count = getattr(_library(), call), c_uint32(0)
    if function(*parent, byref(count), None):
        return []
    handles = (c_void_p * count.value)()
    return [] if function(*parent, byref(count), handles) else [c_void_p(each) for each in handles[: count.value]]


def _filled(call: str, handle: c_void_p, layout: Any) -> Any:
    answer = layout(layout.STYPE)
    return None if getattr(_library(), call)(handle, byref(answer)) else answer


class Card:
    def __init__(self, handle: c_void_p, properties: _Properties) -> None:
        self._handle = handle
        self.name: str = (properties.core.name or properties.model).decode(errors="replace")
        self.driver: str | None = properties.driver.decode(errors="replace") or None
        self.hardware = f"{properties.core.vendor:04x}:{properties.core.product:04x}"

    def memory(self) -> tuple[int | None, int | None]:
        """Its size, and the bytes in use. Linux tells the second only to a process with CAP_PERFMON."""
        modules = _listed("zesDeviceEnumMemoryModules", self._handle)
        states = list(filter(None, (_filled("zesMemoryGetState", module, _Memory) for module in modules)))
        size = sum(state.size for state in states)
        return size or None, size - sum(state.free for state in states) or None

    def utilisation(self) -> float | None:
        engines = _listed("zesDeviceEnumEngineGroups", self._handle)
        groups = {kind.group: each for each in engines if (kind := _filled("zesEngineGetProperties", each, _Engine))}
        engine, ask = groups.get(_COMPUTE_ENGINES) or groups.get(_ALL_ENGINES), _library().zesEngineGetActivity
        before, after = (c_uint64 * 2)(), (c_uint64 * 2)()  # the time that it was active, and the clock
        if engine is None or ask(engine, before):
            return None
        time.sleep(_SAMPLE_SECONDS)
        if ask(engine, after) or after[1] <= before[1]:
            return None
        return float(100 * (after[0] - before[0]) / (after[1] - before[1]))


def cards() -> dict[str, Card]:
    """By PCI address."""
    found = {}
    for driver in _listed("zesDriverGet") if _library() else ():
        for handle in _listed("zesDeviceGet", driver):
            pci = _filled("zesDevicePciGetProperties", handle, _Pci)
            if pci and (properties := _filled("zesDeviceGetProperties", handle, _Properties)):
                found["{:04x}:{:02x}:{:02x}.{}".format(*pci.address)] = Card(handle, properties)
    return found
