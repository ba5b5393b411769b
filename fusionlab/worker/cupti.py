"""Every kernel, copy and fill of a stretch of work, from CUPTI's activity records.

The virtual GPU answers the same calls, and is built on CUPTI's own headers. So the tests that run
on it also check the layouts that are declared here.
"""

import ctypes
import re
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch

from fusionlab.dumps.capture import Activity

_MEMCPY, _MEMSET, _KERNEL = 1, 2, 10  # CUpti_ActivityKind; 10 lets kernels overlap as usual
_KINDS = (_KERNEL, _MEMCPY, _MEMSET)
_DRIVER_API, _RUNTIME_API = 1, 2  # CUpti_CallbackDomain
_FLUSH_FORCED = 1
_BUFFER_BYTES = 1 << 20


class _Kernel(ctypes.Structure):
    """What CUpti_ActivityKernel9 (CUDA 12) and Kernel10 (CUDA 13) both start with."""

    _fields_ = (
        ("kind", c_uint32),
        ("cache_and_shared_config", ctypes.c_uint16),
        ("registers", ctypes.c_uint16),
        ("global_cache_config", c_uint32 * 2),
        ("start", c_uint64),
        ("end", c_uint64),
        ("completed", c_uint64),
        ("device_context_stream", c_uint32 * 3),
        ("grid", c_int32 * 3),
        ("block", c_int32 * 3),
        ("static_shared", c_int32),
        ("dynamic_shared", c_int32),
        ("local_memory", c_uint32 * 2),
        ("correlation", c_uint32),
        ("grid_id", ctypes.c_int64),
        ("name", c_char_p),
    )


class _Transfer(ctypes.Structure):
    """What the records of copies and of fills both start with."""

    _fields_ = (
        ("kind", c_uint32),
        ("direction_or_value", c_uint32),
        ("bytes", c_uint64),
        ("start", c_uint64),
        ("end", c_uint64),
        ("device_context_stream", c_uint32 * 3),
        ("correlation", c_uint32),
    )


class _Call(ctypes.Structure):
    """CUpti_CallbackData."""

    _fields_ = (
        ("site", c_int),
        ("name_params_result_symbol_context", c_void_p * 5),
        ("context_uid", c_uint32),
        ("correlation_data", c_void_p),
        ("correlation", c_uint32),
    )


_OnCall = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(_Call))
_OnRequest = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_OnComplete = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


class Unavailable(Exception):
    """CUPTI is absent, or something else has it. The message says which."""


class Cupti:
    """Holds CUPTI for the rest of this process: it takes one subscriber."""

    _held: "Cupti"  # CUPTI keeps pointers to the callbacks

    def __init__(self, place: Callable[[], int] = lambda: 0) -> None:
        """`place` is asked during each CUDA call, and its answer goes into that call's record."""
        self._library = _load()
        self._place = place
        self._places: dict[int, int] = {}
        self._buffers: dict[int, Any] = {}
        self._records: list[tuple[int, Activity]] = []
        self._callbacks = (
            _OnCall(self._on_call),
            _OnRequest(self._on_request),
            _OnComplete(self._on_complete),
        )
        Cupti._held = self
        self._subscriber = c_void_p()
        self._do("cuptiSubscribe", byref(self._subscriber), self._callbacks[0], None)
        self._do("cuptiActivityRegisterCallbacks", *self._callbacks[1:])

    def watch(self, work: Callable[[], Any]) -> list[Activity]:
        """What `work` launches, in the order of the calls."""
        torch.cuda.synchronize()
        self._switch(on=True)
        try:
            work()
            torch.cuda.synchronize()
        finally:
            self._switch(on=False)
        self._do("cuptiActivityFlushAll", _FLUSH_FORCED)
        records, self._records = self._records, []
        return [activity for _, activity in sorted(records, key=lambda record: record[0])]

    def _switch(self, on: bool) -> None:
        for kind in _KINDS:
            self._do("cuptiActivityEnable" if on else "cuptiActivityDisable", kind)
        for domain in (_DRIVER_API, _RUNTIME_API):
            self._do("cuptiEnableDomain", int(on), self._subscriber, domain)

    def _do(self, call: str, *arguments: Any) -> None:
        if code := getattr(self._library, call)(*arguments):
            raise Unavailable(f"{call} failed with code {code}; another profiler may be running")

    def _on_call(self, _data: Any, domain: int, _call_id: int, call: Any) -> None:
        if domain in (_DRIVER_API, _RUNTIME_API):  # other domains pass other structures
            self._places.setdefault(call.contents.correlation, self._place())

    def _on_request(self, buffer: Any, size: Any, most_records: Any) -> None:
        memory = (c_uint64 * (_BUFFER_BYTES // 8))()  # aligned to 8 bytes, as CUPTI demands
        self._buffers[ctypes.addressof(memory)] = memory
        buffer[0], size[0], most_records[0] = ctypes.addressof(memory), _BUFFER_BYTES, 0

    def _on_complete(self, _context: Any, _stream: int, buffer: int, _: int, valid: int) -> None:
        at = c_void_p()
        advance = self._library.cuptiActivityGetNextRecord
        while not advance(c_void_p(buffer), c_size_t(valid), byref(at)) and at.value:
            kind = c_uint32.from_address(at.value).value
            if kind in _KINDS:
                record = (_Kernel if kind == _KERNEL else _Transfer).from_address(at.value)
                self._records.append((record.correlation, self._activity(record)))
        self._buffers.pop(buffer, None)

    def _activity(self, record: Any) -> Activity:
        place = self._places.get(record.correlation)
        # CUPTI gives 0 for a timestamp that it could not take.
        us = (record.end - record.start) / 1e3 if record.start and record.end else None
        if record.kind != _KERNEL:
            return Activity("memcpy" if record.kind == _MEMCPY else "memset", place, us=us)
        name = (record.name or b"").decode(errors="replace")
        if not any(record.grid):  # a library call on the virtual GPU
            return Activity(name, place, us=us)
        shared = record.static_shared + record.dynamic_shared
        grid, block = tuple(record.grid), tuple(record.block)
        return Activity(name, place, grid, block, record.registers or None, shared, us)


def _load() -> ctypes.CDLL:
    """The CUPTI that this process has already: torch and nvFuser both link one."""
    process = ctypes.CDLL(None)
    if hasattr(process, "cuptiActivityEnable"):
        return process
    mapped = re.findall(r"/.*/libcupti[-\w]*\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.M)
    if not mapped:
        raise Unavailable("this toolchain has no CUPTI library")
    return ctypes.CDLL(mapped[0])
