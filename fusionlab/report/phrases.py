"""A result in a few plain words, for the markdown and the terminal alike."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence

from fusionlab.analysis import misses
from fusionlab.analysis.findings import OF_UNKNOWN_COST, is_trifle
from fusionlab.model.result import (
    Check,
    Eager,
    Finding,
    Launch,
    Result,
    Tensor,
    Time,
    variant_label,
)
from fusionlab.model.words import count, figure, listed, percent, tally

_LITTLE = 0.15  # of the time: a miss that could save less costs little
_LEAST_US = 0.01  # that a stake is shown as, since it is an upper bound


def case_names(results: Sequence[Result]) -> dict[tuple[str, str], str]:
    """By file and case: the case's name, after its file where another file has that name too."""
    cases = dict.fromkeys((result.file, result.case) for result in results)
    files = Counter(case for _, case in cases)
    return {(file, case): f"{file}::{case}" if files[case] > 1 else case for file, case in cases}


def labels(results: Sequence[Result]) -> list[str]:
    """A name for each result, with the file, GPU or toolchain only where those differ."""
    names = case_names(results)
    several_gpus = len({result.gpu.name for result in results}) > 1
    several_toolchains = len({result.toolchain for result in results}) > 1
    found = []
    for result in results:
        params = dict(result.params)
        if several_gpus:
            params["gpu"] = result.gpu.name
        if several_toolchains:
            params["toolchain"] = result.toolchain.name
        found.append(variant_label(names[result.file, result.case], params))
    return found


def ranked(results: Sequence[Result]) -> tuple[Result, ...]:
    """A program's many fusions, by the time that all their calls take. Others keep their order."""
    runs = {(each.file, each.gpu, each.toolchain, each.params.get("dtype")) for each in results}
    if len(runs) > 1 or len(results) < 3 or not all(result.calls for result in results):
        return tuple(results)
    return tuple(
        sorted(results, key=lambda r: -(r.calls or 1) * ((r.time.us or 0) if r.time else 0))
    )


def verdict(results: Sequence[Result]) -> str:
    if not results:
        return "No variant finished."
    ran = [result for result in results if result.status == "ok"]
    missed = sum(result.has_miss for result in ran)
    parts = []
    if len(ran) < len(results):
        parts.append(f"{_of(len(results) - len(ran), len(results))} failed.")
    if unmet := sum(bool(result.missed) for result in ran):
        parts.append(f"{_of(unmet, len(results))} did not meet an expectation.")
    if missed:
        has = "has" if missed == 1 else "have"
        parts.append(f"{_of(missed, len(results))} {has} a horizontal miss.")
    elif len(results) == len(ran) == 1:
        parts.append(f"{launched(ran[0].launches).capitalize()}, and no horizontal miss.")
    elif ran:
        parts.append(
            f"No horizontal miss in {count(len(ran), 'variant')}{' that ran' * bool(parts)}."
        )
    return " ".join(parts)


def _of(part: int, whole: int) -> str:
    return "The fusion" if whole == 1 else f"{part} of {whole} variants"


def launched(launches: Sequence[Launch]) -> str:
    calls = sum(launch.origin == "library" for launch in launches)
    kernels = count(len(launches) - calls, "kernel")
    return f"{kernels} + {count(calls, 'library call')}" if calls else kernels


def kernels(result: Result) -> str:
    calls = result.library_calls
    return f"{result.kernels} + {count(calls, 'library call')}" if calls else str(result.kernels)


def schedulers(result: Result) -> str:
    return ", ".join(tally(segment.scheduler for segment in result.segments))


def time_header(results: Sequence[Result]) -> str:
    kinds = {"estimated" if result.gpu.virtual else "measured" for result in results}
    return f"{kinds.pop().capitalize()} time (µs)" if len(kinds) == 1 else "Time (µs)"


def time(value: Time | None, name_kind: bool = False) -> str:
    if value is None or value.us is None:
        return "unknown"
    shown = figure(value.us)
    if value.us and value.low_us is not None and value.high_us is not None:
        shown += f" ({figure(value.low_us)}–{figure(value.high_us)})"
    return shown + f" {value.kind}" * name_kind + " + unknown" * bool(value.unknown_calls)


