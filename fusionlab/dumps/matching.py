"""Which of the user's ops each of nvFuser's expressions came from.

nvFuser renames many tensors before it segments. Names that survive, and the positions of the
outputs, are anchors; the rest is matched by the graph's structure. What stays in doubt gets no op.
"""

from collections import defaultdict
from dataclasses import dataclass

from fusionlab.dumps.ir import COPIES, Expr, Fusion
from fusionlab.dumps.sizes import Sizes
from fusionlab.model.program import Program

# What one reshape can turn into once its sizes are known.
_RESHAPE_PARTS = {"reshape", "squeeze", "broadcast", "Set"}
# What nvFuser drops where it changes nothing.
_DROPPABLE = _RESHAPE_PARTS | {"expand"}
_LOOKUPS = ("takeAlongAxis", "take_along_axis", "torchGather", "torch_gather")


@dataclass(frozen=True)
class Match:
    op: dict[str, int]  # a tensor's name: the index of the op that computes it
    value: dict[str, int]  # a tensor's name: the program's value that it holds


def match(
    program: Program, names: dict[int, str], defined: Fusion, final: Fusion, sizes: Sizes
) -> Match:
    """Match `final`, the fusion as it was segmented, with `defined`, where values have `names`."""
    matcher = _Matcher(defined, final, sizes, _owners(program, names, defined))
    for expr in reversed(final.exprs):
        matcher.follow_backwards(expr)
    matcher.follow_forwards()
    matcher.find_moved_lookups()
    matcher.fill_expansions()
    values = {name: value for value, name in reversed(names.items())}
    return Match(
        op={name: matcher.op[name] for name in final.definitions() if name in matcher.op},
        value={new: values[old] for new, old in matcher.same.items() if old in values},
    )


def _owners(program: Program, names: dict[int, str], defined: Fusion) -> dict[str, int]:
    """An op owns what lies between its results and the results of earlier ops."""
    definitions = defined.definitions()
    owners: dict[str, int] = {}
    for index, op in enumerate(program.ops):
        pending = [names[value] for value in op.defines if value in names]
        while pending:
            if (name := pending.pop()) not in owners:
                owners[name] = index
                if expr := definitions.get(name):
                    pending += [*expr.inputs, *expr.outputs]
    return owners


