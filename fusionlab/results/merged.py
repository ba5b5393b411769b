"""The data of `merge`: the steps of one execution, the merges, and what came of them."""

from dataclasses import dataclass
from typing import Any

from fusionlab.results.result import Check, Profile, Result

SHARED_ALIGNMENT = 128  # of a kernel's dynamic shared memory
# The types of a kernel's scalar parameters, each with its format for `struct`, in 8 bytes.
SCALAR_FORMATS = {"double": "d", "float": "f4x", "int64_t": "q", "int": "i4x", "bool": "?7x"}
DISPATCHER = 'extern "C" __global__'  # starts the last function of a module's kernel

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class View:
    """A tensor, as a part of a buffer. An input is the buffer that has its position."""

    buffer: int
    dtype: str  # as torch prints it
    shape: Sizes
    strides: Sizes
    offset: int = 0  # in elements, from the buffer's first


@dataclass(frozen=True)
class Code:
    """An argument of one of ATen's ops that is written as Python, such as `torch.float16`."""

    text: str


@dataclass(frozen=True)
class AtenStep:
    op: str  # such as "aten.addmm.default"
    args: tuple[Any, ...]  # numbers, `View`, `Code`, and lists of those
    kwargs: dict[str, Any]
    results: Any = None  # the same, if it makes tensors
    reads: frozenset[int] = frozenset()  # buffers
    writes: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Parameter:
    """One of a generated kernel's: a tensor, a scalar input, or a constant."""

    type: str
    name: str
    buffer: int | None = None  # of a tensor that has memory
    offset: int = 0  # in bytes, from the buffer's first element
    sizes: Sizes | None = None  # of any tensor: its sizes, and then its strides
    input: int | None = None  # the position of the scalar that it is
    value: float = 0  # of a constant


@dataclass(frozen=True)
class KernelStep:
    name: str
    headers: int  # their index in the trace
    helpers: str  # the functions that nvFuser has generated for it
    attributes: str  # such as its launch bounds
    parameters: tuple[Parameter, ...]
    body: str  # with its braces
    options: tuple[str, ...]  # NVRTC's
    grid: Sizes
    block: Sizes
    cluster: int
    shared_bytes: int  # dynamic
    is_cooperative: bool
    reads: frozenset[int] = frozenset()  # buffers
    writes: frozenset[int] = frozenset()


Step = AtenStep | KernelStep


@dataclass(frozen=True)
class Trace:
    """All that one of nvFuser's executions does on the GPU."""

    steps: tuple[Step, ...]
    inputs: dict[int, View]  # the tensors, by position
    misalignments: dict[int, int]  # of those, in bytes past a multiple of `alignment`
    alignment: int
    free_scalars: frozenset[int]  # the positions of the inputs that may be any number
    buffers: dict[int, View]  # the others, each as one tensor
    semaphores: dict[int, int]  # the bytes of each buffer that a kernel needs zeroed
    outputs: tuple[View, ...]
    views_of_inputs: dict[View, AtenStep]  # the op that makes each
    headers: tuple[str, ...]  # the distinct copies of nvFuser's
    licence: str  # of those


@dataclass(frozen=True)
class Merge:
    """Generated kernels that share one launch."""

    members: tuple[int, ...]  # their segments
    packs: tuple[int, ...]  # how many of each one's blocks a merged block holds
    threads: int
    max_registers: int
    saved_us: float  # estimated


@dataclass(frozen=True)
class Module:
    """The texts of a merged module's two files."""

    python: str
    headers: str
    headers_name: str
    variable: str = "_fusion"  # that holds the fusion which is meant, as a model has several


@dataclass(frozen=True)
class Merging:
    """What `merge` made of a variant. Without a module, `refusal` says why."""

    before: Result
    refusal: str | None = None
    declined: tuple[str, ...] = ()
    merges: tuple[Merge, ...] = ()
    after: Profile | None = None
    check: Check | None = None  # against the torch reference. Its bits are nvFuser's
    host_us: tuple[float, ...] = ()  # before and after
    fixed_scalars: tuple[int, ...] = ()  # the inputs for which it takes only one value
    is_exact: bool = True  # on a real GPU, its results may instead be nvFuser's within rounding


@dataclass(frozen=True)
class ModelCheck:
    """How a whole model's values with its module compare with those without."""

    compared: dict[str, int]  # how many of each kind of tensor, such as "gradient"
    regions: tuple[str, ...]  # those that the module ran
    difference: str | None = None  # the first tensor that differs
    is_exact: bool = True
    not_finite: str | None = None  # a kind of which no tensor has a finite element
    given_up: str | None = None  # a region that the module left to nvFuser for good, and why


@dataclass(frozen=True)
class ModelMerging:
    """What `merge` made of a model. Without a module, its regions or `refusal` say why."""

    before: Result  # or the region that failed
    regions: tuple[Merging, ...] = ()  # those with independent kernels
    refusal: str | None = None
    check: ModelCheck | None = None
    under_fx: "ModelMerging | None" = None  # the same with thunderfx, if thunder.jit traced it
