"""Lowering PTX instructions to the interpreter's steps, and giving each its cost.

Integers are computed. Floats are not: each counts as an ordinary number near 1, so a kernel takes
the paths of ordinary data, and not those for NaN, zero or huge arguments. Unlike the executor, the
sampler ignores a modifier that it does not know: a rough count is better than none.
"""

import operator
import struct
from collections.abc import Callable
from functools import cache

from fusionlab.virtual_gpu.ptx import inlining, parser
from fusionlab.virtual_gpu.ptx.inlining import Symbols
from fusionlab.virtual_gpu.ptx.parser import (
    Address,
    Instruction,
    Label,
    Module,
    Operand,
    Unsupported,
    VectorOperand,
)
from fusionlab.virtual_gpu.sampler.steps import (
    LOCAL,
    SPACE_SHIFT,
    STATICS,
    Cost,
    Register,
    Step,
    StepOp,
)

_ORDINARY = (0.75, 0.8)  # as the first and the second operand of a comparison
_ORDINARY_BITS = {32: "0f3F400000", 64: "0d3FE8000000000000"}
_SPACES = {"static": STATICS, "local": LOCAL}
_ORDERED = {"volatile", "acquire", "relaxed"}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_UNSIGNED_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_DIRECT = {
    "add": StepOp.ADD,
    "sub": StepOp.SUB,
    "div": StepOp.DIV,
    "rem": StepOp.REM,
    "shl": StepOp.SHL,
    "shr": StepOp.SHR,
    "min": StepOp.MINIMUM,
    "max": StepOp.MAXIMUM,
    "and": StepOp.AND,
    "or": StepOp.OR,
    "xor": StepOp.XOR,
    "selp": StepOp.SELECT,
    "popc": StepOp.ONES,
    "bfe": StepOp.EXTRACT,
    "prmt": StepOp.PERMUTE,
}


