import json
import os
import signal
from pathlib import Path

import pytest

import tanada as td
from tanada.devices.device import Assignment, Device
from tanada.devices.pinning import container_flags

SEEN = """
    @td.operator
    def seen() -> dict:
        names = [name for name in os.environ if name.endswith(("_VISIBLE_DEVICES", "_MASK"))]
        masks = {name: os.environ[name] for name in names}
        return {"vendor": td.device().vendor, "threads": os.environ["OMP_NUM_THREADS"], **masks}
"""
# It says which cards it has, and holds them until it is told to go.
HOLD = 'echo "$CUDA_VISIBLE_DEVICES$DML_VISIBLE_DEVICES" > "$0"; until [ -e "$0.go" ]; do sleep 0.02; done'


def hold(project, name, *options, **how):
    return project.start("exec", "--name", name, *options, "--", "sh", "-c", HOLD, name, **how)


def queue(project):
    return {place["name"]: place for place in project.json("queue")}


def test_a_step_sees_its_card_and_a_cpu_step_none(project, hardware):
    first, second = hardware.nvidia(), hardware.nvidia()
    flow = """
    @td.workflow
    def flow() -> list[dict]:
        return [seen(), seen.options(gpu=2, cpu="all")(), seen.options(gpu="auto", cpu="all")()]
    """
    project.write("flow.py", SEEN + flow)
    cpu, both, one = project.json("run", "flow.py")["result"]
    assert (cpu["vendor"], cpu["CUDA_VISIBLE_DEVICES"], cpu["ROCR_VISIBLE_DEVICES"]) == ("cpu", "", "")
    assert (both["vendor"], both["CUDA_VISIBLE_DEVICES"], both["threads"]) == ("nvidia", f"{first},{second}", "2")
    assert (one["CUDA_VISIBLE_DEVICES"] in (first, second), one["threads"]) == (True, "1")


@pytest.mark.parametrize(("unique_id", "name"), [(0, "1"), (0xABC, "GPU-0000000000000abc")])
def test_the_second_of_two_amd_cards_is_exactly_what_the_step_sees(project, hardware, monkeypatch, unique_id, name):
    hardware.amd(), hardware.amd(unique_id=unique_id)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    project.write("flow.py", SEEN + "\n    flow = td.workflow(lambda: seen.options(gpu=1)())")
    found = project.json("run", "flow.py:flow")["result"]
    assert (found["ROCR_VISIBLE_DEVICES"], found["HIP_VISIBLE_DEVICES"]) == (name, "0")
    assert "CUDA_VISIBLE_DEVICES" not in found


def test_what_the_machine_can_never_give_is_refused_at_once(project, hardware, monkeypatch):
    project.write(
        "flow.py", SEEN + "\n    @td.workflow\n    def flow(n: int) -> dict:\n        return seen.options(gpu=n)()"
    )
    assert "flow.py:13: seen asks for gpu=1, but this machine has no GPU" in (
        project.call("run", "flow.py", "--n", "1", status=2).stderr
    )
    hardware.nvidia(), hardware.nvidia()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    refusal = project.call("run", "flow.py", "--n", "2", status=2).stderr
    assert "has only NVIDIA TITAN Xp" in refusal and "hidden by CUDA_VISIBLE_DEVICES=1" in refusal
    assert not td.runs()


@pytest.mark.parametrize("gpu", [-1, 1.5, 0.001, "yes", None, float("nan"), float("inf")])
def test_a_senseless_request_is_an_error(gpu):
    with pytest.raises(td.InvalidInput, match="gpu must be a whole number"):
        td.operator(gpu=gpu)(lambda: None)


def test_a_run_that_asks_for_no_gpu_does_not_look_for_one(project, hardware):
    hardware.nvidia()
    project.write("main.py", SEEN + "\n    td.workflow(lambda: seen()).run()\n    print('pynvml' in sys.modules)")
    assert project.call("main.py").stdout == "False\n"


def test_runs_take_turns_on_a_card_and_a_killed_holder_frees_it(project, hardware, until):
    uuid = hardware.nvidia()
    holder = hold(project, "holder", "--gpu", "1")
    assert project.read_when_written("holder").startswith(uuid)
    waiter = hold(project, "waiter", "--gpu", "1", "--cpu", "all")
    until(lambda: "waiter" in queue(project))
    assert [(place["status"], place["holds"]["cards"], place["waits_for"]) for place in queue(project).values()] == [
        ("Running", {uuid: 1}, None),
        ("Queued", {}, {"cpu": 2, "memory": 0, "gpu": 1}),
    ]
    assert project.json("devices")[1]["booked"] == 1
    project.call("exec", "--", "true")  # it keeps no CPU idle while it waits for the card
    assert not (project.folder / "waiter").exists()
    holder.send_signal(signal.SIGKILL)
    assert project.read_when_written("waiter").startswith(uuid)
    (project.folder / "waiter.go").touch()
    assert waiter.wait() == 0
    assert (queue(project), os.listdir(os.environ["TANADA_QUEUE"])) == ({}, [])  # noqa: PTH208


