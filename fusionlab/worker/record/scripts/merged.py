"""Reporting a script's calls of the modules that `merge` has written."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from fusionlab.results.merged import Module
from fusionlab.worker.execution import lazy
from fusionlab.worker.record import user_file
from fusionlab.worker.record.naming import Name, Naming


@contextlib.contextmanager
def reported(fusion: Any, module: Module, inputs: Sequence[Any]) -> Iterator[list[Any]]:
    fd = _definition(fusion)
    program = fd._program_of_call(inputs, fusion.nvfuser_options)
    fd._script_state.last_fusion = fd._report_call(program, [], inputs, module)
    with lazy.updating([inputs[position] for position in program.updates.values()]):
        yield []


@cache
def _definition(fusion: Any) -> Any:
    fd = fusion.define()
    fd._fusionlab_naming = Naming(Name(fusion.name, user_file.current_line()))
    fd._is_executed = True
    return fd
