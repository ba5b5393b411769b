"""Findings about bytes that need not be moved."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from fusionlab.analysis.findings import misses, stakes
from fusionlab.formatting import format_bytes, format_ranges, join_with_and
from fusionlab.model import dtypes
from fusionlab.model.result import Finding, Result, Tensor, bytes_read_again

_WORTH_NARROWING = 0.05  # of a fusion's bytes


def large_intermediates(result: Result) -> Iterator[Finding]:
    """Find large tensors that are written only for another kernel to read."""
    returned = {t.base for s in result.segments for t in s.outputs if t.is_output}
    readers = _readers(result)
    for index, segment in stakes.fusible_segments(result).items():
        for tensor in segment.outputs:
            reads = readers[tensor.base]
            if tensor.bytes >= stakes.LARGE_BYTES and reads and tensor.base not in returned:
                moved = tensor.bytes + sum(read.bytes for read in reads.values())
                summary = (
                    f"The result of {tensor.label} ({format_bytes(tensor.bytes)}) is written by "
                    f"segment {index} only to be read by {format_ranges('segment', reads)}"
                )
                segments = [index, *reads]
                yield stakes.for_bytes("large-intermediate", segments, summary, moved, result)


def repeated_reads(result: Result) -> Iterator[Finding]:
    """Find inputs that several kernels read, unless a horizontal miss covers those kernels."""
    inputs = {t.name: t for s in result.segments for t in s.inputs if t.role == "input"}
    missed = [set(group.members) for group in misses.groups(result.segments)]
    for base, reads in _readers(result).items():
        repeated = bytes_read_again(reads.values())
        if base in inputs and repeated and not any(reads.keys() <= group for group in missed):
            summary = (
                f"{inputs[base].label.capitalize()} is read by {len(reads)} kernels, "
                f"which is {format_bytes(repeated)} more than once would be"
            )
            yield stakes.for_bytes("repeated-read", reads, summary, repeated, result)


def wide_outputs(result: Result) -> Iterator[Finding]:
    """Find outputs whose floating dtype is wider than that of every input."""
    input_dtypes = {t.dtype for s in result.segments for t in s.inputs if t.role == "input"}
    widest = max(sorted(set(dtypes.FLOATING) & input_dtypes), key=dtypes.bits, default="double")
    returned = {t.base: t.label for s in result.segments for t in s.outputs if t.is_output}
    wide = [
        (index, tensor)
        for index, segment in enumerate(result.segments)
        for tensor in segment.outputs
        if tensor.base in returned and tensor.bytes
        if tensor.dtype in dtypes.FLOATING and dtypes.bits(tensor.dtype) > dtypes.bits(widest)
    ]
    tensors = [tensor for _, tensor in wide]
    extra = sum(t.bytes - t.bytes * dtypes.bits(widest) // dtypes.bits(t.dtype) for t in tensors)
    if extra <= _WORTH_NARROWING * result.bytes:
        return
    names = join_with_and([returned[tensor.base] for tensor in tensors]).capitalize()
    summary = (
        f"{names} {'is' if len(tensors) == 1 else 'are'} {tensors[0].dtype} though the inputs are "
        f"{widest}, so the fusion moves {result.bytes / (result.bytes - extra):.1f}× the bytes "
        f"that it would with a cast to {widest}"
    )
    segments = dict.fromkeys(index for index, _ in wide)
    finding = stakes.for_bytes("wide-output", segments, summary, extra, result)
    producers = result.program.producers() if result.program else {}
    lines = {producers[tensor.value].line for tensor in tensors if tensor.value in producers}
    yield replace(finding, lines=tuple(sorted(filter(None, lines))) or finding.lines)


def _readers(result: Result) -> dict[str, dict[int, Tensor]]:
    """Return, for each base tensor, what each fusible segment reads of it."""
    readers: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for index, segment in stakes.fusible_segments(result).items():
        for tensor in segment.inputs:
            if tensor.bytes:
                readers[tensor.base][index] = tensor
    return readers
