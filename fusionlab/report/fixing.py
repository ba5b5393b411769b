"""What `fix` found: before and after, or what was tried."""

from collections.abc import Iterator, Sequence

from tabulate import tabulate

from fusionlab.model.result import Check, Layout, Result
from fusionlab.model.words import size
from fusionlab.report import phrases


def before_and_after(before: Result, after: Result, check: Check | None) -> str:
    def column(result: Result) -> list[str]:
        moved = size(result.bytes)
        figures = [phrases.kernels(result), phrases.schedulers(result), moved]
        return [*figures, phrases.time(result.time), size(result.peak_bytes or 0)]

    names = ["Kernels", "Schedulers", "Moved", phrases.time_header([before]), "Peak memory"]
    rows = zip(names, column(before), column(after), strict=True)
    table = tabulate(list(rows), ["", "Before", "After"], disable_numparse=True)
    changes = list(_layout_changes(before.outputs, after.outputs))
    layouts = changes or ["The outputs keep their shapes, dtypes, strides and aliasing."]
    return "\n".join([table, "", *layouts, _values(check, before.gpu.virtual)])


def tried(tries: Sequence[tuple[str, str | None]]) -> str:
    return "\n".join(f"- {title}: {fault or 'kept'}" for title, fault in tries)


def _layout_changes(before: Sequence[Layout], after: Sequence[Layout]) -> Iterator[str]:
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        if old.strides != new.strides:
            yield f"Output {index}: its strides were {old.strides}, and are {new.strides}."
        if old.shares != new.shares:
            had, has = (f"{each}'s" if each else "its own" for each in (old.shares, new.shares))
            yield f"Output {index}: its storage was {had}, and is {has}."


def _values(check: Check | None, virtual: bool) -> str:
    if check is None or check.outcome != "equal":
        return f"Values: not checked{f', as {check.detail}' if check else ''}."
    ran = "nvFuser's kernels did not run: the GPU is virtual" if virtual else "So are nvFuser's"
    return f"Values: equal, by the torch reference of both versions on the CPU.\n{ran}."
