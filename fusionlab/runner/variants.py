"""Finding the variants of a source on a target."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from fusionlab.errors import UsageError
from fusionlab.model.messages import CaseInfo, Expectation, Failure, Recording
from fusionlab.model.result import Result
from fusionlab.runner.selection import Selection
from fusionlab.runner.targets import Target
from fusionlab.runner.workers import JobFailed
from fusionlab.sources.files import Source
from fusionlab.transforms.retype import retype

Print = Callable[[str], None]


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
    return cases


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
