"""The inputs and outputs of segments: what to call them, whose memory they are, what is moved."""

from dataclasses import replace
from math import ceil

from fusionlab.dumps.ir import VIEWS, Fusion
from fusionlab.dumps.kernels import Argument, Call
from fusionlab.dumps.matching import Match
from fusionlab.dumps.sizes import Sizes
from fusionlab.dumps.traffic import shares_read, slice_ranges
from fusionlab.model import dtypes
from fusionlab.model.program import Program, TensorInput, span
from fusionlab.model.result import Tensor


class Tensors:
    """Describes the tensors of one segment after another, in running order."""

    def __init__(self, program: Program, final: Fusion, match: Match, sizes: Sizes) -> None:
        self._program, self._final, self._match, self._sizes = program, final, match, sizes
        self._known: dict[str, Tensor] = {}  # each with all of its bytes
        self._given = dict(zip(final.inputs, program.inputs, strict=False))
        self._labels = self._positions()

    def of(
        self, segment: Fusion, call: Call | None, launches_any: bool
    ) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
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
            source, part = self._viewed(name, segment)
            if source and (not launches_any or self._within(name, source, arguments)):
                of = self._known[source]
                self._known[name] = replace(
                    self._known[name], base=of.base, base_bytes=of.base_bytes, part=of.part + part
                )
            elif launches_any:
                written.append(name)
        shares = shares_read(segment, written, self._sizes)
        return (
            tuple(self._moved(name, shares[name], self._slices(name, segment)) for name in inputs),
            tuple(self._moved(name, name in written) for name in outputs),
        )

    def _moved(self, name: str, share: float, part: str = "") -> Tensor:
        whole = self._known[name]
        return replace(whole, bytes=round(whole.bytes * share), part=whole.part + part)

    def _describe(self, name: str, segment: Fusion, argument: Argument | None) -> Tensor:
        tensor, value = segment.tensors[name], self._match.value.get(name)
        dtype = tensor.dtype or (None if value is None else self._program.values[value].dtype)
        shape, strides = self._sizes.shape(tensor), None
        stored = self._sizes.stored(tensor) or 0
        given = self._given.get(name)
        if layout := given if isinstance(given, TensorInput) else argument:
            strides = layout.strides
            # Where windows overlap, fewer elements are stored than the shape says.
            stored = min(stored, span(layout.shape, strides)) or span(layout.shape, strides)
            shape = layout.shape
        size = ceil(stored * _bits(dtype) / 8)
        if isinstance(given, TensorInput) and given.device == "cpu":
            size = 0  # passed as a kernel's argument
        base = self._first_alias(name)
        return Tensor(name, self._label(name), dtype, shape, strides, size, value, base, size)

    def _first_alias(self, name: str) -> str:
        """One tensor may be passed as several inputs."""
        given = self._given.get(name)
        if not isinstance(given, TensorInput) or given.storage is None:
            return name
        return next(other for other, same in self._given.items() if same == given)

    def _positions(self) -> dict[str, str]:
        labels: dict[str, str] = {}
        returned = 0
        inputs = {op.defines[0]: i for i, op in enumerate(self._program.input_ops)}
        for name, output in zip(self._final.outputs, self._program.outputs, strict=False):
            if output.alias is None:
                labels.setdefault(name, f"output {returned}")
                returned += 1
            else:
                labels.setdefault(name, f"update of input {inputs.get(output.alias)}")
        return labels | {name: f"input {i}" for i, name in enumerate(self._final.inputs)}

    def _label(self, name: str) -> str:
        if name in self._labels:
            return self._labels[name]
        index, value = self._match.op.get(name), self._match.value.get(name)
        if index is not None:
            op = self._program.ops[index]
        elif value is not None:
            op = self._program.producers()[value]
        else:
            return name
        if op.is_input:
            return f"copy of input {self._program.input_ops.index(op)}"
        return op.name if op.line is None else f"{op.name}, line {op.line}"

    def _viewed(self, name: str, segment: Fusion) -> tuple[str | None, str]:
        """The input or output that views alone lead to `name` from, and the slices on the way."""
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

    def _within(self, name: str, source: str, arguments: dict[str, Argument]) -> bool:
        """Whether a kernel's output lies in another of its tensors, and so is only a view."""
        if name not in arguments or source not in arguments:
            return False
        outer = arguments[source]
        size = span(outer.shape, outer.strides) * _bits(self._known[source].dtype) // 8
        return outer.address <= arguments[name].address < outer.address + size


def _bits(dtype: str | None) -> int:
    return dtypes.BY_NAME[dtype or "float"].bits


def _arguments(segment: Fusion, call: Call | None) -> dict[str, Argument]:
    found: dict[str, Argument] = {}
    if call:
        for names, given in ((segment.inputs, call.inputs), (segment.outputs, call.outputs)):
            if len(names) == len(given):
                found |= {name: each for name, each in zip(names, given, strict=True) if each}
    return found
