"""Running one of ATen's ops for CUDA tensors on the CPU: a virtual GPU's memory is the host's."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from typing import Any

import torch
from torch.utils._pytree import tree_map

from fusionlab.analysis import budget

NAMESPACES = ("aten", "prims")  # other ops may mean something else on the CPU
# Views aside, these launch nothing, or only copy memory.
_NO_KERNEL = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("set_", "resize_", "resize_as_", "_unsafe_view", "record_stream"),
    *("is_same_size", "is_set_to", "is_pinned", "_pin_memory", "_fused_sdp_choice"),
}
_PHILOX_STEP = 4
_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot", "convolution")
_NARROW = (torch.half, torch.bfloat16)


def name_of(op: Any) -> str:
    return str(op.__name__).partition(".")[0]


def is_on_gpu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.is_cuda)


@dataclass(frozen=True)
class Layout:
    """How a tensor lies in its storage."""

    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(tensor: Any) -> "Layout":
        place = tensor.shape, tensor.stride(), tensor.storage_offset()
        return Layout(tensor.dtype, *place, tensor.is_conj(), tensor.is_neg())

    def over(self, address: int, size: int) -> Any:
        """Return such a CPU tensor over some memory. It does not keep that memory alive."""
        cpu = torch.device("cpu")
        storage = torch._C._construct_storage_from_data_pointer(address, cpu, size)
        tensor = torch.empty(0, dtype=self.dtype, device=cpu)
        tensor.set_(storage, self.offset, self.shape, self.strides)
        tensor = tensor.conj() if self.is_conj else tensor
        return tensor._neg_view() if self.is_neg else tensor


def cpu_view(tensor: Any) -> Any:
    """Return a CPU tensor over a CUDA tensor's memory. It does not keep that tensor alive."""
    storage = tensor.untyped_storage()
    return Layout.of(tensor).over(storage.data_ptr(), storage.nbytes())


