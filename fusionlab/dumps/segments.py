"""From a capture to segments in running order."""

import re
from dataclasses import dataclass, replace

from fusionlab.dumps import cuts, from_2023, launches, reasons, trace
from fusionlab.dumps.capture import Capture
from fusionlab.dumps.ir import (
    COPIES,
    VIEWS,
    DumpError,
    Fusion,
    is_cast,
    parse_defined,
    parse_fusion,
)
from fusionlab.dumps.kernels import Call, Kernel, parse_calls, parse_kernels
from fusionlab.dumps.matching import Match, match
from fusionlab.dumps.sizes import Sizes
from fusionlab.dumps.tensors import Tensors
from fusionlab.model.program import Program
from fusionlab.model.result import Cut, Launch, Reason, Segment, SegmentOp

_BEFORE_SEGMENTING = "Fusion IR after pre-segmenter optimization passes:"
_FUSION_START = re.compile(r"^(?=Inputs:\n(?:  .*\n)*Outputs:\n(?:  .*\n)*\n%kernel_math)", re.M)
# Not at the first fusion that is printed: nvFuser 0.1 prints some before its segmenter starts.
_END_OF_LOG = re.compile(r"^(?:Segmented_Fusion Dump|=+ Codegen output)", re.M)
_REDUCTIONS = {"reduction", "Welford"}
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}


@dataclass(frozen=True)
class Segmentation:
    segments: tuple[Segment, ...]
    cuts: tuple[Cut, ...]
    unattributed: tuple[Launch, ...]
    refused: tuple[tuple[tuple[int, ...], Reason], ...]


@dataclass(frozen=True)
class _Printed:
    fusion: Fusion
    scheduler: str
    kernel: Kernel | None


def read(program: Program, capture: Capture) -> Segmentation:
    try:
        return _read(program, capture)
    except (LookupError, ValueError) as error:  # each reader relies on what the last one found
        raise DumpError(f"its parts do not fit together ({error!r})") from error


def _read(program: Program, capture: Capture) -> Segmentation:
    _, found, text = capture.first.printed.partition(_BEFORE_SEGMENTING)
    if not found:
        raise DumpError("nvFuser did not print the fusion that it segmented")
    if not (printed := _printed_segments(text)):
        raise DumpError("nvFuser printed no segment")
    defined = parse_defined(capture.defined, program, capture.names)
    whole = parse_fusion(text)
    final = _joined(whole, printed)
    sizes = Sizes(program.inputs, defined, final)
    names = {value: name for value, name in enumerate(capture.names) if name}
    matched = match(program, names, defined, final, sizes)

    calls = _calls(printed, capture.steady.printed)
    launched, unattributed = _launches(printed, calls, capture)
    compiles = trace.spans(capture.first.trace, trace.COMPILE)
    tensors = Tensors(program, final, matched, sizes)
    makers: dict[str, int] = {}
    segments = []
    for index, each in enumerate(printed):
        inputs, outputs = tensors.of(each.fusion, calls[index], bool(launched[index]))
        needs = {makers[name] for name in each.fusion.inputs if name in makers}
        makers |= {name: index for name in each.fusion.outputs if name not in each.fusion.inputs}
        segments.append(
            Segment(
                scheduler=each.scheduler,
                ops=_ops(each.fusion, program, matched),
                inputs=inputs,
                outputs=outputs,
                needs=tuple(sorted(needs)),
                reductions=_reductions(each.fusion, sizes),
                bytes=sum(tensor.bytes for tensor in (*inputs, *outputs)),
                launches=tuple(launched[index]),
                compile_s=compiles[index].seconds if len(compiles) == len(printed) else None,
                cuda=each.kernel.cuda if each.kernel else None,
            )
        )
    fusions = [each.fusion for each in printed]
    refused = reasons.refused(_END_OF_LOG.split(text, maxsplit=1)[0], whole, fusions)
    found_cuts = cuts.find(segments, fusions, program, matched, refused)
    return Segmentation(tuple(segments), found_cuts, tuple(unattributed), tuple(refused.items()))


def _printed_segments(text: str) -> list[_Printed]:
    if from_2023.has_groups(text):
        return [_Printed(*each) for each in from_2023.segments(text)]
    segments = []
    for part in _FUSION_START.split(text)[1:]:
        kernel = next(iter(parse_kernels(part)), None)
        scheduler = (kernel.scheduler or "unknown") if kernel else "expr_eval"
        segments.append(_Printed(parse_fusion(part), scheduler, kernel))
    return segments


def _joined(whole: Fusion, printed: list[_Printed]) -> Fusion:
    """The segments as one fusion. The segmenter rewrites ops too, so theirs are the last word."""
    exprs = {expr.outputs: expr for each in printed for expr in each.fusion.exprs}
    joined = replace(whole, exprs=list(exprs.values()), tensors={})
    for each in printed:
        joined.tensors |= each.fusion.tensors
        joined.scalars |= each.fusion.scalars
    joined.tensors |= {name: whole.tensors[name] for name in whole.inputs if name in whole.tensors}
    return joined


def _calls(printed: list[_Printed], steady: str) -> list[Call | None]:
    calls = parse_calls(steady)
    if len(calls) != sum(each.kernel is not None for each in printed):
        return [None] * len(printed)
    in_order = iter(calls)
    return [next(in_order) if each.kernel else None for each in printed]


def _launches(
    printed: list[_Printed], calls: list[Call | None], capture: Capture
) -> tuple[list[list[Launch]], list[Launch]]:
    kernels = [each.kernel for each in printed]
    if capture.activities is not None:
        return launches.attribute(capture.activities, capture.steady.trace, kernels)
    # Without CUPTI, only nvFuser's word on its own kernels is left.
    return [
        [launches.describe(Launch("generated", grid=call.grid, block=call.block), each.kernel)]
        if each.kernel and call and each.scheduler != "no_op"
        else []
        for each, call in zip(printed, calls, strict=True)
    ], []


def _ops(segment: Fusion, program: Program, matched: Match) -> tuple[SegmentOp, ...]:
    indices, others, trifles = set(), [], []
    for expr in segment.exprs:
        name = expr.outputs[0]
        index = matched.op.get(name)
        # An op is not here merely because the broadcast or cast of its operand is.
        only_prepares = (expr.kind in VIEWS or is_cast(expr)) and name not in matched.value
        if index is not None and not only_prepares:
            indices.add(index)
        elif index is None and expr.kind not in COPIES:
            others.append(_OPERATORS.get(expr.kind, expr.kind))
        else:
            trifles.append(expr.kind)
    ops = [SegmentOp(program.ops[i].name, program.ops[i].line, i) for i in sorted(indices)]
    return (*ops, *map(SegmentOp, others or ([] if ops else trifles)))


def _reductions(segment: Fusion, sizes: Sizes) -> tuple[str, ...]:
    found = set()
    for expr in segment.exprs:
        if expr.kind in _REDUCTIONS:
            axes = segment.tensors[expr.outputs[0]].axes
            found.add(
                " ".join(f"{'r' * axis.reduced}{sizes.integer(axis.extent)}" for axis in axes)
            )
    return tuple(sorted(found))
