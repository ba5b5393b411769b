"""Where an op comes from, and how reports say that."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Protocol

from fusionlab.formatting import format_ranges, join_ranges, join_with_and


def _label() -> Any:
    return field(default=None, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class InModel:
    """What a model's op has beside its line. Equality ignores it, and no job sees it."""

    file: str | None = _label()  # relative to the case's folder, or else to its package's
    module: str | None = _label()  # the dotted name of the innermost one; "" for the model itself
    module_type: str | None = _label()


@dataclass(frozen=True)
class Place(InModel):
    line: int | None = None


class Placed(Protocol):
    @property
    def file(self) -> str | None: ...
    @property
    def line(self) -> int | None: ...
    @property
    def module(self) -> str | None: ...
    @property
    def module_type(self) -> str | None: ...


def fields_of(op: Placed) -> dict[str, Any]:
    """Return an op's place as keywords for another."""
    return {name: getattr(op, name) for name in ("line", "file", "module", "module_type")}


def format_lines(ops: Iterable[Placed], own_file: str = "", quote: str = "") -> str:
    """Format lines, such as "lines 4–6" or "modeling_bart.py:110". It is empty without any."""
    by_file = defaultdict(list)
    for op in ops:
        if op.line:
            by_file["" if op.file == PurePath(own_file).name else op.file or ""].append(op.line)
    names = Counter(PurePath(file).name for file in by_file)
    lines = {
        f if names[PurePath(f).name] > 1 else PurePath(f).name: own for f, own in by_file.items()
    }
    return join_with_and(
        [
            f"{quote}{name}:{join_ranges(own).replace(' and ', ', ')}{quote}"
            if name
            else format_ranges("line", own)
            for name, own in lines.items()
        ]
    )


def format_module(op: Placed) -> str:
    """Name an op's module, such as "LayerNorm in `encoder.layers.0`"."""
    if not op.module:
        return op.module_type or ""
    parent, _, own = op.module.rpartition(".")
    if parent and not own.isdecimal():
        return f"{op.module_type} in `{parent}`"
    return f"{op.module_type} `{op.module}`"


def describe(ops: Iterable[Placed], own_file: str = "", most: int = 2) -> str:
    """Name the modules that hold most of these ops, each with its lines."""
    by_module: dict[str, list[Placed]] = defaultdict(list)
    for op in ops:
        if op.line or op.module_type:
            by_module[format_module(op)].append(op)
    largest = sorted(by_module, key=lambda name: -len(by_module[name]))[:most]
    named = [
        ", ".join(filter(None, [name, format_lines(own, own_file, "`")]))
        for name, own in by_module.items()
        if name in largest
    ]
    more = len(by_module) - len(named)
    return "; ".join([*named, *([f"and {more} more"] if more else [])])
