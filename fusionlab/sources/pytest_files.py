"""Telling whether a script holds tests for pytest to run."""

import ast
from dataclasses import dataclass
from pathlib import PurePath

from fusionlab.sources.blocks import parse


@dataclass(frozen=True)
class Tests:
    uncalled: frozenset[str]  # the test functions and classes that the script leaves to a runner
    uses_pytest: bool
    is_test_file: bool  # by its name or its imports, and so even if it executes fusions by itself

    @property
    def needs_pytest(self) -> bool:
        return self.uses_pytest or bool(self.uncalled)


def find(file: str, text: str) -> Tests:
    tree = parse(text)
    body = [] if isinstance(tree, SyntaxError) else tree.body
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