class _Matcher:
    def __init__(self, old: Fusion, new: Fusion, sizes: Sizes, owners: dict[str, int]) -> None:
        self.old, self.new, self.sizes, self.owners = old, new, sizes, owners
        self.old_definition, self.new_definition = old.definitions(), new.definitions()
        self.survivors = {name for name in new.tensors if name in old.tensors or name in owners}
        self.same = {name: name for name in self.survivors}  # new name: old name
        self.op = {name: owners[name] for name in self.survivors if name in owners}
        for ours, theirs in ((new.inputs, old.inputs), (new.outputs, old.outputs)):
            if len(ours) == len(theirs):
                for name, original in zip(ours, theirs, strict=True):
                    self.same.setdefault(name, original)

    def follow_backwards(self, expr: Expr) -> None:
        """If it is known what `expr` computes, learn its op and what its operands are."""
        name = next((name for name in expr.outputs if name in self.same), None)
        if name is None:
            return
        original = self.same[name]
        while was := self.old_definition.get(original):
            is_copy_of_survivor = original != name and original in self.survivors
            if is_copy_of_survivor or (expr.kind == "SegmenterSet" and was.kind != expr.kind):
                break
            if was.kind == "reshape" and self._follow_reshape(name, was):
                return
            if was.kind == expr.kind and len(was.inputs) == len(expr.inputs):
                self._claim(expr, was)
                for operand, old_operand in zip(expr.inputs, was.inputs, strict=True):
                    self.same.setdefault(operand, old_operand)
                return
            if was.kind not in _DROPPABLE or not was.inputs or name in self.survivors:
                break
            original = was.inputs[0]
        if expr.kind in COPIES and expr.inputs and name not in self.survivors:
            self.same.setdefault(expr.inputs[0], self.same[name])

    def _follow_reshape(self, name: str, was: Expr) -> bool:
        """Walk back over a reshape's parts, until the shape is that of its operand."""
        goal = self.sizes.shape(self.old.tensors[was.inputs[0]])
        parts: list[Expr] = []
        while (part := self.new_definition.get(name)) and part.kind in _RESHAPE_PARTS:
            if not part.inputs or len(parts) == len(_RESHAPE_PARTS):
                break
            parts.append(part)
            name = part.inputs[0]
            if self.sizes.shape(self.new.tensors[name]) == goal:
                for each in parts:
                    self._claim(each, was)
                self.same.setdefault(name, was.inputs[0])
                return True
            if name in self.survivors:
                break
        return False

    def follow_forwards(self) -> None:
        """Match what is left with the one expression of the same kind, operands and shape.

        That one may live on: the segmenter copies casts and squeezes for each of their consumers.
        """
        taken = set(self.same.values())
        alike = defaultdict(list)
        for was in self.old.exprs:
            alike[was.kind, was.inputs, self._shape(self.old, was)].append(was)
        for expr in self.new.exprs:
            if expr.outputs[0] in self.op:
                continue
            operands = tuple(self.same.get(name, name) for name in expr.inputs)
            candidates = alike[expr.kind, operands, self._shape(self.new, expr)]
            if len(candidates) > 1 or expr.kind in COPIES or not operands:
                candidates = [was for was in candidates if taken.isdisjoint(was.outputs)]
            if len(candidates) == 1:
                self._claim(expr, candidates[0])
                for name, original in zip(expr.outputs, candidates[0].outputs, strict=False):
                    self.same.setdefault(name, original)
            elif expr.kind in COPIES and operands:
                self.same.setdefault(expr.outputs[0], operands[0])

    def find_moved_lookups(self) -> None:
        """nvFuser moves a gather ahead of casts and squeezes, but never makes one of its own."""
        claimed = set(self.op.values())
        for kind in _LOOKUPS:
            lost = [e for e in self.old.exprs if e.kind == kind]
            lost = [e for e in lost if self.owners.get(e.outputs[0]) not in claimed]
            new = [e for e in self.new.exprs if e.kind == kind and e.outputs[0] not in self.op]
            if len(lost) == len(new) == 1:
                self._claim(new[0], lost[0])

    def fill_expansions(self) -> None:
        """New expressions that feed one op alone, from its own operands, are that op spelled out.

        So a Welford that became two sums is still the user's `var_mean`.
        """
        consumers = defaultdict(list)
        for expr in self.new.exprs:
            for name in expr.inputs:
                consumers[name].append(expr.outputs[0])
        allowed: dict[int | None, set[str]] = defaultdict(set)
        for was in self.old.exprs:
            allowed[self.owners.get(was.outputs[0])].update(was.inputs, was.outputs)
        guess = dict(self.op)
        for expr in reversed(self.new.exprs):
            fed = {guess.get(user) for name in expr.outputs for user in consumers[name]}
            if expr.outputs[0] not in guess and len(fed) == 1 and expr.kind not in COPIES:
                guess.update((name, op) for name in expr.outputs for op in fed if op is not None)
        for expr in self.new.exprs:
            op = guess.get(expr.outputs[0])
            if op is not None and all(
                self.same.get(name) in allowed[op] or self.op.get(name) == op
                for name in expr.inputs
            ):
                self.op.update(dict.fromkeys(expr.outputs, op))

    def _shape(self, fusion: Fusion, expr: Expr) -> tuple[int, ...] | None:
        return self.sizes.shape(fusion.tensors[expr.outputs[0]])

    def _claim(self, expr: Expr, was: Expr) -> None:
        if (op := self.owners.get(was.outputs[0])) is not None:
            for name in expr.outputs:
                self.op.setdefault(name, op)
