"""The pipeline of `fusionlab run`: from sources to variants, and from variants to results."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from fusionlab.errors import UsageError
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.report import privacy
from fusionlab.results.result import Result
from fusionlab.results.saved import Run, ScriptFailure
from fusionlab.runner import toggles
from fusionlab.runner.discovery import Discovery, Found
from fusionlab.runner.selection import Selection, arguments_for
from fusionlab.runner.variant import Fusion, Variant
from fusionlab.sources.files import Source
from fusionlab.targets.pool import WorkerPool
from fusionlab.targets.resources import max_forks, parallel_map
from fusionlab.targets.target import open_targets
from fusionlab.version import __version__


@dataclass(frozen=True)
class RunSummary:
    """A run as it ended. Nothing in it is scrubbed: `export` gives what may be shown."""

    results: tuple[Result, ...]
    notes: tuple[str, ...]  # on the run as a whole
    errors: tuple[str, ...]  # a message for each source that gave no variant
    failures: tuple[ScriptFailure, ...]  # of scripts and tests, and those errors
    interrupted: bool

    @property
    def passed(self) -> bool:
        return all(each.passed for each in self.results) and not self.failures

    def export(self) -> Run:
        """Return the run as its JSON and its report have it, where the errors are notes too."""
        run = Run(
            self.results,
            __version__,
            self.notes + self.errors,
            failures=tuple(each.note for each in self.failures),
            partial=self.interrupted,
            failure_causes=self.failures,
        )
        return privacy.scrubbed(run)


def evaluate(
    variant: Variant,
    on_result: Callable[[int, Result], None],
    on_more: Callable[[int], None] = lambda count: None,
    against_compile: bool = False,
) -> None:
    """Evaluate each fusion of a variant, and then sum them up if it is a model.

    `on_result` gets each result as soon as it is finished, after its position among them. `on_more`
    gets how many results there will be, less one.
    """
    parts = variant.parts()
    on_more(len(parts.fusions) + bool(parts.sum_up) - 1)

    def is_against_compile(result: Result) -> bool:
        """A whole model is compared itself, so of its regions only those with a miss are."""
        return against_compile and (parts.sum_up is None or result.has_miss)

    def finish(numbered: tuple[int, Fusion]) -> Result:
        result = numbered[1].evaluate(is_against_compile)
        on_result(numbered[0], result)
        return result

    results = parallel_map(finish, enumerate(parts.fusions, 1))
    if parts.sum_up:
        on_result(0, parts.sum_up(results, against_compile))


def run(
    sources: Sequence[Source],
    request: Request,
    listener: Listener,
    on_result: Callable[[Result], None] = lambda result: None,
    workers: WorkerPool | None = None,
) -> RunSummary:
    """Run every selected variant of the sources on every target. Ctrl-C keeps what is done."""
    finished: list[tuple[Found, int, Result]] = []
    counts: list[int] = []

    def keep(found: Found, position: int, result: Result) -> None:
        result = replace(result, selected_by=arguments_for(request, result))
        result = toggles.marked(result, found.variant.plan.toggles.on)
        on_result(result)
        listener.variant_finished(result)
        finished.append((found, position, result))

    def count(more: int) -> None:
        counts.append(more)
        listener.variants_found(more)

    # 1. Install the toolchains where needed, and make a target of each with each GPU.
    with open_targets(request, listener, workers) as targets:
        # 2. Find the variants, and start to evaluate each as soon as it is found.
        plans = toggles.plans(targets, request.toggle)
        discovery = Discovery(sources, targets, plans, Selection.of(request))
        pool, started, interrupted = ThreadPoolExecutor(max_forks()), [], False
        try:
            for found in discovery:
                count(1)
                hooks = partial(keep, found), count
                started.append(pool.submit(evaluate, found.variant, *hooks, bool(request.against)))
            for future in started:
                future.result()
        except KeyboardInterrupt:
            interrupted = True
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

        # 3. Collect the finished results, in the order of the sources.
        in_order = sorted(finished, key=lambda each: (each[0].order, each[1]))
        results = tuple(found.with_counts(result) for found, _, result in in_order)

    # 4. Note what is missing from them.
    if not (results or interrupted):  # -k named a region that no model has
        raise UsageError("\n".join([*discovery.errors, discovery.no_match]))
    notes = discovery.notes()
    for script in discovery.scripts:
        own = {found.fusion: result for found, _, result in finished if found.script is script}
        notes += [each for each in script.notes_on_assertions(own) if each not in notes]
    if interrupted:
        progress = f"{len(results)} of {sum(counts)} variants had finished"
        notes.insert(0, f"The run was interrupted: {progress}.")
    failures = [failure for script in discovery.scripts for failure in script.failures()]
    failures += [ScriptFailure(*each) for each in discovery.errors.items()]
    errors = tuple(discovery.errors)
    return RunSummary(results, tuple(notes), errors, tuple(dict.fromkeys(failures)), interrupted)
