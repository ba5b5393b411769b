"""Short phrases about results, for the markdown and the terminal alike."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence

from fusionlab.analysis import ranking, times
from fusionlab.analysis.findings.savings import LARGE_BYTES
from fusionlab.analysis.metrics import launches_of
from fusionlab.formatting import (
    format_bytes,
    format_percent,
    format_share,
    format_time,
    join_with_and,
    pluralize,
)
from fusionlab.report import models
from fusionlab.results.result import (
    OVERFLOW,
    Finding,
    Identity,
    Result,
    Tensor,
    variant_label,
)
from fusionlab.results.saved import Run

_MIN_SAVING_US = 0.01  # a saving is never shown as 0


def case_names(variants: Sequence[Identity]) -> dict[tuple[str, str], str]:
    """Name each (file, case). The file is part of the name only where that is needed."""
    cases = dict.fromkeys((variant.file, variant.case) for variant in variants)
    files = Counter(case for _, case in cases)
    return {(file, case): f"{file}::{case}" if files[case] > 1 else case for file, case in cases}


def labels(variants: Sequence[Identity]) -> list[str]:
    """Name each variant, with its file, GPU or toolchain only where those differ."""
    names = case_names(variants)
    several_gpus = len({variant.gpu.name for variant in variants}) > 1
    several_toolchains = len({variant.toolchain for variant in variants}) > 1
    found = []
    for variant in variants:
        params = dict(variant.params)
        if several_gpus:
            params["gpu"] = variant.gpu.name
        if several_toolchains:
            params["toolchain"] = variant.toolchain.name
        found.append(variant_label(names[variant.file, variant.case], params))
    return found


def without_settings(results: Sequence[Result]) -> tuple[Result, ...]:
    """Leave out the rows of `--set`, which have a table of their own."""
    return tuple(each for each in results if each.settings is None)


def with_own_rows(results: Sequence[Result]) -> list[Result]:
    """Return the results that count as variants. A model that passed is counted by its regions."""
    return [each for each in without_settings(results) if not (each.directions and each.passed)]


def verdict_of(run: Run) -> str:
    """Return `verdict`, after whether the run is whole and whether its scripts failed."""
    partial = "Partial results: the run did not finish. " if run.partial else ""
    return f"{partial}{script_failures(run.failures)}{verdict(run.results)}"


def verdict(results: Sequence[Result]) -> str:
    """Return a report's first sentences: failures, missed expectations and horizontal misses."""
    if not results:
        return "No variant finished."
    between = any(finding.regions for result in results for finding in result.findings)
    if not (results := with_own_rows(results)):
        return "Thunder gives nvFuser none of these ops."
    noun = _noun(results)
    ran = [result for result in results if result.status == "ok"]
    with_miss = sum(bool(result.horizontal_misses) for result in ran)
    sentences = []
    if len(ran) < len(results):
        sentences.append(f"{_some_of(len(results) - len(ran), len(results), noun)} failed.")
    if unmet := sum(bool(result.missed) for result in ran):
        sentences.append(f"{_some_of(unmet, len(results))} did not meet an expectation.")
    if overflowing := sum(any(each.is_overflow for each in result.findings) for result in ran):
        verb = "overflows" if overflowing == 1 else "overflow"
        sentences.append(f"{_some_of(overflowing, len(results), noun)} {verb}.")
    if with_miss:
        misses = "misses" if with_miss == 1 else "miss"
        subject = _some_of(with_miss, len(results), noun)
        if len(results) == 1:
            subject = f"{subject} is {launches_of(ran[0])}, and"
        sentences.append(f"{subject} {misses} a horizontal fusion.")
    elif len(results) == len(ran) == 1 and noun == "variant":
        sentences.append(f"{launches_of(ran[0]).capitalize()}, and no horizontal miss.")
    elif ran:
        that_ran = " that ran" if len(ran) < len(results) or unmet else ""
        within = "within" if between else "in"
        sentences.append(f"No horizontal miss {within} {pluralize(len(ran), noun)}{that_ran}.")
    if between:
        sentences.append("Kernels in different regions miss a horizontal fusion.")
    return " ".join(sentences)


