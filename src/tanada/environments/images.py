"""Pulls and builds container images with Podman or Docker."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from tanada.environments.env import Built
from tanada.environments.recipe import Recipe
from tanada.environments.tools import BuildFailed, run_tool

_WITH_PIP = """FROM {}
COPY requirements.txt pins.txt /tmp/tanada/
RUN "{}" -m pip install --no-cache-dir -r /tmp/tanada/requirements.txt -c /tmp/tanada/pins.txt
"""


def engine() -> str:
    names = [chosen] if (chosen := os.environ.get("TANADA_CONTAINER_ENGINE")) else ["podman", "docker"]
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise BuildFailed(f"An image needs {' or '.join(names)}, which is not installed. Install it, or use pip or conda.")


def _ask(*arguments: str) -> str | None:
    done = subprocess.run([engine(), *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return None if done.returncode else done.stdout.strip()


def id_of(image: str) -> str | None:
    found = _ask("image", "inspect", "--format", "{{.Id}}", image)
    return found and found.removeprefix("sha256:")


def prepare(recipe: Recipe, pinned: dict[str, list[str]] | None, folder: Path, packages: Built | None) -> Built:
    """`packages` is a conda environment that is to be mounted in the container."""
    if pinned:
        image = pinned["image"][0]
        if not id_of(image):
            raise BuildFailed(f"The recorded image {image[:12]} is no longer on this machine. Rerun with --latest.")
    else:
        image = _base(recipe, folder)
    if packages:
        return packages._replace(image=image, versions={**packages.versions, "image": [image]})
    python, version = _python_in(image)
    if recipe.pip and not pinned:
        if not python:
            raise BuildFailed(f"The image {recipe.image or recipe.dockerfile} has no Python for the pip packages.")
        if any("file://" in line for line in recipe.pip):
            raise BuildFailed("A local package cannot be added to an image. COPY and install it in a Dockerfile.")
        (folder / "requirements.txt").write_text("\n".join(recipe.pip), encoding="utf-8")
        (folder / "pins.txt").write_text("\n".join(recipe.constraints), encoding="utf-8")
        (folder / "Dockerfile").write_text(_WITH_PIP.format(recipe.image or _tag(folder), python))
        image = _built(folder / "Dockerfile", folder, f"{_tag(folder)}-pip")
    return Built(python, version, None, dict(map(tuple, recipe.variables)), image, {"image": [image]})  # type: ignore[arg-type]


def _tag(folder: Path) -> str:
    return f"localhost/tanada:{folder.name}"


def _base(recipe: Recipe, folder: Path) -> str:
    if recipe.dockerfile and recipe.context:
        return _built(Path(recipe.dockerfile), Path(recipe.context), _tag(folder))
    assert recipe.image is not None
    if not id_of(recipe.image):
        run_tool(f"pull {recipe.image}", [engine(), "pull", recipe.image])
    return str(id_of(recipe.image))


def _built(dockerfile: Path, context: Path, tag: str) -> str:
    run_tool(f"build {dockerfile}", [engine(), "build", "--tag", tag, "--file", dockerfile, context])
    return str(id_of(tag))


def _python_in(image: str) -> tuple[str | None, str | None]:
    about = "import sys; print(sys.executable); print(sys.version.split()[0])"
    for name in ("python3", "python"):
        if answer := _ask("run", "--rm", "--network=none", "--entrypoint", name, image, "-c", about):
            python, version = answer.splitlines()[-2:]
            return python, version
    return None, None
