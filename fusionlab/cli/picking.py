"""The start that fix, reduce and extract share."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from fusionlab.cli import saving
from fusionlab.cli.display import Display, display
from fusionlab.errors import UsageError
from fusionlab.model.result import Result
from fusionlab.runner.pick import pick
from fusionlab.runner.privacy import Scrubber
from fusionlab.runner.request import Request
from fusionlab.runner.run import Search
from fusionlab.runner.targets import Target, opened
from fusionlab.sources import files


@contextlib.contextmanager
def picked(
    request: Request, output: Path, suits: Callable[[Result], bool]
) -> Iterator[tuple[Result, Target, Display]]:
    sources = files.find(request.paths)
    if output.exists() and any(Path(s.file).exists() and output.samefile(s.file) for s in sources):
        raise UsageError(f"--output {output}: that is the file to read; name another")
    if output.is_dir():
        raise UsageError(f"--output {output}: that is a folder; name a file")
    saving.require_writable(output.parent)
    with display() as shown, opened(request, shown.installer) as targets:
        result, target = pick(Search(sources, targets, request.selection, shown.printed), suits)
        yield Scrubber().result(result), target, shown
