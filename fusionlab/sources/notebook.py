"""The script in a Jupyter notebook."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fusionlab.sources import blocks, decoding
from fusionlab.sources.blocks import Block

_TIMED = re.compile(r"%%?(time|timeit|capture)\b( -\w ?\d*)* *")
_MAGIC = re.compile(r"^(\s*)(?:[%!]|\w+ = [%!]|[\w.]+\?\??$).*")
_SETS_VARIABLE = re.compile(r"%env (\w+)[= ] *(\S+)")


class NotebookError(ValueError):
    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def scripts(text: str) -> list[str]:
    """The cells that define or execute a fusion, with those that they need, as one script."""
    try:
        cells = list(_cells(json.loads(text)["cells"], text.split("\n")))
    except json.JSONDecodeError as error:
        raise NotebookError(f"a damaged notebook: {error.msg}", error.lineno) from error
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise NotebookError("not a notebook of format 4") from error
    chosen = [
        index
        for index, cell in enumerate(cells)
        if cell.defines_fusion or cell.executes or "thunder" in cell.text
    ]
    chosen += _callers(cells, chosen)
    return [blocks.script(cells, chosen, standalone=False)] if chosen else []


def _callers(cells: list[Block], chosen: list[int]) -> list[int]:
    """The cells that call a function or a compiled model of a chosen cell's."""
    made: set[str] = set()
    found = []
    for index, cell in enumerate(cells):
        if index not in chosen and made & set(re.findall(r"(?<![\w.])(\w+)\(", cell.text)):
            found.append(index)
        if index in chosen or index in found:
            made |= cell.names[1]
    return found


def _cells(cells: list[dict[str, Any]], file: list[str]) -> Iterator[Block]:
    """Jupyter saves each line of a cell on a line of the file, whose number it gets."""
    starts = [i for i, line in enumerate(file, 1) if re.fullmatch(r'\s*"source": .*', line)]
    placed = len(starts) == len(cells)
    free = 1
    for index, cell in enumerate(cells):
        if cell["cell_type"] != "code":
            continue
        lines = decoding.plain("".join(cell["source"])).replace("\r", "").split("\n")
        first = max(free, starts[index] + 1) if placed else free
        free = first + len(lines)
        if not lines[0].startswith("%%") or _TIMED.match(lines[0]):  # or it is another language
            yield Block(dict(enumerate(_python(lines), first)))


def _python(lines: list[str]) -> list[str]:
    if not isinstance(blocks.parse("\n".join(lines)), SyntaxError):
        return lines
    lines = [_SETS_VARIABLE.sub(r'__import__("os").environ["\1"] = "\2"', line) for line in lines]
    return [_MAGIC.sub(r"\1pass", _TIMED.sub("", line)) for line in lines]
