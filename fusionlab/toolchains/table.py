"""The toolchains that fusionlab can install: the shipped table, and the user's own rows."""

import re
from dataclasses import dataclass
from pathlib import Path

from fusionlab import places
from fusionlab.errors import UsageError, unknown
from fusionlab.model import tables

SHIPPED = Path(__file__).with_name("toolchains.csv")
DEFAULT = "cu128-torch210"


@dataclass(frozen=True)
class Recipe:
    name: str
    pythons: tuple[str, ...]  # that it has wheels for, the preferred one first
    nvfuser: str
    torch: str
    cuda: str
    torch_backend: str = ""  # where torch comes from PyTorch's own index: uv's name for that


def user_file() -> Path:
    return places.config() / "toolchains.csv"


def load() -> dict[str, Recipe]:
    """All toolchains by name. A row of the user's replaces a shipped one of the same name."""
    recipes = {}
    for place, row in tables.rows(
        [SHIPPED, user_file()], ["name", "pythons", "nvfuser", "torch", "cuda"]
    ):
        name = row["name"].lower()
        if not re.fullmatch(r"\w[\w.-]*", name):  # it names a folder
            raise UsageError(f"{place}: a name may hold letters, digits, '.', '_' and '-' only")
        pins = row["nvfuser"], row["torch"], row["cuda"], row.get("torch_backend", "")
        recipes[name] = Recipe(name, tuple(row["pythons"].split()), *pins)
    return recipes


def find(name: str) -> Recipe:
    recipes = load()
    if name.lower() not in recipes:
        raise UsageError(unknown("toolchain", name, recipes))
    return recipes[name.lower()]
