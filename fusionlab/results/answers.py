"""The answers of the worker's jobs."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from fusionlab.ir.places import InModel
from fusionlab.ir.program import Program
from fusionlab.ir.schedule import Schedule
from fusionlab.results.hardware import Attention, Product
from fusionlab.results.merged import Module
from fusionlab.results.result import (
    Check,
    Cut,
    Gpu,
    Launch,
    Layout,
    Profile,
    Reason,
    RegionEnd,
    Segment,
    Status,
    Toolchain,
    Tracing,
)

FaultKind = Literal["out of bounds", "misaligned", "never written", "deadlock", "abort", "race"]


SomeProfile = TypeVar("SomeProfile", bound=Profile)

_MAX_REASON_LENGTH = 200


@dataclass(frozen=True)
class Failure:
    status: Status
    message: str
    line: int | None = None
    details: str | None = None
    program: Program | None = None  # up to an op that nvFuser refused to define
    value: int | None = None  # of a program that has no lines: what that op was to make
    file: str | None = None  # of the line, if that is a model's

    @property
    def short_reason(self) -> str:
        return self.message.partition("\n")[0][:_MAX_REASON_LENGTH]

    def added_to(self, profile: SomeProfile) -> SomeProfile:
        """Return a profile that has failed in this way."""
        lines = profile.program.lines_that_make([self.value]) if profile.program else ()
        return replace(
            profile,
            status=self.status,
            error=self.message,
            error_line=self.line or next(iter(lines), None),
            error_file=self.file,
            error_details=self.details,
            program=profile.program or self.program,
        )


@dataclass(frozen=True)
class Machine:
    gpu: Gpu
    toolchain: Toolchain
    capabilities: str  # that torch was built for, such as "8.0 9.0+PTX"


@dataclass(frozen=True)
class Expectation:
    kernels: int | None = None
    segments: int | None = None
    schedulers: tuple[str, ...] | None = None
    miss: bool | None = None
    when: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    unless: dict[str, tuple[Any, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class CaseInfo:
    name: str
    line: int
    doc: str
    params: dict[str, tuple[Any, ...]]  # each one's values, as reports show them
    expectations: tuple[Expectation, ...] = ()
    is_model: bool = False  # it is a @torch_case


@dataclass(frozen=True)
class Recording:
    program: Program
    notes: tuple[str, ...] = ()
    unchecked: str | None = None  # why its inputs' values could not be computed
    has_stand_ins: bool = False  # some were not computed, and random ones take their place
    unsaved: str | None = None  # why they could not be written to a file, which is an error
    schedule: Schedule | None = None  # that the user wrote for it


@dataclass(frozen=True)
class RewriteCheck:
    check: Check  # of the rewritten program, against the original
    narrowing_error: float = 0.0  # as a share of an output's largest element
    by_kernels: bool = False  # the original's kernels gave the right values, and not its reference


@dataclass(frozen=True)
class ScriptFusion:
    """A distinct fusion that a script has reached."""

    name: str
    line: int | None  # the line that executes it
    recording: Recording | None = None
    failure: Failure | None = None  # why it could not be recorded
    params: dict[str, Any] = field(default_factory=dict)  # of the test that executes it
    is_picked: bool = False  # `-k` names that test as pytest does
    after: int | None = None  # the fusion that the same definition last gave, with other inputs
    module: Module | None = None  # the merged one that ran it
    beside: int | None = None  # of a hand schedule: the same fusion under the automatic one


@dataclass(frozen=True)
class ScriptNote:
    """Something that a script's user must be told, as a clause that follows the file's name."""

    text: str
    is_failure: bool = False
    line: int | None = None
    rest: str = "."  # what follows the line

    @property
    def clause(self) -> str:
        return f"{self.text} at line {self.line}{self.rest}" if self.line else self.cause

    @property
    def cause(self) -> str:
        """The clause without its line, which moves with the code."""
        return self.text + self.rest


@dataclass(frozen=True)
class FailedAssertion:
    """An assertion of a script that failed after one of its fusions."""

    fusion: int  # the last that was executed
    line: int | None


@dataclass(frozen=True)
class Executing:
    """The number of the fusion that a script now executes, or None when that has returned."""

    fusion: int | None


@dataclass(frozen=True)
class ScriptEnd:
    calls: tuple[int, ...] = ()  # how often it executed each of its fusions
    first_calls: tuple[int, ...] = ()  # how many of those were new to their definition's cache
    stop: Failure | None = None  # why it ended early
    failed: bool = False  # the stop is its own fault: not the virtual GPU's, and not a variant's
    uncalled: tuple[str, ...] = ()  # functions that execute fusions, but need arguments
    assertions: tuple[FailedAssertion, ...] = ()
    unpicked: tuple[str, ...] = ()  # the tests that `-k` left out


@dataclass(frozen=True)
class Segmentation:
    """What nvFuser's dumps show."""

    segments: tuple[Segment, ...] = ()
    cuts: tuple[Cut, ...] = ()
    unattributed: tuple[Launch, ...] = ()
    refused: tuple[tuple[tuple[int, ...], Reason], ...] = ()  # groups of segments, and why


