"""Parsing PTX, as NVRTC and inline assembly write it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache


class Unsupported(Exception):
    """A back end cannot run something. The message names it, as in "the instruction mma"."""


@dataclass(frozen=True)
class VectorOperand:
    """Operands in braces, or a call's in parentheses."""

    items: tuple["Operand", ...]


@dataclass(frozen=True)
class Address:
    base: str
    offset: int = 0
    coordinates: tuple["Operand", ...] = ()  # of a tile, where the base is a tensor map


Operand = str | VectorOperand | Address  # text is a name or a number


@dataclass(frozen=True)
class Instruction:
    opcode: str  # with its modifiers
    operands: tuple[Operand, ...] = ()
    guard: str | None = None
    line: int = 0


@dataclass(frozen=True)
class Opcode:
    """The parts of an opcode such as ld.shared::cta.u32."""

    name: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]  # those of the modifiers that are types
    unscoped: frozenset[str]  # the modifiers, with shared in place of shared::cta


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Registers:
    type: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Variable:
    space: str
    name: str
    size: int  # in bytes; 0 for dynamic shared memory
    alignment: int
    initial: bytes = b""


@dataclass
class Scope:
    """Statements in braces."""

    statements: list["Instruction | Label | Registers | Variable | Scope"] = field(
        default_factory=list
    )


@dataclass(frozen=True)
class Function:
    name: str
    results: tuple[Variable, ...]
    parameters: tuple[Variable, ...]
    body: Scope


@dataclass(frozen=True)
class Module:
    kernel: Function
    functions: dict[str, Function]
    variables: tuple[Variable, ...]


_COMMENTS_AND_HEADERS = re.compile(
    r"//.*|^[ \t]*\.(?:version|target|address_size|loc|file)\b.*|\.section\s+\.debug[^}]*\}", re.M
)
_FUNCTION = re.compile(
    r"\s*(?:\.(?:visible|weak|extern)\s+)*\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*"
    r"(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?[^{;]*(?P<end>[{;])"
)
_STATEMENT = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+):(?!:)|(?P<text>[^;]+);)")
_VARIABLE = re.compile(
    r"(?:\.(?:visible|weak|extern) )*\.(?P<space>global|const|shared|local|param) "
    r"(?:\.align (?P<alignment>\d+) )?\.(?P<type>\w+) (?:\.ptr (?:\.\w+ )*?\.align \d+ )?"
    r"(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?(?: = \{?(?P<values>[^}]*)\}?)?"
)
_INSTRUCTION = re.compile(r"(?:@(?P<guard>\S+) )?(?P<opcode>[a-z][\w.:]*) ?(?P<operands>.*)")
_OPERAND = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,])+")
_TYPE = re.compile(r"(?:[usbf]|bf)(\d+)(x2)?")
_SMALL_FLOATS = {"e4m3x2": 16, "e5m2x2": 16, "ue8m0x2": 16, "e2m1x2": 8}


@cache
def decode(opcode: str) -> Opcode:
    name, *modifiers = opcode.split(".")
    unscoped = frozenset(each.partition("::")[0] for each in modifiers)
    return Opcode(name, tuple(modifiers), tuple(filter(_is_type, modifiers)), unscoped)


def _is_type(modifier: str) -> bool:
    return modifier in ("pred", *_SMALL_FLOATS) or bool(_TYPE.fullmatch(modifier))


def bits(type: str) -> int:
    """Return the bits that a value of this type takes. A predicate takes a byte."""
    if found := _TYPE.fullmatch(type):
        return int(found[1]) * (2 if found[2] else 1)
    if not _is_type(type):
        raise Unsupported(f"the type .{type}")
    return _SMALL_FLOATS.get(type, 8)


def number(text: str) -> int | None:
    """Return an integer, or the bits of a float such as 0f3F800000. Other text gives None."""
    if re.fullmatch(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}", text):
        return int(text[2:], 16)
    if re.fullmatch(r"-?(?:0[xX][\da-fA-F]+|0|[1-9]\d*)U?", text):
        return int(text.removesuffix("U"), 0)
    return None


