"""What a report says of values: where the kernels ran, and what the check found."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fusionlab.formatting import format_error, format_shapes, join_with_and
from fusionlab.ir.places import format_lines
from fusionlab.results.result import ALL_RIGHT_ERROR, Check, Result

_WORDS = {
    "equal": "equal",
    "differs": "wrong",
    "fault": "with a fault",
    "not checked": "not checked",
}
_MAX_OUTPUTS = 8
_MAY_HIDE = "an overflow at full size is not ruled out"
_STAND_INS = "on random inputs, and not for overflow, as computing the real inputs needs --values"


def sentence(check: Check) -> str:
    if check.outcome == "equal":
        caveat = f" ({check.detail})" if check.detail else ""
        races = ", and its kernels have no race" if check.covers_races else ""
        return f"Its values are equal to the torch reference's{caveat}{races}."
    if check.outcome == "differs":
        return f"Its values are wrong: {check.detail}."
    return f"Values were {check.outcome}: {check.detail}."


def paragraph(result: Result) -> str:
    """Say what a variant's check found, on which inputs, and each output's error."""
    if not (check := result.check):
        return ""
    sentences = [sentence(check)]
    if check.shapes:
        sizes = format_shapes(check.shapes)
        sentences.append(f"The check ran at smaller inputs that get the same kernels: {sizes}.")
    if check.may_hide_overflow:
        sentences.append(
            f"These sizes shorten a reduction or leave some values out, so {_MAY_HIDE}."
        )
    if check.on_random_inputs:
        sentences.append(f"It was checked {_STAND_INS}.")
    errors = [
        f"{format_error(error)} for {result.program.output_name(position)}"
        for position, error in enumerate(check.errors)
        if error is not None and result.program
    ]
    if errors[1:] and not check.error:
        errors = ["0 for every output"]
    elif len(errors) > _MAX_OUTPUTS:
        errors = [f"at most {format_error(check.error or 0)} for its {len(errors)} outputs"]
    if errors:
        sentences.append(f"The error against float64 is {join_with_and(errors)}.")
    return " ".join(sentences)


def summary(results: Sequence[Result]) -> str:
    """Count the outcomes, such as "Values: 3 equal and 1 wrong.", if any were to be checked."""
    checks = [result.check for result in results if result.check]
    counts = Counter("fault" if check.has_fault else check.outcome for check in checks)
    parts = [f"{counts[outcome]} {word}" for outcome, word in _WORDS.items() if counts[outcome]]
    sentences = [f"Values: {join_with_and(parts)}."] if parts else []
    errors = [(r.check.error, r.label) for r in results if r.check and r.check.error is not None]
    if errors:
        error, label = max(errors)
        is_large = error > ALL_RIGHT_ERROR
        start = "But the" if is_large else "The"
        where = f", in {label}" if is_large and len(checks) > 1 else ""
        sentences.append(f"{start} largest error against float64 is {format_error(error)}{where}.")
    if smaller := sum(bool(check.shapes) for check in checks):
        sentences.append(
            f"{_how_many(smaller, checks)} checked at smaller sizes with the same kernels; "
            "--values checks the full size."
        )
    if open_ones := sum(check.may_hide_overflow and not check.overflow for check in checks):
        sentences.append(
            f"For {open_ones} of them, {_MAY_HIDE}." if smaller > 1 else f"So {_MAY_HIDE}."
        )
    if random := sum(check.on_random_inputs for check in checks):
        sentences.append(f"{_how_many(random, checks)} checked {_STAND_INS}.")
    if any((result.calls or 0) > 1 for result in results) and counts["equal"]:
        sentences.append("Of several calls with the same shapes, only the first was checked.")
    return " ".join(sentences)


def _how_many(count: int, checks: Sequence[Check]) -> str:
    return "It was" if len(checks) == 1 else f"{count} {'was' if count == 1 else 'were'}"


def verdict(result: Result) -> tuple[str, bool]:
    """Say in a few words whether a variant is all right in its dtype, and return whether it is."""
    check = result.check
    if result.status != "ok" or not check:
        return "wrong" if check and check.outcome == "differs" else "fails", False
    if overflow := next((each for each in result.findings if each.is_overflow), None):
        ops = result.program.ops if result.program else ()
        lines = format_lines((op for op in ops if op.line in overflow.lines), result.file)
        return "overflows" + (f" at {lines}" if lines else ""), False
    if check.outcome != "equal":
        return "not checked", False
    if check.error is None:
        return "equal, error not known", False
    error = f"error {format_error(check.error)}{' at smaller sizes' if check.shapes else ''}"
    if check.error > ALL_RIGHT_ERROR:
        return f"inexact, {error}", False
    if check.may_hide_overflow:
        return f"not known at full size; {error}", False
    return f"all right, {error}", True


def unchecked(results: Sequence[Result]) -> Iterator[tuple[int, str]]:
    """Yield the index of each variant that passed without a check of its values, and why."""
    for index, result in enumerate(results):
        if result.status == "ok" and result.check and result.check.outcome == "not checked":
            yield index, f"values were not checked: {result.check.detail}"


def caveat(results: Sequence[Result]) -> str:
    """Say what was done with the kernels, as a clause to follow the GPU's name."""
    checks = [(result.gpu.virtual, result.check) for result in results if result.check]
    if checks and all(check.outcome == "not computed" for _, check in checks):
        return ", with no check of values"
    on_cpu = [check for virtual, check in checks if virtual and check.outcome != "not computed"]
    if any(check.outcome == "equal" and not check.covers_races for check in on_cpu):
        return ", with kernels run on the CPU and no check for races"
    return ", with kernels run on the CPU" if on_cpu else ""
