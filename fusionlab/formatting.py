"""Numbers and lists as text, the same wherever they are shown."""

from collections import Counter
from collections.abc import Iterable, Sequence

_MAX_LISTED = 12
_MAX_SHAPES = 6


def pluralize(number: int, noun: str, plural: str | None = None) -> str:
    """Return the number with its noun, such as "1 kernel" or "2 kernels"."""
    return f"{number} {noun if number == 1 else plural or noun + 's'}"


def format_number(number: float) -> str:
    """Format a number with at least two significant digits, and no exponent."""
    if number == 0 or abs(number) >= 9.95:
        return f"{number:,.0f}"
    return f"{number:.1f}" if abs(number) >= 0.995 else f"{number:.2f}"


def format_time(us: float, is_estimate: bool) -> str:
    """Format a time, such as "26 µs". A tilde marks an estimate."""
    return f"{'~' if is_estimate and us else ''}{format_number(us)} µs"


def format_bytes(size: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            decimals = 0 if size >= 100 * factor else 1
            return f"{size / factor:.{decimals}f} {unit}"
    return f"{size} B"


def format_count(count: int) -> str:
    """Format a large count, such as "21 G"."""
    for unit, factor in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if count >= factor:
            return f"{format_number(count / factor)} {unit}"
    return str(count)


def format_percent(share: float, is_estimate: bool = False) -> str:
    if 0 < share < 0.005:
        return "under ~1%" if is_estimate else "<1%"
    return f"{'~' if is_estimate else ''}{share:.0%}"


def format_share(share: float, is_estimate: bool) -> str:
    """Format a share of a model's step, however small, such as "~0.07%"."""
    percent = f"{share:.0%}" if share >= 0.095 else f"{float(f'{share * 100:.2g}'):g}%"
    return f"~{percent}" if is_estimate and share else percent


def tally(names: Iterable[str]) -> list[str]:
    """Return each name once, with its count where it repeats, such as "2 × add"."""
    return [name if n == 1 else f"{n} × {name}" for name, n in Counter(names).items()]


def join_with_and(items: Sequence[str]) -> str:
    """Join items as "a, b and c". A long list ends in "and 5 more"."""
    if len(items) > _MAX_LISTED:
        items = [*items[: _MAX_LISTED - 1], f"{len(items) - _MAX_LISTED + 1} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def format_ranges(noun: str, numbers: Iterable[int]) -> str:
    """List numbers after their noun, such as "line 4" or "lines 4–6 and 9"."""
    distinct = set(numbers)
    return f"{noun if len(distinct) == 1 else noun + 's'} {join_ranges(distinct)}"


def join_ranges(numbers: Iterable[int]) -> str:
    """List numbers with their runs shortened, such as "4–6 and 9"."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts: list[str] = []
    for run in runs:
        parts += [f"{run[0]}–{run[-1]}"] if len(run) > 2 else map(str, run)
    return join_with_and(parts)


def format_error(ratio: float) -> str:
    """Format a relative error, such as "2.1e-4" or "62%"."""
    if 0.01 <= ratio < 100:
        return f"{ratio:.0%}" if ratio >= 0.1 else f"{ratio:.1%}"
    return (
        f"{ratio:.1e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e") if ratio else "0"
    )


def format_shapes(shapes: Sequence[Sequence[int] | None]) -> str:
    """Format the shapes of the first few tensors, such as "2×64 and 64"."""
    texts = ["×".join(map(str, shape)) or "scalar" for shape in shapes if shape is not None]
    more = [f"{len(texts) - _MAX_SHAPES} more"] if len(texts) > _MAX_SHAPES else []
    return join_with_and([*texts[:_MAX_SHAPES], *more])
