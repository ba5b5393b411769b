"""Hearing of a user's calls of the modules that `merge` has written."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from fusionlab.results.merged import Module

# It takes a module's fusion, the module and the inputs, and its block is the call.
OnCall = Callable[[Any, Module, Sequence[Any]], AbstractContextManager[Any]]

_EVENT = "fusionlab.merged"  # a module raises it for each of its fusions, as it is imported


def watch(on_call: OnCall) -> None:
    """Hear of the calls that pass a module's guards. The others reach nvFuser."""
    sys.addaudithook(lambda event, given: _wrap(given[0], on_call) if event == _EVENT else None)


def _wrap(fusion: Any, on_call: OnCall) -> None:
    launch = fusion.launch

    @cache
    def module() -> Module:
        files = Path(launch.__code__.co_filename), fusion.headers
        python, headers = (each.read_text(encoding="utf-8") for each in files)
        variable = next(name for name, each in launch.__globals__.items() if each is fusion)
        return Module(python, headers, fusion.headers.name, variable)

    def watched_launch(inputs: Any, addresses: list[int], device: int) -> Any:
        with on_call(fusion, module(), inputs) as outputs:
            outputs.extend(launch(inputs, addresses, device))
        return outputs

    fusion.launch = watched_launch
