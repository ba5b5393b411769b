"""Running a script, then its tests or bare definitions if it executes nothing by itself."""

import contextlib
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fusionlab.errors import FusionError
from fusionlab.model.answers import Executing, Failure, ScriptEnd, ScriptFusion
from fusionlab.model.jobs import InputSizes, RunScript
from fusionlab.worker import failures
from fusionlab.worker.compat import shims
from fusionlab.worker.gpu import device
from fusionlab.worker.record import entry_points, inputs, user_file
from fusionlab.worker.record.call_log import CallLog
from fusionlab.worker.record.declared_inputs import declared_inputs, for_symbolic_inputs
from fusionlab.worker.record.script_definition import FusionDefinition, ScriptState, is_reported


@dataclass(frozen=True)
class _Stop:
    failure: Failure
    is_scripts_fault: bool


def run(job: RunScript, send: Callable[[ScriptFusion | Executing], None]) -> ScriptEnd:
    """Run a script, and send each distinct fusion before it is executed."""
    script = FusionDefinition._script_state = ScriptState(job, CallLog(send))
    module = user_file.prepare(job.file, job.source, "__main__", shims.install(FusionDefinition))
    stop = _attempt(partial(user_file.run, module, job.source))
    tests = [] if script.log.calls else entry_points.tests(module)
    # unittest.main() stops the script, as its tests lack the harness of nvFuser's suite.
    if tests and (stop is None or "unittest.main(" in job.source):
        stop = _run_tests([test for test in tests if entry_points.can_call(test)])
    if not script.log.calls and (stop is None or script.definitions):
        try:
            _report_definitions(script, module)
        except FusionError as error:
            stop = stop or _stop(error, read_uncomputed=False)
    return ScriptEnd(
        calls=tuple(script.log.calls),
        stop=stop.failure if stop else None,
        failed=stop is not None and stop.is_scripts_fault,
        read_values=bool(device.uncomputed_reads()),
        uncalled=tuple(test.__name__ for test in tests if not entry_points.can_call(test)),
    )


def _attempt(code: Callable[[], Any]) -> _Stop | None:
    """Run some of the user's code, and return why it stopped early, if it did."""
    reads = device.uncomputed_reads()
    try:
        code()
    except BaseException as error:
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        return None if is_clean_exit else _stop(error, device.uncomputed_reads() > reads)
    return None


def _stop(error: BaseException, read_uncomputed: bool) -> _Stop:
    failure = failures.describe(error, user_file.path)
    if is_reported(error):
        return _Stop(replace(failure, message="the fusion there failed", details=None), False)
    return _Stop(failure, isinstance(error, FusionError) or not read_uncomputed)


def _run_tests(tests: list[entry_points.Function]) -> _Stop | None:
    """Call every test, and return the first stop that is the script's fault, or else the first."""
    attempts = [_attempt(partial(entry_points.call, test, FusionDefinition)) for test in tests]
    stops = [stop for stop in attempts if stop]
    own_faults = [stop for stop in stops if stop.is_scripts_fault]
    return next(iter(own_faults or stops), None)


def _report_definitions(script: ScriptState, module: types.ModuleType) -> None:
    """Report the fusions that are defined but never executed, on inputs that are made for them."""
    if not script.definitions:
        for function in entry_points.definitions(module):
            try:
                with FusionDefinition() as fd:
                    function(fd)
            except RuntimeError as error:
                if not is_reported(error):
                    raise
    complete = [fd for fd in script.definitions if fd._recorded.outputs]
    errors = []
    for fd in complete:
        sizes = script.job.input_sizes
        if len(complete) > 1:
            sizes = for_symbolic_inputs(fd._program_without_inputs(), sizes)
        try:
            _report_definition(fd, sizes, vars(module).get("inputs"))
        except FusionError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _report_definition(fd: FusionDefinition, sizes: InputSizes, scripts_inputs: Any) -> None:
    if not sizes and isinstance(scripts_inputs, list | tuple):
        with contextlib.suppress(FusionError):
            note = "It is never executed; its `inputs` were used."
            fd._report_call(fd._program(scripts_inputs), [note])
            return
    program = fd._program_without_inputs()
    program = replace(program, inputs=declared_inputs(program, sizes))
    inputs.require_match(program)
    source = "its declared shapes and --input" if sizes else "its declared shapes"
    fd._report_call(program, [f"It is never executed, so inputs were made from {source}."])
