"""The harness that tests from nvFuser's own suite expect as `self`, or as a fixture."""

import contextlib
from collections.abc import Callable
from typing import Any

from fusionlab.worker.record.scripts.definition import FusionDefinition

PARAMETERS = ("self", "nvfuser_direct_test")  # the names under which tests take it


class Harness:
    def exec_nvfuser(self, define: Callable[..., Any], inputs: Any, *_: Any, **options: Any) -> Any:
        with FusionDefinition() as fd:
            define(fd)
        for name in ("enable_options", "disable_options"):
            options.setdefault(f"_{name}", options.get(name))
        return fd.execute(inputs, **options), fd

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name == "subTest":
            return lambda *args, **kwargs: contextlib.nullcontext()
        if name.startswith("assert"):
            return _skip_assertion
        raise AttributeError(f"a test is run without nvFuser's own harness, and has no self.{name}")


def _skip_assertion(*args: Any, **kwargs: Any) -> contextlib.suppress:
    FusionDefinition._script_state.tell(
        "has assertions of nvFuser's test harness, which were skipped"
    )
    return contextlib.suppress(Exception)  # for `with self.assertRaises(...)`
