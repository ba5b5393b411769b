"""Sets a real GPU beside its virtual twin, and merged kernels beside separate ones.

python benchmarks/gpu.py [--python EXE] [--twin NAME] [--output FILE] [PATH...]

The twin runs first, so that each measurement is saved with its counts as soon as it is made.
"""

import argparse
import contextlib
import shlex
import sys
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from tabulate import tabulate

from fusionlab.analysis import metrics
from fusionlab.cli.writing import require_writable, write_whole
from fusionlab.errors import UsageError
from fusionlab.formatting import format_time, pluralize
from fusionlab.listener import Listener
from fusionlab.merging.module import Naming
from fusionlab.options import Request
from fusionlab.report import markup, phrases, privacy, values
from fusionlab.results.hardware import Peaks
from fusionlab.results.saved import Run, to_json
from fusionlab.runner import pipeline
from fusionlab.search.merge import merge
from fusionlab.sources import files
from fusionlab.targets.devices import VirtualDevice, virtual_gpus
from fusionlab.targets.pool import WorkerPool
from fusionlab.targets.target import open_targets
from fusionlab.version import __version__
from fusionlab.virtual_gpu.table import find

CASES = Path(__file__).resolve().parents[1] / "cases"
REAL = ("cuda:0",)
ONE_VALUE_EACH = {"vocabulary": 30522, "width": 4096}  # so that it ends within minutes
HEADERS = ["Variant", "Segments", "Launches", "Values, real", "Values, virtual"]
HEADERS += ["Measured", "Estimated", "Estimated / measured"]
MERGE_HEADERS = ["Variant", "Kernels", "Separate", "Merged", "Saved, estimated"]
MERGE_HEADERS += ["Host, separate", "Host, merged", "Outcome"]
UNFINISHED = "**This run did not finish.** It shows what was measured until then."
NO_PEAKS = (
    "No row of `fusionlab gpus` is this model, so the twin cannot estimate matrix products. "
    "Add a row to your gpus.csv, or name the nearest GPU with --twin."
)


def segments(result):
    return [(each.scheduler, [op.index for op in each.ops]) for each in result.segments]


def launches(result):
    """Return the shape of each launch. That of a library call, only a real GPU shows."""
    return [
        each.origin if each.origin == "library" else (each.origin, each.grid, each.block)
        for each in result.launches
    ]


def are_alike(real, virtual):
    return (segments(real), launches(real)) == (segments(virtual), launches(virtual))


def with_measured_launches(virtual, real):
    """Return the twin's result with each launch's measured time, or None if some have none."""
    times = [each.us for each in real.launches]
    if not (times and None not in times and are_alike(real, virtual)):
        return None
    in_order = iter(times)

    def timed(own):
        return tuple(replace(each, us=next(in_order)) for each in own)

    measured = tuple(replace(each, launches=timed(each.launches)) for each in virtual.segments)
    return replace(virtual, segments=measured, unattributed=timed(virtual.unattributed))


def same_or_both(real, virtual):
    if real == virtual:
        return f"{len(real)}, same"
    return f"**differ**: {len(real)} real, {len(virtual)} virtual"


def value_outcome(result):
    if result.check and (result.status == "ok" or result.check.outcome == "differs"):
        return result.check.outcome
    return result.status


def name_of(result):
    return markup.code(f"{Path(result.file).stem}: {result.label}")


def row(real, virtual):
    measured, estimated = real.time, virtual.time
    is_whole = measured and measured.us and estimated and estimated.us
    return [
        name_of(real),
        same_or_both(segments(real), segments(virtual)),
        same_or_both(launches(real), launches(virtual)),
        value_outcome(real),
        value_outcome(virtual),
        metrics.gpu_time(measured, with_range=True),
        metrics.gpu_time(estimated, with_range=True),
        f"{estimated.us / measured.us:.2f}" if is_whole and not estimated.unknown_calls else "",
    ]


def merge_row(result, merging):
    """Show the times of a module that is slower too, as they tell most about the estimate."""
    before, after = merging.before, merging.after
    saved_us = sum(each.stake_us for each in result.findings if each.can_merge)
    outcome = "equal bits" if merging.is_exact else "equal within rounding"
    hosts = [format_time(each, is_estimate=False) for each in merging.host_us] or ["", ""]
    return [
        name_of(result),
        f"{before.kernels} → {after.kernels}" if after else before.kernels,
        metrics.gpu_time(before.time, with_range=True),
        metrics.gpu_time(after.time, with_range=True) if after else "",
        format_time(saved_us, is_estimate=True),
        *hosts,
        markup.text(merging.refusal or before.error or (outcome if after else "none pays")),
    ]


def table(rows, headers):
    return tabulate(rows, headers, "github", disable_numparse=True) if rows else ""


def scrubbed(result):
    return privacy.scrubbed(Run((result,))).results[0]


