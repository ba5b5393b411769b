"""How many of a kernel's blocks an SM holds at once, by the rules of NVIDIA's calculator."""

from math import prod

from fusionlab.results.hardware import WARP_SIZE, Hardware, Limits
from fusionlab.results.result import Launch

REGISTER_STEP = 8  # a thread gets its registers in such steps
MAX_REGISTERS = 255
_PARTITIONS, _REGISTERS_PER_PARTITION = 4, 16384  # of an SM. A warp lives in one
_SHARED_STEP = 128


def divided_up(number: int, divisor: int) -> int:
    return -(-number // divisor)


def rounded_up(number: int, step: int) -> int:
    return divided_up(number, step) * step


def blocks_per_sm(threads: int, registers: int, shared_bytes: int, gpu: Hardware) -> int:
    limits = _limits(gpu)
    if shared_bytes > limits.shared_optin:
        return 0
    warps = divided_up(threads, WARP_SIZE)
    per_warp = rounded_up(max(registers, 1), REGISTER_STEP) * WARP_SIZE
    reserved = limits.shared_per_sm - limits.shared_optin
    return min(
        limits.blocks_per_sm,
        limits.threads_per_sm // WARP_SIZE // warps,
        _REGISTERS_PER_PARTITION // per_warp * _PARTITIONS // warps,
        limits.shared_per_sm // max(rounded_up(shared_bytes + reserved, _SHARED_STEP), 1),
    )


def blocks_of(launch: Launch, gpu: Hardware) -> int:
    """Return the blocks of a generated kernel that an SM holds."""
    threads = prod(launch.block or ())
    return blocks_per_sm(threads, launch.registers or 0, launch.shared_bytes or 0, gpu)


def share(blocks: int, threads: int, gpu: Hardware) -> float:
    """Return the share of an SM's warps that so many blocks fill."""
    return blocks * rounded_up(threads, WARP_SIZE) / _limits(gpu).threads_per_sm


def _limits(gpu: Hardware) -> Limits:
    assert gpu.limits  # only saved results lack them, and those are not analysed again
    return gpu.limits


def most_registers(threads: int) -> int:
    """Return the most registers that each thread of one block can have."""
    warps = divided_up(threads, WARP_SIZE * _PARTITIONS)
    each = _REGISTERS_PER_PARTITION // warps // WARP_SIZE
    return min(each // REGISTER_STEP * REGISTER_STEP, MAX_REGISTERS)
