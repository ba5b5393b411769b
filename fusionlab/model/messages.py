"""What a worker's jobs tell the command's process."""

from dataclasses import dataclass, field
from typing import Any

from fusionlab.model.program import Program
from fusionlab.model.result import Cut, Gpu, Launch, Layout, Reason, Segment, Status, Toolchain


@dataclass(frozen=True)
class Failure:
    status: Status
    message: str
    line: int | None = None
    details: str | None = None
    program: Program | None = None  # up to an op that nvFuser refused to define


@dataclass(frozen=True)
class Machine:
    gpu: Gpu
    toolchain: Toolchain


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


@dataclass(frozen=True)
class Recording:
    program: Program
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Executed:
    """A fusion that a script has reached."""

    name: str
    line: int | None  # that executes it
    recording: Recording | None = None
    failure: Failure | None = None  # why it could not be recorded


@dataclass(frozen=True)
class ScriptEnd:
    calls: tuple[int, ...] = ()  # of each of its fusions
    stop: Failure | None = None
    excused: bool = False  # the stop is the virtual GPU's doing, or a variant's row tells of it
    read_values: bool = False
    skipped: tuple[str, ...] = ()  # functions that execute fusions, but were not called


@dataclass(frozen=True)
class Observation:
    program: Program  # with the shapes and dtypes of its values
    segments: tuple[Segment, ...]
    cuts: tuple[Cut, ...]
    unattributed: tuple[Launch, ...]
    outputs: tuple[Layout, ...]
    compile_s: float
    peak_bytes: int
    refused: tuple[tuple[tuple[int, ...], Reason], ...] = ()  # groups of segments, and why
    saw_all_launches: bool = True
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Samples:
    device_us: tuple[float, ...]
    host_us: tuple[float, ...]
    held: bool  # False if the fusion waits for the GPU, so that host time is part of the span


@dataclass(frozen=True)
class EagerOp:
    name: str
    bytes: int
    kernels: int
    library_calls: int


@dataclass(frozen=True)
class EagerRun:
    ops: tuple[EagerOp, ...] | None  # those that launch something; None without CUPTI
    samples: Samples | None
