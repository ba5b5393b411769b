"""Building one program out of another."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from fusionlab.model.program import Arg, Op, Output, Program, Ref, ScalarInput, TensorInput, Value


class Builder:
    """Collects ops in any order. Values keep their numbers until the program is built."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.ops: list[Op] = []
        self.values = list(program.values)
        self.given = {
            op.defines[0]: each for op, each in zip(program.input_ops, program.inputs, strict=True)
        }
        self.stand_ins: dict[int, int] = {}  # what the ops kept from now on get in a value's place

    def keep(self, op: Op) -> None:
        self.ops.append(self.redirected(op))

    def redirected(self, op: Op) -> Op:
        return substituted(op, self.stand_ins)

    def outputs(self) -> list[Output]:
        """The program's own, with their stand-ins."""
        return [
            replace(o, value=self.stand_ins.get(o.value, o.value)) for o in self.program.outputs
        ]

    def add(
        self,
        name: str,
        *args: Arg,
        like: Value | None = None,
        line: int | None = None,
        **kwargs: Arg,
    ) -> Ref:
        """A new op with one result, which is a tensor unless `like` says otherwise."""
        self.values.append(like or Value(is_tensor=True))
        self.ops.append(Op(name, args, kwargs, (len(self.values) - 1,), line=line))
        return Ref(len(self.values) - 1)

    def build(self, outputs: Sequence[Output] | None = None, keep_inputs: bool = True) -> Program:
        """The program, without the ops that no output needs, and with its values numbered anew."""
        outputs = self.outputs() if outputs is None else outputs
        wanted = [v for output in outputs for v in (output.value, output.alias) if v is not None]
        ops = needed(_in_order(self.ops), wanted, keep_inputs)
        numbers = {old: new for new, old in enumerate(v for op in ops for v in op.defines)}

        def renumbered(value: int | None) -> int | None:
            return None if value is None else numbers[value]

        inputs: list[TensorInput | ScalarInput] = [
            self.given[op.defines[0]] for op in ops if op.is_input
        ]
        return replace(
            self.program,
            ops=tuple(
                replace(substituted(op, numbers), results=tuple(map(renumbered, op.results)))
                for op in ops
            ),
            values=tuple(self.values[old] for old in numbers),
            outputs=tuple(Output(numbers[o.value], renumbered(o.alias)) for o in outputs),
            inputs=tuple(inputs),
        )


def substituted(op: Op, values: dict[int, int]) -> Op:
    return op.map_args(lambda arg: Ref(values.get(arg.id, arg.id)) if isinstance(arg, Ref) else arg)


def _in_order(ops: Sequence[Op]) -> list[Op]:
    """By the numbers of their results, as far as operands allow. So old ops keep their order."""
    place = {value: index for index, op in enumerate(ops) for value in op.defines}
    sorter = TopologicalSorter(
        {i: {place[value] for value in op.operands if value in place} for i, op in enumerate(ops)}
    )
    sorter.prepare()
    ready: list[tuple[int, int]] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, (min(ops[index].defines, default=0), index))
        _, index = heapq.heappop(ready)
        ordered.append(ops[index])
        sorter.done(index)
    return ordered


def needed(ops: Sequence[Op], values: Iterable[int], keep_inputs: bool = False) -> list[Op]:
    """The ops that it takes to compute these values, in order."""
    wanted, kept = set(values), []
    for op in reversed(ops):
        if (keep_inputs and op.is_input) or not wanted.isdisjoint(op.defines):
            wanted.update(op.operands)
            kept.append(op)
    return kept[::-1]
