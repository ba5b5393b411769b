"""Fitting a report into one GitHub comment."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

T = TypeVar("T")

COMMENT_LIMIT = 65_536  # characters, for GitHub; bytes are counted here, which is never fewer


class Rank(IntEnum):
    """What goes last when a report is too long comes first here."""

    HEAD = 0
    VARIANT = 1
    GRAPH = 2
    SCRIPT = 3
    TABLES = 4
    CUDA = 5
    REPEATED = 6


@dataclass(frozen=True)
class Part:
    rank: Rank
    text: str


@dataclass(frozen=True)
class Shorten:
    """Cuts long lists, with a line that says so."""

    most: int | None = None

    def __call__(self, items: Sequence[T], noun: str) -> tuple[Sequence[T], list[str]]:
        if self.most is None or len(items) <= self.most:
            return items, []
        return items[: self.most], [f"… and {len(items) - self.most} more {noun}."]


def joined(sections: Sequence[Sequence[Part]]) -> str:
    return "\n\n".join(part.text for section in sections for part in section if part.text) + "\n"


def fits(text: str) -> bool:
    return len(text.encode()) <= COMMENT_LIMIT


def fitted(sections: Sequence[Sequence[Part]]) -> str:
    """As much as fits, by rank. Where a section's first part is left out, so is the rest of it."""
    room = COMMENT_LIMIT
    kept: set[tuple[int, int]] = set()
    places = [(i, j) for i, section in enumerate(sections) for j in range(len(section))]
    for i, j in sorted(places, key=lambda place: sections[place[0]][place[1]].rank):
        cost = len(sections[i][j].text.encode()) + 2
        if cost <= room and (j == 0 or (i, 0) in kept):
            kept.add((i, j))
            room -= cost
    return joined([[sections[i][j] for i, j in sorted(kept)]])
