"""`td.Env`: the packages, or the image, that a step or a program runs with."""

from __future__ import annotations

import contextlib
import contextvars
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tanada.environments.recipe import Recipe, from_conda, lines_of, name_of
from tanada.errors import InvalidInput
from tanada.opaque import Opaque
from tanada.yaml_file import YamlFile

PathLike = str | os.PathLike[str]
_RECORDED: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar("recorded", default=None)


@contextlib.contextmanager
def as_recorded(recipes: dict[str, Any]) -> Iterator[None]:
    """For a rerun: an `Env` with the same arguments holds what its files held then."""
    token = _RECORDED.set(recipes)
    try:
        yield
    finally:
        _RECORDED.reset(token)


class Built(NamedTuple):
    """An environment on this machine."""

    python: str | None  # an image may have none
    python_version: str | None
    prefix: str | None
    variables: dict[str, str]
    image: str | None  # its id
    versions: dict[str, list[str]]  # what was resolved, under "conda", "pip", "builds" and "image"
    choices: dict[str, list[str]] | None = None  # the builds of its frameworks that fitted the machine


class Env(Opaque):
    """An isolated environment, which is built once per content.

    `pip` is a list of requirements or a requirements file, `conda` a conda.yml, `python` a version such as "3.12",
    and `image` or `dockerfile` a container. A relative path is looked for beside the calling file, then from here.
    """

    pinned: dict[str, list[str]] | None = None  # the versions that an earlier run resolved
    built: Built | None = None
    origin: tuple[str, Recipe] | None = None  # its arguments, and what they gave

    def __init__(
        self,
        *,
        pip: Sequence[str] | PathLike = (),
        conda: PathLike | None = None,
        python: str | None = None,
        image: str | None = None,
        dockerfile: PathLike | None = None,
    ) -> None:
        if python is not None and not (isinstance(python, str) and re.fullmatch(r"\d+(\.\d+){1,2}", python)):
            raise InvalidInput(f'python must be a version as text, such as "3.12", not {python!r}.')
        if image and dockerfile:
            raise InvalidInput("Give image or dockerfile, not both.")
        if not isinstance(pip, str | os.PathLike) and not all(isinstance(line, str) for line in pip):
            raise InvalidInput(f'pip must be a list such as ["numpy<2"] or a requirements file, not {pip!r}.')
        beside = Path(sys._getframe(1).f_globals.get("__file__") or "any").absolute().parent
        arguments = repr([str(each).replace(str(beside), "") for each in (pip, conda, python, image, dockerfile)])
        if recorded := (_RECORDED.get() or {}).get(arguments):
            self.recipe = Recipe(**recorded)
            self.origin = arguments, self.recipe
            return
        recipe = from_conda(YamlFile.read(_found(conda, beside))) if conda else Recipe()
        if isinstance(pip, str | os.PathLike):
            recipe = recipe.with_pip(lines_of(file := _found(pip, beside)), file.parent)
        else:
            recipe = recipe.with_pip(pip, beside)
        if python and (
            recipe.conda or image or dockerfile or not f"{sys.version.split()[0]}.".startswith(f"{python}.")
        ):
            recipe = recipe.with_python(python)
        if dockerfile:
            file = _found(dockerfile, beside)
            file = file / "Dockerfile" if file.is_dir() else file
            recipe = recipe.with_dockerfile(file, file.parent)
        self.recipe = recipe._replace(image=image and checked_image(image))
        self.origin = arguments, self.recipe

    @classmethod
    def of(cls, recipe: Recipe, pinned: dict[str, list[str]] | None = None, built: Built | None = None) -> Env:
        env = cls.__new__(cls)
        env.recipe, env.pinned, env.built = recipe, pinned, built
        return env

    @classmethod
    def from_file(cls, file: PathLike) -> Env:
        """A conda.yml, a Dockerfile or a requirements file, told apart by its name."""
        path = Path(file).expanduser().absolute()
        if path.suffix.lower() in (".yml", ".yaml"):
            return cls(conda=path)
        is_docker = path.is_dir() or re.search("dockerfile|containerfile", path.name, re.I)
        return cls(dockerfile=path) if is_docker else cls(pip=path)

    def needing(self, packages: Sequence[str]) -> Env:
        """The same with those of the packages that it does not name. An image must bring its own."""
        recipe = self.recipe
        if (recipe.image or recipe.dockerfile) and not (recipe.conda or recipe.pip):
            return self
        named = {name_of(line) for line in (*recipe.conda, *recipe.pip)}
        # One with a version is added anyway, so that the installer reports a conflict.
        more = [package for package in packages if package not in named and package not in recipe.pip]
        return Env.of(recipe._replace(pip=[*recipe.pip, *more])) if more else self

    def to_json(self) -> dict[str, Any]:
        import json

        parts = {"recipe": self.recipe._asdict(), "pinned": self.pinned, "built": self.built and self.built._asdict()}
        return json.loads(json.dumps(parts))  # type: ignore[no-any-return]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Env:
        return cls.of(Recipe(**data["recipe"]), data["pinned"], data["built"] and Built(**data["built"]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Env) and other.recipe.key == self.recipe.key

    def __hash__(self) -> int:
        return hash(self.recipe.key)

    def __str__(self) -> str:
        recipe = self.recipe
        names = [*filter(None, [recipe.image, recipe.dockerfile]), *recipe.conda, *recipe.pip]
        return ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6) or "no packages"

    def __repr__(self) -> str:
        return f"<Env: {self}>"


def checked_image(image: str) -> str:
    if not (isinstance(image, str) and re.fullmatch(r"[A-Za-z0-9][\w./:@-]*", image)):
        raise InvalidInput(f'{image!r} is not the name of an image, such as "python:3.12-slim".')
    return image


def _found(file: PathLike, beside: Path) -> Path:
    path = Path(file).expanduser()
    return beside / path if (beside / path).exists() else path.absolute()
