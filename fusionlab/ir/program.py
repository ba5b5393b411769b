"""A fusion and its inputs, as plain data in today's spelling of nvFuser's API."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from fusionlab.ir import dtypes
from fusionlab.ir.ops import PARAMETERS, REDUCTIONS
from fusionlab.ir.places import InModel, Place, fields_of

DRAW_SUFFIX = ".draw"  # of a file that tells how to make an input. Others have its raw bytes
NOT_SAVED = {"is_saved": False}  # the metadata of a field that the JSON leaves out


Positions = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Ref:
    """An argument that is one of the program's values."""

    id: int


@dataclass(frozen=True)
class DType:
    """An argument that is a `DataType`, by its name in `dtypes`."""

    name: str


# None, bool, int, float, complex, str, Ref, DType, or a tuple of these.
Arg = Any


@dataclass(frozen=True)
class Op(InModel):
    """A call of `fd.ops.NAME`, or of `fd.define_tensor` or `fd.define_scalar`.

    `args` and `kwargs` are the call as it was written, for replaying and printing it. All other
    code reads `arguments`, which holds the same values by the names of their parameters.
    """

    name: str
    args: tuple[Arg, ...] = ()
    kwargs: dict[str, Arg] = field(default_factory=dict, hash=False)
    results: tuple[int | None, ...] = ()
    returns_sequence: bool = False
    line: int | None = field(default=None, compare=False, repr=False)  # a label: no job sees it
    variable: str | None = field(default=None, compare=False, repr=False)  # an input's; a label too
    arguments: dict[str, Arg] = field(init=False, repr=False, compare=False, metadata=NOT_SAVED)

    def __post_init__(self) -> None:
        object.__setattr__(self, "arguments", _bind(self.name, self.args, self.kwargs))

    @property
    def is_input(self) -> bool:
        is_scalar_input = self.name == "define_scalar" and self.arguments.get("value") is None
        return is_scalar_input or self.name == "define_tensor"

    @property
    def is_constant(self) -> bool:
        return self.name == "define_scalar" and not self.is_input

    @property
    def operands(self) -> list[int]:
        """The values that it takes."""
        return list(_refs(tuple(self.arguments.values())))

    @property
    def defines(self) -> list[int]:
        """The values that it makes."""
        return [result for result in self.results if result is not None]

    def with_arguments(self, **changes: Arg) -> "Op":
        """Return this op with new values for some of its arguments, each passed as before."""
        values = tuple((self.arguments | changes).values())
        kwargs = dict(zip(self.kwargs, values[len(self.args) :], strict=True))
        return replace(self, args=values[: len(self.args)], kwargs=kwargs)

    def map_args(self, change: Callable[[Arg], Arg]) -> "Op":
        """Return this op with `change` applied to every argument, and inside nested tuples."""

        def apply(arg: Arg) -> Arg:
            return tuple(map(apply, arg)) if isinstance(arg, tuple) else change(arg)

        kwargs = {name: apply(arg) for name, arg in self.kwargs.items()}
        return replace(self, args=apply(self.args), kwargs=kwargs)


@dataclass(frozen=True)
class Value:
    """A tensor or a scalar. Shape and dtype are None until nvFuser has told them."""

    is_tensor: bool
    dtype: str | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Output:
    value: int
    alias: int | None = None  # the input that it overwrites; such an output is not returned
    is_saved: bool = field(default=False, compare=False, repr=False)  # only for a backward pass


