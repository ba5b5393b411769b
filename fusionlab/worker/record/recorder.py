"""The `fd` that users' code gets: it forwards each call to the real one, and records it.

Its own attributes start with `_`, since users subclass `FusionDefinition` and add theirs.
"""

import contextlib
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from fusionlab import limits
from fusionlab.errors import FusionError, unknown_name
from fusionlab.ir import dtypes
from fusionlab.ir.ops import PRODUCTS
from fusionlab.ir.places import Place, fields_of
from fusionlab.ir.program import Arg, DType, Op, Output, Program, Ref, Value, definition_key
from fusionlab.results.answers import Recording
from fusionlab.worker.compat import spellings
from fusionlab.worker.compat.proxies import Proxy, Scalar, Tensor, require_one_gpu_api
from fusionlab.worker.gpu.tensors import dtype_name
from fusionlab.worker.nvfuser import signatures
from fusionlab.worker.nvfuser.frontend import Definition
from fusionlab.worker.nvfuser.loading import load_frontend
from fusionlab.worker.nvfuser.options import with_current_options
from fusionlab.worker.nvfuser.replay import infer_types
from fusionlab.worker.record import inputs, user_file
from fusionlab.worker.record.declared_inputs import declared_inputs, declared_shape, require_match
from fusionlab.worker.record.schedules import log
from fusionlab.worker.record.schedules.scheduling import Scheduling
from fusionlab.worker.values.torch_ops import TABLE as TORCH_OPS


class UnknownOp(FusionError, AttributeError):
    """An op that does not exist. As an AttributeError, it lets `hasattr` work."""


