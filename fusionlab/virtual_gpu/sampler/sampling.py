"""Sampling one launch: choosing blocks, running them, and extrapolating their counts."""

import ctypes
from array import array
from collections.abc import Callable, Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_uint32, c_uint64
from itertools import count, islice, product
from math import ceil, prod

from fusionlab.results.hardware import SECTOR_BYTES, WARP_SIZE, Sample, Work
from fusionlab.virtual_gpu.executor.runtime import Shape
from fusionlab.virtual_gpu.ptx import parser
from fusionlab.virtual_gpu.ptx.parser import Unsupported
from fusionlab.virtual_gpu.sampler.assembly import Bytecode, assemble
from fusionlab.virtual_gpu.sampler.steps import SPACE_SHIFT, TENSORS, THREAD_REGISTERS

_ALIGNMENT = 256
_SMALL_POOL_BYTES = 2 << 20  # the blocks in which torch keeps tensors of up to 1 MB
_MIN_BLOCKS, _MAX_BLOCKS = 4, 64
# Effort is in steps of a warp, at about 0.1 µs each. It is no clock, so samples never vary.
_ENOUGH_FOR_BLOCK, _ENOUGH, _LIMIT = 40_000, 60_000, 1_000_000
# Multiples of these fall evenly along each axis, and in step with no period of a kernel's.
_STRIDES = ((5**0.5 - 1) / 2, 2**0.5 - 1, 3**0.5 - 1)
_SUMS = ("instructions", "slots", "special", "double", "single", "sectors", "l2_sectors")
_PATH = ("path_slots", "round_trips", "barriers", "fences", "trips_after_fence")


class _SampledKernel(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("steps", "statics")),
        ("touched", POINTER(c_uint64 * 2)),
        ("is_large", c_char_p),
        *((name, c_uint32) for name in ("step_count", "registers", "static_bytes", "local_bytes")),
        ("tensors", c_uint32),
        ("block", c_uint32 * 3),
    )


class _Counts(ctypes.Structure):
    _fields_ = tuple((name, c_uint64) for name in ("warps", "effort", "last_step", *_SUMS, *_PATH))


def sample(
    library: ctypes.CDLL,
    text: str,
    shape: Shape,
    argument_at: Callable[[int], int],
    allocation_bytes: Callable[[int], int],
    max_blocks: int | None = None,
    first_block: int = 0,
) -> Sample:
    """Count what a launch does, or raise Unsupported. `max_blocks` lifts the usual budget.

    `allocation_bytes` gives the size of the allocation that an address is in, or else 0. With
    `first_block`, the shape's grid is a part of a longer one, and starts there.
    """
    bytecode = assemble(text)
    statics, is_large = _with_arguments(bytecode, argument_at, allocation_bytes)
    touched = (c_uint64 * 2 * len(is_large))()
    sizes = (bytecode.step_count, len(bytecode.registers), len(statics), bytecode.local_bytes)
    block = (c_uint32 * 3)(*shape.block)
    kernel = _SampledKernel(bytecode.code, statics, touched, is_large, *sizes, len(touched), block)
    initial, specials = _initial_values(bytecode)
    budget = c_uint64(2**62 if max_blocks else _ENOUGH_FOR_BLOCK), c_uint64(_LIMIT)
    library.sampler_run_block.restype = ctypes.c_bool
    library.sampler_clear_cache()
    counted: list[_Counts] = []
    effort = 0
    for x, *others in _blocks(shape.grid, max_blocks or _MAX_BLOCKS):
        if effort > _ENOUGH and len(counted) >= _MIN_BLOCKS and not max_blocks:
            break
        values, counts = _special_values(shape, (first_block + x, *others)), _Counts()
        for name, number in specials.items():
            if name not in values:
                raise Unsupported(f"the operand {name}")
            initial[number] = values[name]
        registers = ctypes.c_void_p(initial.buffer_info()[0])
        if not library.sampler_run_block(byref(kernel), registers, *budget, byref(counts)):
            opcode = bytecode.unknown.get(counts.last_step)
            raise Unsupported(f"the instruction {opcode}" if opcode else "loops as long as these")
        counted.append(counts)
        effort += counts.effort
    spreads = (
        round(sectors * SECTOR_BYTES / used, 3) if used else None
        for sectors, used in touched[: len(bytecode.parameters)]
    )
    return Sample(*_extrapolated(counted, shape, bytecode), tuple(spreads))


