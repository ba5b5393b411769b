"""A whole run: every variant of every source on every target."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Protocol

from fusionlab import __version__
from fusionlab.errors import UsageError
from fusionlab.model.result import Result
from fusionlab.model.saved import Run
from fusionlab.runner import variants
from fusionlab.runner.evaluate import evaluate
from fusionlab.runner.privacy import Scrubber
from fusionlab.runner.selection import Selection
from fusionlab.runner.targets import Target, parallel_forks
from fusionlab.runner.variants import Variant
from fusionlab.sources.files import Source


class Watcher(Protocol):
    def found(self) -> None: ...
    def finished(self, result: Result) -> None: ...
    def printed(self, text: str) -> None: ...


@dataclass
class Outcome:
    run: Run
    unreadable: list[str] = field(default_factory=list)  # a message for each such source
    interrupted: bool = False


def run(
    sources: Sequence[Source], targets: Sequence[Target], selection: Selection, watcher: Watcher
) -> Outcome:
    scrubber = Scrubber()
    pool = ThreadPoolExecutor(parallel_forks())
    futures: list[Future[Result]] = []
    unreadable: list[str] = []

    def work(variant: Variant) -> Result:
        result = scrubber.result(evaluate(variant))
        watcher.finished(result)
        return result

    try:
        for variant in _variants(sources, targets, selection, watcher, unreadable):
            watcher.found()
            futures.append(pool.submit(work, variant))
        results, notes = [future.result() for future in futures], []
    except KeyboardInterrupt:
        results = [f.result() for f in futures if f.done() and not f.exception()]
        notes = [
            f"The run was interrupted: {len(results)} of {len(futures)} variants had finished."
        ]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    interrupted = bool(notes)
    if not futures and not interrupted:
        raise UsageError("\n".join(unreadable) or f"-k {selection.keyword}: no variant matches")
    notes += [scrubber.text(message) for message in unreadable]
    return Outcome(Run(tuple(results), __version__, tuple(notes)), unreadable, interrupted)


def _variants(
    sources: Sequence[Source],
    targets: Sequence[Target],
    selection: Selection,
    watcher: Watcher,
    unreadable: list[str],
) -> list[Variant]:
    for target in targets:
        _ = target.machine  # a toolchain that cannot start is no fault of any one file
    listed = {}
    for source in sources:
        try:
            listed[source] = [variants.list_cases(source, t, watcher.printed) for t in targets]
        except UsageError as error:
            unreadable.append(str(error))
    if listed:
        selection.require_known([c for lists in listed.values() for each in lists for c in each])
    found = []
    for source, lists in listed.items():
        numbered = [
            (number, variant)
            for target, cases in zip(targets, lists, strict=True)
            for number, variant in enumerate(
                variants.of_cases(source, cases, target, selection, watcher.printed)
            )
        ]
        found += [variant for _, variant in sorted(numbered, key=lambda pair: pair[0])]
    return found
