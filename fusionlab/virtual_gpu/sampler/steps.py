"""The steps that the interpreter runs, and the constants that interpreter.c is compiled with."""

from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

THREAD_REGISTERS = ("%tid.x", "%tid.y", "%tid.z", "%laneid")  # the first, which it sets itself
# The top bits of an address tell what it points into. The first tensor has TENSORS.
SPACE_SHIFT, STATICS, LOCAL, TENSORS = 48, 1, 2, 3


class StepOp(IntEnum):
    NOTHING = 0
    BRANCH = auto()
    BARRIER = auto()
    CLUSTER_BARRIER = auto()
    FENCE = auto()
    COUNT_LOAD = auto()
    COUNT_STORE = auto()
    STORE = auto()
    LOAD = auto()
    STAND_IN = auto()  # a small number for each lane, in place of data
    UNKNOWN = auto()  # a stand-in too if it comes from data, and else the end of the sample
    ADD = auto()
    SUB = auto()
    MUL = auto()
    MUL_HIGH = auto()
    DIV = auto()
    REM = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    SHR = auto()
    LESS = auto()
    EQUAL = auto()
    SELECT = auto()
    BIT_LENGTH = auto()
    ONES = auto()
    EXTRACT = auto()
    PERMUTE = auto()


class Cost(NamedTuple):
    instructions: int = 0  # of PTX
    slots: int = 0  # machine instructions
    special: int = 0  # those of them that need the unit for special functions
    double: int = 0  # those that need the unit for doubles
    single: int = 0  # those that need a lane for floats


FREE = Cost()
# A register: one of the kernel's by its number, a special one or a constant by its text.
Register = int | str


@dataclass(slots=True)
class Step:
    op: StepOp = StepOp.NOTHING
    to: Register | None = None
    sources: tuple[Register, ...] = ()  # an address is the first
    bits: int = 64  # of the sources, or of an access
    is_signed: bool = False
    offset: int = 0  # from the address
    guard: Register | None = None
    target: str | None = None  # of a branch
    label: str | None = None
    cost: Cost = FREE
    is_data: bool = False  # its result stands in for data
    is_poll: bool = False  # it reads a signal of another block
    opcode: str = ""  # of an unknown step


def c_constants() -> str:
    """Return the members of a C enum: each op, each space, and the index of each cost."""
    ops = {op.name: op.value for op in StepOp}
    spaces = {"SPACE_SHIFT": SPACE_SHIFT, "STATICS": STATICS, "LOCAL": LOCAL, "TENSORS": TENSORS}
    costs = {name.upper(): index for index, name in enumerate([*Cost._fields, "costs"])}
    return ",".join(f"{name}={value}" for name, value in (ops | spaces | costs).items())
