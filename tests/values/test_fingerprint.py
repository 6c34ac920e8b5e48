"""Each edit changes what the step would give, so it must change the digest."""

import sys
import textwrap
import types

import pytest

from tanada.values.fingerprint import fingerprint

HEADER = "import dataclasses, enum, functools, typing, numpy, pydantic\nimport tanada as td\n"
EDITS = {
    "postponed annotation": """
        Kind = typing.Literal[EDIT]
        class Row(td.Schema):
            kind: "list['Kind']"
        def step(): return Row
    """,
    "annotation of a helper": """
        def helper(x: typing.Literal[EDIT]): ...
        def step(): return typing.get_type_hints(helper)
    """,
    "field of a validator": """
        class Config(pydantic.BaseModel):
            a: int
            b: int
            @pydantic.field_validator(EDIT)
            def doubled(cls, value): return value * 2
        def step(): return Config(a=1, b=1)
    """,
    "partial that looks like its function": """
        def scale(x, by): return x * by
        twice = functools.update_wrapper(functools.partial(scale, by=EDIT), scale)
        def step(): return twice(1)
    """,
    "setting of a library's wrapper": """
        each = numpy.vectorize(lambda x: x, excluded=[EDIT])
        def step(): return each([1])
    """,
    "docstring": """
        class Prompt:
            EDIT
        def step(): return Prompt.__doc__
    """,
    "field metadata": """
        @dataclasses.dataclass
        class Row:
            x: int = dataclasses.field(metadata={"unit": EDIT})
        def step(): return dataclasses.fields(Row)
    """,
    "attribute of an enum member": """
        class Size(enum.Enum):
            BIG = 1, EDIT
            def __new__(cls, value, label):
                member = object.__new__(cls)
                member._value_, member.label = value, label
                return member
        def step(): return Size.BIG.label
    """,
    "module __getattr__": """
        import edited
        def __getattr__(name): return EDIT
        def step(): return edited.anything
    """,
    "state that is not pickled": """
        class Table:
            def __getstate__(self): return {}
        table = Table()
        table.value = EDIT
        def step(): return table.value
    """,
    "new type": """
        Name = typing.NewType("Name", typing.Literal[EDIT])
        def step(): return Name
    """,
}


@pytest.fixture
def walk(tmp_path, monkeypatch):
    def walk(source):
        module = types.ModuleType("edited")
        module.__file__ = str(tmp_path / "edited.py")
        monkeypatch.setitem(sys.modules, "edited", module)
        exec(compile(HEADER + textwrap.dedent(source), module.__file__, "exec"), vars(module))
        return fingerprint(module.step, "step")

    return walk


@pytest.mark.parametrize("case", EDITS)
def test_an_edit_changes_the_digest_and_loading_again_does_not(walk, case):
    first, again, edited = (walk(EDITS[case].replace("EDIT", repr(text))) for text in "aab")
    assert first.digest == again.digest != edited.digest
    assert not first.doubts


@pytest.mark.parametrize(
    ("body", "doubt"),
    [
        ("import sys; sys.path.insert(0, 'lib'); import json", "sys.path"),
        ("from sys import path; path.append('lib')", "sys.path"),
        ("import nowhere_to_be_found", "cannot be found"),
    ],
)
def test_an_import_that_cannot_be_followed_is_a_doubt(walk, body, doubt):
    assert doubt in walk(f"def step(): {body}").doubts[0]
