"""`reduce`: shrinking a variant while it keeps an error, a finding or a segment count."""

import textwrap
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from fusionlab.errors import UsageError
from fusionlab.formatting import format_bytes, pluralize
from fusionlab.ir.program import Program, TensorInput, without_saved_values
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.report import markup, phrases
from fusionlab.results.result import Result
from fusionlab.search import repeating
from fusionlab.search.minimize import Minimizer
from fusionlab.search.predicates import Predicate, WrongValues, check
from fusionlab.search.repeating import Tally
from fusionlab.search.selection import select_variant
from fusionlab.sources.files import Source
from fusionlab.targets.target import Target
from fusionlab.transforms import shrinking
from fusionlab.transforms.script import to_script

# A smaller program that takes much longer than the whole one has hung.
_MAX_SLOWDOWN, _GRACE_SECONDS = 5, 10


@dataclass(frozen=True)
class ReduceResult:
    kept: str  # in words
    tries: int
    is_finished: bool  # False if the search was cut short
    interrupted: bool
    program: Program | None = None  # None if not even the whole fusion could be confirmed
    script: str | None = None
    is_confirmed: bool = False
    failed: Tally | None = None  # how often the script did, if an error is kept


def reduce(
    sources: Sequence[Source],
    request: Request,
    listener: Listener,
    predicate: Predicate,
    seconds: float,
) -> ReduceResult:
    """Shrink the selected variant for at most `seconds`. Ctrl-C keeps the best so far."""
    began = time.monotonic()
    keeps_error = predicate.name == "error"
    selected = select_variant(
        sources,
        request,
        listener,
        predicate.holds_for,
        check_values=keeps_error,
        tries=repeating.RUNS if keeps_error else 1,
    )
    with selected as (found, target):
        if not predicate.holds_for(found) or found.program is None:
            raise UsageError(_nothing_to_keep(found, predicate))
        whole = found.checked_program or found.program  # a check may have failed at smaller sizes
        original = replace(found, program=whole)
        hang_seconds = _MAX_SLOWDOWN * (time.monotonic() - began) + _GRACE_SECONDS
        start = replace(whole, inputs=without_saved_values(whole.inputs))
        if keeps_error and original.check:  # it got as far as executing
            checks = (check(whole, target) for _ in range(repeating.MOST_RUNS))
            if not (failed := next((each for each in checks if each.cause), None)):
                raise UsageError(
                    f"{original.label} failed {Tally(1, repeating.MOST_RUNS + 1)}: "
                    "too rarely to reduce"
                )
            predicate = WrongValues(failed)
            start = predicate.start(original, target)
        test = predicate.quick_test(original, target)
        kept = markup.plain(predicate.describe(original))
        size = describe_size(whole)
        listener.say(f"Reducing {original.label}, of {size}. Keeping {kept}")
        runs = 1
        if keeps_error:
            first = repeating.tally(partial(test, start, target))
            if not first.seen:  # then the run that chose the variant was the one that failed
                first = Tally(1, first.runs + 1)
            runs = first.runs_to_rule_out
            if not first.is_steady:
                listener.say(f"It failed {first}, so each smaller fusion gets up to {runs} runs.")

        def test_again(program: Program, on: Target) -> bool:
            return any(test(program, on) for _ in range(runs))

        def on_try(best: Program, tries: int) -> None:
            listener.progress(f"down to {describe_size(best)}", pluralize(tries, "try", "tries"))

        search_target = target.with_timeout_at_most(hang_seconds)
        deadline = time.monotonic() + seconds
        minimizer = Minimizer([start], test_again, search_target, deadline, on_try)
        interrupted = False
        try:
            minimizer.run()
        except KeyboardInterrupt:
            interrupted = True
            listener.say("Interrupted: confirming and writing the best so far.")
        unconfirmed = ReduceResult(kept, minimizer.tries, minimizer.is_finished, interrupted)
        # A program that was only segmented may fail to compile, and then an earlier one must do.
        for program in reversed(minimizer.history):
            script = _script(original, program, kept)
            result = replace(unconfirmed, program=program, script=script)
            try:
                confirm = partial(predicate.confirm, original, program, script, target)
                again = repeating.tally(confirm, max(runs, repeating.RUNS) if keeps_error else 1)
                if again.seen:
                    if isinstance(predicate, WrongValues):
                        script = _script(
                            original, program, kept, predicate.failure_of(script, target)
                        )
                    return replace(
                        result,
                        script=script,
                        is_confirmed=True,
                        failed=again if keeps_error else None,
                    )
            except KeyboardInterrupt:
                return replace(result, interrupted=True)
        return unconfirmed


def describe_size(program: Program) -> str:
    """Return a program's size in words, such as "3 ops on 64 B"."""
    input_bytes = sum(each.bytes for each in program.inputs if isinstance(each, TensorInput))
    return f"{pluralize(len(shrinking.tensor_ops(program)), 'op')} on {format_bytes(input_bytes)}"


def _nothing_to_keep(result: Result, predicate: Predicate) -> str:
    if result.error and result.program is None:
        return f"it fails before there is a fusion to reduce: {phrases.failure(result)}"
    fails = result.status in ("error", "crash")
    why = f"it fails: {result.error}" if fails else predicate.why_not(result)
    runs = f" in {repeating.RUNS} runs" if predicate.name == "error" else ""
    return f"--keep {predicate.name}: {result.label} does not show it{runs}: {why}"


def _script(original: Result, program: Program, kept: str, failure: str | None = None) -> str:
    summary = textwrap.fill(f"{original.label}, reduced by fusionlab while it kept {kept}", 96)
    if failure:
        summary += "\n\n" + textwrap.fill(f"`fusionlab run` says of it: {failure}.", 96)
    doc = f"{summary}\n\n{phrases.where_run([original])}\n"
    return to_script(program, original.case, original.toolchain, doc)
