"""The table of probes: what can be learned of a program under any plan.

A probe is a job, whose handler is in `worker/probes/`, and a way to add its answer to a profile.
"""

import re
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from fusionlab.analysis import findings, footprint, times, wrong_values
from fusionlab.dumps import merged, segments
from fusionlab.dumps.capture import Capture
from fusionlab.dumps.merged import ModuleKernel
from fusionlab.ir.program import Program, Value
from fusionlab.jobs import Abilities, Answer, JobFailed, ProgramJob, StreamingJob
from fusionlab.plans import Plan
from fusionlab.results.answers import BaselineRun, Checked, Failure, Samples
from fusionlab.results.result import (
    MANUAL,
    MERGED,
    Check,
    Launch,
    Layout,
    Profile,
    Segment,
    program_of,
)
from fusionlab.transforms import blocks

_NOT_HELD = "The fusion waits for the GPU while it runs, so its time includes the host's."
_DISK_IS_FULL = re.compile("No space left on device|Disk quota exceeded|File too large")
_SHARED_GPU = (
    "Another process was using the GPU, so the measured times may be too high. "
    "`nvidia-smi` lists it; run again when the GPU is free."
)


@dataclass(frozen=True)
class Probe(ProgramJob[Answer]):
    plan: Plan

    @property
    def needs_inductor(self) -> bool:
        return self.plan.needs_inductor

    @staticmethod
    def applies(abilities: Abilities) -> bool:
        return True

    @staticmethod
    def memory_bytes(profile: Profile) -> int:
        """Estimate the memory that its fork takes if kernels run on the CPU."""
        return 0

    @staticmethod
    def if_failed(failure: Failure) -> Answer:
        """Return the answer that stands for a failed job, or fail the trial."""
        raise JobFailed(failure)

    @staticmethod
    def add(profile: Profile, answer: Answer) -> Profile:
        raise NotImplementedError


@dataclass(frozen=True)
class Observation:
    """What executing a program on nvFuser with the dumps on shows."""

    values: tuple[Value, ...]  # the program's, with their shapes and dtypes
    dumps: Capture
    outputs: tuple[Layout, ...]
    compile_s: float
    peak_bytes: int
    notes: tuple[str, ...] = ()
    host_us: tuple[float, ...] = ()  # of steady executions on a virtual GPU
    uncounted: tuple[str, ...] = ()  # why the sampler gave no counts for some kernels
    module_kernels: tuple[ModuleKernel, ...] = ()  # if a merged module ran in nvFuser's place
    separate: tuple[Segment, ...] = ()  # then, nvFuser's segments


class Launches(Probe[Observation | BaselineRun]):
    """What one execution launches. With nvFuser that gives the segments and the findings too."""

    @staticmethod
    def add(profile: Profile, answer: Observation | BaselineRun) -> Profile:
        if isinstance(answer, Observation):
            return _with_segments(profile, answer)
        launches: list[Launch] = []
        for op in answer.ops or ():
            launches += [Launch("aten", op.name)] * op.kernels
            launches += [Launch("library", op.name)] * op.library_calls
        return replace(
            profile,
            unattributed=tuple(launches),
            saw_all_launches=answer.ops is not None,
            time=times.baseline(answer, profile.program, profile.gpu).time,
            not_timed=answer.not_timed,
        )


class KernelCode(Launches):
    """The segments and their CUDA, on a virtual GPU. NVRTC is left out, so there are no figures."""


class Timing(Probe[Samples]):
    """The measured time, with no dump or profiler on."""

    @staticmethod
    def applies(abilities: Abilities) -> bool:
        return abilities.measures_time

    @staticmethod
    def add(profile: Profile, answer: Samples) -> Profile:
        warnings = {_NOT_HELD: not answer.held, _SHARED_GPU: answer.shared_gpu}
        notes = (*profile.notes, *(note for note, holds in warnings.items() if holds))
        profile = replace(profile, time=times.of_samples(answer), not_timed=None, notes=notes)
        return _with_findings_again(profile)


class Values(Probe[Checked]):
    """The outputs against the torch reference's. A difference or a fault fails the trial."""

    needs_values: ClassVar[bool] = True

    @staticmethod
    def applies(abilities: Abilities) -> bool:
        return abilities.checks_values

    @staticmethod
    def memory_bytes(profile: Profile) -> int:
        return footprint.check_bytes(blocks.if_large(program_of(profile)), profile.peak_bytes)

    @staticmethod
    def if_failed(failure: Failure) -> Checked:
        if _DISK_IS_FULL.search(failure.message):
            raise JobFailed(failure)
        return Checked(Check("not checked", failure.short_reason))

    @staticmethod
    def add(profile: Profile, answer: Checked) -> Profile:
        has_fault = bool(answer.fault or answer.bad_index) and answer.check.outcome != "differs"
        check = replace(answer.check, has_fault=has_fault)
        profile = replace(profile, check=check)
        if check.overflow:
            profile = _with_findings_again(profile)
        failure = wrong_values.failure(answer, profile)
        return failure.added_to(profile) if failure else profile


Probes = tuple[type[Probe[Any]], ...]
COST: Probes = (Launches, Timing)  # what a trial launches, and how long that takes


@dataclass(frozen=True)
class ObservedCall:
    """What one of a definition's calls did, after those before it."""

    index: int
    observation: Observation | Failure | None = None  # None if it was not wanted
    reuses: int | None = None  # the index of the call that compiled its kernels, if another did
    recompiled: bool = False


@dataclass(frozen=True)
class ObserveCalls(StreamingJob[None, ObservedCall]):
    """Execute one definition on each program's inputs in turn, and observe the wanted calls.

    This answers `Launches` for a script's later calls, and tells whose kernels each reuses.
    """

    programs: tuple[Program, ...]  # without lines
    wanted: tuple[int, ...]

    @property
    def depends_on(self) -> tuple[Program, ...]:
        return self.programs


def _with_findings_again(profile: Profile) -> Profile:
    reasons = {miss.segments: miss.reason for miss in profile.horizontal_misses}
    return replace(profile, findings=findings.find(profile, reasons))


def _with_segments(profile: Profile, seen: Observation) -> Profile:
    program = replace(program_of(profile), values=seen.values)
    try:
        if seen.module_kernels:
            profile = replace(profile, plan=MERGED)
            found = merged.read(seen.separate, seen.module_kernels, seen.dumps)
        else:
            profile = replace(profile, plan=MANUAL) if seen.dumps.is_manual else profile
            found = segments.read(program, seen.dumps)
    except Exception as error:  # whatever a strange dump does to its reader costs one row
        message = f"fusionlab cannot read what this nvFuser prints: {error}"
        return Failure("error", message).added_to(profile)
    profile = replace(
        profile,
        program=program,
        segments=found.segments,
        cuts=found.cuts,
        unattributed=found.unattributed,
        saw_all_launches=seen.dumps.activities is not None,
        outputs=seen.outputs,
        compile_s=seen.compile_s,
        peak_bytes=seen.peak_bytes,
        notes=(*profile.notes, *seen.notes),
    )
    if profile.gpu.time_kind == "measured":
        profile = times.with_durations(profile)
    else:
        profile = times.with_estimates(profile, seen.host_us)
        profile = times.with_note_on_uncounted(profile, seen.uncounted)
    return replace(profile, findings=findings.find(profile, dict(found.refused)))