@dataclass(frozen=True)
class Parameter:
    """One of a scheduler's parameters."""

    path: str  # from the object that holds them all, such as "lparams.bdimx"
    value: int | str  # that the scheduler has chosen
    enum: str = ""  # the type, if that is an enum
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class SchedulerParameters:
    schedulers: tuple[str, ...]  # all that can be asked
    parameters: dict[str, Parameter] = field(default_factory=dict)
    refusal: str = ""  # in the scheduler's own words


@dataclass(frozen=True)
class Samples:
    """The measured times of repeated executions."""

    device_us: tuple[float, ...]
    host_us: tuple[float, ...]
    held: bool  # False if the fusion waits for the GPU, so that host time is part of the span
    shared_gpu: bool = False  # another process had the GPU open


@dataclass(frozen=True)
class Rival:
    """The earlier of a race's two accesses."""

    is_store: bool
    thread: tuple[int, ...]
    block: tuple[int, ...]


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    place: str  # "global", "shared" or "local"; what a deadlock waits for; or an abort's text
    launch: int = 0  # among the generated kernels of one execution
    kernel: str = ""
    parameter: int | None = None  # the kernel's, whose allocation the offset is in
    offset: int = 0  # in bytes
    room: int | None = None  # the bytes of that allocation
    size: int = 0  # of the access
    is_store: bool = False
    thread: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    ptx_line: int = 0
    rival: Rival | None = None


@dataclass(frozen=True)
class BadIndex:
    """An index that the torch reference finds out of range."""

    op: str
    value: int  # that the op makes
    index: int
    size: int


@dataclass(frozen=True)
class Checked:
    """What executing a program and comparing its values showed."""

    check: Check
    fault: Fault | None = None
    output: int | None = None  # the position of the one that the check's detail is about
    bad_index: BadIndex | None = None

    @property
    def cause(self) -> tuple[object, ...] | None:
        """What stays the same of a failure as its program shrinks. None if it is none."""
        if not (self.fault or self.bad_index or self.check.outcome == "differs"):
            return None
        fault = None if self.check.outcome == "differs" else self.fault  # it may have a race too
        return fault and fault.kind, self.bad_index and self.bad_index.index < 0


@dataclass(frozen=True)
class Bits:
    """What one execution left in its outputs and inputs, exactly."""

    digests: dict[str, str] = field(default_factory=dict)  # by the tensors' names in a sentence
    outputs: tuple[Layout, ...] = ()
    fault: Fault | None = None  # or a race
    not_computed: str | None = None  # why


@dataclass(frozen=True)
class BaselineOp(InModel):
    name: str
    bytes: int
    kernels: int
    library_calls: int
    index: int | None = None  # in the program
    threads: tuple[int, ...] = ()  # of each of its launches, where they are known
    shape: Product | Attention | None = None  # if no op of a program tells it
    scheduler: str | None = None  # nvFuser's for such a kernel, if its name does not tell that
    line: int | None = None
    us: float | None = None  # measured
    executor: str | None = None  # these three as in `OutsideOp`
    thunder_op: str | None = None
    option: str | None = None


@dataclass(frozen=True)
class BaselineRun:
    ops: tuple[BaselineOp, ...] | None  # those that launch something; None without CUPTI
    samples: Samples | None
    not_run: str | None = None
    not_timed: str | None = None  # why its bytes give no estimate


@dataclass(frozen=True)
class TracedRegion:
    """A distinct fusion that Thunder has handed to nvFuser."""

    direction: str
    number: int
    recording: Recording
    module: Module | None = None  # the merged one that ran it
    keys: tuple[str, ...] = ()  # as in `TracedModel`, once that has come


@dataclass(frozen=True)
class TracingBegins:
    tracer: str


@dataclass(frozen=True)
class NotTraced:
    """`thunder.jit` has failed before any region ran."""

    error: str


@dataclass(frozen=True)
class RegionCall:
    number: int
    end: RegionEnd | None = None
    depth: int = 0  # the most regions on a path to it. Those of one depth are independent


@dataclass(frozen=True)
class TracedDirection:
    name: str
    calls: tuple[RegionCall, ...]
    outside: BaselineRun  # its samples are of the whole direction


@dataclass(frozen=True)
class TracedModel:
    """One steady call of a model."""

    tracing: Tracing
    is_step: bool  # it calls `backward()` itself
    directions: tuple[TracedDirection, ...]
    keys: dict[
        int, tuple[str, ...]
    ]  # of each region, by which a module knows it in Thunder's traces
    notes: tuple[str, ...] = ()
    span: Samples | None = None  # of a whole step, if CUPTI did not time its directions
