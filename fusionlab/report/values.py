"""What a report says of values: where the kernels ran, and what the check found."""

from collections import Counter
from collections.abc import Iterator, Sequence

from fusionlab.formatting import format_error, format_shapes, join_with_and
from fusionlab.results.result import ALL_RIGHT_ERROR, Check, Result

_WORDS = {
    "equal": "equal",
    "differs": "wrong",
    "fault": "with a fault",
    "not checked": "not checked",
}
_MAX_OUTPUTS = 8
_SHORTER = "shorter reductions, which may hide an overflow"
_STAND_INS = "random inputs in place of some of its own, which only --values computes"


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
    if check.has_shorter_reductions:
        sentences.append(f"Those have {_SHORTER}.")
    if check.on_random_inputs:
        sentences.append(f"It used {_STAND_INS}.")
    errors = [
        f"{format_error(error)} for {result.program.output_name(position)}"
        for position, error in enumerate(check.errors)
        if error is not None and result.program
    ]
    if len(errors) > _MAX_OUTPUTS:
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
    if errors := [check.error for check in checks if check.error is not None]:
        sentences.append(f"The largest error against float64 is {format_error(max(errors))}.")
    if smaller := sum(bool(check.shapes) for check in checks):
        sentences.append(
            f"{_how_many(smaller, checks)} checked at smaller sizes with the same kernels; "
            "--values checks the full size."
        )
    if shorter := sum(check.has_shorter_reductions for check in checks):
        sentences.append(f"{_how_many(shorter, checks)} checked with {_SHORTER}.")
    if random := sum(check.on_random_inputs for check in checks):
        sentences.append(f"{_how_many(random, checks)} checked on {_STAND_INS}.")
    return " ".join(sentences)


def _how_many(count: int, checks: Sequence[Check]) -> str:
    return "It was" if len(checks) == 1 else f"{count} {'was' if count == 1 else 'were'}"


def verdict(result: Result) -> tuple[str, bool]:
    """Say in a few words whether a variant is all right in its dtype, and return whether it is."""
    check = result.check
    if result.status != "ok" or not check:
        return "wrong" if check and check.outcome == "differs" else "fails", False
    if overflow := next((each for each in result.findings if each.is_overflow), None):
        return "overflows" + "".join(f" at line {line}" for line in overflow.lines), False
    if check.outcome != "equal":
        return "not checked", False
    if check.error is None:
        return "equal, error not known", False
    error = f"error {format_error(check.error)}{' at smaller sizes' if check.shapes else ''}"
    if check.error > ALL_RIGHT_ERROR:
        return f"inexact, {error}", False
    if check.has_shorter_reductions:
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
