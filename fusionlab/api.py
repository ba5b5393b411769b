"""`fusionlab.run`: running fusions from Python."""

import os
from collections.abc import Sequence
from typing import Any

from fusionlab.errors import UsageError
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.report.markdown import Results
from fusionlab.results.result import Result
from fusionlab.runner import pipeline
from fusionlab.sources import files

__all__ = ["Result", "run"]


def run(*paths: str | os.PathLike[str], **options: Any) -> list[Result]:
    """Run fusions as `fusionlab run` does, and return the results instead of writing a report.

    `paths` are case files, scripts, notebooks, text files or folders. There is one `Result` for
    each variant: one fusion with one value of each parameter, on one GPU and toolchain.

    The keywords are the command's options: `dtype`, `params` (--param), `keyword` (-k), `gpu`,
    `toolchain`, `python`, `inputs` (--input), `packages` (--with), `timeout`, `values`, `against`,
    `toggle`, `settings` (--set), `segment` and `arguments` (the script's own). `params`, `inputs`
    and `settings` are dicts. In `params`, each item of a list gives a variant, as in `@case`.

        (result,) = fusionlab.run("case.py", dtype="half", params={"rows": 128})

    A variant that fails is returned too, so check `result.passed`. An invalid option value, or a
    file without a fusion, raises `UsageError`.
    """
    _require_paths(paths)
    request = Request.of(paths, **options)
    listener = Listener()
    summary = pipeline.run(files.find(request.paths), request, listener)
    exported = summary.export()
    for note in exported.notes[: len(summary.notes)]:  # the errors follow
        listener.say(f"note: {note}")
    if summary.interrupted:
        raise KeyboardInterrupt
    if summary.errors:
        raise UsageError("\n".join(summary.errors))
    return Results.of(exported)


def _as_markdown(result: Result) -> str:
    return Results([result])._repr_markdown_()


# For notebooks. It is added here, as `results` imports nothing of `report`.
Result._repr_markdown_ = _as_markdown  # type: ignore[attr-defined]


def _require_paths(paths: Sequence[Any]) -> None:
    if not paths:
        raise UsageError("name a file or a folder to run")
    for given in paths:
        if isinstance(given, str | os.PathLike):
            continue
        if isinstance(given, list | tuple):
            raise UsageError("give each path as an argument of its own: fusionlab.run(*paths)")
        name = getattr(given, "__name__", "")
        advice = f', as in run("cases.py", keyword="{name}")' if name.isidentifier() else ""
        raise UsageError(
            f"fusionlab.run takes paths, not a {type(given).__name__}, as the code runs in another "
            f"process. Mark a function with @case or @torch_case, and pass its file{advice}. "
            "In a notebook, run `%load_ext fusionlab`, and start its cell with `%%fusionlab`."
        )
