"""Asking the driver's management library, NVML, how many processes use the GPU."""

import ctypes

_INSUFFICIENT_SIZE = 7  # the answer to asking for a list without giving room for it


def process_count() -> int | None:
    """Return how many processes compute on this GPU, or None if NVML cannot tell.

    They are counted and not named, since a container sees the host's process ids.
    """
    bus, handle, count = ctypes.create_string_buffer(32), ctypes.c_void_p(), ctypes.c_uint()
    try:
        driver, nvml = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libnvidia-ml.so.1")
        failed = (
            driver.cuInit(0)
            or driver.cuDeviceGetPCIBusId(bus, len(bus), 0)  # NVML ignores CUDA_VISIBLE_DEVICES
            or nvml.nvmlInit_v2()
            or nvml.nvmlDeviceGetHandleByPciBusId_v2(bus, ctypes.byref(handle))
            or nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, ctypes.byref(count), None)
        )
    except (OSError, AttributeError):
        return None
    return count.value if failed in (0, _INSUFFICIENT_SIZE) else None
