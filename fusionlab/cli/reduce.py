"""`fusionlab reduce`."""

import textwrap
import time
from dataclasses import replace
from pathlib import Path

from fusionlab.cli import INTERRUPTED, saving
from fusionlab.cli.picking import picked
from fusionlab.errors import UsageError
from fusionlab.model.program import Program, TensorInput
from fusionlab.model.result import Result
from fusionlab.model.words import count, size
from fusionlab.report import markup, phrases
from fusionlab.runner import keeping
from fusionlab.runner.reduce import Search
from fusionlab.runner.request import Request
from fusionlab.transforms import shrinking
from fusionlab.transforms.script import to_script

# A smaller program that takes much longer than the whole one has hung.
_SLOWEST, _GRACE_SECONDS = 5, 10


def reduce(request: Request, keep: str, output: Path, seconds: float) -> int:
    kept, began, interrupted = keeping.parse(keep), time.monotonic(), False
    with picked(request, output, kept.is_in) as (before, target, shown):
        if not kept.is_in(before) or before.program is None:
            raise UsageError(_nothing_to_keep(before, kept, keep))
        patience = min(target.timeout, _SLOWEST * (time.monotonic() - began) + _GRACE_SECONDS)
        what = markup.plain(kept.prepare(before, target))
        shown.say(f"Reducing {before.label}, of {_extent(before.program)}. Keeping {what}")

        def on_try(search: Search) -> None:
            shown.progress(f"down to {_extent(search.best)}", count(search.tries, "try", "tries"))

        hasty = replace(target, timeout=patience)
        search = Search([before.program], kept, hasty, time.monotonic() + seconds, on_try)
        try:
            search.run()
        except KeyboardInterrupt:
            interrupted = True
            shown.say("Interrupted: confirming and writing the best so far.")
        # A step that was only segmented may fail to compile, and then an earlier one has to do.
        for program in reversed(search.steps):
            script = _script(before, program, what)
            try:
                is_confirmed = kept.confirms(program, script, target)
            except KeyboardInterrupt:
                saving.write(output, script)
                print(f"Written to {output}, but not confirmed.")
                return INTERRUPTED
            if is_confirmed:
                break
        else:
            print(f"Nothing was written: on nvFuser alone, not even the whole fusion keeps {what}")
            return 1
    saving.write(output, script)
    print(f"Reduced to {_extent(program)}, in {count(search.tries, 'try', 'tries')}.")
    if not search.is_finished and not interrupted:
        print("The search ran out of time: reduce the script again, or raise --budget.")
    print(f"Written to {output}, and confirmed by running it.")
    return INTERRUPTED if interrupted else 0


def _nothing_to_keep(result: Result, kept: keeping.Kept, keep: str) -> str:
    if result.error and result.program is None:
        return f"it fails before there is a fusion to reduce: {phrases.failure(result)}"
    why = (
        f"it fails: {result.error}" if result.status in ("error", "crash") else kept.lacking(result)
    )
    return f"--keep {keep}: {result.label} does not have that; {why}"


def _script(before: Result, program: Program, what: str) -> str:
    told = textwrap.fill(f"{before.label}, reduced by fusionlab while it kept {what}", 96)
    doc = f"{told}\n\n{phrases.where_run([before])}\n"
    return to_script(program, before.case, before.toolchain, doc)


def _extent(program: Program) -> str:
    held = sum(each.bytes for each in program.inputs if isinstance(each, TensorInput))
    return f"{count(len(shrinking.tensor_ops(program)), 'op')} on {size(held)}"
