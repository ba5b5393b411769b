"""Finding the script in a Jupyter notebook."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fusionlab.formatting import format_ranges
from fusionlab.sources import blocks, repairs
from fusionlab.sources.blocks import Block, Found

_MAGIC = re.compile(r"^(\s*)(?:[%!]|\w+ = [%!]|[\w.]+\?\??$).*")
_SETS_VARIABLE = re.compile(r"%env (\w+)[= ] *(\S+)")


class NotebookError(ValueError):
    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def find(text: str) -> Found:
    """Return one script of the cells that define or execute a fusion, and those that they need."""
    try:
        numbered = dict(_cells(json.loads(text)["cells"], text.split("\n")))
    except json.JSONDecodeError as error:
        raise NotebookError(f"a damaged notebook: {error.msg}", error.lineno) from error
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise NotebookError("not a notebook of format 4") from error
    cells = list(numbered.values())
    chosen = [
        index
        for index, cell in enumerate(cells)
        if cell.defines_fusion or cell.executes or "thunder" in cell.text
    ]
    chosen += _callers(cells, chosen)
    if not chosen:
        return Found(())
    script = blocks.script(cells, chosen, standalone=False)
    left_out = [
        n for n, cell in numbered.items() if cell.does_something and min(cell.lines) not in script
    ]
    note = (
        f"the code in {format_ranges('cell', left_out)} was not run, as no fusion seems to need it"
    )
    return Found((blocks.at_own_lines(script),), (note,) if left_out else ())


def _callers(cells: list[Block], chosen: list[int]) -> list[int]:
    """Return the cells that call a function or a compiled model from a chosen cell."""
    defined: set[str] = set()
    callers = []
    for index, cell in enumerate(cells):
        if index not in chosen and defined & cell.calls:
            callers.append(index)
        if index in chosen or index in callers:
            defined |= cell.names.writes
    return callers


def _cells(cells: list[dict[str, Any]], file: list[str]) -> Iterator[tuple[int, Block]]:
    """Yield the Python cells with their numbers. Each line has its number in the file."""
    starts = [i for i, line in enumerate(file, 1) if re.fullmatch(r'\s*"source": .*', line)]
    has_line_numbers = len(starts) == len(cells)
    next_line = 1
    for index, cell in enumerate(cells):
        if cell["cell_type"] != "code":
            continue
        lines = "".join(cell["source"]).replace("\r", "").split("\n")
        first = max(next_line, starts[index] + 1) if has_line_numbers else next_line
        next_line = first + len(lines)
        if not repairs.without_timing_magic(lines[0]).startswith("%%"):  # else another language
            yield index + 1, Block(dict(enumerate(_without_magics(lines), first)))


def _without_magics(lines: list[str]) -> list[str]:
    if not isinstance(blocks.parse("\n".join(lines)), SyntaxError):
        return lines
    lines = [_SETS_VARIABLE.sub(r'__import__("os").environ["\1"] = "\2"', line) for line in lines]
    lines = [_MAGIC.sub(r"\1pass", repairs.without_timing_magic(line)) for line in lines]
    return repairs.repaired("\n".join(lines)).split("\n")
