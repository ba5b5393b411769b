"""The cuts between segments, each with what the dumps say of its reason."""

from collections.abc import Mapping, Sequence

from fusionlab.dumps.ir import Fusion
from fusionlab.dumps.matching import Match
from fusionlab.model.program import Program
from fusionlab.model.result import Cut, Reason, Segment


def find(
    segments: Sequence[Segment],
    printed: Sequence[Fusion],
    program: Program,
    matched: Match,
    refused: Mapping[tuple[int, ...], Reason],
) -> tuple[Cut, ...]:
    before: list[set[int]] = []
    cuts = []
    for consumer, segment in enumerate(segments):
        further = set().union(*(before[index] for index in segment.needs))
        before.append(further | set(segment.needs))
        for producer in segment.needs:
            made = printed[producer].definitions()
            crossing = [tensor for tensor in segment.inputs if tensor.name in made]
            hints = [t.name for t in crossing if made[t.name].kind == "SegmenterSet"]
            reason = refused.get((producer, consumer))
            if hints:
                reason = _hint(hints[0], program, matched)
            elif reason is None and producer in further:
                between = next(index for index in segment.needs if producer in before[index])
                reason = Reason("between", f"segment {between} has to run between them")
            names = tuple(tensor.name for tensor in crossing)
            cuts.append(Cut(producer, consumer, names, sum(t.bytes for t in crossing), reason))
    return tuple(cuts)


def _hint(name: str, program: Program, matched: Match) -> Reason:
    index = matched.op.get(name)
    if index is not None and program.ops[index].name == "segment_set":
        line = program.ops[index].line
        return Reason(
            "hint", f"the `segment_set`{f' on line {line}' if line else ''} asks for this cut"
        )
    return Reason(
        "hint",
        "nvFuser itself put a `segment_set` here before segmenting, as it does to keep views out "
        "of kernels and to order in-place updates",
    )
