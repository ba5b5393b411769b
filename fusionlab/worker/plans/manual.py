"""The plan in which the program runs under a schedule other than nvFuser's automatic one."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

from fusionlab.plans import Manual
from fusionlab.probes import Observation
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.nvfuser import scheduled
from fusionlab.worker.nvfuser.observer import Observer
from fusionlab.worker.nvfuser.replay import Replay
from fusionlab.worker.plans import Execute, Runnable


class Scheduled(Runnable):
    builds = Manual
    plan: Manual

    def bind(self, inputs: list[Any]) -> Execute:
        """The first execution applies the schedule, as its steps may compile."""
        names = cache(partial(scheduled.apply, self.plan.schedule, self.program, inputs))
        call, outputs = compile(self.plan.schedule.call, "schedule", "eval"), self.program.outputs

        def execute() -> list[Any]:
            got = list(eval(call, names()))
            if len(got) == len(outputs):  # a lone kernel returns the inputs that it updates too
                return [
                    each for each, output in zip(got, outputs, strict=True) if output.alias is None
                ]
            return got

        return execute

    def observe(self) -> Observation:
        observer = Observer(self.program)  # it sets nvFuser's options, so it comes first
        inputs = make_inputs(self.program)
        seen = observer.observe(Replay(self.program).describe(), inputs, self.bind(inputs))
        return replace(seen, dumps=replace(seen.dumps, is_manual=True))
