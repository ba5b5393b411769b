"""Findings about kernels that only copy: of views, of operands and of updates."""

from collections.abc import Iterator
from math import prod

from fusionlab.analysis.findings import savings
from fusionlab.analysis.findings.savings import Claim, FindingKind
from fusionlab.analysis.times.segments import is_library, operand_copy_bytes
from fusionlab.formatting import format_bytes, pluralize
from fusionlab.ir import ops
from fusionlab.ir.ops import VIEWS
from fusionlab.ir.program import Op, Program, TensorInput, contiguous_strides
from fusionlab.results.result import Finding, Profile, Segment

Sizes = tuple[int, ...]

_USE_ATTENTION = ", or use `sdpfa_fwd` if this is attention"


def view_copies(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Find kernels that only rearrange data, and ATen's copies of a product's operands.

    A copy that the layout of an output needs is no finding.
    """
    found = [
        index for index, each in savings.fusible_segments(profile).items() if only_copies(each)
    ]
    if avoidable := [index for index in found if not _is_unavoidable(index, profile)]:
        finding = Finding(
            kind.name,
            tuple(avoidable),
            _rearranging(avoidable, profile),
            title=f"views that cost {pluralize(len(avoidable), 'copy', 'copies')}",
            remedy="let the producer write the new layout, or the consumer read the old one",
            fix_with=kind.fix_options(*savings.static_sizes_if_of_use(avoidable, profile)),
        )
        yield savings.for_kernels(finding, profile)
    yield from _copied_operands(profile, kind)


def update_copies(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Find the kernels with which nvFuser copies new values back into inputs."""
    found = {i: s for i, s in savings.fusible_segments(profile).items() if is_update_copy(s)}
    if not found:
        return
    updates = [tensor for segment in found.values() for tensor in segment.outputs]
    adds = "An in-place update adds" if len(found) == 1 else f"{len(found)} in-place updates add"
    each = "" if len(found) == 1 else " each"
    given = (t for each in profile.segments for t in each.inputs if t.role == "input")
    factors = savings.names(
        (t for t in given if t.shape is not None and prod(t.shape) == 1), profile
    )
    finding = Finding(
        kind.name,
        tuple(found),
        f"{adds} a copy kernel{each}: nvFuser writes {format_bytes(sum(t.bytes for t in updates))} "
        "elsewhere first, as it does wherever a broadcast could make an update race with a read",
        savings.lines_that_make(updates, profile),
        launches_saved=len(found),
        bytes_saved=sum(segment.bytes for segment in found.values()),
        title=f"{adds[0].lower()}{adds[1:]} a copy kernel{each}",
        remedy=f"return new tensors{f', or pass {factors} as Python numbers' if factors else ''}",
    )
    yield savings.for_kernels(finding, profile)


def only_copies(segment: Segment) -> bool:
    """Whether a segment has only views, and the user did not ask for a copy."""
    names = {op.op for op in segment.ops}
    is_requested = "stride_order" in names or any(t.role == "update" for t in segment.outputs)
    return bool(names) and names <= ops.VIEWS and not is_requested


def is_update_copy(segment: Segment) -> bool:
    """Whether a segment only copies what another has computed into inputs."""
    roles = {tensor.role for tensor in segment.outputs}
    is_added = all(op.index is None and op.op in ("Set", "SegmenterSet") for op in segment.ops)
    return roles == {"update"} and is_added and bool(segment.needs)


def _rearranging(indices: list[int], profile: Profile) -> str:
    segments = [profile.segments[index] for index in indices]
    copied = format_bytes(sum(tensor.bytes for each in segments for tensor in each.outputs))
    read = savings.names((t for each in segments for t in each.inputs if t.bytes), profile)
    return f"{savings.kernels_that(indices, 'only rearranges', 'only rearrange')} {read} ({copied})"


def _is_unavoidable(index: int, profile: Profile) -> bool:
    """Whether it writes outputs that no view could be, from what no generated kernel wrote."""
    segment, program = profile.segments[index], profile.program
    written = {t.base for each in profile.segments if each.is_generated for t in each.outputs}
    if program is None or any(tensor.base in written for tensor in segment.inputs):
        return False
    returned = {t.base: t.value for each in profile.segments for t in each.outputs if t.is_output}
    values = [returned.get(tensor.base) for tensor in segment.outputs]
    return all(value is not None and needs_copy(program, value) for value in values)


def _copied_operands(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    copies = {i: sizes for i, s in enumerate(profile.segments) if (sizes := operand_copy_bytes(s))}
    if not copies:
        return
    count = sum(map(len, copies.values()))
    # Attention has an exp between two products.
    softmaxes = (i for i, s in enumerate(profile.segments) if any(op.op == "exp" for op in s.ops))
    is_attention = any(
        any(is_library(profile.segments[each]) for each in profile.segments[index].needs)
        and any(is_library(each) and index in each.needs for each in profile.segments)
        for index in softmaxes
    )
    finding = Finding(
        kind.name,
        tuple(copies),
        f"ATen copies {pluralize(count, 'operand')} of matrix products into "
        "a layout that cuBLAS takes",
        title=f"ATen copies {pluralize(count, 'operand')} of products",
        remedy="give the products contiguous operands" + (_USE_ATTENTION if is_attention else ""),
        cause="operands",
    )
    moved = {index: 2 * sum(sizes) for index, sizes in copies.items()}
    yield savings.for_bytes(finding, moved, profile, {i: len(sizes) for i, sizes in copies.items()})


def needs_copy(program: Program, value: int) -> bool:
    """Whether the views that end in this value reshape axes that are apart in memory."""
    producers, chain = program.producers(), []
    while producers[value].name in VIEWS:
        chain.append(producers[value])
        value = producers[value].operands[0]
    given = dict(zip(program.input_values, program.inputs, strict=True)).get(value)
    shape = program.values[value].shape or ()
    strides = given.strides if isinstance(given, TensorInput) else contiguous_strides(shape)
    for op in reversed(chain):
        if (new_shape := program.values[op.defines[0]].shape) is None:
            return False
        if (found := _strides_after(op, shape, strides, new_shape)) is None:
            return True
        shape, strides = new_shape, found
    return False


def _strides_after(op: Op, shape: Sizes, strides: Sizes, new_shape: Sizes) -> Sizes | None:
    if op.name == "permute":
        return tuple(strides[dim] for dim in op.arguments["dims"])
    if op.name == "slice":
        return strides
    if op.name in ("expand", "broadcast_in_dim"):
        dims = op.arguments.get("broadcast_dims", range(len(shape)))
        kept = {new: strides[old] for old, new in enumerate(dims) if shape[old] > 1}
        return tuple(kept.get(dim, 0) for dim in range(len(new_shape)))
    return _reshaped(shape, strides, new_shape) if prod(shape) == prod(new_shape) > 0 else strides


def _reshaped(shape: Sizes, strides: Sizes, new_shape: Sizes) -> Sizes | None:
    """Return the strides of a reshaped view, or None if no strides give it."""
    runs: list[tuple[int, int]] = []  # the size and stride of each stretch of adjacent axes
    for size, stride in zip(shape, strides, strict=True):
        if size > 1:
            is_adjacent = bool(runs) and runs[-1][1] == size * stride
            runs.append((size * runs.pop()[0] if is_adjacent else size, stride))
    found = []
    left, stride = 1, 1
    for size in reversed(new_shape):
        if size > 1 and left == 1:
            left, stride = runs.pop()
        if left % size:
            return None
        found.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(found))
