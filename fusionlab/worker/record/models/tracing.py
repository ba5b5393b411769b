"""Running a @torch_case under Thunder: to record its regions, and then to watch a steady call."""

import contextlib
import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import torch

from fusionlab.errors import FusionError
from fusionlab.ir.places import Place
from fusionlab.ir.program import Program, definition_key
from fusionlab.jobs import ModelEvent, TraceModel
from fusionlab.merging.transform import key_of
from fusionlab.results.answers import (
    BaselineOp,
    BaselineRun,
    NotTraced,
    TracedDirection,
    TracedModel,
    TracedRegion,
    TracingBegins,
)
from fusionlab.results.merged import Module
from fusionlab.results.result import DIRECTIONS, FORWARD, THUNDER_JIT, RegionEnd, Tracing
from fusionlab.worker.execution import lazy
from fusionlab.worker.execution.patches import hide_from_dynamo
from fusionlab.worker.gpu import device, timing
from fusionlab.worker.nvfuser.loading import load_frontend
from fusionlab.worker.nvfuser.replay import infer_types
from fusionlab.worker.pytorch import calls, inductor
from fusionlab.worker.pytorch.calls import Call
from fusionlab.worker.record import merged, saving
from fusionlab.worker.record.models import compiling, places, traces
from fusionlab.worker.record.models.step_log import StepLog, Watched
from fusionlab.worker.record.models.torch_case import Model
from fusionlab.worker.record.recorder import Recorder
from fusionlab.worker.record.scripts.call_log import call_key
from fusionlab.worker.values import reference

_MAX_CALLS_TO_SETTLE = 4  # an optimizer's second step is compiled anew, as it has a state by then
_OBJECTS_PER_COLLECTION = 500_000  # tracing makes millions, and most of them stay
_SWITCH_SECONDS = 1e-4  # for each exception, Thunder's interpreter spins until a new thread has run
_NEVER_STEADY = (
    "each of its calls compiles again, as when a Python number or a size changes between calls. "
    "Keep that number in a tensor"
)
_NO_CUPTI = (
    "CUPTI gave no records ({}), so the work outside nvFuser is not listed, and only generated "
    "kernels are counted. The time is of all the work, with the gaps between launches."
)
_UNSEEN = (BaselineOp("work that CUPTI did not show", 0, 0, 0),)  # its time is unknown, not 0
_NOT_HELD = "The stream could not be held for a whole call, so the time includes the host's."


@dataclass
class RegionLog:
    send: Callable[[ModelEvent], None]
    save_inputs_in: str | None
    steps: StepLog = field(default_factory=StepLog)
    keys: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))  # Thunder's
    is_executing: bool = False  # so that an error is nvFuser's
    failed: set[int] = field(default_factory=set)  # the regions that nvFuser raised on
    _known: dict[Hashable, tuple[int, Any]] = field(default_factory=dict)

    def add(
        self, fd: Recorder, program: Program, given: Sequence[Any], module: Module | None
    ) -> tuple[int, Any]:
        """Send a region if it is new. Return its number, and the real definition of its first."""
        direction = self.steps.direction
        key = (direction, definition_key(program), call_key(program), module and module.variable)
        if key not in self._known:
            recording = saving.save(fd._recording(program), given, self.save_inputs_in)
            self.send(TracedRegion(direction, len(self._known), recording, module))
            self._known[key] = len(self._known), fd._recorded.real.fd
        return self._known[key]

    @property
    def is_empty(self) -> bool:
        return not self._known


@dataclass(frozen=True)
class _Call:
    number: int  # of its region
    real: Any  # the definition that executes it
    program: Program
    end: RegionEnd | None


class RegionDefinition(Recorder):
    """The `FusionDefinition` that Thunder gets, which records each distinct region."""

    log: ClassVar[RegionLog]  # set before Thunder is imported

    def execute(self, inputs: Sequence[Any], **options: Any) -> Any:
        self.log.is_executing = True
        with self._logged(inputs, options) as (call, outputs):
            if call.number not in self.log.failed:
                try:
                    outputs.extend(load_frontend().execute(call.real, list(inputs), call.program))
                except RuntimeError:
                    if reference.unsupported(call.program):
                        raise
                    self.log.failed.add(call.number)
            if call.number in self.log.failed:  # its own result has the error; the model goes on
                outputs.extend(reference.execute(infer_types(call.program), inputs))
        self.log.is_executing = False
        return outputs

    @contextlib.contextmanager
    def _logged(
        self, inputs: Sequence[Any], options: dict[str, Any], module: Module | None = None
    ) -> Iterator[tuple[_Call, list[Any]]]:
        """Note a call of this region. The block makes it, and puts its outputs in the list."""
        steps, known = self.log.steps, vars(self).setdefault("_calls", {})
        key = (module is None, *((x.shape, x.stride()) for x in inputs if torch.is_tensor(x)))
        if key not in known:
            with steps.at(steps.next_position()):
                known[key] = self._first_call(inputs, options, module)
        call = known[key]
        updated = [inputs[position] for position in call.program.updates.values()]
        with (
            steps.region(call.number, call.end, inputs, updated) as outputs,
            lazy.updating(updated),
        ):
            yield call, outputs

    def _first_call(
        self, inputs: Sequence[Any], options: dict[str, Any], module: Module | None
    ) -> _Call:
        program, end = self._program_of_call(inputs, options), None
        if running := traces.running(places.running()):
            trace, region = running
            program, end = program.with_saved(trace.only_saved(region)), trace.end_of(region)
        number, real = self.log.add(self, program, inputs, module)
        if running:
            self.log.keys[number].add(key_of(region))
        return _Call(number, real, program, end)

    def _current_place(self) -> Place:
        return traces.current_place() or Place()


