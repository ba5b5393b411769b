"""Targets: a target is one GPU with one toolchain, and runs jobs there."""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from fusionlab.errors import UsageError
from fusionlab.formatting import format_bytes
from fusionlab.jobs import (
    IMPORT_INDUCTOR,
    Abilities,
    Answer,
    DescribeMachine,
    Event,
    ForkRequest,
    Job,
    JobFailed,
    StreamingJob,
)
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.results.answers import Failure, Machine
from fusionlab.targets import devices, extras, resources
from fusionlab.targets.devices import Device, Driver, VirtualDevice
from fusionlab.targets.install import Installer
from fusionlab.targets.pool import AnswerCache, WorkerPool, nvfuser_variables
from fusionlab.targets.resources import MemoryPool
from fusionlab.targets.setup import ReadyToolchain
from fusionlab.targets.worker import Worker
from fusionlab.virtual_gpu import table
from fusionlab.virtual_gpu.driver import build

_DESCRIBE_SECONDS = 300
_PYTEST = "pytest>=8,<10"
_THUNDER = "lightning-thunder==0.2.6"


@dataclass(frozen=True)
class Shared:
    """What all targets of one run have in common."""

    driver: Driver
    memory: MemoryPool
    slots: dict[int, threading.Semaphore]  # by the number of jobs that may run at once
    folder: str | None  # for the values of inputs, and for compiled kernels
    answers: AnswerCache | None
    listener: Listener
    packages: Sequence[str]  # of `--with`
    machines: dict[tuple[str, str], Machine] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Target:
    device: Device
    abilities: Abilities
    toolchain: ReadyToolchain
    python_path: str  # the folders that its workers get before those of their Python
    worker: Worker
    inductor_worker: Worker  # apart, so that what Inductor's import does can fail no other job
    timeout: float
    shared: Shared
    on_gpu: Callable[[Device], "Target"]  # gives the same toolchain on another GPU

    @property
    def inputs_folder(self) -> str | None:
        """Where to save the values of a user's inputs, if a check or a measurement uses them."""
        return self.shared.folder if _uses_inputs(self.abilities) else None

    @property
    def max_parallel_jobs(self) -> int:
        """1 where time is measured, so that no other job disturbs that."""
        return 1 if self.abilities.measures_time else resources.max_forks()

    def run(self, job: Job[Answer], memory_bytes: int = 0) -> Answer:
        """Return a job's answer, or raise JobFailed. It waits until its memory is free."""
        if why := self.why_too_large(memory_bytes):
            raise JobFailed(Failure("error", why))
        with self.shared.memory.reserve(memory_bytes), self.shared.slots[self.max_parallel_jobs]:
            answer: Answer = list(self._replies(job))[-1]
        return answer

    def stream(self, job: StreamingJob[Answer, Event]) -> Generator[Event | Answer, None, None]:
        """Yield a job's events as they come and then its answer, or raise JobFailed.

        A script that computes all it launches has all the memory, as its sizes are not known.
        """
        memory = self.shared.memory
        able = self.abilities
        computes_all = job.needs_values and able.executor and able.checks_values
        needed = memory.total if computes_all and not able.has_budget else 0
        with memory.reserve(needed), self.shared.slots[self.max_parallel_jobs]:
            yield from self._replies(job)

    def has_room_for_a_job(self) -> bool:
        """Whether one more job would start at once, and disturb no other."""
        slots = self.shared.slots[self.max_parallel_jobs]
        if has_room := slots.acquire(blocking=False):
            slots.release()
        return has_room and self.abilities.has_budget

    def why_too_large(self, needed: int) -> str | None:
        if needed <= (total := self.shared.memory.total):
            return None
        sizes = f"about {format_bytes(needed)} of memory, and {format_bytes(total)}"
        return f"it needs {sizes} are free; use smaller sizes"

    def with_timeout_at_most(self, seconds: float) -> "Target":
        return replace(self, timeout=min(self.timeout, seconds))

    def virtual(self) -> "Target":
        """Return this target if its GPU is virtual, and else one with a virtual twin of that."""
        if isinstance(self.device, VirtualDevice):
            return self
        return self.on_gpu(VirtualDevice(table.twin_of(self.machine.gpu, devices.virtual_gpus())))

    def bindings_folder(self) -> str | None:
        """Return a folder with NVRTC's bindings, installed on first use. None if it has them."""
        major = self.machine.toolchain.cuda.partition(".")[0]
        return self._unless_present("cuda/bindings", f"cuda-bindings=={major}.*", "merged kernels")

    def versions(self, thunder_folder: str | None = None) -> dict[str, str]:
        """Return the versions of the packages of `--with`, and of a Thunder that is on the path."""
        given = [
            *filter(None, self.python_path.split(os.pathsep)),
            *self.toolchain.interpreter.path,
        ]
        return extras.versions(
            self.shared.packages, [*map(str, given), *filter(None, [thunder_folder])]
        )

    def pytest_folder(self) -> str:
        """Return a folder with what the toolchain lacks of pytest, installed on first use."""
        return self._extra_package(_PYTEST)

    def thunder_folder(self) -> str | None:
        """Return a folder with the pinned Thunder, installed on first use. None if it has one."""
        return self._unless_present("thunder", _THUNDER, "@torch_case")

    @property
    def machine(self) -> Machine:
        """The GPU and the toolchain, as the worker describes them. The first use starts it."""
        if (key := (self.device.name, self.toolchain.title)) not in self.shared.machines:
            self.shared.machines[key] = self._describe()
        return self.shared.machines[key]

    def _describe(self) -> Machine:
        device, toolchain = self.device, self.toolchain
        hardware = device.gpu.hardware if isinstance(device, VirtualDevice) else None
        patient = replace(self, timeout=_DESCRIBE_SECONDS)
        try:
            machine: Machine = list(patient._replies(DescribeMachine(device.name, hardware)))[-1]
        except JobFailed as error:
            remedy = toolchain.remedy if hardware else f"Check the driver; {devices.USE_VIRTUAL}"
            raise UsageError(
                f"{toolchain.title} does not run on the GPU {device.name}: {error}\n{remedy}"
            ) from None
        devices.require_fit(
            self.shared.driver, [device], toolchain.title, None, machine.capabilities
        )
        name = toolchain.name or machine.toolchain.name
        return replace(machine, toolchain=replace(machine.toolchain, name=name))

    def _replies(self, job: Job[Any]) -> Iterator[Any]:
        abilities = (
            self.abilities if job.needs_values or not self.abilities.executor else Abilities()
        )
        environment = nvfuser_variables() | self.device.fork_environment()
        kernels = self.inputs_folder if self.abilities.executor else None
        request = ForkRequest(job, str(Path.cwd()), environment, abilities, kernels)
        worker = self.inductor_worker if job.needs_inductor else self.worker
        fresh = worker.replies(request, self.timeout, self.shared.listener)
        answers = self.shared.answers
        return answers.replies(worker.key, request, fresh) if answers else fresh

    def _unless_present(self, folder: str, package: str, needed_by: str) -> str | None:
        given = map(Path, filter(None, self.python_path.split(os.pathsep)))
        if any((each / folder).is_dir() for each in (*self.toolchain.interpreter.path, *given)):
            return None
        return self._extra_package(package, needed_by)

    def _extra_package(self, package: str, needed_by: str = "") -> str:
        installer = Installer(self.shared.listener)
        return str(
            extras.extra_packages(self.toolchain.interpreter, [package], installer, needed_by)
        )