@dataclass
class Comparison:
    """What is known so far. Each addition writes the report and the saved runs again."""

    output: Path
    title: str
    pairs: list = field(default_factory=list)  # each real result, with the twin's or None
    merge_rows: list = field(default_factory=list)
    failures: list = field(default_factory=list)  # those that are no variant's
    is_finished: bool = False
    name: str = field(default_factory=lambda: time.strftime("%Y%m%d-%H%M%S.json"))
    lock: threading.Lock = field(default_factory=threading.Lock)

    def folder(self, kind):
        return self.output.with_name(f"{self.output.stem}-{kind}")

    @property
    def calibration(self):
        found = (with_measured_launches(virtual, real) for real, virtual in self.pairs if virtual)
        return tuple(filter(None, found))

    @property
    def problems(self):
        both = [each for pair in self.pairs for each in pair if each]
        found = [(each, phrases.failure(each)) for each in both if each.error]
        found += [(both[i], f"{both[i].label}: {why}") for i, why in values.unchecked(both)]
        found += [(a, f"{a.label}: the twin has no such variant") for a, b in self.pairs if not b]
        return [f"{each.gpu.name}: {text}" for each, text in found] + self.failures

    @property
    def agrees(self):
        """Whether the two agree on everything but time."""
        return not self.problems and all(are_alike(*pair) for pair in self.pairs)

    @property
    def report(self):
        pairs = sorted((each for each in self.pairs if each[1]), key=lambda p: order(p[0]))
        both = [each for pair in pairs for each in pair]
        notes = dict.fromkeys(n for real, twin in pairs for n in real.notes if n not in twin.notes)
        parts = [
            f"# {self.title}",
            "" if self.is_finished else UNFINISHED,
            both and f"{phrases.where_run(both)} Ranges are in brackets.",
            table([row(*pair) for pair in pairs], HEADERS),
            "\n".join(f"- {markup.text(each)}" for each in self.problems),
            *map(markup.prose, notes),
            self.merge_rows and "## Merged against separate",
            table(self.merge_rows, MERGE_HEADERS),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def add(self, real, virtual):
        with self.lock:  # variants finish in threads
            self.pairs.append((scrubbed(real), virtual and scrubbed(virtual)))
        self.save()

    def save(self):
        with self.lock:
            runs = {"measured": tuple(real for real, _ in self.pairs), "times": self.calibration}
            for kind, results in runs.items():
                if results:
                    require_writable(self.folder(kind))
                    run = Run(results, __version__, partial=not self.is_finished)
                    write_whole(self.folder(kind) / self.name, to_json(run))
            write_whole(self.output, self.report)


def order(result):
    return result.file, result.line or 0, result.label


class Workers(WorkerPool):
    """Lets a request name the twin, which is no row of the table."""

    twin = None

    def setup(self, request, listener):
        if not (self.twin and request.gpu == (self.twin.name,)):
            return super().setup(request, listener)
        return replace(super().setup(replace(request, gpu=REAL), listener), gpus=[self.twin])


def start_both(request, name, workers):
    """Find the twin, and check that both GPUs start. Return the report's title."""
    named = name and VirtualDevice(find(name, virtual_gpus()))
    with open_targets(request, Listener(), workers) as (real,):
        twin = real.on_gpu(named) if named else real.virtual()
        workers.twin = twin.device
        if twin.device.gpu.peaks == Peaks():
            print(NO_PEAKS, file=sys.stderr)
        return f"{real.machine.gpu.description} against the {twin.machine.gpu.description}"


def run(request, workers, comparison, on_result=lambda result: None):
    summary = pipeline.run(files.find(request.paths), request, Listener(), on_result, workers)
    comparison.failures += summary.export().failures
    if summary.interrupted:
        raise KeyboardInterrupt
    return summary.results


def compare_merge(result, request, comparison):
    request = replace(request, paths=(Path(result.file),), keyword=result.label)
    naming, shown = Naming("merged", "merged.cuh"), scrubbed(result)
    merging, _ = merge(files.find(request.paths), request, Listener(), naming)
    comparison.merge_rows.append(merge_row(shown, merging))
    if not merging.after:
        comparison.failures.append(f"{shown.label}: no merged module was measured")
    comparison.save()


def compare(request, workers, comparison):
    on_twin = replace(request, gpu=(workers.twin.name,), values=True)
    virtual = {(each.file, each.label): each for each in run(on_twin, workers, comparison)}

    def add(real):
        comparison.add(real, virtual.get((real.file, real.label)))

    results = run(request, workers, comparison, add)
    workers.close()  # `merge` starts its own
    for result in results:
        if any(finding.can_merge for finding in result.findings):
            compare_merge(result, request, comparison)
    comparison.is_finished = True


def finish(comparison):
    comparison.save()
    print(f"{comparison.report}\nWritten to {comparison.output}")
    if comparison.pairs:
        print(f"The real GPU's results are in {comparison.folder('measured')}")
    if count := sum(len(each.launches) for each in comparison.calibration):
        print(f"To fit the time model on {pluralize(count, 'measured kernel')}, run:")
        print(f"nox -s times -- {shlex.quote(str(comparison.folder('times')))}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="*", type=Path, help="case files in place of cases/*.py")
    parser.add_argument("--python", help="a Python that has torch and nvFuser")
    parser.add_argument("--twin", help="a virtual GPU; by default one with the real GPU's figures")
    parser.add_argument("--output", type=Path, default=Path("reports/gpu.md"))
    given = parser.parse_args()
    paths, params = given.paths or sorted(CASES.glob("*.py")), {} if given.paths else ONE_VALUE_EACH
    request = Request.of(paths, gpu=REAL, dtype="half", python=given.python, params=params)
    try:
        require_writable(given.output.parent)
        with contextlib.closing(Workers()) as workers:
            comparison = Comparison(given.output, start_both(request, given.twin, workers))
            try:
                compare(request, workers, comparison)
            finally:
                if comparison.pairs or comparison.is_finished:  # else an earlier report stays
                    finish(comparison)
    except UsageError as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        return 130
    return int(not comparison.agrees)


if __name__ == "__main__":
    sys.exit(main())