def parse(text: str) -> Module:
    """Parse a module that holds one kernel."""
    blanked = _COMMENTS_AND_HEADERS.sub(lambda found: "\n" * found[0].count("\n"), text)
    scanner = _Scanner(blanked.rstrip())
    kernels, functions, variables = [], {}, []
    while not scanner.is_at_end:
        if not (head := scanner.take(_FUNCTION)):
            variables.append(_variable(scanner.statement()[0].removesuffix(";")))
        elif head["end"] == "{":
            results, parameters = (
                tuple(map(_variable, _split(head[part] or "")))
                for part in ("results", "parameters")
            )
            functions[head["name"]] = Function(head["name"], results, parameters, _scope(scanner))
            if head["kind"] == "entry":
                kernels.append(functions[head["name"]])
    if len(kernels) != 1:
        raise Unsupported(f"a module of {len(kernels)} kernels")
    return Module(kernels[0], functions, tuple(variables))


@cache
def parameter_sizes(text: str) -> tuple[int, ...]:
    """Return the bytes of each parameter of a module's kernel, without parsing its body."""
    head = re.search(r"\.entry\s+[\w$]+\s*(?:\(([^)]*)\))?", text)
    return tuple(_variable(each).size for each in _split((head and head[1]) or ""))


class _Scanner:
    def __init__(self, text: str) -> None:
        self._text, self._position = text, 0
        self.line = 1  # where the last match ended

    @property
    def is_at_end(self) -> bool:
        return self._position == len(self._text)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._position):
            self._position = found.end()
            self.line += found[0].count("\n")
        return found

    def statement(self) -> re.Match[str]:
        if found := self.take(_STATEMENT):
            return found
        raise Unsupported(f"the PTX after line {self.line}")


def _scope(scanner: _Scanner) -> Scope:
    """Parse the statements up to the closing brace."""
    scope = Scope()
    while (found := scanner.statement())["brace"] != "}":
        text = " ".join((found["text"] or "").split())
        if found["brace"]:
            scope.statements.append(_scope(scanner))
        elif found["label"]:
            scope.statements.append(Label(found["label"]))
        elif registers := re.fullmatch(r"\.reg ?\.(\w+) ([^.]*)", text):
            scope.statements.append(Registers(registers[1], tuple(_register_names(registers[2]))))
        elif instruction := _INSTRUCTION.fullmatch(text):
            operands = tuple(map(_operand, _split(instruction["operands"])))
            scope.statements.append(
                Instruction(instruction["opcode"], operands, instruction["guard"], scanner.line)
            )
        elif not text.startswith(".pragma"):  # a hint for the optimiser
            scope.statements.append(_variable(text))
    return scope


def _register_names(text: str) -> Iterator[str]:
    """Yield the names of a declaration, where %r<2> stands for %r0 and %r1."""
    for name in _split(text):
        stem, _, count = name.removesuffix(">").partition("<")
        yield from (f"{stem}{index}" for index in range(int(count))) if count else [stem]


def _variable(text: str) -> Variable:
    text = " ".join(text.split())
    if not (found := _VARIABLE.fullmatch(text)):
        raise Unsupported(f"the declaration {text[:60]}")
    size = bits(found["type"]) // 8
    initial = b""
    for value in map(number, _split(found["values"] or "")):
        if value is None:
            raise Unsupported(f"the initial value of {found['name']}")
        initial += (value % 256**size).to_bytes(size, "little")
    count = 1 if found["count"] is None else int(found["count"] or 0)
    alignment = int(found["alignment"] or size)
    return Variable(found["space"], found["name"], size * count, alignment, initial)


def _split(text: str) -> list[str]:
    return [each.strip() for each in _OPERAND.findall(text) if each.strip()]


def _operand(text: str) -> Operand:
    if text[0] in "{(":
        return VectorOperand(tuple(map(_operand, _split(text[1:-1]))))
    if text[0] != "[":
        return text.replace(" ", "")
    place, *tile = _split(text[1:-1])
    base, _, offset = place.replace(" ", "").partition("+")
    coordinates = tuple(map(_operand, _split(tile[0][1:-1]))) if tile else ()
    if (distance := number(offset or "0")) is None:
        raise Unsupported(f"the address {text}")
    return Address(base, distance, coordinates)
