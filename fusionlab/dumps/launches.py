"""Attributing each launch to its segment, with what the dumps and samples say of its kernel."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Literal

from fusionlab.dumps.capture import RUN_MARK, Activity, trace_spans
from fusionlab.dumps.kernels import Kernel
from fusionlab.ir import dtypes
from fusionlab.ir.program import span
from fusionlab.results.hardware import Sample
from fusionlab.results.result import Launch, Segment, Tensor

_ATEN = re.compile(r"^_ZN2at|at_cuda_detail|pytorch_flash|fmha_cutlass|^mem(cpy|set)$")
_LIBRARY = re.compile(r"cublas|cudnn|cutlass|nvjet|xmma|gemm|gemv|splitK|dot_kernel", re.I)
# What cuBLAS and cuDNN launch before and after the kernel that does a call's main work.
_BEFORE_MAIN = re.compile(
    r"^memset$|scal_(64addr_)?kernel|nchwToNhwc|nhwcAddPadding|computeOffsets|scalePackedTensor"
)
_AFTER_MAIN = re.compile(
    r"splitKreduce|ReduceSplitK|execute_split_k_kernel|reduce_1Block|epilogue4impl|nhwcToNchw"
)
_ONE_LAUNCH = re.compile(r"<*L>*|.")  # in the letters of `_role`
_LENGTH = re.compile(r"(\d+)(?=[A-Za-z_])")


def origin(name: str) -> Literal["aten", "library"]:
    """Classify a kernel that nvFuser did not generate, by its name."""
    return "library" if _LIBRARY.search(name) and not _ATEN.search(name) else "aten"


def with_whole_calls(activities: Sequence[Activity]) -> Iterator[Activity]:
    """Yield all that one library call launches as its main kernel, with the time of all parts."""
    for _, group in groupby(activities, lambda each: each.position):
        of_op = list(group)
        for launch in _ONE_LAUNCH.finditer("".join(_role(each.name) for each in of_op)):
            parts = of_op[launch.start() : launch.end()]
            yield replace(parts[max(launch[0].find("L"), 0)], us=total_us(parts))


def _role(name: str) -> str:
    """Return "L" for a library's main kernel, "<" and ">" for its helpers, and else "-"."""
    if _BEFORE_MAIN.search(name):
        return "<"
    if _AFTER_MAIN.search(name):
        return ">"
    return "L" if origin(name) == "library" else "-"


def total_us(launches: Sequence[Activity]) -> float | None:
    known = [each.us for each in launches if each.us is not None]
    return sum(known) if len(known) == len(launches) else None


def attribute(
    activities: Sequence[Activity], steady_trace: str, kernels: Sequence[Kernel | None]
) -> tuple[list[list[Launch]], list[Launch]]:
    """Return the launches of each segment, and those that belong to none.

    `kernels` has each segment's generated kernel, or None.
    """
    spans = trace_spans(steady_trace, RUN_MARK)
    starts = [span.start for span in spans] if len(spans) == len(kernels) else []
    generated = {k.mangled: (index, k) for index, k in enumerate(kernels) if k}
    launches: list[list[Launch]] = [[] for _ in kernels]
    unattributed: list[Launch] = []
    for activity in activities:
        launch = of_activity(activity)
        owner = next((found for key, found in generated.items() if key in activity.name), None)
        if owner:
            launches[owner[0]].append(with_kernel(launch, owner[1]))
            continue
        position = -1 if activity.position is None else activity.position
        index = bisect_right(starts, position) - 1
        inside = index >= 0 and position <= spans[index].end
        (launches[index] if inside else unattributed).append(launch)
    return launches, unattributed


def with_kernel(launch: Launch, kernel: Kernel) -> Launch:
    """Add what the dumps say of a generated kernel to its launch."""
    return replace(
        launch,
        origin="generated",
        name=kernel.name,
        registers=launch.registers or kernel.registers,
        spill_bytes=kernel.spill_bytes,
        vector_width=kernel.vector_width,
    )


def of_activity(activity: Activity) -> Launch:
    return Launch(
        origin=origin(activity.name),
        name=short_name(activity.name),
        grid=activity.grid,
        block=activity.block,
        registers=activity.registers,
        shared_bytes=activity.shared_bytes,
        us=activity.us,
    )


def short_name(name: str) -> str:
    """Return the function in a mangled name, with the functor of ATen's generic kernels."""
    if not name.startswith("_Z"):
        return name
    words: list[str] = []
    end = 0
    qualified = 0  # how many words at the start form the function's qualified name
    while length := _LENGTH.search(name, end):
        if qualified == len(words) and (not words or length.start() == end):
            qualified += 1
        end = length.end() + int(length[1])
        words.append(name[length.end() : end])
    function = next((word for word in words if "kernel" in word.lower()), None)
    purpose = next((w for w in words if w.endswith(("Functor", "_kernel_cuda", "Ops"))), None)
    if function is None:
        return words[qualified - 1] if words else name
    return f"{function}<{purpose}>" if purpose and purpose != function else function


def with_accesses(segment: Segment, kernel: Kernel, samples: Mapping[str, Sample]) -> Segment:
    """Add the tensors' vector widths, and the counts of the kernel's sample if it has one."""
    sample = next((each for name, each in samples.items() if kernel.mangled in name), None)
    spreads = {}
    if sample and len(sample.spreads) == len(kernel.parameters):
        spreads = dict(zip(kernel.parameters, sample.spreads, strict=True))
    parameter_of = _parameters(segment, kernel)

    def accessed(tensor: Tensor) -> Tensor:
        if not tensor.bytes or tensor.name not in parameter_of:
            return tensor
        parameter = parameter_of[tensor.name]
        return replace(
            tensor,
            vector_width=kernel.tensor_widths[parameter],
            sector_bytes=_sector_bytes(tensor, spreads.get(parameter)),
        )

    def counted(launch: Launch) -> Launch:
        if sample is None or launch.origin != "generated":
            return launch
        return replace(launch, instructions=sample.instructions, work=sample.work)

    return replace(
        segment,
        inputs=tuple(map(accessed, segment.inputs)),
        outputs=tuple(map(accessed, segment.outputs)),
        launches=tuple(map(counted, segment.launches)),
    )


def _parameters(segment: Segment, kernel: Kernel) -> dict[str, str]:
    """Return the kernel's parameter for each tensor that has one."""
    own_names = {tensor.name for tensor in (*segment.inputs, *segment.outputs)}
    # A scheduler may put a copy, with another name, in an output's place.
    copies = [name for name in kernel.tensor_widths if name not in own_names]
    renamed = [each.name for each in segment.outputs if each.name not in kernel.tensor_widths]
    return {name: name for name in kernel.tensor_widths} | dict(zip(renamed, copies, strict=False))


def _sector_bytes(tensor: Tensor, spread: float | None) -> int | None:
    """Scale a tensor's bytes, but not past its span: what one block leaves, another may use."""
    if spread is None:
        return None
    whole = tensor.base_bytes
    if tensor.shape is not None and tensor.strides is not None:
        whole = span(tensor.shape, tensor.strides) * dtypes.bits(tensor.dtype) // 8
    return max(tensor.bytes, min(round(tensor.bytes * spread), whole))
