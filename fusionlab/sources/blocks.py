"""Stretches of Python in a file, and the scripts that they make up."""

import ast
import builtins
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

_PROVIDED = {"torch", "FusionDefinition", "DataType", *dir(builtins)}  # by the worker
EXECUTIONS = ("execute", "validate", "exec_nvfuser")  # the methods that run a fusion
EXECUTES = re.compile(rf"\.({'|'.join(EXECUTIONS)})\(")
_OPENS = re.compile(r"^\s*(?:def |class |with )", re.M)


@dataclass(frozen=True)
class Block:
    lines: dict[int, str]  # by their numbers in the file, with their common indent removed

    @cached_property
    def text(self) -> str:
        return "\n".join(self.lines.values())

    @property
    def defines_fusion(self) -> bool:
        """A line that a traceback quotes does not."""
        return ".add_output(" in self.text and bool(_OPENS.search(self.text))

    @property
    def executes(self) -> bool:
        return bool(EXECUTES.search(self.text))

    @cached_property
    def names(self) -> tuple[set[str], set[str]]:
        """Those that it reads, and those that it sets or changes."""
        reads: set[str] = set()
        sets: set[str] = set()
        tree = parse(self.text)
        for node in [] if isinstance(tree, SyntaxError) else ast.walk(tree):
            if isinstance(node, ast.Name):
                (reads if isinstance(node.ctx, ast.Load) else sets).add(node.id)
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                sets.add(node.name)
            elif isinstance(node, ast.alias):
                sets.add((node.asname or node.name).partition(".")[0])
            elif isinstance(node, ast.arg):
                sets.add(node.arg)
        return reads, sets | set(re.findall(r"^\s*(\w+)\.(?:append|extend)\(", self.text, re.M))


def parse(text: str) -> ast.Module | SyntaxError:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(text)
        except SyntaxError as error:
            return error
        except (ValueError, RecursionError, MemoryError) as error:
            return SyntaxError(str(error) or "too deeply nested", ("", 1, 1, ""))


def script(blocks: Sequence[Block], chosen: Sequence[int], standalone: bool) -> str:
    """The chosen blocks and the earlier ones that they need, each line at its own number.

    A `standalone` block needs no other for a name that it sets itself.
    """
    taken: dict[int, str] = {}
    wanted: set[str] = set()
    for index in range(max(chosen), -1, -1):
        block = blocks[index]
        reads, sets = block.names if index in chosen or wanted else (set(), set())
        sets_options = "NVFUSER_" in block.text and "environ" in block.text and not standalone
        if (
            index in chosen
            or sets_options
            or (sets & wanted and not (standalone and block.executes))
        ):
            taken |= block.lines
            wanted = (wanted | reads | block.names[0]) - _PROVIDED - (sets if standalone else set())
    return "\n".join(taken.get(number, "") for number in range(1, max(taken) + 1)) + "\n"
