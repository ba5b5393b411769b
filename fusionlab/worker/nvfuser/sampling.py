"""What only a virtual GPU is asked of an execution: the host's time, and the kernels' counts."""

import ctypes
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from fusionlab.dumps.capture import Execution
from fusionlab.results.hardware import Sample
from fusionlab.virtual_gpu.executor.runtime import Shape
from fusionlab.virtual_gpu.ptx.parser import Unsupported
from fusionlab.virtual_gpu.sampler.sampling import sample
from fusionlab.worker.gpu import driver
from fusionlab.worker.nvfuser.capture import OutputCapture

# For each merged kernel, the first block and the blocks of each of its members.
Members = Mapping[str, Mapping[str, tuple[int, int]]]

_WARM_UPS = 2
_MIN_SAMPLES, _MAX_SAMPLES = 5, 31
_SAMPLING_SECONDS = 0.02


def once_us(execute: Callable[[], Any]) -> float:
    began = time.perf_counter()
    outputs = execute()
    us = (time.perf_counter() - began) * 1e6
    del outputs  # freeing them is the caller's time
    return us


def samples_us(execute: Callable[[], Any], output: OutputCapture) -> tuple[float, ...]:
    """Time steady executions. There are no samples if this nvFuser's dumps cannot be muted."""
    samples: list[float] = []

    def take_samples() -> None:
        for _ in range(_WARM_UPS):
            execute()
        deadline = time.monotonic() + _SAMPLING_SECONDS
        while len(samples) < (_MAX_SAMPLES if time.monotonic() < deadline else _MIN_SAMPLES):
            samples.append(round(once_us(execute), 1))

    with driver.muting_nvfuser():
        written = output.run(take_samples)
    return tuple(samples) if written == Execution("", "") else ()


def count(
    execute: Callable[[], Any], members: Members | None = None
) -> tuple[dict[str, Sample], set[str]]:
    """Execute once. Return the samples by their kernels' mangled names, and why any lacks one.

    Each member of a merged kernel is sampled by itself, under its own name.
    """
    samples: dict[str, Sample] = {}
    reasons: set[str] = set()

    def on_sample(name: bytes, ptx: bytes, sizes: Any, arguments: Any) -> None:
        whole, allocation_bytes = Shape.from_sizes(sizes), cache(_allocation_bytes)
        parts = (members or {}).get(name.decode(), {name.decode(): (0, whole.grid[0])})
        for part, (first, blocks) in parts.items():
            try:
                samples[part] = sample(
                    ctypes.CDLL(None),
                    ptx.decode(),
                    replace(whole, grid=(blocks, *whole.grid[1:])),
                    arguments.__getitem__,
                    allocation_bytes,
                    first_block=first,
                )
            except Unsupported as what:
                reasons.add(f"the sampler cannot follow {what}")
            except Exception as error:  # an estimate is never worth a failed variant
                reasons.add(f"the sampler failed with {error!r}")

    with driver.sampling(on_sample):
        execute()
    return samples, reasons


def _allocation_bytes(address: int) -> int:
    allocation = driver.find_allocation(address)
    return int(allocation.size) if allocation else 0
