"""A target is a GPU on a toolchain: the place where jobs run."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from fusionlab import places
from fusionlab.errors import UsageError
from fusionlab.model.messages import Machine
from fusionlab.runner.request import Request
from fusionlab.runner.workers import Job, JobFailed, Worker
from fusionlab.toolchains import choose, extras, install
from fusionlab.toolchains.choose import Chosen
from fusionlab.toolchains.install import Installer
from fusionlab.toolchains.probe import Interpreter
from fusionlab.virtual_gpu import build, table
from fusionlab.virtual_gpu.table import VirtualGpu

T = TypeVar("T")
Item = TypeVar("Item")

_REAL = re.compile(r"cuda(?::(\d+))?", re.I)
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_GPU_DEVICES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))  # the latter in WSL
_MOST_FORKS = 16
_BYTES_PER_FORK = 1 << 30
_DESCRIBE_SECONDS = 300


@dataclass(frozen=True)
class Target:
    gpu: str
    virtual: bool
    toolchain: Chosen
    worker: Worker
    environment: dict[str, str]
    turns: threading.Semaphore  # many on virtual GPUs; one on real ones, to keep timings clean
    timeout: float

    def ask(self, kind: str, answer: type[T], on_output: Any = None, **arguments: Any) -> T:
        with self.turns:
            return self.worker.ask(
                Job(kind, arguments, self.timeout, self.environment, on_output), answer
            )

    def events(self, kind: str, on_output: Any, **arguments: Any) -> Iterator[tuple[str, Any]]:
        with self.turns:
            yield from self.worker.events(
                Job(kind, arguments, self.timeout, self.environment, on_output)
            )

    @cached_property
    def machine(self) -> Machine:
        arguments = {"name": self.gpu, "virtual": self.virtual}
        job = Job("describe", arguments, _DESCRIBE_SECONDS, self.environment)
        try:
            found = self.worker.ask(job, Machine)
        except JobFailed as error:
            raise UsageError(
                f"{self.toolchain.title} does not run on the GPU {self.gpu}: {error}\n"
                f"{self.toolchain.remedy}"
            ) from None
        name = self.toolchain.name or found.toolchain.name
        return replace(found, toolchain=replace(found.toolchain, name=name))


def parallel_forks() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_FORK, _MOST_FORKS))


def in_parallel(work: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """On Ctrl-C, what is still running is not waited for: it ends with its worker."""
    pool = ThreadPoolExecutor(parallel_forks())
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def virtual_gpus() -> dict[str, VirtualGpu]:
    return table.load(places.config() / "gpus.csv")


@contextlib.contextmanager
def opened(request: Request, installer: Installer) -> Iterator[list[Target]]:
    """The targets of a request, whose workers end with the block."""
    if sys.platform != "linux":
        install.require_linux()
    known = virtual_gpus()
    named = list(dict.fromkeys(_gpu(name, known) for name in request.gpus))
    real_ones = [gpu for gpu in named if isinstance(gpu, int)]
    if len(real_ones) < len(named) or not (named or any(map(Path.exists, _GPU_DEVICES))):
        build.compiler()  # find out before a long download
    toolchains = choose.toolchains(request.toolchains, request.python, installer)
    count = toolchains[0].interpreter.driver()[0] if real_ones or not named else 0
    gpus = named or [0 if count else known[table.DEFAULT]]
    turns = {True: threading.Semaphore(parallel_forks()), False: threading.Semaphore(1)}
    with contextlib.ExitStack() as stack:
        targets = []
        for toolchain in toolchains:
            workers: dict[bool, Worker] = {}
            for gpu in gpus:
                name, environment = _select(gpu, count)
                virtual = isinstance(gpu, VirtualGpu)
                if virtual not in workers:
                    workers[virtual] = _worker(toolchain, virtual, request.packages, installer)
                    stack.callback(workers[virtual].close)
                where = toolchain, workers[virtual], environment, turns[virtual]
                targets.append(Target(name, virtual, *where, request.timeout))
        yield targets


def _gpu(name: str, known: dict[str, VirtualGpu]) -> VirtualGpu | int:
    real = _REAL.fullmatch(name)
    return int(real[1] or 0) if real else table.find(name, known)


def _select(gpu: VirtualGpu | int, count: int) -> tuple[str, dict[str, str]]:
    """The GPU's name in reports, and what makes it a fork's only GPU."""
    if isinstance(gpu, VirtualGpu):
        return gpu.name, gpu.environment()
    if gpu >= count:
        has = f"only {count}" if count else "no CUDA GPU, or no driver for one"
        raise UsageError(
            f"--gpu cuda:{gpu}: this machine has {has}. `fusionlab gpus` lists the virtual ones."
        )
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return f"cuda:{gpu}", {"CUDA_VISIBLE_DEVICES": visible.split(",")[gpu] if visible else str(gpu)}


def _worker(
    toolchain: Chosen, virtual: bool, packages: Sequence[str], installer: Installer
) -> Worker:
    python = toolchain.interpreter.executable
    environment = _preload(toolchain.interpreter) if virtual else {}
    if packages:
        path = [str(extras.folder(python, packages, installer)), os.environ.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    return Worker(python, environment, toolchain.remedy)


def _preload(interpreter: Interpreter) -> dict[str, str]:
    preload = build.preload_environment(build.library(interpreter.header_folders(), places.cache()))
    originals = {f"FUSIONLAB_ORIGINAL_{name}": os.environ.get(name, "") for name in preload}
    return {
        **preload,
        **originals,
        "FUSIONLAB_VIRTUAL_RUN": "1",
        "CUDA_VISIBLE_DEVICES": "0",
        "USE_PYTORCH_KERNEL_CACHE": "0",
        # The allocator's other modes need calls that the virtual GPU lacks.
        **{name: "expandable_segments:False" for name in _ALLOCATOR_SETTINGS if name in os.environ},
    }
