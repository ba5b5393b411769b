"""`%%fusionlab OPTIONS`: running a notebook's cell as `fusionlab run` runs a file."""

import atexit
import shlex
from pathlib import Path
from typing import Any

import typer

from fusionlab.cli import commands
from fusionlab.errors import UsageError
from fusionlab.listener import Listener
from fusionlab.options import OPTIONS, Request
from fusionlab.report.markdown import Results
from fusionlab.runner import pipeline
from fusionlab.sources import files
from fusionlab.targets.pool import AnswerCache, WorkerPool

_CELL = Path("cell.py")
_ONLY_FOR_FILES = ("--watch", "--out", "--json", "--fail-on")
_HELP = f"%%fusionlab takes the options of `fusionlab run`, except {', '.join(_ONLY_FOR_FILES)}"
_workers = WorkerPool(AnswerCache())  # they live as long as the kernel
atexit.register(_workers.close)


class _CellListener(Listener):
    def __init__(self) -> None:
        self.texts: dict[str, None] = {}

    def printed(self, text: str) -> None:
        self.texts[text] = None


def register(shell: Any) -> None:
    """Add the magic to an IPython shell."""
    from IPython.core.error import UsageError as ShownAsOneLine

    def fusionlab(line: str, cell: str) -> Results:
        """Run the cell on nvFuser and show the report, as in `%%fusionlab --dtype half`.

        The cell runs as a separate script or case file, so it cannot use the notebook's variables.
        The options are those of `fusionlab run`, except --watch, --out, --json and --fail-on.
        The list of results is the cell's value, `_`.
        """
        try:
            return _run(_request(line), cell)
        except UsageError as error:
            raise ShownAsOneLine(str(error)) from None
        except KeyboardInterrupt:
            _workers.close()  # which stops the jobs
            raise

    shell.register_magic_function(fusionlab, "cell")


def _request(line: str) -> Request:
    command: Any = typer.main.get_group(commands.app).commands["run"]
    try:
        arguments = shlex.split(line, comments=True)
        if any(each.partition("=")[0] in (*_ONLY_FOR_FILES, "--help", "-h") for each in arguments):
            raise UsageError(_HELP)
        context = command.make_context(
            "%%fusionlab", [str(_CELL), *arguments], help_option_names=[]
        )
    except Exception as error:  # typer does not export its parser's errors
        raise UsageError(getattr(error, "format_message", error.__str__)()) from None
    if len(context.params["paths"]) > 1:
        raise UsageError("%%fusionlab runs its cell, and takes no file: fusionlab.run does")
    return Request.of([_CELL], **{name: context.params[name] for name in OPTIONS})


def _run(request: Request, cell: str) -> Results:
    sources = files.in_text(_CELL, f"\n{cell}")  # the magic has the cell's first line
    listener = _CellListener()
    try:
        summary = pipeline.run(sources, request, listener, workers=_workers)
    finally:
        print(*listener.texts, sep="", end="")
    if summary.interrupted:
        raise KeyboardInterrupt
    return Results.of(summary.export())
