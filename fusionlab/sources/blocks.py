"""Blocks of Python in a file, and joining them into scripts."""

import ast
import builtins
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

_PROVIDED = {"torch", "FusionDefinition", "DataType", *dir(builtins)}  # by the worker
EXECUTE_METHODS = ("execute", "validate", "exec_nvfuser")  # the methods that run a fusion
EXECUTES = re.compile(rf"\.({'|'.join(EXECUTE_METHODS)})\(")
_OPENS_SUITE = re.compile(r"^\s*(?:def |class |with )", re.M)


@dataclass(frozen=True)
class Names:
    reads: set[str]
    writes: set[str]


@dataclass(frozen=True)
class Block:
    """Consecutive statements of a text, or one cell of a notebook."""

    lines: dict[int, str]  # by their numbers in the file, with their common indent removed

    @cached_property
    def text(self) -> str:
        return "\n".join(self.lines.values())

    @property
    def defines_fusion(self) -> bool:
        """Whether it defines a fusion. A lone line that a traceback quotes does not."""
        return ".add_output(" in self.text and bool(_OPENS_SUITE.search(self.text))

    @property
    def executes(self) -> bool:
        return bool(EXECUTES.search(self.text))

    @cached_property
    def names(self) -> Names:
        """The names that it reads, and those that it sets or changes."""
        reads: set[str] = set()
        writes: set[str] = set()
        tree = parse(self.text)
        for node in [] if isinstance(tree, SyntaxError) else ast.walk(tree):
            if isinstance(node, ast.Name):
                (reads if isinstance(node.ctx, ast.Load) else writes).add(node.id)
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                writes.add(node.name)
            elif isinstance(node, ast.alias):
                writes.add((node.asname or node.name).partition(".")[0])
            elif isinstance(node, ast.arg):
                writes.add(node.arg)
        appended_to = re.findall(r"^\s*(\w+)\.(?:append|extend)\(", self.text, re.M)
        return Names(reads, writes.union(appended_to))


def parse(text: str) -> ast.Module | SyntaxError:
    """Parse Python, and return the syntax error instead of raising it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except SyntaxError as error:
            return error
        except (ValueError, RecursionError, MemoryError) as error:
            return SyntaxError(str(error) or "too deeply nested", ("", 1, 1, ""))


def script(blocks: Sequence[Block], chosen: Sequence[int], standalone: bool) -> str:
    """Join the chosen blocks and the earlier ones that they need, each line at its own number.

    A `standalone` block needs no other for a name that it sets itself.
    """
    lines: dict[int, str] = {}
    missing: set[str] = set()
    for index in range(max(chosen), -1, -1):
        block = blocks[index]
        sets_options = not standalone and "NVFUSER_" in block.text and "environ" in block.text
        is_other_script = standalone and block.executes
        is_needed = bool(missing) and not is_other_script and bool(block.names.writes & missing)
        if index in chosen or sets_options or is_needed:
            lines |= block.lines
            missing = (missing | block.names.reads) - _PROVIDED
            if standalone:
                missing -= block.names.writes
    return "\n".join(lines.get(number, "") for number in range(1, max(lines) + 1)) + "\n"
