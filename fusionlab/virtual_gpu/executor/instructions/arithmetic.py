"""Arithmetic and comparisons: on integers, on floats, and on packed pairs of floats."""

from fusionlab.virtual_gpu.executor.instructions import floats
from fusionlab.virtual_gpu.executor.operation import (
    BITS,
    CARRY,
    FLOATS,
    HALVES,
    INTEGERS,
    Handler,
    Operation,
)
from fusionlab.virtual_gpu.ptx.parser import bits

_PAIRS = ("f16x2", "bf16x2", "f32x2")
_INTEGER = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "neg": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "min": "MIN({0}, {1})",
    "max": "MAX({0}, {1})",
    # A GPU gives some value where the CPU would stop: for x / 0, and for the least integer / -1.
    "div": "{1} == 0 ? -1 : {signed} && {1} == -1 ? -{0} : {0} / {1}",
    "rem": "{1} == 0 ? -1 : {signed} && {1} == -1 ? 0 : {0} % {1}",
}
# {f} is the suffix of libm's functions. Most approximate instructions get its more exact results.
_FLOAT = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "fma{f}({0}, {1}, {2})",
    "mad": "fma{f}({0}, {1}, {2})",
    "rcp": "1 / {0}",
    "sqrt": "sqrt{f}({0})",
    "rsqrt": "1 / sqrt{f}({0})",
    "ex2": "exp2{f}({0})",
    "lg2": "log2{f}({0})",
    "sin": "sin{f}({0})",
    "cos": "cos{f}({0})",
    "tanh": "tanh{f}({0})",
    "neg": "-{0}",
    "abs": "fabs{f}({0})",
    "min": "least{f}({0}, {1})",
    "max": "greatest{f}({0}, {1})",
    "copysign": "copysign{f}({1}, {0})",
}
_ROUNDED = ("add", "sub", "mul", "div", "fma", "mad", "rcp", "sqrt")
_APPROXIMATE = ("div", "rcp", "sqrt", "rsqrt", "ex2", "lg2", "sin", "cos", "tanh")
_APPROXIMATE_F32 = {"div": "approximate_quotient({0}, {1})", "ex2": "power_of_two({0})"}
_SATURATING = ("add", "sub", "mul", "fma", "mad")

