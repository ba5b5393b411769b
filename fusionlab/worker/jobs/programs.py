"""The jobs that ask one thing about a program, and compile little or nothing."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fusionlab.dumps import reasons
from fusionlab.dumps.ir import parse_fusion
from fusionlab.ir import dtypes
from fusionlab.ir.program import Program, TensorInput, Value
from fusionlab.jobs import (
    AskSchedulers,
    CountSegments,
    InferTypes,
    ReadParameters,
    ReadValues,
    TryProgram,
)
from fusionlab.results.answers import Parameter, SchedulerParameters
from fusionlab.results.result import Reason
from fusionlab.transforms.extract import without_last_views
from fusionlab.worker.fork import handles
from fusionlab.worker.gpu.tensors import make_inputs, whole_storage
from fusionlab.worker.nvfuser.capture import capture_output
from fusionlab.worker.nvfuser.loading import load_frontend
from fusionlab.worker.nvfuser.options import set_options
from fusionlab.worker.nvfuser.replay import Replay

_WITHOUT_KERNEL = ("none", "no_op", "expr_eval")  # schedulers
_MAX_WHOLE = 4096
_SAMPLE = 61  # a prime, so that it seldom repeats in step with a row


@handles(InferTypes)
def infer_types(job: InferTypes) -> tuple[Value, ...]:
    return Replay(job.program).describe().program.values


@handles(TryProgram)
def try_program(job: TryProgram) -> None:
    set_options(job.program, disable=["parallel_compile"])
    replay = Replay(job.program)
    if job.compile:
        execute = replay.executor()
        execute()
    else:
        replay.segment()


@handles(CountSegments)
def count_segments(job: CountSegments) -> int:
    set_options(job.program, ["segmented_fusion"])
    replay = Replay(job.program)

    def segment() -> None:
        with contextlib.suppress(RuntimeError):  # this dump may assert, after its list of groups
            replay.segment()

    printed = capture_output().run(segment).printed
    groups = printed.partition("groups:")[2].partition("edges:")[0]
    return groups.count("{")


@handles(AskSchedulers)
def ask_schedulers(job: AskSchedulers) -> Reason | None:
    """Ask about a program, and again without its last views if nvFuser cuts those off first."""
    set_options(job.program, ["segmenter_logging"])
    reason = _ask(job.program)
    if reason is None or reason.source != "hint":
        return reason
    without_views = _ask(without_last_views(job.program))
    if without_views and without_views.source == "asked":
        return without_views
    return replace(reason, source="asked")


def _ask(program: Program) -> Reason | None:
    """Segment a program, and return the verdict on the segmenter's first attempt."""
    try:
        replay = Replay(program)
        kinds = {expr.kind for expr in parse_fusion(replay.describe().ir).exprs}
    except RuntimeError:
        return None

    def segment() -> None:
        with contextlib.suppress(RuntimeError):  # the verdict is printed before any error
            replay.segment()

    first = next(iter(reasons.attempts(capture_output().run(segment).printed)), None)
    if first is None:
        return None
    if not first.is_whole:
        is_users = any(op.name == "segment_set" for op in program.ops)
        whose = "your `segment_set`" if is_users else "a `segment_set` that nvFuser itself adds"
        return Reason("hint", f"{whose} cuts them again", first.text.strip())
    if first.accepted:
        return Reason(
            "accepted",
            f"nvFuser takes them as one `{first.accepted}` segment",
            f"Accepted as: {first.accepted}",
        )
    refusal = reasons.refusal(first, kinds)
    return replace(refusal, source="asked") if refusal else None


@handles(ReadParameters)
def read_parameters(job: ReadParameters) -> SchedulerParameters:
    set_options(job.program)
    frontend = load_frontend()
    kinds = {
        name: kind
        for name, kind in frontend.module.SchedulerType.__members__.items()
        if name not in _WITHOUT_KERNEL
    }
    if job.scheduler not in kinds:
        return SchedulerParameters(tuple(kinds))
    fd = frontend.define(job.program).fd
    question = fd.fusion, kinds[job.scheduler], make_inputs(job.program)
    with frontend.scheduling(fd):
        accepts, log = fd.sched.can_schedule(*question)
        if not accepts:
            why = " ".join(log.partition("because")[2].split()).strip(" :")
            return SchedulerParameters(tuple(kinds), refusal=why or "it gives no reason")
        chosen = fd.sched.compute_heuristics(*question)
        fd.sched.schedule(*question)  # it may fail on what it has accepted
    return SchedulerParameters(tuple(kinds), dict(_parameters(chosen)))


def _parameters(holder: Any, prefix: str = "") -> Iterator[tuple[str, Parameter]]:
    """Yield the numbers, flags and enums that can be set on an object, and on those within it."""
    for name in dir(holder):
        member = getattr(type(holder), name, None)
        if not (isinstance(member, property) and member.fset):
            continue
        try:
            value = getattr(holder, name)
        except TypeError:  # its type has no binding
            continue
        kind, path = type(value), prefix + name
        shown = name if prefix in ("lparams.", "cparams.") else path
        if hasattr(kind, "__members__"):
            yield shown, Parameter(path, value.name, kind.__name__, tuple(kind.__members__))
        elif prefix == "lparams." and _is_unset(holder, name):
            yield shown, Parameter(path, "unset")
        elif isinstance(value, int):
            yield shown, Parameter(path, value)
        elif kind.__module__.startswith("nvfuser"):
            yield from _parameters(value, f"{path}.")


def _is_unset(launch: Any, name: str) -> bool:
    """Whether a launch's size is left to the kernel. Its getter then gives 1, and its text -1."""
    return f"{'Block' if name[0] == 'b' else 'Grid'}Dim.{name[-1]} = -1" in repr(launch)


@handles(ReadValues)
def read_values(job: ReadValues) -> tuple[tuple[Any, ...] | None, ...]:
    given = zip(job.program.inputs, make_inputs(job.program, "cpu"), strict=True)
    return tuple(_values(job.program, recorded, tensor) for recorded, tensor in given)


def _values(program: Program, recorded: Any, tensor: Any) -> tuple[Any, ...] | None:
    if not isinstance(recorded, TensorInput) or recorded.dtype.startswith("float4"):
        return None
    storage = whole_storage(program, recorded, tensor)
    if len(storage) <= _MAX_WHOLE:
        return tuple(storage.tolist())
    has_order = recorded.dtype in (*dtypes.FLOATING, "int32", "int64")
    extremes = [storage.min().item(), storage.max().item()] if has_order else []
    return (*extremes, *storage[: _SAMPLE - len(extremes)].tolist())
