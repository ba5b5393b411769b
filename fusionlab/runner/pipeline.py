"""The pipeline of `fusionlab run`: from sources to variants, and from variants to results."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from fusionlab.errors import UsageError
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.report import privacy
from fusionlab.results.result import NVFUSER, Result
from fusionlab.results.saved import Run, ScriptFailure
from fusionlab.runner import parameters, toggles
from fusionlab.runner.discovery import Discovery, Found
from fusionlab.runner.parameters import SettingError
from fusionlab.runner.selection import Selection, arguments_for
from fusionlab.runner.variant import Fusion, Variant
from fusionlab.sources.files import Source
from fusionlab.targets.pool import WorkerPool
from fusionlab.targets.resources import max_forks, parallel_map
from fusionlab.targets.target import open_targets
from fusionlab.version import __version__

_DEFAULTS = Request()
_NOTHING_TO_SET = "--set was not applied: it needs a variant that runs under nvFuser's own schedule"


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
        """A row of `--set` that fails is an answer, and no failure."""
        return all(each.passed or each.settings for each in self.results) and not self.failures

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
    request: Request = _DEFAULTS,
) -> None:
    """Evaluate each fusion of a variant, and then sum them up if it is a model.

    `on_result` gets each result as soon as it is finished, after its position among them. `on_more`
    gets how many results there will be, less one.
    """
    parts = variant.parts()
    on_more(len(parts.fusions) + bool(parts.sum_up) - 1)
    against_compile = bool(request.against)
    # The rows of `--set` need a variant's inputs after it has finished.
    fusions = [replace(f, owns_inputs=False) if request.settings else f for f in parts.fusions]

    def is_against_compile(result: Result) -> bool:
        """A whole model is compared itself, so of its regions only those with a miss are."""
        return against_compile and (parts.sum_up is None or result.has_miss)

    def finish(numbered: tuple[int, Fusion]) -> Result:
        result = numbered[1].evaluate(is_against_compile)
        on_result(numbered[0], result)
        return result

    results = parallel_map(finish, enumerate(fusions, 1))
    if parts.sum_up:
        on_result(0, parts.sum_up(results, against_compile))
    if parts.sum_up and request.settings:
        raise SettingError(
            f"--set works on a fusion: pick a region of {variant.identity.case} with -k"
        )
    rows = [
        row
        for fusion, result in zip(fusions, results, strict=True)
        if request.settings and result.segments and result.plan == NVFUSER
        for row in parameters.rows(fusion, result, request)
    ]
    on_more(len(rows))
    parallel_map(finish, enumerate(rows, len(fusions) + 1))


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
        if result.settings is None:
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
        parameters.require_possible(request, targets)
        plans = toggles.plans(targets, request.toggle)
        discovery = Discovery(sources, targets, plans, Selection.of(request))
        pool, started, interrupted = ThreadPoolExecutor(max_forks()), [], False
        try:
            for found in discovery:
                count(1)
                hooks = partial(keep, found), count
                started.append(pool.submit(evaluate, found.variant, *hooks, request))
            for future in started:
                try:
                    future.result()
                except SettingError as error:  # the other variants' results are kept
                    discovery.errors[str(error)] = str(error)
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
    has_rows = any(each.settings is not None for each in results)
    if request.settings and not (has_rows or discovery.errors or interrupted):
        discovery.errors[_NOTHING_TO_SET] = _NOTHING_TO_SET
    notes = discovery.notes()
    for script in discovery.scripts:
        own = {f.fusion: r for f, _, r in finished if f.script is script and r.settings is None}
        notes += [
            each for each in dict.fromkeys(script.notes_on_assertions(own)) if each not in notes
        ]
    if interrupted:
        progress = f"{len(results)} of {sum(counts)} variants had finished"
        notes.insert(0, f"The run was interrupted: {progress}.")
    failures = [failure for script in discovery.scripts for failure in script.failures()]
    failures += [ScriptFailure(*each) for each in discovery.errors.items()]
    errors = tuple(discovery.errors)
    return RunSummary(results, tuple(notes), errors, tuple(dict.fromkeys(failures)), interrupted)
