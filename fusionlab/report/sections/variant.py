"""Rendering one variant's section of a report."""

from collections.abc import Iterable, Iterator

from fusionlab.analysis import metrics, ranking
from fusionlab.formatting import (
    format_bytes,
    format_count,
    format_number,
    format_ranges,
    pluralize,
)
from fusionlab.report import baselines, markup, models, phrases, values
from fusionlab.report.pages import ListLimit, Part, Rank
from fusionlab.report.sections import graph, reasons, segments
from fusionlab.results.hardware import Peaks
from fusionlab.results.result import Launch, Result, Time

_MAX_UNFOLDED_GRAPH = 12  # segments


def parts(result: Result, label: str, limit: ListLimit) -> Iterator[Part]:
    """Yield the parts of a variant's section, each with its rank: the answer comes first."""
    yield Part(Rank.VARIANT, _joined(_answer(result, label, limit)))
    if result.segments:
        chart = graph.mermaid(result)
        drawn = markup.fenced(chart, "mermaid") if chart else "The graph is too large to be drawn."
        is_large = chart and len(result.segments) > _MAX_UNFOLDED_GRAPH
        yield Part(Rank.GRAPH, markup.folded("The graph", drawn) if is_large else drawn)
    yield from _script_and_cost(result, limit)
    yield from _details(result, limit)


def repeated(result: Result, label: str, limit: ListLimit) -> Part:
    """Return the folded section of a variant that was cut like the one above it."""
    rest = (part.text for part in (*_script_and_cost(result, limit), *_details(result, limit)))
    body = _joined([*_notes(result), *reasons.findings(result, limit), *rest])
    return Part(Rank.FULL, markup.folded(f"Cut the same way: {label}", body))


def _joined(paragraphs: Iterable[str]) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _answer(result: Result, label: str, limit: ListLimit) -> Iterator[str]:
    yield f"## {markup.code(label)}"
    yield from (markup.prose(paragraph) for paragraph in result.doc.split("\n\n") if paragraph)
    if result.status != "ok":
        yield f"**{result.status.capitalize()}** at {markup.code(result.location)}:"
        yield markup.fenced(result.error or "")
    yield from (f"**Expectation not met:** {markup.text(each)}." for each in result.missed)
    yield from _notes(result)
    yield markup.figures(models.in_step(result))
    yield markup.prose(models.region_end(result))
    yield from reasons.findings(result, limit)
    yield from models.section(result, limit)
    if result.segments:
        yield from reasons.no_miss(result, limit)
        yield from reasons.cuts(result, limit)


def _script_and_cost(result: Result, limit: ListLimit) -> Iterator[Part]:
    if result.script:
        script = markup.fenced(result.script, "python")
        yield Part(Rank.SCRIPT, markup.folded("Reproduce it with nvFuser alone", script))
    if result.segments:
        table, *ops = segments.table_and_ops(result, limit)
        yield Part(Rank.VARIANT, table)
        yield Part(Rank.FULL, _joined(ops))
        yield Part(Rank.VARIANT, _summary(result))


def _details(result: Result, limit: ListLimit) -> Iterator[Part]:
    if result.error_details:
        details = markup.folded("The whole error", markup.fenced(result.error_details))
        yield Part(Rank.DETAILS, details)
    if commands := _joined(reasons.commands(result)):
        yield Part(Rank.FULL, commands)
    if parameters := segments.parameters(result):
        yield Part(Rank.FULL, markup.folded("The schedulers' parameters", parameters))
    if tables := _joined([_launches(result), _tensors(result)]):
        yield Part(Rank.FULL, markup.folded("Launches and tensors", tables))
    major = (each for each in result.findings if not ranking.is_minor(each, result))
    in_findings = {index for each in major for index in each.segments}
    for first, *others in ranking.equal_segments(result):
        for group in ([first], others):
            if (code := [result.segments[index].cuda or "" for index in group]) and all(code):
                title = f"CUDA of {format_ranges('segment', group)}"
                cuda = markup.folded(title, markup.fenced("\n\n".join(code), "cuda"))
                yield Part(
                    Rank.CUDA if group == [first] and first in in_findings else Rank.FULL, cuda
                )


def _notes(result: Result) -> list[str]:
    return [f"> {markup.prose(note)}" for note in (phrases.reuse(result), *result.notes) if note]