def test_fractions_share_a_card_and_leave_the_other_whole(project, hardware, until):
    hardware.nvidia(), hardware.nvidia()
    cards = []
    for name, share in [("a", "0.5"), ("b", "0.5"), ("c", "1")]:
        hold(project, name, "--gpu", share, "--cpu", "0.1")
        cards.append(project.read_when_written(name))
    assert cards[0] == cards[1] != cards[2]
    hold(project, "d", "--gpu", "0.1", "--cpu", "0.1")
    assert until(lambda: queue(project).get("d"))["status"] == "Queued"


def test_a_card_is_booked_once_whichever_api_a_run_uses(project, hardware, until):
    hardware.nvidia(), hardware.wsl(("NVIDIA TITAN Xp", "10de:1b02", 10**10))
    hold(project, "cuda", "--gpu", "1")
    project.read_when_written("cuda")
    hold(project, "dml", "--gpu", "1", env=os.environ | {"TANADA_GPU_VENDOR": "directml"})
    assert until(lambda: queue(project).get("dml"))["status"] == "Queued"
    (project.folder / "cuda.go").touch()
    assert project.read_when_written("dml") == "0\n"


def test_users_share_the_machine_and_cannot_touch_each_others_bookings(project, hardware, as_nobody, until):
    hardware.nvidia()
    project.folder.chmod(0o777)
    mask = os.umask(0o077)
    hold(project, "ours", "--gpu", "1")
    os.umask(mask)
    project.read_when_written("ours")
    theirs = hold(project, "theirs", "--gpu", "1", **as_nobody())
    until(lambda: "theirs" in queue(project))
    listed = json.loads(project.call("queue", "-o", "json", **as_nobody()).stdout)
    assert [(place["user"], place["status"]) for place in listed] == [("root", "Running"), ("nobody", "Queued")]
    folder = Path(os.environ["TANADA_QUEUE"])
    assert (folder.stat().st_mode & 0o7777, {file.stat().st_mode & 0o777 for file in folder.glob("*.b*")}) == (
        0o1777,
        {0o644},
    )
    (project.folder / "theirs.go").touch(), (project.folder / "ours.go").touch()
    assert theirs.wait() == 0


def test_files_that_are_no_bookings_are_passed_over(project):
    (folder := Path(os.environ["TANADA_QUEUE"])).mkdir()
    held = [[2000, 0, []], None, 0, None, 0, []]
    for number, content in enumerate(["", "{}", "[" * 9999, json.dumps(["h", 1, "", "r", "n", [[1]], [], []])]):
        (folder / f"{number}.booking-1").write_text(content)
    (old := folder / "before-a-reboot.booking-1").write_text(
        json.dumps(["other boot", 1, "", "r", "n", held, [], held[0]])
    )
    (folder / "link.booking-1").symlink_to(project.folder / "elsewhere")
    (project.folder / "elsewhere").write_text(old.read_text())
    os.mkfifo(folder / "pipe.booking-1"), os.utime(old, (0, 0))
    project.call("exec", "--cpu", "all", "--", "true")
    assert project.json("queue") == []


def test_a_queue_that_cannot_be_used_is_named(project, monkeypatch):
    (project.folder / "link").symlink_to(project.folder)
    monkeypatch.setenv("TANADA_QUEUE", str(project.folder / "link"))
    assert "it is a link" in project.call("exec", "--", "true", status=1).stderr


def test_concurrent_runs_never_overlap_on_a_card(project, hardware):
    hardware.nvidia(), hardware.nvidia()
    project.write(
        "flow.py",
        """
        @td.operator(gpu=1, cpu=0.1)
        def alone(n: int) -> str:
            (mine := Path(os.environ["CUDA_VISIBLE_DEVICES"])).mkdir()
            time.sleep(0.03)
            mine.rmdir()
            return mine.name

        @td.workflow
        def flow() -> list[str]:
            return alone.map(range(12))
        """,
    )
    runs = [project.start("run", "-o", "json", "flow.py") for _ in range(5)]
    results = [json.loads(run.communicate()[0]) for run in runs]
    assert [result["error"] for result in results] == [None] * 5
    assert len({card for result in results for card in result["result"]}) == 2


