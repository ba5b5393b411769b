"""nvFuser's dated builds. Each runs on the torch of the toolchain whose package it belongs to."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path

from fusionlab import folders
from fusionlab.listener import Listener
from fusionlab.targets import recipes
from fusionlab.targets.install import Installer, find_python
from fusionlab.targets.pythons import SLIM_MARKER
from fusionlab.targets.recipes import Recipe

MOST_MB = 120  # that a build takes on disk


@dataclass(frozen=True)
class Build:
    recipe: Recipe
    version: str  # such as 0.2.27.dev20250701

    @property
    def day(self) -> date:
        return datetime.strptime(self.version[-8:], "%Y%m%d").date()


def series_of(recipe: Recipe) -> str:
    """Return the package whose builds share a toolchain's torch."""
    return re.split(r"[^\w.-]", recipe.nvfuser)[0]


def has_own_builds(recipe: Recipe) -> bool:
    """torch 2.1 loads nvFuser from its own folder, so another build beside it would not run."""
    return not recipe.torch.startswith("torch==2.1.")


def published(recipe: Recipe) -> list[Build]:
    """Return the builds of a toolchain's series that have a wheel for its Python.

    Most dated versions are placeholders, which pip's summary counts too. Its log names the files.
    """
    series, python = series_of(recipe), _python_version(recipe)
    pip = ["tool", "run", "--python", sys.executable, "pip", "index", "versions", "--pre", "-vv"]
    if index := os.environ.get("UV_DEFAULT_INDEX"):
        pip += ["--index-url", index]
    folders.cache().mkdir(parents=True, exist_ok=True)
    log = Installer(Listener()).uv(
        f"the list of {series}", *pip, "--python-version", python, series
    )
    return [Build(recipe, version) for version in versions_in(log, python)]


def versions_in(log: str, python: str) -> set[str]:
    tag = f"cp{python.replace('.', '')}"
    return set(re.findall(rf"-([\d.]+\.dev\d{{8}})-{tag}-{tag}-[\w.]*x86_64\.whl", log))


@contextlib.contextmanager
def installed(build: Build, installer: Installer) -> Iterator[tuple[str, str | None]]:
    """Give a Python that has this build, and the build's commit. Both go when the block ends."""
    base, folder = recipes.folder(build.recipe), folders.cache() / "build"
    with installer.locked(folder):
        try:
            what, python = f"nvFuser {build.version}", folder / "bin" / "python"
            quiet = Installer(Listener())
            base_python = recipes.executable(build.recipe)
            quiet.uv(what, "venv", "--clear", "--no-project", "--python", base_python, folder)
            only_the_wheel = ["--no-deps", "--no-build", "--no-cache", "--python", str(python)]
            requirement = f"{series_of(build.recipe)}=={build.version}"
            quiet.uv(what, "pip", "install", *only_the_wheel, requirement)
            site = _site(folder)
            for each in _site(base).iterdir():
                if not each.name.startswith("nvfuser") and not (site / each.name).exists():
                    (site / each.name).symlink_to(each)
            if recipes.is_slim(build.recipe):
                shutil.copy(base / SLIM_MARKER, folder)
            yield str(python), _commit(site)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _python_version(recipe: Recipe) -> str:
    if recipes.is_installed(recipe):
        return _site(recipes.folder(recipe)).parent.name.removeprefix("python")
    found = (each for each in recipe.pythons if find_python(replace(recipe, pythons=(each,))))
    return next(found, recipe.pythons[0])


def _site(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def _commit(site: Path) -> str | None:
    """Return the commit in nvFuser's repository, which a wheel has only in its version.py."""
    texts = (file.read_text() for file in sorted(site.glob("nvfuser*/version.py")))
    return next((found[1] for text in texts if (found := re.search(r"\+git(\w+)", text))), None)