def _with_arguments(
    bytecode: Bytecode, argument_at: Callable[[int], int], allocation_bytes: Callable[[int], int]
) -> tuple[bytes, bytes]:
    """Return the statics with the arguments, and for each tensor whether it is large.

    A tensor's pointer becomes one that names it. A pointer at the start of a parameter has that
    parameter's number. Those further in, as in a merged kernel's one parameter, follow.
    """
    statics, is_large = bytearray(bytecode.statics), bytearray(len(bytecode.parameters))
    for index, (start, size) in enumerate(bytecode.parameters):
        statics[start : start + size] = ctypes.string_at(argument_at(index), size)
        for offset in range(start, start + size - 7, 8):
            address = int.from_bytes(statics[offset : offset + 8], "little")
            if allocated := allocation_bytes(address):
                tensor = index if offset == start else len(is_large)
                is_large[tensor : tensor + 1] = [allocated > _SMALL_POOL_BYTES]
                middle = (2 * (TENSORS + tensor) + 1) << (SPACE_SHIFT - 1)  # an index may be < 0
                statics[offset : offset + 8] = (middle + address % _ALIGNMENT).to_bytes(8, "little")
    return bytes(statics), bytes(is_large)


def _initial_values(bytecode: Bytecode) -> tuple["array[int]", dict[str, int]]:
    """Return what each register starts with, and the numbers of the launch's special ones."""
    initial = array(
        "Q",
        ((parser.number(r) or 0) % 2**64 if isinstance(r, str) else 0 for r in bytecode.registers),
    )
    specials = {
        name: number
        for number, name in enumerate(bytecode.registers)
        if isinstance(name, str) and name.startswith(("%", "WARP")) and name not in THREAD_REGISTERS
    }
    return initial, specials


def _special_values(shape: Shape, block: Sequence[int]) -> dict[str, int]:
    values = {"WARP_SZ": WARP_SIZE, "%cluster_nctarank": prod(shape.cluster)}
    rank = 0
    for axis, name in reversed(list(enumerate("xyz"))):
        cluster, within = divmod(block[axis], shape.cluster[axis])
        rank = rank * shape.cluster[axis] + within
        values |= {
            f"%ntid.{name}": shape.block[axis],
            f"%ctaid.{name}": block[axis],
            f"%nctaid.{name}": shape.grid[axis],
            f"%cluster_ctaid.{name}": within,
            f"%cluster_nctaid.{name}": shape.cluster[axis],
            f"%clusterid.{name}": cluster,
            f"%nclusterid.{name}": shape.grid[axis] // shape.cluster[axis],
        }
    return values | {"%cluster_ctarank": rank}


def _blocks(grid: tuple[int, ...], most: int) -> Iterator[tuple[int, ...]]:
    """Yield the last block, which ends a grid reduction, and then others from all over the grid."""
    last = tuple(size - 1 for size in grid)
    yield last
    if prod(grid) <= most:
        others = list(product(*map(range, grid)))[:-1]
        order = sorted(range(len(others)), key=lambda index: index * _STRIDES[0] % 1)
        yield from (others[index] for index in order)
        return
    axes = list(zip(_STRIDES, grid, strict=True))
    spread = (tuple(int((0.5 + turn * step) % 1 * size) for step, size in axes) for turn in count())
    yield from islice((block for block in spread if block != last), most - 1)


def _extrapolated(counted: list[_Counts], shape: Shape, bytecode: Bytecode) -> tuple[int, Work]:
    """Return the whole grid's instructions and work. The last block stands only for itself."""
    blocks, warps = prod(shape.grid), ceil(prod(shape.block) / WARP_SIZE)
    weights = [1, *[(blocks - 1) / max(len(counted) - 1, 1)] * (len(counted) - 1)]
    weighted = list(zip(weights, counted, strict=True))
    total = {
        name: round(sum(w * getattr(each, name) * warps / each.warps for w, each in weighted))
        for name in _SUMS
    }
    mean = {name: sum(w * getattr(each, name) for w, each in weighted) / blocks for name in _PATH}
    return total["instructions"], Work(
        slots=total["slots"],
        special_slots=total["special"],
        double_slots=total["double"],
        float_slots=total["single"],
        sectors=total["sectors"],
        l2_sectors=total["l2_sectors"],
        passes=round(total["slots"] / max(bytecode.slots, 1) / blocks / warps, 3),
        resident_blocks=shape.resident_blocks,
        warp_slots=round(mean["path_slots"]),
        round_trips=round(mean["round_trips"], 2),
        barriers=round(mean["barriers"], 2),
        grid_syncs=max(each.fences for each in counted),
        final_trips=max((each.trips_after_fence for each in counted if each.fences), default=0),
    )
