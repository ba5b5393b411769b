"""Sets a real GPU beside its virtual twin, and merged kernels beside separate ones.

python benchmarks/gpu.py [--python EXE] [--twin NAME] [--output FILE] [PATH...]
"""

import argparse
import sys
from pathlib import Path

from tabulate import tabulate

import fusionlab
from fusionlab.analysis import metrics
from fusionlab.errors import UsageError
from fusionlab.formatting import format_time
from fusionlab.listener import Listener
from fusionlab.merging.module import Naming
from fusionlab.options import Request
from fusionlab.report import markup, phrases, values
from fusionlab.search.merge import merge
from fusionlab.sources import files
from fusionlab.targets.devices import virtual_gpus

CASES = Path(__file__).resolve().parents[1] / "cases"
ONE_VALUE_EACH = {"vocabulary": 30522, "width": 4096}  # so that it ends within minutes
HEADERS = ["Variant", "Segments", "Launches", "Values, real", "Values, virtual"]
HEADERS += ["Measured", "Estimated", "Estimated / measured"]
MERGE_HEADERS = ["Variant", "Kernels", "Separate", "Merged", "Saved, estimated"]
MERGE_HEADERS += ["Host, separate", "Host, merged", "Outcome"]
MAX_BANDWIDTH_GAP = 0.05


def twin_of(gpu):
    """Return the virtual GPU of the same model and bandwidth."""
    title = gpu.title.lower().replace("rtx ", "rtx").replace("-", " ").split()
    for row in virtual_gpus().values():
        gap = abs(row.peak_gb_s / (gpu.peak_gb_s or 1) - 1)
        if row.name.partition("-")[0] in title and gap <= MAX_BANDWIDTH_GAP:
            return row.name
    raise UsageError(
        f"no virtual GPU is a {gpu.title} with {gpu.peak_gb_s} GB/s. "
        "Add its row to your gpus.csv, or name the nearest with --twin."
    )


def segments(result):
    return [(each.scheduler, [op.index for op in each.ops]) for each in result.segments]


def launches(result):
    """Return the shape of each kernel. What a library call launches, only a real GPU shows."""
    kernels = [each for each in result.launches if each.origin != "library"]
    return [(each.origin, each.grid, each.block) for each in kernels]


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


def merged_on_gpu(result, options):
    request = Request.of([result.file], gpu="cuda:0", keyword=result.label, **options)
    sources, naming = files.find(request.paths), Naming("merged", "merged.cuh")
    return merge(sources, request, Listener(), naming)[0]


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


def compare_merges(real, options):
    """Return the report's section, and whether every module ran and gave nvFuser's results."""
    missed = [each for each in real if any(finding.can_merge for finding in each.findings)]
    mergings = [merged_on_gpu(each, options) for each in missed]
    rows = [merge_row(*pair) for pair in zip(missed, mergings, strict=True)]
    table = tabulate(rows, MERGE_HEADERS, "github", disable_numparse=True)
    section = f"## Merged against separate\n\n{table}" if rows else ""
    return section, all(each.after for each in mergings)


def compare(paths, python, twin):
    """Return the report, and whether the two agree on everything but time."""
    options = {"dtype": "half", "python": python, "params": None if paths else ONE_VALUE_EACH}
    paths = paths or sorted(CASES.glob("*.py"))
    real = fusionlab.run(*paths, gpu="cuda:0", **options)
    virtual = fusionlab.run(*paths, gpu=twin or twin_of(real[0].gpu), values=True, **options)
    pairs, both = list(zip(real, virtual, strict=True)), [*real, *virtual]
    problems = [(each, phrases.failure(each)) for each in both if each.error]
    problems += [(both[i], f"{both[i].label}: {why}") for i, why in values.unchecked(both)]
    merges, do_modules_agree = compare_merges(real, options)
    parts = [
        f"# {real[0].gpu.description} against the {virtual[0].gpu.description}",
        f"{phrases.where_run(both)} Ranges are in brackets.",
        tabulate([row(*pair) for pair in pairs], HEADERS, "github", disable_numparse=True),
        "\n".join(f"- {each.gpu.name}: {markup.text(text)}" for each, text in problems),
        merges,
    ]
    is_alike = all((segments(a), launches(a)) == (segments(b), launches(b)) for a, b in pairs)
    return "\n\n".join(filter(None, parts)) + "\n", is_alike and do_modules_agree and not problems


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="*", type=Path, help="case files in place of cases/*.py")
    parser.add_argument("--python", help="a Python that has torch and nvFuser")
    parser.add_argument("--twin", help="the virtual GPU; by default the one of the same model")
    parser.add_argument("--output", type=Path, default=Path("reports/gpu.md"))
    given = parser.parse_args()
    try:
        report, agree = compare(given.paths, given.python, given.twin)
    except UsageError as error:
        parser.exit(2, f"{error}\n")
    given.output.parent.mkdir(parents=True, exist_ok=True)
    given.output.write_text(report, encoding="utf-8")
    print(f"{report}\nWritten to {given.output}")
    return int(not agree)


if __name__ == "__main__":
    sys.exit(main())