def _summary(result: Result) -> str:
    """Return the paragraph below the table: time, eager baseline, values, memory and compiling."""
    sentences: list[str] = []
    time = result.time
    if time and time.us:
        sentences += _times(time)
    if time and time.unknown_calls:
        sentences.append(_unknown_times(result))
    with_generated = [
        launch for each in result.segments if each.is_generated for launch in each.launches
    ]
    if fills := sum("FillFunctor" in launch.name for launch in with_generated):
        sentences.append(
            f"The kernels include {pluralize(fills, 'ATen fill')}: before each launch, nvFuser "
            "zeroes the semaphores with which blocks wait for each other, as in a grid reduction."
        )
    if result.unattributed:
        unattributed = pluralize(len(result.unattributed), "launch", "launches")
        sentences.append(f"{unattributed} could not be tied to a segment.")
    if result.eager:
        sentences.append(markup.figures(baselines.eager(result.eager)))
    if result.against:
        sentences.append(markup.figures(baselines.compiled(result.against)))
    if result.check:
        sentences.append(markup.text(values.paragraph(result)))
    if result.peak_bytes is not None:
        sentences.append(f"Peak memory is {format_bytes(result.peak_bytes)}.")
    if result.compile_s is not None:
        sentences.append(f"Segmenting and compiling took {format_number(result.compile_s)} s.")
    return " ".join(sentences)


def _times(time: Time) -> Iterator[str]:
    taken = f"One execution takes {metrics.gpu_time(time, with_range=True)} on the GPU"
    if time.kind == "measured":
        taken += (
            ", with the gaps between its launches: the median and the 10th to 90th percentile of "
            f"{len(time.samples_us)} samples"
        )
    yield f"{taken}."
    if time.host_us is not None:
        without = ", without the driver's time" if time.kind == "estimated" else ""
        yield f"This machine's CPU launches it in {metrics.host_time(time)}{without}."


def _unknown_times(result: Result) -> str:
    why = "only a real GPU can time some of its library calls"
    if result.gpu.hardware and result.gpu.hardware.peaks == Peaks():
        why = "this GPU's row of `gpus.csv` has no peaks of arithmetic, which products need"
    return f"A part of the time is unknown, and shares leave it out: {why}."


def _launches(result: Result) -> str:
    headers = ["Segment", "Origin", "Name", "Grid", "Block", "Registers", "Spills (B)"]
    headers += ["Shared (B)", "Widest vector", "Compile (s)"]
    timed = any(launch.us is not None for launch in result.launches)
    counted = any(launch.instructions is not None for launch in result.launches)

    def row(segment: str, launch: Launch, compile_s: float | None) -> list[str]:
        dims = ["×".join(map(str, each)) if each else "–" for each in (launch.grid, launch.block)]
        counts = (launch.registers, launch.spill_bytes, launch.shared_bytes, launch.vector_width)
        absent = "missing" if launch.origin == "generated" else "–"
        seconds = compile_s if launch.origin == "generated" else None
        figures = (seconds, launch.us) if timed else (seconds,)
        instructions = "–" if launch.instructions is None else format_count(launch.instructions)
        return [
            *(segment, launch.origin, markup.code(launch.name[:120]), *dims),
            *(absent if number is None else str(number) for number in counts),
            *("–" if number is None else format_number(number) for number in figures),
            *([instructions] if counted else []),
        ]

    rows = [
        row(str(index), launch, segment.compile_s)
        for index, segment in enumerate(result.segments)
        for launch in segment.launches
    ]
    rows += [row("unattributed", launch, None) for launch in result.unattributed]
    if timed:
        headers.append("Measured (µs)")
    if counted:
        headers.append("Estimated instructions")
    return markup.table(headers, rows, left=["Origin", "Name"]) if rows else ""


def _tensors(result: Result) -> str:
    rows = [
        [
            *(str(index), role, markup.text(tensor.label), markup.code(tensor.name)),
            *(markup.text(phrases.tensor_type(tensor)), format_bytes(tensor.bytes)),
            str(tensor.vector_width or "–"),
        ]
        for index, segment in enumerate(result.segments)
        for role, tensors in (("in", segment.inputs), ("out", segment.outputs))
        for tensor in tensors
    ]
    headers = ["Segment", "Role", "Tensor", "nvFuser's name", "Type", "Moved", "Vector width"]
    return markup.table(headers, rows, left=headers[1:5]) if rows else ""
