"""Running a script and its tests, and its other functions if it executes nothing by itself."""

import contextlib
import inspect
import sys
import types
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from fusionlab.errors import FusionError
from fusionlab.formatting import format_ranges
from fusionlab.jobs import InputSizes, RunScript, ScriptEvent
from fusionlab.results.answers import ScriptEnd
from fusionlab.sources.blocks import EXECUTE_METHODS, Block, find_tests
from fusionlab.worker.compat import proxies, shims
from fusionlab.worker.execution import lazy
from fusionlab.worker.gpu import device
from fusionlab.worker.pytorch import inductor
from fusionlab.worker.record import user_file
from fusionlab.worker.record.declared_inputs import (
    declared_inputs,
    for_symbolic_inputs,
    require_match,
)
from fusionlab.worker.record.merged import watch as watch_merged
from fusionlab.worker.record.schedules import log
from fusionlab.worker.record.scripts import harness, merged, profiling
from fusionlab.worker.record.scripts.call_log import CallLog
from fusionlab.worker.record.scripts.definition import FusionDefinition, OldFusionDefinition
from fusionlab.worker.record.scripts.manual import KernelExecutor
from fusionlab.worker.record.scripts.state import (
    ScriptState,
    Stop,
    Unseen,
    attempt,
    is_reported,
    stop_for,
)

_TIMES = "calls `do_bench`, which returned NaN, as a virtual GPU measures no time"
_PROFILES = "reads GPU times, which are not real, as a virtual GPU measures no time"
_COMPILES = "uses torch.compile, whose graphs ran op by op, as a virtual GPU runs no Triton kernel"

Function = Callable[..., Any]


def run(job: RunScript, send: Callable[[ScriptEvent], None]) -> ScriptEnd:
    """Run a script, and send each distinct fusion before it is executed."""
    script = FusionDefinition._script_state = ScriptState(job, CallLog(send))
    log.watch()
    shims.install(FusionDefinition, OldFusionDefinition, KernelExecutor=KernelExecutor)
    module = user_file.prepare(job.file, job.source, "__main__")
    sys.argv += job.arguments
    harness.supply_modules()
    if not device.abilities.measures_time:
        inductor.replace_by_eager(lambda: script.tell(_COMPILES))
        if "do_bench" in job.source:  # importing Triton takes time
            inductor.replace_do_bench(lambda: script.tell(_TIMES))
        profiling.hide_times(lambda: script.tell(_PROFILES))
    if lazy.current:  # so that it is told even if the script catches it
        lazy.current.on_refusal = lambda error: proxies.refused.add(str(error))
    unseen = Unseen(script)
    unseen.watch()
    watch_merged(merged.reported)
    stop, tested = _run_with_tests(script, module)
    # Its functions may be meant for a child process, which gives them other arguments.
    if not (script.log.calls or unseen.has_child or script.unpicked) and (
        stop is None or "unittest.main(" in job.source
    ):
        _call_entry_points(script, module, tested)
    if not (script.log.calls or script.unpicked) and (stop is None or script.definitions):
        try:
            _report_definitions(script, module)
        except FusionError as error:
            refusal = stop_for(error)
            stop = stop or refusal
    elif stop is None:
        _tell_unexecuted(script)
    for message in sorted(proxies.refused):
        script.tell(f"went on after a refusal: {message.rstrip('.')}", is_failure=True)
    if stop:
        script.note_assertion(stop)
    if shims.FusionCache.uses_disk:
        script.tell("saves or loads nvFuser's cache, which was skipped")
    return ScriptEnd(
        calls=tuple(script.log.calls),
        first_calls=tuple(script.log.first_calls),
        stop=stop.failure if stop else None,
        failed=stop is not None and stop.is_scripts_fault,
        uncalled=tuple(dict.fromkeys(script.uncalled)),
        assertions=tuple(script.assertions),
        unpicked=tuple(script.unpicked),
    )


def _run_with_tests(
    script: ScriptState, module: types.ModuleType
) -> tuple[Stop | None, frozenset[str]]:
    """Run the script. Return why it stopped, and the names that were left to pytest."""
    job, stop = script.job, None

    def load() -> None:
        nonlocal stop
        stop = attempt(partial(_run_module, module, job.source))

    if job.pytest_folder:
        sys.path.append(job.pytest_folder)
    tests = find_tests(job.file, job.source)
    if not (job.pytest_folder and tests.uncalled):
        load()
        return stop, frozenset()
    from fusionlab.worker.record.scripts import pytest_session  # it imports pytest

    pytest_session.run(script, tests, module, load)
    return stop, tests.uncalled


