"""A GPU's speeds, from its architecture's constants, and the type of an estimate."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

from fusionlab.results.hardware import Hardware
from fusionlab.results.result import Bound, Gpu


@dataclass(frozen=True)
class Architecture:
    """A row of architectures.csv.

    A share is the part of a peak that a good kernel reaches. A spread is the factor by which a
    range goes to either side.
    """

    # From others' microbenchmarks, and NVIDIA's programming guide
    latency_ns: float  # of a load from idle memory
    l2_bytes_per_cycle: float  # for each SM
    float_lanes: float  # for each SM
    double_lanes: float  # for each SM
    attention_slowdown: float  # of PyTorch's flash attention, against the best kernel
    # Fitted by benchmarks/times.py, where there are measurements
    launch_us: float  # of a kernel that loads and stores next to nothing
    memory_share: float
    product_us: float  # the fixed cost
    product_cold_us: float  # what a start with cold caches adds to that
    product_memory_share: float
    tensor_core_share: float
    tensor_core_spread: float
    float_share: float
    float_spread: float
    attention_us: float
    attention_share: float


def _load() -> dict[tuple[int, int], Architecture]:
    found = {}
    for row in csv.DictReader(Path(__file__).with_suffix(".csv").read_text().splitlines()):
        major, minor = map(int, row["capability"].split("."))
        constants = {each.name: float(row[each.name]) for each in fields(Architecture)}
        found[major, minor] = Architecture(**constants)
    return found


ARCHITECTURES = _load()


@dataclass(frozen=True)
class Speeds:
    """What one GPU can do in a µs."""

    hardware: Hardware
    peak_gb_s: float | None
    architecture: Architecture

    def at_peak_us(self, size: float) -> float:
        """Return the time of these bytes at peak bandwidth, or 0 if that is not known."""
        return size / self.peak_gb_s / 1e3 if self.peak_gb_s else 0

    def cycles_us(self, cycles: float) -> float:
        return cycles / self.hardware.sm_mhz

    def l2_us(self, size: float) -> float:
        """Return the time of these bytes at L2's bandwidth."""
        return self.cycles_us(size / self.l2_bytes_per_cycle)

    @property
    def launch_us(self) -> float:
        return self.architecture.launch_us

    @property
    def latency_us(self) -> float:
        return self.architecture.latency_ns / 1e3

    @property
    def l2_bytes_per_cycle(self) -> float:
        return self.hardware.sms * self.architecture.l2_bytes_per_cycle


def speeds_of(gpu: Gpu) -> Speeds:
    hardware = gpu.hardware
    assert hardware  # every target describes it
    return Speeds(hardware, gpu.peak_gb_s, ARCHITECTURES[nearest(hardware.capability)])


def nearest(capability: tuple[int, int]) -> tuple[int, int]:
    """Return the listed capability that stands for this one."""
    major, minor = capability
    return min(ARCHITECTURES, key=lambda each: (abs(each[0] - major), abs(each[1] - minor)))


@dataclass(frozen=True)
class Estimate:
    us: float = 0.0
    low_us: float = 0.0
    high_us: float = 0.0
    bound: Bound | None = None

    def at_least(self, us: float) -> "Estimate":
        return Estimate(max(self.us, us), max(self.low_us, us), max(self.high_us, us), self.bound)


def total(estimates: Iterable[Estimate]) -> Estimate:
    """Add times that follow one another. The longest gives the bound."""
    parts = list(estimates)
    return Estimate(
        sum(each.us for each in parts),
        sum(each.low_us for each in parts),
        sum(each.high_us for each in parts),
        max(parts, key=lambda each: each.us).bound if parts else None,
    )


def greatest(times: dict[Bound, float]) -> Bound:
    return max(times, key=times.__getitem__)
