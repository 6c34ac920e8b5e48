import os
import sys
from pathlib import Path

import pytest

import tanada as td
from tanada.devices import builds
from tanada.devices.device import Device


def card(vendor, architecture=None, driver=None):
    return Device("id", vendor, "the card", driver=driver, architecture=architecture)


TITAN_XP, RTX_4090 = card("nvidia", "6.1", "580.95.05"), card("nvidia", "8.9", "580.95.05")


@pytest.mark.parametrize(
    ("platform", "cards", "expected"),
    [
        ("linux", [], "cpu cpu cpu"),
        ("linux", [TITAN_XP], "cu126 cuda12-cudnn9.10 cuda12-cudnn9.10"),
        ("linux", [card("nvidia", "6.1", "470.256.02")], "cu118 cpu cpu"),
        ("linux", [card("nvidia", "6.1", "410.78")], "cpu cpu cpu"),
        ("linux", [RTX_4090], "cu130 cuda12 cuda13"),
        ("linux", [RTX_4090, TITAN_XP], "cu126 cuda12-cudnn9.10 cuda12-cudnn9.10"),
        ("linux", [card("nvidia", "9.0", "535.104.05")], "cu126 cuda12 cuda12"),
        ("linux", [card("nvidia", "12.0", "570.86")], "cu128 cuda12 cuda12"),
        ("linux", [card("nvidia", "12.1", "580.95.05")], "cu130 cuda12 cuda13"),
        ("win32", [card("nvidia", "8.6", "527.56")], "cu118 cpu cpu"),
        ("win32", [RTX_4090], "cu130 cpu cuda13"),
        ("linux", [card("amd", "gfx900")], "rocm6.3 cpu cpu"),
        ("linux", [card("amd", "gfx1030")], "rocm7.2 rocm cpu"),
        ("linux", [card("amd", "gfx942")], "rocm7.2 rocm migraphx"),
        ("linux", [card("amd", "gfx1031")], "cpu cpu cpu"),
        ("linux", [card("intel")], "xpu cpu openvino"),
        ("win32", [card("directml")], "directml cpu directml"),
        ("linux", [card("directml")], "directml cpu cpu"),
        ("darwin", [card("apple")], "mps metal coreml"),
    ],
)
def test_each_card_gets_the_builds_that_fit(platform, cards, expected, tmp_path, monkeypatch):
    (tmp_path / "opt/rocm/.info").mkdir(parents=True), (tmp_path / "opt/rocm/.info/version").write_text("7.2.1-43")
    monkeypatch.setenv("TANADA_SYSTEM_ROOT", str(tmp_path)), monkeypatch.setattr(sys, "platform", platform)
    assert [builds.fitting(name, cards, "3.12.4")[0].name for name in builds.rivals()] == expected.split()


def test_a_python_that_is_too_new_is_named():
    assert builds.fitting("tensorflow", [card("directml")], "3.10.14")[0].adds == ["tensorflow-directml-plugin"]
    assert builds.fitting("torch", [card("directml")], "3.13.0")[0].name == "cpu"
    assert "directml needs Python 3.12 or older" in builds.why_none("torch", card("directml"), "3.13.0")


@pytest.fixture
def indexes(publish):
    """The default index, and PyTorch's, which also has old copies of other packages."""
    publish("2.0", "requests"), publish("1.0", "timm", ["torch", "requests"])
    for version in ("2.4.1", "2.14.1", "2.16.0"):
        publish(version, "torch")
    root = Path(os.environ["TANADA_TORCH_INDEX"].removeprefix("file://"))
    for name, versions in {"cpu": ["2.14.1", "2.16.0"], "cu126": ["2.14.1"], "rocm6.3": ["2.7.1", "2.9.0"]}.items():
        publish("1.0", "requests", index=root / name), publish("3.3", "triton-rocm", index=root / name)
        for version in versions:
            publish(f"{version}+{name}", "torch", ["triton-rocm"] * ("rocm" in name), root / name)


def built(project, *requirements, again=None):
    project.write("requirements.txt", "\n".join(requirements))
    words = ["rerun", again] if again else ["exec", "--env", "requirements.txt", "--", "true"]
    run = td.get_run(project.json(*words)["id"])
    return run.steps["environment"].output.built.versions, run


def test_the_build_is_part_of_an_environments_identity_and_record(project, hardware, indexes, monkeypatch):
    on_cpu = {"pip": ["requests==2.0", "timm==1.0", "torch==2.16.0+cpu"], "builds": ["torch cpu"]}
    assert built(project, "timm")[0] == on_cpu
    hardware.nvidia()
    versions, run = built(project, "timm")
    assert versions == {"pip": ["requests==2.0", "timm==1.0", "torch==2.14.1+cu126"], "builds": ["torch cu126"]}
    assert "builds  torch cu126" in project.call("runs", "show", run.id).stdout
    assert "Building" not in built(project, "timm")[1].logs()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    versions, run = built(project, "timm")
    assert (versions, run.logs()) == (on_cpu, "")


def test_a_rerun_without_the_card_keeps_the_version_and_changes_the_build(project, hardware, indexes):
    hardware.nvidia()
    first = built(project, "torch")[1]
    hardware.nvml(status=9)
    assert built(project, again=first.id)[0]["pip"] == ["torch==2.14.1+cpu"]


def test_a_vega_gets_the_last_build_that_runs_on_it_with_what_only_that_index_has(project, hardware, indexes):
    hardware.amd(90000)
    assert built(project, "torch")[0]["pip"] == ["torch==2.7.1+rocm6.3", "triton-rocm==3.3"]


def test_a_build_that_cannot_run_is_never_put_in_the_place_of_one_that_can(project, hardware, indexes):
    hardware.nvidia()
    project.write("requirements.txt", "torch>=2.16")
    error = project.call("exec", "--env", "requirements.txt", "--", "true", status=1).stderr
    assert "The cu126 build of torch, which fits NVIDIA TITAN Xp" in error


def test_the_default_index_stands_in_where_its_wheel_runs_and_the_record_says_so(project, hardware, publish):
    publish("2.16.0", "torch")
    assert built(project, "torch")[0] == {"pip": ["torch==2.16.0"], "builds": ["torch cpu from the default index"]}


def test_a_build_that_the_user_chose_is_left_alone(project, hardware, indexes):
    hardware.nvidia()
    versions = built(project, f"--extra-index-url {os.environ['TANADA_TORCH_INDEX']}/cpu", "torch==2.14.1+cpu")[0]
    assert versions == {"pip": ["torch==2.14.1+cpu"]}


@pytest.mark.parametrize(
    ("asked", "version"), [("rembg", "1.26.0"), ("onnxruntime<1.26", "1.20.0"), ("rembg\nonnxruntime-gpu", "1.32.0")]
)
def test_only_one_onnx_runtime_is_installed(project, hardware, publish, asked, version):
    hardware.nvidia()
    publish("1.0", "rembg", ["onnxruntime"])
    for each in ("1.20.0", "1.26.0", "1.32.0"):
        publish(each, "onnxruntime"), publish(each, "onnxruntime-gpu")
    assert [line for line in built(project, asked)[0]["pip"] if "onnx" in line] == [f"onnxruntime-gpu=={version}"]


def test_a_card_that_no_build_fits_is_named(project, hardware, indexes):
    hardware.amd(100301)
    versions, run = built(project, "torch")
    assert versions["builds"] == ["torch cpu"] and "has no kernels for gfx1031" in run.logs()
