"""The result of one variant. docs/json.md describes its fields."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from fusionlab.formatting import pluralize
from fusionlab.ir.places import InModel
from fusionlab.ir.program import NOT_SAVED, Inputs, Program
from fusionlab.results.hardware import Hardware, Work

HORIZONTAL_MISS = "horizontal-miss"
OVERFLOW, HARMLESS = "overflow", "harmless"  # a finding's kind, and one of its causes
ALL_RIGHT_ERROR = 0.02  # against float64; bfloat16 alone gives about 0.002
IN_PLACE = "update_aliases"  # the op that Thunder puts before each one that works in place
EAGER, COMPILED, COMPILED_WITH_COMBOS = "eager", "torch.compile", "torch.compile+combo"
NVFUSER, MANUAL, MERGED = "nvfuser", "manual", "merged"  # plans. Two name a scheduler too
BY_HAND = {"schedule": MANUAL}  # among the parameters of a hand-scheduled variant
FORWARD, BACKWARD, OPTIMIZER = DIRECTIONS = "forward", "backward", "optimizer"
THUNDER_JIT, THUNDERFX = "thunder.jit", "thunderfx"
Status = Literal["ok", "error", "crash", "timeout"]
TimeKind = Literal["measured", "estimated"]
Bound = Literal["memory", "instructions", "launch", "latency", "blocks", "arithmetic"]
# What a tensor is to the whole fusion. An update is an output that overwrites an input.
Role = Literal["input", "output", "update", "intermediate"]


@dataclass(frozen=True)
class Gpu:
    name: str
    virtual: bool
    title: str | None = None
    peak_gb_s: float | None = None
    hardware: Hardware | None = None

    @property
    def description(self) -> str:
        """Its name in a sentence, such as "virtual H100 SXM"."""
        title = self.title or self.name
        return f"virtual {title}" if self.virtual else title

    @property
    def time_kind(self) -> TimeKind:
        return "estimated" if self.virtual else "measured"


@dataclass(frozen=True)
class Toolchain:
    name: str
    nvfuser: str
    torch: str
    cuda: str
    module: str = "nvfuser_direct"


@dataclass(frozen=True)
class Time:
    kind: TimeKind
    us: float | None  # None when it is unknown
    low_us: float | None = None
    high_us: float | None = None
    unknown_calls: int = 0  # library calls that an estimate leaves out
    samples_us: tuple[float, ...] = ()
    host_us: float | None = None
    host_samples_us: tuple[float, ...] = ()
    includes_host: bool = False  # the stream could not be held
    shared_gpu: bool = False  # another process was using the GPU
    bytes_only: bool = False  # the estimate is of a release that counted no instructions


@dataclass(frozen=True)
class Launch:
    origin: Literal["generated", "aten", "library"]
    name: str = ""
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    spill_bytes: int | None = None
    vector_width: int | None = None
    us: float | None = None  # measured; never an estimate
    instructions: int | None = None  # of PTX, over all threads
    work: Work | None = None


def count_library_calls(launches: Iterable[Launch]) -> int:
    return sum(launch.origin == "library" for launch in launches)


@dataclass(frozen=True)
class SegmentOp(InModel):
    op: str
    line: int | None = None
    index: int | None = None  # in the program; None for an op that nvFuser added


@dataclass(frozen=True)
class Tensor:
    """A segment's input or output."""

    name: str  # nvFuser's, as in the CUDA
    label: str  # for display: "input 0", "output 1" or "sum, line 14"
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    bytes: int = 0  # how much of it this segment moves
    value: int | None = None  # in the program
    base: str = ""  # the tensor whose memory this is, followed through views
    base_bytes: int = 0
    part: str = ""  # tells apart different slices of one base
    role: Role = "intermediate"
    vector_width: int | None = None  # of the generated kernel's loads or stores of it
    sector_bytes: int | None = None  # `bytes`, with the unused parts of the sectors that hold them

    @property
    def is_output(self) -> bool:
        return self.role in ("output", "update")


