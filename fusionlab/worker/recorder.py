"""The `fd` that users' code gets: it forwards each call to the real one, and notes it."""

import contextlib
import numbers
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import torch

from fusionlab.errors import unknown
from fusionlab.model import dtypes
from fusionlab.model.program import Arg, DType, Op, Output, Program, Ref, Value
from fusionlab.worker import frontend, inputs, signatures
from fusionlab.worker.failures import Refusal
from fusionlab.worker.proxies import Proxy, Scalar, Tensor


class UnknownOp(Refusal, AttributeError):
    """An AttributeError too, so that `hasattr(fd.ops, name)` works."""


class Recorder:
    def __init__(self, file: str) -> None:
        self._file = file
        self._frontend = frontend.load()
        self._stack = contextlib.ExitStack()
        self._fd: Any = None
        self._ops: list[Op] = []
        self._outputs: list[Output] = []
        self._values: list[Value] = []
        self._real: list[Any] = []
        self.ops = _Ops(self)

    def __enter__(self) -> "Recorder":
        self._ops, self._outputs, self._values, self._real = [], [], [], []
        self._fd = self._stack.enter_context(self._frontend.definition())
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def define_tensor(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("define_tensor", **inputs.tensor_definition(*args, **kwargs))

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Any:
        if not isinstance(tensor, torch.Tensor):
            raise Refusal(f"from_pytorch takes a torch.Tensor, not {type(tensor).__name__}")
        return self.define_tensor(
            sizes=tensor.shape,
            strides=tensor.stride(),
            dtype=tensor.dtype,
            static_sizes=static_sizes,
            is_cpu=inputs.is_cpu_scalar(tensor),
        )

    def define_scalar(self, value: Any = None, dtype: Any = None) -> Any:
        if isinstance(self._plain(value), DType):
            value, dtype = None, value
        if value is None and dtype is None:
            dtype = DType("double")
        return self._call("define_scalar", value, **({} if dtype is None else {"dtype": dtype}))

    def add_output(self, output: Any, alias_input: Any = None) -> None:
        value, alias = self._plain(output), self._plain(alias_input)
        if not isinstance(value, Ref) or not isinstance(alias, Ref | None):
            raise Refusal("add_output takes one of the fusion's values, not a constant or a list")
        noted = Output(value.id, alias.id if alias else None)
        self._frontend.add_output(self._fd, noted, self._real)
        self._outputs.append(noted)

    def _program(self, given: Sequence[Any]) -> Program:
        if not self._outputs:
            raise Refusal("the fusion has no output: call fd.add_output")
        program = Program(tuple(self._ops), tuple(self._values), tuple(self._outputs), ())
        return inputs.with_options(replace(program, inputs=inputs.describe(program, given)))

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._require_open()
        op = Op(
            name,
            self._plain(args),
            {key: self._plain(arg) for key, arg in kwargs.items()},
            line=self._line(),
        )
        try:
            made = self._frontend.call(self._fd, op, self._real)
        except TypeError as error:
            if "incompatible function arguments" not in str(error):
                raise
            takes = signatures.usage(self._frontend.function(self._fd, name))
            got = ", ".join([*map(_kind, args), *(f"{k}={_kind(v)}" for k, v in kwargs.items())])
            raise Refusal(f"{name} cannot take ({got}); it takes {takes}") from None
        many = isinstance(made, tuple | list)
        proxies = [self._proxy(real) for real in (made if many else [made])]
        results = tuple(None if proxy is None else proxy._id for proxy in proxies)
        self._ops.append(replace(op, results=results, returns_sequence=many))
        return type(made)(proxies) if many else proxies[0]

    def _require_open(self) -> None:
        if self._fd is None:
            raise Refusal("define the fusion inside `with FusionDefinition() as fd:`")

    def _proxy(self, real: Any) -> Proxy | None:
        if real is None:
            return None
        is_tensor = self._frontend.is_tensor(real)
        self._values.append(Value(is_tensor))
        self._real.append(real)
        return (Tensor if is_tensor else Scalar)(self, len(self._values) - 1, real)

    def _plain(self, arg: Any) -> Arg:
        if isinstance(arg, Proxy):
            if arg._recorder is not self:
                raise Refusal("this value belongs to another FusionDefinition")
            return Ref(arg._id)
        if arg is None or isinstance(arg, bool | str | DType):
            return arg
        if isinstance(arg, tuple | list | range):
            return tuple(map(self._plain, arg))
        if isinstance(arg, torch.dtype):
            return DType(inputs.dtype_name(arg))
        if type(arg).__name__ == "DataType":
            return DType(dtypes.BY_NVFUSER[arg.name].name)
        if isinstance(arg, numbers.Real):  # NumPy's too
            return int(arg) if isinstance(arg, numbers.Integral) else float(arg)
        if isinstance(arg, complex):
            return arg
        hint = "; make it an input with fd.from_pytorch" if isinstance(arg, torch.Tensor) else ""
        raise Refusal(f"nvFuser's ops take no {type(arg).__name__} of this kind{hint}")

    def _line(self) -> int | None:
        frame = user_frame(self._file)
        return frame.f_lineno if frame else None


class _Ops:
    """`fd.ops`: whatever the real one has."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __dir__(self) -> list[str]:
        recorder = self._recorder
        return recorder._frontend.op_names(
            recorder._fd or recorder._frontend.module.FusionDefinition()
        )

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in (known := dir(self)):
            raise UnknownOp(unknown("op", name, known))
        function = self.__dict__[name] = partial(self._recorder._call, name)
        return function


def user_frame(file: str) -> FrameType | None:
    """The innermost call that is in the user's file."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename != file:
        frame = frame.f_back
    return frame


def _kind(arg: Any) -> str:
    return "None" if arg is None else type(arg).__name__