def script_failures(notes: Sequence[str], noun: str = "failure") -> str:
    """Count the failures that are no variant's, as a sentence to put before a verdict."""
    return f"{pluralize(len(notes), noun)} in scripts or tests. " if notes else ""


def bound_by_host(results: Sequence[Result], labels: Sequence[str]) -> str:
    """Name the variants whose host is so slow that following their findings would gain nothing."""

    def is_hidden(finding: Finding, result: Result) -> bool:
        # A region's call overlaps with the GPU's work on the rest of its model.
        if result.model or result.directions or not times.is_bound_by_host(result.time):
            return False
        return bool(finding.stake_us) and not (finding.is_miss or finding.launches_saved)

    headlines = ranking.headlines(results)
    bound = sorted({h.variant for h in headlines if is_hidden(h.finding, results[h.variant])})
    if not bound:
        return ""
    which = join_with_and([labels[index] for index in bound]) if results[1:] else "The fusion"
    is_estimate = any(results[index].gpu.time_kind == "estimated" for index in bound)
    return (
        f"{which} {'are' if bound[1:] else 'is'} bound by the host on this machine"
        f"{', if the GPU is as quick as estimated' if is_estimate else ''}. "
        "So quicker kernels pay only under CUDA graphs."
    )


def saving(finding: Finding, result: Result) -> str:
    """Format what a finding could save, such as "~2.0 µs, ~9%, and ~4.5 µs of host time"."""
    if finding.kind == OVERFLOW:
        return "–"
    if not finding.stake_us and finding.is_miss:
        return "unknown"
    if not finding.stake_us:
        claimed = {index for each in result.findings if each.stake_us for index in each.segments}
        return "nothing more" if claimed & set(finding.segments) else "nothing"
    parts = [format_time(max(finding.stake_us, _MIN_SAVING_US), is_estimate=True)]
    if (share := ranking.step_share(finding, result)) is not None:
        parts[0] += f" in each of {result.calls} calls" if (result.calls or 1) > 1 else ""
        whole = models.of_the_step(result.model or result)
        return f"{parts[0]}, {format_share(share, is_estimate=True)} {whole}"
    if finding.share is not None:
        is_partial = result.time and result.time.unknown_calls
        whole = " of what is known" if is_partial else " of the region" if result.region else ""
        parts.append(format_percent(finding.share, is_estimate=True) + whole)
    if finding.host_stake_us:
        parts.append(f"and {format_time(finding.host_stake_us, is_estimate=True)} of host time")
    return ", ".join(parts)


def what_to_do(finding: Finding) -> str:
    """Return a finding's remedy, and the name of the command that can try it."""
    if finding.can_merge:
        less = f"; `fix` may read {format_bytes(finding.bytes_saved)} less"
        return "`merge` them" + (less if finding.bytes_saved >= LARGE_BYTES else "")
    if finding.fix_with is None:
        return finding.remedy or "–"
    return f"{finding.remedy}; try `fix`" if finding.remedy else "try `fix`"


def commands(results: Sequence[Result]) -> list[str]:
    """Return the whole commands that the table of findings names, in the order of its rows."""
    found = []
    for headline in ranking.headlines(results):
        result, finding = results[headline.variant], headline.finding
        found.append(merge_command(result, finding))
        if not finding.can_merge or finding.bytes_saved >= LARGE_BYTES:
            found.append(fix_command(result, finding))
    return list(dict.fromkeys(filter(None, found)))


def merge_command(result: Result, finding: Finding) -> str | None:
    return _command(result.model or result, "merge", "merged", ()) if finding.can_merge else None


def fix_command(result: Result, finding: Finding) -> str | None:
    """Return the whole command that searches for a rewrite, if there is one."""
    return None if finding.fix_with is None else _command(result, "fix", "fixed", finding.fix_with)