@dataclass(frozen=True)
class Segment:
    scheduler: str
    ops: tuple[SegmentOp, ...] = ()
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    needs: tuple[int, ...] = ()  # the segments whose outputs it takes
    reductions: tuple[str, ...] = ()  # each one's input shape, with "r" before reduced sizes
    bytes: int = 0
    at_peak_us: float | None = None
    time: Time | None = None
    launches: tuple[Launch, ...] = ()
    compile_s: float | None = None
    cuda: str | None = None
    bound: Bound | None = None  # what its estimated time depends on most
    parameters: str | None = None  # the scheduler's, as it prints them
    # Of a merged kernel: nvFuser's segments, each with its blocks of that as its one launch.
    members: tuple["Segment", ...] = field(default=(), metadata=NOT_SAVED)

    @property
    def is_generated(self) -> bool:
        return any(launch.origin == "generated" for launch in self.launches)

    @property
    def lines(self) -> list[int]:
        return sorted({op.line for op in self.ops if op.line is not None})

    def holds(self, op_index: int) -> bool:
        return any(op.index == op_index for op in self.ops)


@dataclass(frozen=True)
class Reason:
    """Why nvFuser did not merge some segments. docs/reports.md explains the sources."""

    source: Literal["refused", "hint", "between", "asked", "accepted", "untried"]
    text: str  # a plain clause
    original: str = ""  # the schedulers' own words
    is_disconnected: bool = False  # they were refused as no connected graph


@dataclass(frozen=True)
class Cut:
    producer: int
    consumer: int
    tensors: tuple[str, ...]  # by their names among the consumer's inputs
    bytes: int  # that the consumer reads of them
    reason: Reason | None = None


@dataclass(frozen=True)
class Layout:
    """The shape, dtype and memory layout of a returned output."""

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    shares: str | None = None  # the input or earlier output whose storage it is in

    @property
    def long_strides(self) -> tuple[int, ...]:
        """The strides that matter: those of the dimensions with several elements."""
        return tuple(s for size, s in zip(self.shape, self.strides, strict=False) if size > 1)


@dataclass(frozen=True)
class Baseline:
    """The launches and time of the same work without nvFuser: eager, or under torch.compile."""

    kernels: int | None = None
    library_calls: int | None = None
    time: Time | None = None
    not_run: str | None = None
    name: str = EAGER
    not_timed: str | None = None  # why it has launches, but no time


@dataclass(frozen=True)
class OutsideOp(InModel):
    """The calls of one of ATen's ops on one of a model's lines, outside nvFuser."""

    op: str
    line: int | None
    calls: int
    kernels: int
    library_calls: int
    time: Time
    executor: str | None = None  # Thunder's, or "inductor" or "eager" for what Thunder never gets
    thunder_op: str | None = None  # that it is a part of
    option: str | None = None  # of Thunder's, with which nvFuser may get it


@dataclass(frozen=True)
class GraphBreak(InModel):
    reason: str
    line: int | None = None


@dataclass(frozen=True)
class Tracing:
    """How Thunder got a model."""

    tracer: str  # THUNDER_JIT or THUNDERFX
    jit_error: str | None = None  # why thunder.jit was not used
    graphs: int = 1
    breaks: tuple[GraphBreak, ...] = ()


@dataclass(frozen=True)
class Direction:
    """A model's forward, backward or optimizer's pass: its regions, and the work between them."""

    name: str
    regions: tuple[str, ...]  # in running order, by their results' `case`; equal ones repeat
    kernels: int
    library_calls: int
    time: Time
    outside: tuple[OutsideOp, ...] = ()
    has_miss: bool = False  # in one of its regions, or between them
    against: tuple[Baseline, ...] = ()


@dataclass(frozen=True)
class RegionEnd(InModel):
    """The op that follows a region in Thunder's trace. Without one, its direction ends there."""

    op: str | None = None
    line: int | None = None
    executor: str | None = None  # Thunder's, that runs the op


@dataclass(frozen=True)
class Region:
    """Where in a model a fusion is."""

    model: str  # its `case`
    direction: str
    ends: tuple[RegionEnd, ...] = ()  # of its calls, where they are known


@dataclass(frozen=True)
class Overflow:
    """The first op that gives more infinities and NaNs than it does in float64."""

    op: int  # its index in the program
    elements: int
    is_harmless: bool = False  # no element of an output is far from float64's