def _run_module(module: types.ModuleType, source: str) -> None:
    """Run a script with the names that it lacks. A function's body gets an open definition."""
    code = Block({1: source})
    vars(module).update(harness.supply_names(code.names.reads - code.names.writes))
    with contextlib.ExitStack() as stack:
        for name in code.undefined_definitions:
            fd = vars(module)[name] = stack.enter_context(FusionDefinition())
            fd._ends_on_execute = True
        user_file.run(module, source)


def _call_entry_points(
    script: ScriptState, module: types.ModuleType, tested: frozenset[str]
) -> None:
    """Call the functions that lead to an execution, and that nothing else calls."""
    for function in _entry_points(module):
        if function.__qualname__.partition(".")[0] in tested:
            continue
        arguments = dict.fromkeys(_required_parameters(function), harness.Harness())
        if not arguments.keys() <= set(harness.PARAMETERS):
            script.uncalled.append(function.__name__)
        elif stop := attempt(partial(function, **arguments)):
            script.tell_stop(function.__name__, stop)


def _tell_unexecuted(script: ScriptState) -> None:
    """Name the fusions that a script defines and never executes, where it executes others."""
    complete = [fd for fd in script.definitions if fd._recorded.outputs]
    if idle := [fd for fd in complete if not fd._is_executed]:
        executed = {fd._definition_key() for fd in complete if fd._is_executed}
        idle = [fd for fd in idle if fd._definition_key() not in executed]
    if lines := [fd._fusionlab_name.line for fd in idle if fd._fusionlab_name.line]:
        script.tell(f"never executes what it defines at {format_ranges('line', lines)}")


def _report_definitions(script: ScriptState, module: types.ModuleType) -> None:
    """Report the fusions that are defined but never executed, on inputs that are made for them."""
    if not script.definitions:
        for function in _definition_functions(module):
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
            fd._report_call(fd._program(scripts_inputs), [note], scripts_inputs)
            return
    program = fd._program_without_inputs()
    program = replace(program, inputs=declared_inputs(program, sizes))
    require_match(program)
    source = "its declared shapes and --input" if sizes else "its declared shapes"
    fd._report_call(program, [f"It is never executed, so inputs were made from {source}."])


def _entry_points(module: types.ModuleType) -> list[Function]:
    """Return the functions and test methods that lead to an execution, and that nothing calls."""
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    methods = [m for each in classes for name, m in vars(each).items() if name.startswith("test")]
    used = {
        each: _names_used(each) for each in filter(_is_users, [*vars(module).values(), *methods])
    }
    executing = {*EXECUTE_METHODS, "KernelExecutor"}
    while callers := {f.__name__ for f, names in used.items() if names & executing} - executing:
        executing |= callers
    helpers = {name for each, names in used.items() for name in names - {each.__name__}}
    return [
        each for each, names in used.items() if names & executing and each.__name__ not in helpers
    ]


def _definition_functions(module: types.ModuleType) -> list[Function]:
    """Return the functions that need only `fd`, and add outputs to it."""
    found = []
    for function in filter(_is_users, vars(module).values()):
        parameters = list(inspect.signature(function).parameters)
        takes_one = bool(parameters) and _required_parameters(function) in ([], parameters[:1])
        names = _code(function).co_names
        if takes_one and "add_output" in names and "FusionDefinition" not in names:
            found.append(function)
    return found


def _is_users(function: Any) -> bool:
    is_function = inspect.isfunction(function) and inspect.isfunction(inspect.unwrap(function))
    return is_function and _code(function).co_filename == user_file.path


def _code(function: Function) -> types.CodeType:
    return inspect.unwrap(function).__code__  # type: ignore[no-any-return]


def _names_used(function: Function) -> set[str]:
    """Return the globals and attributes that a function uses, in nested functions too."""
    names: set[str] = set()
    pending = [_code(function)]
    while pending:
        code = pending.pop()
        names.update(code.co_names)
        pending += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return names


def _required_parameters(function: Function) -> list[str]:
    return [
        each.name
        for each in inspect.signature(function).parameters.values()
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
