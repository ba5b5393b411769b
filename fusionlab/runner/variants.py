"""Finding the variants of a source on a target."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from fusionlab.errors import UsageError, unknown
from fusionlab.model.messages import CaseInfo, Expectation, Failure, Recording
from fusionlab.model.result import Result
from fusionlab.runner.selection import Selection
from fusionlab.runner.targets import Target, virtual_gpus
from fusionlab.runner.workers import JobFailed
from fusionlab.sources.files import Source
from fusionlab.toolchains import table
from fusionlab.transforms.retype import retype

Print = Callable[[str], None]
# Each one's table, and the names of real GPUs and of users' own Pythons.
_MACHINES: dict[str, tuple[Callable[[], Collection[str]], str]] = {
    "gpu": (virtual_gpus, r"cuda:\d+"),
    "toolchain": (table.load, r"custom|cu\d{3}-torch\d+"),
}


@dataclass(frozen=True)
class Variant:
    blank: Result  # says which it is, and nothing yet of what became of it
    target: Target
    record: Callable[[], Recording]  # may raise JobFailed
    expectations: tuple[Expectation, ...] = ()


def list_cases(source: Source, target: Target, on_output: Print) -> tuple[CaseInfo, ...]:
    try:
        cases = target.ask(
            "list_cases", tuple[CaseInfo, ...], on_output, file=source.file, source=source.text
        )
    except JobFailed as error:
        raise UsageError(placed(source, error.failure)) from None
    if not cases:
        raise UsageError(f"{source.shown}: no fusion found: it has no function marked @case")
    for case in cases:
        _require_known_machines(case, f"{source.shown}:{case.line}")
    return cases


def _require_known_machines(case: CaseInfo, place: str) -> None:
    """An expectation for a misspelt one would never apply, and so never fail."""
    for conditions in (c for each in case.expectations for c in (each.when, each.unless)):
        for key in conditions.keys() & _MACHINES.keys() - case.params.keys():
            listed, unlisted = _MACHINES[key]
            for name in conditions[key]:
                if not re.fullmatch(unlisted, name) and name not in listed():
                    raise UsageError(f"{place}: @expect: {unknown(key, name, listed())}")


def of_cases(
    source: Source,
    cases: tuple[CaseInfo, ...],
    target: Target,
    selection: Selection,
    on_output: Print,
) -> Iterator[Variant]:
    machine = target.machine
    for index, case in enumerate(cases):
        for choice in selection.choices(case):
            blank = Result(
                case.name,
                choice.shown,
                machine.gpu,
                machine.toolchain,
                file=source.shown,
                line=case.line,
                doc=case.doc,
            )
            dtype = None if "dtype" in case.params else choice.shown.get("dtype")
            arguments = {"index": index, "chosen": choice.chosen, "given": choice.given}
            record = partial(target.ask, "record_case", Recording, on_output, **arguments)
            record = partial(record, file=source.file, source=source.text)
            yield Variant(blank, target, partial(retyped, record, dtype), case.expectations)


def retyped(record: Callable[[], Recording], dtype: str | None) -> Recording:
    recording = record()
    if dtype is None:
        return recording
    changed = retype(recording.program, dtype)
    return Recording(changed.program, tuple(filter(None, (*recording.notes, changed.note))))


def placed(source: Source, failure: Failure) -> str:
    line = f":{failure.line}" if failure.line else ""
    return f"{source.shown}{line}: {failure.message}"
