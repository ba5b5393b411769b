"""See how nvFuser cuts a fusion into kernels, why, and what that costs."""

# Workers import this file in a bare toolchain, so it may need only the standard library.
from fusionlab.cases import case

__all__ = ["case"]
__version__ = "0.1.0"
