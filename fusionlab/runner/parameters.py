"""`--set`: running one segment alone, with other values of its scheduler's parameters."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from functools import cache, partial
from itertools import product
from math import prod
from typing import Any

from fusionlab import limits
from fusionlab.errors import UsageError
from fusionlab.formatting import join_with_and
from fusionlab.ir.program import Program
from fusionlab.ir.schedule import Schedule
from fusionlab.jobs import JobFailed, ReadParameters
from fusionlab.options import Request
from fusionlab.results.answers import Failure, Parameter, Recording, SchedulerParameters
from fusionlab.results.result import Result, program_of
from fusionlab.runner.variant import Fusion
from fusionlab.targets import recipes
from fusionlab.targets.target import Target
from fusionlab.transforms.extract import UnknownShape, extract_segments
from fusionlab.transforms.sizes import with_static_sizes

SCHEDULER = "scheduler"  # the name that picks another scheduler

Settings = dict[str, Any]


class SettingError(UsageError):
    """`--set` does not fit a variant."""


def require_possible(request: Request, targets: list[Target]) -> None:
    if request.segment is not None and not request.settings:
        raise UsageError("--segment says which segment --set works on: add --set NAME=V1,V2")
    if prod(len(values) for _, values in request.settings) > limits.SETTINGS:
        raise UsageError(f"--set gives more than the limit of {limits.SETTINGS} combinations")
    for toolchain in (each.machine.toolchain for each in targets if request.settings):
        if toolchain.module != "nvfuser_direct":
            raise UsageError(
                f"--set needs the module nvfuser_direct, and {toolchain.name} runs nvFuser "
                f"{toolchain.nvfuser} through the old one. Use --toolchain {recipes.DEFAULT}"
            )


def rows(fusion: Fusion, whole: Result, request: Request) -> list[Fusion]:
    """Return the unchanged segment, and then the segment with each combination of the values."""
    index = _segment(whole, request.segment)
    own = whole.segments[index].scheduler
    recording = _alone(fusion, whole, index)
    ask = cache(partial(_ask, recording.program, target=fusion.target))
    unchanged = replace(fusion.identity, params=whole.params | {"segment": index}, settings={})

    def row(settings: Settings) -> Fusion:
        scheduler = settings.get(SCHEDULER, own)
        found = ask(scheduler)
        if scheduler not in found.schedulers:
            names = ", ".join(found.schedulers)
            raise SettingError(f"--set: unknown scheduler {scheduler!r}; choose from {names}")
        record = partial(_refuse, f"the {scheduler} scheduler refuses it: {found.refusal}")
        if not found.refusal:
            schedule = _schedule(scheduler, found, settings)
            record = partial(replace, recording, schedule=schedule)
        identity = unchanged
        if settings:
            params = unchanged.params | settings
            identity = replace(unchanged, params=params, settings=settings, beside=unchanged.label)
        return Fusion(identity, fusion.target, fusion.plan, record=record)

    names = [name for name, _ in request.settings]
    combinations = product(*(values for _, values in request.settings))
    return [row({}), *(row(dict(zip(names, each, strict=True))) for each in combinations)]


def _segment(whole: Result, index: int | None) -> int:
    generated = [i for i, each in enumerate(whole.segments) if each.is_generated]
    if not generated:
        raise SettingError(f"--set: nvFuser generates no kernel for {whole.label}")
    if index in generated or (index is None and len(generated) == 1):
        return generated[0] if index is None else index
    choices = join_with_and([f"{i} ({whole.segments[i].scheduler})" for i in generated])
    problem = "--set needs --segment N" if index is None else f"--segment {index} has no kernel"
    raise SettingError(f"{problem}. The generated segments of {whole.label} are {choices}")


def _alone(fusion: Fusion, whole: Result, index: int) -> Recording:
    """Return the segment as a fusion that its own scheduler takes.

    nvFuser makes no reshape concrete on this path, so the sizes are fixed where they must be.
    """
    segment, recording = whole.segments[index], replace(fusion.record(), notes=())
    try:
        if len(whole.segments) > 1:
            program = program_of(whole)
            part = extract_segments(program, [segment], bool(program.symbolic_inputs))
            recording = Recording(part, has_stand_ins=True)
    except UnknownShape:
        raise SettingError(
            f"--set: the shape of an input of segment {index} is not known"
        ) from None
    why = ""
    for program in _with_sizes(recording.program):
        found = _ask(program, segment.scheduler, fusion.target)
        if segment.scheduler not in found.schedulers:
            why = f"nvFuser's Python cannot call its {segment.scheduler} scheduler"
        elif not (why := found.refusal):
            return replace(recording, program=program)
    raise SettingError(f"--set: segment {index} of {whole.label} cannot be scheduled alone: {why}")


def _with_sizes(program: Program) -> Iterator[Program]:
    yield program
    if static := with_static_sizes(program, range(len(program.values))):
        yield static


def _ask(program: Program, scheduler: str, target: Target) -> SchedulerParameters:
    try:
        return target.run(ReadParameters(program, scheduler))
    except JobFailed as error:
        return SchedulerParameters((scheduler,), refusal=error.failure.short_reason)


def _refuse(message: str) -> Recording:
    raise JobFailed(Failure("error", message))


def _schedule(scheduler: str, found: SchedulerParameters, settings: Settings) -> Schedule:
    kind = f"SchedulerType.{scheduler}"
    steps = [f"params = fd.sched.compute_heuristics(fd.fusion, {kind}, inputs)"]
    for name, value in settings.items():
        if name != SCHEDULER:
            parameter = _parameter(name, scheduler, found)
            steps.append(f"params.{parameter.path} = {_literal(name, value, parameter)}")
    steps.append(f"fd.sched.schedule(fd.fusion, {kind}, params)")
    return Schedule(tuple(steps), "fd.manual_execute(inputs, params)")


def _parameter(name: str, scheduler: str, found: SchedulerParameters) -> Parameter:
    known = found.parameters
    fitting = [each for each in known.values() if f".{each.path}".endswith(f".{name}")]
    if name in known or len(fitting) == 1:
        return known.get(name) or fitting[0]
    nearest = "".join(f" Did you mean {each}?" for each in get_close_matches(name, known, n=1))
    listed = "".join(f"\n  {each}={parameter.value}" for each, parameter in known.items())
    raise SettingError(
        f"--set: the {scheduler} scheduler has no parameter {name!r}.{nearest} "
        f"These can be set, and now have these values:\n  {SCHEDULER}={scheduler}{listed}"
    )


def _literal(name: str, value: Any, parameter: Parameter) -> str:
    if parameter.enum:
        if value in parameter.choices:
            return f"{parameter.enum}.{value}"
        wanted = f"one of {', '.join(parameter.choices)}"
    elif isinstance(parameter.value, bool):
        if value in (True, False):
            return str(bool(value))
        wanted = "true or false"
    elif type(value) is int:
        return str(value)
    else:
        wanted = "a whole number"
    raise SettingError(f"--set {name}={value}: give {wanted}")
