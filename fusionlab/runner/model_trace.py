"""Tracing a @torch_case: with thunder.jit or else with thunderfx, and with Triton or without."""

import contextlib
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, fields, replace
from typing import Any

from fusionlab.errors import NO_TRITON
from fusionlab.formatting import pluralize
from fusionlab.jobs import JobFailed, ModelJob, TraceModel
from fusionlab.results.answers import Failure, NotTraced, TracedModel, TracedRegion, TracingBegins
from fusionlab.results.result import THUNDER_JIT, THUNDERFX
from fusionlab.targets.target import Target

_QUICK_JIT_SECONDS = 1
_READS_TRITONS = (
    "It reads values that Inductor's kernels compute, and a virtual GPU cannot run those. So "
    "Inductor's parts ran op by op, and count more kernels and time than they would on a GPU."
)


@dataclass
class Trace:
    regions: list[TracedRegion] = field(default_factory=list)
    model: TracedModel | None = None
    failure: Failure | None = None  # the regions before it are still there
    tracer: str | None = None
    jit_error: str | None = None


def trace(job: TraceModel, target: Target) -> Trace:
    """Run a model under Thunder, and again without Triton if its kernels' values are needed."""
    traced = _with_either_tracer(job, target)
    jit_error, notes = traced.jit_error, tuple[str, ...]()
    without_triton = replace(job, tracer=traced.tracer, avoids_triton=True, shows_output=False)
    has_stand_ins = any(each.recording.has_stand_ins for each in traced.regions)
    if traced.failure and NO_TRITON in traced.failure.message:
        traced, notes = _stream(without_triton, target), (_READS_TRITONS,)
    elif traced.model and has_stand_ins and not target.abilities.has_budget:
        again = _stream(without_triton, target)
        for index, (old, new) in enumerate(zip(traced.regions, again.regions, strict=False)):
            if old.recording.program.ops == new.recording.program.ops:
                traced.regions[index] = new
    if model := traced.model:
        tracing = replace(model.tracing, jit_error=jit_error)
        traced.model = replace(model, tracing=tracing, notes=model.notes + notes)
    return _numbered(traced)


def job_fields(job: ModelJob[Any], model: TracedModel) -> dict[str, Any]:
    """Return the fields of another job on a model that has been traced."""
    own = {each.name: getattr(job, each.name) for each in fields(ModelJob)}
    return own | {"tracer": model.tracing.tracer, "is_step": model.is_step, "shows_output": False}


def _with_either_tracer(job: TraceModel, target: Target) -> Trace:
    """Try thunder.jit first. It may take minutes to fail, so an idle core starts on thunderfx."""
    with_fx, early = replace(job, tracer=THUNDERFX, shows_output=False), Future[Trace]()
    has_traced = threading.Event()

    def start_early() -> None:
        if has_traced.wait(_QUICK_JIT_SECONDS) or not target.has_room_for_a_job():
            return
        if early.set_running_or_notify_cancel():
            try:
                early.set_result(_stream(with_fx, target, lambda event: has_traced.is_set()))
            except BaseException as error:
                early.set_exception(error)

    def on_event(event: object) -> bool:
        if event == TracingBegins(THUNDER_JIT):
            threading.Thread(target=start_early, daemon=True).start()
        elif not isinstance(event, NotTraced):
            has_traced.set()
        return False

    traced = _stream(job, target, on_event)
    if traced.jit_error is None:
        has_traced.set()
        return traced
    second = _stream(with_fx, target) if early.cancel() else early.result()
    return replace(second, jit_error=traced.jit_error)


def _stream(
    job: TraceModel, target: Target, stops_at: Callable[[object], bool] = lambda event: False
) -> Trace:
    traced, status = Trace(), target.shared.listener.status
    try:
        with contextlib.closing(target.stream(job)) as replies:
            for reply in replies:
                if stops_at(reply):
                    break
                match reply:
                    case TracingBegins(tracer):
                        traced.tracer = tracer
                        status(f"tracing with {tracer}")
                    case TracedRegion():
                        traced.regions.append(reply)
                        status(f"{traced.tracer} gave {pluralize(len(traced.regions), 'region')}")
                    case NotTraced():
                        traced.jit_error = reply.error
                    case _:
                        traced.model = reply
    except JobFailed as error:
        traced.failure = replace(error.failure, program=None)
    return traced


def _numbered(traced: Trace) -> Trace:
    """Number the regions within each direction, without those that only a first call ran."""
    model, regions = traced.model, traced.regions
    if model:
        steady = dict.fromkeys(call.number for each in model.directions for call in each.calls)
        regions = [regions[number] for number in steady]
    counts: Counter[str] = Counter()
    new = {}
    for region in regions:
        new[region.number] = counts[region.direction]
        counts[region.direction] += 1
    if model:
        directions = (
            replace(each, calls=tuple(replace(c, number=new[c.number]) for c in each.calls))
            for each in model.directions
        )
        model = replace(model, directions=tuple(directions))
    keys = traced.model.keys if traced.model else {}
    regions = [replace(r, number=new[r.number], keys=keys.get(r.number, ())) for r in regions]
    return Trace(regions, model, traced.failure)
