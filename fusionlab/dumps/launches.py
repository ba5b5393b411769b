"""Tying each launch of an execution to its segment."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from fusionlab.dumps import trace
from fusionlab.dumps.capture import Activity
from fusionlab.dumps.kernels import Kernel
from fusionlab.model.result import Launch

_ATEN = re.compile(r"^_ZN2at|at_cuda_detail|pytorch_flash|fmha_cutlass|^mem(cpy|set)$")
_LIBRARY = re.compile(r"cublas|cudnn|cutlass|nvjet|xmma|gemm|gemv|splitK|dot_kernel", re.I)
_LENGTH = re.compile(r"(\d+)(?=[A-Za-z_])")


def origin(name: str) -> Literal["aten", "library"]:
    """Whose a kernel is that nvFuser did not generate. Only its name tells."""
    return "library" if _LIBRARY.search(name) and not _ATEN.search(name) else "aten"


def attribute(
    activities: Sequence[Activity], steady_trace: str, kernels: Sequence[Kernel | None]
) -> tuple[list[list[Launch]], list[Launch]]:
    """The launches of each segment, given its kernel, and those that belong to none."""
    spans = trace.spans(steady_trace, trace.RUN)
    starts = [span.start for span in spans] if len(spans) == len(kernels) else []
    # As a mangled name holds it: after its length.
    generated = {f"{len(k.name)}{k.name}": (index, k) for index, k in enumerate(kernels) if k}
    launches: list[list[Launch]] = [[] for _ in kernels]
    unattributed: list[Launch] = []
    for activity in activities:
        launch = _launch(activity)
        owner = next((found for key, found in generated.items() if key in activity.name), None)
        if owner:
            launches[owner[0]].append(describe(launch, owner[1]))
            continue
        place = -1 if activity.place is None else activity.place
        index = bisect_right(starts, place) - 1
        inside = index >= 0 and place <= spans[index].end
        (launches[index] if inside else unattributed).append(launch)
    return launches, unattributed


def describe(launch: Launch, kernel: Kernel) -> Launch:
    return replace(
        launch,
        origin="generated",
        name=kernel.name,
        registers=launch.registers or kernel.registers,
        spill_bytes=kernel.spill_bytes,
        vector_width=kernel.vector_width,
    )


def _launch(activity: Activity) -> Launch:
    return Launch(
        origin=origin(activity.name),
        name=readable(activity.name),
        grid=activity.grid,
        block=activity.block,
        registers=activity.registers,
        shared_bytes=activity.shared_bytes,
        us=activity.us,
    )


def readable(name: str) -> str:
    """The function in a mangled name, and what ATen's catch-all kernels were made for."""
    if not name.startswith("_Z"):
        return name
    words: list[str] = []
    at = qualified = 0  # so many of the words are the function's qualified name
    while number := _LENGTH.search(name, at):
        qualified += qualified == len(words) and (not words or number.start() == at)
        at = number.end() + int(number[1])
        words.append(name[number.end() : at])
    function = next((word for word in words if "kernel" in word.lower()), None)
    purpose = next((w for w in words if w.endswith(("Functor", "_kernel_cuda", "Ops"))), None)
    if function is None:
        return words[qualified - 1] if words else name
    return f"{function}<{purpose}>" if purpose and purpose != function else function
