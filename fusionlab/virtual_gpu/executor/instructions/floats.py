"""Floats of every width: reading them as numbers, rounding to them, and all conversions."""

from collections.abc import Sequence

from fusionlab.virtual_gpu.executor.operation import FLOATS, HALVES, INTEGERS, Handler, Operation
from fusionlab.virtual_gpu.ptx.parser import Operand, bits

ROUNDINGS = {"rn": "FE_TONEAREST", "rz": "FE_TOWARDZERO", "rm": "FE_DOWNWARD", "rp": "FE_UPWARD"}
_WHOLE = (*INTEGERS, "s8", "u8")
_PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2", "e2m1x2", "ue8m0x2")
_TYPES = (*_WHOLE, *FLOATS, *HALVES, *_PAIRS)
_TO_WHOLE_NUMBER = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def element(type: str) -> str:
    """Return the type of each half of a pair, or else the type itself."""
    return type.removesuffix("x2")


def read(op: Operation, operand: Operand, type: str) -> list[str]:
    """Return the C for the one number of an operand, or for the low and the high one of a pair."""
    value = op.read(operand, type)
    if type in FLOATS:
        return [value]
    if type == element(type):
        return [f"from_{type}({value})"]
    width = bits(type) // 2
    halves = [f"{value} & {2**width - 1}u", f"{value} >> {width}"]
    return [f"from_{element(type)}({half})" for half in halves]


def rounded(value: str, type: str, rounding: str = "rn", stays_finite: bool = False) -> str:
    """Return the C for the bits of a number as this float."""
    if type == "f32":
        return f"BITS(f32, u32, {value})"
    if type == "ue8m0":
        return f"executor_to_ue8m0({value}, {ROUNDINGS[rounding]}, {int(stays_finite)})"
    return f"executor_narrow({value}, {type.upper()}, {ROUNDINGS[rounding]}, {int(stays_finite)})"


def packed(parts: Sequence[str], type: str) -> str:
    """Return the C that joins the bits of a low and a high half, if there are two."""
    if len(parts) == 1:
        return parts[0]
    return f"(u64){parts[0]} | (u64){parts[1]} << {bits(type) // 2}"


def in_mode(rounding: str, type: str, formula: str, values: Sequence[str]) -> str:
    """Return the C that computes a formula with the CPU's rounding set. It is slow."""
    names = [f"x{index}" for index in range(len(values))]
    given = "".join(
        f"volatile __auto_type {name} = {value};" for name, value in zip(names, values, strict=True)
    )
    return (
        f"({{ {given} fesetround({ROUNDINGS[rounding]});"
        f" volatile {type} y = {formula.format(*names)}; fesetround(FE_TONEAREST); y; }})"
    )


def _convert(op: Operation) -> str:
    type, given = op.type(_TYPES), op.type(_TYPES)
    if given in _PAIRS and type not in _PAIRS:
        raise op.unsupported()
    to, *sources = op.unpack(3 if type in _PAIRS and given not in _PAIRS else 2)
    flush = "FLUSH_F32" if "f32" in (type, given) and op.take("ftz") else ""
    if given in _WHOLE:
        value = op.read(sources[0], given)
        values = [f"unrounded({value})" if type in HALVES else value]
    else:  # of two sources, the first is the high half
        values = [each for source in reversed(sources) for each in read(op, source, given)]
        if given == "f32":
            values = [f"{flush}({value})" for value in values]
        if rounding := op.take(*_TO_WHOLE_NUMBER):
            function = _TO_WHOLE_NUMBER[rounding] + ("" if given == "f64" else "f")
            values = [f"{function}({value})" for value in values]
    if type in _WHOLE:
        return op.write(to, type, _to_integer(op, values[0], type, given))
    if clamp := op.take("sat", "relu"):
        values = [f"{'saturate' if clamp == 'sat' else 'relu'}({value})" for value in values]
    return op.write(to, type, _to_float(op, values, type, given, flush if type == "f32" else ""))


def _to_integer(op: Operation, value: str, type: str, given: str) -> str:
    if not op.take("sat") and given in _WHOLE:
        return value
    magnitude = bits(type) - (type[0] == "s")
    least, greatest = f"-((s128)1 << {magnitude})" if type[0] == "s" else "0", 2**magnitude - 1
    if given in _WHOLE:
        return f"MIN(MAX((s128){value}, {least}), (s128){greatest}u)"
    nan = 2 ** (bits(type) - 1) if given == "f64" or bits(type) == 64 else 0
    return (
        f"({{ f64 x = {value}; x != x ? ({type}){nan}u : x >= 0x1p{magnitude} ? "
        f"({type}){greatest}u : ({type})MAX(x, (f64)({least})); }})"
    )


def _to_float(op: Operation, values: list[str], type: str, given: str, flush: str) -> str:
    rounding = op.take(*ROUNDINGS) or "rn"
    if type in FLOATS:
        if rounding == "rn":
            return f"{flush}(({type}){values[0]})"
        return f"{flush}({in_mode(rounding, type, '{0}', values)})"
    single, stays_finite = element(type), bool(op.take("satfinite"))
    if given == "f32" and single in HALVES and rounding == "rn" and not stays_finite:
        return packed([f"to_{single}({value})" for value in values], type)
    return packed([rounded(v, single, rounding, stays_finite) for v in values], type)


TABLE: dict[str, Handler] = {"cvt": _convert}
