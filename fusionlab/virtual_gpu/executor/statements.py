"""Turning a kernel's instructions into the C of one thread, with its jumps and waits apart."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fusionlab.virtual_gpu.executor.instructions import COMPUTING, TABLE
from fusionlab.virtual_gpu.executor.operation import WAIT, Operation
from fusionlab.virtual_gpu.ptx import inlining
from fusionlab.virtual_gpu.ptx.inlining import Symbols
from fusionlab.virtual_gpu.ptx.parser import Instruction, Label, Module

REGISTER = re.compile(r"\br(\d+)\b( = )?")
_NO_VECTOR_FORM = re.compile(
    r"executor_[a-z_0-9]+\(|\b(?:exp2|log2|sin|cos|tanh)f?\(|[su]128|fesetround"
)


@dataclass
class Code:
    """What one thread does without jumping or waiting."""

    text: str
    is_vector: bool = False  # it only computes, in a way that the C compiler can do for all lanes
    is_guarded: bool = False
    sees_nan_bits: bool = True
    reads: set[int] = field(init=False)
    writes: set[int] = field(init=False)

    def __post_init__(self) -> None:
        found = REGISTER.findall(self.text)
        self.reads = {int(number) for number, is_written in found if not is_written}
        self.writes = {int(number) for number, is_written in found if is_written}


@dataclass(frozen=True)
class Jump:
    target: str
    is_conditional: bool  # then the code before it has marked the lanes that take it
    meanwhile_at: str = ""  # if it leads back: the next label, where the other lanes stay


@dataclass(frozen=True)
class Wait:
    status: str
    line: int


Statement = Code | Label | Jump | Wait


def of_kernel(module: Module, symbols: Symbols) -> list[Statement]:
    """Return the statements of a module's kernel, or raise Unsupported."""
    found = [
        each
        for given in inlining.statements(module, symbols)
        for each in _translated(given, symbols)
    ]
    _drop_unseen_nan_bits([each for each in found if isinstance(each, Code)])
    return [*_with_loop_ends(found, symbols), Label(inlining.END)]


def _with_loop_ends(found: Sequence[Statement], symbols: Symbols) -> Iterator[Statement]:
    passed = set()
    for each in found:
        if isinstance(each, Label):
            passed.add(each.name)
        if isinstance(each, Jump) and each.target in passed:
            end = symbols.new_label().code
            yield from (replace(each, meanwhile_at=end), Label(end))
        else:
            yield each


def _translated(given: inlining.Statement, symbols: Symbols) -> Iterator[Statement]:
    if isinstance(given, Label):
        yield given
        return
    instruction = given if isinstance(given, Instruction) else given.instruction
    op = Operation(instruction, symbols)
    guard = op.read(instruction.guard, "pred") if instruction.guard else ""
    if isinstance(given, inlining.Jump):
        yield from _jump(given.target, guard)
        return
    if isinstance(given, inlining.FailedAssertion):
        text = f"executor_abort(w, l, *(const char **){given.message.code}, {op.line});"
    elif op.name in TABLE:
        text = TABLE[op.name](op)
        op.require_no_modifier_left()
    else:
        raise op.unsupported()
    if op.waits_in:
        yield from _around_wait(op, text, guard, symbols)
    elif text:
        is_vector = _is_vector(instruction, text)
        sees_nan_bits = not (op.name == "setp" or "canonical(" in text or "to_f16(" in text)
        guarded = f"if ({guard}) {{ {text} }}" if guard else f"{{ {text} }}"
        yield Code(guarded, is_vector, bool(guard), sees_nan_bits)


def _is_vector(instruction: Instruction, text: str) -> bool:
    name, _, modifiers = instruction.opcode.partition(".")
    divides_integers = name in ("div", "rem") and "f" not in modifiers
    only_computes = name in (*COMPUTING, "cvta") or (name == "ld" and modifiers.startswith("param"))
    return only_computes and not divides_integers and not _NO_VECTOR_FORM.search(text)


def _jump(target: str, condition: str) -> Iterator[Statement]:
    if condition:
        is_vector = not _NO_VECTOR_FORM.search(condition)
        yield Code(f"taken |= (u32)({condition} != 0) << l;", is_vector)
    yield Jump(target, bool(condition))


def _around_wait(op: Operation, text: str, guard: str, symbols: Symbols) -> Iterator[Statement]:
    before, _, after = text.partition(WAIT)
    skipped, waited = symbols.new_label().code, symbols.new_label().code
    if guard:
        yield from _jump(skipped, f"!{guard}")
    if before:
        yield Code(f"{{ {before} }}", is_vector=True)
    if op.skips_wait_if:
        yield from _jump(waited, op.skips_wait_if)
    yield Wait(op.waits_in, op.line)
    if op.skips_wait_if:
        yield Label(waited)
    if after:
        yield Code(f"{{ {after} }}", is_vector=op.name == "shfl")
    if guard:
        yield Label(skipped)


def _drop_unseen_nan_bits(codes: Sequence[Code]) -> None:
    """Leave a NaN as the CPU makes it, where no later instruction can tell."""
    seen = {register for code in codes if code.sees_nan_bits for register in code.reads}
    for code in codes:
        if code.writes.isdisjoint(seen):
            code.text = code.text.replace("canonical(", "(")
