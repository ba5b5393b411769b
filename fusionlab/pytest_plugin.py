"""Collects case files as tests: each variant must run, and meet its case's expectations.

pytest loads this in every project that has fusionlab installed, so it imports little until a case
file turns up.
"""

import ast
import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from fusionlab.cases import declared
from fusionlab.errors import UsageError
from fusionlab.listener import Listener
from fusionlab.options import OPTIONS, Request
from fusionlab.plans import NvFuser

if TYPE_CHECKING:
    from fusionlab.results.result import Result
    from fusionlab.runner.variant import Variant
    from fusionlab.targets.target import Target

_MARKS = ("case", "torch_case")
_OPTIONS = ("gpu", "toolchain", "python", "packages", "values")
_TARGETS = pytest.StashKey["list[Target]"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fusionlab")
    for name in _OPTIONS:
        option = OPTIONS[name]
        action = {bool: "store_true", str: "store"}.get(option.kind, "append")
        group.addoption(
            f"--fusionlab-{option.flag.partition('/')[0].removeprefix('--')}",
            action=action,
            dest=f"fusionlab_{name}",
            default=None,
            help=option.help,
        )
    off = {"action": "store_false", "dest": "fusionlab_values", "default": None}
    group.addoption("--fusionlab-no-values", **off, help="Do not check values and races.")


@pytest.hookimpl(wrapper=True)
def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
    others = yield
    nodes = _nodes(file_path)
    if not (cases := _cases(nodes)):
        return others
    # pytest's own collector would import the file, and so torch: only its other tests need that.
    definitions = {node for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    has_tests = any(node.name.lower().startswith("test") for node in definitions - cases)
    return [CaseFile.from_parent(parent, path=file_path), *(others if has_tests else ())]


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(obj: object) -> list[pytest.Item] | None:
    """Keep pytest from collecting a case as an ordinary test, even if it is named like one."""
    return [] if any(obj is case.function for case in declared) else None


def _nodes(path: Path) -> list[ast.AST]:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        if path.suffix == ".py" and b"fusionlab" in (data := path.read_bytes()):
            return list(ast.walk(ast.parse(data)))
    return []


def _cases(nodes: list[ast.AST]) -> set[ast.FunctionDef]:
    """Return the functions that are marked as cases, by whatever names the file imports."""
    aliases = [node for node in nodes if isinstance(node, ast.alias) and node.asname]
    modules = ["fusionlab", *(each.asname for each in aliases if each.name == "fusionlab")]
    names = {*_MARKS, *(each.asname for each in aliases if each.name in _MARKS)}
    names |= {f"{module}.{mark}" for module in modules for mark in _MARKS}
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    tests = (each for each in functions if each.name.startswith("test"))
    in_tests = {node for test in tests for line in test.body for node in ast.walk(line)}
    return {
        node
        for node in functions
        if node not in in_tests
        if any(ast.unparse(getattr(mark, "func", mark)) in names for mark in node.decorator_list)
    }


def _targets(config: pytest.Config) -> "list[Target]":
    """Return the targets of this pytest run, which are opened on first use."""
    from fusionlab.targets.target import open_targets

    if _TARGETS not in config.stash:
        given = {name: config.getoption(f"fusionlab_{name}") for name in _OPTIONS}
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        opening = open_targets(Request.of((), **given), _PytestListener(config))
        config.stash[_TARGETS] = stack.enter_context(opening)
    return config.stash[_TARGETS]


class _PytestListener(Listener):
    def __init__(self, config: pytest.Config) -> None:
        self._capture: Any = config.pluginmanager.getplugin("capturemanager")

    def say(self, text: str) -> None:
        capture = self._capture
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            super().say(text)

    def printed(self, text: str) -> None:
        print(text)


class CaseFile(pytest.File):
    def collect(self) -> Iterator["VariantItem"]:
        from fusionlab.report.phrases import labels
        from fusionlab.runner.discovery import Discovery
        from fusionlab.runner.selection import Selection
        from fusionlab.sources import files

        try:
            sources = files.find([self.path])
            discovery = Discovery(sources, _targets(self.config), [NvFuser()], Selection())
            variants = [found.variant for found in sorted(discovery, key=lambda found: found.order)]
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        names = labels([variant.identity for variant in variants])
        for variant, name in zip(variants, names, strict=True):
            yield VariantItem.from_parent(self, name=name, variant=variant)


class VariantItem(pytest.Item):
    def __init__(self, *, variant: "Variant", **arguments: Any) -> None:
        super().__init__(**arguments)
        self.variant = variant

    def runtest(self) -> None:
        from fusionlab.report import values
        from fusionlab.report.phrases import failure
        from fusionlab.runner import pipeline

        finished: dict[int, Result] = {}
        pipeline.evaluate(self.variant, finished.__setitem__)
        results = [finished[position] for position in sorted(finished)]
        for note in self.variant.notes:
            self.warn(pytest.PytestWarning(note))
        for _, why in values.unchecked(results):
            self.warn(pytest.PytestWarning(why))
        if failed := [failure(each) for each in results if not each.passed]:
            pytest.fail("\n".join(failed), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, (self.variant.identity.line or 1) - 1, self.name
