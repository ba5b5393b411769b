"""See how nvFuser cuts a fusion into kernels, why, and what that costs."""

# Workers import this file in a bare toolchain, so it may need only the standard library.
from fusionlab.api import run
from fusionlab.cases import case, expect, torch_case
from fusionlab.errors import UsageError
from fusionlab.model.result import Result
from fusionlab.version import __version__

__all__ = ["Result", "UsageError", "__version__", "case", "expect", "run", "torch_case"]


def load_ipython_extension(shell: object) -> None:
    """Add the `%%fusionlab` magic, for `%load_ext fusionlab`."""
    from fusionlab.cli import magic

    magic.register(shell)
