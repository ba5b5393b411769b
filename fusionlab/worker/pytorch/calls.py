"""Calling PyTorch code forward and backward, and watching what each direction launches."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from fusionlab.errors import FusionError
from fusionlab.results.answers import BaselineOp, BaselineRun, Samples
from fusionlab.worker.gpu import device, timing
from fusionlab.worker.gpu.cupti import CuptiUnavailable
from fusionlab.worker.pytorch import inductor
from fusionlab.worker.pytorch.aten_log import AtenLog
from fusionlab.worker.pytorch.inductor import Planned, UncompiledKernel

_TRITON = "Triton kernels"


@dataclass(frozen=True)
class Call:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)
    backward: bool = False
    is_step: bool = False  # it calls `backward()` itself

    def directions(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """Yield each direction's name and work, which must be done before the next is asked for."""
        returned: list[Any] = []

        def forward() -> Any:
            with torch.set_grad_enabled(self.backward or self.is_step):
                returned[:] = [self.function(*self.args, **self.kwargs)]  # timing repeats this
            return returned

        yield "forward", forward
        if self.is_step or not self.backward:
            return
        outputs = [each for each in tree_flatten(returned)[0] if getattr(each, "requires_grad", 0)]
        if not outputs:
            raise FusionError(
                "backward=True, but no output needs a gradient: give an input requires_grad=True"
            )
        leaves, gradients = _leaves(outputs), [torch.randn_like(each) for each in outputs]

        def backward() -> Any:
            with torch.autograd.set_multithreading_enabled(False):
                return torch.autograd.grad(outputs, leaves, gradients, allow_unused=True)

        yield "backward", backward


def first_pass(call: Call, before: Callable[[str], None]) -> dict[str, Planned]:
    """Run each direction once, so that it compiles. Return what Inductor planned for it."""
    planned = {}
    for name, work in call.directions():
        before(name)
        with inductor.planning() as planned[name]:
            work()
    return planned


def watch(call: Call, planned: dict[str, Planned], log: AtenLog) -> dict[str, BaselineRun]:
    """Return each direction's ops. Where time is measured, a sample is the sum of its launches.

    Without CUPTI there are no ops, and a sample is the span between two events.
    """
    try:
        return _launches(call, planned, log)
    except CuptiUnavailable:
        if not device.abilities.measures_time:
            raise
        return {name: BaselineRun(None, each) for name, each in spans(call).items()}


def spans(call: Call) -> dict[str, Samples]:
    """Time each direction without CUPTI. The host's time is left out, as much of it is ours."""
    found = timing.sample_parts(call.directions)
    return {name: replace(each, host_us=()) for name, each in found.items()}


def _launches(call: Call, planned: dict[str, Planned], log: AtenLog) -> dict[str, BaselineRun]:
    is_timed = device.abilities.measures_time
    flush = timing.l2_flusher() if is_timed else lambda: None
    passes = defaultdict(list)
    totals: dict[str, list[float]] = defaultdict(list)
    triton_launches = {}
    for _ in range(timing.WATCHED_PASSES if is_timed else 1):
        for name, work in call.directions():
            flush()
            UncompiledKernel.launches = 0
            ops, us = log.watch(work)
            passes[name].append(ops)
            totals[name] += [] if us is None else [us]
            triton_launches[name] = UncompiledKernel.launches
    if is_timed:
        return {name: measured(passes[name], totals[name]) for name in passes}
    return {
        name: _with_triton(passes[name][0], triton_launches[name], planned[name]) for name in passes
    }


def measured(passes: Sequence[Sequence[BaselineOp]], totals: Sequence[float]) -> BaselineRun:
    def with_median(op: BaselineOp, *later: BaselineOp) -> BaselineOp:
        return replace(op, us=timing.median_us(each.us for each in (op, *later)))

    ops = tuple(map(with_median, *(each for each in passes if len(each) == len(passes[0]))))
    if len(totals) < 2:
        return BaselineRun(ops, None, not_timed="CUPTI gave no durations")
    return BaselineRun(ops, Samples(tuple(totals), host_us=(), held=True))


def _with_triton(ops: Sequence[BaselineOp], launches: int, planned: Planned) -> BaselineRun:
    """Add the kernels that were not built, with the bytes that their loops touch."""
    if not launches:
        return BaselineRun(tuple(ops), None)
    why = None
    if planned.has_lookups:
        why = "the bytes of its lookups by indices are not known"
    elif launches > planned.kernels:
        why = "the bytes of some of its kernels are not known"
    scheduler = max(planned.bytes, key=planned.bytes.__getitem__, default=None)
    triton = BaselineOp(_TRITON, planned.bytes.total(), launches, 0, scheduler=scheduler)
    return BaselineRun((*ops, triton), None, not_timed=why)


def _leaves(outputs: Sequence[Any]) -> list[Any]:
    """Return the parameters and inputs that these outputs' gradients lead to."""
    nodes = [each.grad_fn for each in outputs if each.grad_fn]
    seen = set(nodes)
    for node in nodes:
        new = [each for each in dict(node.next_functions) if each and each not in seen]
        seen.update(new)
        nodes += new
    leaves = [each for each in outputs if each.is_leaf]
    return leaves + [node.variable for node in nodes if hasattr(node, "variable")]
