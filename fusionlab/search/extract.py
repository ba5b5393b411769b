"""`extract`: writing one segment as a fusion of its own, and comparing how it is scheduled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from fusionlab.analysis.compare import compare
from fusionlab.analysis.metrics import BLOCK, GRID, LAUNCHES, MOVED, SCHEDULERS, WIDEST_VECTOR
from fusionlab.errors import UsageError
from fusionlab.formatting import join_with_and, pluralize
from fusionlab.ir.places import format_lines
from fusionlab.ir.program import Output
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.report import phrases
from fusionlab.results.result import Profile, Result, Segment, Tensor, program_of
from fusionlab.search.selection import cost_of, select_variant
from fusionlab.sources.files import Source
from fusionlab.targets.target import Target
from fusionlab.transforms.extract import UnknownShape, extract_segments
from fusionlab.transforms.script import to_script


@dataclass(frozen=True)
class ExtractResult:
    whole: Result
    summary: str = ""
    script: str | None = None  # None if the variant fails, and so has no segments


def extract(
    sources: Sequence[Source], request: Request, listener: Listener, index: int
) -> ExtractResult:
    """Return segment `index` of the selected variant as a script."""

    def has_segment(result: Result) -> bool:
        return index < len(result.segments)

    with select_variant(sources, request, listener, has_segment, alone=False) as (whole, target):
        if whole.error:
            return ExtractResult(whole)
        _require_segment(whole, index)
        try:
            alone, differences = _compile_alone(whole, index, target)
        except UnknownShape:
            raise UsageError(f"the shape of an input of segment {index} is not known") from None
    summary = _summary(whole, index, differences)
    doc = f"{summary}\n{phrases.where_run([whole])}\n"
    script = to_script(program_of(alone), f"{whole.case}_segment{index}", whole.toolchain, doc)
    return ExtractResult(whole, summary, script)


def _require_segment(whole: Result, index: int) -> None:
    if index >= len(whole.segments):
        has = pluralize(len(whole.segments), "segment")
        raise UsageError(f"--segment {index}: {whole.label} has {has}, numbered from 0")
    if all(op.index is None for op in whole.segments[index].ops):
        raise UsageError(f"--segment {index}: all of its ops were added by nvFuser")


def _compile_alone(whole: Result, index: int, target: Target) -> tuple[Profile, list[str]]:
    """Compile a segment alone, and list what differs. Its sizes are fixed only if that helps."""
    program, segment = program_of(whole), _with_strides(whole, index, target)
    within, attempts = replace(whole, segments=(segment,), unattributed=()), []
    for symbolic in [True, False] if program.symbolic_inputs else [False]:
        alone = cost_of(extract_segments(program, [segment], symbolic), target)
        differences = list(_differences(within, alone))
        attempts.append((alone, differences))
        if not differences:
            break
    return min(attempts, key=lambda attempt: (bool(attempt[0].error), len(attempt[1])))


def _with_strides(whole: Result, index: int, target: Target) -> Segment:
    """Return a segment with the strides of all its inputs.

    The dumps have them only for generated kernels. For the others, the producer is run alone.
    """
    segment = whole.segments[index]
    producers = {t.name: i for i in reversed(segment.needs) for t in whole.segments[i].outputs}

    def with_strides(tensor: Tensor) -> Tensor:
        if tensor.strides is not None or tensor.value is None or tensor.name not in producers:
            return tensor
        program = replace(program_of(whole), outputs=(Output(tensor.value),))
        producer = replace(_with_strides(whole, producers[tensor.name], target), outputs=(tensor,))
        outputs = cost_of(extract_segments(program, [producer]), target).outputs
        return replace(tensor, strides=outputs[0].strides) if outputs else tensor

    return replace(segment, inputs=tuple(map(with_strides, segment.inputs)))


def _differences(within: Profile, alone: Profile) -> Iterator[str]:
    if alone.error:
        yield f"it fails: {alone.error.splitlines()[0]}"
        return
    delta = compare(within, replace(alone, unattributed=()))
    for metric in (SCHEDULERS, LAUNCHES, GRID, BLOCK, WIDEST_VECTOR, MOVED):
        if delta.trend(metric) != "same":
            yield f"{metric.name}: {' → '.join(delta.texts(metric))}"


def _summary(whole: Result, index: int, differences: Sequence[str]) -> str:
    segment = whole.segments[index]
    at_lines = f", {format_lines(segment.ops, whole.file)}" if segment.lines else ""
    lines = [f"Segment {index} of {whole.label} ({segment.scheduler}{at_lines})."]
    if added := sorted({op.op for op in segment.ops if op.index is None}):
        lines.append(f"It lacks what nvFuser itself added to the segment: {join_with_and(added)}.")
    if differences:
        lines.append("Alone, nvFuser schedules it differently:")
        lines += [f"- {difference}" for difference in differences]
    else:
        lines.append("Alone, nvFuser schedules it in the same way.")
    return "\n".join(lines)
