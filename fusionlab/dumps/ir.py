"""nvFuser's printed fusion IR."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fusionlab.model import dtypes
from fusionlab.model.program import Program

# T5_l_float[iS10{i0}, rS12{i2}], and before 2024 without the dtype.
_TENSOR = re.compile(r"\b(T\d+)_(?:sym|[glst])(?:_([\w:<>]+))?\[([^\[\]]*(?:\[\d+\][^\[\]]*)*)\]")
_AXIS = re.compile(r"([a-z?])\w*\{([^{}]*)\}")
_NAME = re.compile(r"\b[A-Za-z]+\d+\b")
_TENSOR_NAME = re.compile(r"\bT\d+\b")
_CALL = re.compile(r"([A-Za-z_][\w.:]*)(?:<[^(]*>)?\s*\(")
_OLD_KINDS = {"view": "reshape"}

COPIES = {"Set", "SegmenterSet"}
VIEWS = COPIES | {"Set.Permute", "reshape", "squeeze", "broadcast", "expand", "slice"}


class DumpError(Exception):
    """nvFuser printed something that this version of fusionlab cannot read."""


@dataclass(frozen=True)
class Axis:
    extent: str
    reduced: bool = False
    expanded: bool = False  # `extent` elements that share one place in memory


@dataclass(frozen=True)
class IrTensor:
    dtype: str | None
    axes: tuple[Axis, ...]


@dataclass(frozen=True)
class Expr:
    kind: str  # the function that it calls, or its operator
    outputs: tuple[str, ...]
    inputs: tuple[str, ...]  # tensors only
    text: str  # the right-hand side, with tensors cut to their names


@dataclass
class Fusion:
    inputs: list[str] = field(default_factory=list)  # tensors and scalars, by position
    outputs: list[str] = field(default_factory=list)
    exprs: list[Expr] = field(default_factory=list)  # those that make tensors, in order
    scalars: dict[str, str] = field(default_factory=dict)  # name: the expression that defines it
    tensors: dict[str, IrTensor] = field(default_factory=dict)

    def definitions(self) -> dict[str, Expr]:
        return {name: expr for expr in self.exprs for name in expr.outputs}


def shortened(text: str) -> str:
    """The text with its tensors cut to their names."""
    return _TENSOR.sub(r"\1", text)


def is_cast(expr: Expr) -> bool:
    return bool(re.fullmatch(r"cast|__to_\w+|__\w+2\w+", expr.kind))


def parse_tensor(text: str) -> tuple[str, IrTensor]:
    if not (match := _TENSOR.search(text)):
        raise DumpError(f"expected a tensor, found {text[:80]!r}")
    return match[1], _tensor(match, text[match.end() :])


def parse_fusion(text: str) -> Fusion:
    """The first fusion in `text`: its lists of inputs and outputs, then its `%kernel { }`."""
    head, found, rest = text.partition("%kernel")
    if not found:
        raise DumpError(f"expected a fusion, found {text[:80]!r}")
    body = re.split(r"^(?:\}|TransformPrinter)", rest.partition("\n")[2], maxsplit=1, flags=re.M)
    inputs, _, outputs = head.partition("Inputs:")[2].partition("Outputs:")
    return parse_parts(inputs, outputs, body[0])


def parse_defined(text: str, program: Program, names: Sequence[str | None]) -> Fusion:
    """A program's own IR, where its values have these names. nvFuser 0.1 lists no inputs there."""
    fusion = parse_fusion(text)
    fusion.inputs = fusion.inputs or [names[op.defines[0]] or "" for op in program.input_ops]
    fusion.outputs = fusion.outputs or [names[each.value] or "" for each in program.outputs]
    return fusion


def parse_parts(inputs: str, outputs: str, body: str) -> Fusion:
    fusion = Fusion()
    fusion.inputs = _listed(inputs, fusion)
    fusion.outputs = _listed(outputs, fusion)

    def shorten(match: re.Match[str]) -> str:
        if match[1] not in fusion.tensors:
            fusion.tensors[match[1]] = _tensor(match)
        return match[1]

    for statement in _statements(_TENSOR.sub(shorten, body)):
        left, _, right = statement.partition("= ")
        right = right.strip().removesuffix(";")
        if made := _known(left, fusion):
            fusion.exprs.append(Expr(_kind(right), made, _known(right, fusion), right))
        elif name := _NAME.search(left):
            fusion.scalars[name[0]] = right
    return fusion


def _known(text: str, fusion: Fusion) -> tuple[str, ...]:
    return tuple(name for name in _TENSOR_NAME.findall(text) if name in fusion.tensors)


def _listed(text: str, fusion: Fusion) -> list[str]:
    names = []
    for line in filter(None, map(str.strip, text.splitlines())):
        if _TENSOR.match(line):
            name, fusion.tensors[name] = parse_tensor(line)
        else:
            name = line.split()[0].rstrip(",")
        names.append(name)
    return names


def _tensor(match: re.Match[str], after: str = "") -> IrTensor:
    row = dtypes.BY_CUDA.get(match[2] or after.strip(", \n"))
    axes = []
    for kind, extent in _AXIS.findall(match[3]):
        own, _, expanded = extent.rpartition(" : ")[2].partition(" ex ")
        axes.append(Axis(expanded or own, reduced=kind == "r", expanded=bool(expanded)))
    return IrTensor(row.name if row else None, tuple(axes))


def _statements(body: str) -> list[str]:
    """A statement runs on over indented lines, and until it has an `=` and closed brackets."""
    statements: list[str] = []
    complete = True
    for line in filter(str.strip, body.splitlines()):
        if not statements or (complete and not line[0].isspace()):
            statements.append(line)
        else:
            statements[-1] += " " + line.strip()
        last = statements[-1]
        complete = "= " in last and last.count("(") <= last.count(")")
    return statements


def _kind(right: str) -> str:
    call = _CALL.match(right)
    if call and not right.startswith(("double(", "float(")):
        return _OLD_KINDS.get(call[1], call[1])
    operator = re.search(r" ([-+*/%<>=!&|^]+) |^([-!~])", right)
    return (operator[1] or operator[2]) if operator else "cast"
