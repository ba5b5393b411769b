"""Making a page: fitting it into one GitHub comment, and adding a checksum that shows an edit."""

import hashlib
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeVar

T = TypeVar("T")

COMMENT_LIMIT = 65_536  # characters, for GitHub; bytes are counted here, which is never fewer
_ROOM = COMMENT_LIMIT - 32  # the line with the checksum takes no more


_LINE = re.compile(r"\[//\]: # \(fusionlab (\w{8})\)\s*\Z")  # markdown shows nothing of it
# Pages that were stored without a checksum are known by their first and their last words.
_WITHOUT_CHECKSUM = re.compile(
    r"# nvFuser report.*\nMade by fusionlab \S*\.\s+</details>\s*"
    r"|# fusionlab fix on .*\nThe rewritten fusion is in `[^\n]*`\.\s*",
    re.S,
)


class Rank(IntEnum):
    """The priority of a part. When a page is too long, the highest numbers go first."""

    HEAD = 0
    VARIANT = 1
    GRAPH = 2
    SCRIPT = 3
    DETAILS = 4
    CUDA = 5
    FULL = 6  # it is only in the full report


@dataclass(frozen=True)
class Part:
    rank: Rank
    text: str


@dataclass(frozen=True)
class ListLimit:
    """Cuts a long list. A call returns the items to show, and a line on the rest if any."""

    max_items: int | None = None

    def __call__(self, items: Sequence[T], noun: str) -> tuple[Sequence[T], list[str]]:
        if self.max_items is None or len(items) <= self.max_items:
            return items, []
        return items[: self.max_items], [f"… and {len(items) - self.max_items} more {noun}."]


def join(sections: Sequence[Sequence[Part]]) -> str:
    return "\n\n".join(part.text for section in sections for part in section if part.text) + "\n"


def fits(text: str) -> bool:
    return len(text.encode()) <= _ROOM


def join_to_fit(sections: Sequence[Sequence[Part]], max_lines: float = math.inf) -> str:
    """Join as many parts as fit, by rank. A section without its first part is left out whole.

    CUDA is left out where it would make the page longer than `max_lines`.
    """
    room, lines = _ROOM, 0
    kept: set[tuple[int, int]] = set()
    positions = [(i, j) for i, section in enumerate(sections) for j in range(len(section))]
    for i, j in sorted(positions, key=lambda position: sections[position[0]][position[1]].rank):
        part = sections[i][j]
        size, own_lines = len(part.text.encode()) + 2, part.text.count("\n") + 2
        is_wanted = part.rank < Rank.CUDA or (
            part.rank == Rank.CUDA and lines + own_lines <= max_lines
        )
        if is_wanted and size <= room and (j == 0 or (i, 0) in kept):
            kept.add((i, j))
            room, lines = room - size, lines + own_lines
    return join([[sections[i][j] for i, j in sorted(kept)]])


def with_checksum(page: str, comment: str = "") -> str:
    """`comment` starts a comment, in a file that is not markdown."""
    return f"{page}\n{comment}[//]: # (fusionlab {_checksum(page + comment)})\n"


def is_as_written(page: str) -> bool:
    if line := _LINE.search(page):
        return line[1] == _checksum(page[: line.start()])
    return bool(_WITHOUT_CHECKSUM.fullmatch(page))


def _checksum(page: str) -> str:
    """Leave out white space, which git and editors change by themselves."""
    return hashlib.sha256("".join(page.split()).encode(errors="replace")).hexdigest()[:8]
