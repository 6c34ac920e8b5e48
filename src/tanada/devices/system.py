"""What the operating system says of the hardware."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

MAKERS = {"10de": "NVIDIA", "1002": "AMD", "8086": "Intel"}


class PciCard(NamedTuple):
    address: str
    hardware: str
    driver: str | None  # the kernel module that owns it
    files: tuple[str, ...]

    @property
    def maker(self) -> str:
        return MAKERS[self.hardware[:4]]


def path(name: str) -> Path:
    """A file of /sys, /proc or /dev. `TANADA_SYSTEM_ROOT` names another tree that holds those."""
    return Path(os.environ.get("TANADA_SYSTEM_ROOT") or "/", name.lstrip("/"))


def text(file: Path) -> str | None:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return None


def number(file: Path) -> int | None:
    found = text(file)
    return int(found) if found and found.isdecimal() else None


def is_closed(name: str) -> bool:
    """Whether a device file is there, but not for this user."""
    return path(name).exists() and not os.access(path(name), os.R_OK | os.W_OK)


def access_problem(files: tuple[str, ...]) -> str | None:
    for name in files:
        if not path(name).exists():
            return f"{name} is missing"
        if is_closed(name):
            return f"you may not open {name}"
    return None


def said_by(*command: str) -> str:
    """Empty if the program is missing or stuck."""
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def pci_cards() -> list[PciCard]:
    """The graphics and compute cards of the three makers, with or without a driver."""
    cards = []
    for folder in sorted(path("/sys/bus/pci/devices").glob("*")):
        kind, maker, product = ((text(folder / name) or "")[2:] for name in ("class", "vendor", "device"))
        # AMD's data-centre cards call themselves accelerators, as do Intel's NPUs, which are no GPUs.
        if maker in MAKERS and (kind.startswith("03") or (kind.startswith("12") and MAKERS[maker] == "AMD")):
            driver = (folder / "driver").readlink().name if (folder / "driver").is_symlink() else None
            files = tuple(f"/dev/dri/{node.name}" for node in folder.glob("drm/renderD*"))
            cards.append(PciCard(folder.name, f"{maker}:{product}", driver, files))
    return cards


def processor_name() -> str:
    import platform

    if sys.platform == "darwin":
        return said_by("sysctl", "-n", "machdep.cpu.brand_string").strip() or platform.machine()
    for line in (text(Path("/proc/cpuinfo")) or "").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