@dataclass(frozen=True)
class TensorInput:
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    offset: int = 0
    device: str = "cuda"
    storage: int | None = None  # inputs with the same number share their memory
    bounds: tuple[int, int] | None = None  # of integers, both included, where they are known
    values: tuple[Any, ...] | None = None  # fill its storage, repeated if they are too few
    # The file of its values during a run. A flat buffer has one for each of its tensors.
    saved: str | tuple[str, ...] | None = field(
        default=None, compare=False, repr=False, metadata=NOT_SAVED
    )
    # If it has been made smaller for a check: the strides that its values were saved with.
    saved_strides: tuple[int, ...] | None = field(default=None, metadata=NOT_SAVED)

    @property
    def saved_files(self) -> tuple[str, ...]:
        return (self.saved,) if isinstance(self.saved, str) else self.saved or ()

    @property
    def is_drawn(self) -> bool:
        """Whether all its elements are made alike, so that any part of it is like the whole."""
        return self.values is None and all(each.endswith(DRAW_SUFFIX) for each in self.saved_files)

    @property
    def span(self) -> int:
        """The number of elements that its storage must hold."""
        return self.offset + span(self.shape, self.strides)

    @property
    def bytes(self) -> int:
        return span(self.shape, self.strides) * dtypes.bits(self.dtype) // 8


@dataclass(frozen=True)
class ScalarInput:
    value: Arg


Inputs = tuple[TensorInput | ScalarInput, ...]


@dataclass(frozen=True)
class Program:
    ops: tuple[Op, ...]
    values: tuple[Value, ...]  # a Ref's id is an index here
    outputs: tuple[Output, ...]
    inputs: Inputs  # one for each op that is an input, in order
    enable: tuple[str, ...] = ()  # NVFUSER_ENABLE
    disable: tuple[str, ...] = ()  # NVFUSER_DISABLE
    # The other NVFUSER_ variables that change its kernels.
    variables: dict[str, str] = field(default_factory=dict, hash=False)

    @property
    def environment(self) -> dict[str, str]:
        """The NVFUSER_ variables that it runs with."""
        options = {"NVFUSER_ENABLE": self.enable, "NVFUSER_DISABLE": self.disable}
        return {name: ",".join(each) for name, each in options.items() if each} | self.variables

    @property
    def input_ops(self) -> list[Op]:
        return [op for op in self.ops if op.is_input]

    @property
    def input_values(self) -> list[int]:
        return [op.defines[0] for op in self.input_ops]

    @property
    def input_variables(self) -> dict[int | None, str]:
        """The names that the user's code has for its inputs, by value. No two inputs share one."""
        counts = Counter(op.variable for op in self.ops)
        named = (op for op in self.ops if op.variable and counts[op.variable] == 1 and op.is_input)
        return {op.defines[0]: op.variable or "" for op in named}

    @property
    def symbolic_inputs(self) -> list[int]:
        """The positions of the inputs that are declared with a symbolic size."""
        return [i for i, op in enumerate(self.input_ops) if -1 in op.arguments.get("shape", ())]

    @property
    def returned(self) -> list[int]:
        """The values that an execution returns: the outputs that overwrite no input."""
        return [output.value for output in self.outputs if output.alias is None]

    @property
    def updates(self) -> dict[int, int]:
        """The position of each output that overwrites an input, with that input's position."""
        aliases = {i: each.alias for i, each in enumerate(self.outputs) if each.alias is not None}
        positions = {value: i for i, value in enumerate(self.input_values)} if aliases else {}
        return {position: positions[alias] for position, alias in aliases.items()}

    @property
    def input_bytes(self) -> int:
        """The bytes of the inputs' storages."""
        return sum(
            self.storage_span(each) * dtypes.bits(each.dtype) // 8
            for position, each in enumerate(self.inputs)
            if isinstance(each, TensorInput) and self.storage_owner(position) == position
        )

    @property
    def most_elements(self) -> int:
        """The elements of the largest tensor, counting the gaps in an input's memory."""
        spans = [each.span for each in self.inputs if isinstance(each, TensorInput)]
        return max([0, *spans, *(prod(value.shape or ()) for value in self.values)])

    @property
    def narrow_dtype(self) -> str | None:
        """The dtype of the largest floating input."""
        tensors = [i for i in self.inputs if isinstance(i, TensorInput)]
        floating = [each for each in tensors if each.dtype in dtypes.FLOATING]
        return max(floating, key=lambda each: each.span).dtype if floating else None

    def without_lines(self) -> "Program":
        nowhere = fields_of(Place())
        return replace(self, ops=tuple(replace(op, variable=None, **nowhere) for op in self.ops))

    def with_saved(self, returned: Collection[int]) -> "Program":
        """Mark some of the returned outputs as tensors that Thunder saves for a backward pass."""
        saved = {value for position, value in enumerate(self.returned) if position in returned}
        outputs = (replace(each, is_saved=each.value in saved) for each in self.outputs)
        return replace(self, outputs=tuple(outputs))

    def output_name(self, position: int) -> str:
        """Return "output 1" by its place among the returned, or "the update of input 0"."""
        if position in (updates := self.updates):
            return f"the update of input {updates[position]}"
        name = f"output {sum(each.alias is None for each in self.outputs[:position])}"
        return f"{name} (saved for backward)" if self.outputs[position].is_saved else name

    def producers(self) -> dict[int, Op]:
        """Return the op that makes each value."""
        return {value: op for op in self.ops for value in op.defines}

    def lines_that_make(self, values: Iterable[int | None]) -> tuple[int, ...]:
        """Return the user's lines of the ops that make these values, as far as they are known."""
        wanted = set(values)
        lines = {op.line for op in self.ops if not wanted.isdisjoint(op.defines)}
        return tuple(sorted(filter(None, lines)))

    def storage_owner(self, position: int) -> int:
        """Return the position of the first input that shares this one's memory."""
        storages = (getattr(each, "storage", None) for each in self.inputs)
        own = getattr(self.inputs[position], "storage", None)
        return position if own is None else list(storages).index(own)

    def storage_span(self, tensor: TensorInput) -> int:
        """Return the number of elements that hold this input and all that share its storage."""
        if tensor.storage is None:
            return tensor.span
        tensors = (other for other in self.inputs if isinstance(other, TensorInput))
        return max(other.span for other in tensors if other.storage == tensor.storage)


