"""The real frameworks on cards that are not there, and the words with which they fail on real ones."""

import pytest

import tanada as td
from tanada.devices import faults

FAILS_ON_A_GPU = """
    @td.operator(gpu="auto", cpu="all")
    def lstm(n: int) -> str:
        if td.device().is_gpu:
            Path(f"tried-{n}").touch()
            %s
        return td.device().vendor + os.environ["CUDA_VISIBLE_DEVICES"]

    @td.workflow
    def flow(gpu: int | None = None) -> list[str]:
        return lstm.options(gpu=gpu or "auto").map(range(3))
"""
NO_OPERATOR = "Could not run 'aten::_thnn_fused_lstm_cell' with arguments from the 'PrivateUse1' backend."
ABORT = "rocBLAS error: Cannot read /lib/rocblas/library/TensileLibrary.dat: No such file"


def run_of(project, *arguments, status=0):
    return td.get_run(project.json(*arguments, status=status)["id"])


@pytest.mark.parametrize(
    ("failure", "words"),
    [(f"raise NotImplementedError({NO_OPERATOR!r})", NO_OPERATOR), (f"print({ABORT!r}); os.abort()", ABORT)],
)
def test_an_auto_step_runs_again_on_the_cpu_and_takes_its_map_along(project, hardware, failure, words):
    hardware.nvidia()
    project.write("flow.py", FAILS_ON_A_GPU % failure)
    run = run_of(project, "run", "flow.py")
    assert run.result == ["cpu"] * 3
    assert [(step.device, step.attempt) for step in run.steps.values()] == [("CPU", 2), ("CPU", 1), ("CPU", 1)]
    assert all(words in step.fallbacks[0] for step in run.steps.values())
    assert [file.name for file in project.folder.glob("tried-*")] == ["tried-0"]
    assert "Fallbacks to the CPU\n  lstm  It ran on the CPU, since" in project.call("runs", "show", run.id).stdout


def test_a_step_that_needs_its_gpu_fails_instead(project, hardware):
    hardware.nvidia()
    project.write("flow.py", FAILS_ON_A_GPU % f"raise NotImplementedError({NO_OPERATOR!r})")
    assert 'gpu="auto"' in run_of(project, "run", "flow.py", "--gpu", "1", status=1).error


@pytest.mark.parametrize("failure", ["raise RuntimeError('CUDA out of memory')", f"print({ABORT!r}); 1 / 0"])
def test_other_failures_are_not_blamed_on_the_gpu(project, hardware, failure):
    hardware.nvidia()
    project.write("flow.py", FAILS_ON_A_GPU % failure)
    assert run_of(project, "run", "flow.py", status=1).steps["lstm[0]"].attempt == 1


def test_a_frameworks_own_fallback_is_switched_on_and_recorded(project, hardware):
    hardware.intel()
    warning = (
        "The operator 'aten::eye' is not currently supported on the DML backend and will fall back to run on the CPU."
    )
    program = (
        f"import os, warnings; assert os.environ['PYTORCH_ENABLE_XPU_FALLBACK'] == '1'; warnings.warn({warning!r})"
    )
    [step] = run_of(project, "exec", "--gpu", "1", "--", "python", "-c", program).steps.values()
    assert (step.device, step.fallbacks) == ("Intel Arc A770", [warning])


def test_a_program_runs_again_on_the_cpu(project, hardware):
    hardware.nvidia()
    program = '[ -z "$CUDA_VISIBLE_DEVICES" ] || { echo "Cannot assign a device for operation RandomFlip"; exit 1; }'
    [step] = run_of(project, "exec", "--gpu", "auto", "--", "sh", "-c", program).steps.values()
    assert step.fallbacks == ["It ran on the CPU, since: Cannot assign a device for operation RandomFlip"]


def test_a_batch_job_blames_no_file_for_what_the_gpu_lacks(project, hardware, deployment):
    hardware.nvidia(), hardware.nvidia()
    script = """
    def run(batch):
        if os.environ["CUDA_VISIBLE_DEVICES"] and Path(batch[0]).stem > "005":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return [Path(name).read_text() for name in batch]
    """
    project.call(*deployment(script, 30), "--gpu", "auto", "--workers", "2")
    assert (project.folder / "out/predictions.csv").read_text().split() == [str(n) for n in range(30)]