def test_nothing_stays_on_a_card_after_its_booking(project, hardware):
    hardware.nvidia()
    project.write(
        "flow.py",
        """
        @td.operator(gpu=1)
        def touch(n: int) -> list[int]:
            return [os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid]

        @td.operator(cpu="all")
        def left(pids: list[list[int]]) -> list[int]:
            import psutil

            time.sleep(0.2)
            alive = {each.pid for each in psutil.process_iter() if each.status() != psutil.STATUS_ZOMBIE}
            return [len({worker for worker, _ in pids}), len(alive & {pid for both in pids for pid in both})]

        @td.workflow
        def flow() -> list[int]:
            return left(touch.map(range(4)))
        """,
    )
    assert project.json("run", "flow.py")["result"] == [1, 0]


def test_a_waiting_step_lends_its_card_to_its_child_run_alone(project, hardware, until):
    uuid = hardware.nvidia()
    project.write(
        "flow.py",
        """
        @td.operator(gpu=1)
        def inner() -> list:
            return [os.environ["CUDA_VISIBLE_DEVICES"], Path("rival").exists()]

        child = td.workflow(lambda: inner())

        @td.operator(gpu=1)
        def outer() -> list:
            Path("began").write_text("yes")
            while not Path("go").exists():
                time.sleep(0.02)
            return [*child.run().result, Path("rival").exists()]

        @td.workflow
        def flow() -> list:
            return outer()
        """,
    )
    run = project.start("run", "-o", "json", "flow.py:flow")
    project.read_when_written("began")
    hold(project, "rival", "--gpu", "1")
    until(lambda: "rival" in queue(project))
    (project.folder / "go").touch()
    assert json.loads(run.communicate(timeout=60)[0])["result"] == [uuid, False, False]


def test_a_program_that_runs_tanada_stays_within_its_cards(project, hardware):
    hardware.amd(), hardware.amd()
    inner = project.call(
        "exec", "--gpu", "1", "--", "python", "-m", "tanada", "exec", "--gpu", "2", "--", "true", status=1
    )
    assert "has only AMD Radeon RX 6900 XT." in inner.stderr


def test_a_run_records_its_device_and_what_it_used(project, hardware):
    uuid = hardware.nvidia()
    busy = "import time\nheld = b'x' * 10**8\nuntil = time.time() + 4\nwhile time.time() < until: pass"
    run = project.json("exec", "--gpu", "0.25", "--", "python", "-c", busy)
    [step] = project.json("runs show", run["id"])["steps"]
    card = {"id": uuid, "vendor": "nvidia", "name": "NVIDIA TITAN Xp", "driver": "580.95.05", "share": 0.25}
    assert step["gpus"] == [{**card, "utilisation": 37, "peak_memory": 10**9}]
    assert step["device"] == "NVIDIA TITAN Xp" and 10**8 < step["peak_memory"] < 10**9 and step["cpu_utilisation"] > 0
    assert "0.25 of NVIDIA TITAN Xp  37% busy" in project.call("runs", "show", run["id"]).stdout.replace("   ", "  ")


def test_a_cached_result_belongs_to_its_kind_of_device(project, hardware, monkeypatch):
    project.write("flow.py", SEEN + "\n    flow = td.workflow(lambda: seen.options(gpu='auto', cache=True)())")

    def again():
        [step] = td.get_run(project.json("run", "flow.py:flow")["id"]).steps.values()
        return step.device, step.cache_reason

    assert again() == ("CPU", "no earlier result")
    hardware.nvidia()
    assert again() == ("NVIDIA TITAN Xp", "the device or its driver changed")
    assert again() == ("NVIDIA TITAN Xp", None)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert again() == ("CPU", None)


SCRIPT = """
    def note(what):
        with open(os.environ["HERE"] + "/notes", "a") as notes:
            print(what, os.environ["CUDA_VISIBLE_DEVICES"], file=notes)

    def init():
        note("init")

    def run(batch):
        time.sleep(0.05)
        return [os.environ["CUDA_VISIBLE_DEVICES"] or "cpu" for _ in batch]

    def shutdown():
        note("shutdown")
"""


