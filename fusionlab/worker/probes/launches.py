"""The probes of what a trial launches and how long that takes, in a later call too."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fusionlab.dumps import segments
from fusionlab.dumps.capture import RECOMPILE_MARK, Execution
from fusionlab.dumps.ir import DumpError
from fusionlab.ir.program import Program
from fusionlab.probes import KernelCode, Launches, Observation, ObserveCalls, ObservedCall, Timing
from fusionlab.results.answers import BaselineRun, Samples
from fusionlab.worker import failures, fork, plans
from fusionlab.worker.fork import handles
from fusionlab.worker.gpu import device, driver, timing
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.nvfuser.loading import load_frontend
from fusionlab.worker.nvfuser.observer import Observer
from fusionlab.worker.nvfuser.options import set_options
from fusionlab.worker.nvfuser.replay import Replay


@handles(Launches)
def launches(job: Launches) -> Observation | BaselineRun:
    set_options(job.program)
    return plans.build(job.plan, job.program).observe()


@handles(KernelCode)
def kernel_code(job: KernelCode) -> Observation | BaselineRun:
    driver.use_nvrtc(driver.NvrtcUse.SKIP)
    return launches(job)


@handles(Timing)
def measure(job: Timing) -> Samples:
    set_options(job.program)
    before = device.process_count()  # this process is not among them until it makes a tensor
    samples = timing.sample(plans.build(job.plan, job.program).executor())
    return replace(samples, shared_gpu=bool(before) or (device.process_count() or 0) > 1)


@handles(ObserveCalls)
def observe_calls(job: ObserveCalls) -> None:
    """Replay the calls of one definition in their order, so that nvFuser reuses what it would."""
    definition = _Definition(_with_common_options(job.programs))
    for index, program in enumerate(job.programs):
        try:
            fork.send_event(definition.call(index, program, is_wanted=index in job.wanted))
        except Exception as error:
            fork.send_event(ObservedCall(index, failures.describe(error, None)))


def _with_common_options(programs: tuple[Program, ...]) -> Program:
    """Return the first program, with only the options that all of them have."""
    first = programs[0]
    enable = tuple(o for o in first.enable if all(o in each.enable for each in programs))
    disable = tuple(o for o in first.disable if all(o in each.disable for each in programs))
    return replace(first, enable=enable, disable=disable)


@dataclass
class _Compiled:
    """One segmentation with its kernels, which nvFuser calls a kernel runtime."""

    index: int  # of the call that made it
    dumps: Execution
    recompiled: str = ""  # what later calls printed as they compiled its kernels again


class _Definition:
    def __init__(self, program: Program) -> None:
        self._program, self._observer = program, Observer(program)
        self._fd = load_frontend().define(program).fd
        self._compiled: dict[str, _Compiled] = {}  # by their code

    def call(self, index: int, program: Program, is_wanted: bool) -> ObservedCall:
        """Execute the definition on a program's inputs, and observe that if it is wanted."""
        inputs = make_inputs(program)
        enable = [each for each in program.enable if each not in self._program.enable]
        disable = [each for each in program.disable if each not in self._program.disable]
        execute = partial(load_frontend().execute_with, self._fd, inputs, enable, disable)
        if not is_wanted:
            self._used_by(index, self._observer.output.run(execute), inputs)
            return ObservedCall(index)
        seen = self._observer.observe(Replay(program).describe(), inputs, execute)
        used = self._used_by(index, seen.dumps.first, inputs)
        if used.index == index:
            return ObservedCall(index, seen)
        dumps = replace(seen.dumps, first=replace(used.dumps, trace=""), recompiled=used.recompiled)
        recompiled = RECOMPILE_MARK in seen.dumps.first.trace
        return ObservedCall(index, replace(seen, dumps=dumps), used.index, recompiled)

    def _used_by(self, index: int, first: Execution, inputs: list[Any]) -> _Compiled:
        """Return what the call with this first execution ran, and remember it if it is new."""
        code = load_frontend().compiled_code(self._fd, inputs)
        if segments.has_segmented(first):
            self._compiled[code] = _Compiled(index, first)
        elif code not in self._compiled:
            raise DumpError("a call reused kernels that no earlier call compiled")
        elif RECOMPILE_MARK in first.trace:
            self._compiled[code].recompiled += first.printed
        return self._compiled[code]