TORCH = """
    @td.operator(gpu="auto")
    def square() -> list:
        import torch

        ones = torch.ones(3, 3, device=td.device().torch)
        return [td.device().is_gpu, (ones @ ones).sum().item()]

    flow = td.workflow(lambda: square())
"""


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_a_torch_that_cannot_use_the_card_ends_up_on_the_cpu(project, hardware, vendor):
    pytest.importorskip("torch")
    getattr(hardware, vendor)()
    project.write("flow.py", TORCH)
    run = run_of(project, "run", "flow.py:flow")
    assert run.result == [False, 27]
    assert "cannot use the GPU" in run.steps["square"].fallbacks[0]


def test_outside_a_run_the_device_is_one_that_the_framework_can_use(project, hardware):
    pytest.importorskip("torch")
    project.write("main.py", "print(td.device().vendor, 'torch' in sys.modules, td.device().tensorflow)")
    assert project.call("main.py").stdout == "cpu False /CPU:0\n"
    hardware.amd()
    done = project.call("main.py")
    assert (done.stdout, "is not a build for HIP" in done.stderr) == ("cpu True /CPU:0\n", True)


ONNX = """
    @td.operator
    def square(listed: bool) -> list:
        import numpy, onnxruntime
        from tanada.checkup.probe import squaring_model

        if listed:  # as a GPU build does when CUDA's libraries are missing
            onnxruntime.get_available_providers = lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
        session = td.device().onnx_session(squaring_model())
        return [session.run(None, {"x": numpy.ones((2, 2), "float32")})[0].tolist(), td.device().is_gpu]

    @td.workflow
    def flow(listed: bool, auto: bool) -> list:
        return square.options(gpu="auto" if auto else 1)(listed)
"""


@pytest.mark.parametrize(("listed", "reason"), [("true", "could not load it"), ("false", "a build without CUDA")])
def test_an_onnx_session_never_lands_on_the_cpu_in_silence(project, hardware, listed, reason):
    pytest.importorskip("onnxruntime")
    hardware.nvidia()
    project.write("flow.py", ONNX)
    assert reason in run_of(project, "run", "flow.py", "--listed", listed, "--no-auto", status=1).error
    run = run_of(project, "run", "flow.py", "--listed", listed, "--auto")
    assert run.result == [[[2, 2], [2, 2]], True]
    assert any(reason in line for line in run.steps["square"].fallbacks)


def test_directml_gets_its_settings_and_each_librarys_own_number(project, hardware):
    hardware.wsl(("Intel UHD", "8086:4680", 10**8), ("AMD Radeon RX 6900 XT", "1002:73bf", 10**10))
    stand_in = """
        from types import SimpleNamespace

        ExecutionMode = SimpleNamespace(ORT_SEQUENTIAL="sequential")
        SessionOptions = lambda: SimpleNamespace(intra_op_num_threads=0)
        get_available_providers = lambda: ["DmlExecutionProvider", "CPUExecutionProvider"]

        class InferenceSession:
            def __init__(self, model, options, providers, enable_fallback):
                self.run = lambda: [vars(options), providers[0][1], enable_fallback]
                self.get_providers = get_available_providers
    """
    project.write("onnxruntime.py", stand_in)
    project.write("main.py", "print(os.environ['DML_VISIBLE_DEVICES'], *td.device().onnx_session(b'').run())")
    settings = {"intra_op_num_threads": 1, "enable_mem_pattern": False, "execution_mode": "sequential"}
    assert (
        run_of(project, "exec", "--gpu", "1", "--", "python", "main.py").logs()
        == f"0 {settings} {{'device_id': 1}} 0\n"
    )


@pytest.mark.parametrize(
    ("line", "is_lack"),
    [
        ("AssertionError: Torch not compiled with CUDA enabled", True),
        ("RuntimeError: HIP error: invalid device function", True),
        ("RuntimeError: No HIP GPUs are available", True),
        ("NotImplementedError: The operator 'aten::x' is not currently implemented for the MPS device.", True),
        ("TypeError: Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64.", True),
        ("RuntimeError: \"addmm_cuda\" not implemented for 'Long'", True),
        ("LightGBMError: CUDA Tree Learner was not enabled in this build.", True),
        ("NotImplementedError: Could not run 'aten::x' with arguments from the 'SparseCPU' backend.", False),
        ("RuntimeError: CUDA error: device-side assert triggered", False),
        ("RuntimeError: Expected all tensors to be on the same device", False),
    ],
)
def test_only_what_the_cpu_could_do_counts_as_a_lack(line, is_lack):
    assert faults.lack_in(f"Traceback\n{line}\nmore") == (line if is_lack else None)
