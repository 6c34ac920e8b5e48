import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tanada as td
from tanada.yaml_file import YamlFile

CONDA = "name: x\nchannels: [conda-forge]\ndependencies:\n  - python=3.10\n  - pip:\n    - -r requirements.txt\n"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_environment_is_its_content_however_it_was_saved(tmp_path):
    keys = set()
    for name, encoding, end in (("a", "utf-8", "\n"), ("b", "utf-16", "\r\n"), ("c", "utf-8-sig", "\r\n")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "conda.yml").write_text(CONDA.replace(": x", f": {name}"), encoding, newline=end)
        (tmp_path / name / "requirements.txt").write_text(f"# {name}\n\nsix==1.16 # why\n", encoding, newline=end)
        keys.add(td.Env(conda=f"{name}/conda.yml").recipe.key)
    (tmp_path / "a/requirements.txt").write_text("six==1.17")
    assert len(keys) == 1 and td.Env(conda="a/conda.yml").recipe.key not in keys


def test_a_local_package_counts_by_its_source_and_not_by_what_building_leaves(tmp_path):
    (tmp_path / "own/build").mkdir(parents=True)
    keys = []
    for file in ("own.py", "build/left.py", "more.py"):
        (tmp_path / "own" / file).write_text("")
        keys.append(td.Env(pip=[str(tmp_path / "own")]).recipe.key)
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dependancies: [a]", 'conda.yml:1: dependancies: a conda file has no such key. Did you mean "dependencies"'),
        ("name: x\ndependencies: numpy", "conda.yml:2: dependencies: write a list"),
        ("dependencies:\n- a\n- pip: [[b]]", "conda.yml:3: dependencies.1.pip.0: write one name"),
        ("dependencies:\n\t- a", "conda.yml:2: this is not valid YAML: .* Indent with spaces"),
        ("name: a\nname: b", "conda.yml:2: name: this key is given twice"),
        ("a: &a [*a]", "nests over 50 deep"),
        ("a: " + "[" * 5000, "nests over 50 deep"),
        (
            "dependencies:\n- pip: ['-i https://me:secret@example.invalid/s']",
            r"https://\*\*\*@example.* holds a password",
        ),
        ("dependencies:\n- pip: ['-r conda.yml.txt']", "includes itself"),
    ],
)
def test_a_bad_conda_file_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "conda.yml").write_text(text)
    (tmp_path / "conda.yml.txt").write_text("-r conda.yml.txt")
    with pytest.raises(td.InvalidInput, match=message):
        td.Env(conda="conda.yml")


def test_aliases_cannot_multiply_a_file(tmp_path):
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else 'x'] * 9)}]" for n in range(12)]
    (tmp_path / "bomb.yml").write_text("\n".join(lines))
    with pytest.raises(td.InvalidInput, match="100,000 values"):
        YamlFile.read("bomb.yml")


pieces = st.sampled_from(re.split(r"\|", "dependencies:|pip:|variables:|- |\n|  |a|[|]|{|}|<<: |&a |*a|? |~|-e |'"))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.lists(pieces, max_size=12))
def test_any_text_gives_an_environment_or_a_clear_error(tmp_path_factory, words):
    file = tmp_path_factory.getbasetemp() / "any.yml"
    file.write_text("".join(words))
    try:
        assert td.Env(conda=file).recipe.conda
    except td.InvalidInput as error:
        assert "any.yml" in str(error) or "requirement" in str(error)


def test_a_dockerfile_counts_by_what_it_copies(tmp_path):
    (tmp_path / "build").mkdir()
    (tmp_path / "Dockerfile").write_text('FROM any\nCOPY --chown=1 ["./build/", "/opt"]\n')
    (tmp_path / ".dockerignore").write_text("**/*.log\n")
    keys = []
    for file in ("build/a", "outputs", "build/a.log", "build/b"):
        (tmp_path / file).write_text("")
        keys.append(td.Env(dockerfile=tmp_path).recipe.key)
    assert keys[0] == keys[1] == keys[2] != keys[3]


def test_an_editable_package_counts_by_its_description(tmp_path):
    keys = []
    for file in ("pyproject.toml", "own.py", "setup.py"):
        (tmp_path / file).write_text("")
        keys.append(td.Env(pip=[f"-e {tmp_path}"]).recipe.key)
    assert keys[0] == keys[1] != keys[2]
