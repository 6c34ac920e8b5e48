"""One module for each way to reach a GPU. Importing them loads no library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from tanada.devices.device import Device, Reading
from tanada.devices.vendors import amd, apple, directml, intel, nvidia


class Vendor(Protocol):
    HIDDEN: dict[str, str]  # the variables under which a process sees none of its cards

    def find(self) -> list[Device]:
        """Every card that it reaches, whatever the masks say. Without its driver there are none."""

    def visible(self, devices: Sequence[Device], variables: Mapping[str, str]) -> list[Device]:
        """Those that a process with these variables sees, in its order."""

    def pin(self, devices: Sequence[Device]) -> dict[str, str | None]:
        """The variables under which a process sees just these. One that is None must not be set."""

    def container_flags(self, devices: Sequence[Device], is_podman: bool) -> list[str]: ...

    def read(self, device: Device) -> Reading: ...


# A machine with several kinds of card uses the first.
VENDORS: dict[str, Vendor] = {"nvidia": nvidia, "amd": amd, "intel": intel, "apple": apple, "directml": directml}
