"""Which Python runs nvFuser."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec

from fusionlab.errors import UsageError
from fusionlab.toolchains import builds, probe, table
from fusionlab.toolchains.install import Installer
from fusionlab.toolchains.probe import Interpreter
from fusionlab.toolchains.table import Recipe


@dataclass(frozen=True)
class Chosen:
    interpreter: Interpreter
    name: str | None  # in the table; None for the user's own Python
    remedy: str  # should it turn out to be broken

    @property
    def title(self) -> str:
        return f"the toolchain {self.name}" if self.name else self.interpreter.executable


def toolchains(names: Sequence[str], python: str | None, installer: Installer) -> list[Chosen]:
    """Those that are named; or else this Python, if it has nvFuser; or else the default."""
    if python and names:
        raise UsageError("--python and --toolchain both say where nvFuser is: give one of them")
    if python:
        return [_own(probe.require(python))]
    if not names and (own := current()):
        return [_own(own)]
    recipes = dict.fromkeys(table.find(name) for name in names or [table.DEFAULT])
    return [_installed(recipe, installer) for recipe in recipes]


def current() -> Interpreter | None:
    own = probe.probe(sys.executable) if find_spec("torch") else None
    return own if own and own.has_torch and own.has_nvfuser else None


def _own(interpreter: Interpreter) -> Chosen:
    if fault := builds.of(interpreter).fault():
        raise UsageError(f"{interpreter.executable} cannot run nvFuser: {fault}")
    return Chosen(interpreter, None, "`fusionlab doctor` may tell why.")


def _installed(recipe: Recipe, installer: Installer) -> Chosen:
    remedy = f"If it is damaged, run `fusionlab toolchains remove {recipe.name}` and try again."
    found = probe.probe(str(installer.python(recipe)))
    if found is None or not (found.has_torch and found.has_nvfuser):
        raise UsageError(f"the toolchain {recipe.name} does not start. {remedy}")
    return Chosen(found, recipe.name, remedy)
