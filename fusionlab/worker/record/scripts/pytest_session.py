"""Letting pytest run the tests of a script. Only a script that has some imports this module."""

import inspect
import os
import re
import tempfile
import types
from collections import Counter
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from fusionlab.formatting import join_with_and
from fusionlab.results.result import variant_label
from fusionlab.sources.blocks import Tests
from fusionlab.worker import failures
from fusionlab.worker.record.naming import displayed
from fusionlab.worker.record.scripts import harness
from fusionlab.worker.record.scripts.state import RunningTest, ScriptState, stop_for

# A project's `addopts` may start other processes, or stop at the first failure.
_OPTIONS = ("-s", "--assert=plain", "-o", "addopts=", "-o", "log_cli=false")
_WITHOUT_PLUGINS = ("terminal", "cacheprovider", "faulthandler", "doctest", "fusionlab")
_EXPRESSION = re.compile(r"(?:^|[ (])(?:and|or|not)[ (]")
_PLUGINS = {"benchmark": "pytest-benchmark", "mocker": "pytest-mock", "subtests": "pytest-subtests"}


def run(
    script: ScriptState, tests: Tests, module: types.ModuleType, load: Callable[[], None]
) -> None:
    """Run the tests that the script does not call. pytest calls `load`, which fills `module`."""
    os.environ.pop("PYTEST_ADDOPTS", None)
    plugin = _Plugin(script, tests, module, load)
    options = [*_OPTIONS, *(f"-pno:{name}" for name in _WITHOUT_PLUGINS)]
    if _EXPRESSION.search(script.job.keyword):
        options += ["-k", script.job.keyword]
    file = Path(script.job.file)
    if file.suffix == ".py" and file.is_file():
        pytest.main([*options, str(file)], [plugin])
        if plugin.is_loaded:
            return
        script.tell(
            f"was run without its project's pytest settings, which failed{plugin.why_not_loaded}"
        )
    with tempfile.TemporaryDirectory() as folder:
        stand_in = Path(folder, "test_script.py")  # pytest collects only a file on disk
        stand_in.touch()
        pytest.main(
            [*options, "--noconftest", "-c", os.devnull, "--rootdir", folder, str(stand_in)],
            [plugin],
        )


