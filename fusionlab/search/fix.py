"""`fix`: searching for rewrites that remove a variant's findings, and writing up the best."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.report import fixing
from fusionlab.report.privacy import Scrubber
from fusionlab.results.repair import Repair
from fusionlab.results.result import program_of
from fusionlab.search import judging
from fusionlab.search.rewriting import Goal, RewriteSearch
from fusionlab.search.selection import select_variant
from fusionlab.sources.files import Source
from fusionlab.transforms.script import to_script


@dataclass(frozen=True)
class Limits:
    tries: int
    seconds: float


def fix(
    sources: Sequence[Source], request: Request, listener: Listener, goal: Goal, limits: Limits
) -> Repair:
    """Rewrite the selected variant, within these limits. Ctrl-C keeps the best so far."""
    request = replace(request, values=True)
    selecting = select_variant(sources, request, listener, lambda each: bool(goal.findings(each)))
    with selecting as (before, target):
        if before.error or before.check or not goal.findings(before):
            return Repair(before)
        deadline = time.monotonic() + limits.seconds
        search = RewriteSearch(before, goal, target, listener, limits.tries, deadline)
        interrupted = False
        try:
            search.run()
        except KeyboardInterrupt:
            interrupted = True
            listener.say("Interrupted: this is the best so far.")
    has_misses = any(each in goal.findings(search.best) for each in search.best.horizontal_misses)
    obstacles = tuple(dict.fromkeys(judging.obstacles(search.best))) if has_misses else ()
    attempts, offers = tuple(search.attempts), tuple(search.offers.items())
    return Repair(before, attempts, offers, obstacles, search.reached_limit, interrupted)


def script(repair: Repair) -> str:
    """Return the rewritten fusion as a script, whose docstring tells what changed."""
    before, doc = repair.before, fixing.docstring(repair)
    unpacked = (program_of(before), repair.packing) if repair.packing else None
    return to_script(
        program_of(repair.after), before.case, before.toolchain, doc, "added", None, unpacked
    )


def write_up(repair: Repair, sources: Sequence[Source], script_name: str) -> str:
    """Return the before and after in markdown, which quotes the user's lines that changed."""
    own = [each for each in sources if each.display_path == repair.before.file] or sources
    scrubber = Scrubber([repair.before])
    own_files = None, Path(repair.before.file).name  # a model's ops may be in a library's
    elsewhere = {op.line for op in program_of(repair.before).ops if op.file not in own_files}
    lines = {
        number: scrubber.source_line(line)
        for source in own
        for number, line in enumerate(source.text.split("\n"), start=1)
        if line.strip() and number not in elsewhere
        if any(number in attempt.candidate.lines for attempt in repair.kept)
    }
    return fixing.markdown(scrubber.scrub(repair), lines, scrubber.scrub(script_name))
