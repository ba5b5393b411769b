"""The one variant that fix, reduce and extract work on."""

from collections.abc import Callable, Sequence

from fusionlab.errors import UsageError
from fusionlab.model.result import Result
from fusionlab.runner.evaluate import record_and_observe
from fusionlab.runner.run import Search
from fusionlab.runner.targets import Target, in_parallel

_MOST_LISTED = 10
_MOST_LOOKED_AT = 24


def pick(search: Search, suits: Callable[[Result], bool]) -> tuple[Result, Target]:
    """The only variant there is, or the only one that `suits` the command, or else the first."""
    variants = [found.variant for found in search]
    search.require_any(variants)
    variants = [v for v in variants if v.blank.label == search.selection.keyword] or variants
    if len(variants) > _MOST_LOOKED_AT:
        raise _ambiguous([variant.blank for variant in variants])
    results = list(zip(in_parallel(record_and_observe, variants), variants, strict=True))
    suitable = [pair for pair in results if suits(pair[0])] or results[:1]
    if len(suitable) > 1:
        raise _ambiguous([result for result, _ in suitable])
    return suitable[0][0], suitable[0][1].target


def _ambiguous(results: Sequence[Result]) -> UsageError:
    labels = list(dict.fromkeys(result.label for result in results))
    if len(labels) == 1:
        return UsageError("this command works on one variant: name one file, GPU and toolchain")
    choices = "".join(f"\n  -k '{label}'" for label in labels[:_MOST_LISTED])
    return UsageError(
        f"this command works on one variant, and {len(results)} match. Add one of:{choices}"
    )
