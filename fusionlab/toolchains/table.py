"""The toolchains that fusionlab can install: the shipped table, and the user's own rows."""

import re
from dataclasses import dataclass
from pathlib import Path

from fusionlab import folders
from fusionlab.errors import UsageError, unknown_name
from fusionlab.model import tables

SHIPPED = Path(__file__).with_name("toolchains.csv")
DEFAULT = "cu128-torch210"


@dataclass(frozen=True)
class Recipe:
    """What to install for one toolchain."""

    name: str
    pythons: tuple[str, ...]  # that it has wheels for, the preferred one first
    nvfuser: str
    torch: str
    cuda: str
    torch_backend: str = ""  # where torch comes from PyTorch's own index: uv's name for that


def user_file() -> Path:
    return folders.config() / "toolchains.csv"


def load() -> dict[str, Recipe]:
    """Return all toolchains by name. A user's row replaces a shipped one of the same name."""
    recipes = {}
    for location, row in tables.rows(
        [SHIPPED, user_file()], ["name", "pythons", "nvfuser", "torch", "cuda"]
    ):
        name = row["name"].lower()
        if not re.fullmatch(r"\w[\w.-]*", name):  # it names a folder
            raise UsageError(f"{location}: a name may hold letters, digits, '.', '_' and '-' only")
        pins = row["nvfuser"], row["torch"], row["cuda"], row.get("torch_backend", "")
        recipes[name] = Recipe(name, tuple(row["pythons"].split()), *pins)
    return recipes


def find(name: str) -> Recipe:
    recipes = load()
    if name.lower() not in recipes:
        raise UsageError(unknown_name("toolchain", name, recipes))
    return recipes[name.lower()]
