"""Calling the front end of toolchains before 2026."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fusionlab import limits
from fusionlab.dumps import from_2023
from fusionlab.dumps.ir import parse_fusion
from fusionlab.ir.program import Op, Output, Program, Ref, Value
from fusionlab.transforms import old_api
from fusionlab.worker.nvfuser.frontend import Definition, Frontend, PrintedTensor


class OldFrontend(Frontend):
    """The module `nvfuser`, which builds the IR only when a definition ends."""

    def call(self, definition: Definition, op: Op) -> Any:
        def rank(value: int) -> int:
            return int(definition.values[value].ndim)

        spelled = old_api.respell(op, self.version, rank, definition.producers)
        return super().call(definition, spelled)

    @contextlib.contextmanager
    def scheduling(self, fd: Any) -> Iterator[None]:
        """This module's `_setup_schedule` does that."""
        yield

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.module.Tensor)

    def print_ir(self, program: Program, definition: Definition) -> tuple[str, list[PrintedTensor]]:
        """Return the IR and the printed values.

        This module's tensors do not tell their names. So a second definition ends with a copy of
        each, whose operand has the name.
        """
        tensors = [index for index, value in enumerate(program.values) if value.is_tensor]
        copies = {value: len(program.values) + position for position, value in enumerate(tensors)}
        with_copies = replace(
            program,
            ops=(*program.ops, *(Op("set", (Ref(v),), results=(c,)) for v, c in copies.items())),
            values=(*program.values, *[Value(is_tensor=True)] * len(copies)),
            outputs=tuple(map(Output, copies.values())),
        )
        fusion = parse_fusion(self.define(with_copies).fd.fusion_ir())
        last = sorted(fusion.exprs, key=lambda expr: int(expr.outputs[0][1:]))[-len(copies) :]
        names = {value: expr.inputs[0] for value, expr in zip(tensors, last, strict=False)}
        input_dtypes = {
            names[op.defines[0]]: op.arguments["dtype"].name
            for op in program.input_ops
            if op.defines[0] in names
        }
        from_2023.infer_dtypes(fusion, input_dtypes)
        found = (names.get(value) for value in range(len(program.values)))
        return definition.fd.fusion_ir(), [(n, fusion.tensors[n]) if n else None for n in found]

    def execute(self, fd: Any, inputs: list[Any], program: Program) -> Any:
        return fd.execute(inputs)

    def compiled_code(self, fd: Any, inputs: list[Any]) -> str:
        return str(fd.cuda_code_for(inputs) + fd.scheduled_fusion_ir_for(inputs))

    def execute_profiled(self, fd: Any, inputs: list[Any]) -> tuple[Any, Any]:
        if not hasattr(fd, "profile"):
            return fd.execute(inputs), None
        return fd.execute(inputs, profile=True), fd.profile()

    def segment(self, fd: Any, inputs: list[Any]) -> None:
        fd.execute(inputs)

    def _new(self) -> Any:
        return self.module.FusionDefinition(max_length=4 * limits.OPS)
