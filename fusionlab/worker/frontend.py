"""The toolchain's own Python frontend, driven by a program's ops."""

import contextlib
import importlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

from fusionlab.model import dtypes
from fusionlab.model.program import Arg, DType, Op, Output, Program, Ref


@dataclass(frozen=True)
class Defined:
    """A real `FusionDefinition`, and its objects for each of the program's values."""

    fd: Any
    values: list[Any]


class Frontend:
    def __init__(self, module: ModuleType) -> None:
        self.module = module

    @contextlib.contextmanager
    def definition(self) -> Iterator[Any]:
        fd = self.module.FusionDefinition()
        fd.__enter__()
        try:
            yield fd
        finally:
            with contextlib.redirect_stdout(io.StringIO()):
                fd.__exit__(None, None, None)  # given an error, it would print it

    def op_names(self) -> list[str]:
        return [name for name in dir(self.module.FusionDefinition().ops) if name[0] != "_"]

    def function(self, fd: Any, name: str) -> Any:
        return getattr(fd if name.startswith("define_") else fd.ops, name)

    def call(self, fd: Any, op: Op, values: Sequence[Any]) -> Any:
        args = [self._real(arg, values) for arg in op.args]
        kwargs = {name: self._real(arg, values) for name, arg in op.kwargs.items()}
        return self.function(fd, op.name)(*args, **kwargs)

    def add_output(self, fd: Any, output: Output, values: Sequence[Any]) -> None:
        alias = [] if output.alias is None else [values[output.alias]]
        fd.add_output(values[output.value], *alias)

    def execute(self, fd: Any, given: list[Any], program: Program) -> Any:
        """For a script, whose options may have changed since nvFuser read its variables."""
        enable, disable = (
            [o for o in each if "(" not in o] for each in (program.enable, program.disable)
        )
        return fd.execute(given, _enable_options=enable, _disable_options=disable)

    def execute_profiled(self, fd: Any, given: list[Any]) -> tuple[Any, Any]:
        with self.module.PythonProfiler() as profiler:
            outputs = fd.execute(given)
        return outputs, profiler.profile

    def segment(self, fd: Any, given: list[Any]) -> None:
        self.module.FusionExecutorCache(fd.fusion).is_compiled(given)

    def is_tensor(self, value: Any) -> bool:
        return bool(value.is_tensor())

    def define(self, program: Program) -> Defined:
        values: list[Any] = [None] * len(program.values)
        with self.definition() as fd:
            for op in program.ops:
                try:
                    made = self.call(fd, op, values)
                except Exception as error:
                    error.line = op.line  # type: ignore[attr-defined]
                    raise
                results = made if op.returns_sequence else [made]
                for value, result in zip(op.results, results, strict=False):
                    if value is not None:
                        values[value] = result
            for output in program.outputs:
                self.add_output(fd, output, values)
        return Defined(fd, values)

    def printed(self, program: Program, defined: Defined) -> tuple[str, list[str | None]]:
        """The definition's IR, and each of the program's tensors as it is printed there."""
        tensors = zip(program.values, defined.values, strict=True)
        texts = [str(real) if value.is_tensor else None for value, real in tensors]
        return str(defined.fd.fusion.print_math()), texts

    def _real(self, arg: Arg, values: Sequence[Any]) -> Any:
        if isinstance(arg, Ref):
            return values[arg.id]
        if isinstance(arg, DType):
            return getattr(self.module.DataType, dtypes.BY_NAME[arg.name].nvfuser)
        if isinstance(arg, tuple):
            return [self._real(item, values) for item in arg]
        return arg


def import_early() -> None:
    load()


@cache
def load() -> Frontend:
    return Frontend(importlib.import_module("nvfuser_direct"))
