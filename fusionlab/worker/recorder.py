"""The `fd` that users' code gets: it forwards each call to the real one, and notes it.

Its own attributes start with `_`, since users subclass `FusionDefinition` and add theirs.
"""

import contextlib
import numbers
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any

import torch

from fusionlab.errors import unknown
from fusionlab.model import dtypes, limits
from fusionlab.model.messages import Recording
from fusionlab.model.ops import PRODUCTS
from fusionlab.model.program import Arg, DType, Op, Output, Program, Ref, Value
from fusionlab.worker import frontend, inputs, shims, signatures, spellings, userfile
from fusionlab.worker.failures import Refusal
from fusionlab.worker.proxies import Proxy, Scalar, Tensor
from fusionlab.worker.replay import Replay
from fusionlab.worker.torch_ops import TABLE as TORCH_OPS


class UnknownOp(Refusal, AttributeError):
    """An AttributeError too, so that `hasattr(fd.ops, name)` works."""


@dataclass
class _Notes:
    """What is known of one definition."""

    real: frontend.Definition
    stack: contextlib.ExitStack
    ops: list[Op] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    declared_shapes: list[tuple[Op, Arg]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


class Recorder:
    _is_open = False
    _noted: _Notes
    sched = shims.SCHEDULE

    def __new__(cls, *args: Any, **kwargs: Any) -> "Recorder":
        self = super().__new__(cls)
        vars(self).update(dict.fromkeys(["ops", "Ops"], _Ops(self)))  # Ops is 2022's
        return self

    def __enter__(self) -> "Recorder":
        stack = contextlib.ExitStack()
        self._noted = _Notes(stack.enter_context(frontend.load().definition()), stack)
        self._is_open = True
        return self

    def __exit__(self, *error: Any) -> None:
        self._is_open = False
        self._noted.stack.__exit__(*error)

    def __getattr__(self, name: str) -> Any:
        if name in spellings.NAMES and name.startswith(("define_", "add_input")):
            return partial(self._translated, name)
        raise AttributeError(unknown("attribute of FusionDefinition", name, dir(self)))

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Any:
        if not isinstance(tensor, torch.Tensor):
            raise Refusal(f"from_pytorch takes a torch.Tensor, not {type(tensor).__name__}")
        is_cpu = inputs.is_cpu_scalar(tensor)
        return self._define_tensor(
            sizes=tensor.shape,
            strides=tensor.stride(),
            dtype=tensor.dtype,
            static_sizes=static_sizes,
            is_cpu=is_cpu,
        )

    def add_output(self, output: Any, alias_input: Any = None, stride_order: Any = None) -> None:
        self._require_open()
        if isinstance(alias_input, list | tuple):
            alias_input, stride_order = None, alias_input
        if stride_order:
            output = self._call("stride_order", output, stride_order)
        value, alias = self._plain(output), self._plain(alias_input)
        if not isinstance(value, Ref) or not isinstance(alias, Ref | None):
            raise Refusal("add_output takes one of the fusion's values, not a constant or a list")
        noted = Output(value.id, alias.id if alias else None)
        frontend.load().add_output(self._noted.real, noted)
        self._noted.outputs.append(noted)

    def _definition(self) -> Program:
        """The program, still without its inputs."""
        noted = self._noted
        if not noted.outputs:
            raise Refusal("the fusion has no output: call fd.add_output")
        bare = Program(tuple(noted.ops), tuple(noted.values), tuple(noted.outputs), ())
        return inputs.with_options(bare)

    def _program(self, given: Sequence[Any]) -> Program:
        bare = self._definition()
        program = replace(bare, inputs=inputs.describe(given))
        inputs.require_match(program)
        return inputs.with_offsets(program, given)

    def _recording(self, program: Program) -> Recording:
        """The program with its values' shapes and dtypes, and what is worth noting about it."""
        program = Replay(program).described()[0]
        notes = list(self._noted.remarks)
        for op, declared in self._noted.declared_shapes:
            operand = op.operands[0]
            shape = program.values[operand].shape
            if shape not in (None, declared) and all(type(n) is int and n >= 0 for n in declared):
                inputs_made = [each.defines[0] for each in program.input_ops]
                what = (
                    f"input {inputs_made.index(operand)}"
                    if operand in inputs_made
                    else "its operand"
                )
                notes.append(
                    f"The {op.name} on line {op.line} declares `original_shape={list(declared)}`, "
                    f"but {what} has the shape `{list(shape or ())}`. The real shape was used."
                )
        return Recording(program, tuple(notes))

    def _ending_in(self, refused: Op) -> Program:
        """The program up to an op that nvFuser refused. No size can matter yet, so any will do."""
        bare = Program(tuple(self._noted.ops), tuple(self._noted.values), (), ())
        small = {
            str(position): [2 if size < 0 else size for size in op.kwargs.get("shape", [-1])]
            for position, op in enumerate(bare.input_ops)
        }
        used = (Output(v) for v in dict.fromkeys(refused.operands) if bare.values[v].is_tensor)
        before = replace(bare, inputs=inputs.declared(bare, small), outputs=tuple(used))
        values = Replay(before).described()[0].values
        return replace(
            inputs.with_options(before),
            ops=(*bare.ops, replace(refused, results=(len(values),))),
            values=(*values, Value(is_tensor=True)),
            outputs=(Output(len(values)),),
        )

    def _note(self, remark: str) -> None:
        if remark not in self._noted.remarks:
            self._noted.remarks.append(remark)

    def _uncast(self, tensor: Proxy) -> Proxy:
        """The tensor that this one was cast from, or itself."""
        made_by = next(op for op in self._noted.ops if tensor._id in op.defines)
        source = made_by.operands[0] if made_by.name == "cast" else tensor._id
        return Tensor(self, source, self._noted.real.values[source])

    def _translated(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._require_open()
        call = spellings.today(spellings.Call(name, args, kwargs))
        is_native = call.name == "index_put_accumulate" and call.name in dir(self.ops)
        if call.name in spellings.SPELLED_OUT and not is_native:
            return spellings.SPELLED_OUT[call.name](self, *call.args, **call.kwargs)
        if call.name == "shape":
            return call.args[0].shape()
        own = getattr(self, f"_{call.name}") if call.name.startswith("define_") else None
        made = (own or partial(self._call, call.name))(*call.args, **call.kwargs)
        if call.original_shape is not None:
            declared = self._plain(call.original_shape)
            self._noted.declared_shapes.append((self._noted.ops[-1], declared))
        return made

    def _define_tensor(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("define_tensor", **inputs.tensor_definition(*args, **kwargs))

    def _define_scalar(self, value: Any = None, dtype: Any = None) -> Any:
        if isinstance(self._plain(value), DType):
            value, dtype = None, value
        if self._plain(dtype) in (None, DType("null")):
            # The bindings would take True for a number.
            dtype = (
                DType("double") if value is None else DType("bool") if type(value) is bool else None
            )
        return self._call("define_scalar", value, **({} if dtype is None else {"dtype": dtype}))

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._require_open()
        noted, real = self._noted, frontend.load()
        if len(noted.ops) >= limits.OPS:
            raise Refusal(f"the fusion has more than {limits.OPS:,} ops, which is the limit")
        frame = user_frame()
        keywords = {key: self._plain(arg) for key, arg in kwargs.items()}
        op = Op(name, self._plain(args), keywords, line=frame.f_lineno if frame else None)
        try:
            made = real.call(noted.real, op)
        except RuntimeError as error:
            error.fusionlab_program = partial(self._ending_in, op)  # type: ignore[attr-defined]
            raise
        except TypeError as error:
            if "incompatible function arguments" not in str(error):
                raise
            takes = signatures.usage(real.function(noted.real.fd, name), args, kwargs)
            got = ", ".join([*map(_kind, args), *(f"{k}={_kind(v)}" for k, v in kwargs.items())])
            raise Refusal(f"{name} cannot take ({got}); it takes {takes}") from None
        many = isinstance(made, tuple | list)
        proxies = [self._proxy(each) for each in (made if many else [made])]
        results = tuple(None if proxy is None else proxy._id for proxy in proxies)
        noted.ops.append(replace(op, results=results, returns_sequence=many))
        noted.real.note(noted.ops[-1], made)
        return type(made)(proxies) if many else proxies[0]

    def _require_open(self) -> None:
        if not self._is_open:
            raise Refusal("define the fusion inside `with FusionDefinition() as fd:`")

    def _proxy(self, real: Any) -> Proxy | None:
        if real is None:
            return None
        is_tensor = frontend.load().is_tensor(real)
        self._noted.values.append(Value(is_tensor))
        return (Tensor if is_tensor else Scalar)(self, len(self._noted.values) - 1, real)

    def _plain(self, arg: Any) -> Arg:
        if isinstance(arg, Proxy):
            if arg._recorder is not self:
                raise Refusal("this value belongs to another FusionDefinition")
            return Ref(arg._id)
        if arg is None or isinstance(arg, bool | str | complex | DType):
            return arg
        if isinstance(arg, tuple | list | range):
            return tuple(map(self._plain, arg))
        if isinstance(arg, torch.dtype):
            return DType(inputs.dtype_name(arg))
        if type(arg).__name__ == "DataType":
            return DType(dtypes.BY_NVFUSER[arg.name].name)
        if isinstance(arg, numbers.Real):  # NumPy's too
            return int(arg) if isinstance(arg, numbers.Integral) else float(arg)
        hint = "; make it an input with fd.from_pytorch" if isinstance(arg, torch.Tensor) else ""
        raise Refusal(f"nvFuser's ops take no {type(arg).__name__} of this kind{hint}")


class _Ops:
    """`fd.ops`: whatever the real one has, or once had."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __dir__(self) -> list[str]:
        return frontend.load().op_names

    def __getattr__(self, name: str) -> Callable[..., Any]:
        today = spellings.today(spellings.Call(name, (), {})).name
        if today not in dir(self) and today not in spellings.SPELLED_OUT:
            version = frontend.load().version
            is_newer = name in TORCH_OPS or name in PRODUCTS
            missing = f"the op {name} is missing from nvFuser {version}"
            raise UnknownOp(missing if is_newer else unknown("op", name, dir(self)))
        function = vars(self)[name] = partial(self._recorder._translated, name)
        return function


def user_frame() -> FrameType | None:
    """The innermost call that is in the user's file."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_filename != userfile.running:
        frame = frame.f_back
    return frame


def _kind(arg: Any) -> str:
    return "None" if arg is None else type(arg).__name__