def stake(finding: Finding, result: Result) -> str:
    """Such as "an estimated 2.3 µs, 9% of the estimated total"."""
    shown = f"an estimated {figure(max(finding.stake_us, _LEAST_US))} µs"
    if finding.share is None or result.time is None:
        return shown
    apart = ", library calls aside" * bool(result.time.unknown_calls)
    return f"{shown}, {percent(finding.share)} of the {result.time.kind} total{apart}"


def headline(finding: Finding, result: Result) -> str:
    """The finding in a sentence or two."""
    if finding.kind in OF_UNKNOWN_COST:
        return f"{finding.summary}. That work takes {stake(finding, result)}; a part is at stake."
    if finding.kind != misses.KIND:
        return f"{finding.summary}. At stake: up to {stake(finding, result)}."
    said = f"{finding.summary}. Merging them could save up to {stake(finding, result)}"
    if finding.share is None or (result.time and result.time.unknown_calls):
        return f"{said}."
    if finding.share < _LITTLE:
        return f"{said}, so keeping them separate costs little."
    return f"{said}, so one kernel would be preferable."


def fix_command(result: Result) -> str:
    output = re.sub(r"\W", "_", result.case)
    return shlex.join(["fusionlab", "fix", *result.selected_by, "--output", f"{output}_fixed.py"])


def failure(result: Result) -> str:
    line = result.error_line or result.line
    place = f"{result.file}:{line}" if line else result.file
    return f"{place}: {result.label}: {result.error or '; '.join(result.missed)}"


def against_eager(result: Result) -> str:
    eager = result.eager or Eager()
    if eager.not_run or eager.time is None:
        return f"It was not run in eager PyTorch: {eager.not_run}."
    launches = ""
    if eager.kernels is not None:
        calls = f" + {count(eager.library_calls, 'library call')}" if eager.library_calls else ""
        launches = f"{count(eager.kernels, 'kernel')}{calls} and "
    took = "an unknown time"
    if eager.time.us is not None:
        article = "an" if eager.time.kind == "estimated" else "a"
        took = f"{article} {eager.time.kind} {figure(eager.time.us)} µs"
        took += ", library calls aside" * bool(eager.time.unknown_calls)
        took += ", the host's time included" * eager.time.includes_host
    return f"Op by op in eager PyTorch, it takes {launches}{took}."


def values(check: Check) -> str:
    if check.outcome == "equal":
        return "Its values are equal to the torch reference's."
    if check.outcome == "differs":
        return f"Its values are wrong: {check.detail}."
    return f"Values were {check.outcome}: {check.detail}."


def outcome(result: Result) -> str:
    """The last column of a variant's row."""
    if result.status != "ok":
        return (
            f"{result.status} at line {result.error_line}" if result.error_line else result.status
        )
    if result.missed:
        return "expectation not met"
    kinds = tally(finding.kind for finding in result.findings if not is_trifle(finding))
    trifles = sum(map(is_trifle, result.findings))
    return ", ".join([*kinds, *[f"{trifles} minor"] * bool(trifles)]) or "none"


def tensor_type(tensor: Tensor) -> str:
    shape = "?" if tensor.shape is None else "×".join(map(str, tensor.shape)) or "scalar"
    return f"{tensor.dtype} {shape}" if tensor.dtype else shape


def where_run(results: Sequence[Result]) -> str:
    gpus = list(dict.fromkeys(result.gpu for result in results))
    names = listed([f"{'virtual ' * gpu.virtual}{gpu.title or gpu.name}" for gpu in gpus])
    versions = listed(list(dict.fromkeys(result.toolchain.nvfuser for result in results)))
    article = "a " * (len(gpus) == 1 and gpus[0].virtual)
    return f"Run with nvFuser {versions} on {article}{names}."


VIRTUAL = (
    "The real compiler segmented and compiled, but on a virtual GPU no kernel runs: "
    "its times are estimates, and values were not computed."
)
