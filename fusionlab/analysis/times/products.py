"""Estimating matrix products and attention, from their shapes and the GPU's peak arithmetic."""

from collections import defaultdict
from dataclasses import replace
from math import ceil, prod

from fusionlab.analysis.times import peaks
from fusionlab.analysis.times.architectures import Estimate, Speeds, greatest
from fusionlab.ir import dtypes
from fusionlab.ir.program import Op, Program, Ref, ScalarInput
from fusionlab.results.hardware import Attention, Product
from fusionlab.results.result import Bound

_TILES = [(64, 64), (64, 128), (128, 64), (128, 128), (128, 256), (256, 128)]
_SPLITS = [2**power for power in range(9)]  # of a long k, among SMs that would be idle
_LEAST_SPLIT_K, _LONGEST_SCORED_K = 256, 65536
_ALIGNED_BYTES = 16  # of a row, which the best kernels for tensor cores need
# These two were chosen on traces of models on an H100.
_UNALIGNED_SLOWDOWN, _COLD_SPREAD = 2.5, 1.4
_ATTENTION_TILE = 128  # of queries, and of keys
_BACKWARD = 2.5  # five products for the forward's two
_ATTENTION_RANGE = (0.5, 1.7)  # times the best kernel's estimate, and times PyTorch's
ROUGH_SPREAD = 2.5
_SCORED_DTYPES = ("half", "bfloat16", "float")
_PACKED = {"float4_e2m1fn_x2": "float4_e2m1fn"}  # two numbers in each element
Shape = tuple[int, ...]


def product(shape: Product, speeds: Speeds, moved: int | None = None) -> Estimate | None:
    """Estimate a product that starts with cold caches. Its range reaches down to a repeated one.

    `moved` is the bytes of its tensors, in which an operand that the batch shares counts once.
    None if the peak is not known.
    """
    if (warm := repeated_product(shape, speeds, moved)) is None:
        return None
    architecture = speeds.architecture
    us = warm.us + architecture.product_cold_us
    is_fixed = 2 * (architecture.product_us + architecture.product_cold_us) > us
    high = us * max(warm.high_us / warm.us, _COLD_SPREAD)
    return Estimate(us, warm.low_us, high, "launch" if is_fixed else warm.bound)


def repeated_product(shape: Product, speeds: Speeds, moved: int | None = None) -> Estimate | None:
    """Estimate a product that is run again and again, by whole waves of its best tile."""
    architecture = speeds.architecture
    if (peak := peaks.flops_per_us(shape.dtype, speeds)) is None:
        return None
    share, spread = architecture.tensor_core_share, architecture.tensor_core_spread
    if not _uses_tensor_cores(shape):
        share, spread = architecture.float_share, architecture.float_spread
    if shape.is_rough or shape.dtype not in _SCORED_DTYPES or shape.k > _LONGEST_SCORED_K:
        spread = ROUGH_SPREAD
    memory = _product_memory_us(shape, moved, speeds)

    def best(slowdown: float) -> tuple[float, Bound]:
        return min(
            _overlapped(
                kernels * architecture.product_us,
                slowdown * flops / (peak * share),
                slowdown * memory,
            )
            for kernels, flops in _padded_flops(shape, speeds.hardware.sms).items()
        )

    us, bound = best(1)
    low, high = us / spread, us * spread
    if not _is_aligned(shape):  # another layout of the operands may align them
        us, bound = best(_UNALIGNED_SLOWDOWN)
        high = us * ROUGH_SPREAD
    arithmetic = 2 * shape.batch * shape.m * shape.n * shape.k / peak
    least = max(arithmetic, peaks.memory_us(moved or _product_bytes(shape), speeds))
    return Estimate(us, low, high, bound).at_least(least)


def _uses_tensor_cores(shape: Product) -> bool:
    return dtypes.bits(shape.dtype) <= 16


