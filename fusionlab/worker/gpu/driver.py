"""The calls that the virtual GPU's library has for the executor and the sampler."""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from enum import IntEnum
from typing import Any

_process = ctypes.CDLL(None)
_OnLaunch = CFUNCTYPE(c_bool, c_char_p, c_char_p, POINTER(c_uint32), POINTER(c_void_p))
_OnSample = CFUNCTYPE(None, c_char_p, c_char_p, POINTER(c_uint32), POINTER(c_void_p))
_HOOKS = {
    "on_launch": _OnLaunch,
    "before_allocation": CFUNCTYPE(None, c_size_t),
    "before_copy": CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t),
}


class Verdict(IntEnum):
    """What the hook `before_copy` answers, as in memory.c."""

    COPY = 0
    SKIP = 1
    FAIL = 2


class NvrtcUse(IntEnum):
    """As in nvrtc.c."""

    COMPILE = 0
    REUSE = 1  # what another fork of this run has compiled from the same source
    SKIP = 2


class Allocation(ctypes.Structure):
    """As in memory.c. Serials count up from 1."""

    _fields_ = tuple((name, c_size_t) for name in ("start", "size", "serial", "guard", "state"))


class Hooks:
    """While these are on, the virtual GPU hands over its launches and keeps its memory whole."""

    def __init__(self, **hooks: Callable[..., Any]) -> None:
        self._functions = {f"fusionlab_{name}": _HOOKS[name](each) for name, each in hooks.items()}

    def switch(self, is_on: bool) -> None:
        for name, function in self._functions.items():
            address = ctypes.cast(function, c_void_p).value
            c_void_p.in_dll(_process, name).value = address if is_on else None


def is_executing() -> bool:
    """Tell whether the hooks are on."""
    return bool(c_void_p.in_dll(_process, "fusionlab_on_launch"))


@contextlib.contextmanager
def sampling(on_sample: Callable[[bytes, bytes, Any, Any], None]) -> Iterator[None]:
    """Call this for each launch of a generated kernel: with its name, PTX, sizes and arguments."""
    function, hook = _OnSample(on_sample), c_void_p.in_dll(_process, "fusionlab_on_sample")
    hook.value = ctypes.cast(function, c_void_p).value
    try:
        yield
    finally:
        hook.value = None


def keep_sources() -> None:
    """Keep what NVRTC is given from now on, for `launched`."""
    c_bool.in_dll(_process, "fusionlab_keeps_source").value = True


def launched() -> tuple[str, bool]:
    """Return more of the launch that is being sampled: its source, and whether it is cooperative.

    The source's first line has NVRTC's options.
    """
    source = c_char_p.in_dll(_process, "fusionlab_launch_source").value or b""
    return source.decode(), c_bool.in_dll(_process, "fusionlab_launch_is_cooperative").value


def note_cubin(cubin: bytes, ptx: bytes) -> None:
    """Tell the PTX of a cubin that NVRTC has made out of the virtual GPU's sight."""
    _process.fusionlab_note_cubin(cubin, c_size_t(len(cubin)), ptx)


@contextlib.contextmanager
def muting_nvfuser() -> Iterator[None]:
    """Turn nvFuser's dumps and trace off."""
    is_muted = c_bool.in_dll(_process, "fusionlab_mutes_nvfuser")
    is_muted.value = True
    try:
        yield
    finally:
        is_muted.value = False


def order_dumps() -> bool:
    """Keep the dumps of nvFuser's threads apart and in order. Return whether that works.

    The trace then has only the marks that `dumps.trace` names.
    """
    _process.fusionlab_order_dumps.restype = c_bool
    return bool(_process.fusionlab_order_dumps())


def use_nvrtc(use: NvrtcUse, folder: str | None = None) -> None:
    c_int.in_dll(_process, "fusionlab_nvrtc_use").value = use
    (ctypes.c_char * 4096).in_dll(_process, "fusionlab_nvrtc_folder").value = os.fsencode(
        folder or ""
    )


def find_allocation(address: int) -> Allocation | None:
    found = Allocation()
    _process.fusionlab_find_allocation.restype = c_bool
    exists = _process.fusionlab_find_allocation(c_void_p(address), ctypes.byref(found))
    return found if exists else None


def allocations_made() -> int:
    return _size("fusionlab_allocations_made")


def allocated_bytes() -> int:
    return _size("fusionlab_allocated_bytes")


def peak_bytes() -> int:
    return c_size_t.in_dll(_process, "fusionlab_peak_bytes").value


def reset_peak() -> None:
    c_size_t.in_dll(_process, "fusionlab_peak_bytes").value = allocated_bytes()


def hold(start: int) -> None:
    """Keep an allocation's memory until it is released, even if it is freed before."""
    _process.fusionlab_hold(c_void_p(start))


def release(start: int) -> None:
    _process.fusionlab_release(c_void_p(start))


def next_freed() -> int:
    """Return the start of a held allocation that has been freed, each once, or 0."""
    return _size("fusionlab_next_freed")


def record_library_call(name: str) -> None:
    _process.fusionlab_record_library_call(name.encode())


def explain_next_error(text: str) -> None:
    _process.fusionlab_explain(text.encode())


def _size(name: str) -> int:
    function = getattr(_process, name)
    function.restype = c_size_t
    return int(function())
