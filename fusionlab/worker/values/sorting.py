"""`topk` and `argsort` in the torch reference. Where values tie, several orders are right."""

from typing import Any

import torch

from fusionlab.ir.program import Op, Program
from fusionlab.transforms.editing import ops_needed_for


def topk(arg: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = False) -> Any:
    return torch.topk(arg, int(k), dim, largest, sorted=True)


def argsort(arg: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    return torch.argsort(arg, dim=dim, descending=descending, stable=True)


class Orders:
    """Gives the reference nvFuser's own order, where that is an output and is a right one.

    The program's ops must have their indices for lines, as `reference.run` gives them.
    """

    def __init__(self, program: Program, got: list[Any]) -> None:
        found = {output.value: each for output, each in zip(program.outputs, got, strict=True)}
        used = {value for op in program.ops for value in op.operands} | found.keys()
        sorts = {i: op for i, op in enumerate(program.ops) if op.name in ("topk", "argsort")}
        self._found = {index: found.get(op.defines[-1]) for index, op in sorts.items()}
        self._uses_indices = {index: op.defines[-1] in used for index, op in sorts.items()}
        self._program = program
        self._open: set[int] = set()  # the indices of the sorts that have several right results

    def why_open(self, output: int | None) -> str | None:
        """Return why an output may be right although it is not the reference's, if so."""
        values = [] if output is None else [self._program.outputs[output].value]
        needed = ops_needed_for(self._program.ops, values)
        sorts = (self._program.ops[index] for index in sorted(self._open))
        name = next((op.name for op in sorts if op in needed), None)
        return name and f"{name} may return its elements in another order"

    def adopt(self, op: Op, operands: list[Any], results: list[Any]) -> None:
        if op.line not in self._found or op.arguments.get("stable"):
            return
        dim, found = op.arguments.get("dim", -1), self._found[op.line]
        arg = operands[0].double() if operands[0].is_floating_point() else operands[0]
        is_ordered = op.name == "argsort" or op.arguments.get("sorted", False)
        if found is None:
            has_ties = bool((arg.sort(dim).values.diff(dim=dim) == 0).any())
            if not is_ordered or (has_ties and self._uses_indices[op.line]):
                self._open.add(op.line)
        elif _picks_the_same(arg, found.to(arg.device), results[-1], dim, is_ordered):
            results[-1].copy_(found)
            for values in results[:-1]:
                values.copy_(arg.gather(dim, results[-1]))


def _picks_the_same(arg: Any, found: Any, wanted: Any, dim: int, is_ordered: bool) -> bool:
    if found.shape != wanted.shape or ((found < 0) | (found >= arg.shape[dim])).any():
        return False
    if (found.sort(dim).values.diff(dim=dim) == 0).any():
        return False
    picked = [arg.gather(dim, each.long()) for each in (found, wanted)]
    first, second = picked if is_ordered else (each.sort(dim).values for each in picked)
    return bool(((first == second) | (first.isnan() & second.isnan())).all())