@dataclass
class _Recorded:
    """What has been recorded of one definition."""

    real: Definition
    stack: contextlib.ExitStack
    ops: list[Op] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    declared_shapes: list[tuple[Op, Arg]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    proxies: list[Proxy] = field(default_factory=list)  # one for each value
    unused_inputs: dict[int, int] = field(default_factory=dict)  # their ops' indices, by value


class Recorder:
    _is_open = False
    _recorded: _Recorded
    _scheduling: Scheduling  # the one that calls on its values go to

    def __new__(cls, *args: Any, **kwargs: Any) -> "Recorder":
        self = super().__new__(cls)
        vars(self).update(dict.fromkeys(["ops", "Ops"], _Ops(self)))  # `Ops` was its name in 2022
        return self

    def __enter__(self) -> "Recorder":
        stack = contextlib.ExitStack()
        self._recorded = _Recorded(stack.enter_context(load_frontend().definition()), stack)
        self._scheduling = log.state.current = Scheduling(self, self._recorded.real)
        self._is_open = True
        return self

    def __exit__(self, *error: Any) -> None:
        self._is_open = False
        self._recorded.stack.__exit__(*error)

    def __getattr__(self, name: str) -> Any:
        if name in spellings.NAMES and name.startswith(("define_", "add_input")):
            return partial(self._translate_and_call, name)
        if name in ("sched", "fusion") and "_scheduling" in vars(self):
            return getattr(self._scheduling, name)()
        if name.endswith("_multidevice_schedule"):
            require_one_gpu_api(name)
        raise AttributeError(unknown_name("attribute of FusionDefinition", name, dir(self)))

    def from_pytorch(self, tensor: Any, static_sizes: bool = False) -> Any:
        if not isinstance(tensor, torch.Tensor):
            raise FusionError(f"from_pytorch takes a torch.Tensor, not {type(tensor).__name__}")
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
        value, alias = self._to_arg(output), self._to_arg(alias_input)
        if not isinstance(value, Ref) or not isinstance(alias, Ref | None):
            raise FusionError(
                "add_output takes one of the fusion's values, not a constant or a list"
            )
        recorded = Output(value.id, alias.id if alias else None)
        load_frontend().add_output(self._recorded.real, recorded)
        self._recorded.outputs.append(recorded)

    def _program_without_inputs(self) -> Program:
        """Return the recorded ops and outputs, with the current options."""
        recorded = self._recorded
        if not recorded.outputs:
            raise FusionError("the fusion has no output: call fd.add_output")
        program = Program(tuple(recorded.ops), tuple(recorded.values), tuple(recorded.outputs), ())
        return with_current_options(program)

    def _definition_key(self) -> str:
        recorded = self._recorded
        return definition_key(Program(tuple(recorded.ops), (), tuple(recorded.outputs), ()))

    def _program(self, given: Sequence[Any]) -> Program:
        """Return the recorded program for these inputs, which must match their definitions."""
        program = replace(self._program_without_inputs(), inputs=inputs.describe(given))
        require_match(program)
        return inputs.with_group_offsets(program, given)

    def _program_of_call(self, given: Sequence[Any], options: dict[str, Any]) -> Program:
        """Return the program for these inputs, with the options that `execute` was given."""
        program = self._program(given)
        enable = (*program.enable, *(options.get("_enable_options") or ()))
        disable = (*program.disable, *(options.get("_disable_options") or ()))
        return replace(program, enable=enable, disable=disable)

    def _recording(self, program: Program) -> Recording:
        """Return the program with its values' shapes and dtypes, and the notes on it."""
        program = infer_types(program)
        notes = list(self._recorded.notes)
        for op, declared in self._recorded.declared_shapes:
            operand = op.operands[0]
            shape = program.values[operand].shape
            is_concrete = all(type(size) is int and size >= 0 for size in declared)
            if is_concrete and shape is not None and shape != declared:
                what = "its operand"
                if operand in program.input_values:
                    what = f"input {program.input_values.index(operand)}"
                notes.append(
                    f"The {op.name} on line {op.line} declares `original_shape={list(declared)}`, "
                    f"but {what} has the shape `{list(shape)}`. The real shape was used."
                )
        return Recording(program, tuple(notes))

    def _program_ending_in(self, refused: Op) -> Program:
        """Return the program up to an op that nvFuser refused, with 2 for each symbolic size."""
        program = Program(tuple(self._recorded.ops), tuple(self._recorded.values), (), ())
        sizes = {
            str(position): tuple(2 if size < 0 else size for size in declared_shape(op))
            for position, op in enumerate(program.input_ops)
        }
        operands = [v for v in dict.fromkeys(refused.operands) if program.values[v].is_tensor]
        outputs = tuple(map(Output, operands))
        program = replace(program, inputs=declared_inputs(program, sizes), outputs=outputs)
        values = infer_types(program).values
        return replace(
            with_current_options(program),
            ops=(*program.ops, replace(refused, results=(len(values),))),
            values=(*values, Value(is_tensor=True)),
            outputs=(Output(len(values)),),
        )

    def _add_note(self, note: str) -> None:
        if note not in self._recorded.notes:
            self._recorded.notes.append(note)

    def _before_cast(self, tensor: Proxy) -> Proxy:
        """Return the tensor that this one was cast from, or else itself."""
        producer = next(op for op in self._recorded.ops if tensor._id in op.defines)
        source = producer.operands[0] if producer.name == "cast" else tensor._id
        return self._recorded.proxies[source]

    def _translate_and_call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        self._require_open()
        call = spellings.translate_call(spellings.OpCall(name, args, kwargs))
        is_native = call.name == "index_put_accumulate" and call.name in dir(self.ops)
        if call.name in spellings.SPELLED_OUT and not is_native:
            return spellings.SPELLED_OUT[call.name](self, *call.args, **call.kwargs)
        if call.name == "shape":
            return call.args[0].shape()
        if call.name.startswith("define_"):
            returned = getattr(self, f"_{call.name}")(*call.args, **call.kwargs)
        else:
            returned = self._call(call.name, *call.args, **call.kwargs)
        if call.original_shape is not None:
            declared = self._to_arg(call.original_shape)
            self._recorded.declared_shapes.append((self._recorded.ops[-1], declared))
        return returned

    def _define_tensor(self, *args: Any, **kwargs: Any) -> Any:
        return self._call("define_tensor", **spellings.tensor_arguments(*args, **kwargs))

    def _define_scalar(self, value: Any = None, dtype: Any = None) -> Any:
        if isinstance(self._to_arg(value), DType):
            value, dtype = None, value
        if self._to_arg(dtype) in (None, DType("null")):
            dtype = None
            if value is None:
                dtype = DType("double")
            elif type(value) is bool:  # the bindings would take it for a number
                dtype = DType("bool")
        return self._call("define_scalar", value, **({} if dtype is None else {"dtype": dtype}))

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call one op of the real definition in today's spelling, and record it."""
        self._require_open()
        recorded, frontend = self._recorded, load_frontend()
        if len(recorded.ops) >= limits.OPS:
            raise FusionError(f"the fusion has more than {limits.OPS:,} ops, which is the limit")
        keywords = {key: self._to_arg(arg) for key, arg in kwargs.items()}
        op = Op(name, self._to_arg(args), keywords, **fields_of(self._current_place()))
        try:
            returned = frontend.call(recorded.real, op)
        except RuntimeError as error:
            error.fusionlab_program = partial(self._program_ending_in, op)  # type: ignore[attr-defined]
            raise
        except TypeError as error:
            if "incompatible function arguments" not in str(error):
                raise
            usage = signatures.usage(frontend.function(recorded.real.fd, name), args, kwargs)
            passed = ", ".join(
                [*map(_type_name, args), *(f"{k}={_type_name(v)}" for k, v in kwargs.items())]
            )
            raise FusionError(f"{name} cannot take ({passed}); it takes {usage}") from None
        returns_sequence = isinstance(returned, tuple | list)
        proxies = [self._proxy(each) for each in (returned if returns_sequence else [returned])]
        results = tuple(None if proxy is None else proxy._id for proxy in proxies)
        recorded.ops.append(replace(op, results=results, returns_sequence=returns_sequence))
        recorded.real.add(recorded.ops[-1], returned)
        self._name_inputs(recorded.ops[-1])
        return type(returned)(proxies) if returns_sequence else proxies[0]

    def _name_inputs(self, op: Op) -> None:
        """Note the user's variable for each input that this op is the first to take."""
        recorded = self._recorded
        for value in op.operands:
            if (index := recorded.unused_inputs.pop(value, None)) is not None:
                variable = user_file.variable_of(recorded.proxies[value])
                recorded.ops[index] = replace(recorded.ops[index], variable=variable)
        if op.name == "define_tensor":
            recorded.unused_inputs[op.defines[0]] = len(recorded.ops) - 1

    def _current_place(self) -> Place:
        return Place(user_file.current_line())

    def _require_open(self) -> None:
        if not self._is_open:
            raise FusionError("define the fusion inside `with FusionDefinition() as fd:`")

    def _proxy(self, real: Any) -> Proxy | None:
        if real is None:
            return None
        is_tensor = load_frontend().is_tensor(real)
        proxy = (Tensor if is_tensor else Scalar)(self, len(self._recorded.values), real)
        self._recorded.values.append(Value(is_tensor))
        self._recorded.proxies.append(proxy)
        return proxy

    def _to_arg(self, arg: Any) -> Arg:
        """Convert an argument to a program's plain data."""
        if isinstance(arg, Proxy):
            if arg._recorder is not self:
                raise FusionError("this value belongs to another FusionDefinition")
            return Ref(arg._id)
        if arg is None or isinstance(arg, bool | str | complex | DType):
            return arg
        if isinstance(arg, tuple | list | range):
            return tuple(map(self._to_arg, arg))
        if isinstance(arg, torch.dtype):
            return DType(dtype_name(arg))
        if type(arg).__name__ == "DataType":
            return DType(dtypes.BY_NVFUSER[arg.name].name)
        if isinstance(arg, numbers.Real):  # NumPy's too
            return int(arg) if isinstance(arg, numbers.Integral) else float(arg)
        if log.subject_of(arg):
            raise FusionError(
                "fusionlab cannot record an op on what a schedule made: define all ops first"
            )
        hint = "; make it an input with fd.from_pytorch" if isinstance(arg, torch.Tensor) else ""
        raise FusionError(f"nvFuser's ops take no {type(arg).__name__} of this kind{hint}")


class _Ops:
    """`fd.ops`, with every op that the real one has or once had."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __dir__(self) -> list[str]:
        return load_frontend().op_names

    def __getattr__(self, name: str) -> Callable[..., Any]:
        current = spellings.translate_call(spellings.OpCall(name, (), {})).name
        if current not in dir(self) and current not in spellings.SPELLED_OUT:
            version = load_frontend().version
            is_newer = name in TORCH_OPS or name in PRODUCTS
            missing = f"the op {name} is missing from nvFuser {version}"
            raise UnknownOp(missing if is_newer else unknown_name("op", name, dir(self)))
        function = vars(self)[name] = partial(self._recorder._translate_and_call, name)
        return function


def _type_name(arg: Any) -> str:
    return "None" if arg is None else type(arg).__name__
