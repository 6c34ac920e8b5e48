import os
import platform
import sys

import pytest

from tanada.devices.device import Assignment, Device, Reading
from tanada.devices.discovery import survey
from tanada.devices.pinning import pinned
from tanada.devices.vendors import VENDORS, apple

GB = 10**9


def gpus(project, *keys):
    cpu, *cards = project.json("devices")
    assert (cpu["vendor"], cpu["count"]) == ("cpu", 2)
    return [tuple(card[key] for key in keys) for card in cards]


def test_a_machine_without_a_gpu_lists_its_cpu(project, hardware):
    assert gpus(project) == []
    assert "No GPU was found" in project.call("devices").stdout


def test_nvidia_cards_are_found_without_a_framework(project, hardware):
    uuid = hardware.nvidia()
    keys = "id", "name", "memory", "memory_used", "utilisation", "architecture", "driver", "pci", "usable"
    assert gpus(project, *keys) == [
        (uuid, "NVIDIA TITAN Xp", 12 * GB, GB, 37, "6.1", "580.95.05", "0000:01:00.0", True)
    ]
    project.write("look.py", "import sys\nfrom tanada.engine import overview\noverview.devices()\nprint(*sys.modules)")
    assert not {"torch", "tensorflow", "onnxruntime", "numpy"} & set(project.call("look.py").stdout.split())


def test_a_card_without_a_memory_figure_is_listed(project, hardware):
    hardware.nvidia("NVIDIA GB10", "12.1", memory=-1)
    assert gpus(project, "name", "memory", "memory_used", "usable") == [("NVIDIA GB10", None, None, True)]
    assert "unknown" in project.call("devices").stdout


def test_mig_slices_are_the_devices_and_a_process_gets_one(project, hardware):
    hardware.nvidia("NVIDIA A100", "8.0", slices=2)
    assert gpus(project, "id", "architecture", "utilisation") == [("MIG-1-0", "8.0", None), ("MIG-1-1", "8.0", None)]
    assert "only one MIG slice" in project.call("exec", "--gpu", "2", "--", "true", status=2).stderr


def test_amd_cards_are_read_from_sysfs(project, hardware):
    hardware.amd(100300), hardware.amd(90000, product=0x687F, memory=8 * GB), hardware.amd(90010, product=1, memory=GB)
    assert gpus(project, "name", "architecture", "memory", "utilisation", "memory_used", "id") == [
        ("AMD Radeon RX 6900 XT", "gfx1030", 16 * GB, 80, 2 * GB, "0000:40:00.0"),
        ("AMD gfx900", "gfx900", 8 * GB, 80, 2 * GB, "0000:41:00.0"),
        ("AMD gfx90a", "gfx90a", GB, 80, 2 * GB, "0000:42:00.0"),
    ]


def test_an_amd_card_that_a_container_may_not_use_is_skipped_and_not_counted(hardware):
    hardware.amd(), hardware.amd()
    (denied := hardware.root / "sys/class/kfd/kfd/topology/nodes/9/properties").unlink()
    denied.mkdir()  # so that reading fails, also for root
    assert [(device.id, device.selector) for device in VENDORS["amd"].find()] == [("0000:41:00.0", "0")]


def test_intel_cards_come_from_level_zero_and_the_integrated_one_is_left(project, hardware):
    hardware.intel()
    assert gpus(project, "name", "memory", "memory_used", "utilisation", "driver", "usable") == [
        ("Intel Arc A770", 16 * GB, GB, 25, "1.6.33276", True),
        ("Intel UHD 770", None, None, 25, "1.6.33276", False),
    ]


def test_directx_adapters_are_found_in_wsl_without_the_software_one(project, hardware):
    hardware.wsl(("Intel UHD", "8086:4680", 10**8), ("AMD Radeon RX 6900 XT", "1002:73bf", 16 * GB))
    assert gpus(project, "name", "vendor", "memory", "memory_used", "driver", "usable") == [
        ("AMD Radeon RX 6900 XT", "directml", 16 * GB, 4 * GB, "32.0.21001.9024", True),
        ("Intel UHD", "directml", 10**8 + (8 << 30), 25 * 10**6, "32.0.21001.9024", False),
    ]


