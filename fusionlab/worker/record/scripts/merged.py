"""Reporting a script's calls of the modules that `merge` has written."""

import sys
from pathlib import Path
from typing import Any

from fusionlab.results.merged import Module
from fusionlab.worker.execution import lazy
from fusionlab.worker.record import user_file
from fusionlab.worker.record.naming import Name

_EVENT = "fusionlab.merged"  # a module raises it as it is imported


def watch() -> None:
    sys.addaudithook(
        lambda event, arguments: _report_calls(*arguments) if event == _EVENT else None
    )


def _report_calls(fusion: Any) -> None:
    """Report the calls that pass its guards. The others reach nvFuser, and are reported there."""
    launch = fusion.launch
    fd: Any = None
    module: Module | None = None

    def reported_launch(inputs: Any, addresses: list[int], device: int) -> Any:
        nonlocal fd, module
        if fd is None:
            fd = fusion.define()
            fd._fusionlab_name = Name(fusion.name, user_file.current_line())
            fd._is_executed = True
            files = Path(launch.__code__.co_filename), fusion.headers
            python, headers = (each.read_text(encoding="utf-8") for each in files)
            module = Module(python, headers, fusion.headers.name)
        program = fd._program_of_call(inputs, fusion.nvfuser_options)
        number = fd._report_call(program, [], inputs, module)
        fd._script_state.last_fusion = number
        with lazy.updating([inputs[position] for position in program.updates.values()]):
            return launch(inputs, addresses, device)

    fusion.launch = reported_launch
