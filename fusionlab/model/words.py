"""Numbers and lists in words, the same wherever they are shown."""

from collections import Counter
from collections.abc import Iterable, Sequence

_MOST_LISTED = 12


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def figure(number: float) -> str:
    """Two significant digits at least, and no exponent."""
    if number == 0 or abs(number) >= 9.95:
        return f"{number:,.0f}"
    return f"{number:.1f}" if abs(number) >= 0.995 else f"{number:.2f}"


def size(bytes_: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if bytes_ >= factor:
            return f"{bytes_ / factor:.{0 if bytes_ >= 100 * factor else 1}f} {unit}"
    return f"{bytes_} B"


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def tally(names: Iterable[str]) -> list[str]:
    """Each name once, with its count where it repeats."""
    return [name if n == 1 else f"{n} × {name}" for name, n in Counter(names).items()]


def listed(items: Sequence[str]) -> str:
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 1], f"{len(items) - _MOST_LISTED + 1} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """Such as "line 4" or "lines 4–6 and 9"."""
    runs: list[list[int]] = []
    ordered = sorted(set(numbers))
    for number in ordered:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts = [[f"{run[0]}–{run[-1]}"] if len(run) > 2 else list(map(str, run)) for run in runs]
    return f"{noun}{'s' * (len(ordered) != 1)} {listed([p for part in parts for p in part])}"
