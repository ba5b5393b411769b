"""Finding the cuts between segments, and reading from the segmenter's log why it made them."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from fusionlab.dumps.ir import Fusion, shorten_tensors
from fusionlab.dumps.matching import Match
from fusionlab.ir.program import Program
from fusionlab.results.result import Cut, Reason, Segment

_ATTEMPT = re.compile(r"^(?:\*\*Segmenter\*\* Considering fusion:|\*\*\*Runtime\*\*\*: )", re.M)
_VERDICT = re.compile(
    r"^(?:Scheduler _(\w+)_ \*\*\*rejected\*\*\* because : |\*\*\*Accepted\*\*\* as: )", re.M
)
_PAST_EXPRESSIONS = re.compile(r"^(?:Scheduler _|\*\*\*|Inputs:)", re.M)
# At the start of a line, or as a later result of an op that has several.
_MADE = re.compile(r"^(?:\( ?)?(T\d+)_|,\s+(T\d+)_(?=[^=\n]*\)\s+= )", re.M)
_WHOLE_FUSION = "Try to schedule fusion un-segmented"
_MAX_REFUSAL_LENGTH = 600

_PERSISTENT = ("inner_persistent", "outer_persistent", "inner_outer_persistent", "persistent")
# The schedulers that could take a fusion, by the first of these kinds of expression that it has.
_CANDIDATES = (
    (r"matmul|linear|mma|.*MmaOp|sdpa.*|embedding|indexPutAccumulate", ("expr_eval", "matmul")),
    (r"argsort|topk|scan|scatter", ("greedy", "expr_eval")),
    (r"reduction|Welford", ("reduction", *_PERSISTENT)),
    (r"slice|pad|cat", ("resize", "pointwise")),
    (r".*", ("pointwise",)),
)
# A persistent scheduler for another kind of reduction never could have applied.
_OTHER_KIND = re.compile(r"doesn't match with reduction type|no reduction tv|needs a reduction op")

NOT_CONNECTED = "they share no tensor, and a kernel must be one connected graph"
# A pattern in a scheduler's refusal, and what it means.
_PLAIN_WORDS = {
    "Connected fusion graph check":
        NOT_CONNECTED,
    "only a single expression|No matmul patterns|Matmul ops are not|Has unsupported ops":
        "an op that ATen runs, such as a matrix product, must be a segment of its own",
    "LinearOp fusion is disabled":
        "nvFuser's own matmul scheduler is off unless `NVFUSER_ENABLE=fuse_matmul`",
    "[Ii]nconsistent reduction root size":
        "their reductions are over tensors of different ranks",
    "[Uu]n-?mapped (multi-)?reduction|Inconsistent reduction axes":
        "their reductions are over different axes",
    "should not have shared consumer":
        "an inner and an outer reduction share a kernel only if no op depends on both",
    "outer reduction should have shared input":
        "an inner and an outer reduction share a kernel only if they read a common tensor",
    "to use combined reduction":
        "an inner and an outer reduction share a kernel only if their axes complement each other",
    "not enough registers|over half GPU persistence":
        "the persistent buffer of a reduction does not fit in registers or shared memory",
    "not enough (blocks|used SMs)|Not enough threads|cross grid":
        "one persistent kernel would leave most of the GPU idle",
    "no valid launch config|not enough vectorized|not evenly divided|non-Welford not enabled":
        "the persistent scheduler for outer reductions has no good launch for these sizes",
    "View may interfere":
        "a reshape mixes reduced axes with kept ones",
    "unsupported post reduction":
        "a reduction's result is used in a shape that the reduction's loops do not cover",
    "gather-like ops before":
        "a gather comes before a reduction",
    "need persistent buffers":
        "a reduction's input is needed again after it, which only a persistent scheduler handles",
    "no persistent buffer":
        "the persistent schedulers take only fusions that need a reduction's input again after it",
    "must be fusion input|global buffer requirement":
        "a tensor that is sliced, padded or indexed must come from memory, not from the kernel",
    "must be fusion output":
        "an op's result must go to memory before it is used",
    "cannot find reference tensor|No reference found|not scheduled by reference":
        "there is no reference tensor, whose axes cover those of all the others",
    "view being reversible|incompatible reshapes|cyclic reshapes":
        "their reshapes split the same axes in ways that one set of loops cannot follow",
    "broadcasting to multiple sizes":
        "one axis is broadcast to several different sizes",
    "resize-based ops and index ops":
        "slices or pads cannot share a kernel with indexing",
    "Resize (to|of) a broadcast":
        "a slice or pad starts or ends with an axis of size 1",
    "Transpose-like patterns":
        "a slice or pad cannot share a kernel with a transpose",
    "Iter domain graph check":
        "two axes of one tensor would have to run in the same loop",
    "Non-exact gather":
        "a gather's index has another shape than its source",
    "Symbolic dimension not supported":
        "the scheduler for sorts and scans takes only sizes that the definition fixes",
    "^Disabled":
        "an option turns its scheduler off",
}  # fmt: skip


@dataclass(frozen=True)
class MergeAttempt:
    """One fusion that the schedulers were asked to take."""

    text: str

    @property
    def is_whole(self) -> bool:
        return self.text.startswith(_WHOLE_FUSION)

    @cached_property
    def tensors(self) -> frozenset[str]:
        """The names of the tensors that its expressions make."""
        made = _MADE.findall(_PAST_EXPRESSIONS.split(self.text, maxsplit=1)[0])
        return frozenset(first or later for first, later in made)

    @property
    def accepted(self) -> str | None:
        """The scheduler that took it, if one did."""
        found = re.search(r"\*\*\*Accepted\*\*\* as: (\w+)", self.text)
        return found[1] if found else None

    def refusals(self) -> list[tuple[str, str]]:
        """Return the name and the text of each scheduler that rejected it."""
        _, *parts = _VERDICT.split(self.text)
        pairs = zip(parts[::2], parts[1::2], strict=True)
        return [(name, text.split("\n\n")[0].strip()) for name, text in pairs if name]


def attempts(log: str) -> list[MergeAttempt]:
    return [MergeAttempt(text) for text in _ATTEMPT.split(log)[1:]]


def refusal(attempt: MergeAttempt, kinds: Collection[str]) -> Reason | None:
    """Summarize the refusals of the schedulers that could take expressions of these kinds."""
    candidates = next(
        names
        for pattern, names in _CANDIDATES
        if any(re.fullmatch(pattern, k) for k in kinds or [""])
    )
    refusals = [(name, text) for name, text in attempt.refusals() if name in candidates]
    refusals = [each for each in refusals if not _OTHER_KIND.search(each[1])] or refusals
    if not refusals:
        return None
    # "Needs persistence" and "needs none" only send the fusion on to another scheduler.
    informative = [t for _, t in refusals if not re.search("need persistent|no persistent", t)]
    # If the axes suit the inner-outer scheduler, the others' refusals of them say nothing.
    informative = [text for text in informative if "have shared" in text] or informative
    texts = informative or [text for _, text in refusals]
    clauses = dict.fromkeys(filter(None, map(_in_plain_words, texts))) or dict.fromkeys(
        map(_quoted, texts)
    )
    original = "\n".join(
        f"{name}: {shorten_tensors(text)[:_MAX_REFUSAL_LENGTH]}" for name, text in refusals
    )
    return Reason("refused", "; ".join(list(clauses)[:2]), original, NOT_CONNECTED in clauses)


def _in_plain_words(text: str) -> str | None:
    return next(
        (words for pattern, words in _PLAIN_WORDS.items() if re.search(pattern, text)), None
    )


def _quoted(text: str) -> str:
    return f"`{shorten_tensors(text).splitlines()[0][:120] if text else 'no reason given'}`"


def refused_groups(
    log: str, whole: Fusion, segments: Sequence[Fusion]
) -> dict[tuple[int, ...], Reason]:
    """Return each group of final segments that the segmenter tried to merge, with the refusal.

    `whole` is the fusion before segmenting. An attempt with part of a segment does not count.
    """
    made = [set(segment.definitions()) for segment in segments]
    all_tensors = set().union(*made)
    added_by_segmenter = all_tensors - whole.tensors.keys()
    optional = _ignored_while_merging(whole) | added_by_segmenter
    essential = [names - optional or names for names in made]
    owner = {name: index for index, names in enumerate(essential) for name in names}
    found: dict[tuple[int, ...], Reason] = {}
    for attempt in attempts(log):
        if attempt.accepted:
            continue
        tensors = all_tensors if attempt.is_whole else attempt.tensors
        group = tuple(sorted({owner[name] for name in tensors if name in owner}))
        if len(group) > 1 and group not in found and all(essential[i] <= tensors for i in group):
            kinds = {expr.kind for index in group for expr in segments[index].exprs}
            if reason := refusal(attempt, kinds):
                found[group] = reason
    return found


def _ignored_while_merging(whole: Fusion) -> set[str]:
    """Return the tensors that the segmenter leaves out while merging, and adds at the end.

    These are the chains of one-operand ops straight from an input, and what has no operand.
    """
    uses = Counter(name for expr in whole.exprs for name in expr.inputs)
    found = set(whole.inputs)
    for expr in whole.exprs:
        is_unary = len(expr.inputs) == 1 and re.fullmatch(r"[^,]*T\d+\)?", expr.text)
        from_input = is_unary and expr.inputs[0] in found and uses[expr.inputs[0]] == 1
        if not expr.inputs or (from_input and expr.outputs[0] not in whole.outputs):
            found.update(expr.outputs)
    return found


def find_cuts(
    segments: Sequence[Segment],
    fusions: Sequence[Fusion],
    program: Program,
    matched: Match,
    refused: Mapping[tuple[int, ...], Reason],
) -> tuple[Cut, ...]:
    """Return a cut for each segment that takes a result of another."""
    ancestors: list[set[int]] = []
    cuts = []
    for consumer, segment in enumerate(segments):
        indirect = set().union(*(ancestors[index] for index in segment.needs))
        ancestors.append(indirect | set(segment.needs))
        for producer in segment.needs:
            definitions = fusions[producer].definitions()
            crossing = [tensor for tensor in segment.inputs if tensor.name in definitions]
            hints = [t.name for t in crossing if definitions[t.name].kind == "SegmenterSet"]
            reason = refused.get((producer, consumer))
            if hints:
                reason = _hint_reason(hints[0], program, matched)
            elif reason is None and producer in indirect:
                between = next(index for index in segment.needs if producer in ancestors[index])
                reason = Reason("between", f"segment {between} has to run between them")
            names = tuple(tensor.name for tensor in crossing)
            cuts.append(Cut(producer, consumer, names, sum(t.bytes for t in crossing), reason))
    return tuple(cuts)


def _hint_reason(name: str, program: Program, matched: Match) -> Reason:
    index = matched.op.get(name)
    if index is not None and program.ops[index].name == "segment_set":
        line = program.ops[index].line
        on_line = f" on line {line}" if line else ""
        return Reason("hint", f"the `segment_set`{on_line} asks for this cut")
    return Reason(
        "hint",
        "nvFuser itself put a `segment_set` here before segmenting, as it does to keep views out "
        "of kernels and to order in-place updates",
    )
