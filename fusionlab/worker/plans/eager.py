"""The plan in which PyTorch runs the torch reference on the GPU, op by op."""

from typing import Any

import torch

from fusionlab.ir.ops import GATHERS, LOOKUPS
from fusionlab.ir.program import Op
from fusionlab.plans import Eager
from fusionlab.results.answers import BaselineOp, BaselineRun
from fusionlab.worker.gpu.cupti import Cupti, CuptiUnavailable
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.plans import Execute, Runnable
from fusionlab.worker.pytorch.aten_log import looked_up_bytes, tensor_bytes, with_launches
from fusionlab.worker.values import reference


class InEager(Runnable):
    builds = Eager

    def bind(self, inputs: list[Any]) -> Execute:
        reference.require_supported(self.program)
        return lambda: reference.execute(self.program, inputs)

    def observe(self) -> BaselineRun:
        """Count the launches and the bytes of each op."""
        program, inputs = self.program, make_inputs(self.program)
        indices = {id(op): index for index, op in enumerate(program.ops)}
        ops: list[BaselineOp] = []  # those that have run

        def count_bytes(op: Op, operands: list[Any], results: list[Any]) -> None:
            is_lookup = op.name in LOOKUPS
            read = (
                _looked_up(op, operands, results[0]) if is_lookup else map(tensor_bytes, operands)
            )
            size = sum([*read, *map(tensor_bytes, results)])
            ops.append(BaselineOp(op.name, size, 0, 0, indices[id(op)]))

        self.bind(inputs)()
        try:
            activities = Cupti(lambda: len(ops)).watch(
                lambda: reference.execute(program, inputs, count_bytes)
            )
        except CuptiUnavailable:
            return BaselineRun(None, None)
        updated = sum(tensor_bytes(inputs[position]) for position in program.updates.values())
        ops.append(BaselineOp("copy", 2 * updated, 0, 0))
        return BaselineRun(tuple(with_launches(dict(enumerate(ops)), activities).values()), None)


def _looked_up(op: Op, operands: list[Any], result: torch.Tensor) -> list[int]:
    """Return the bytes that a lookup reads: its indices, and of its table what it returns."""
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    table = tensors.pop(1 if op.name == "embedding_fwd" else 0)
    axis = op.arguments.get("dim", 0)
    axis = axis if op.name not in GATHERS and isinstance(axis, int) else None
    return [looked_up_bytes(table, result, axis), *map(tensor_bytes, tensors)]