@contextlib.contextmanager
def _merged_region(fusion: Any, module: Module, inputs: Sequence[Any]) -> Iterator[list[Any]]:
    """Note a call of a merged module as a region. Thunder's own definition has its ops' places."""
    running = traces.running(places.running())
    if running and running[1].sym.is_fusion:
        (wrapper,) = running[1]._call_ctx.values()
        fd = wrapper.get_fd(wrapper.to_descriptors(inputs))
    else:
        fd = fusion._definition
    with fd._logged(inputs, fusion.nvfuser_options, module) as (_, outputs):
        yield outputs


def run(job: TraceModel, send: Callable[[ModelEvent], None]) -> TracedModel | NotTraced:
    log = RegionDefinition.log = RegionLog(send, job.save_inputs_in)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.setswitchinterval(_SWITCH_SECONDS)
    merged.watch(_merged_region)
    model = Model(job, RegionDefinition)
    hide_from_dynamo(RegionDefinition.execute, inductor.UncompiledKernel.run)
    with inductor.usable():  # Thunder gives it some ops, such as cross entropy
        if job.avoids_triton:
            inductor.replace_by_eager()
        inductor.UncompiledKernel.on_launch = log.steps.on_triton
        if isinstance(call := _first_call(model, job.tracer, log), NotTraced):
            return call
        passes, no_cupti = _steady_passes(call, log.steps), log.steps.no_cupti
        spans = calls.spans(call) if no_cupti else {}
    notes = compiling.notes()
    if not all(each.held for each in spans.values()):
        notes += (_NOT_HELD,)
    step_span = spans.pop(FORWARD, None) if call.is_step else None
    names = [name for name in DIRECTIONS if name in passes[0]] or [FORWARD]
    directions = [
        _direction(name, [each.get(name, Watched()) for each in passes]) for name in names
    ]
    if no_cupti:
        directions = [
            replace(d, outside=BaselineRun(_UNSEEN, spans.get(d.name))) for d in directions
        ]
        notes += (_NO_CUPTI.format(no_cupti),)
    tracer = compiling.tracer_of(call.function) or THUNDER_JIT
    return TracedModel(
        Tracing(tracer, None, len(compiling.graphs) or 1, tuple(compiling.graph_breaks)),
        model.is_step,
        tuple(directions),
        {number: tuple(sorted(keys)) for number, keys in log.keys.items()},
        notes,
        step_span,
    )


def _first_call(model: Model, tracer: str | None, log: RegionLog) -> Call | NotTraced:
    call, was_step = model.compiled(tracer), model.is_step
    tracer = compiling.tracer_of(call.function) or THUNDER_JIT
    log.send(TracingBegins(tracer))
    try:
        for log.steps.pass_name, work in call.directions():
            work()
        return call
    except Exception as error:
        if isinstance(error, FusionError) or log.is_executing:
            raise
        failure = error
    if tracer == THUNDER_JIT and log.is_empty:
        return NotTraced(compiling.first_line(failure))
    model.run_plain()
    if model.is_step != was_step:
        return _first_call(model, tracer, log)
    raise compiling.thunders_error(failure, tracer)


def _steady_passes(call: Call, steps: StepLog) -> list[dict[str, Watched]]:
    """Watch calls in which nothing is compiled: one, or several where time is measured."""
    is_timed = device.abilities.measures_time
    flush = timing.l2_flusher() if is_timed else lambda: None
    passes: list[dict[str, Watched]] = []
    unsteady = 0
    while len(passes) < (timing.WATCHED_PASSES if is_timed else 1):
        compiles, watched = compiling.count(), defaultdict[str, Watched](Watched)
        for steps.pass_name, work in call.directions():
            flush()
            steps.watch_pass(work, watched)
        passes = [*passes, watched] if compiling.count() == compiles else []
        if (unsteady := unsteady + (not passes)) > _MAX_CALLS_TO_SETTLE:
            raise FusionError(_NEVER_STEADY)
    return passes


def _direction(name: str, passes: Sequence[Watched]) -> TracedDirection:
    outside = BaselineRun(tuple(passes[0].outside), None)
    if device.abilities.measures_time:
        totals = [each.us for each in passes if each.us is not None]
        outside = calls.measured([each.outside for each in passes], totals)
    return TracedDirection(name, tuple(passes[0].regions), outside)