def test_one_card_under_two_apis_has_one_id(project, hardware, monkeypatch):
    uuid = hardware.nvidia()
    hardware.wsl(("NVIDIA TITAN Xp", "10de:1b02", 12 * GB))
    assert gpus(project, "id", "vendor", "apis") == [(uuid, "nvidia", ["nvidia", "directml"])]
    monkeypatch.setenv("TANADA_GPU_VENDOR", "directml")
    assert gpus(project, "id", "vendor") == [(uuid, "directml")]


def test_an_apple_chip_has_one_gpu(tmp_path, monkeypatch):
    said = {
        "sysctl": 'case $2 in hw.memsize) echo 17179869184;; *) echo "Apple M2";; esac',
        "ioreg": """echo '"PerformanceStatistics" = {"Device Utilization %"=42,"In use system memory"=1000}'""",
    }
    for name, script in said.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n"), (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(sys, "platform", "darwin"), monkeypatch.setattr(platform, "machine", lambda: "arm64")
    [gpu] = apple.find()
    assert (gpu.name, gpu.memory, apple.read(gpu)) == ("Apple M2 GPU", 16 << 30, Reading(42, 1000))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert apple.find() == []


def test_a_card_without_a_driver_is_listed_and_the_refusal_names_it(project, hardware):
    hardware.pci("0000:01:00.0", "10de:1b02", "nouveau")
    assert gpus(project, "usable", "note") == [(False, "no compute driver answers; nouveau owns it")]
    assert "nouveau owns it" in project.call("exec", "--gpu", "1", "--", "true", status=2).stderr


def test_runs_use_one_vendor_and_hiding_it_leaves_the_cpu(project, hardware, monkeypatch):
    hardware.amd(), hardware.nvidia()
    assert gpus(project, "vendor", "usable") == [("nvidia", True), ("amd", False)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus(project, "usable") == [(False,), (False,)]
    monkeypatch.setenv("TANADA_GPU_VENDOR", "nvida")
    assert "TANADA_GPU_VENDOR must be one of" in project.call("devices", status=2).stderr


CARDS = [Device(name, "any", name, selector=name) for name in ("GPU-aa11", "GPU-aa22", "GPU-bb33")]
NUMBERED = [card._replace(selector=str(number)) for number, card in enumerate(CARDS)]


@pytest.mark.parametrize(
    ("vendor", "masks", "seen"),
    [
        ("nvidia", {}, [0, 1, 2]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": ""}, []),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "2, 0"}, [2, 0]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "1,-1,2"}, [1]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "GPU-b,GPU-aa,0"}, [2]),
        ("nvidia", {"CUDA_VISIBLE_DEVICES": "7,0"}, []),
        ("amd", {"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "1"}, [1]),
        ("amd", {"ROCR_VISIBLE_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "1"}, []),
        ("amd", {"ROCR_VISIBLE_DEVICES": "0,0,1"}, [0]),
        ("amd", {"HIP_VISIBLE_DEVICES": ""}, [0, 1, 2]),
        ("directml", {"DML_VISIBLE_DEVICES": ""}, [0, 1, 2]),
        ("directml", {"DML_VISIBLE_DEVICES": "-1"}, []),
        ("intel", {"ZE_AFFINITY_MASK": "2,0.1"}, [0, 2]),
    ],
)
def test_inherited_masks_are_read_as_the_runtimes_read_them(vendor, masks, seen):
    cards = CARDS if vendor in ("nvidia", "amd") else NUMBERED
    assert VENDORS[vendor].visible(cards, masks) == [cards[index] for index in seen]


@pytest.mark.parametrize("given", ["nvidia", "amd", "intel", "directml", None])
def test_a_pinned_process_sees_its_card_and_no_other_vendors(given):
    cards = {vendor: [card._replace(vendor=vendor) for card in NUMBERED] for vendor in VENDORS if vendor != "apple"}
    inherited = dict.fromkeys(["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"], "2,1")
    variables = pinned(inherited, Assignment((cards[given][1],) if given else ()))
    cards.pop("nvidia") if given == "amd" else None  # HIP reads CUDA's mask, so that cannot be set
    for vendor, ours in cards.items():
        assert VENDORS[vendor].visible(ours, variables) == ours[1:2] * (vendor == given)


def test_a_claimed_architecture_is_the_one_that_builds_go_by(hardware, monkeypatch):
    hardware.amd(100301)
    monkeypatch.setenv("TANADA_GPU_VENDOR", "amd"), monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    assert survey().bookable[0].architecture == "gfx1030"
