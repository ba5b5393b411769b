"""`fusionlab fix`."""

import time
from pathlib import Path

from fusionlab.cli import INTERRUPTED, saving
from fusionlab.cli.picking import picked
from fusionlab.report import fixing, phrases
from fusionlab.runner.fix import Search
from fusionlab.runner.request import Request
from fusionlab.transforms.script import to_script

_NONE_APPLIES = (
    "No rewrite applies. Each needs segments with a common input, with tensors of one shape, "
    "or with results that one dtype holds exactly."
)


def fix(request: Request, output: Path, tries: int, seconds: float) -> int:
    status = 0
    with picked(request, output, lambda result: result.has_miss) as (before, target, shown):
        if before.error:
            print(phrases.failure(before))
            return 1
        if not before.has_miss:
            print(f"{before.label} has no horizontal miss, so there is nothing to fix.")
            return 0
        search = Search(before, target, tries, time.monotonic() + seconds, shown.status)
        try:
            search.run()
        except KeyboardInterrupt:
            status = INTERRUPTED
            shown.say("Interrupted: this is the best so far.")
    tried = fixing.tried([(each.title, each.fault) for each in search.tries])
    print(f"Tried for {before.label}:\n{tried}" if tried else _NONE_APPLIES)
    if search.is_spent and search.after.has_miss:
        print("The search reached its limit: see --tries and --budget.")
    if not search.kept:
        print("None helps, so nothing was written.")
        return status or 1
    summary = fixing.before_and_after(before, search.after, search.check)
    steps = "\n".join(f"- {each.title}" for each in search.kept)
    where = phrases.where_run([before])
    doc = f"{before.label}, rewritten by fusionlab fix:\n{steps}\n\n{summary}\n{where}\n"
    assert search.after.program
    saving.write(
        output, to_script(search.after.program, before.case, before.toolchain, doc, "added")
    )
    left = "\nA horizontal miss remains." * search.after.has_miss
    print(f"\n{summary}{left}\nWritten to {output}")
    return status
