"""The plan in which nvFuser segments, schedules and runs the program."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from fusionlab.plans import NvFuser
from fusionlab.probes import Observation
from fusionlab.worker.execution import eager
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.nvfuser.observer import Observer
from fusionlab.worker.nvfuser.replay import Replay
from fusionlab.worker.plans import Execute, Runnable


class OnNvFuser(Runnable):
    builds = NvFuser
    plan: NvFuser

    def bind(self, inputs: list[Any]) -> Execute:
        return self._replay.executor(inputs)

    @cached_property
    def _replay(self) -> Replay:
        replay = Replay(self.program)
        if self.plan.earlier_call is not None:  # so that its kernels are reused
            with eager.paused():
                replay.executor(make_inputs(replace(self.program, inputs=self.plan.earlier_call)))()
        return replay

    def observe(self) -> Observation:
        """Observe it as a definition's first call. `ObserveCalls` is for the later ones."""
        observer = Observer(self.program)  # it sets nvFuser's options, so it comes first
        replay, inputs = Replay(self.program), make_inputs(self.program)
        return observer.observe(replay.describe(), inputs, replay.executor(inputs))
