"""A whole run: every variant of every source on every target."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from math import prod

from fusionlab.errors import UsageError
from fusionlab.model import limits
from fusionlab.model.messages import CaseInfo
from fusionlab.model.result import Result
from fusionlab.model.saved import Run
from fusionlab.runner import variants
from fusionlab.runner.evaluate import evaluate
from fusionlab.runner.privacy import Scrubber
from fusionlab.runner.request import Request
from fusionlab.runner.scripts import Script
from fusionlab.runner.selection import Selection
from fusionlab.runner.targets import Target, parallel_forks
from fusionlab.runner.variants import Print, Variant
from fusionlab.sources.files import Source
from fusionlab.version import __version__

_TOO_MANY = f"more than the limit of {limits.VARIANTS:,} variants; pick some with -k or --param"


class Watcher:
    """Told of a run's progress, from any thread."""

    def found(self) -> None:
        pass

    def finished(self, result: Result) -> None:
        pass

    def printed(self, text: str) -> None:
        pass


@dataclass
class Outcome:
    run: Run
    unreadable: list[str]  # a message for each source that gave no variant
    script_failed: bool
    interrupted: bool


@dataclass(frozen=True)
class Found:
    order: tuple[int, ...]  # by source, then by case and parameters, then by target
    variant: Variant
    origin: tuple[Script, int] | None = None  # the script, and which of its fusions this is


@dataclass
class Search:
    """Finds the variants of a run. A source that gives none does not stop the others."""

    sources: Sequence[Source]
    targets: Sequence[Target]
    selection: Selection
    on_output: Print
    unreadable: list[str] = field(default_factory=list)
    scripts: list[Script] = field(default_factory=list)

    def __iter__(self) -> Iterator[Found]:
        for target in self.targets:
            _ = target.machine  # a toolchain that cannot start is no fault of any one file
        listed = self._list_cases()
        names: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        total = 0
        for i, source in enumerate(self.sources):
            for j, target in enumerate(self.targets):
                if source.has_cases:
                    cases = listed.get((i, j), ())
                    of_cases = variants.of_cases(
                        source, cases, target, self.selection, self.on_output
                    )
                    some = ((variant, None) for variant in of_cases)
                else:
                    script = Script(
                        source, target, self.selection, self.on_output, names[source.file, j]
                    )
                    some = self._of_script(script)  # type: ignore[assignment]
                for number, (variant, origin) in enumerate(some):
                    if (total := total + 1) > limits.VARIANTS:
                        self.unreadable.append(f"{source.shown}: {_TOO_MANY}")
                        return
                    yield Found((i, number, j), variant, origin)

    def require_any(self, found: Sequence[object]) -> None:
        if not found:
            nothing = f"-k {self.selection.keyword}: no variant's name holds that"
            raise UsageError("\n".join(dict.fromkeys(self.unreadable)) or nothing)

    def _of_script(self, script: Script) -> Iterator[tuple[Variant, tuple[Script, int]]]:
        try:
            yield from ((variant, (script, number)) for number, variant in script.variants())
            self.scripts.append(script)
        except UsageError as error:
            self.unreadable.append(str(error))

    def _list_cases(self) -> dict[tuple[int, int], tuple[CaseInfo, ...]]:
        listed = {}
        for i, source in enumerate(self.sources):
            for j, target in enumerate(self.targets if source.has_cases else ()):
                try:
                    listed[i, j] = variants.list_cases(source, target, self.on_output)
                except UsageError as error:
                    self.unreadable.append(str(error))
        cases = [case for each in listed.values() for case in each]
        if not self.unreadable:
            self.selection.require_known(cases)
        if self.selection.inputs and all(source.has_cases for source in self.sources):
            raise UsageError("--input is for definitions without inputs; a case takes --param")
        sweeps = [self.selection.sweeps(case).values() for case in cases]
        slack = 100 if self.selection.keyword else 1  # -k may yet bring it under the limit
        if sum(prod(map(len, each)) for each in sweeps) > limits.VARIANTS * slack:
            raise UsageError(f"the cases have {_TOO_MANY}")
        return listed


def run(
    sources: Sequence[Source],
    targets: Sequence[Target],
    request: Request,
    watcher: Watcher,
    keep: Callable[[Result], None] = lambda result: None,
) -> Outcome:
    search = Search(sources, targets, request.selection, watcher.printed)
    scrubber = Scrubber()
    pool = ThreadPoolExecutor(parallel_forks())
    started: list[tuple[Found, Future[Result]]] = []

    def work(variant: Variant) -> Result:
        result = scrubber.result(
            replace(evaluate(variant), selected_by=request.selecting(variant.blank))
        )
        keep(result)
        watcher.finished(result)
        return result

    interrupted = False
    try:
        for found in search:
            watcher.found()
            started.append((found, pool.submit(work, found.variant)))
        search.require_any(started)
        for _, future in started:
            future.result()
    except KeyboardInterrupt:
        interrupted = True
    finally:
        done = [(found, f.result()) for found, f in started if f.done() and not f.exception()]
        pool.shutdown(wait=False, cancel_futures=True)
    results = [_counted(*each) for each in sorted(done, key=lambda each: each[0].order)]
    notes = [
        f"The run was interrupted: {len(done)} of {len(started)} variants had finished."
    ] * interrupted
    notes += [note for script in search.scripts for note in script.notes()]
    unreadable = list(dict.fromkeys(search.unreadable))
    notes = [scrubber.text(note) for note in dict.fromkeys([*notes, *unreadable])]
    script_failed = any(each.end.stop and not each.end.excused for each in search.scripts)
    return Outcome(
        Run(tuple(results), __version__, tuple(notes)), unreadable, script_failed, interrupted
    )


def _counted(found: Found, result: Result) -> Result:
    if found.origin is None:
        return result
    script, number = found.origin
    return replace(
        result, calls=script.end.calls[number] if number < len(script.end.calls) else None
    )
