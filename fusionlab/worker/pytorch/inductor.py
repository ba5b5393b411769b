"""Driving Inductor, torch.compile's compiler. The private names here are those of torch 2.10."""

import contextlib
import importlib
import math
import os
import re
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from fusionlab.errors import NO_TRITON, FusionError
from fusionlab.results.hardware import SECTOR_BYTES
from fusionlab.worker.execution import lazy
from fusionlab.worker.gpu import device

_OLDEST_TORCH = (2, 9)

_NORMALIZATION = 8  # a kernel that reduces, and still writes an eighth of what it reads


@dataclass
class Planned:
    """What Inductor has planned of some graphs, apart from their library calls."""

    kernels: int = 0  # before any combo
    bytes: Counter[str] = field(default_factory=Counter)  # by nvFuser's scheduler for such kernels
    has_lookups: bool = False  # then the bytes are not known


class UncompiledKernel:
    """Stands in for a Triton kernel on a virtual GPU, and counts its launches."""

    launches = 0
    # It takes the tensors that are read and written, and those that are only looked up.
    on_launch: Callable[[list[Any], list[Any], list[Any]], None] | None = None

    def __init__(self, source: str) -> None:
        parameters = re.search(
            r"@triton\.jit\s+def \w+\(([^)]*)", source[source.rfind("@triton.jit") :]
        )
        self._names = [each.strip() for each in parameters[1].split(",")] if parameters else []
        loads = re.findall(r"tl\.load\((\w+) \+ ([^,]*)", source)
        self._tables = {name for name, _ in loads} - {name for name, at in loads if "tmp" not in at}

    def run(self, *args: Any, **kwargs: Any) -> None:
        UncompiledKernel.launches += 1
        named = list(zip(chain(self._names, repeat("")), args, strict=False))
        written = [each for name, each in named if not name.startswith("in_ptr")]
        lazy.lose(written, NO_TRITON)
        if on_launch := UncompiledKernel.on_launch:
            read = [x for name, x in named if name.startswith("in_") and name not in self._tables]
            on_launch(read, written, [x for name, x in named if name in self._tables])


def import_before_forking() -> None:
    """Import Inductor without starting CUDA. If that fails, the first job fails and says why."""
    with contextlib.suppress(Exception), mock.patch("torch._C._cuda_getDeviceCount", lambda: 1):
        importlib.import_module("torch._inductor.compile_fx")


def require_known_version() -> None:
    if tuple(map(int, torch.__version__.split(".")[:2])) < _OLDEST_TORCH:
        raise FusionError(
            f"fusionlab drives the Inductor of torch 2.9 or later, and this is {torch.__version__}"
        )


@contextlib.contextmanager
def usable() -> Iterator[None]:
    """Make Inductor work in this fork. On a virtual GPU it writes its kernels, but builds none."""
    from torch._dynamo.variables.optimizer import OptimizerVariable
    from torch._functorch import config as autograd_config
    from torch._inductor import config
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.constant_folding import ConstantFolder

    config.compile_threads = 1
    config.fx_graph_cache = autograd_config.enable_autograd_cache = False  # a hit plans nothing
    if device.abilities.measures_time:
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            _skip_tritons_extension()
        yield
        return
    _skip_tritons_extension()
    AsyncCompile.triton = lambda self, name, source, *args, **kwargs: UncompiledKernel(source)
    if lazy.current:  # these compute on the GPU, with dispatch modes off
        OptimizerVariable.call_method = lazy.current.within(OptimizerVariable.call_method)
        ConstantFolder.run = lazy.current.within(ConstantFolder.run)
    config.shape_padding = False  # it decides by timing products
    with tempfile.TemporaryDirectory(prefix="fusionlab-inductor-") as folder:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        yield


@contextlib.contextmanager
def planning() -> Iterator[Planned]:
    """Give what Inductor plans within the block."""
    from torch._inductor.scheduler import Scheduler

    planned, fuse = Planned(), Scheduler.fuse_nodes

    def fuse_and_note(scheduler: Any, nodes: list[Any]) -> Any:
        fused = fuse(scheduler, nodes)
        for node in fused:
            if not node.is_extern():
                _add_kernel(planned, node)
        return fused

    with mock.patch.object(Scheduler, "fuse_nodes", fuse_and_note):
        yield planned


