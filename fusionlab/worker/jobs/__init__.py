"""Handling a request in its fork, and the jobs of `fusionlab/jobs.py`."""

import os
import re
from importlib import metadata
from multiprocessing.connection import Connection
from typing import Any

import torch

from fusionlab.jobs import IMPORT_INDUCTOR, Batch, DescribeMachine, FileJob, ForkRequest
from fusionlab.results.answers import Machine
from fusionlab.results.result import Gpu, Toolchain
from fusionlab.worker import failures, fork
from fusionlab.worker.execution import eager, lazy
from fusionlab.worker.fork import handles
from fusionlab.worker.gpu import bindings, device, driver
from fusionlab.worker.nvfuser import loading
from fusionlab.worker.pytorch import inductor
from fusionlab.worker.record import reads


def warm_up() -> None:
    """Do once, before any fork, what all of them need."""
    loading.import_before_forking()
    if os.environ.pop(IMPORT_INDUCTOR, None):
        inductor.import_before_forking()
    device.restore_loader_variables()


def handle(connection: Connection) -> None:
    """Do the job of one request, and send its answer or its failure."""
    fork.connect(connection)
    request: ForkRequest = connection.recv()
    job, file = request.job, None
    os.chdir(request.folder)
    os.environ.update(request.environment)
    device.abilities = request.abilities
    if isinstance(job, FileJob):
        file = job.file
        os.environ.update(job.toggles.environment(os.environ))
        reads.report_to(lambda name: fork.send("read", name))
    elif not job.needs_values:
        # Without its cache, torch counts no memory, and waits for the GPU to free each tensor.
        os.environ.pop("PYTORCH_NO_CUDA_MEMORY_CACHING", None)
    try:
        with fork.cleanup:
            if request.kernels_folder:  # other jobs tell of the compiler, and so must run it
                reuses = job.reuses_kernels or (job.needs_values and not file)
                use = driver.NvrtcUse.REUSE if reuses else driver.NvrtcUse.COMPILE
                driver.use_nvrtc(use, request.kernels_folder)
            if not request.abilities.measures_time:
                bindings.watch()
            if request.abilities.executor:
                (lazy if file else eager).start(request.abilities.executor)
            answer = fork.do(job)
        fork.send("answer", answer)
    except BaseException as error:  # a user's exit() included
        fork.send("failed", failures.describe(error, file))


@handles(Batch)
def batch(job: Batch[Any]) -> tuple[Any, ...]:
    answers = []
    for each in job.jobs:
        try:
            answers.append(fork.do(each))
        except Exception as error:
            answers.append(failures.describe(error, None))
    return tuple(answers)


@handles(DescribeMachine)
def describe_machine(job: DescribeMachine) -> Machine:
    torch.cuda.init()
    title = torch.cuda.get_device_name()
    if job.virtual:
        title = title.removeprefix("virtual ")
    hardware = job.virtual or device.hardware()
    gpu = Gpu(
        job.gpu_name, bool(job.virtual), title, round(device.peak_gb_s(), 1) or None, hardware
    )
    return Machine(gpu, _toolchain(), _capabilities())


def _capabilities() -> str:
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return " ".join(
        f"{major}.{minor}{'+PTX' if kind == 'compute' else ''}" for kind, major, minor in built
    )


def _toolchain() -> Toolchain:
    module = loading.load_frontend().module
    name, version = "custom", str(module.version())
    for distribution in metadata.distributions():
        if wheel := re.fullmatch(r"nvfuser[-_](cu\d+)[-_](torch\d+)", distribution.name or ""):
            name, version = f"{wheel[1]}-{wheel[2]}", distribution.version
    torch_version = str(torch.__version__).partition("+cu")[0]
    return Toolchain(name, version, torch_version, str(torch.version.cuda), module.__name__)