def readable(value: Any) -> Any:
    return cpu_view(value) if is_on_gpu(value) else value


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Keep the modes, the autocast and the autograd of a user's code away from ops on the CPU."""
    with (
        torch.utils._python_dispatch._disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield


def _to_gpu(tensor: Any) -> Any:
    """Return a CUDA tensor with a CPU tensor's values, and its order in memory."""
    made = torch.empty_like(tensor, device="cuda")
    cpu_view(made).copy_(tensor)
    return made


def gpu_tensors(args: Any, kwargs: dict[str, Any]) -> list[Any]:
    return list(filter(is_on_gpu, leaves((args, kwargs))))


def leaves(value: Any) -> list[Any]:
    """Return what nested arguments hold. It is several times as quick as torch's `tree_flatten`."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


def launches_kernel(op: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    return _computes(op) and bool(gpu_tensors(args, kwargs) or _asks_for_gpu(kwargs))


@cache
def _computes(op: Any) -> bool:
    if getattr(op, "namespace", None) not in NAMESPACES:
        return False
    return not (op.is_view or torch.Tag.inplace_view in op.tags or name_of(op) in _NO_KERNEL)


@cache
def is_composite(op: Any) -> bool:
    """Whether an op does nothing but call others."""
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    with contextlib.suppress(RuntimeError):  # the dispatcher does not know all of TorchScript's
        return has_kernel("CompositeImplicitAutograd") and not has_kernel("CUDA")
    return False


def with_tensors(op: Any, args: Any) -> Any:
    """Return TorchScript's constants as tensors again. A dispatch mode gets them as numbers."""
    if not args or type(args[0]) not in (int, float) or any(map(torch.is_tensor, args)):
        return args
    takes_tensor = (str(each.type) == "Tensor" for each in op._schema.arguments)
    return [
        torch.tensor(each, dtype=torch.double if type(each) is float else None, device="cpu")
        if is_tensor
        else each
        for each, is_tensor in zip(args, takes_tensor, strict=False)
    ]


def mutated(op: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """Return the arguments that an op changes."""
    return [args[i] if i < len(args) else kwargs.get(name) for i, name in _written_parameters(op)]


@cache
def _written_parameters(op: Any) -> list[tuple[int, str]]:
    unmarked = ("running_mean", "running_var") if "batch_norm" in name_of(op) else ()
    return [
        (position, each.name)
        for position, each in enumerate(op._schema.arguments)
        if (each.alias_info and each.alias_info.is_write) or each.name in unmarked
    ]


def work(op: Any, args: Any, kwargs: dict[str, Any], results: Any) -> int:
    """Return an op's work, as `budget` counts it."""
    operands, made = gpu_tensors(args, kwargs), gpu_tensors(results, {})
    terms = 0
    if name_of(op).startswith("convolution"):
        terms = prod(operands[2 if "backward" in name_of(op) else 1].shape[1:])
    elif name_of(op) in _PRODUCTS or "attention" in name_of(op):
        terms = max(operands[-1].shape[-2:], default=1)
    products = terms * made[0].numel() // budget.PRODUCTS_PER_UNIT if terms else 0
    return int(max(each.numel() for each in (*operands, *made)) + products)


def why_refused(name: str, error: Exception) -> str:
    cause = str(error).partition("\n")[0].partition(". ")[0]
    return f"the CPU cannot run ATen's {name.partition('.')[0]} ({cause})"


def next_seed(op: Any, kwargs: dict[str, Any]) -> int:
    """Return a random op's seed, from the state of CUDA's generator, and advance that."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return 0
    torch.cuda.init()
    generator = kwargs.get("generator") or torch.cuda.default_generators[0]
    if generator.device.type != "cuda":  # the op will refuse it
        return 0
    offset = generator.get_offset()
    generator.set_offset(offset + _PHILOX_STEP)
    return hash((generator.initial_seed(), offset))


def fill(op: Any, args: Any, kwargs: dict[str, Any], results: Any, seed: int) -> list[int]:
    """Compute an op into the results that its CUDA version has laid out. All are CPU tensors.

    It returns the positions of the results that the CPU's version does not give.
    """
    if name_of(op) == "_to_copy":
        _copy(torch.ops.aten.copy_.default, results, args[0])
        return []
    computed, missing = leaves(_compute(op, args, kwargs, seed)), []
    for position, (result, values) in enumerate(zip(leaves(results), computed, strict=False)):
        if not (torch.is_tensor(result) and result.numel()):
            continue
        if not torch.is_tensor(values) or values.numel() != result.numel():
            missing.append(position)
        elif result.data_ptr() != values.data_ptr():
            result.copy_(values.reshape(result.shape))
    return missing


def run(op: Any, args: Any, kwargs: dict[str, Any], seed: int) -> Any:
    """Return what the op would on a GPU."""
    given = gpu_tensors(args, kwargs)
    is_to_gpu = _asks_for_gpu(kwargs) if kwargs.get("device") else bool(given)
    if name_of(op) == "_to_copy":  # without a copy on the CPU in between
        made = torch.empty_like(args[0], **{k: v for k, v in kwargs.items() if k != "non_blocking"})
        return run(torch.ops.aten.copy_.default, (made, args[0]), {}, seed)
    _resize_outputs(op, args, kwargs)
    originals: dict[int, Any] = {}

    def to_cpu(value: Any) -> Any:
        twin = readable(value)
        originals[id(twin)] = value
        return twin

    def back(result: Any) -> Any:
        if not isinstance(result, torch.Tensor):
            return result
        if id(result) in originals:
            return originals[id(result)]
        return _to_gpu(result) if is_to_gpu else result

    cpu_args, cpu_kwargs = tree_map(to_cpu, (args, kwargs))
    return tree_map(back, _compute(op, cpu_args, cpu_kwargs, seed))


def _compute(op: Any, args: Any, kwargs: dict[str, Any], seed: int) -> Any:
    for_cpu = {"device": torch.device("cpu"), "generator": None}
    kwargs = {name: for_cpu.get(name, each) for name, each in kwargs.items()}
    function = partial(_LIKE_CUDA[name_of(op)], op) if name_of(op) in _LIKE_CUDA else op
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return function(*args, **kwargs)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return function(*args, **kwargs)


def _asks_for_gpu(kwargs: dict[str, Any]) -> bool:
    return bool(kwargs.get("device") and kwargs["device"].type == "cuda")


def _resize_outputs(op: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Give an empty `out=` its shape now, as its view on the CPU cannot grow."""
    names = [each.name for each in op._schema.arguments if each.is_out]
    if not any(is_on_gpu(kwargs[name]) and not kwargs[name].numel() for name in names):
        return

    def to_meta(value: Any) -> Any:
        return torch.empty_like(value, device="meta") if is_on_gpu(value) else value

    meta_args, meta_kwargs = tree_map(to_meta, (args, kwargs))
    op(*meta_args, **meta_kwargs)
    for name in names:
        kwargs[name].resize_(meta_kwargs[name].shape)


def to_integer(tensor: Any, dtype: Any) -> Any:
    """Convert floats to 32- or 64-bit integers as PTX does, which saturates. A CPU does not."""
    limits = torch.iinfo(dtype)
    of_nan = limits.min if dtype == torch.int64 or tensor.dtype == torch.double else 0
    tensor = tensor if tensor.element_size() >= 4 else tensor.float()
    converted = tensor.to(dtype)
    converted.masked_fill_(tensor >= -float(limits.min), limits.max)
    converted.masked_fill_(tensor <= float(limits.min), limits.min)
    return converted.masked_fill_(tensor.isnan(), of_nan)


def saturates(tensor: Any, dtype: Any) -> bool:
    return tensor.is_cpu and tensor.is_floating_point() and dtype in (torch.int32, torch.int64)


def _copy(op: Any, to: Any, source: Any, *rest: Any) -> Any:
    return op(to, to_integer(source, to.dtype) if saturates(source, to.dtype) else source, *rest)


def _in_float(op: Any, *args: Any, narrowed: int | None = None, **kwargs: Any) -> Any:
    """Compute on 16-bit tensors in float. Only the first `narrowed` results get 16 bits again."""
    dtype = args[0].dtype
    if dtype not in _NARROW or op._schema.is_mutable:
        return op(*args, **kwargs)

    def cast(to: Any, value: Any) -> Any:
        return value.to(to) if isinstance(value, torch.Tensor) else value

    results = op(*tree_map(partial(cast, torch.float), args), **kwargs)
    if narrowed is None:
        return tree_map(partial(cast, dtype), results)
    return *tree_map(partial(cast, dtype), results[:narrowed]), *results[narrowed:]


def _softmax(op: Any, tensor: Any, dim: int, to_float: bool, **kwargs: Any) -> Any:
    return op(tensor.float() if to_float else tensor, dim, False, **kwargs)


def _decomposed(op: Any, *args: Any, **kwargs: Any) -> Any:
    """Compute an op that has no version for the CPU, by torch's own formula for it."""
    return importlib.import_module("torch._decomp").decomposition_table[op](*args, **kwargs)


# The ops whose CPU versions differ from CUDA's, made to give what CUDA's do.
# Each function takes its op, and then the arguments.
_LIKE_CUDA: dict[str, Callable[..., Any]] = {
    "copy_": _copy,
    **dict.fromkeys(_PRODUCTS, _in_float),
    **dict.fromkeys(["native_layer_norm", "_fused_rms_norm"], partial(_in_float, narrowed=1)),
    **dict.fromkeys(["native_layer_norm_backward", "convolution_backward"], _in_float),
    **dict.fromkeys(["cudnn_batch_norm", "cudnn_batch_norm_backward"], _decomposed),
    "_fused_rms_norm_backward": _decomposed,
    "_softmax": _softmax,
    "_log_softmax": _softmax,
}