def test_a_batch_job_has_a_worker_on_each_card_from_init_to_shutdown(project, hardware, deployment):
    cards = hardware.nvidia(), hardware.nvidia()
    said = project.call(*deployment(SCRIPT, 60), "--gpu", "1", "--cpu", "0.5", "--workers", "4").stderr
    assert "holds 2 of the 4 workers" in said
    assert set((project.folder / "out/predictions.csv").read_text().split()) == set(cards)
    notes = sorted((project.folder / "notes").read_text().splitlines())
    assert notes == [f"{what} {card}" for what in ("init", "shutdown") for card in cards]


@pytest.mark.parametrize(
    ("settings", "on_gpu"),
    [
        ({"compute": "azureml:cpu-cluster"}, False),
        ({"compute": "azureml:gpu-cluster"}, True),
        ({"compute": "azureml:sized"}, True),
        ({"resources": {"instance_type": "Standard_NC6s_v3"}}, True),
    ],
)
def test_a_deployment_for_a_gpu_in_azure_gets_one_here(project, hardware, deployment, settings, on_gpu):
    uuid = hardware.nvidia()
    project.call("ml", "compute", "create", "--name", "sized", "--size", "STANDARD_ND40RS_V2")
    project.call(*deployment(SCRIPT, 1, **settings))
    assert (project.folder / "out/predictions.csv").read_text().strip() == (uuid if on_gpu else "cpu")


def test_the_steps_of_an_azure_pipeline_go_by_their_compute(project, hardware):
    uuid = hardware.nvidia()
    job = """
    type: pipeline
    settings: {default_compute: "azureml:gpu-cluster"}
    jobs:
      train: {command: "echo on=$CUDA_VISIBLE_DEVICES"}
      report: {command: "echo on=$CUDA_VISIBLE_DEVICES", compute: "azureml:small"}
    """
    project.write("job.yml", job)
    run = td.get_run(project.json("ml job create", "--file", "job.yml")["name"]).wait()
    assert (run.logs("train"), run.logs("report")) == (f"on={uuid}\n", "on=\n")


def test_a_workflow_gives_cards_to_commands_and_to_batch_scoring(project, hardware):
    uuid = hardware.nvidia()
    project.write("in/a.png", "")
    project.write(
        "flow.py",
        """
        from tanada import ops

        class Where:
            def predict(self, files):
                return [td.device().name] * len(files)

        @td.workflow
        def flow() -> td.Dataset:
            ops.command.options(gpu=1)("echo $CUDA_VISIBLE_DEVICES")
            return ops.batch(td.Model(Where()), "in", gpu="auto")
        """,
    )
    run = td.get_run(project.json("run", "flow.py")["id"])
    assert (run.logs("command"), run.result.to_pandas()["prediction"].tolist()) == (f"{uuid}\n", ["NVIDIA TITAN Xp"])


def test_a_container_gets_the_files_of_its_card_and_no_mask(project, hardware, image, monkeypatch):
    hardware.amd(), hardware.amd()
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    look = (
        "--image",
        image,
        "--",
        "sh",
        "-c",
        'echo /dev/kf? /dev/dri/* "[$ROCR_VISIBLE_DEVICES]" $NVIDIA_VISIBLE_DEVICES',
    )
    assert "/dev/kfd /dev/dri/renderD129 [] void" in project.call("exec", "--gpu", "1", *look).stderr
    assert "/dev/kf? /dev/dri/* [] void" in project.call("exec", *look).stderr


def test_an_operator_in_a_container_knows_its_card(project, hardware, image):
    hardware.intel()
    project.write(
        "flow.py",
        f"""
        @td.operator(gpu=1, env=td.Env(image="{image}"))
        def inside() -> list:
            return [td.device().name, os.listdir("/dev/dri")]

        flow = td.workflow(lambda: inside())
        """,
    )
    assert project.json("run", "flow.py:flow")["result"] == ["Intel Arc A770", ["renderD141"]]


def test_podman_is_asked_for_an_nvidia_card_by_cdi_so_it_cannot_silently_give_none(project, hardware, image):
    uuid = hardware.nvidia()
    assert f"nvidia.com/gpu={uuid}" in project.call("exec", "--gpu", "1", "--image", image, "--", "sh", status=1).stderr


def test_docker_is_given_a_quoted_list_of_nvidia_cards():
    cards = tuple(Device(name, "nvidia", "", selector=name) for name in ("GPU-a", "GPU-b"))
    flags = container_flags(Assignment(cards), is_podman=False)
    assert '--gpus="device=GPU-a,GPU-b"' in flags and not any("NVIDIA_VISIBLE_DEVICES" in flag for flag in flags)
