"""The faults that can be seen without a framework: drivers, permissions, masks and containers."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator

from tanada.checkup.finding import Finding
from tanada.devices import system
from tanada.devices.device import Device
from tanada.devices.discovery import Survey
from tanada.devices.vendors import VENDORS, nvidia
from tanada.settings import format_size

_ENOUGH_SHARED_MEMORY = 256 << 20
_MAKE_CDI_SPEC = "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
_NVML_FAULTS = {
    4: (
        "no permission",
        "You may not open /dev/nvidiactl.",
        "Let every user open the device files.",
        "sudo chmod a+rw /dev/nvidia*",
    ),
    15: ("GPU lost", "The card has fallen off the bus.", "Check its power and cooling, and restart.", "sudo reboot"),
    18: ("driver upgraded", "NVIDIA's library and the loaded kernel module differ.", "Restart.", "sudo reboot"),
    999: (
        "GPU vanished",
        "NVML gives Unknown Error, as when a running container loses its GPU.",
        "On the host, make a CDI spec, and start the container with --device nvidia.com/gpu=all.",
        _MAKE_CDI_SPEC,
    ),
}
# By the package manager that is installed.
_INSTALLS = {
    "nvidia": {
        "ubuntu-drivers": "sudo ubuntu-drivers install",
        "apt": "sudo apt install nvidia-driver",
        "dnf": "sudo dnf install akmod-nvidia xorg-x11-drv-nvidia-cuda",
    },
    "intel": {
        "apt": "sudo apt install libze1 libze-intel-gpu1",
        "dnf": "sudo dnf install intel-compute-runtime oneapi-level-zero",
    },
}


def install_command(vendor: str) -> str | None:
    return next((command for tool, command in _INSTALLS[vendor].items() if shutil.which(tool)), None)


def findings(survey: Survey) -> Iterator[Finding]:
    yield from _nvidia(survey)
    yield from _permissions(survey)
    yield from _missing_runtimes(survey)
    yield from _masks(survey)
    yield from _shared_memory()
    yield from _podman(survey)


def _unreached(survey: Survey, vendor: str) -> list[Device]:
    return [device for device in survey.cards if device.vendor == vendor and device.problem and not device.selector]


def _nvidia(survey: Survey) -> Iterator[Finding]:
    modules = (system.text(system.path("/proc/modules")) or "").splitlines()
    owners = {card.driver for card in system.pci_cards() if card.maker == "NVIDIA"}
    status = nvidia.status()
    if "nouveau" in owners or (owners and status and any(line.startswith("nouveau ") for line in modules)):
        rebuild = "update-initramfs -u" if shutil.which("update-initramfs") else "dracut --force"
        yield Finding(
            "fault",
            "nouveau",
            "The nouveau driver owns the NVIDIA card, so CUDA cannot.",
            "Blacklist it, and install NVIDIA's driver. Cards before Turing need its proprietary module.",
            f"echo 'blacklist nouveau' | sudo tee /etc/modprobe.d/nouveau.conf && sudo {rebuild} && sudo reboot",
        )
    elif status in _NVML_FAULTS:
        yield Finding("fault", *_NVML_FAULTS[status])
    elif status and owners == {"nvidia"}:
        yield Finding(
            "fault",
            "no driver",
            f"NVIDIA's kernel module is loaded, but NVML fails with error {status}.",
            "In a container, start it with the GPU passed in. Otherwise, install the driver's libraries.",
            install_command("nvidia"),
        )
    elif status and owners:
        evidence = "There is an NVIDIA card, but NVIDIA's driver is not loaded."
        yield Finding("fault", "no driver", evidence, "Install it, and restart.", install_command("nvidia"))
    for device in survey.cards:
        if device.vendor == "nvidia" and device.problem and device.selector:
            command = f"sudo nvidia-smi -i {device.id} -mig 0"
            yield Finding("fault", "MIG", f"{device.name}: {device.problem}.", "Make slices, or turn it off.", command)


def _permissions(survey: Survey) -> Iterator[Finding]:
    for name in sorted({name for device in survey.cards for name in device.files if system.is_closed(name)}):
        file = system.path(name)
        try:
            group = file.group()
        except KeyError:
            group = str(file.stat().st_gid)
        if group == "root" or file.stat().st_mode & 0o060 != 0o060:
            remedy = (
                "No group may either. Give it to one that you are in.",
                f"sudo chgrp video {name} && sudo chmod g+rw {name}",
            )
        else:
            remedy = "Join that group, and log in again.", f'sudo usermod -aG {shlex.quote(group)} "$USER"'
        yield Finding("fault", "no permission", f"You may not open {name}, whose group is {group}.", *remedy)


def _missing_runtimes(survey: Survey) -> Iterator[Finding]:
    for device in _unreached(survey, "amd"):
        evidence = f"{device.name} is not among the cards that the kernel offers for computing."
        advice = "In a container, pass /dev/kfd and /dev/dri in. Otherwise, load the amdgpu module."
        yield Finding("note" if survey.bookable else "fault", "no driver", evidence, advice, "sudo modprobe amdgpu")
    for device in _unreached(survey, "intel"):  # most are displays that are too old to compute
        evidence = f"Level Zero does not report {device.name}."
        advice = "If it is an Arc or newer, install Intel's compute runtime."
        yield Finding("note", "no driver", evidence, advice, install_command("intel"))
    for device in survey.cards:
        if absent := [name for name in device.files if device.selector and not system.path(name).exists()]:
            advice = "Start the container with " + " ".join(f"--device {name}" for name in absent) + "."
            yield Finding("fault", "no device file", f"{device.name}: {device.problem}.", advice)


def _masks(survey: Survey) -> Iterator[Finding]:
    working = [device for device in survey.found if not device.problem]
    if survey.bookable or not working:
        return
    names = {name for vendor in VENDORS.values() for name in (*vendor.HIDDEN, *vendor.pin(working[:1]))}
    found = [name for name in (*sorted(names), "HSA_OVERRIDE_GFX_VERSION", "TANADA_GPU_VENDOR") if name in os.environ]
    evidence = "No card is left by " + " ".join(f"{name}={shlex.quote(os.environ[name])}" for name in found)
    masks = " ".join(name for name in found if not name.startswith("HSA_"))
    yield Finding("fault", "masks hide everything", evidence, "Unless you meant that, unset them.", f"unset {masks}")


def _shared_memory() -> Iterator[Finding]:
    folder = system.path("/dev/shm")
    if folder.is_dir() and (size := shutil.disk_usage(folder).total) < _ENOUGH_SHARED_MEMORY:
        yield Finding(
            "fault",
            "small /dev/shm",
            f"/dev/shm has {format_size(size)}, so a DataLoader's workers can die of a bus error.",
            "In a container, start it with --shm-size=2g. num_workers=0 avoids it too.",
            "sudo mount -o remount,size=2G /dev/shm",
        )


def _podman(survey: Survey) -> Iterator[Finding]:
    specs = [file for folder in ("/etc/cdi", "/var/run/cdi") for file in system.path(folder).glob("*")]
    has_spec = any("nvidia.com/gpu" in (system.text(file) or "") for file in specs)
    if shutil.which("podman") and not has_spec and any(device.vendor == "nvidia" for device in survey.bookable):
        evidence = "Podman has no CDI spec for NVIDIA, so a step in a container cannot get the GPU."
        yield Finding("note", "containers", evidence, "Make one with NVIDIA's container toolkit.", _MAKE_CDI_SPEC)
