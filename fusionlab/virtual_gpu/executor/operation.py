"""One instruction as it is translated: its modifiers, and the C for its operands."""

import re
from collections.abc import Callable, Collection

from fusionlab.virtual_gpu.ptx import parser
from fusionlab.virtual_gpu.ptx.inlining import Symbols
from fusionlab.virtual_gpu.ptx.parser import (
    Address,
    Instruction,
    Operand,
    Unsupported,
    VectorOperand,
    bits,
)

SIGNED, UNSIGNED = ("s16", "s32", "s64"), ("u16", "u32", "u64")
INTEGERS = (*SIGNED, *UNSIGNED)
BITS = ("b16", "b32", "b64")
FLOATS = ("f32", "f64")
HALVES = ("f16", "bf16")
BYTES = ("b8", "s8", "u8")

# Registers that PTX does not name. The first three are what a wait takes and gives: see `Warp`.
HIDDEN_REGISTERS = ("value", "members", "other", "carry")
VALUE, MEMBERS, OTHER, CARRY = (f"r{number}" for number in range(len(HIDDEN_REGISTERS)))
WAIT = "<wait>"  # stands in a handler's C between what comes before a wait and what comes after


def c_type(type: str) -> str:
    """Return the C type that holds a value. Floats of under 32 bits, and pairs, are only bits."""
    return type if type in FLOATS or type[0] == "s" else f"u{bits(type)}"


class Operation:
    """A handler takes each modifier that it understands. One that is left over is unsupported."""

    def __init__(self, instruction: Instruction, symbols: Symbols) -> None:
        opcode = parser.decode(instruction.opcode)
        self.name, self._modifiers, self._types = opcode.name, list(opcode.modifiers), opcode.types
        self.operands = instruction.operands
        self.line = instruction.line
        self.waits_in = self.skips_wait_if = ""
        self._opcode, self._symbols = instruction.opcode, symbols

    def take(self, *choices: str) -> str | None:
        """Remove and return the first modifier that is one of these, if there is one."""
        found = next((each for each in self._modifiers if each in choices), None)
        if found:
            self._modifiers.remove(found)
        return found

    def need(self, *choices: str) -> str:
        """Remove and return the first modifier that is one of these."""
        if found := self.take(*choices):
            return found
        raise self.unsupported()

    def type(self, allowed: Collection[str]) -> str:
        """Remove and return the next modifier that is a type."""
        found = next((each for each in self._modifiers if each in self._types), "")
        if found not in allowed:
            raise self.unsupported()
        return self.need(found)

    def unpack(self, least: int, most: int | None = None) -> tuple[Operand, ...]:
        """Return the operands, of which there must be this many."""
        if not least <= len(self.operands) <= (most or least):
            raise Unsupported(f"{self._opcode} with {len(self.operands)} operands")
        return self.operands

    def require_no_modifier_left(self) -> None:
        if self._modifiers:
            raise Unsupported(f"the modifier .{self._modifiers[0]} of {self._opcode}")

    def unsupported(self) -> Unsupported:
        return Unsupported(f"the instruction {self._opcode}")

    def is_predicate(self, operand: Operand) -> bool:
        name = self._text(operand)
        return parser.number(name) is None and self._symbols.find(name).is_predicate

    def both(self, operand: Operand) -> tuple[str, str]:
        """Return the two results that are written as a|b. The second is "_" if there is none."""
        first, _, second = self._text(operand).partition("|")
        return first, second or "_"

    def read(self, operand: Operand, type: str) -> str:
        """Return the C for an operand's value."""
        wanted = c_type(type)
        if isinstance(operand, VectorOperand):
            width = bits(type) // len(operand.items)
            parts = [f"(u64){self.read(item, f'b{width}')}" for item in operand.items]
            packed = " | ".join(f"{part} << {i * width}" for i, part in enumerate(parts))
            return _as(f"({packed})", f"u{bits(type)}", wanted)
        name = self._text(operand)
        if name.startswith("!"):
            return f"(!{self.read(name[1:], type)})"
        if (value := parser.number(name)) is not None:
            if wanted not in FLOATS:
                return f"(({wanted}){value % 2**64:#x}u)"
            if name[:2].lower() not in ("0f", "0d"):
                return f"(({wanted}){value})"
            width = 32 if name[1] in "fF" else 64
            return f"(({wanted}){_as(f'{value:#x}u', f'u{width}', f'f{width}')})"
        if wanted in FLOATS and re.fullmatch(r"-?\d+\.\d*", name):
            return f"(({wanted}){name})"
        symbol = self._symbols.find(name)
        return _as(symbol.code, symbol.c_type, wanted)

    def write(self, operand: Operand, type: str, value: str) -> str:
        """Return the C that gives a value to an operand."""
        given = c_type(type)
        if isinstance(operand, VectorOperand):
            width = bits(type) // len(operand.items)
            parts = (
                self.write(item, f"b{width}", f"whole >> {i * width}")
                for i, item in enumerate(operand.items)
            )
            return f"u64 whole = {_as(f'({value})', given, 'u64')};" + "".join(parts)
        if operand == "_":
            return f"(void)({value});"
        symbol = self._symbols.find(self._text(operand))
        if symbol.register is None:
            raise self.unsupported()
        return f"{symbol.code} = {_as(f'({given})({value})', given, symbol.c_type)};"

    def address(self, operand: Operand) -> str:
        if not isinstance(operand, Address):
            raise self.unsupported()
        return f"({self.read(operand.base, 'u64')} + {operand.offset})"

    def pointer(self, operand: Operand, space: str | None, size: int | str, access: str) -> str:
        """Return the C that checks an access and gives a pointer. kernel.h lists the `Access`."""
        if isinstance(operand, Address) and isinstance(size, int) and space == "param":
            symbol = self._symbols.find(operand.base)
            end = symbol.offset + operand.offset + size
            if symbol.space == "static" and size <= end <= len(self._symbols.statics):
                return f"(void *){self.address(operand)}"
        check = space if space in ("global", "shared") else "generic"
        return f"executor_{check}(w, l, {self.address(operand)}, {size}, {access}, {self.line})"

    def wait(self, status: str, unless: str = "") -> str:
        """Return the mark at which the thread waits in this `Status`."""
        self.waits_in, self.skips_wait_if = status, unless
        return WAIT

    def _text(self, operand: Operand) -> str:
        if not isinstance(operand, str):
            raise self.unsupported()
        return operand


Handler = Callable[[Operation], str]


def _as(value: str, held: str, wanted: str) -> str:
    """Return the C that takes a value's bits for another type. Integers are cut or extended."""
    if held == wanted:
        return value
    if held in FLOATS:
        value = f"BITS({held}, u{held[1:]}, {value})"
    if wanted in FLOATS:
        return f"BITS(u{wanted[1:]}, {wanted}, {value})"
    return f"(({wanted}){value})"