@dataclass(frozen=True)
class Check:
    """The outcome of comparing values with the torch reference."""

    outcome: Literal["equal", "differs", "not checked", "not computed"]
    detail: str = ""
    has_fault: bool = False  # a kernel's fault or a bad index ended the check
    shapes: tuple[tuple[int, ...] | None, ...] | None = None  # of the inputs, if they were smaller
    may_hide_overflow: bool = False  # those shapes shorten a reduction, or leave unlike values out
    covers_races: bool = False  # the kernels were watched for races, as only the executor can
    on_random_inputs: bool = False  # in place of some of the user's own
    error: float | None = None  # the largest of `errors`
    errors: tuple[float | None, ...] = ()  # of each of the program's outputs, against float64
    overflow: Overflow | None = None

    def with_detail(self, more: str) -> "Check":
        return replace(self, detail=f"{self.detail}; {more}" if self.detail else more)


@dataclass(frozen=True)
class Finding:
    kind: str
    segments: tuple[int, ...]
    summary: str = ""
    lines: tuple[int, ...] = ()
    relation: Literal["siblings", "independent"] | None = None  # if no segment needs another
    launches_saved: int = 0
    bytes_saved: int = 0
    stake_us: float = 0.0  # always an estimate
    share: float | None = None  # of the variant's time
    reason: Reason | None = None  # why such segments are apart
    title: str = ""  # a few words, for a table
    remedy: str = ""
    fix_with: tuple[str, ...] | None = None  # the options of `fix`, if it has rewrites for this
    host_stake_us: float = 0.0
    against: tuple[Baseline, ...] = ()  # of a horizontal miss: torch.compile on its ops alone
    cause: str = ""  # tells apart the findings of one kind that need different remedies
    can_merge: bool = False  # of a horizontal miss: `merge` is reckoned to remove it
    regions: tuple[str, ...] = ()  # of a miss between a model's regions, which has no segments

    @property
    def is_miss(self) -> bool:
        return self.kind == HORIZONTAL_MISS

    @property
    def is_overflow(self) -> bool:
        """Whether it is an overflow that reaches an output."""
        return self.kind == OVERFLOW and self.cause != HARMLESS


@dataclass(frozen=True)
class Reuse:
    """The earlier call of a script whose kernels nvFuser used again."""

    variant: str  # its label
    inputs: Inputs
    recompiled: bool = False  # the same CUDA went through NVRTC again, for a larger block


@dataclass(frozen=True)
class Identity:
    """Which variant this is: its case and parameters, where it is defined, and where it runs."""

    case: str
    params: dict[str, Any]
    gpu: Gpu
    toolchain: Toolchain
    file: str = ""
    line: int | None = None
    doc: str = ""
    calls: int | None = None  # how often a script or a model executed it
    selected_by: tuple[str, ...] = ()  # the arguments that pick it for another command
    region: Region | None = None
    toggle: str | None = None  # that was on for it, such as "disable:resize_scheduler"
    beside: str | None = None  # the label of the result that its schedule is compared with
    settings: dict[str, Any] | None = None  # of `--set`. The unchanged segment has none in it
    asked_dtype: str | None = None  # the value of `--dtype` that it was run for
    packages: dict[str, str] = field(default_factory=dict)  # Thunder's and `--with`'s versions

    @property
    def label(self) -> str:
        """The variant's name with its parameters, such as "softmax[dtype=half]"."""
        return variant_label(self.case, self.params)

    @property
    def is_manual(self) -> bool:
        """Whether it runs under a hand schedule, or is a row of `--set`."""
        return self.beside is not None or self.settings is not None

    def key(self, without: Collection[str] = ()) -> str:
        """Return its label without some parameters, and whatever the order of the others."""
        kept = sorted(self.params.keys() - set(without))
        return variant_label(self.case, {name: self.params[name] for name in kept})


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What the probes found out about one trial: what it launches, what that costs, and more."""

    gpu: Gpu
    toolchain: Toolchain
    plan: str = NVFUSER
    status: Status = "ok"
    error: str | None = None
    error_line: int | None = None
    error_file: str | None = None  # if that line is a model's, as in an op's `file`
    error_details: str | None = None
    notes: tuple[str, ...] = ()
    check: Check | None = None
    time: Time | None = None
    findings: tuple[Finding, ...] = ()
    segments: tuple[Segment, ...] = ()
    cuts: tuple[Cut, ...] = ()
    unattributed: tuple[Launch, ...] = ()  # all launches, if the plan has no segments
    outputs: tuple[Layout, ...] = ()
    peak_bytes: int | None = None
    compile_s: float | None = None
    program: Program | None = None
    checked_program: Program | None = field(default=None, metadata=NOT_SAVED)  # if it was smaller
    saw_all_launches: bool = field(default=True, metadata=NOT_SAVED, compare=False)
    not_timed: str | None = field(default=None, metadata=NOT_SAVED)  # why it has no time

    @property
    def horizontal_misses(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_miss]

    @property
    def bytes(self) -> int:
        """The bytes that all segments read and write. It is 0 for a model: see its regions."""
        return sum(segment.bytes for segment in self.segments)

    @property
    def launches(self) -> list[Launch]:
        """Every kernel and library call of one execution. A model has none: see its regions."""
        attributed = [launch for segment in self.segments for launch in segment.launches]
        return [*attributed, *self.unattributed]

    @property
    def kernels(self) -> int:
        return sum(launch.origin != "library" for launch in self.launches)

    @property
    def library_calls(self) -> int:
        return count_library_calls(self.launches)

    def ops_of(self, segments: Iterable[int]) -> list[SegmentOp]:
        return [op for index in segments for op in self.segments[index].ops]

    def lines(self, segments: Iterable[int]) -> tuple[int, ...]:
        """Return the user's lines that these segments hold."""
        return tuple(sorted({line for index in segments for line in self.segments[index].lines}))


