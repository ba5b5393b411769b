"""Running a @torch_case under thunder.jit: once to record its regions, and once to see the rest."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from fusionlab.errors import FusionError
from fusionlab.ir.program import Program, definition_key
from fusionlab.jobs import Directions, TraceModel
from fusionlab.results.answers import TracedDirection, TracedRegion
from fusionlab.worker import failures
from fusionlab.worker.execution import lazy
from fusionlab.worker.nvfuser.loading import load_frontend
from fusionlab.worker.pytorch import calls, inductor
from fusionlab.worker.pytorch.aten_log import AtenLog
from fusionlab.worker.pytorch.calls import Call
from fusionlab.worker.record import case_file, saving, user_file
from fusionlab.worker.record.models import torch_case, traces
from fusionlab.worker.record.recorder import Recorder
from fusionlab.worker.record.scripts.call_log import call_key


@dataclass
class RegionLog:
    send: Callable[[TracedRegion], None]
    save_inputs_in: str | None
    aten_log: AtenLog
    direction: str = ""
    calls: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    _known: dict[Hashable, tuple[int, Any]] = field(default_factory=dict)

    def add(self, fd: Recorder, program: Program, given: Sequence[Any]) -> Any:
        """Count a region, and send it if it is new. Return the real definition of its first."""
        key = (self.direction, definition_key(program), call_key(program))
        calls = self.calls[self.direction]
        if key not in self._known:
            number = len(set(calls))
            recording = saving.save(fd._recording(program), given, self.save_inputs_in)
            self.send(TracedRegion(self.direction, number, recording))
            self._known[key] = number, fd._recorded.real.fd
        number, real = self._known[key]
        calls.append(number)
        return real


class RegionDefinition(Recorder):
    """The `FusionDefinition` that Thunder gets, which records each distinct region."""

    log: ClassVar[RegionLog]  # set before Thunder is imported
    _first_call: tuple[Any, Program] | None = None

    def execute(self, inputs: Sequence[Any], **options: Any) -> Any:
        with self.log.aten_log.left_out():
            if self._first_call is None:
                program = self._program_of_call(inputs, options)
                self._first_call = self.log.add(self, program, inputs), program
            real, program = self._first_call
            with lazy.updating([inputs[position] for position in program.updates.values()]):
                return load_frontend().execute(real, list(inputs), program)

    def _current_line(self) -> int | None:
        return traces.current_line()


def run(job: TraceModel, send: Callable[[TracedRegion], None]) -> Directions:
    line_of: dict[tuple[str, str], int | None] = {}
    aten_log = AtenLog(lambda: line_of.get(traces.running_statement()))
    log = RegionDefinition.log = RegionLog(send, job.save_inputs_in, aten_log)
    with traces.watching_modules():
        case = case_file.load_cases(job, RegionDefinition)[job.case.index]
        plain = torch_case.call_of(case, job.case)
    lazy.require_launches()
    call = replace(plain, function=_jitted(plain.function))
    with inductor.usable():  # Thunder gives it some ops, such as cross entropy
        if job.avoids_triton:
            inductor.replace_by_eager()
        try:
            planned = calls.first_pass(call, lambda name: setattr(log, "direction", name))
        except Exception as error:
            if log.calls or isinstance(error, FusionError):
                raise
            raise _not_traced(error, plain) from None
        if job.avoids_triton:
            return ()
        last = traces.last(call.function)
        line_of |= traces.lines_by_result(last)
        watched = calls.watch(call, planned, aten_log)
    directions = []
    for name, outside in watched.items():
        numbers = tuple(log.calls[name])
        ends = tuple(traces.region_ends(call.function, last[name])) if name in last else ()
        ends = ends if len(ends) == len(numbers) else (None,) * len(numbers)
        directions.append(TracedDirection(name, numbers, ends, outside))
    return tuple(directions)


def _jitted(function: Any) -> Any:
    import thunder

    if thunder.nvfuser_executor is None:
        raise FusionError(f"Thunder {thunder.__version__} does not take this nvFuser")
    with contextlib.suppress(ImportError, AttributeError):  # a user's own Thunder may differ
        traces.keep_lines()
    return function if torch_case.is_jitted(function) else thunder.jit(function)


def _not_traced(error: Exception, plain: Call) -> Exception:
    """Return the error of plain PyTorch if that fails too, and else one that blames Thunder."""
    failure = failures.describe(error, user_file.path)
    try:
        next(torch_case.without_thunder(plain).directions())[1]()
    except Exception as own_error:
        return own_error
    cause = failure.message.partition("\n")[0]
    return FusionError(f"Thunder cannot trace this: {cause}", failure.line)
