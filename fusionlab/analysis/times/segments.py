"""Estimating a segment, and an op that torch runs, from their launches."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from fusionlab.analysis.times import kernels, l2, peaks, products
from fusionlab.analysis.times.architectures import Estimate, Speeds, total
from fusionlab.ir import dtypes
from fusionlab.ir.ops import GATHERS, PRODUCTS, REDUCTIONS, VIEWS
from fusionlab.ir.program import Program
from fusionlab.results.answers import BaselineOp
from fusionlab.results.hardware import Attention, Product, count_threads, scattered_bytes
from fusionlab.results.result import Launch, Segment, count_library_calls

_ARITHMETIC_SCHEDULERS = {"matmul", "cutlass"}
_ELEMENTS_PER_THREAD = 4  # of ATen's kernels, give or take a factor of two
_ROUGH = 2.0  # how much wider the range is for ATen's sorts, scans and scatters
_SORTS, _SORTED_BYTES_PER_THREAD = {"argsort", "sort", "topk"}, 512
_ONE_PASS = {*VIEWS, *GATHERS, "cat", "pad", "embedding_fwd", "index_select"}


def is_library(segment: Segment) -> bool:
    """Whether its work is a matrix product or attention, with which nothing is fused."""
    if segment.scheduler in _ARITHMETIC_SCHEDULERS:
        return True
    by_aten = bool(segment.launches) and not segment.is_generated
    named = by_aten and any(op.op in PRODUCTS for op in segment.ops)
    return named or any(launch.origin == "library" for launch in segment.launches)


def of_segment(segment: Segment, program: Program | None, speeds: Speeds) -> Estimate | None:
    """Estimate a segment. None if it is a product whose shape or peak is not known."""
    found = _of_launches(segment, program, speeds)
    if not (found and segment.launches):
        return found
    works = [x.work for each in segment.members or [segment] for x in each.launches if x.work]
    least = peaks.memory_us(segment.bytes, speeds), peaks.instructions_us(works, speeds)
    return found.at_least(max(least))


def of_baseline(
    ops: Sequence[BaselineOp], program: Program | None, speeds: Speeds
) -> list[Estimate | None]:
    """Estimate each op that torch runs. None stands for an op whose work is not known."""
    estimates = []
    for op, in_l2 in zip(ops, l2.shares_of_ops(ops, program, speeds), strict=True):
        found = _of_op(op, program, speeds, in_l2)
        estimates.append(found and found.at_least(peaks.memory_us(op.bytes, speeds)))
    return estimates


def _of_launches(segment: Segment, program: Program | None, speeds: Speeds) -> Estimate | None:
    if is_library(segment):
        return _library(segment, program, speeds)
    if not segment.is_generated:
        return _by_aten(segment, speeds)
    members = [kernels.as_member(each, each.launches[0], speeds) for each in segment.members]
    return total(
        (kernels.merged(members, speeds) if members else kernels.generated(segment, launch, speeds))
        if launch.origin == "generated"
        else kernels.from_bytes(0, "pointwise", speeds)
        for launch in segment.launches
    )


def _of_op(
    op: BaselineOp, program: Program | None, speeds: Speeds, in_l2: float
) -> Estimate | None:
    """Estimate an op that torch runs. A kernel beside a product copies one of its tensors."""
    if op.name not in PRODUCTS and op.shape is None:
        if op.library_calls or not op.bytes:
            return None
        if op.scheduler:
            return _spread_evenly(op.scheduler, op.bytes, 0, op.kernels, speeds, in_l2)
        return _aten_kernels({op.name}, op.bytes, op.threads or [0] * op.kernels, speeds, in_l2)
    match op.shape or _shape(op.index, program):
        case Attention() as shape if not op.library_calls:
            return products.attention(shape, speeds)
        case Product() as shape:
            copy = kernels.from_bytes(op.bytes * 2 / 3, "pointwise", speeds)
            return _all_known([products.product(shape, speeds, op.bytes), *[copy] * op.kernels])
    return None


def operand_copy_bytes(segment: Segment) -> list[int]:
    """Return the size of each copy with which ATen lays out a product's operands for cuBLAS."""
    if not any(op.op in ("matmul", "linear") for op in segment.ops) or not segment.outputs:
        return []
    product = segment.outputs[0]
    bytes_per_thread = max(8, dtypes.bits(product.dtype) // 4)  # 4 elements of 16 bits, or 2 wider
    sizes = []
    has_bias = len(segment.inputs) > 2
    for launch in segment.launches:
        if launch.name.partition("<")[0] == "elementwise_kernel" and launch.grid and launch.block:
            bytes_per_block = prod(launch.block) * bytes_per_thread
            copied = prod(launch.grid) * bytes_per_block
            if has_bias and 0 <= copied - product.bytes < bytes_per_block:
                has_bias = False  # this launch only writes the bias into the product
            else:
                sizes.append(copied)
    return sizes


def _by_aten(segment: Segment, speeds: Speeds) -> Estimate:
    names = {op.op for op in segment.ops}
    threads = [count_threads(each.grid, each.block) for each in segment.launches]
    size = segment.bytes + (_unused_bytes_of_gather(segment) if names & GATHERS else 0)
    found = _aten_kernels(names, size, threads, speeds, l2.share_of_segment(segment, speeds))
    return found if names <= _ONE_PASS else replace(found, high_us=found.high_us * _ROUGH)


def _aten_kernels(
    ops: set[str], size: int, threads: Sequence[int], speeds: Speeds, in_l2: float
) -> Estimate:
    """Spread some ops' bytes over ATen's kernels. A sort passes over them in each large one."""
    scheduler = "reduction" if ops & REDUCTIONS else "pointwise"
    if not ops & _SORTS:
        return _spread_evenly(scheduler, size, sum(threads), len(threads), speeds, in_l2)
    return total(
        _spread_evenly(scheduler, min(size, each * _SORTED_BYTES_PER_THREAD), each, 1, speeds)
        for each in threads
    )


def _spread_evenly(
    scheduler: str, size: int, threads: int, count: int, speeds: Speeds, in_l2: float = 0
) -> Estimate:
    """Estimate `count` kernels that are not nvFuser's, which share the bytes and the threads."""
    return total(
        kernels.from_bytes(size / count, scheduler, speeds, threads / count, in_l2)
        for _ in range(count)
    )


def _unused_bytes_of_gather(segment: Segment) -> int:
    """Return what whole sectors add to the elements that are picked from the larger inputs."""
    return sum(
        scattered_bytes(each.bytes, dtypes.bits(each.dtype) // 8, each.base_bytes) - each.bytes
        for each in segment.inputs
    )


def _library(segment: Segment, program: Program | None, speeds: Speeds) -> Estimate | None:
    found = [_shape(op.index, program) for op in segment.ops if op.op in PRODUCTS]
    calls = count_library_calls(segment.launches)
    match found:
        case [Attention() as shape]:
            return _unfused(shape, segment, speeds) if calls else products.attention(shape, speeds)
        case [Product() as shape] if not segment.is_generated:
            call = products.product(shape, speeds, segment.bytes)
            return _all_known([call, *_beside_product(segment, speeds)])
    return _all_known(
        products.product(replace(each, is_rough=True), speeds, segment.bytes // len(found))
        if isinstance(each, Product)
        else None
        for each in found or [None]
    )


def _beside_product(segment: Segment, speeds: Speeds) -> list[Estimate]:
    """Estimate a product's other launches: copies of operands, a bias, and further calls."""
    moved = [2 * size for size in operand_copy_bytes(segment)]
    others = [0] * (len(segment.launches) - 1 - len(moved))
    if others and segment.outputs and any(op.op == "linear" for op in segment.ops):
        others[0] = segment.outputs[0].bytes
    return [kernels.from_bytes(size, "pointwise", speeds) for size in (*moved, *others)]


def _unfused(shape: Attention, segment: Segment, speeds: Speeds) -> Estimate | None:
    """Estimate attention that ATen spells out in float, as it does where there is a mask."""
    sizes = shape.queries, shape.keys, shape.head_size
    scores = shape.heads * shape.queries * shape.keys

    def of_launch(launch: Launch) -> Estimate | None:
        if launch.origin == "library":
            return products.product(Product("float", shape.heads, *sizes), speeds)
        floats = min(scores, count_threads(launch.grid, launch.block) * _ELEMENTS_PER_THREAD)
        return kernels.from_bytes(2 * 4 * floats, "pointwise", speeds)

    found = _all_known(map(of_launch, segment.launches))
    spread = products.ROUGH_SPREAD
    return found and replace(found, low_us=found.us / spread, high_us=found.us * spread)


def _shape(index: int | None, program: Program | None) -> Product | Attention | None:
    return products.of_op(program.ops[index], program) if program and index is not None else None


def _all_known(estimates: Iterable[Estimate | None]) -> Estimate | None:
    parts = list(estimates)
    return None if None in parts else total(filter(None, parts))
