"""Compiling a kernel once, and running its launches on the CPU. The structures mirror c/."""

import ctypes
import os
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from pathlib import Path

from fusionlab import building
from fusionlab.errors import UsageError
from fusionlab.results.answers import Fault, Rival
from fusionlab.virtual_gpu.executor.translate import to_c
from fusionlab.virtual_gpu.ptx import parser
from fusionlab.virtual_gpu.ptx.parser import Unsupported

_Dimensions = c_uint32 * 3
_POINTER_BYTES = 8
# Nothing else lies this near to an allocation, so an access there was meant for it.
GUARD_BYTES = 1 << 30
_PACKAGE = Path(__file__).parent
_SOURCES = _PACKAGE / "c"
_FLAGS = (
    *("-shared", "-fPIC", "-fvisibility=hidden", "-w", "-g0", "-fno-sanitize=all"),
    *("-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-math-errno"),
    *("-fno-trapping-math", "-pipe"),
)
_CPU_FEATURES = ("avx2", "fma", "bmi2", "popcnt")
# A kernel is compiled for speed if its tensors have so many bytes for each character of its PTX.
_BYTES_TO_OPTIMIZE, _BYTES_TO_VECTORIZE = 300, 3_000
_CACHE_BYTES = 200_000_000


class Effort(Enum):
    """How much time the C compiler gets for a kernel, as its flags."""

    QUICK = ("-O0",)
    OPTIMIZED = ("-O1",)
    VECTORIZED = ("-O1", "-ftree-vectorize")

    @staticmethod
    def for_launch(ptx: str, regions: Iterable["MemoryRegion"]) -> "Effort":
        ratio = sum(region.size for region in regions) / len(ptx)
        if ratio >= _BYTES_TO_VECTORIZE:
            return Effort.VECTORIZED
        return Effort.OPTIMIZED if ratio >= _BYTES_TO_OPTIMIZE else Effort.QUICK


@dataclass(frozen=True)
class Shape:
    grid: tuple[int, ...] = (1, 1, 1)
    block: tuple[int, ...] = (1, 1, 1)
    cluster: tuple[int, ...] = (1, 1, 1)
    dynamic_shared: int = 0
    resident_blocks: int = 1  # how many the GPU holds at once

    @classmethod
    def from_sizes(cls, sizes: Sequence[int]) -> "Shape":
        """Return the shape that the virtual GPU's library hands over as eleven numbers."""
        return cls(tuple(sizes[:3]), tuple(sizes[3:6]), tuple(sizes[6:9]), *sizes[9:11])


@dataclass(frozen=True)
class MemoryRegion:
    """An allocation that a launch may access."""

    start: int
    size: int
    parameter: int  # the first that points into it
    written: bytearray | None = None  # a bit for each byte, which a store sets
    checks_loads: bool = False  # a load of a byte whose bit is not set is a fault


class _CompiledKernel(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("step", "statics")),
        ("offsets", POINTER(c_uint32)),
        *((name, c_uint32) for name in ("static_bytes", "shared_bytes")),
    )


class _Region(ctypes.Structure):
    _fields_ = (("start", c_uint64), ("size", c_uint64), ("written", c_void_p), ("checks", c_bool))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("kernel", POINTER(_CompiledKernel)),
        ("regions", POINTER(_Region)),
        ("region_count", c_uint32),
        *((name, _Dimensions) for name in ("grid", "block", "cluster")),
        *((name, c_uint32) for name in ("shared_bytes", "resident_blocks", "cores", "races")),
    )


class _Fault(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("kind", "place")),
        ("address", ctypes.c_int64),
        *((name, c_uint32) for name in ("size", "is_store", "line")),
        *((name, _Dimensions) for name in ("thread", "block")),
        ("rival_is_store", c_uint32),
        *((name, _Dimensions) for name in ("rival_thread", "rival_block")),
    )


class Libraries:
    """Compiles the runtime and translated kernels, each once, into a cache."""

    def __init__(self, compiler: Sequence[str], folder: Path) -> None:
        self._compiler, self._folder = compiler, folder

    def runtime(self) -> ctypes.CDLL:
        """Load the runtime. Kernels find its functions by name, so it comes first."""
        includes = "".join(f'#include "{file.name}"\n' for file in sorted(_SOURCES.glob("*.c")))
        return self._load(includes, str, ["-O3", "-pthread"], ctypes.RTLD_GLOBAL)

    def kernel(self, ptx: str, effort: Effort) -> ctypes.CDLL:
        """Load a kernel, or raise Unsupported."""
        translate = partial(to_c, vectorize=effort is Effort.VECTORIZED)
        return self._load(ptx, translate, list(effort.value), ctypes.RTLD_LOCAL)

    def _load(
        self, text: str, translate: Callable[[str], str], flags: list[str], mode: int
    ) -> ctypes.CDLL:
        flags = [*flags, *_cpu_flags()]
        name = building.fingerprint(_translator_fingerprint(), *self._compiler, *flags, text)
        file = self._folder / f"{name}.so"
        if file.exists():
            os.utime(file)
        else:
            building.trim(self._folder, _CACHE_BYTES)
            self._compile(translate(text), flags, file)
        return ctypes.CDLL(str(file), mode)

    def _compile(self, source: str, flags: list[str], target: Path) -> None:
        with building.aside(target) as built:
            file = built.with_name("source.c")
            file.write_text(source)
            options = [*_FLAGS, *flags, f"-I{_SOURCES}", str(file), "-o", str(built), "-lm"]
            in_cache = os.environ | {"TMPDIR": str(built.parent)}  # whatever a user's file has set
            done = subprocess.run(
                [*self._compiler, *options], capture_output=True, check=False, env=in_cache
            )
            if done.returncode:
                said = " ".join(done.stderr.decode(errors="replace").split())[-300:]
                raise UsageError(f"{self._compiler[0]} could not compile for the executor: {said}")