def _is_aligned(shape: Product) -> bool:
    """Whether it can have the best kernels. Those for floats and for vectors need no alignment."""
    if not _uses_tensor_cores(shape) or 1 in (shape.m, shape.n, shape.k):
        return True
    rows = (size * dtypes.bits(shape.dtype) // 8 for size in (shape.n, shape.k))
    return all(row % _ALIGNED_BYTES == 0 for row in rows)


def _padded_flops(shape: Product, sms: int) -> dict[int, float]:
    """Return the arithmetic of whole waves of the best tile, by the number of kernels.

    A k that is split needs a second kernel, which adds up the parts.
    """
    tiles = _TILES
    if not _uses_tensor_cores(shape) or shape.m == shape.n == 1:  # these have thin kernels
        tiles = [(min(m, max(shape.m, 1)), min(n, max(shape.n, 1))) for m, n in _TILES]
    splits = [each for each in _SPLITS if each == 1 or shape.k / each >= _LEAST_SPLIT_K]
    options = defaultdict(list)
    for m, n in tiles:
        blocks = shape.batch * ceil(shape.m / m) * ceil(shape.n / n)
        for split in splits if blocks < sms else [1]:
            waves = ceil(blocks * split / sms)
            options[min(split, 2)].append(2 * waves * sms * m * n * shape.k / split)
    return {kernels: min(flops) for kernels, flops in options.items()}


def _product_bytes(shape: Product) -> float:
    elements = shape.batch * (shape.m * shape.k + shape.k * shape.n + shape.m * shape.n)
    return _bytes(elements, shape.dtype)


def _product_memory_us(shape: Product, moved: int | None, speeds: Speeds) -> float:
    """Return the memory time. A batch reads a shared operand again, from L2 if it fits there."""
    size = _product_bytes(shape)
    if (
        moved
        and shape.batch > 1
        and 0 < (size - moved) / (shape.batch - 1) <= speeds.hardware.l2_bytes
    ):
        return max(_memory_us(moved, speeds), speeds.l2_us(size))
    return _memory_us(max(size, moved or 0), speeds)


def attention(shape: Attention, speeds: Speeds) -> Estimate | None:
    """Estimate PyTorch's flash attention. The range starts below the best kernels."""
    best = best_attention(shape, speeds)
    usual = best_attention(shape, speeds, speeds.architecture.attention_slowdown)
    if best is None or usual is None:
        return None
    low, high = _ATTENTION_RANGE
    return Estimate(usual.us, max(best.us * low, best.low_us), usual.us * high, usual.bound)


def best_attention(shape: Attention, speeds: Speeds, slowdown: float = 1.0) -> Estimate | None:
    """Estimate the best kernel. Its range is only the least time that the peaks allow.

    An SM takes a tile of queries through the keys. For few queries, the SMs share out the keys.
    """
    architecture, sms = speeds.architecture, speeds.hardware.sms
    if (peak := peaks.flops_per_us(shape.dtype, speeds)) is None:
        return None
    rows, columns = (ceil(each / _ATTENTION_TILE) for each in (shape.queries, shape.keys))
    skipped = min(rows, columns) * (min(rows, columns) - 1) / 2 if shape.is_causal else 0
    tiles = max(shape.heads * (rows * columns - skipped), min(rows, columns) * sms)
    height = _ATTENTION_TILE // 2 if shape.queries <= _ATTENTION_TILE // 2 else _ATTENTION_TILE
    flops = 4 * tiles * height * _ATTENTION_TILE * shape.head_size
    elements = 2 * (shape.heads * shape.queries + shape.key_heads * shape.keys) * shape.head_size
    factor = _BACKWARD if shape.is_backward else 1
    us, bound = _overlapped(
        architecture.attention_us,
        factor * slowdown * flops / (peak * architecture.attention_share),
        factor * _memory_us(_bytes(elements, shape.dtype), speeds),
    )
    side = min(shape.queries, shape.keys)
    scores = shape.queries * shape.keys - (side * (side - 1) / 2 if shape.is_causal else 0)
    arithmetic = factor * 4 * shape.heads * scores * shape.head_size / peak
    least = max(arithmetic, peaks.memory_us(_bytes(elements, shape.dtype), speeds))
    return Estimate(us, 0, us, bound).at_least(least)


def _overlapped(fixed_us: float, arithmetic_us: float, memory_us: float) -> tuple[float, Bound]:
    """Combine the times by their cubes: the longer one hides most of the other, but not all."""
    bound = greatest({"launch": fixed_us, "arithmetic": arithmetic_us, "memory": memory_us})
    return fixed_us + (arithmetic_us**3 + memory_us**3) ** (1 / 3), bound


def _bytes(elements: int, dtype: str) -> float:
    return elements * dtypes.bits(dtype) / 8


def _memory_us(size: float, speeds: Speeds) -> float:
    return speeds.at_peak_us(size) / speeds.architecture.product_memory_share


def of_op(op: Op, program: Program) -> Product | Attention | None:
    """Return what an op of `ops.PRODUCTS` computes, or None if its operands are not known."""
    is_attention = op.name.startswith("sdpfa")
    operands = [op.arguments.get(name) for name in ("query", "key")]
    if not is_attention:
        operands = [Ref(value) for value in op.operands[:2]]
    values = [program.values[each.id] for each in operands if isinstance(each, Ref)]
    if len(values) < 2 or not (values[0].shape and values[1].shape and values[0].dtype):
        return None
    first, second, dtype = values[0].shape, values[1].shape, values[0].dtype
    if is_attention:
        is_causal = _is_true(op.arguments.get("is_causal"), program)
        return Attention.of(dtype, first, second, is_causal, is_backward=op.name == "sdpfa_bwd")
    if op.name == "linear":
        return Product(dtype, 1, prod(first[:-1]), prod(second[:-1]), first[-1])
    if op.name == "matmul":
        return _matmul(dtype, first, second)
    shape = _grouped(dtype, first, second) if len(second) > 2 else _matmul(dtype, first, second)
    if dtype in _PACKED:
        shape = replace(shape, dtype=_PACKED[dtype], k=2 * shape.k)
    return replace(shape, is_rough=True)


def _matmul(dtype: str, first: Shape, second: Shape) -> Product:
    """ATen folds the first operand's batch into its rows, where the second has none."""
    k = first[-1]
    m, n = first[-2] if len(first) > 1 else 1, second[-1] if len(second) > 1 else 1
    batches = first[:-2], second[:-2]
    if not batches[1]:
        return Product(dtype, 1, m * prod(batches[0]), n, k)
    if not batches[0] and n == 1:
        return Product(dtype, 1, m, prod(batches[1]), k)
    rank = max(map(len, batches))
    padded = [(1,) * (rank - len(each)) + each for each in batches]
    return Product(dtype, prod(b if a == 1 else a for a, b in zip(*padded, strict=True)), m, n, k)


def _grouped(dtype: str, first: Shape, second: Shape) -> Product:
    """Take the groups to be equally large: their offsets are data."""
    groups = max(second[0], 1)
    return Product(dtype, groups, -(-prod(first[:-1]) // groups), second[-1], first[-1])


def _is_true(argument: object, program: Program) -> bool:
    if not isinstance(argument, Ref):
        return bool(argument)
    given = dict(zip(program.input_values, program.inputs, strict=True)).get(argument.id)
    if isinstance(given, ScalarInput):
        return bool(given.value)
    return bool(program.producers()[argument.id].arguments.get("value"))
