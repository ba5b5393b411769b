"""The findings besides horizontal misses. Each says what it puts at stake."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from math import prod

from fusionlab.analysis import misses, times
from fusionlab.model import dtypes, ops
from fusionlab.model.result import Finding, Result, Segment, Tensor
from fusionlab.model.words import count, listed, numbered, size

_LARGE = 1_000_000  # bytes; below this, a launch costs more than the data
_WORTH_NARROWING = 0.05  # of a fusion's bytes


def large_intermediates(result: Result) -> Iterator[Finding]:
    returned = {t.base for s in result.segments for t in s.outputs if t.is_output}
    readers = _readers(result)
    for index, segment in _fusible(result):
        for tensor in segment.outputs:
            reads = readers[tensor.base]
            if tensor.bytes >= _LARGE and reads and tensor.base not in returned:
                moved = tensor.bytes + sum(read.bytes for read in reads.values())
                summary = (
                    f"The result of {tensor.label} ({size(tensor.bytes)}) is written by segment "
                    f"{index} only to be read by {numbered('segment', reads)}"
                )
                yield _in_bytes("large-intermediate", [index, *reads], summary, moved, result)


def repeated_reads(result: Result) -> Iterator[Finding]:
    given = {t.name: t for s in result.segments for t in s.inputs if t.label.startswith("input")}
    merged = [set(group.members) for group in misses.groups(result.segments)]
    for base, reads in _readers(result).items():
        again = misses.read_again(reads.values())
        if base in given and again and not any(reads.keys() <= group for group in merged):
            summary = (
                f"{given[base].label.capitalize()} is read by {len(reads)} kernels, "
                f"which is {size(again)} more than once would be"
            )
            yield _in_bytes("repeated-read", reads, summary, again, result)


def view_copies(result: Result) -> Iterator[Finding]:
    def summary(found: list[Segment]) -> str:
        copied = size(sum(t.bytes for segment in found for t in segment.outputs))
        return (
            f"Views became copies: {_kernels(found, 'does', 'do')} nothing but rearrange {copied}"
        )

    yield from _in_kernels("view-copy", result, _only_copies, summary)
    yield from _copied_operands(result)


def _copied_operands(result: Result) -> Iterator[Finding]:
    found = {i: some for i, segment in enumerate(result.segments) if (some := _copies(segment))}
    if sizes := [each for some in found.values() for each in some]:
        summary = (
            f"Views became copies: ATen copies {count(len(sizes), 'operand')} of matrix products "
            "into a layout that cuBLAS takes"
        )
        finding = _in_bytes("view-copy", found, summary, 2 * sum(sizes), result)
        us = finding.stake_us + len(sizes) * times.LAUNCH_US
        yield replace(finding, launches_saved=len(sizes), stake_us=us)


def _copies(segment: Segment) -> list[int]:
    """The bytes of each copy with which ATen lays a product's operands out for cuBLAS."""
    if not any(op.op in ("matmul", "linear") for op in segment.ops) or not segment.outputs:
        return []
    product = segment.outputs[0]
    per_thread = max(8, _bits(product.dtype) // 4)  # bytes: four elements of 16 bits, or two wider
    sizes = []
    has_bias = len(segment.inputs) > 2
    for launch in segment.launches:
        if launch.name.partition("<")[0] == "elementwise_kernel" and launch.grid and launch.block:
            per_block = prod(launch.block) * per_thread
            copied = prod(launch.grid) * per_block
            if has_bias and 0 <= copied - product.bytes < per_block:
                has_bias = False  # this one only puts the bias into the product
            else:
                sizes.append(copied)
    return sizes


def aten_fallbacks(result: Result) -> Iterator[Finding]:
    def falls_back(segment: Segment) -> bool:
        return not segment.is_generated and not _only_copies(segment)

    def summary(found: list[Segment]) -> str:
        names = listed(
            sorted({f"`{op.op}`" for s in found for op in s.ops if op.op not in ops.VIEWS})
        )
        launched = count(sum(len(segment.launches) for segment in found), "kernel")
        return f"nvFuser leaves {names} to ATen, in {launched} with which nothing can fuse"

    return _in_kernels("aten-fallback", result, falls_back, summary)


def unvectorized(result: Result) -> Iterator[Finding]:
    def is_scalar(segment: Segment) -> bool:
        widths = [each.vector_width for each in segment.launches if each.origin == "generated"]
        return widths == [1] and segment.bytes >= _LARGE

    def summary(found: list[Segment]) -> str:
        moved = size(sum(segment.bytes for segment in found))
        return f"{_kernels(found, 'moves', 'move')} {moved} one element at a time, not vectorized"

    return _in_kernels("not-vectorized", result, is_scalar, summary)


def register_spills(result: Result) -> Iterator[Finding]:
    def spilled(segment: Segment) -> int:
        return max(launch.spill_bytes or 0 for launch in segment.launches)

    def summary(found: list[Segment]) -> str:
        most = max(map(spilled, found))
        spills = _kernels(found, "spills", "spill")
        return f"{spills} registers to memory, up to {most} bytes in each thread"

    return _in_kernels("register-spill", result, spilled, summary)


def wide_outputs(result: Result) -> Iterator[Finding]:
    tensors = [tensor for segment in result.segments for tensor in segment.inputs]
    given = {t.dtype for t in tensors if t.label.startswith("input") and t.dtype in dtypes.FLOATING}
    widest = max(sorted(filter(None, given)), key=_bits, default="double")
    returned = {t.base: t.label for s in result.segments for t in s.outputs if t.is_output}
    wide = [
        (index, tensor)
        for index, segment in enumerate(result.segments)
        for tensor in segment.outputs
        if tensor.base in returned and tensor.bytes
        if tensor.dtype in dtypes.FLOATING and _bits(tensor.dtype) > _bits(widest)
    ]
    extra = sum(t.bytes - t.bytes * _bits(widest) // _bits(t.dtype) for _, t in wide)
    total = result.bytes
    if extra > _WORTH_NARROWING * total:
        which = listed([returned[tensor.base] for _, tensor in wide]).capitalize()
        summary = (
            f"{which} {'is' if len(wide) == 1 else 'are'} {wide[0][1].dtype} though the inputs are "
            f"{widest}, so the fusion moves {total / (total - extra):.1f}× the bytes that it would "
            f"with a cast to {widest}"
        )
        finding = _in_bytes(
            "wide-output", dict.fromkeys(i for i, _ in wide), summary, extra, result
        )
        made_by = result.program.producers() if result.program else {}
        lines = {made_by[t.value].line for _, t in wide if t.value in made_by} - {None}
        yield replace(finding, lines=tuple(sorted(filter(None, lines))) or finding.lines)


def _fusible(result: Result) -> Iterator[tuple[int, Segment]]:
    """Segments that launch something, but for matrix products and attention: those stand alone."""
    return ((i, s) for i, s in enumerate(result.segments) if s.launches and not times.is_library(s))


def _readers(result: Result) -> dict[str, dict[int, Tensor]]:
    readers: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for index, segment in _fusible(result):
        for tensor in segment.inputs:
            if tensor.bytes:
                readers[tensor.base][index] = tensor
    return readers


def _only_copies(segment: Segment) -> bool:
    names = {op.op for op in segment.ops}
    asked_for = "stride_order" in names or any(
        t.label.startswith("update") for t in segment.outputs
    )
    return bool(names) and names <= ops.VIEWS and not asked_for


def _in_bytes(
    kind: str, segments: Iterable[int], summary: str, moved: int, result: Result
) -> Finding:
    indices = tuple(segments)
    us = times.moving_us(moved, result.segments[indices[0]].scheduler, result.gpu.peak_gb_s)
    return Finding(kind, indices, summary, result.lines(indices), bytes_saved=moved, stake_us=us)


def _in_kernels(
    kind: str,
    result: Result,
    applies: Callable[[Segment], object],
    summary: Callable[[list[Segment]], str],
) -> Iterator[Finding]:
    """One finding for all the kernels that it applies to, whose whole time is at stake."""
    found = {index: segment for index, segment in _fusible(result) if applies(segment)}
    if found:
        peak = result.gpu.peak_gb_s
        us = sum(
            times.estimate(s.bytes, s.scheduler, len(s.launches), peak).us or 0
            for s in found.values()
        )
        yield Finding(
            kind, tuple(found), summary(list(found.values())), result.lines(found), stake_us=us
        )


def _kernels(found: list[Segment], singular: str, plural: str) -> str:
    return f"1 kernel {singular}" if len(found) == 1 else f"{len(found)} kernels {plural}"


def _bits(dtype: str | None) -> int:
    return dtypes.BY_NAME[dtype or "null"].bits
