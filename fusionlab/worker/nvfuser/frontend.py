"""Calling nvFuser's Python front end with a program's ops."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

from fusionlab.dumps.ir import IrTensor, parse_tensor
from fusionlab.errors import UsageError
from fusionlab.ir import dtypes
from fusionlab.ir.program import Arg, DType, Op, Output, Program, Ref
from fusionlab.transforms import old_api

PrintedTensor = tuple[str, IrTensor] | None  # a tensor's name in the IR, and its type there


@dataclass
class Definition:
    """A real `FusionDefinition`, with its object and its op for each of the program's values."""

    fd: Any
    values: dict[int, Any] = field(default_factory=dict)
    producers: dict[int, Op] = field(default_factory=dict)

    def add(self, op: Op, returned: Any) -> None:
        """Remember what the real call of an op returned."""
        for value, real in zip(
            op.results, returned if op.returns_sequence else [returned], strict=False
        ):
            if value is not None:
                self.values[value], self.producers[value] = real, op


class Frontend:
    """The module `nvfuser_direct`."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.version = str(module.version())

    @cached_property
    def op_names(self) -> list[str]:
        return [name for name in dir(self._new().ops) if not name.startswith("_")]

    @contextlib.contextmanager
    def definition(self) -> Iterator[Definition]:
        """Open a new, empty definition."""
        fd = self._new()
        fd.__enter__()
        try:
            yield Definition(fd)
        except BaseException:
            with contextlib.suppress(Exception):
                fd.__exit__(None, None, None)  # given the error, it would print it
            raise
        fd.__exit__(None, None, None)

    def function(self, fd: Any, name: str) -> Any:
        if not name.startswith("define_") and name not in self.op_names:
            raise UsageError(f"the op {name} is missing from nvFuser {self.version}")
        return getattr(fd if name.startswith("define_") else fd.ops, name)

    def call(self, definition: Definition, op: Op) -> Any:
        args = [self._to_nvfuser(arg, definition) for arg in op.args]
        kwargs = {name: self._to_nvfuser(arg, definition) for name, arg in op.kwargs.items()}
        return self.function(definition.fd, op.name)(*args, **kwargs)

    def add_output(self, definition: Definition, output: Output) -> None:
        alias = [] if output.alias is None else [definition.values[output.alias]]
        definition.fd.add_output(definition.values[output.value], *alias)

    def define(self, program: Program) -> Definition:
        """Define a whole program. An error gets the op that it is about."""
        with self.definition() as definition:
            for op in program.ops:
                try:
                    definition.add(op, self.call(definition, op))
                except Exception as error:
                    error.op = op  # type: ignore[attr-defined]
                    raise
            for output in program.outputs:
                self.add_output(definition, output)
        return definition

    @contextlib.contextmanager
    def scheduling(self, fd: Any) -> Iterator[None]:
        """Make a finished definition's fusion the one that nvFuser's scheduling calls work on."""
        guard = self.module.FusionGuard(fd.fusion)
        try:
            yield
        finally:
            del guard

    def is_tensor(self, value: Any) -> bool:
        return bool(value.is_tensor())

    def print_ir(self, program: Program, definition: Definition) -> tuple[str, list[PrintedTensor]]:
        """Return the definition's IR, and each of the program's values as it is printed there."""
        values = enumerate(program.values)
        tensors = [
            parse_tensor(str(definition.values[i])) if v.is_tensor else None for i, v in values
        ]
        return str(definition.fd.fusion.print_math()), tensors

    def execute(self, fd: Any, inputs: list[Any], program: Program) -> Any:
        """Execute for a script, which may have changed its options since nvFuser read them."""
        enable, disable = (
            [o for o in each if "(" not in o] for each in (program.enable, program.disable)
        )
        return self.execute_with(fd, inputs, enable, disable)

    def execute_with(
        self, fd: Any, inputs: list[Any], enable: list[str], disable: list[str]
    ) -> Any:
        """Execute with options besides the environment's."""
        if not enable and not disable:
            return fd.execute(inputs)
        return fd.execute(inputs, _enable_options=enable, _disable_options=disable)

    def compiled_code(self, fd: Any, inputs: list[Any]) -> str:
        """Return the CUDA and the IR that were run on these inputs."""
        return str(fd.fec.get_cuda_kernel(inputs) + fd.fec.get_scheduled_ir(inputs))

    def execute_profiled(self, fd: Any, inputs: list[Any]) -> tuple[Any, Any]:
        with self.module.PythonProfiler() as profiler:
            outputs = fd.execute(inputs)
        return outputs, profiler.profile

    def segment(self, fd: Any, inputs: list[Any]) -> None:
        """Segment the fusion. This module compiles nothing for that, but the old one does."""
        self.module.FusionExecutorCache(fd.fusion).is_compiled(inputs)

    def _new(self) -> Any:
        return self.module.FusionDefinition()

    def _to_nvfuser(self, arg: Arg, definition: Definition) -> Any:
        if isinstance(arg, Ref):
            return definition.values[arg.id]
        if isinstance(arg, old_api.Constant):
            return definition.fd.define_scalar(arg.value)
        if isinstance(arg, tuple):
            return [self._to_nvfuser(item, definition) for item in arg]
        if not isinstance(arg, DType):
            return arg
        if not hasattr(self.module.DataType, name := dtypes.BY_NAME[arg.name].nvfuser):
            raise UsageError(f"the dtype {name} is missing from nvFuser {self.version}")
        return getattr(self.module.DataType, name)