def definition_key(program: Program) -> str:
    """Return a key of a program's ops and outputs. It ignores lines, and tells 1 from 1.0."""
    ops = [(op.name, op.args, sorted(op.kwargs.items()), op.results) for op in program.ops]
    return repr([ops, program.outputs])


def without_saved_values(inputs: Inputs) -> Inputs:
    return tuple(
        replace(i, saved=None, saved_strides=None) if isinstance(i, TensorInput) else i
        for i in inputs
    )


def span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """Return the distance from a strided tensor's first element to just past its last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape)))


def memory_order(rank: int, stride_order: Sequence[int]) -> list[int]:
    """Return the dimensions from the outermost in memory to the innermost, as `contiguity` does."""
    if len(stride_order) != rank:
        return list(range(rank))
    return sorted(range(rank), key=lambda dim: -(stride_order[dim] % rank))


def _bind(name: str, args: tuple[Arg, ...], kwargs: dict[str, Arg]) -> dict[str, Arg]:
    """Return a call's arguments by the names of their parameters, in the order of the call."""
    parameters = PARAMETERS.get(name, ())
    if name in REDUCTIONS:  # these also have the overloads (arg, dtype) and (arg, dim, ...)
        if len(args) == 2 and isinstance(args[1], DType):
            parameters = ("arg", "dtype")
        kwargs = {"dims" if key == "dim" else key: arg for key, arg in kwargs.items()}
    positional = {
        parameters[position] if position < len(parameters) else f"arg{position}": arg
        for position, arg in enumerate(args)
    }
    return positional | kwargs


def _refs(arg: Arg) -> Iterator[int]:
    if isinstance(arg, Ref):
        yield arg.id
    elif isinstance(arg, tuple):
        for item in arg:
            yield from _refs(item)


@dataclass(frozen=True)
class Packing:
    """For each new input and output, the positions of the old ones. Several are a flat buffer."""

    inputs: Positions
    outputs: Positions  # updates too

    def then(self, later: "Packing") -> "Packing":
        """Return the packing of two rewrites, one after the other."""
        return Packing(_composed(self.inputs, later.inputs), _composed(self.outputs, later.outputs))


def _composed(first: Positions, second: Positions) -> Positions:
    return tuple(tuple(old for middle in held for old in first[middle]) for held in second)
