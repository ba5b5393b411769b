"""A target is a GPU on a toolchain: the place where jobs run."""

import contextlib
import os
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from fusionlab import places
from fusionlab.errors import UsageError
from fusionlab.model.messages import Machine
from fusionlab.runner.workers import Job, JobFailed, Worker
from fusionlab.toolchains import extras, install, probe
from fusionlab.toolchains import table as toolchain_table
from fusionlab.toolchains.install import Installer
from fusionlab.toolchains.probe import Interpreter
from fusionlab.virtual_gpu import build
from fusionlab.virtual_gpu import table as gpu_table
from fusionlab.virtual_gpu.table import VirtualGpu

T = TypeVar("T")

_REAL = re.compile(r"cuda(?::(\d+))?", re.I)
_ALLOCATOR_SETTINGS = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_MOST_FORKS = 16
_BYTES_PER_FORK = 1 << 30
_DESCRIBE_SECONDS = 300


@dataclass(frozen=True)
class Target:
    gpu: str
    virtual: bool
    worker: Worker
    environment: dict[str, str]
    turns: threading.Semaphore  # many on virtual GPUs; one on real ones, to keep timings clean
    timeout: float

    def ask(self, kind: str, answer: type[T], on_output: Any = None, **arguments: Any) -> T:
        job = Job(kind, arguments, self.timeout, self.environment, on_output)
        with self.turns:
            return self.worker.ask(job, answer)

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
            return self.worker.ask(job, Machine)
        except JobFailed as error:
            raise UsageError(f"the toolchain does not run on the GPU {self.gpu}: {error}") from None


def parallel_forks() -> int:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return max(1, min(len(os.sched_getaffinity(0)), memory // _BYTES_PER_FORK, _MOST_FORKS))


def virtual_gpus() -> dict[str, VirtualGpu]:
    return gpu_table.load(places.config() / "gpus.csv")


@contextlib.contextmanager
def opened(
    gpus: Sequence[str],
    python: str | None,
    packages: Sequence[str],
    timeout: float,
    installer: Installer,
) -> Iterator[list[Target]]:
    """The targets of a run, whose workers end with the block."""
    if sys.platform != "linux":
        install.require_linux()
    known = virtual_gpus()
    chosen = [
        _real_index(name) if _REAL.fullmatch(name) else gpu_table.find(name, known) for name in gpus
    ]
    if any(isinstance(gpu, VirtualGpu) for gpu in chosen):
        build.compiler()  # before a long download
    interpreter, remedy = _interpreter(python, installer)
    count = (
        interpreter.count_gpus()
        if not all(isinstance(g, VirtualGpu) for g in chosen) or not chosen
        else 0
    )
    chosen = list(dict.fromkeys(chosen)) or [0 if count else known[gpu_table.DEFAULT]]
    path = {}
    if packages:
        added = extras.folder(interpreter.executable, packages, installer)
        path["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(added), os.environ.get("PYTHONPATH")])
        )
    turns = {True: threading.Semaphore(parallel_forks()), False: threading.Semaphore(1)}
    with contextlib.ExitStack() as stack:
        workers: dict[bool, Worker] = {}
        targets = []
        for gpu in chosen:
            virtual = isinstance(gpu, VirtualGpu)
            if virtual not in workers:
                preload = _preload(interpreter) if virtual else {}
                workers[virtual] = Worker(interpreter.executable, preload | path, remedy)
                stack.callback(workers[virtual].close)
            name, environment = _select(gpu, count)
            targets.append(
                Target(name, virtual, workers[virtual], environment, turns[virtual], timeout)
            )
        yield targets


def _real_index(name: str) -> int:
    return int(name.partition(":")[2] or 0)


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


def _interpreter(python: str | None, installer: Installer) -> tuple[Interpreter, str]:
    """The toolchain's Python, and what to do if it turns out to be broken."""
    if python:
        return probe.require(python), "Check that they were built for each other."
    own = probe.probe(sys.executable)
    if own and own.has_torch and own.has_nvfuser:
        return own, "Check that they were built for each other."
    recipe = toolchain_table.load()[toolchain_table.DEFAULT]
    remedy = f"Remove {install.folder(recipe)}, and the next run installs it again."
    installed = probe.probe(str(installer.python(recipe)))
    if installed is None:
        raise UsageError(f"the toolchain {recipe.name} is damaged. {remedy}")
    return installed, remedy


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