# For the costs.
_FREE = ("mov", "cvta", "ret")
_TENSOR_CORES = ("mma", "wmma", "wgmma", "tcgen05")
_SPECIAL = ("div", "rem", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh")
_ON_FLOAT_LANES = ("add", "sub", "mul", "mad", "fma")
_EXACT_FLOAT = {"div": 9, "sqrt": 9, "rcp": 8}
_EXACT_DOUBLE = Cost(1, 18, 1, 8)
_INTEGER_DIVISION = Cost(1, 18, 1)  # the divisor's reciprocal is often shared
_LONG_DIVISION = Cost(1, 70, 3)
_LONG = {"mul": 3, "mad": 3, "add": 2, "sub": 2, "shl": 2, "shr": 2, "setp": 2, "selp": 2}


def lower(module: Module, symbols: Symbols) -> list[Step]:
    """Return the steps of a kernel in the order of its text, or raise Unsupported."""
    steps = []
    for each in inlining.statements(module, symbols):
        if isinstance(each, Label):
            steps.append(Step(label=each.name))
            continue
        instruction = each if isinstance(each, Instruction) else each.instruction
        op = _Lowering(instruction, symbols, len(steps))
        if isinstance(each, inlining.Jump):
            op.add(StepOp.BRANCH).target = each.target
        elif not isinstance(each, inlining.FailedAssertion):  # stand-ins may fail one
            _HANDLERS.get(op.name, _other)(op)
        steps += op.steps or [Step()]
        steps[-1].cost = _cost(instruction.opcode)
    return steps


class _Lowering:
    """One instruction, and its steps so far."""

    def __init__(self, instruction: Instruction, symbols: Symbols, index: int) -> None:
        self.opcode, self.operands = instruction.opcode, instruction.operands
        opcode = parser.decode(instruction.opcode)
        self.name, self.modifiers, self.types = opcode.name, opcode.unscoped, opcode.types
        self.steps: list[Step] = []
        self.symbols, self._index = symbols, index
        self._guard: Register | None = None
        if instruction.guard:
            self._guard = self.read(instruction.guard)

    @property
    def is_float(self) -> bool:
        return any(type[0] in "fe" or type[:2] in ("bf", "ue") for type in self.types)

    def add(
        self, op: StepOp, *sources: Register, to: Operand | None = None, type: str = ""
    ) -> Step:
        """Add a step on the instruction's last type. Without `to`, it writes a temporary."""
        type = type or (self.types[-1] if self.types else "b64")
        result: Register | None = f"temporary {self._index + len(self.steps)}"
        if op <= StepOp.STORE or to == "_":
            result = None
        elif to is not None:
            result = self.symbols.find(str(to)).register
        bits = 1 if type == "pred" else parser.bits(type)
        self.steps.append(Step(op, result, sources, bits, type[0] == "s", guard=self._guard))
        return self.steps[-1]

    def value(self, op: StepOp, *sources: Register, type: str = "") -> Register:
        temporary = self.add(op, *sources, type=type).to
        assert temporary is not None
        return temporary

    def move(self, to: Operand, source: Register, type: str = "") -> Step:
        return self.add(StepOp.OR, source, "0", to=to, type=type)

    def read(self, operand: Operand) -> Register:
        if not isinstance(operand, str):
            raise Unsupported(f"the operands of {self.opcode}")
        if operand[0] == "!":
            return self.value(StepOp.XOR, self.read(operand[1:]), "1", type="pred")
        if operand[0] in "-0123456789":
            return operand
        symbol = self.symbols.find(operand)
        if symbol.space:
            return str((_SPACES.get(symbol.space, 0) << SPACE_SHIFT) + symbol.offset)
        return operand if symbol.register is None else symbol.register

    def sources(self) -> list[Register]:
        return [self.read(operand) for operand in self.operands[1:]]

    def access(
        self, op: StepOp, place: Operand, bits: int, skip: int = 0, to: Operand | None = None
    ) -> Step:
        if not isinstance(place, Address):
            raise Unsupported(f"the operands of {self.opcode}")
        step = self.add(op, self.read(place.base), to=to)
        step.bits, step.offset = bits, place.offset + skip // 8
        return step


def _elements(operand: Operand) -> tuple[Operand, ...]:
    """Return the registers of a vector or of a|b, or the operand itself."""
    if isinstance(operand, VectorOperand):
        return operand.items
    return tuple(operand.split("|")) if isinstance(operand, str) else ()


def _other(op: _Lowering) -> None:
    """Give stand-ins to the results of an instruction on floats, or of an unknown one."""
    results = _elements(op.operands[0]) if op.operands else ()
    for to in (each for each in results if parser.number(str(each)) is None):
        if not op.is_float:
            sources = (op.read(element) for each in op.operands[1:] for element in _elements(each))
            op.add(StepOp.UNKNOWN, *sources, to=to, type="b64").opcode = op.opcode
        elif op.types[0][0] in "su":
            op.add(StepOp.STAND_IN, to=to, type="b64").is_data = True
        else:
            op.move(to, _ORDINARY_BITS.get(parser.bits(op.types[0]), "1"), "b64").is_data = True


def _integer(op: _Lowering) -> None:
    if op.is_float or op.modifiers & {"cc", "sat", "relu"}:
        _other(op)
        return
    to, sources = op.operands[0], op.sources()
    if op.name in _DIRECT:
        op.add(_DIRECT[op.name], *sources, to=to)
    elif op.name in ("mul", "mad"):
        product = op.value(StepOp.MUL_HIGH if "hi" in op.modifiers else StepOp.MUL, *sources[:2])
        op.add(StepOp.ADD, product, sources[2] if op.name == "mad" else "0", to=to, type="b64")
    elif op.name == "cvt":
        op.move(to, op.value(StepOp.OR, sources[0], "0"), op.types[0])
    elif op.name == "not":
        op.add(StepOp.XOR, sources[0], "-1", to=to)
    elif op.name == "neg":
        op.add(StepOp.SUB, "0", sources[0], to=to)
    elif op.name == "abs":
        op.add(StepOp.MAXIMUM, sources[0], op.value(StepOp.SUB, "0", sources[0]), to=to)
    else:
        op.add(
            StepOp.SUB, str(parser.bits(op.types[0])), op.value(StepOp.BIT_LENGTH, *sources), to=to
        )


def _insert_bits(op: _Lowering) -> None:
    field, base, start, length = op.sources()
    ones = op.value(StepOp.SUB, op.value(StepOp.SHL, "1", length), "1")
    differences = op.value(StepOp.XOR, op.value(StepOp.SHL, field, start), base)
    changes = op.value(StepOp.AND, differences, op.value(StepOp.SHL, ones, start))
    op.add(StepOp.XOR, base, changes, to=op.operands[0])


def _move(op: _Lowering) -> None:
    to, source = op.operands[:2]
    parts = _elements(to if isinstance(to, VectorOperand) else source)
    width = parser.bits(op.types[0]) // len(parts)
    if isinstance(to, VectorOperand):
        for index, part in enumerate(parts):
            op.add(StepOp.SHR, op.read(source), str(index * width), to=part)
        return
    packed = op.read(parts[0])
    for index, part in enumerate(parts[1:], 1):
        low = op.value(StepOp.AND, packed, str(2 ** (index * width) - 1))
        packed = op.value(StepOp.OR, low, op.value(StepOp.SHL, op.read(part), str(index * width)))
    op.move(to, packed)


def _compare(op: _Lowering) -> None:
    others = {*op.types, "and", "or", "xor", "ftz"}
    how = next(each for each in parser.decode(op.opcode).modifiers if each not in others)
    how = _UNSIGNED_COMPARISONS.get(how, how)
    if op.is_float:
        result: Register = str(int(_compare_floats(how, op.operands[1], op.operands[2])))
    else:
        a, b = map(op.read, op.operands[1:3])
        operands = (b, a) if how in ("gt", "le") else (a, b)
        result = op.value(StepOp.EQUAL if how in ("eq", "ne") else StepOp.LESS, *operands)
    is_opposite = not op.is_float and how in ("ne", "le", "ge")
    join = next((_DIRECT[each] for each in ("and", "or", "xor") if each in op.modifiers), StepOp.OR)
    other = op.read(op.operands[3]) if len(op.operands) > 3 else "0"
    for index, to in enumerate(_elements(op.operands[0])):
        value = op.value(StepOp.XOR, result, "1", type="pred") if is_opposite != index else result
        op.add(join, value, other, to=to, type="pred").is_data = op.is_float


def _compare_floats(how: str, a: Operand, b: Operand) -> bool:
    if how in ("nan", "num"):
        return how == "num"
    first = _float(str(a), _ORDINARY[0])
    second = first if a == b else _float(str(b), _ORDINARY[1])
    return bool(_COMPARISONS[how.removesuffix("u")](first, second))


def _float(text: str, otherwise: float) -> float:
    if text[:2] not in ("0f", "0d"):
        return otherwise
    return float(struct.unpack(f">{text[1]}", bytes.fromhex(text[2:]))[0])


def _test_class(op: _Lowering) -> None:
    is_true = bool(op.modifiers & {"finite", "number", "normal"})
    op.move(op.operands[0], str(int(is_true)), "pred").is_data = True


def _load(op: _Lowering) -> None:
    place, elements, bits = op.operands[1], _elements(op.operands[0]), parser.bits(op.types[0])
    if "shared" in op.modifiers:
        _load_shared(op)
        return
    if not op.modifiers & {"param", "local", "const"}:
        op.access(StepOp.COUNT_LOAD, place, bits * len(elements))
    for index, to in enumerate(elements):
        step = op.access(StepOp.LOAD, place, bits, index * bits, to=to)
        step.is_data = bool(op.modifiers & {"global", *_ORDERED})
        step.is_poll = bool(op.modifiers & _ORDERED) and bits == 64 and not op.is_float


def _load_shared(op: _Lowering) -> None:
    """A named variable is 0: nvFuser's only one holds the zero that it hides from NVRTC."""
    base = op.operands[1].base if isinstance(op.operands[1], Address) else ""
    is_named = parser.number(base) is None and op.symbols.find(base).space == "shared"
    for to in _elements(op.operands[0]):
        if is_named:
            op.move(to, "0")
        else:
            op.add(StepOp.STAND_IN, to=to).is_data = True


def _store(op: _Lowering) -> None:
    place, elements, bits = op.operands[0], _elements(op.operands[1]), parser.bits(op.types[0])
    if not op.modifiers & {"param", "local", "shared"}:
        op.access(StepOp.COUNT_STORE, place, bits * len(elements))
    if not op.modifiers & {"global", "shared"} and not op.is_float:
        for index, source in enumerate(map(op.read, elements)):
            step = op.access(StepOp.STORE, place, bits, index * bits)
            step.sources += (source,)


def _atomic(op: _Lowering) -> None:
    if "shared" not in op.modifiers:
        op.access(StepOp.COUNT_STORE, op.operands[op.name == "atom"], parser.bits(op.types[0]))
    if op.name == "atom":
        op.add(StepOp.STAND_IN, to=op.operands[0]).is_data = True


def _copy(op: _Lowering) -> None:
    """Count cp.async as a load. What TMA moves is taken to fill its sectors."""
    if "global" in op.modifiers and "bulk" not in op.modifiers:
        op.access(StepOp.COUNT_LOAD, op.operands[1], 8 * (parser.number(str(op.operands[2])) or 0))


def _exchange(op: _Lowering) -> None:
    """Give each lane its own value, as if all agreed."""
    to, *in_range = _elements(op.operands[0])
    op.move(to, op.read(op.operands[1]), "b32")
    for each in in_range:
        op.move(each, "1", "pred")


def _elect(op: _Lowering) -> None:
    op.add(StepOp.EQUAL, "%laneid", "0", to=_elements(op.operands[0])[-1], type="b32")


def _barrier(op: _Lowering) -> None:
    if "red" in op.modifiers:
        op.move(op.operands[0], op.read(op.operands[-1]), "pred")
    if not op.modifiers & {"warp", "arrive"}:
        op.add(StepOp.CLUSTER_BARRIER if "cluster" in op.modifiers else StepOp.BARRIER)


def _mbarrier(op: _Lowering) -> None:
    if op.modifiers & {"test_wait", "try_wait"}:
        op.add(StepOp.BARRIER)
        op.move(op.operands[0], "1", "pred")


def _fence(op: _Lowering) -> None:
    if op.modifiers & {"gl", "gpu", "sys"}:
        op.add(StepOp.FENCE)


_HANDLERS: dict[str, Callable[[_Lowering], None]] = {
    **dict.fromkeys([*_DIRECT, "mul", "mad", "cvt", "not", "neg", "abs", "clz"], _integer),
    **dict.fromkeys(["mov", "cvta", "mapa"], _move),
    "bfi": _insert_bits,
    "setp": _compare,
    "testp": _test_class,
    "ld": _load,
    "st": _store,
    **dict.fromkeys(["atom", "red"], _atomic),
    "cp": _copy,
    **dict.fromkeys(["shfl", "vote"], _exchange),
    "elect": _elect,
    **dict.fromkeys(["bar", "barrier"], _barrier),
    "mbarrier": _mbarrier,
    **dict.fromkeys(["membar", "fence"], _fence),
    **dict.fromkeys(["nanosleep", "prefetch"], lambda op: None),
}


@cache
def _cost(text: str) -> Cost:
    """Return roughly what an opcode becomes in machine code, or raise Unsupported.

    ptxas removes moves and reads parameters and constants in place, but expands divisions and
    64-bit integers. The lengths are those of its usual paths.
    """
    opcode = parser.decode(text)
    name, has = opcode.name, set(opcode.modifiers)
    if name in _TENSOR_CORES:
        raise Unsupported("the time of tensor cores")
    if name in _FREE or has & {"param", "const"}:
        return Cost(1)
    if name in ("ld", "st"):
        return Cost(1, 1)
    if "f64" in has:
        return _EXACT_DOUBLE if name in _SPECIAL and "rn" in has else Cost(1, 1, 0, name != "selp")
    if name == "cvt":
        converts_integer = "f32" in has and not has & {"f16", "bf16", "f16x2", "bf16x2", "sat"}
        return Cost(1, 1, converts_integer and "satfinite" not in has)
    if name in _ON_FLOAT_LANES and "f32" in has:
        return Cost(1, 1, single=1)
    is_long = bool(has & {"s64", "u64", "b64"})
    if name in ("div", "rem") and "f32" not in has:
        return _LONG_DIVISION if is_long else _INTEGER_DIVISION
    if name in _SPECIAL:
        return Cost(1, 2 if "approx" in has else _EXACT_FLOAT.get(name, 2), 1)
    return Cost(1, _LONG.get(name, 1) if is_long else 1)