def replace_by_eager(on_compile: Callable[[], None] = lambda: None) -> None:
    """Make Inductor's graphs run op by op. This imports nothing, and Dynamo still traces."""

    def run_as_it_is(graph: Any, *args: Any, **kwargs: Any) -> Any:
        on_compile()
        return graph.forward

    def make_other_backend(*args: Any, **kwargs: Any) -> None:
        make_backend(*args, **kwargs)
        vars(importlib.import_module("torch._inductor"))["compile"] = run_as_it_is

    torch._TorchCompileInductorWrapper.__call__ = staticmethod(run_as_it_is)
    # Thunder's backend calls Inductor itself, whose import takes too long to do beforehand.
    make_backend = torch._TorchCompileWrapper.__init__
    torch._TorchCompileWrapper.__init__ = make_other_backend


def replace_do_bench(on_call: Callable[[], None]) -> None:
    """Make Triton's timer run its function once, and return NaN."""

    def do_bench(fn: Callable[[], Any], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
        on_call()
        fn()
        return [math.nan] * len(quantiles) if len(quantiles or ()) > 1 else math.nan

    with contextlib.suppress(ImportError):
        vars(importlib.import_module("triton.testing"))["do_bench"] = do_bench


def _skip_tritons_extension() -> None:
    """Keep Triton from building a C extension, which needs Python.h. Inductor launches without."""
    from triton.backends.nvidia.driver import CudaUtils
    from triton.compiler import compiler

    def max_shared_bytes(index: int) -> Any:
        return torch.cuda.get_device_properties(index).shared_memory_per_block_optin

    CudaUtils.__init__ = lambda self: None
    compiler.max_shared_mem = max_shared_bytes


def _add_kernel(planned: Planned, node: Any) -> None:
    """Count a scheduler node's bytes as for nvFuser, without the buffers that stay in registers.

    Inductor's own count takes an expanded or a partly written tensor whole.
    """
    from torch._inductor.dependencies import MemoryDep

    parts = node.get_nodes()
    reads = {a for part in parts for a in part.read_writes.reads if isinstance(a, MemoryDep)}
    writes = {a for part in parts for a in part.read_writes.writes if isinstance(a, MemoryDep)}
    made, names = node.get_buffer_names(), node.get_operation_names()
    stays = node.scheduler.can_buffer_be_removed_through_fusion
    read = _bytes(each for each in reads if each.name not in made)
    written = _bytes(each for each in writes if not stays(each.name, names))
    if not read + written:
        return
    scheduler = "pointwise"
    if node.is_reduction():
        scheduler = "inner_persistent" if written * _NORMALIZATION > read else "reduction"
    planned.kernels += 1
    planned.bytes[scheduler] += read + written
    planned.has_lookups |= any(each.is_indirect() for each in reads | writes)


def _bytes(accesses: Iterable[Any]) -> int:
    """Return the bytes of the sectors that these touch, and no more of a buffer than it stores."""
    from torch._inductor.virtualized import V

    touched: Counter[str] = Counter()
    for access in accesses:
        steps = [access.index.diff(variable) for variable in access.var_names]
        step = min((abs(int(each)) if each.is_Integer else 1 for each in steps if each), default=1)
        in_sector = SECTOR_BYTES // V.graph.get_dtype(access.name).itemsize
        touched[access.name] += access.numbytes_hint() * min(step, in_sector)
    return sum(min(size, _stored_bytes(V.graph, name)) for name, size in touched.items())


def _stored_bytes(graph: Any, name: str) -> int:
    layout = graph.get_buffer(name).get_layout()
    if hasattr(layout, "real_layout"):  # it overwrites another buffer
        layout = layout.real_layout()
    return int(layout.storage_size() * layout.dtype.itemsize)
