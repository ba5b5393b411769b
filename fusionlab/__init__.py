"""See how nvFuser cuts a fusion into kernels, why, and what the cuts cost. No GPU is needed.

`run` runs fusions and returns a `Result` for each variant. `case` and `torch_case` mark the
functions to run, and `expect` states what they must compile to. Submodules are private.
"""

# This file imports nothing until a name is used. Workers have only the standard library, and the
# command can handle Ctrl-C only once this has run.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from fusionlab.api import Result, run
    from fusionlab.cases import case, expect, torch_case
    from fusionlab.errors import UsageError
    from fusionlab.version import __version__

__all__ = ["Result", "UsageError", "__version__", "case", "expect", "run", "torch_case"]
_MODULES = {
    **dict.fromkeys(["Result", "run"], "api"),
    **dict.fromkeys(["case", "expect", "torch_case"], "cases"),
    "UsageError": "errors",
    "__version__": "version",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'fusionlab' has no attribute {name!r}")
    return getattr(__import__(f"fusionlab.{_MODULES[name]}", fromlist=[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: object) -> None:
    """Add the `%%fusionlab` magic, for `%load_ext fusionlab`."""
    from fusionlab import api  # noqa: F401  # it makes a result display as its report
    from fusionlab.cli import magic

    magic.register(shell)
