"""Reading Python without running it: its blocks, the scripts that they form, and its tests."""

import ast
import builtins
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import PurePath

Lines = dict[int, str]  # by their numbers in the file

PROVIDED = {"torch", "FusionDefinition", "DataType", *dir(builtins)}  # by the worker
# The methods that run a fusion
EXECUTE_METHODS = ("execute", "validate", "manual_execute", "manual_validate", "exec_nvfuser")
EXECUTES = re.compile(rf"\.({'|'.join(EXECUTE_METHODS)})\(|\bKernelExecutor\(")
_OPENS_SUITE = re.compile(r"^[ \t]*(?:def |class |with )", re.M)
_CHANGING_METHODS = r"append|extend|insert|update|setdefault|pop|remove|clear|sort|reverse|\w+_"
_CHANGED = re.compile(
    rf"^[ \t]*(\w+)(?:\.\w+|\[[^]\n]*\])*(?:\.(?:{_CHANGING_METHODS})\(|[.[][^=(\n]*=[^=])", re.M
)
_SETS_DEFAULTS = re.compile(r"^[ \t]*torch\.(?:set_default_|backends\.)", re.M)
USES_THUNDER = re.compile(
    r"thunder\.(?:jit|compile)\b|thunderfx\(|ThunderCompiler\(|^from thunder import .*\bjit\b", re.M
)


@dataclass(frozen=True)
class FoundScripts:
    """The scripts in a file, and clauses on what was left out of them."""

    scripts: tuple[str, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Names:
    reads: set[str]
    writes: set[str]
    definitions: set[str]  # the functions and classes among the writes


@dataclass(frozen=True)
class Block:
    """Consecutive statements of a text, or one cell of a notebook."""

    lines: Lines  # with their common indent removed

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

    @property
    def defines_inputs(self) -> bool:
        return bool(re.search(r"\.(define_tensor|from_pytorch|ops\.(full|iota))\(", self.text))

    @property
    def uses_thunder(self) -> bool:
        return bool(USES_THUNDER.search(self.text))

    @property
    def does_something(self) -> bool:
        """Whether it has more than imports and docstrings."""
        tree = parse(self.text)
        return isinstance(tree, SyntaxError) or not all(
            isinstance(node, ast.Import | ast.ImportFrom | ast.Pass)
            or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
            for node in tree.body
        )

    @property
    def only_defines(self) -> bool:
        """Whether it is functions and classes alone, which do nothing until they are used."""
        tree = parse(self.text)
        return not isinstance(tree, SyntaxError) and all(
            isinstance(node, ast.FunctionDef | ast.ClassDef) for node in tree.body
        )

    @property
    def calls(self) -> set[str]:
        return set(re.findall(r"(?<![\w.])(\w+)\(", self.text))

    @cached_property
    def changes(self) -> set[str]:
        """The names that it sets, or whose objects it changes in place."""
        return self.names.writes | self.changes_in_place

    @property
    def changes_in_place(self) -> set[str]:
        """The names whose objects it changes, or that its functions set with `global`."""
        declared = (node.names for node in self.nodes if isinstance(node, ast.Global))
        return set(_CHANGED.findall(self.text)).union(*declared)

    @property
    def sets_options(self) -> bool:
        """Whether it sets nvFuser's options or torch's defaults."""
        sets_variable = "NVFUSER_" in self.text and "environ" in self.text
        return sets_variable or bool(_SETS_DEFAULTS.search(self.text))

    @property
    def undefined_definitions(self) -> set[str]:
        """The `fd` of a function's body: a name that it adds outputs to, and never sets."""
        return set(re.findall(r"(?<![\w.])(\w+)\.add_output\(", self.text)) - self.names.writes

    @property
    def statements(self) -> list[ast.stmt]:
        """Its top-level statements. It has none if it does not parse."""
        tree = parse(self.text)
        return [] if isinstance(tree, SyntaxError) else tree.body

    @cached_property
    def nodes(self) -> list[ast.AST]:
        tree = parse(self.text)
        return [] if isinstance(tree, SyntaxError) else list(ast.walk(tree))

    @cached_property
    def names(self) -> Names:
        """The names that it reads, and those that it sets."""
        reads: set[str] = set()
        writes: set[str] = set()
        definitions: set[str] = set()
        for node in self.nodes:
            if isinstance(node, ast.Name):
                (reads if isinstance(node.ctx, ast.Load) else writes).add(node.id)
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                definitions.add(node.name)
            elif isinstance(node, ast.alias):
                writes.add((node.asname or node.name).partition(".")[0])
            elif isinstance(node, ast.arg):
                writes.add(node.arg)
        return Names(reads, writes | definitions, definitions)


@lru_cache(maxsize=2)  # each repair asks again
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


def script(blocks: Sequence[Block], chosen: Collection[int], standalone: bool) -> Lines:
    """Join the chosen blocks and the earlier ones that they need.

    A `standalone` block needs no other for a name that it sets itself.
    """
    lines: Lines = {}
    missing: set[str] = set()
    first = min(chosen)
    for index in range(max(chosen), -1, -1):
        if standalone and index < first and not missing:
            break
        block = blocks[index]
        sets_options = not standalone and block.sets_options
        may_import = standalone and bool(missing) and "*" in block.names.writes
        is_needed = may_import or bool(block.changes & missing)
        is_needed = is_needed and not (standalone and block.executes)
        if index in chosen or sets_options or is_needed:
            lines |= block.lines
            missing = (missing | block.names.reads) - PROVIDED
            if standalone:
                missing -= block.names.writes | block.undefined_definitions
    return dict(sorted(lines.items()))


def at_own_lines(lines: Lines) -> str:
    """Return the lines as a text in which each has its own number."""
    gaps = pairwise([0, *lines])
    return "".join("\n" * (number - before - 1) + lines[number] + "\n" for before, number in gaps)


@dataclass(frozen=True)
class Tests:
    """What a script holds for pytest to run."""

    uncalled: frozenset[str]  # the test functions and classes that the script leaves to a runner
    uses_pytest: bool
    is_test_file: bool  # by its name or its imports, and so even if it executes fusions by itself

    @property
    def needs_pytest(self) -> bool:
        return self.uses_pytest or bool(self.uncalled)


def find_tests(file: str, text: str) -> Tests:
    body = Block({1: text}).statements
    tests = {
        node: node.name
        for node in body
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and _is_test(node)
    }
    names = set().union(*map(_names, body))
    called = set().union(*(_names(node) for node in body if node not in tests))
    uncalled = {
        name for node, name in tests.items() if name not in called or "parametrize" in _names(node)
    }
    stem = PurePath(file).stem
    is_named_so = stem.startswith("test_") or stem.endswith("_test")
    is_test_file = is_named_so or bool(names & {"pytest", "unittest"})
    return Tests(frozenset(uncalled), "pytest" in names, is_test_file)


def _is_test(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        is_collected = node.name.startswith("Test") or any(
            "Test" in ast.unparse(base) for base in node.bases
        )
        return is_collected and (bool(node.bases) or any(map(_is_test, node.body)))
    return isinstance(node, ast.FunctionDef) and node.name.startswith("test")


def _names(node: ast.AST) -> set[str]:
    """Return the variables, attributes and modules that some code names."""
    fields = ("id", "attr", "module")
    names = {getattr(each, field, None) for each in ast.walk(node) for field in fields}
    names |= {each.name for each in ast.walk(node) if isinstance(each, ast.alias)}
    return {name for name in names if name}