@dataclass(frozen=True, repr=False, kw_only=True)
class Result(Profile, Identity):
    """The result of one variant: its segments, launches, time, findings and value check.

    The attributes are the JSON's fields, which docs/json.md describes, and the properties `label`,
    `passed`, `has_miss`, `kernels`, `library_calls`, `bytes` and `launches`.
    """

    missed: tuple[str, ...] = ()  # the expectations that it does not meet
    eager: Baseline | None = None
    against: tuple[Baseline, ...] = ()
    directions: tuple[Direction, ...] = ()  # of a model, whose regions are results of their own
    tracing: Tracing | None = None  # of a model
    compiles: int | None = None  # how many of a script's calls of it compiled
    reuses: Reuse | None = None
    script: str | None = None
    # Of a region, while a report is rendered: the result of its model, if the run has that.
    model: "Result | None" = field(default=None, compare=False, metadata=NOT_SAVED)

    @property
    def passed(self) -> bool:
        """Whether the variant ran without an error or wrong values, and met its expectations."""
        return self.status == "ok" and not self.missed

    @property
    def location(self) -> str:
        """The file and line of its error, or else its own."""
        line = self.error_line or self.line
        return f"{self.error_file or self.file}:{line}" if line else self.file

    @property
    def has_miss(self) -> bool:
        """Whether there is a horizontal miss: independent kernels that could share one launch."""
        return bool(self.horizontal_misses) or any(each.has_miss for each in self.directions)

    @property
    def kernels(self) -> int:
        """The number of generated and ATen kernels in one execution, or in a model's step."""
        return super().kernels + sum(each.kernels for each in self.directions)

    @property
    def library_calls(self) -> int:
        """The number of calls of libraries such as cuBLAS, which `kernels` does not count."""
        return super().library_calls + sum(each.library_calls for each in self.directions)

    def __repr__(self) -> str:
        facts = [pluralize(self.kernels, "kernel") if self.status == "ok" else self.status]
        if self.has_miss:
            facts.append("a horizontal miss")
        if self.missed:
            facts.append("an expectation not met")
        return f"<Result of {self.label} on {self.gpu.description}: {', '.join(facts)}>"


def program_of(profile: Profile) -> Program:
    """Return the program of a trial. Only a model, or a variant that was not recorded, has none."""
    assert profile.program is not None
    return profile.program


def bytes_read_again(reads: Iterable[Tensor]) -> int:
    """Return the bytes that these reads would save if one kernel made them all."""
    parts: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
    total = 0
    for tensor in reads:
        read = parts[tensor.base, tensor.base_bytes]
        read[tensor.part] = max(read.get(tensor.part, 0), tensor.bytes)
        total += tensor.bytes
    return total - sum(min(size, sum(read.values())) for (_, size), read in parts.items())


def region_name(model: str, direction: str, number: int) -> str:
    return f"{model}.{direction}.{number}"


def variant_label(case: str, params: dict[str, Any]) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in params.items())
    return f"{case}[{settings}]" if settings else case
