"""Listing every kernel, copy and fill that some work launches, from CUPTI's activity records.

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
from fusionlab.dumps.launches import with_whole_calls

_MEMCPY, _MEMSET, _KERNEL = 1, 2, 10  # CUpti_ActivityKind; 10 lets kernels overlap as usual
_KINDS = (_KERNEL, _MEMCPY, _MEMSET)
_DRIVER_API, _RUNTIME_API = 1, 2  # CUpti_CallbackDomain
_FLUSH_FORCED = 1
_BUFFER_BYTES = 1 << 20


class _KernelRecord(ctypes.Structure):
    """The common start of CUpti_ActivityKernel9 (CUDA 12) and Kernel10 (CUDA 13)."""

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


class _TransferRecord(ctypes.Structure):
    """The common start of the records of copies and of fills."""

    _fields_ = (
        ("kind", c_uint32),
        ("direction_or_value", c_uint32),
        ("bytes", c_uint64),
        ("start", c_uint64),
        ("end", c_uint64),
        ("device_context_stream", c_uint32 * 3),
        ("correlation", c_uint32),
    )


class _CallbackData(ctypes.Structure):
    """CUpti_CallbackData."""

    _fields_ = (
        ("site", c_int),
        ("name_params_result_symbol_context", c_void_p * 5),
        ("context_uid", c_uint32),
        ("correlation_data", c_void_p),
        ("correlation", c_uint32),
    )


_OnCall = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(_CallbackData))
_OnRequest = ctypes.CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
_OnComplete = ctypes.CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)


class CuptiUnavailable(Exception):
    """CUPTI is absent, or another profiler holds it. The message says which."""


class Cupti:
    """Holds CUPTI for the rest of this process: it takes one subscriber."""

    _instance: "Cupti"  # CUPTI keeps pointers to the callbacks

    def __init__(self, position: Callable[[], int] = lambda: 0) -> None:
        """Subscribe. `position` is called at each CUDA call, and goes into that call's record."""
        self._library = _load()
        self._position = position
        self._positions: dict[int, int] = {}
        self._buffers: dict[int, Any] = {}
        self._records: list[tuple[int, Activity]] = []
        self._callbacks = (
            _OnCall(self._on_call),
            _OnRequest(self._on_request),
            _OnComplete(self._on_complete),
        )
        Cupti._instance = self
        self._subscriber = c_void_p()
        self._call("cuptiSubscribe", byref(self._subscriber), self._callbacks[0], None)
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks[1:])

    def watch(self, work: Callable[[], Any]) -> list[Activity]:
        """Run `work` and return what it launched, in order. A library call is one launch."""
        torch.cuda.synchronize()
        self._switch(on=True)
        try:
            work()
            torch.cuda.synchronize()
        finally:
            self._switch(on=False)
        self._call("cuptiActivityFlushAll", _FLUSH_FORCED)
        records, self._records = self._records, []
        records.sort(key=lambda record: record[0])
        return list(with_whole_calls([activity for _, activity in records]))

    def _switch(self, on: bool) -> None:
        for kind in _KINDS:
            self._call("cuptiActivityEnable" if on else "cuptiActivityDisable", kind)
        for domain in (_DRIVER_API, _RUNTIME_API):
            self._call("cuptiEnableDomain", int(on), self._subscriber, domain)

    def _call(self, call: str, *arguments: Any) -> None:
        if code := getattr(self._library, call)(*arguments):
            raise CuptiUnavailable(
                f"{call} failed with code {code}; another profiler may be running"
            )

    def _on_call(self, _data: Any, domain: int, _call_id: int, call: Any) -> None:
        if domain in (_DRIVER_API, _RUNTIME_API):  # other domains pass other structures
            self._positions.setdefault(call.contents.correlation, self._position())

    def _on_request(self, buffer: Any, size: Any, max_records: Any) -> None:
        memory = (c_uint64 * (_BUFFER_BYTES // 8))()  # aligned to 8 bytes, as CUPTI demands
        self._buffers[ctypes.addressof(memory)] = memory
        buffer[0], size[0], max_records[0] = ctypes.addressof(memory), _BUFFER_BYTES, 0

    def _on_complete(self, _context: Any, _stream: int, buffer: int, _: int, valid: int) -> None:
        cursor = c_void_p()
        advance = self._library.cuptiActivityGetNextRecord
        while not advance(c_void_p(buffer), c_size_t(valid), byref(cursor)) and cursor.value:
            kind = c_uint32.from_address(cursor.value).value
            if kind in _KINDS:
                record = (_KernelRecord if kind == _KERNEL else _TransferRecord).from_address(
                    cursor.value
                )
                self._records.append((record.correlation, self._activity(record)))
        self._buffers.pop(buffer, None)

    def _activity(self, record: Any) -> Activity:
        position = self._positions.get(record.correlation)
        # CUPTI gives 0 for a timestamp that it could not take.
        us = (record.end - record.start) / 1e3 if record.start and record.end else None
        if record.kind != _KERNEL:
            return Activity("memcpy" if record.kind == _MEMCPY else "memset", position, us=us)
        name = (record.name or b"").decode(errors="replace")
        if not any(record.grid):  # a library call on the virtual GPU
            return Activity(name, position, us=us)
        shared = record.static_shared + record.dynamic_shared
        grid, block = tuple(record.grid), tuple(record.block)
        return Activity(name, position, grid, block, record.registers or None, shared, us)


def _load() -> ctypes.CDLL:
    """Return the CUPTI that this process has loaded already: torch and nvFuser link one."""
    process = ctypes.CDLL(None)
    if hasattr(process, "cuptiActivityEnable"):
        return process
    mapped = re.findall(r"/.*/libcupti[-\w]*\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.M)
    if not mapped:
        raise CuptiUnavailable("this toolchain has no CUPTI library")
    return ctypes.CDLL(mapped[0])
