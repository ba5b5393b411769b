"""The GPU that this fork runs on, real or virtual, and the toolchain around it."""

import ctypes
import os
import re
from importlib import metadata

import torch

from fusionlab.model.messages import Machine
from fusionlab.model.result import Gpu, Toolchain
from fusionlab.worker import frontend

_MEMORY_CLOCK_KHZ, _BUS_BITS, _L2_BYTES = 36, 37, 38  # CUdevice_attribute
_process = ctypes.CDLL(None)


def describe(name: str, virtual: bool) -> Machine:
    torch.cuda.init()
    title = torch.cuda.get_device_name().removeprefix("virtual " if virtual else "")
    # Two transfers for each tick of the clock.
    peak = 2 * _attribute(_MEMORY_CLOCK_KHZ) * 1e3 * _attribute(_BUS_BITS) / 8 / 1e9
    return Machine(Gpu(name, virtual, title, round(peak, 1) or None), _toolchain())


def l2_bytes() -> int:
    return _attribute(_L2_BYTES)


def is_virtual() -> bool:
    return "FUSIONLAB_VIRTUAL_RUN" in os.environ


def reads() -> int:
    """How often the host has read a virtual GPU's memory, which holds nothing that was computed."""
    return int(_process.fusionlab_device_reads()) if is_virtual() else 0


def not_implemented() -> str:
    """The virtual GPU's word on the last call that it lacked, if any."""
    if not hasattr(_process, "fusionlab_not_implemented"):
        return ""
    _process.fusionlab_not_implemented.restype = ctypes.c_char_p
    return str(_process.fusionlab_not_implemented().decode())


def keep_virtual_gpu_from_children() -> None:
    """It is loaded by now. Programs that a user's file starts get the machine as it is."""
    for name in ("LD_PRELOAD", "LD_LIBRARY_PATH"):
        if (original := os.environ.pop(f"FUSIONLAB_ORIGINAL_{name}", None)) is not None:
            os.environ[name] = original


def _attribute(number: int) -> int:
    driver, value = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    if code := driver.cuInit(0) or driver.cuDeviceGetAttribute(ctypes.byref(value), number, 0):
        raise RuntimeError(f"the CUDA driver gave the error {code} for device attribute {number}")
    return value.value


def _toolchain() -> Toolchain:
    module = frontend.load().module
    name, version = "custom", str(module.version())
    for distribution in metadata.distributions():
        if wheel := re.fullmatch(r"nvfuser[-_](cu\d+)[-_](torch\d+)", distribution.name or ""):
            name, version = f"{wheel[1]}-{wheel[2]}", distribution.version
    torch_version = str(torch.__version__).partition("+cu")[0]
    return Toolchain(name, version, torch_version, str(torch.version.cuda), module.__name__)
