"""Drawing a variant's segments as a Mermaid flowchart."""

import re
from collections import defaultdict
from dataclasses import replace

from fusionlab.analysis import metrics
from fusionlab.formatting import format_bytes, tally
from fusionlab.report import phrases
from fusionlab.results.result import Result, Segment, Tensor, count_library_calls

_MAX_EDGES = 200  # older Mermaid builds stop at 280
_MAX_CHARACTERS = 40_000  # and all stop at 50,000
_MAX_OPS, _OPS_PER_LINE = 9, 3
_MAX_ENDS = 4  # more inputs or outputs of one segment share a box


def mermaid(result: Result) -> str | None:
    """Return the chart, or None if it is too large to be drawn."""
    lines = ["flowchart TD"]
    boxes = {i: f's{i}["{_segment_label(i, s)}"]' for i, s in enumerate(result.segments)}
    for number, miss in enumerate(result.horizontal_misses):
        lines.append(f'  subgraph miss{number}["{_escape(f"horizontal miss: {miss.relation}")}"]')
        lines += [f"    {boxes.pop(index)}" for index in miss.segments if index in boxes]
        lines += ["  end", f"  style miss{number} fill:none,stroke:#d1242f,stroke-width:2px"]
    lines += [f"  {box}" for box in boxes.values()]
    edges = _edges(result)
    lines += [f"  {edge}" for edge in edges]
    idle = [f"s{i}" for i, segment in enumerate(result.segments) if not segment.launches]
    if idle:
        lines += [
            "  classDef idle stroke-dasharray:4 4,fill:none",
            f"  class {','.join(idle)} idle",
        ]
    chart = "\n".join(lines)
    return chart if len(edges) <= _MAX_EDGES and len(chart) <= _MAX_CHARACTERS else None


def _edges(result: Result) -> list[str]:
    producers: dict[str, int] = {}
    variables = result.program.input_variables if result.program else {}
    edges = []
    for index, segment in enumerate(result.segments):
        by_producer = defaultdict(list)
        for tensor in segment.inputs:
            name = f": {variables[tensor.value]}" if tensor.value in variables else ""
            by_producer[producers.get(tensor.name)].append(
                replace(tensor, label=tensor.label + name)
            )
        edges += [
            f"{box} --> s{index}" for box in _end_boxes(by_producer.pop(None, []), f"ins{index}")
        ]
        for producer, tensors in by_producer.items():
            edges.append(f's{producer} -->|"{_escape(_crossing(tensors))}"| s{index}')
        edges += [
            f"s{needed} -.-> s{index}" for needed in segment.needs if needed not in by_producer
        ]
        passed = {tensor.name for tensor in segment.inputs}
        made = [tensor for tensor in segment.outputs if tensor.name not in passed]
        producers |= dict.fromkeys((tensor.name for tensor in made), index)
        returned = [tensor for tensor in made if tensor.is_output]
        edges += [f"s{index} --> {box}" for box in _end_boxes(returned, f"outs{index}")]
    return edges


def _end_boxes(tensors: list[Tensor], shared_name: str) -> list[str]:
    """Return the boxes for the fusion's inputs or outputs at one segment."""
    if len(tensors) > _MAX_ENDS:
        return [f'{shared_name}(["{len(tensors)} tensors"])']
    labels = {t.name: f"{_escape(t.label)}<br>{_escape(phrases.tensor_type(t))}" for t in tensors}
    return [f'v{re.sub("[^0-9A-Za-z]", "", name)}(["{label}"])' for name, label in labels.items()]


def _crossing(tensors: list[Tensor]) -> str:
    what = phrases.tensor_type(tensors[0]) if len(tensors) == 1 else f"{len(tensors)} tensors"
    moved = sum(tensor.bytes for tensor in tensors)
    return f"{what}, {format_bytes(moved)}" if moved else what


def _segment_label(index: int, segment: Segment) -> str:
    names = tally(op.op for op in segment.ops)
    if len(names) > _MAX_OPS:
        names[_MAX_OPS - 1 :] = [f"{len(names) - _MAX_OPS + 1} more"]
    ops = [", ".join(names[i : i + _OPS_PER_LINE]) for i in range(0, len(names), _OPS_PER_LINE)]
    cost = "launches nothing"
    if segment.launches:
        cost = f"{_launches(segment)}, {format_bytes(segment.bytes)}"
    return "<br>".join(map(_escape, [f"segment {index}: {segment.scheduler}", *ops, cost]))


def _escape(raw: str) -> str:
    """Escape a label. Mermaid reads markdown and HTML in it, and `#35;` as that character."""
    return re.sub(r"[^\w ,.:×+]|\b_|_\b", lambda match: f"#{ord(match[0])};", raw)


def _launches(segment: Segment) -> str:
    calls = count_library_calls(segment.launches)
    return metrics.launch_count(len(segment.launches) - calls, calls)