def _command(result: Result, name: str, suffix: str, options: Sequence[str]) -> str | None:
    if not result.selected_by:
        return None
    output = re.sub(r"\W", "_", result.case) + f"_{suffix}.py"
    words = list(result.selected_by)
    end = words.index("--") if "--" in words else len(words)  # a script's arguments come last
    words[end:end] = [*options, "--output", output]
    command = shlex.join(["fusionlab", name, *words])
    variables = result.program.environment if result.toggle and result.program else {}
    return " ".join([*(f"{name}={shlex.quote(each)}" for name, each in variables.items()), command])


def failure(result: Result, label: str | None = None) -> str:
    """Describe an error or the missed expectations, after the file, the line and the variant."""
    return f"{result.location}: {label or result.label}: {result.error or '; '.join(result.missed)}"


def tensor_type(tensor: Tensor) -> str:
    """Format a tensor's dtype and shape, such as "half 8×1024"."""
    shape = "?" if tensor.shape is None else "×".join(map(str, tensor.shape)) or "scalar"
    return f"{tensor.dtype} {shape}" if tensor.dtype else shape


def where_run(variants: Sequence[Identity]) -> str:
    """Name the nvFuser versions and the GPUs, in a sentence."""
    return f"Run with {_versions_and_gpus(variants)}."


def setting(variants: Sequence[Identity], caveat: str = "") -> str:
    """Name the nvFuser versions and the GPUs, and say what a tilde means."""
    return f"{_versions_and_gpus(variants)}{caveat}; times marked ~ are estimates."


def _versions_and_gpus(variants: Sequence[Identity]) -> str:
    gpus = list(dict.fromkeys(variant.gpu for variant in variants))
    names = join_with_and([gpu.description for gpu in gpus])
    versions = join_with_and(list(dict.fromkeys(each.toolchain.nvfuser for each in variants)))
    article = "a " if len(gpus) == 1 and gpus[0].virtual else ""
    return f"nvFuser {versions} on {article}{names}"


def _noun(results: Sequence[Result]) -> str:
    return "region" if all(result.region for result in results) else "variant"


def _some_of(part: int, whole: int, noun: str = "variant") -> str:
    if whole == 1:
        return "The region" if noun == "region" else "The fusion"
    return f"{part} of {whole} {noun}s"


def compile_totals(results: Sequence[Result]) -> list[str]:
    """Return a sentence with the compiles of each file that made several calls."""
    runs = defaultdict(list)
    for result in results:
        if result.compiles is not None:
            place = (result.file, result.gpu.name, result.toolchain.name)
            runs[(*place, result.asked_dtype, result.toggle or "no toggle")].append(result)
    sentences = []
    for key, run in runs.items():
        calls, compiles = sum(r.calls or 0 for r in run), sum(r.compiles or 0 for r in run)
        file, *setting = key
        others = [other[1:] for other in runs if other[0] == file]
        varied = [str(s) for i, s in enumerate(setting) if any(each[i] != s for each in others)]
        where = f" ({', '.join(varied)})" if varied else ""
        if calls > 1:
            sentences.append(
                f"`{file}`{where}: {pluralize(compiles, 'compile')} in these {calls} calls."
            )
    return sentences


def first_call(result: Result) -> str:
    """Say whether a variant's call compiled, in a word or two."""
    if result.compiles is None:
        return "–"
    word = "compiled"
    if result.reuses:
        word = "recompiled" if result.reuses.recompiled else "reused"
    return f"{word} {result.compiles}×" if result.compiles > 1 else word


def reuse(result: Result) -> str:
    """Explain whose kernels a call reused. It is empty if the call compiled its own."""
    if result.reuses is None:
        return ""
    again = " Their CUDA was compiled again, for larger blocks." if result.reuses.recompiled else ""
    return (
        f"This call reused the segments and kernels of `{result.reuses.variant}`."
        f"{again} As a definition's first call, it may be cut or scheduled differently."
    )
