"""The GPU that this fork runs on, real or virtual."""

import ctypes
import os

from fusionlab.jobs import Abilities
from fusionlab.results.hardware import Hardware, Limits
from fusionlab.worker.gpu import driver

# CUdevice_attribute
_CLOCK_KHZ, _SMS, _MAJOR, _MINOR = 13, 16, 75, 76
_MEMORY_CLOCK_KHZ, _BUS_BITS, _L2_BYTES = 36, 37, 38
_LIMITS = {"threads_per_sm": 39, "blocks_per_sm": 106, "shared_per_sm": 81, "shared_optin": 97}
_INSUFFICIENT_SIZE = 7  # NVML's answer to asking for a list without giving room for it
_process = ctypes.CDLL(None)

abilities = Abilities()  # set as a fork starts its job, and never changed after that


def is_computing() -> bool:
    """Tell whether a launch computes values now. The executor may have paused or stopped."""
    return driver.is_executing() if abilities.executor else abilities.computes_values


def peak_gb_s() -> float:
    """Return the peak bandwidth of its memory, at two transfers for each tick of the clock."""
    return 2 * _attribute(_MEMORY_CLOCK_KHZ) * 1e3 * _attribute(_BUS_BITS) / 8 / 1e9


def l2_bytes() -> int:
    return _attribute(_L2_BYTES)


def hardware() -> Hardware:
    """Return what the driver tells of it. That has no peaks of arithmetic."""
    capability = (_attribute(_MAJOR), _attribute(_MINOR))
    sms, sm_mhz = _attribute(_SMS), _attribute(_CLOCK_KHZ) // 1000
    limits = Limits(**{name: _attribute(number) for name, number in _LIMITS.items()})
    return Hardware(capability, sms, sm_mhz, l2_bytes(), limits=limits)


def calls_lacked() -> int:
    """Return how many calls have failed because the virtual GPU lacks them."""
    return ctypes.c_int.in_dll(_process, "fusionlab_calls_lacked").value


def not_implemented() -> str:
    """Return the virtual GPU's message on the last CUDA call that it lacked, if any."""
    if not hasattr(_process, "fusionlab_not_implemented"):
        return ""
    _process.fusionlab_not_implemented.restype = ctypes.c_char_p
    return str(_process.fusionlab_not_implemented().decode())


def restore_loader_variables() -> None:
    """Undo the preloading of the virtual GPU, for the programs that a user's file starts."""
    for name in ("LD_PRELOAD", "LD_LIBRARY_PATH"):
        if (value := os.environ.pop(f"FUSIONLAB_CHILD_{name}", None)) is not None:
            os.environ[name] = value


def _attribute(number: int) -> int:
    cuda, value = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if code := cuda.cuInit(0) or cuda.cuDeviceGetAttribute(ctypes.byref(value), number, 0):
        raise RuntimeError(f"the CUDA driver gave the error {code} for device attribute {number}")
    return value.value


def process_count() -> int | None:
    """Return how many processes compute on this GPU, or None if NVML cannot tell.

    They are counted and not named, since a container sees the host's process ids.
    """
    bus, handle, count = ctypes.create_string_buffer(32), ctypes.c_void_p(), ctypes.c_uint()
    try:
        cuda, nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
        failed = (
            cuda.cuInit(0)
            or cuda.cuDeviceGetPCIBusId(bus, len(bus), 0)  # NVML ignores CUDA_VISIBLE_DEVICES
            or nvml.nvmlInit_v2()
            or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(handle))
            or nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, ctypes.byref(count), None)
        )
    except (OSError, AttributeError):
        return None
    return count.value if failed in (0, _INSUFFICIENT_SIZE) else None
