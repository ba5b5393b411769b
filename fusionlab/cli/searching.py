"""`merge`, `fix`, `reduce`, `bisect` and `extract`: running a search, and showing its result."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime
from keyword import iskeyword
from pathlib import Path

from fusionlab.cli import INTERRUPTED, naming, writing
from fusionlab.cli.display import display
from fusionlab.cli.writing import Writer
from fusionlab.errors import UsageError
from fusionlab.formatting import pluralize
from fusionlab.merging.module import Naming
from fusionlab.options import Request
from fusionlab.report import fixing, markup, merging, pages, phrases
from fusionlab.report.privacy import Scrubber
from fusionlab.results.result import Finding, Result
from fusionlab.runner.selection import arguments_for
from fusionlab.search import bisect as bisect_search
from fusionlab.search import fix as fix_search
from fusionlab.search import predicates
from fusionlab.search.extract import extract as extract_segment
from fusionlab.search.merge import merge as merge_variant
from fusionlab.search.reduce import describe_size
from fusionlab.search.reduce import reduce as reduce_variant
from fusionlab.search.rewriting import Goal
from fusionlab.sources import files
from fusionlab.sources.files import Source

_TAKEN_NAMES = {*sys.stdlib_module_names, "torch", "cuda", "thunder", "nvfuser", "nvfuser_direct"}


def merge(request: Request, output: Path) -> int:
    sources, writer = _read_sources(request, output)
    headers = naming.beside_script(output, writer, "merge", ".cuh")
    if headers is None or output.suffix != ".py":
        raise UsageError(f"--output {output}: name a .py file, as a .cuh file is written beside it")
    if not output.stem.isidentifier() or iskeyword(output.stem) or output.stem in _TAKEN_NAMES:
        raise UsageError(f"--output {output}: Python could not import it. Try merged.py")
    with display(writer.protect) as listener:
        merged, module = merge_variant(
            sources, request, listener, Naming(output.stem, headers.name)
        )
    before = merged.before
    if before.error:
        print(phrases.failure(before))
        return 1
    if module is None:
        if (reasons := merging.declined(merged)) or merged.refusal:
            why = Scrubber([before]).scrub(merged.refusal or "no merge would pay")
            print(f"Nothing was written for {before.label}: {why.rstrip('.')}.")
            print(*reasons, phrases.setting([before]), sep="\n")
            return 1
        where = " within a region" if before.directions else ""
        print(f"{before.label} has no independent kernels{where}, so there is nothing to merge.")
        return 0
    writer.write(headers, pages.with_checksum(module.headers, "// "))
    _write_script(writer, output, module.python)
    write_up = naming.beside_script(output, writer, "merge")
    assert write_up  # as the headers have a place
    writer.write(write_up, merging.markdown(merged, Scrubber([before]).scrub(output.name)))
    print(f"Merged {before.label}:\n\n{merging.summary(merged, output.stem)}")
    print(f"Written to {output} and {headers}, with the before and after in {write_up}")
    return 0


def fix(request: Request, output: Path, goal: Goal, limits: fix_search.Limits) -> int:
    sources, writer = _read_sources(request, output)
    with display(writer.protect) as listener:
        repair = fix_search.fix(sources, request, listener, goal, limits)
    before, remaining = repair.before, goal.findings(repair.after)
    if before.error:
        print(phrases.failure(before))
        return 1
    if not goal.findings(before):
        print(f"{before.label} has no {goal.name}, so there is nothing to fix.")
        return 0
    if before.check:
        print(f"Nothing was written: no rewrite could be checked, as {before.check.detail}.")
        return 1
    tried = fixing.tried(repair.attempts)
    print(f"Tried for {before.label}:\n{tried}" if tried else "No allowed rewrite applies.")
    if repair.reached_limit and remaining:
        print("The search reached its limit: see --tries and --budget.")
    if not repair.kept:
        print("None helps, so nothing was written.", *repair.obstacles, sep="\n")
        if repair.offers:
            print(*fixing.offers(repair), phrases.setting([before]), sep="\n")
        _point_to_merge(request, before, remaining)
        return INTERRUPTED if repair.interrupted else 1
    _write_script(writer, output, fix_search.script(repair))
    write_up = naming.beside_script(output, writer, "fix")
    if write_up:
        writer.write(write_up, fix_search.write_up(repair, sources, output.name))
    print(f"\n{fixing.summary(repair)}", *fixing.remaining(remaining), sep="\n")
    for line in (*repair.obstacles, *fixing.offers(repair)):
        print(line)
    _point_to_merge(request, before, remaining)
    print(
        f"Written to {output}" + (f", with the before and after in {write_up}" if write_up else "")
    )
    return INTERRUPTED if repair.interrupted else 0


def _point_to_merge(request: Request, before: Result, remaining: Sequence[Finding]) -> None:
    before = replace(before, selected_by=arguments_for(request, before))
    if command := next(filter(None, (phrases.merge_command(before, f) for f in remaining)), None):
        print(f"`merge` needs no rewrite to make one kernel of them. Try: {markup.plain(command)}")


def reduce(request: Request, keep: str, output: Path, seconds: float) -> int:
    predicate = predicates.parse(keep)
    sources, writer = _read_sources(request, output)
    with display(writer.protect) as listener:
        reduced = reduce_variant(sources, request, listener, predicate, seconds)
    if reduced.program is None or reduced.script is None:
        kept = reduced.kept
        print(f"Nothing was written: on nvFuser alone, not even the whole fusion keeps {kept}")
        return 1
    _write_script(writer, output, reduced.script)
    if not reduced.is_confirmed:
        print(f"Written to {output}, but not confirmed.")
        return INTERRUPTED
    tries = pluralize(reduced.tries, "try", "tries")
    print(f"Reduced to {describe_size(reduced.program)}, in {tries}.")
    if not reduced.is_finished and not reduced.interrupted:
        print("The search ran out of time: reduce the script again, or raise --budget.")
    failed = f": it failed {reduced.failed}" if reduced.failed else ""
    print(f"Written to {output}, and confirmed by running it{failed}.")
    return INTERRUPTED if reduced.interrupted else 0


def bisect(request: Request, keep: str, first: str, last: str) -> int:
    predicate, days = predicates.parse(keep), (_day("--from", first), _day("--to", last))
    sources = files.find(request.paths)
    with display() as listener:
        found = bisect_search.bisect(sources, request, listener, predicate, days)
    print(bisect_search.write_up(found, predicate))
    return 0 if found.has_change else 1


def _day(flag: str, text: str) -> date:
    """Parse a date, which may be written without dashes, as in a build's version."""
    try:
        return datetime.strptime(text, "%Y-%m-%d" if "-" in text else "%Y%m%d").date()
    except ValueError:
        raise UsageError(f"{flag} {text}: write the date as YYYY-MM-DD") from None


def extract(request: Request, index: int, output: Path) -> int:
    sources, writer = _read_sources(request, output)
    with display(writer.protect) as listener:
        extracted = extract_segment(sources, request, listener, index)
    if extracted.script is None:
        print(phrases.failure(extracted.whole))
        print("It has no segments; `fusionlab reduce` may help.")
        return 1
    _write_script(writer, output, extracted.script)
    print(f"{extracted.summary}\nWritten to {output}")
    return 0


def _read_sources(request: Request, output: Path) -> tuple[list[Source], Writer]:
    """Read the request's sources, and check that `output` can be written without harming them."""
    sources = files.find(request.paths)
    writer = Writer(files.in_use(request.paths, sources))
    writer.require_named("--output", output)
    return sources, writer


def _write_script(writer: Writer, output: Path, script: str) -> None:
    """Write what a search has found. If its file turns out to be needed, it goes elsewhere."""
    try:
        writer.write(output, script)
    except UsageError as error:
        if not (rescued := writing.rescue(output.name, script)):
            raise
        raise UsageError(f"{error}. The script is in {rescued}.") from None
