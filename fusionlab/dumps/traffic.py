"""Working out how much of each input a segment really reads."""

import re
from collections import defaultdict
from collections.abc import Collection
from itertools import pairwise
from math import prod

from fusionlab.dumps.ir import Axis, Expr, Fusion
from fusionlab.dumps.sizes import Sizes

Box = tuple[tuple[int, int], ...]  # the start and the stop in each dimension

# Expressions that pick elements, and which of their operands they pick from.
_LOOKUPS = {
    **dict.fromkeys(["select", "indexSelect", "index_select", "takeAlongAxis"], 0),
    **dict.fromkeys(["take_along_axis", "torchGather", "torch_gather", "gather"], 0),
    "embedding": 1,
}
_RANGE = re.compile(r"\{(-?\w+), (-?\w+), (-?\w+)\}")


def shares_read(segment: Fusion, written: Collection[str], sizes: Sizes) -> dict[str, float]:
    """Return the share of each input, from 0 to 1, that the `written` outputs need."""
    stored = {name: sizes.stored_elements(tensor) or 0 for name, tensor in segment.tensors.items()}
    in_order: dict[str, float] = defaultdict(float, dict.fromkeys(written, 1.0))
    picked: dict[str, float] = defaultdict(float)
    boxes: dict[str, set[Box]] = defaultdict(set)

    def share(name: str) -> float:
        sliced = _covered(boxes[name]) / stored[name] if stored[name] else 0
        return min(1.0, in_order[name] + picked[name] + sliced)

    for expr in reversed(segment.exprs):
        wanted = max(share(name) for name in expr.outputs)
        elements = wanted * stored[expr.outputs[0]]
        for position, name in enumerate(expr.inputs):
            part = elements / stored[name] if stored[name] else 0
            if wanted == 1 and (box := _box(expr, segment, sizes)):
                boxes[name].add(box)
            elif expr.kind == "pad" and (box := _box(expr, segment, sizes)) and stored[name]:
                picked[name] += min(part, _covered({box}) / stored[name])
            elif expr.kind == "slice" or _LOOKUPS.get(expr.kind) == position:
                picked[name] += part
            else:
                in_order[name] = max(in_order[name], wanted, part)
    return {name: share(name) for name in segment.inputs if name in stored}


def slice_ranges(expr: Expr, sizes: Sizes) -> list[tuple[int | None, ...]]:
    """Return a slice's start, stop and step in each dimension."""
    return [tuple(map(sizes.integer, bounds)) for bounds in _RANGE.findall(expr.text)]


def _crop_ranges(expr: Expr, axes: list[Axis], sizes: Sizes) -> list[tuple[int | None, ...]]:
    """Return what a pad keeps in each dimension, as a slice would. It is empty if that is all."""
    listed = expr.text.partition("{")[2].rpartition("}")[0]
    widths = [sizes.integer(width) for width in listed.split(", ")]
    if not any(width and width < 0 for width in widths):
        return []
    ranges: list[tuple[int | None, ...]] = []
    for axis, left, right in zip(axes, widths[::2], widths[1::2], strict=False):
        size = sizes.integer(axis.extent)
        if size is None or left is None or right is None:
            return []
        ranges.append((max(0, -left), size - max(0, -right), 1))
    return ranges


def _box(expr: Expr, segment: Fusion, sizes: Sizes) -> Box | None:
    """Return the part of its operand that a slice or a cropping pad takes, if it is a dense box."""
    if expr.kind not in ("slice", "pad"):
        return None
    axes = [axis for axis in segment.tensors[expr.inputs[0]].axes if not axis.reduced]
    ranges = slice_ranges(expr, sizes) if expr.kind == "slice" else _crop_ranges(expr, axes, sizes)
    if len(axes) != len(ranges):
        return None
    box = []
    for axis, (start, stop, step) in zip(axes, ranges, strict=True):
        if start is None or stop is None or step != 1:
            return None
        box.append((0, min(1, stop - start)) if axis.expanded else (start, stop))
    return tuple(box)


def _covered(boxes: set[Box]) -> int:
    """Return the number of elements that lie in at least one of the boxes."""
    if len(boxes) <= 1:
        return sum(prod(max(0, stop - start) for start, stop in box) for box in boxes)
    edges = sorted({edge for box in boxes for edge in box[0]})
    return sum(
        (stop - start) * _covered({b[1:] for b in boxes if b[0][0] <= start and stop <= b[0][1]})
        for start, stop in pairwise(edges)
    )