@cache
def _cpu_flags() -> list[str]:
    present = Path("/proc/cpuinfo").read_text().split()
    return [f"-m{feature}" for feature in _CPU_FEATURES if feature in present]


@cache
def _translator_fingerprint() -> str:
    found = [*_PACKAGE.rglob("*"), *_PACKAGE.with_name("ptx").iterdir()]
    files = sorted(file for file in found if file.suffix in (".py", ".c", ".h"))
    return building.fingerprint(*files)


@dataclass(frozen=True)
class KernelCall:
    """A launch with a copy of its arguments, so that it can be run later."""

    ptx: str
    shape: Shape
    arguments: tuple[bytes, ...]

    @staticmethod
    def of(ptx: str, shape: Shape, argument_at: Callable[[int], int]) -> "KernelCall":
        sizes = enumerate(parser.parameter_sizes(ptx))
        copies = tuple(ctypes.string_at(argument_at(index), size) for index, size in sizes)
        return KernelCall(ptx, shape, copies)

    def words(self) -> Iterator[tuple[int, int]]:
        """Yield what may be pointers, each after the index of its parameter."""
        for index, argument in enumerate(self.arguments):
            whole = memoryview(argument)[: len(argument) // _POINTER_BYTES * _POINTER_BYTES]
            yield from ((index, word) for word in whole.cast("Q") if word >= GUARD_BYTES)


class Executor:
    def __init__(self, libraries: Libraries, finds_races: bool) -> None:
        self._libraries, self.finds_races = libraries, finds_races
        self._run = libraries.runtime().executor_run
        self._run.restype = POINTER(_Fault)
        self._lock = threading.Lock()

    def launch(
        self, call: KernelCall, regions: Sequence[MemoryRegion], effort: Effort | None = None
    ) -> Fault | None:
        """Run a kernel that may access these regions. Return its fault, or raise Unsupported."""
        with self._lock:
            library = self._libraries.kernel(
                call.ptx, effort or Effort.for_launch(call.ptx, regions)
            )
            kernel = _CompiledKernel.in_dll(library, "kernel")
            for index, argument in enumerate(call.arguments):
                ctypes.memmove(kernel.statics + kernel.offsets[index], argument, len(argument))
            launch = _launch(kernel, call.shape, regions, self.finds_races)
            fault = self._run(ctypes.byref(launch))
            return _described(fault.contents, launch, regions) if fault else None


def _launch(
    kernel: _CompiledKernel, shape: Shape, regions: Sequence[MemoryRegion], finds_races: bool
) -> _Launch:
    table = [
        _Region(each.start, each.size, _address(each.written), each.checks_loads)
        for each in regions
    ]
    return _Launch(
        ctypes.pointer(kernel),
        (_Region * len(table))(*table),
        len(table),
        *(_Dimensions(*sizes) for sizes in (shape.grid, shape.block, shape.cluster)),
        kernel.shared_bytes + shape.dynamic_shared,
        shape.resident_blocks,
        len(os.sched_getaffinity(0)),
        finds_races,
    )


def _address(data: bytearray | None) -> int | None:
    return ctypes.addressof(ctypes.c_char.from_buffer(data)) if data else None


def _described(raw: _Fault, launch: _Launch, regions: Sequence[MemoryRegion]) -> Fault:
    kind, place = raw.kind.decode(), raw.place.decode(errors="replace")
    if kind == "unsupported":
        raise Unsupported(place)
    parameter, offset, room = None, raw.address, launch.shared_bytes if place == "shared" else None

    def distance(region: MemoryRegion) -> int:
        return int(max(region.start - raw.address, raw.address - region.start - region.size))

    if regions and (place == "global" or (kind == "deadlock" and raw.address)):
        nearest = min(regions, key=distance)
        if distance(nearest) < GUARD_BYTES:
            parameter, offset, room = nearest.parameter, raw.address - nearest.start, nearest.size
    rival = Rival(bool(raw.rival_is_store), tuple(raw.rival_thread), tuple(raw.rival_block))
    return Fault(
        kind,
        place,
        parameter=parameter,
        offset=offset,
        room=room,
        size=raw.size,
        is_store=bool(raw.is_store),
        thread=tuple(raw.thread),
        block=tuple(raw.block),
        ptx_line=raw.line,
        rival=rival if kind == "race" else None,
    )
