"""The raw output of one fusion's executions, as a worker collects it.

The marks in nvFuser's trace bracket the compiling and the running of each segment.
"""

import re
from dataclasses import dataclass, field

from fusionlab.results.hardware import Sample

# The segmenter's own dump is not among these: it asserts on some fusions that run well.
# `fusion_ir_presched` prints each segment as it is compiled, and so in running order.
DUMP_OPTIONS = (
    "fusion_ir_preseg",
    "segmenter_logging",
    "scheduler_params",
    "fusion_ir_presched",
    "cuda_kernel",
    "ptxas_verbose",
    "launch_param",
    "kernel_args",
)

# A virtual GPU lets only the trace's marks with these prefixes through: see nvfuser.c.
COMPILE_MARK = "FusionKernelRuntime::compileKernel"
RECOMPILE_MARK = "runFusion::recompileKernel"
RUN_MARK = "FusionKernelRuntime::runKernelWithInput"


@dataclass(frozen=True)
class Activity:
    """A kernel, copy or fill, as CUPTI records it."""

    name: str
    position: int | None = None  # when it was launched: for nvFuser, the length of its trace
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    us: float | None = None


@dataclass(frozen=True)
class Execution:
    """What nvFuser wrote to standard output and to its trace during one execution."""

    printed: str
    trace: str


@dataclass(frozen=True)
class Capture:
    defined: str  # the IR as the user's ops built it
    names: tuple[str | None, ...]  # the name there of each of the program's values
    first: Execution  # this one segments and compiles
    steady: Execution
    activities: tuple[Activity, ...] | None  # of the steady execution; None without CUPTI
    recompiled: str = ""  # what was printed since `first`, as kernels were compiled again
    samples: dict[str, Sample] = field(default_factory=dict)  # by the kernels' mangled names
    is_manual: bool = False  # it has a schedule of its own, and so may pass the segmenter by


@dataclass(frozen=True)
class Span:
    start: int  # positions in the trace, in bytes
    end: int
    seconds: float


def trace_spans(trace: str, scope: str) -> list[Span]:
    """Return each span from a thread's begin mark of this scope to its end mark, as they began."""
    marks = re.finditer(rf'"name": "{scope}", "ph": "([BE])"(.*?)"ts": (\d+)', trace)
    found, begins = [], {}
    for mark in marks:
        phase, thread, us = mark.groups()
        if phase == "B":
            begins[thread] = mark
        elif begin := begins.get(thread):
            found.append(Span(begin.start(), mark.start(), (int(us) - int(begin[3])) / 1e6))
    return sorted(found, key=lambda span: span.start)
