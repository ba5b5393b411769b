"""The toolchains that fusionlab can install."""

import csv
from dataclasses import dataclass
from pathlib import Path

SHIPPED = Path(__file__).with_name("toolchains.csv")
DEFAULT = "cu128-torch210"


@dataclass(frozen=True)
class Recipe:
    name: str
    pythons: tuple[str, ...]  # that it has wheels for, the preferred one first
    nvfuser: str
    torch: str
    cuda: str


def load() -> dict[str, Recipe]:
    rows = csv.DictReader(SHIPPED.read_text().splitlines())
    return {
        row["name"]: Recipe(
            row["name"], tuple(row["pythons"].split()), row["nvfuser"], row["torch"], row["cuda"]
        )
        for row in rows
    }