_ORDERED = {
    "eq": "{0} == {1}",
    "ne": "{0} < {1} || {0} > {1}",
    **dict.fromkeys(["lt", "lo"], "{0} < {1}"),
    **dict.fromkeys(["le", "ls"], "{0} <= {1}"),
    **dict.fromkeys(["gt", "hi"], "{0} > {1}"),
    **dict.fromkeys(["ge", "hs"], "{0} >= {1}"),
}
_NAN = "{0} != {0} || {1} != {1}"
_COMPARISONS = {
    **_ORDERED,
    **{f"{name}u": f"{_NAN} || {_ORDERED[name]}" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "nan": _NAN,
    "num": f"!({_NAN})",
}
_JOINS = {"and": "&", "or": "|", "xor": "^"}
_CLASSES = {
    "finite": "isfinite({0})",
    "infinite": "isinf({0}) != 0",
    "number": "{0} == {0}",
    "notanumber": "{0} != {0}",
    "normal": "isnormal({0}) || {0} == 0",
    "subnormal": "fpclassify({0}) == FP_SUBNORMAL",
}
_PLAIN = (*BITS, *INTEGERS)


def _arithmetic(op: Operation) -> str:
    type = op.type((*INTEGERS, *FLOATS, *HALVES, *_PAIRS))
    if type not in INTEGERS:
        return _float(op, type)
    if op.name in ("add", "sub", "mad") and op.take("cc"):
        return _with_carry(op, type, carries_out=True)
    if op.name in ("mul", "mad"):
        return _product(op, type)
    if op.name not in _INTEGER:
        raise op.unsupported()
    to, *sources = op.unpack(1 + _arity(_INTEGER[op.name]))
    values = [op.read(source, type) for source in sources]
    return op.write(to, type, _INTEGER[op.name].format(*values, signed=int(type[0] == "s")))


def _arity(formula: str) -> int:
    return sum(f"{{{index}}}" in formula for index in range(3))


def _full_product(op: Operation, type: str, part: str) -> str:
    """Return the C for the low, the high or the whole product of the first two sources."""
    wide = f"{type[0]}{2 * bits(type)}"
    product = f"({wide}){op.read(op.operands[1], type)} * {op.read(op.operands[2], type)}"
    return f"({product} >> {bits(type)})" if part == "hi" else f"({product})"


def _product(op: Operation, type: str) -> str:
    to, _, _, *addend = op.unpack(3 if op.name == "mul" else 4)
    part = op.need("lo", "hi", "wide")
    result = f"{type[0]}{2 * bits(type)}" if part == "wide" else type
    terms = [_full_product(op, type, part), *(op.read(each, result) for each in addend)]
    return op.write(to, result, " + ".join(terms))


def _carrying_in(op: Operation) -> str:
    return _with_carry(op, op.type(INTEGERS), carries_out=bool(op.take("cc")))


def _with_carry(op: Operation, type: str, carries_out: bool) -> str:
    unsigned = f"u{bits(type)}"
    if op.name.startswith("mad"):
        to, _, _, last = op.unpack(4)
        first = f"({unsigned}){_full_product(op, type, op.need('lo', 'hi'))}"
    else:
        to, source, last = op.unpack(3)
        first = op.read(source, unsigned)
    terms = [f"(u128){first}", op.read(last, unsigned)]
    if op.name.endswith("c"):
        terms.append(CARRY)
    total = (" - " if op.name.startswith("sub") else " + ").join(terms)
    carry = f"{CARRY} = total >> {bits(type)} & 1;" if carries_out else ""
    return f"u128 total = {total};{op.write(to, type, 'total')}{carry}"


def _float(op: Operation, type: str) -> str:
    if op.name not in _FLOAT:
        raise op.unsupported()
    element = floats.element(type)
    formula = _FLOAT[op.name].replace("{f}", "f" if element == "f32" else "")
    to, *sources = op.unpack(1 + _arity(formula))
    is_approximate = op.name in _APPROXIMATE and op.take("approx", "full") == "approx"
    if is_approximate and type == "f32":
        formula = _APPROXIMATE_F32.get(op.name, formula)
    if op.name in ("min", "max") and op.take("NaN"):
        formula = f"isnan({{0}}) || isnan({{1}}) ? NAN : {formula}"
    roundings = ("rn",) if element in HALVES else floats.ROUNDINGS
    rounding = (op.take(*roundings) if op.name in _ROUNDED else None) or "rn"
    flush = f"FLUSH_{element.upper()}" if op.take("ftz") else ""
    clamp = "saturate" if op.name in _SATURATING and op.take("sat") else ""
    if op.name == "fma" and element in HALVES and op.take("relu"):
        clamp = "relu"
    results = []
    for numbers in zip(*(floats.read(op, source, type) for source in sources), strict=True):
        # Halves are computed in double, so that they are rounded only once.
        values = [f"{'(f64)' if element in HALVES else ''}{flush}({each})" for each in numbers]
        results.append(f"{clamp}({flush}({_rounded(op, element, formula, values, rounding)}))")
    if type in FLOATS:
        keeps_nan = type == "f64" or op.name in ("neg", "abs", "copysign")
        return op.write(to, type, results[0] if keeps_nan else f"canonical({results[0]})")
    return op.write(to, type, floats.packed([floats.rounded(r, element) for r in results], type))


def _rounded(op: Operation, type: str, formula: str, values: list[str], rounding: str) -> str:
    if rounding == "rn":
        return formula.format(*values)
    if (op.name, type, rounding) == ("fma", "f32", "rm"):  # every expf has one, so it must be quick
        return f"fma_downward({', '.join(values)})"
    return floats.in_mode(rounding, type, formula, values)


def _compare(op: Operation, type: str) -> list[str]:
    """Return the C for a comparison and for its opposite, or for those of the halves of a pair."""
    formula, join = _COMPARISONS[op.need(*_COMPARISONS)], op.take(*_JOINS)
    _, a, b, *other = op.unpack(4 if join else 3)
    if type in _PLAIN:
        tests = [formula.format(op.read(a, type), op.read(b, type))]
    else:
        flush = f"FLUSH_{floats.element(type).upper()}" if op.take("ftz") else ""
        pairs = zip(floats.read(op, a, type), floats.read(op, b, type), strict=True)
        tests = [formula.format(f"{flush}({x})", f"{flush}({y})") for x, y in pairs]
    if len(tests) == 1:
        tests.append(f"!({tests[0]})")
    joined = f" {_JOINS[join]} {op.read(other[0], 'pred')}" if join else ""
    return [f"({test}){joined}" for test in tests]


def _set_predicate(op: Operation) -> str:
    first, second = _compare(op, op.type((*_PLAIN, *FLOATS, *HALVES, "f16x2", "bf16x2")))
    to, to_second = op.both(op.operands[0])
    if to_second == "_":
        return op.write(to, "pred", first)
    both = f"u8 first = {first}, second = {second};"
    return both + op.write(to, "pred", "first") + op.write(to_second, "pred", "second")


def _set(op: Operation) -> str:
    type = op.type(("u32", "s32", "f32"))
    test, _ = _compare(op, op.type((*_PLAIN, *FLOATS, *HALVES)))
    return op.write(op.operands[0], type, f"({test}) ? {1 if type == 'f32' else -1} : 0")


def _select(op: Operation) -> str:
    type = op.type((*_PLAIN, *FLOATS))
    to, a, b, which = op.unpack(4)
    return op.write(to, type, f"{op.read(which, 'pred')} ? {op.read(a, type)} : {op.read(b, type)}")


def _test_class(op: Operation) -> str:
    to, a = op.unpack(2)
    return op.write(to, "pred", _CLASSES[op.need(*_CLASSES)].format(op.read(a, op.type(FLOATS))))


TABLE: dict[str, Handler] = {
    **dict.fromkeys([*_INTEGER, *_FLOAT], _arithmetic),
    **dict.fromkeys(["addc", "subc", "madc"], _carrying_in),
    "setp": _set_predicate,
    "set": _set,
    "selp": _select,
    "testp": _test_class,
}