def _abilities(gpu: Device, values: bool | None, memory_bytes: int) -> Abilities:
    """Return what a GPU does under `Request.values`. A real one needs no budget."""
    checks = values is not False
    if not isinstance(gpu, VirtualDevice):
        return Abilities(measures_time=True, computes_values=True, checks_values=checks)
    executor = devices.executor_settings(memory_bytes)
    return Abilities(False, True, executor, checks_values=checks, has_budget=not values)


def _uses_inputs(abilities: Abilities) -> bool:
    return abilities.checks_values or abilities.measures_time


@contextlib.contextmanager
def open_targets(
    request: Request, listener: Listener, workers: WorkerPool | None = None
) -> Iterator[list[Target]]:
    """Give a target for each toolchain and GPU. Without a pool, the workers end with the block."""
    resources.remove_abandoned()
    pool = workers or WorkerPool()
    pool.next_run()
    setup, memory = pool.setup(request, listener), MemoryPool(resources.usable_bytes())
    gpus = {gpu: _abilities(gpu, request.values, memory.total) for gpu in setup.gpus}
    with contextlib.ExitStack() as stack:
        has_values = any(map(_uses_inputs, gpus.values()))
        folder = stack.enter_context(resources.inputs_folder()) if has_values else None
        if workers is None:
            stack.callback(pool.close)  # before that folder is removed
        slots = {count: threading.Semaphore(count) for count in (1, resources.max_forks())}
        shared = Shared(
            setup.driver, memory, slots, folder, pool.answers, listener, request.packages
        )

        def target(toolchain: ReadyToolchain, gpu: Device) -> Target:
            python = toolchain.interpreter
            environment = gpu.worker_environment(python)
            if request.packages:
                added = extras.extra_packages(python, request.packages, Installer(listener))
                environment["PYTHONPATH"] = build.prepended("PYTHONPATH", added)
            plain, for_inductor = (
                pool.worker(python.executable, environment | more, toolchain.remedy)
                for more in ({}, {IMPORT_INDUCTOR: "1"})
            )
            python_path = environment.get("PYTHONPATH", "")
            workers = plain, for_inductor
            able, on_gpu = _abilities(gpu, request.values, memory.total), partial(target, toolchain)
            return Target(
                gpu, able, toolchain, python_path, *workers, request.timeout, shared, on_gpu
            )

        yield [target(*each) for each in product(setup.toolchains, gpus)]
