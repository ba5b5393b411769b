"""Parsing nvFuser's trace, whose marks bracket the compiling and the running of each segment."""

import re
from dataclasses import dataclass

COMPILE = "FusionKernelRuntime::compileKernel"
RECOMPILE = "runFusion::recompileKernel"
RUN = "FusionKernelRuntime::runKernelWithInput"


@dataclass(frozen=True)
class Span:
    start: int  # positions in the trace, in bytes
    end: int
    seconds: float


def spans(trace: str, scope: str) -> list[Span]:
    """Return each span from a begin mark to an end mark of this scope."""
    marks = re.finditer(rf'"name": "{scope}", "ph": "([BE])".*?"ts": (\d+)', trace)
    found, begin = [], None
    for mark in marks:
        if mark[1] == "B":
            begin = mark
        elif begin:
            found.append(Span(begin.start(), mark.start(), (int(mark[2]) - int(begin[2])) / 1e6))
    return found
