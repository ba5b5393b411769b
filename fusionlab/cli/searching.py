"""`fusionlab fix`, `reduce` and `extract`: running a search, and showing its result."""

from pathlib import Path

from fusionlab.cli import INTERRUPTED, naming, writing
from fusionlab.cli.display import display
from fusionlab.errors import UsageError
from fusionlab.formatting import pluralize
from fusionlab.report import fixing, phrases
from fusionlab.runner.request import Request
from fusionlab.search import predicates
from fusionlab.search.extract import extract as extract_segment
from fusionlab.search.fix import fix as fix_misses
from fusionlab.search.reduce import describe_size
from fusionlab.search.reduce import reduce as reduce_variant
from fusionlab.sources import files
from fusionlab.sources.files import Source

_NO_REWRITE_APPLIES = (
    "No rewrite applies. Each needs segments with a common input, with tensors of one shape, "
    "or with results that one dtype holds exactly."
)


def fix(request: Request, output: Path, tries: int, seconds: float) -> int:
    sources = _read_sources(request, output)
    with display() as listener:
        fixed = fix_misses(sources, request, listener, tries, seconds)
    before = fixed.before
    if before.error:
        print(phrases.failure(before))
        return 1
    if not before.has_miss:
        print(f"{before.label} has no horizontal miss, so there is nothing to fix.")
        return 0
    tried = fixing.tried([(attempt.title, attempt.rejection) for attempt in fixed.attempts])
    print(f"Tried for {before.label}:\n{tried}" if tried else _NO_REWRITE_APPLIES)
    if fixed.reached_limit and fixed.after.has_miss:
        print("The search reached its limit: see --tries and --budget.")
    if fixed.script is None:
        print("None helps, so nothing was written.")
        return INTERRUPTED if fixed.interrupted else 1
    writing.write(output, fixed.script)
    print(f"\n{fixed.summary}")
    if fixed.after.has_miss:
        print("A horizontal miss remains.")
    print(f"Written to {output}")
    return INTERRUPTED if fixed.interrupted else 0


def reduce(request: Request, keep: str, output: Path, seconds: float) -> int:
    predicate = predicates.parse(keep)
    sources = _read_sources(request, output)
    with display() as listener:
        reduced = reduce_variant(sources, request, listener, predicate, seconds)
    if reduced.program is None or reduced.script is None:
        kept = reduced.kept
        print(f"Nothing was written: on nvFuser alone, not even the whole fusion keeps {kept}")
        return 1
    writing.write(output, reduced.script)
    if not reduced.is_confirmed:
        print(f"Written to {output}, but not confirmed.")
        return INTERRUPTED
    tries = pluralize(reduced.tries, "try", "tries")
    print(f"Reduced to {describe_size(reduced.program)}, in {tries}.")
    if not reduced.is_finished and not reduced.interrupted:
        print("The search ran out of time: reduce the script again, or raise --budget.")
    print(f"Written to {output}, and confirmed by running it.")
    return INTERRUPTED if reduced.interrupted else 0


def extract(request: Request, index: int, output: Path) -> int:
    sources = _read_sources(request, output)
    with display() as listener:
        extracted = extract_segment(sources, request, listener, index)
    if extracted.script is None:
        print(phrases.failure(extracted.whole))
        print("It has no segments; `fusionlab reduce` may help.")
        return 1
    writing.write(output, extracted.script)
    print(f"{extracted.summary}\nWritten to {output}")
    return 0


def _read_sources(request: Request, output: Path) -> list[Source]:
    """Read the request's sources, and check that `output` can be written without harming them."""
    sources = files.find(request.paths)
    if naming.is_among(output, [Path(source.file) for source in sources]):
        raise UsageError(f"--output {output}: that is the file to read; name another")
    if output.is_dir():
        raise UsageError(f"--output {output}: that is a folder; name a file")
    writing.require_writable(output.parent)
    return sources
