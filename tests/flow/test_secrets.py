import os
import stat
from pathlib import Path

import pytest

import tanada as td

SECRET = "s3cr3t/with space+"
FLOW = """
from urllib.parse import quote

@td.operator(secrets=["API_KEY"], cache=True)
def careless(how: str) -> str:
    key = os.environ["API_KEY"]
    print("key:", key, quote(key, safe=""))
    td.log_param("key", key)
    if how == "raise":
        raise ValueError(f"bad key {key!r}")
    return key if how == "return" else key[::-1]

@td.operator
def other() -> list[str]:
    return [name for name in os.environ if name in ("API_KEY", "TANADA_TOKEN", "RAY_AUTH_TOKEN")]

@td.workflow
def flow(how: str = "") -> tuple[str, list[str]]:
    return careless(how), other()
"""


def test_a_secret_reaches_only_its_step_and_is_never_recorded(project, monkeypatch):
    monkeypatch.setenv("TANADA_TOKEN", "ours")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "rays")
    project.write("flow.py", FLOW)
    project.call("secrets", "set", "API_KEY", given=SECRET + "\n")
    assert project.json("secrets list") == [{"name": "API_KEY"}]
    outcomes = [
        project.call("run", "flow.py", "--how", how, status=status)
        for how, status in [("", 0), ("raise", 1), ("return", 1), (SECRET, 2)]
    ]
    returned, raised, fine = td.runs()
    assert (fine.result, fine.logs(), fine.params["key"]) == ((SECRET[::-1], []), "key: *** ***\n", "***")
    assert "bad key '***'" in raised.error and "holds a secret" in returned.error
    assert not any(SECRET in outcome.stdout + outcome.stderr for outcome in outcomes)
    files = [path for path in Path(os.environ["TANADA_HOME"]).rglob("*") if path.is_file()]
    [holder] = [path for path in files if SECRET.encode() in path.read_bytes()]
    assert (holder.parent.name, stat.S_IMODE(holder.stat().st_mode)) == ("secrets", 0o600)

    monkeypatch.setenv("API_KEY", "from the shell")
    run = td.get_run(project.json("run", "flow.py")["id"])
    assert (run.result, run.steps["careless"].cache_reason[:16]) == (("llehs eht morf", []), "a secret changed")
    project.call("secrets", "delete", "API_KEY")
    assert project.json("secrets list") == []


def test_a_secret_cannot_leave_as_an_argument_as_bytes_or_through_a_child_run(monkeypatch):
    monkeypatch.setenv("API_KEY", SECRET)

    @td.operator(cache=True)
    def echo(text: str) -> bool:
        return "API_KEY" in os.environ

    @td.workflow
    def child(text: str) -> bool:
        return echo(text)

    @td.operator(secrets=["API_KEY"])
    def careless(how: str) -> bytes | bool:
        key = os.environ["API_KEY"]
        return key.encode() if how == "bytes" else child.run(key if how == "child" else "").result

    @td.workflow
    def flow(how: str) -> bytes | bool:
        echo(os.environ["API_KEY"] if how == "argument" else "")
        return careless(how)

    assert flow.run("").result is False
    for how in ("argument", "bytes", "child"):
        with pytest.raises(td.TanadaError, match="a secret"):
            flow.run(how)
    assert not any(SECRET.encode() in path.read_bytes() for path in Path(os.environ["TANADA_HOME"]).rglob("*.*"))
