"""Parsing a capture into segments, in running order."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from fusionlab.dumps import from_2023, launches, reasons
from fusionlab.dumps.capture import (
    COMPILE_MARK,
    Capture,
    Execution,
    trace_spans,
)
from fusionlab.dumps.ir import (
    COPIES,
    VIEWS,
    DumpError,
    Expr,
    Fusion,
    is_cast,
    parse_defined,
    parse_fusion,
)
from fusionlab.dumps.kernels import (
    Kernel,
    KernelCall,
    parse_calls,
    parse_kernels,
    recompiled,
    scheduler_parameters,
)
from fusionlab.dumps.matching import Match, match
from fusionlab.dumps.sizes import Sizes
from fusionlab.dumps.tensors import TensorDescriber
from fusionlab.ir.places import fields_of
from fusionlab.ir.program import Program
from fusionlab.results.answers import Segmentation
from fusionlab.results.result import MANUAL, Launch, Segment, SegmentOp, bytes_read_again

_BEFORE_SEGMENTING = "Fusion IR after pre-segmenter optimization passes:"
_FUSION_START = re.compile(r"^(?=Inputs:\n(?:  .*\n)*Outputs:\n(?:  .*\n)*\n%kernel_math)", re.M)
# Not at the first fusion that is printed: nvFuser 0.1 prints some before its segmenter starts.
_END_OF_LOG = re.compile(r"^(?:Segmented_Fusion Dump|=+ Codegen output)", re.M)
_REDUCTIONS = {"reduction", "Welford"}
_OPERATORS = {"+": "add", "-": "sub", "*": "mul", "/": "div"}


@dataclass(frozen=True)
class _SegmentDump:
    fusion: Fusion
    scheduler: str
    kernel: Kernel | None


def read(program: Program, capture: Capture) -> Segmentation:
    """Parse a capture of this program, or raise DumpError."""
    try:
        return _read(program, capture)
    except (LookupError, ValueError) as error:  # each parser relies on the ones before it
        raise DumpError(f"its parts do not fit together ({error!r})") from error


def has_segmented(execution: Execution) -> bool:
    """Whether nvFuser segmented the fusion in this execution, and did not reuse earlier work."""
    return _BEFORE_SEGMENTING in execution.printed


def _read(program: Program, capture: Capture) -> Segmentation:
    _, found, text = capture.first.printed.partition(_BEFORE_SEGMENTING)
    defined = parse_defined(capture.defined, program, capture.names)
    if found:
        whole, dumps = parse_fusion(text), _segment_dumps(text)
    elif capture.is_manual:
        text = capture.first.printed
        whole, dumps = defined, [_as_one_kernel(defined, each) for each in parse_kernels(text)[-1:]]
    else:
        raise DumpError("nvFuser did not print the fusion that it segmented")
    if not dumps:
        raise DumpError("nvFuser printed no segment")
    dumps = [
        replace(d, kernel=d.kernel and recompiled(d.kernel, capture.recompiled)) for d in dumps
    ]
    final = _joined(whole, dumps)
    sizes = Sizes(program.inputs, defined, final)
    names = {value: name for value, name in enumerate(capture.names) if name}
    matched = match(program, names, defined, final, sizes)

    calls = _calls(dumps, capture.steady.printed)
    launched, unattributed = _launches(dumps, calls, capture)
    compiles = trace_spans(capture.first.trace, COMPILE_MARK)
    tensors = TensorDescriber(program, final, matched, sizes)
    placed = {matched.op.get(expr.outputs[0]) for expr in final.exprs if _computes(expr, matched)}
    chosen = scheduler_parameters(text, [each.scheduler for each in dumps])
    producers: dict[str, int] = {}
    segments = []
    for index, each in enumerate(dumps):
        inputs, outputs = tensors.describe_segment(each.fusion, calls[index], bool(launched[index]))
        needs = {producers[name] for name in each.fusion.inputs if name in producers}
        producers |= {name: index for name in each.fusion.outputs if name not in each.fusion.inputs}
        segment = Segment(
            scheduler=each.scheduler,
            ops=_ops(each.fusion, program, matched, placed),
            inputs=inputs,
            outputs=outputs,
            needs=tuple(sorted(needs)),
            reductions=_reductions(each.fusion, sizes),
            bytes=sum(t.bytes for t in (*inputs, *outputs)) - bytes_read_again(inputs),
            launches=tuple(launched[index]),
            compile_s=compiles[index].seconds if len(compiles) == len(dumps) else None,
            cuda=each.kernel.cuda if each.kernel else None,
            parameters=chosen[index],
        )
        if each.kernel:
            segment = launches.with_accesses(segment, each.kernel, capture.samples)
        segments.append(segment)
    fusions = [each.fusion for each in dumps]
    refused = reasons.refused_groups(_END_OF_LOG.split(text, maxsplit=1)[0], whole, fusions)
    found_cuts = reasons.find_cuts(segments, fusions, program, matched, refused)
    return Segmentation(tuple(segments), found_cuts, tuple(unattributed), tuple(refused.items()))


def _segment_dumps(text: str) -> list[_SegmentDump]:
    if from_2023.has_groups(text):
        return [_SegmentDump(*each) for each in from_2023.segments(text)]
    parts = _FUSION_START.split(text)[1:]
    segments, taken = [], set[str]()
    for part in parts:
        # A kernel that is compiled again for its launch is printed again, after the last segment.
        kernel = next((each for each in parse_kernels(part) if each.name not in taken), None)
        if kernel:
            taken.add(kernel.name)
            kernel = recompiled(kernel, parts[-1])
        scheduler = (kernel.scheduler or "unknown") if kernel else "expr_eval"
        segments.append(_SegmentDump(parse_fusion(part), scheduler, kernel))
    return segments


def _as_one_kernel(defined: Fusion, kernel: Kernel) -> _SegmentDump:
    """Return the segment of a fusion that was compiled as it stood. No scheduler means by hand."""
    scheduler = kernel.scheduler or "none"
    return _SegmentDump(defined, MANUAL if scheduler == "none" else scheduler, kernel)


def _joined(whole: Fusion, dumps: list[_SegmentDump]) -> Fusion:
    """Join the segments into one fusion.

    Its expressions come from them and not from `whole`, because the segmenter rewrites some.
    """
    exprs = {expr.outputs: expr for each in dumps for expr in each.fusion.exprs}
    joined = replace(whole, exprs=list(exprs.values()), tensors={})
    for each in dumps:
        joined.tensors |= each.fusion.tensors
        joined.scalars |= each.fusion.scalars
    joined.tensors |= {name: whole.tensors[name] for name in whole.inputs if name in whole.tensors}
    return joined


def _calls(dumps: list[_SegmentDump], steady: str) -> list[KernelCall | None]:
    """Return the call of each segment's generated kernel, where the dump shows it."""
    calls = parse_calls(steady)
    if len(calls) != sum(each.kernel is not None for each in dumps):
        return [None] * len(dumps)
    in_order = iter(calls)
    return [next(in_order) if each.kernel else None for each in dumps]


