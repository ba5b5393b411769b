"""`fusionlab.run`, for programs."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fusionlab.errors import UsageError
from fusionlab.model import limits
from fusionlab.model.result import Result

Several = str | Sequence[str] | None


def run(
    *paths: str | os.PathLike[str],
    dtype: Several = None,
    params: Mapping[str, Any] | None = None,
    keyword: str | None = None,
    gpu: Several = None,
    toolchain: Several = None,
    python: str | os.PathLike[str] | None = None,
    inputs: Mapping[int, Sequence[int] | float] | None = None,
    packages: Sequence[str] = (),
    timeout: float = limits.TIMEOUT,
) -> list[Result]:
    """Run fusions as `fusionlab run` does, and return the results in place of writing a report.

    In `params`, a list is swept and anything else is one value, as in `@case`. A variant that
    fails is a result. A wrong call or a file that gives no variant raises `UsageError`.
    """
    # Not above: workers import this package where only the standard library is to be had.
    from fusionlab.runner import run as runner
    from fusionlab.runner import targets
    from fusionlab.runner.request import Request
    from fusionlab.runner.selection import Selection, split
    from fusionlab.sources import files
    from fusionlab.toolchains.install import Installer

    def listed(values: Several) -> list[str]:
        return split(
            [str(values)]
            if not isinstance(values, list | tuple | None)
            else [*map(str, values or ())]
        )

    if not paths:
        raise UsageError("name a file or a folder to run")
    settings = [
        f"{name}={value!r}" if name != "dtype" else f"dtype={value}"
        for name, values in (params or {}).items()
        for value in (values if isinstance(values, list) else [values])
    ]
    sizes = [f"{position}={given}".replace(",)", ")") for position, given in (inputs or {}).items()]
    request = Request(
        paths=tuple(map(Path, paths)),
        selection=Selection.parse(listed(dtype), settings, keyword, sizes),
        gpus=tuple(listed(gpu)),
        toolchains=tuple(listed(toolchain)),
        python=None if python is None else os.fspath(python),
        packages=tuple(packages),
        timeout=timeout,
    )
    sources = files.find(request.paths)
    installer = Installer(say=lambda text: print(text, file=sys.stderr), progress=lambda line: None)
    with targets.opened(request, installer) as opened:
        outcome = runner.run(sources, opened, request, runner.Watcher())
    if outcome.interrupted:
        raise KeyboardInterrupt
    if outcome.unreadable:
        raise UsageError("\n".join(outcome.unreadable))
    return list(outcome.run.results)
