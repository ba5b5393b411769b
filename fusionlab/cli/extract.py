"""`fusionlab extract`."""

from pathlib import Path

from fusionlab.cli import saving
from fusionlab.cli.picking import picked
from fusionlab.errors import UsageError
from fusionlab.model.result import Result
from fusionlab.model.words import count, listed, numbered
from fusionlab.report import phrases
from fusionlab.runner.isolate import isolate
from fusionlab.runner.request import Request
from fusionlab.transforms.extract import UnknownShape
from fusionlab.transforms.script import to_script


def extract(request: Request, index: int, output: Path) -> int:
    with picked(request, output, lambda each: index < len(each.segments)) as (whole, target, _):
        if whole.error:
            print(f"{phrases.failure(whole)}\nIt has no segments; `fusionlab reduce` may help.")
            return 1
        _require_segment(whole, index)
        try:
            alone, differences = isolate(whole, index, target)
        except UnknownShape:
            raise UsageError(f"the shape of an input of segment {index} is not known") from None
    segment = whole.segments[index]
    lines = f", {numbered('line', segment.lines)}" if segment.lines else ""
    said = [f"Segment {index} of {whole.label} ({segment.scheduler}{lines})."]
    if own := sorted({op.op for op in segment.ops if op.index is None}):
        said.append(f"It lacks what nvFuser itself added to the segment: {listed(own)}.")
    if differences:
        said += ["Alone, nvFuser schedules it differently:", *(f"- {d}" for d in differences)]
    else:
        said.append("Alone, nvFuser schedules it in the same way.")
    doc = "\n".join([*said, phrases.where_run([whole]), ""])
    assert alone.program
    name = f"{whole.case}_segment{index}"
    saving.write(output, to_script(alone.program, name, whole.toolchain, doc))
    print(*said, f"Written to {output}", sep="\n")
    return 0


def _require_segment(whole: Result, index: int) -> None:
    if index >= len(whole.segments):
        has = count(len(whole.segments), "segment")
        raise UsageError(f"--segment {index}: {whole.label} has {has}, numbered from 0")
    if all(op.index is None for op in whole.segments[index].ops):
        raise UsageError(f"--segment {index}: all of its ops are of nvFuser's own making")