class _Plugin:
    def __init__(
        self, script: ScriptState, tests: Tests, module: types.ModuleType, load: Callable[[], None]
    ) -> None:
        self.is_loaded, self.why_not_loaded = False, ""
        self._script, self._tests, self._module, self._load = script, tests, module, load
        self._names: dict[pytest.Item, tuple[str, dict[str, Any]]] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Generator[None, None, None]:
        try:
            return (yield)
        except Exception as error:
            cause = failures.describe(error.__cause__ or error, None).message.partition("\n")[0]
            self.why_not_loaded = f" in a conftest.py: `{cause}`"
            raise

    def pytest_configure(self, config: pytest.Config) -> None:
        config.option.tbstyle = "line"  # a longer one would compute tensors only to show them

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> Any:
        load = self._loaded_module

        class ScriptModule(pytest.Module):
            def _getobj(self) -> types.ModuleType:
                return load()

        return ScriptModule.from_parent(parent, path=module_path)

    def _loaded_module(self) -> types.ModuleType:
        self.is_loaded = True
        # A script that ends by starting a runner would import itself again.
        with mock.patch("pytest.main", return_value=0), mock.patch("unittest.main"):
            self._load()
        for name in harness.PARAMETERS:  # here it takes precedence over a conftest.py's
            fixture = pytest.fixture(name=name)(_new_harness)
            vars(self._module).setdefault(name if name != "self" else "_self_fixture", fixture)
        return self._module

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, None, None]:
        items[:] = [item for item in items if _top_name(item) in self._tests.uncalled]
        if items and self._script.log.calls and not self._tests.is_test_file:
            names = join_with_and([f"`{name}`" for name in dict.fromkeys(map(_top_name, items))])
            self._script.tell(f"executes fusions by itself, and never calls {names}")
            items.clear()
        self._names = _variant_names(items)
        labels = {item: variant_label(*name) for item, name in self._names.items()}
        try:
            yield  # here pytest applies an expression of -k
        except pytest.UsageError as error:
            self._script.tell(f"ran no test: {error}")
            items.clear()
        part = self._script.job.label_part.lower()
        items[:] = [i for i in items if self._is_picked(i) or part in labels[i].lower()]
        picked = set(items)
        self._script.unpicked += [label for item, label in labels.items() if item not in picked]

    def _is_picked(self, item: Any) -> bool:
        """Whether -k names a test as pytest does: by an expression, or by a part of its id."""
        keyword = self._script.job.keyword.lower().rpartition(".py::")[2]
        test_id = item.nodeid.partition("::")[2].lower()
        return keyword in test_id or bool(_EXPRESSION.search(keyword))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, Any]:
        if item.instance is not None:
            _add_harness(item.instance)
        code = getattr(inspect.unwrap(item.function), "__code__", None)
        expects_error = any("raises" in name.lower() for name in getattr(code, "co_names", ()))
        self._script.test = RunningTest(*self._names[item], expects_error, self._is_picked(item))
        self._script.last_fusion = None
        try:
            return (yield)
        finally:
            self._script.test = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Generator[None, Any, Any]:
        report = yield
        name, params = self._names[item]
        label, error = variant_label(name, params), call.excinfo and call.excinfo.value
        if isinstance(error, pytest.FixtureLookupError):
            self._tell_missing_fixture(name, str(error.argname))
        elif report.skipped and isinstance(report.longrepr, tuple):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            self._script.tell(f"skips `{label}`: `{reason}`")
        elif report.skipped:
            self._script.tell(f"expects `{label}` to fail, so it did not run to its end")
        elif report.failed:
            stop = stop_for(error or RuntimeError(report.longrepr))
            self._script.tell_stop(label, stop)
        return report

    def _tell_missing_fixture(self, test: str, fixture: str) -> None:
        remedy = "define it, put its conftest.py beside the file, or give its plugin to --with"
        if fixture in _PLUGINS:
            remedy = f"add --with {_PLUGINS[fixture]}"
        elif not self._tests.is_test_file:
            remedy = "define it, or add a call with arguments"
        note = f"cannot run `{test}` without the fixture `{fixture}`: {remedy}"
        self._script.tell(note, is_failure=self._tests.is_test_file)

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            error = call.excinfo.value
            self._script.tell_stop("pytest's collection", stop_for(error))


def _new_harness() -> harness.Harness:
    return harness.Harness()


def _add_harness(instance: Any) -> None:
    """Give a test's object what nvFuser's harness has."""
    if not hasattr(type(instance), "__getattr__"):
        type(instance).__getattr__ = lambda self, name: getattr(harness.Harness(), name)


def _top_name(item: Any) -> str:
    """Return the name that a test, or its outermost class, has in the module."""
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return str(classes[0] if classes else getattr(item, "originalname", item.name))


def _variant_names(items: list[Any]) -> dict[pytest.Item, tuple[str, dict[str, Any]]]:
    """Name each test and its parameters. Its class and its id are added only where needed."""
    owners = Counter(name for name, _ in {(item.originalname, item.cls) for item in items})
    names = {}
    for item in items:
        name = item.originalname
        if owners[name] > 1 and item.cls:
            name = f"{item.cls.__name__}::{name}"
        values = item.callspec.params if hasattr(item, "callspec") else {}
        names[item] = name, {key: displayed(value) for key, value in values.items()}
    counts = Counter(variant_label(*each) for each in names.values())
    for item, (name, params) in names.items():
        if counts[variant_label(name, params)] > 1 and hasattr(item, "callspec"):
            params["id"] = item.callspec.id
    return names
