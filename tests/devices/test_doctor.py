import json
import os
import shutil
from types import SimpleNamespace

import pytest

from tanada.checkup import drivers
from tanada.devices.discovery import Survey

TORCH = """
import os, sys
from types import SimpleNamespace as Names

__version__, version = "2.14.1", Names(**{"cuda": None, "hip": None, **%r})
cuda = Names(get_arch_list=lambda: ["sm_75", "sm_120"])
device = lambda kind, index=0: kind

def ones(*shape, device):
    %s
"""


@pytest.fixture
def frameworks(project, tmp_path_factory, monkeypatch):
    """Hides the real frameworks, and installs stand-ins."""
    folder = tmp_path_factory.mktemp("frameworks")
    monkeypatch.setenv("PYTHONPATH", str(folder))

    def install(**modules):
        hidden = dict.fromkeys({"torch", "tensorflow", "onnxruntime"} - modules.keys())
        (folder / "sitecustomize.py").write_text(f"import sys; sys.modules.update({hidden})")
        for name, text in modules.items():
            (folder / f"{name}.py").write_text(text)
        return folder

    install()
    return install


def fault(project, **options):
    [found] = [
        each
        for each in json.loads(project.call("doctor", "-o", "json", status=1, **options).stdout)
        if each["status"] == "fault"
    ]
    return SimpleNamespace(**found)


def test_the_installed_frameworks_really_compute(project, hardware):
    pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    found = {each["check"]: each for each in project.json("doctor")}
    assert found["no GPU"]["status"] == "note"
    assert all(found[name]["evidence"].endswith("computes on the CPU") for name in ("torch", "onnxruntime"))


def test_nouveau(project, hardware, frameworks):
    hardware.pci("0000:01:00.0", "10de:1b02", "nouveau")
    assert (found := fault(project)).check == "nouveau" and "blacklist nouveau" in found.command


@pytest.mark.parametrize(
    ("status", "check", "remedy"),
    [(18, "driver upgraded", "sudo reboot"), (999, "GPU vanished", "nvidia-ctk cdi generate"), (9, "no driver", "")],
)
def test_what_nvml_says(project, hardware, frameworks, status, check, remedy):
    hardware.nvidia(), hardware.nvml(status)
    assert (found := fault(project)).check == check and remedy in (found.command or "")


def test_a_device_file_names_its_own_group(project, hardware, frameworks, as_nobody):
    hardware.amd()
    (file := hardware.root / "dev/kfd").unlink()
    file.touch(), file.chmod(0o660), shutil.chown(file, group="daemon")
    assert fault(project, **as_nobody()).command == 'sudo usermod -aG daemon "$USER"'
    assert (
        "you may not open /dev/kfd" in project.call("exec", "--gpu", "1", "--", "true", status=2, **as_nobody()).stderr
    )


def test_masks_that_hide_everything(project, hardware, frameworks, monkeypatch):
    hardware.amd(), hardware.amd()
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1"), monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    found = fault(project)
    assert "CUDA_VISIBLE_DEVICES=1 ROCR_VISIBLE_DEVICES=1" in found.evidence
    assert found.command == "unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES"


@pytest.mark.parametrize(("size", "faults"), [(64 << 20, ["small /dev/shm"]), (2 << 30, [])])
def test_small_shared_memory(hardware, monkeypatch, size, faults):
    (hardware.root / "dev/shm").mkdir(parents=True)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(total=size))
    assert [each.check for each in drivers.findings(Survey((), (), ()))] == faults


@pytest.mark.parametrize(
    ("card", "built", "failure", "check", "index"),
    [
        ({}, {}, "pass", "CPU build", "cu126"),
        (
            {"capability": "8.6", "driver": "550.54"},
            {"cuda": "13.0"},
            "raise RuntimeError('old')",
            "driver too old",
            "cu126",
        ),
        ({}, {"cuda": "13.0"}, "raise RuntimeError('no kernel image is available')", "card unsupported", "cu126"),
        ({"version": 100300}, {"cuda": "13.0"}, "pass", "build for another vendor", "rocm7.2"),
        (
            {"version": 90000},
            {"hip": "7.2"},
            "print('Cannot read TensileLibrary.dat', file=sys.stderr, flush=True); os.abort()",
            "card unsupported",
            "rocm6.3",
        ),
    ],
)
def test_a_wrong_torch_is_told_the_right_one(project, hardware, frameworks, card, built, failure, check, index):
    (hardware.amd if "version" in card else hardware.nvidia)(**card)
    frameworks(torch=TORCH % (built, failure))
    found = fault(project)
    assert found.check == check and f"--index-url {os.environ['TANADA_TORCH_INDEX']}/{index}" in found.command


def test_a_relative_of_a_supported_card_is_offered_the_override(project, hardware, frameworks):
    hardware.amd(100301)
    frameworks(torch=TORCH % ({"hip": "7.2"}, "raise RuntimeError('HIP error: invalid device function')"))
    assert fault(project).command == "export HSA_OVERRIDE_GFX_VERSION=10.3.0"


def test_two_onnx_runtimes(project, hardware, frameworks):
    hardware.nvidia()
    folder = frameworks(onnxruntime="")
    for name in ("onnxruntime", "onnxruntime_gpu"):
        (folder / f"{name}-1.dist-info").mkdir()
        (folder / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    found = fault(project)
    assert found.check == "two builds" and "uninstall onnxruntime onnxruntime-gpu" in found.command
    assert "'onnxruntime-gpu[cuda,cudnn]' 'onnxruntime-gpu<1.27' 'nvidia-cudnn-cu12<9.11'" in found.command


def test_an_environments_own_framework_is_tried(project, hardware, publish):
    publish("2.16.0", "torch")
    project.write("requirements.txt", "torch")
    assert "has no attribute '__version__'" in project.call("doctor", "--env", "requirements.txt", status=1).stdout


def test_an_image_is_looked_into(project, hardware, image):
    hardware.amd()
    assert [each["check"] for each in project.json("doctor", "--image", image)] == ["driver", "no framework"]


def test_the_bench_compares_each_work_with_the_cpu(project, hardware, monkeypatch):
    pytest.importorskip("torchvision")
    monkeypatch.setenv("TANADA_CPUS", "1")
    hardware.amd()
    rows = project.json("devices bench", "--seconds", "0")
    assert [(row["work"][:6], row["device"], bool(row["fallbacks"])) for row in rows] == [
        (work, "CPU", fell_back) for work in ("Mobile", "BiLSTM") for fell_back in (False, True)
    ]
    assert [row["speed_up"] for row in rows] == [1, None, 1, None]
    assert rows[0]["epoch_seconds"] == 63 * rows[0]["step_seconds"] > 0


def test_without_torch_the_bench_builds_an_environment(project, hardware, frameworks, publish):
    publish("2.16.0", "torch"), publish("1.0", "torchvision")
    assert "'torch' has no attribute 'manual_seed'" in project.call("devices", "bench", status=1).stderr
