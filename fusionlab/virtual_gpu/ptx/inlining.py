"""Flattening a kernel: each name gets a symbol of its own, and each call its function's body."""

import contextlib
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass

from fusionlab.virtual_gpu.ptx.parser import (
    Function,
    Instruction,
    Label,
    Module,
    Registers,
    Scope,
    Unsupported,
    Variable,
    VectorOperand,
    bits,
)

END = "end"  # the label after the last statement
_JUMPS = ("bra", "bra.uni", "ret", "ret.uni", "exit")
_CALLS = ("call", "call.uni")


@dataclass(frozen=True)
class Symbol:
    """What a name stands for. `code` and `c_type` are for the executor's C."""

    code: str  # a register's or a label's name, or a variable's address
    c_type: str = "u64"
    register: int | None = None  # its number
    is_predicate: bool = False
    space: str | None = None  # of a variable: "static", "local", "shared" or "dynamic shared"
    offset: int = 0  # in that space


def _special_registers() -> dict[str, Symbol]:
    lane_bit = "(1u << l)"
    values = {
        "WARP_SZ": "WARP_SIZE",
        "%laneid": "l",
        "%lanemask_eq": lane_bit,
        "%lanemask_lt": f"({lane_bit} - 1)",
        "%lanemask_le": f"(2 * {lane_bit} - 1)",
        "%lanemask_gt": f"(-2 * {lane_bit})",
        "%lanemask_ge": f"(-{lane_bit})",
        "%cluster_ctarank": "w->block->rank",
        "%cluster_nctarank": "volume(executor_launch.cluster)",
    }
    for index, axis in enumerate("xyz"):
        block, cluster = f"w->block->id[{index}]", f"executor_launch.cluster[{index}]"
        values |= {
            f"%tid.{axis}": f"w->id[{index}][l]",
            f"%ntid.{axis}": f"executor_launch.block[{index}]",
            f"%ctaid.{axis}": block,
            f"%nctaid.{axis}": f"executor_launch.grid[{index}]",
            f"%cluster_ctaid.{axis}": f"({block} % {cluster})",
            f"%cluster_nctaid.{axis}": cluster,
            f"%clusterid.{axis}": f"({block} / {cluster})",
            f"%nclusterid.{axis}": f"(executor_launch.grid[{index}] / {cluster})",
        }
    return {name: Symbol(code, "u32") for name, code in values.items()}


class Symbols:
    """The names in scope, and the memory that the variables so far take."""

    def __init__(self) -> None:
        self.registers: list[Symbol] = []
        self.statics = bytearray()  # the kernel's parameters and the module's variables
        self.shared_bytes = self.local_bytes = 0
        self._dynamic_alignment = 16
        self._labels = 0
        self._names = ChainMap(_special_registers())

    @property
    def dynamic_shared_start(self) -> int:
        return _aligned(self.shared_bytes, self._dynamic_alignment)

    @contextlib.contextmanager
    def scope(self, names: dict[str, Symbol]) -> Iterator[None]:
        self._names = self._names.new_child(names)
        yield
        self._names = self._names.parents

    def find(self, name: str) -> Symbol:
        try:
            return self._names[name]
        except KeyError:
            raise Unsupported(f"the operand {name}") from None

    def new_label(self) -> Symbol:
        self._labels += 1
        return Symbol(f"label{self._labels}")

    def add_registers(self, declared: Registers) -> None:
        if bits(declared.type) > 64:
            raise Unsupported(f"registers of the type .{declared.type}")
        c_type = declared.type if declared.type in ("f32", "f64") else f"u{bits(declared.type)}"
        for name in declared.names:
            number = len(self.registers)
            self._names[name] = Symbol(f"r{number}", c_type, number, declared.type == "pred")
            self.registers.append(self._names[name])

    def add_module(self, module: Module) -> list[tuple[int, int]]:
        """Place its variables and parameters. Return the offset and size of each parameter."""
        for variable in module.variables:
            self.add_variable(variable)
        return [(self._add_static(each), each.size) for each in module.kernel.parameters]

    def _add_static(self, variable: Variable) -> int:
        """Place a variable that all threads share, and return its offset."""
        start = _aligned(len(self.statics), variable.alignment)
        self.statics += bytes(start - len(self.statics))
        self.statics += variable.initial.ljust(variable.size, b"\0")
        self._names[variable.name] = Symbol(
            f"((u64)statics + {start})", space="static", offset=start
        )
        return start

    def add_variable(self, variable: Variable) -> None:
        if variable.space in ("global", "const"):
            self._add_static(variable)
        elif variable.space != "shared":  # a call's parameters are local too
            start = _aligned(self.local_bytes, variable.alignment)
            self.local_bytes = start + variable.size
            self._names[variable.name] = Symbol(f"(LOCAL + {start})", space="local", offset=start)
        elif variable.size:
            start = _aligned(self.shared_bytes, variable.alignment)
            self.shared_bytes = start + variable.size
            self._names[variable.name] = Symbol(str(start), space="shared", offset=start)
        else:
            self._dynamic_alignment = max(self._dynamic_alignment, variable.alignment)
            self._names[variable.name] = Symbol("DYNAMIC_SHARED", space="dynamic shared")


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


@dataclass(frozen=True)
class Jump:
    instruction: Instruction
    target: str


@dataclass(frozen=True)
class FailedAssertion:
    instruction: Instruction
    message: Symbol  # the parameter that points to it


Statement = Instruction | Label | Jump | FailedAssertion


def statements(module: Module, symbols: Symbols) -> Iterator[Statement]:
    """Yield each statement while its names are in scope. Every label gets a name of its own."""
    return _of_scope(module.kernel.body, END, module.functions, symbols)


def _of_scope(
    scope: Scope, on_return: str, functions: dict[str, Function], symbols: Symbols
) -> Iterator[Statement]:
    labels = [each.name for each in scope.statements if isinstance(each, Label)]
    with symbols.scope({name: symbols.new_label() for name in labels}):
        for each in scope.statements:
            if isinstance(each, Label):
                yield Label(symbols.find(each.name).code)
            elif isinstance(each, Registers):
                symbols.add_registers(each)
            elif isinstance(each, Variable):
                symbols.add_variable(each)
            elif isinstance(each, Scope):
                yield from _of_scope(each, on_return, functions, symbols)
            elif each.opcode in _JUMPS:
                yield Jump(each, _target(each, on_return, symbols))
            elif each.opcode in _CALLS and not each.guard:
                yield from _of_call(each, functions, symbols)
            else:
                yield each


def _target(jump: Instruction, on_return: str, symbols: Symbols) -> str:
    if jump.opcode.startswith("bra"):
        return symbols.find(",".join(map(str, jump.operands))).code
    return END if jump.opcode == "exit" else on_return


def _of_call(
    call: Instruction, functions: dict[str, Function], symbols: Symbols
) -> Iterator[Statement]:
    name = next(each for each in call.operands if isinstance(each, str))
    lists = [each.items for each in call.operands if isinstance(each, VectorOperand)]
    actual = [symbols.find(str(item)) for each in lists for item in each]
    if name == "__assertfail":
        yield FailedAssertion(call, actual[0])
        return
    if name not in functions:
        raise Unsupported(f"a call of {name}")
    function, back = functions[name], symbols.new_label().code
    others = {key: each for key, each in functions.items() if key != name}  # no recursion
    formal = [each.name for each in (*function.results, *function.parameters)]
    with symbols.scope(dict(zip(formal, actual, strict=True))):
        yield from _of_scope(function.body, back, others, symbols)
    yield Label(back)
