import re
import shutil
from pathlib import Path

import pytest

from tanada.cli.main import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, project, penguins_csv):
    shutil.copy(penguins_csv, project.folder)
    (project.folder / "example.py").write_text("\n".join(examples(page)))
    assert "Warning" not in project.call("example.py").stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text(), re.M)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_every_azure_command_is_documented():
    rows = re.findall(r"^\| (`.*`) \| (`create.*)\|", (ROOT / "docs/azure.md").read_text(), re.M)
    listed = {group: re.findall(r"`(.*?)`", names) for groups, names in rows for group in re.findall("`(.*?)`", groups)}
    assert listed == {name: list(group.commands) for name, group in app.get_command(None, "ml").commands.items()}


def test_every_command_is_documented():
    commands = []
    for name in app.list_commands(None):
        command = app.get_command(None, name)
        commands += [name] * getattr(command, "invoke_without_command", False)
        commands += [f"{name} {inner}" for inner in getattr(command, "commands", ()) if name != "ml"] or [name]
    assert re.findall(r"^\| `tanada ([a-z]+(?: [a-z]+)?)", (ROOT / "docs/cli.md").read_text(), re.M) == commands
