"""The toolchain's own Python frontend, driven by a program's ops."""

import contextlib
import importlib
import importlib.util
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from fusionlab.dumps import from_2023
from fusionlab.dumps.ir import IrTensor, parse_fusion, parse_tensor
from fusionlab.errors import UsageError
from fusionlab.model import dtypes, limits, old_api
from fusionlab.model.program import Arg, DType, Op, Output, Program, Ref, Value

Printed = tuple[str, IrTensor] | None  # a tensor's name in the IR, and its type there


@dataclass
class Definition:
    """A real `FusionDefinition`, with its object and its op for each of the program's values."""

    fd: Any
    values: dict[int, Any] = field(default_factory=dict)
    makers: dict[int, Op] = field(default_factory=dict)

    def note(self, op: Op, made: Any) -> None:
        for value, real in zip(op.results, made if op.returns_sequence else [made], strict=False):
            if value is not None:
                self.values[value], self.makers[value] = real, op


class Frontend:
    """`nvfuser_direct`."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.version = str(module.version())

    @cached_property
    def op_names(self) -> list[str]:
        return [name for name in dir(self._new().ops) if not name.startswith("_")]

    @contextlib.contextmanager
    def definition(self) -> Iterator[Definition]:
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
        args = [self._real(arg, definition) for arg in op.args]
        kwargs = {name: self._real(arg, definition) for name, arg in op.kwargs.items()}
        return self.function(definition.fd, op.name)(*args, **kwargs)

    def add_output(self, definition: Definition, output: Output) -> None:
        alias = [] if output.alias is None else [definition.values[output.alias]]
        definition.fd.add_output(definition.values[output.value], *alias)

    def define(self, program: Program) -> Definition:
        with self.definition() as definition:
            for op in program.ops:
                try:
                    definition.note(op, self.call(definition, op))
                except Exception as error:
                    error.line = op.line  # type: ignore[attr-defined]
                    raise
            for output in program.outputs:
                self.add_output(definition, output)
        return definition

    def is_tensor(self, value: Any) -> bool:
        return bool(value.is_tensor())

    def printed(self, program: Program, definition: Definition) -> tuple[str, list[Printed]]:
        """The definition's IR, and each of the program's values as it is printed there."""
        values = enumerate(program.values)
        tensors = [
            parse_tensor(str(definition.values[i])) if v.is_tensor else None for i, v in values
        ]
        return str(definition.fd.fusion.print_math()), tensors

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
        """Segment, and where the frontend allows it, do no more."""
        self.module.FusionExecutorCache(fd.fusion).is_compiled(given)

    def _new(self) -> Any:
        return self.module.FusionDefinition()

    def _real(self, arg: Arg, definition: Definition) -> Any:
        if isinstance(arg, Ref):
            return definition.values[arg.id]
        if isinstance(arg, old_api.Constant):
            return definition.fd.define_scalar(arg.value)
        if isinstance(arg, tuple):
            return [self._real(item, definition) for item in arg]
        if not isinstance(arg, DType):
            return arg
        if not hasattr(self.module.DataType, name := dtypes.BY_NAME[arg.name].nvfuser):
            raise UsageError(f"the dtype {name} is missing from nvFuser {self.version}")
        return getattr(self.module.DataType, name)


class OldFrontend(Frontend):
    """`nvfuser`, which notes the calls and builds the IR only when the definition ends."""

    def call(self, definition: Definition, op: Op) -> Any:
        def rank(value: int) -> int:
            return int(definition.values[value].ndim)

        spelled = old_api.respelled(op, self.version, rank, definition.makers.__getitem__)
        return super().call(definition, spelled)

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.module.Tensor)

    def printed(self, program: Program, definition: Definition) -> tuple[str, list[Printed]]:
        """Its tensors do not tell their names. So a second definition ends with a copy of each."""
        tensors = [index for index, value in enumerate(program.values) if value.is_tensor]
        copies = {value: len(program.values) + place for place, value in enumerate(tensors)}
        marked = replace(
            program,
            ops=(*program.ops, *(Op("set", (Ref(v),), results=(c,)) for v, c in copies.items())),
            values=(*program.values, *[Value(is_tensor=True)] * len(copies)),
            outputs=tuple(map(Output, copies.values())),
        )
        fusion = parse_fusion(self.define(marked).fd.fusion_ir())
        last = sorted(fusion.exprs, key=lambda expr: int(expr.outputs[0][1:]))[-len(copies) :]
        names = {value: expr.inputs[0] for value, expr in zip(tensors, last, strict=False)}
        given = {
            names[op.defines[0]]: op.kwargs["dtype"].name
            for op in program.input_ops
            if op.defines[0] in names
        }
        from_2023.with_dtypes(fusion, given)
        found = (names.get(value) for value in range(len(program.values)))
        return definition.fd.fusion_ir(), [(n, fusion.tensors[n]) if n else None for n in found]

    def execute(self, fd: Any, given: list[Any], program: Program) -> Any:
        return fd.execute(given)

    def execute_profiled(self, fd: Any, given: list[Any]) -> tuple[Any, Any]:
        if not hasattr(fd, "profile"):
            return fd.execute(given), None
        return fd.execute(given, profile=True), fd.profile()

    def segment(self, fd: Any, given: list[Any]) -> None:
        fd.execute(given)

    def _new(self) -> Any:
        return self.module.FusionDefinition(max_length=4 * limits.OPS)


@cache
def old_version() -> str | None:
    """The version of the old module, if the toolchain has one, without importing it."""
    spec = importlib.util.find_spec("nvfuser")
    with contextlib.suppress(OSError):
        if spec and spec.origin:
            text = Path(spec.origin).with_name("version.py").read_text()
            return next(iter(re.findall(r"\d+\.\d+\.\d+", text)), "0.2.0")
    return None


def import_early() -> None:
    """The old module reads nvFuser's variables as it loads, so each fork has to import it itself.

    Where both exist, it is still the one to use: `nvfuser_direct` is incomplete there, or touches
    CUDA as it loads.
    """
    if not old_version():
        load()


@cache
def load() -> Frontend:
    if old_version():
        return OldFrontend(importlib.import_module("nvfuser"))
    return Frontend(importlib.import_module("nvfuser_direct"))