def _launches(
    dumps: list[_SegmentDump], calls: list[KernelCall | None], capture: Capture
) -> tuple[list[list[Launch]], list[Launch]]:
    kernels = [each.kernel for each in dumps]
    if capture.activities is not None:
        return launches.attribute(capture.activities, capture.steady.trace, kernels)
    # Without CUPTI, only the generated kernels are known, from the dumps.
    return [
        [launches.with_kernel(Launch("generated", grid=call.grid, block=call.block), each.kernel)]
        if each.kernel and call and each.scheduler != "no_op"
        else []
        for each, call in zip(dumps, calls, strict=True)
    ], []


def _computes(expr: Expr, matched: Match) -> bool:
    """Whether an expression does its op's work, and does not just broadcast or cast an operand."""
    return expr.outputs[0] in matched.value or not (expr.kind in VIEWS or is_cast(expr))


def _ops(
    segment: Fusion, program: Program, matched: Match, placed: Collection[int | None]
) -> tuple[SegmentOp, ...]:
    """Return the user's ops in a segment, then those that nvFuser added.

    The `placed` ops are listed where their work is done, and others wherever a part of them is.
    """
    indices, added, minor = set(), [], []
    for expr in segment.exprs:
        index = matched.op.get(expr.outputs[0])
        if index is not None and (index not in placed or _computes(expr, matched)):
            indices.add(index)
        elif index is None and expr.kind not in COPIES:
            added.append(_OPERATORS.get(expr.kind, expr.kind))
        else:
            minor.append(expr.kind)
    ops = [
        SegmentOp(program.ops[i].name, index=i, **fields_of(program.ops[i]))
        for i in sorted(indices)
    ]
    if not ops and not added:  # a segment never looks empty
        added = minor
    return (*ops, *map(SegmentOp, added))


def _reductions(segment: Fusion, sizes: Sizes) -> tuple[str, ...]:
    """Return the input shape of each reduction, with "r" before the reduced sizes."""
    found = set()
    for expr in segment.exprs:
        if expr.kind in _REDUCTIONS:
            axes = segment.tensors[expr.outputs[0]].axes
            extents = [f"{'r' if a.reduced else ''}{sizes.integer(a.extent)}" for a in axes]
            found.add(" ".join(extents))
    return tuple(sorted(found))
