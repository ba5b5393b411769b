"""The least times that a GPU's peaks allow. No estimate or range goes below them."""

from collections.abc import Sequence

from fusionlab.analysis.times.architectures import Speeds
from fusionlab.ir import dtypes
from fusionlab.results.hardware import WARP_SIZE, Work

_SLOTS_PER_CYCLE, _SPECIAL_LANES = 4, 16  # of one SM
_FIRST_WITH_BFLOAT16 = (8, 0)


def memory_us(size: float, speeds: Speeds) -> float:
    """Return the least time for these bytes: as many as fit are in L2, and the rest in memory."""
    from_l2 = min(speeds.l2_us(size), speeds.at_peak_us(size))
    return max(from_l2, speeds.at_peak_us(size - speeds.hardware.l2_bytes))


def instructions_us(works: Sequence[Work], speeds: Speeds) -> float:
    """Return the least time for the instructions of one kernel's members."""
    issued = sum(each.slots for each in works) / _SLOTS_PER_CYCLE / speeds.hardware.sms
    return max(speeds.cycles_us(issued), units_us(works, speeds))


def units_us(works: Sequence[Work], speeds: Speeds) -> float:
    """Return the time of the busiest units of all SMs: floats, doubles or special functions."""
    architecture, hardware = speeds.architecture, speeds.hardware

    def us(slots: int, lanes: float, gflops: int | None = None) -> float:
        per_us = lanes * hardware.sms * hardware.sm_mhz
        if gflops:  # a data sheet counts a multiply-add as two, and may assume a slower clock
            per_us = min(per_us, gflops * 1e3 / 2)
        return slots * WARP_SIZE / per_us

    floats, doubles = sum(w.float_slots for w in works), sum(w.double_slots for w in works)
    return max(
        us(floats, architecture.float_lanes, hardware.peaks.float_gflops),
        us(doubles, architecture.double_lanes, hardware.peaks.double_gflops),
        us(sum(each.special_slots for each in works), _SPECIAL_LANES),
    )


def flops_per_us(dtype: str, speeds: Speeds) -> float | None:
    """Return the peak for products of this dtype, or None if that is not known."""
    peaks = speeds.hardware.peaks
    has_bfloat16 = speeds.hardware.capability >= _FIRST_WITH_BFLOAT16
    gflops = {
        "half": peaks.half_gflops,
        "bfloat16": peaks.half_gflops if has_bfloat16 else None,
        "float": peaks.float_gflops,
        "double": peaks.double_gflops,
        **dict.fromkeys(dtypes.SIGNED_FLOAT8, peaks.float8_gflops),
        "float4_e2m1fn": peaks.float4_gflops,
    }.get(dtype)
    return gflops * 1e3 if gflops else None
