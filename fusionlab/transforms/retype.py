"""A program with another floating dtype, as its author would have written it."""

from collections import defaultdict
from dataclasses import dataclass, replace

from fusionlab.model import dtypes, ops
from fusionlab.model.program import DType, Op, Output, Program, Ref, TensorInput, Value
from fusionlab.model.words import count, listed, numbered
from fusionlab.transforms.editing import Builder, substituted

# Given 16-bit operands, nvFuser asserts on these or NVRTC rejects their code.
NEED_FLOAT = {
    *("ceil", "clamp", "complex", "floor", "frac", "nextafter", "relu", "round", "silu", "trunc"),
    *("threshold", *ops.REDUCTIONS),
}
# These return their operands' dtype. Other arithmetic widens 16 bits to float by itself.
KEEP_DTYPE = {
    *("abs", "sign", "real", "where", "pad", "triu", "cat", "scatter", "topk", "rand_like"),
    *("randn_like", *ops.VIEWS, *ops.LOOKUPS, *ops.SCANS, *ops.PRODUCTS),
}
_ONE_DTYPE = {"cat", "scatter"}  # their operands must agree


@dataclass(frozen=True)
class Retyped:
    program: Program
    note: str


def retype(program: Program, dtype: str) -> Retyped:
    """`program` must know its values' dtypes."""
    retyper = _Retyper(program, dtype)
    if retyper.old <= {dtype}:
        return Retyped(
            program, "" if retyper.old else "`--dtype` changed nothing: no input is floating."
        )
    for op in program.ops:
        retyper.visit(op)
    made_by = [retyper.made_by[output.value] for output in program.outputs]
    outputs = list(map(retyper.fitted, retyper.builder.outputs(), made_by))
    return Retyped(retyper.builder.build(outputs), retyper.note())


