"""Describing the inputs and outputs of segments: their roles, their memory and the bytes moved."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from math import ceil, prod
from typing import Any

from fusionlab.dumps.ir import VIEWS, Expr, Fusion, IrAxis
from fusionlab.dumps.kernels import Argument, KernelCall
from fusionlab.dumps.matching import Match
from fusionlab.dumps.sizes import Sizes
from fusionlab.ir import dtypes
from fusionlab.ir.places import format_lines
from fusionlab.ir.program import Program, TensorInput, span
from fusionlab.results.result import Role, Tensor

Box = tuple[tuple[int, int], ...]  # the start and the stop in each dimension

# Expressions that pick elements, and which of their operands they pick from.
_LOOKUPS = {
    **dict.fromkeys(["select", "indexSelect", "index_select", "takeAlongAxis"], 0),
    **dict.fromkeys(["take_along_axis", "torchGather", "torch_gather", "gather"], 0),
    "embedding": 1,
}
_RANGE = re.compile(r"\{(-?\w+), (-?\w+), (-?\w+)\}")


class TensorDescriber:
    """Describes the tensors of one segment after another, in running order."""

    def __init__(self, program: Program, final: Fusion, match: Match, sizes: Sizes) -> None:
        self._program, self._final, self._match, self._sizes = program, final, match, sizes
        self._known: dict[str, Tensor] = {}  # each with all of its bytes
        self._inputs = dict(zip(final.inputs, program.inputs, strict=False))
        self._roles_and_labels = self._fusion_inputs_and_outputs()

    def describe_segment(
        self, segment: Fusion, call: KernelCall | None, launches_any: bool
    ) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Return a segment's inputs and outputs, each with the bytes that the segment moves."""
        arguments = _arguments(segment, call)
        inputs = [name for name in segment.inputs if name in segment.tensors]
        outputs = [name for name in segment.outputs if name in segment.tensors]
        for name in [*inputs, *outputs]:
            if name not in self._known:
                self._known[name] = self._describe(name, segment, arguments.get(name))
            elif name in arguments:
                self._known[name] = replace(self._known[name], strides=arguments[name].strides)
        written = []
        for name in outputs:
            source, part = self._view_source(name, segment)
            if source and (not launches_any or self._lies_within(name, source, arguments)):
                viewed = self._known[source]
                self._known[name] = replace(
                    self._known[name],
                    base=viewed.base,
                    base_bytes=viewed.base_bytes,
                    part=viewed.part + part,
                )
            elif launches_any:
                written.append(name)
        shares = shares_read(segment, written, self._sizes)
        return (
            tuple(self._moved(name, shares[name], self._slices(name, segment)) for name in inputs),
            tuple(self._moved(name, 1 if name in written else 0) for name in outputs),
        )

    def _moved(self, name: str, share: float, part: str = "") -> Tensor:
        whole = self._known[name]
        return replace(whole, bytes=round(whole.bytes * share), part=whole.part + part)

    def _describe(self, name: str, segment: Fusion, argument: Argument | None) -> Tensor:
        tensor, value = segment.tensors[name], self._match.value.get(name)
        dtype = tensor.dtype or (None if value is None else self._program.values[value].dtype)
        shape, strides = self._sizes.shape(tensor), None
        stored = self._sizes.stored_elements(tensor) or 0
        fusion_input = self._inputs.get(name)
        layout = fusion_input if isinstance(fusion_input, TensorInput) else argument
        if layout:
            strides = layout.strides
            # Where windows overlap, fewer elements are stored than the shape says.
            stored = min(stored, span(layout.shape, strides)) or span(layout.shape, strides)
            shape = layout.shape
        size = ceil(stored * _bits(dtype) / 8)
        if isinstance(fusion_input, TensorInput) and fusion_input.device == "cpu":
            size = 0  # passed as a kernel's argument
        base = self._first_alias(name)
        role, label = self._roles_and_labels.get(name) or (
            "intermediate",
            self._intermediate_label(name),
        )
        return Tensor(name, label, dtype, shape, strides, size, value, base, size, role=role)

    def _first_alias(self, name: str) -> str:
        """Return the first input that holds the same elements as this one, in any order."""
        given = self._inputs.get(name)
        if not isinstance(given, TensorInput) or given.storage is None:
            return name
        tensors = ((n, t) for n, t in self._inputs.items() if isinstance(t, TensorInput))
        elements = _elements(given)
        return next(other for other, tensor in tensors if _elements(tensor) == elements)

    def _fusion_inputs_and_outputs(self) -> dict[str, tuple[Role, str]]:
        """Return the role and the label of each input and output of the whole fusion."""
        found: dict[str, tuple[Role, str]] = {}
        returned = 0
        positions = {value: i for i, value in enumerate(self._program.input_values)}
        outputs = list(self._program.outputs)
        aliases = {}
        if len(self._final.outputs) < len(outputs):  # an update that is returned too is listed once
            values = self._program.returned
            aliases = {each.value: each.alias for each in outputs if each.alias is not None}
            outputs = [each for each in outputs if each.alias is None or each.value not in values]
        for name, output in zip(self._final.outputs, outputs, strict=False):
            alias = aliases.get(output.value) if output.alias is None else output.alias
            if alias is None:
                saved = " (saved for backward)" if output.is_saved else ""
                found.setdefault(name, ("output", f"output {returned}{saved}"))
            else:
                found.setdefault(name, ("update", f"update of input {positions.get(alias)}"))
            returned += output.alias is None
        for position, name in enumerate(self._final.inputs):
            found[name] = ("input", f"input {position}")
        return found

    def _intermediate_label(self, name: str) -> str:
        index, value = self._match.op.get(name), self._match.value.get(name)
        if index is not None:
            op = self._program.ops[index]
        elif value is not None:
            op = self._program.producers()[value]
        else:
            return name
        if op.is_input:
            return f"copy of input {self._program.input_ops.index(op)}"
        return op.name if op.line is None else f"{op.name}, {format_lines([op])}"

    def _view_source(self, name: str, segment: Fusion) -> tuple[str | None, str]:
        """Return the segment's input or output that `name` is a view of, and the slices taken."""
        definitions, part = segment.definitions(), ""
        if name in segment.inputs:
            return name, ""
        while (expr := definitions.get(name)) and expr.kind in VIEWS and expr.inputs:
            if expr.kind == "slice":
                part = f"{slice_ranges(expr, self._sizes)}{part}"
            name = expr.inputs[0]
            if name in segment.inputs or name in segment.outputs:
                return name, part
        return None, ""

    def _slices(self, name: str, segment: Fusion) -> str:
        slices = [e for e in segment.exprs if e.kind == "slice" and name in e.inputs]
        return "".join(str(slice_ranges(expr, self._sizes)) for expr in slices)

    def _lies_within(self, name: str, source: str, arguments: dict[str, Argument]) -> bool:
        """Whether a kernel's output lies in another of its tensors, and so is only a view."""
        if name not in arguments or source not in arguments:
            return False
        outer = arguments[source]
        size = span(outer.shape, outer.strides) * _bits(self._known[source].dtype) // 8
        return outer.address <= arguments[name].address < outer.address + size


def _elements(tensor: TensorInput) -> tuple[Any, ...]:
    """Return a key that is equal for inputs that cover the same memory."""
    dims = sorted((s, n) for n, s in zip(tensor.shape, tensor.strides, strict=True) if n != 1 and s)
    extent = tensor.span - tensor.offset
    is_dense = prod(size for _, size in dims) == extent
    return tensor.storage, tensor.offset, extent, None if is_dense else dims


def _bits(dtype: str | None) -> int:
    return dtypes.bits(dtype or "float")


def _arguments(segment: Fusion, call: KernelCall | None) -> dict[str, Argument]:
    found: dict[str, Argument] = {}
    if call:
        for names, passed in ((segment.inputs, call.inputs), (segment.outputs, call.outputs)):
            if len(names) == len(passed):
                found |= {name: each for name, each in zip(names, passed, strict=True) if each}
    return found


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


def _crop_ranges(expr: Expr, axes: list[IrAxis], sizes: Sizes) -> list[tuple[int | None, ...]]:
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
