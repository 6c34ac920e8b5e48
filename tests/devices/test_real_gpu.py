"""What only a real card can show. Run them with `pytest -m gpu`."""

import time

import pytest

import tanada as td

pytestmark = pytest.mark.gpu


@td.operator(gpu=1)
def hold(seconds: float) -> list:
    import torch

    weights, until = torch.ones(8192, 8192, device=td.device().torch), time.monotonic() + seconds
    while (corner := (weights @ weights)[0, 0].item()) and time.monotonic() < until:
        pass
    return [weights.device.type, corner]


@td.operator
def visible() -> int:
    import torch

    return torch.cuda.device_count() + torch.xpu.device_count()


def run_of(step):
    return td.workflow(lambda: step()).run()


def test_the_doctor_sees_torch_compute(project):
    pytest.importorskip("torch")
    report = project.start("doctor").communicate()[0]
    assert any(line.startswith("ok     torch") and "CPU" not in line for line in report.splitlines()), report


def test_a_step_computes_on_its_card_which_is_measured_and_then_left_empty(project):
    pytest.importorskip("torch")
    run = run_of(lambda: hold(5))
    [gpu], step = run.steps["hold"].gpus, run.steps["hold"]
    assert (run.result[0] != "cpu", run.result[1], step.fallbacks) == (True, 8192, [])
    if gpu["vendor"] in ("nvidia", "amd") and gpu["peak_memory"] is not None:
        [after] = [card for card in project.json("devices") if card["id"] == gpu["id"]]
        assert gpu["peak_memory"] - after["memory_used"] >= 4 * 8192**2 and gpu["utilisation"] != 0


def test_a_cpu_step_sees_no_card_and_a_gpu_step_one(project):
    pytest.importorskip("torch")
    run = run_of(lambda: [visible(), visible.options(gpu=1)()])
    has_mask = run.steps["visible_2"].gpus[0]["vendor"] in ("nvidia", "amd", "intel")
    assert run.result == [0, int(has_mask)]


def test_two_halves_compute_on_one_card():
    pytest.importorskip("torch")
    run = run_of(lambda: hold.options(gpu=0.5).map([1.0, 1.0]))
    assert len({step.gpus[0]["id"] for step in run.steps.values()}) == 1
    assert [corner for _, corner in run.result] == [8192, 8192]


def test_the_bench_runs_on_the_card(project):
    pytest.importorskip("torchvision")
    on_cpu, on_gpu, *_ = project.json("devices bench", "--seconds", "0")
    assert on_gpu["device"] != "CPU" and on_gpu["speed_up"] == on_cpu["step_seconds"] / on_gpu["step_seconds"]


def test_an_onnx_session_is_on_the_card_or_recorded_as_not():
    pytest.importorskip("onnxruntime")

    @td.operator(gpu="auto")
    def provider() -> str:
        from tanada.checkup.probe import squaring_model

        return td.device().onnx_session(squaring_model()).get_providers()[0]

    run = run_of(provider)
    assert (run.result == "CPUExecutionProvider") == bool(run.steps["provider"].fallbacks)