class _Retyper:
    def __init__(self, program: Program, dtype: str) -> None:
        self.program, self.dtype, self.builder = program, dtype, Builder(program)
        inputs = [each for each in program.inputs if isinstance(each, TensorInput)]
        self.old = {each.dtype for each in inputs if each.dtype in dtypes.FLOATING}
        # Of the floating tensors, as they will be.
        self.types: dict[int, str] = {}
        self.changes: dict[str, list[Op]] = defaultdict(list)
        self.cast_values: dict[tuple[int, str], int] = {}
        self.made_by = program.producers()
        self.computed_with = _computed_with(program)

    def visit(self, op: Op) -> None:
        if self._retypes(op):
            op = op.map_args(lambda arg: DType(self.dtype) if isinstance(arg, DType) else arg)
            self.changes["inputs" if op.is_input else "casts"].append(op)
            if isinstance(given := self.builder.given.get(op.defines[0]), TensorInput):
                self.builder.given[op.defines[0]] = replace(given, dtype=self.dtype)
        op = self.builder.redirected(op)
        if self._became_idle(op):
            self.builder.stand_ins[op.defines[0]] = op.operands[0]
            self.types[op.defines[0]] = self.types[op.operands[0]]
            self.changes["idle"].append(op)
            return
        floating = {value: self.types[value] for value in op.operands if value in self.types}
        if required := self._required(op, set(floating.values())):
            casts = {
                v: self._cast(v, required, op.line)
                for v, has in floating.items()
                if has != required
            }
            self.changes["down" if op.name in ops.PRODUCTS else "up"].append(op)
            op, floating = substituted(op, casts), dict.fromkeys(floating, required)
        self.builder.keep(op)
        named = [arg.name for arg in (*op.args, *op.kwargs.values()) if isinstance(arg, DType)]
        made = next((name for name in named if name != "null"), None)
        made = made or _widest([*floating.values(), *([] if op.name in KEEP_DTYPE else ["float"])])
        for value in op.defines:
            if self.program.values[value].dtype in dtypes.FLOATING and made in dtypes.FLOATING:
                self.types[value] = made

    def fitted(self, output: Output, maker: Op) -> Output:
        """nvFuser would write an update of another dtype into its input without a word."""
        wanted = None if output.alias is None else self.types.get(output.alias)
        if wanted is None or self.types.get(output.value, wanted) == wanted:
            return output
        self.changes["updates"].append(maker)
        return replace(output, value=self._cast(output.value, wanted, maker.line))

    def _became_idle(self, op: Op) -> bool:
        """nvFuser takes a cast that changes nothing for a view, and may cut the fusion at it."""
        if op.name != "cast" or not op.operands or op.operands[0] not in self.types:
            return False
        source, made = op.operands[0], op.defines[0]
        was = [self.program.values[v].dtype for v in (self.made_by[made].operands[0], made)]
        if op.arg(1, "dtype") != DType(self.types[source]) or was[0] == was[1]:
            return False
        # An output must stay a tensor of its own.
        outputs = {output.value for output in self.builder.outputs()}
        return made not in outputs or not (source in outputs or self.made_by[source].is_input)

    def _retypes(self, op: Op) -> bool:
        if op.name not in {"define_tensor", "cast", *ops.FACTORIES}:
            return False
        was = self.program.values[op.defines[0]].dtype
        if was not in self.old or was == self.dtype:
            return False
        if op.is_input or was != "float":
            return True
        # Float is also what fusions compute in. Only a cast that nothing computes with goes "back".
        return op.name == "cast" and op.defines[0] not in self.computed_with

    def _required(self, op: Op, operands: set[str]) -> str | None:
        if op.name in NEED_FLOAT and operands & {"half", "bfloat16"}:
            return _widest(["float", *operands])
        if op.name in _ONE_DTYPE and len(operands) > 1:
            return _widest(["float", *operands])
        if op.name in ops.PRODUCTS and op.name != "sdpfa_bwd" and len(operands) > 1:
            return self.dtype
        return None

    def _cast(self, value: int, dtype: str, line: int | None) -> int:
        if (value, dtype) not in self.cast_values:
            like = Value(True, dtype, self.program.values[value].shape)
            cast = self.builder.add("cast", Ref(value), DType(dtype), like=like, line=line)
            self.cast_values[value, dtype] = cast.id
        return self.cast_values[value, dtype]

    def note(self) -> str:
        changed = count(len(self.changes["inputs"]), "input")
        if casts := self.changes["casts"]:
            changed += f" and {count(len(casts), 'cast')}{_lines(casts)}"
        old = listed(sorted(self.old - {self.dtype}))
        said = [f"`--dtype` changed {changed} from {old} to {self.dtype}."]
        for key, what in (
            ("up", "an upcast, which nvFuser requires,"),
            ("down", f"a cast to {self.dtype}"),
        ):
            if before := self.changes[key]:
                names = listed(sorted({op.name for op in before}))
                said.append(f"It put {what} before {names}{_lines(before)}.")
        if idle := self.changes["idle"]:
            said.append(f"It dropped {count(len(idle), 'cast')} that no longer changed anything.")
        if updates := self.changes["updates"]:
            said.append(f"What overwrites an input is cast to {self.dtype}{_lines(updates)}.")
        returned = enumerate(self.program.returned)
        floats = [i for i, value in returned if self.types.get(value) == "float" != self.dtype]
        if floats:
            stay = "stays" if len(floats) == 1 else "stay"
            said.append(f"{numbered('Output', floats)} {stay} float.")
        return " ".join(said)


def _computed_with(program: Program) -> set[int]:
    """The values that reach arithmetic other than a matrix product, if only through views."""
    found: set[int] = set()
    for op in reversed(program.ops):
        passes_on = op.name in ops.VIEWS and found.isdisjoint(op.defines)
        if not passes_on and op.name not in {"size", *ops.PRODUCTS}:
            found.update(op.operands)
    return found


def _widest(names: list[str]) -> str | None:
    return max(names, key=lambda name: dtypes.BY_NAME[name].bits, default=None)


def _lines(some: list[Op]) -> str:
    lines = [op.line for op in some if op.line]
    return f" ({numbered('line', lines)})" if lines else ""
