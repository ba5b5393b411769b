"""The plan in which torch.compile runs the torch reference, or a user's own callable."""

from dataclasses import replace
from functools import cache
from typing import Any

import torch

from fusionlab.errors import FusionError
from fusionlab.jobs import CompiledRuns
from fusionlab.plans import INDUCTOR_PLANS, Inductor
from fusionlab.results.answers import BaselineRun
from fusionlab.worker import fork
from fusionlab.worker.gpu import device
from fusionlab.worker.gpu.tensors import make_inputs
from fusionlab.worker.plans import Execute, Runnable
from fusionlab.worker.pytorch import calls, inductor
from fusionlab.worker.pytorch.aten_log import AtenLog
from fusionlab.worker.pytorch.calls import Call
from fusionlab.worker.pytorch.inductor import Planned
from fusionlab.worker.values import reference

_MAX_REASON_LENGTH = 150
_aten_log = cache(AtenLog)  # CUPTI takes one subscriber


class UnderInductor(Runnable):
    builds = Inductor
    plan: Inductor

    def bind(self, inputs: list[Any]) -> Execute:
        if not device.abilities.measures_time:
            raise FusionError("torch.compile's kernels are not built on a virtual GPU")
        # Compiling executes it once, which must not update the inputs.
        call, _ = _compile(self._traced(make_inputs(self.program)), self.plan, whole=True)
        tensors = [each for each in inputs if isinstance(each, torch.Tensor)]
        function = torch.no_grad()(call.function)
        return lambda: list(function(*tensors))

    def observe(self) -> BaselineRun:
        compiled = _compile(self._traced(make_inputs(self.program)), self.plan, whole=True)
        return calls.watch(*compiled, _aten_log())["forward"]

    def _traced(self, inputs: list[Any]) -> Call:
        """Return the torch reference as a graph, which leaves Dynamo nothing to stumble on."""
        from torch.fx.experimental.proxy_tensor import make_fx

        _use_inductor()
        reference.require_supported(self.program)
        tensors = {i: each for i, each in enumerate(inputs) if isinstance(each, torch.Tensor)}

        def run(*traced: Any) -> list[Any]:
            given = dict(enumerate(inputs)) | dict(zip(tensors, traced, strict=True))
            return reference.execute(self.program, list(given.values()))

        return Call(make_fx(run, tracing_mode="fake")(*tensors.values()), list(tensors.values()))


def of_call(call: Call) -> list[CompiledRuns]:
    """Run a user's callable under each of Inductor's plans. Return an item for each direction."""
    _use_inductor()
    directions = ["forward", "backward"] if call.backward and not call.is_step else ["forward"]
    runs = {}
    for plan in INDUCTOR_PLANS:
        try:
            runs[plan.name] = calls.watch(*_compile(call, plan, whole=False), _aten_log())
        except FusionError as error:
            runs[plan.name] = dict.fromkeys(directions, BaselineRun(None, None, str(error)))
    return [{name: run[direction] for name, run in runs.items()} for direction in directions]


@cache
def _use_inductor() -> None:
    inductor.require_known_version()
    fork.cleanup.enter_context(inductor.usable())


def _compile(call: Call, plan: Inductor, whole: bool) -> tuple[Call, dict[str, Planned]]:
    """Return the compiled call, and what Inductor planned for each direction."""
    options = {"combo_kernels": plan.combo_kernels}
    function = torch.compile(call.function, fullgraph=whole, dynamic=False, options=options)
    compiled = replace(call, function=function)
    begun: list[str] = []
    try:
        return compiled, calls.first_pass(compiled, begun.append)
    except Exception as error:
        inner = getattr(error, "inner_exception", error)
        where = " in the backward pass" if "backward" in begun else ""
        cause = f"{type(inner).__name__}: {str(inner).strip()}".partition("\n")[0]
        raise FusionError(f"it failed{where} with {cause[:_MAX_REASON_LENGTH]}") from None
