"""The table of instructions. A handler returns the C for one, as the PTX ISA defines it."""

from fusionlab.virtual_gpu.executor.instructions import (
    arithmetic,
    bitwise,
    floats,
    memory,
    synchronization,
)
from fusionlab.virtual_gpu.executor.operation import Handler

COMPUTING = {**arithmetic.TABLE, **bitwise.TABLE, **floats.TABLE}  # these change only registers
TABLE: dict[str, Handler] = {**COMPUTING, **memory.TABLE, **synchronization.TABLE}
