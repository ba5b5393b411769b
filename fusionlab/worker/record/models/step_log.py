"""Watching one call of a model: its regions, the ops outside them, and what depends on what."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from fusionlab.dumps.capture import Activity
from fusionlab.dumps.launches import total_us
from fusionlab.ir.places import fields_of
from fusionlab.results.answers import BaselineOp, RegionCall
from fusionlab.results.result import BACKWARD, OPTIMIZER, RegionEnd
from fusionlab.worker.execution import aten
from fusionlab.worker.gpu import device
from fusionlab.worker.gpu.cupti import CuptiUnavailable
from fusionlab.worker.pytorch.aten_log import (
    OTHER_KERNELS,
    AtenLog,
    looked_up_bytes,
    tensor_bytes,
    with_launches,
)
from fusionlab.worker.record.models import places, traces

# The ops that Thunder gives to nvFuser only with an option, or without an executor of their own.
_OPTIONS = {
    "linear": "nv_enable_linear",
    "matmul": "nv_enable_matmul",
    **dict.fromkeys(["scatter", "index_put"], "nv_enable_scatter"),
}
_OF_EXECUTORS = {
    "sdpa": ("scaled_dot_product_attention", 'executors=["nvfuser"], nv_enable_sdpa=True'),
    "torchcompile_xentropy": ("cross_entropy", 'executors=["sdpa", "nvfuser"]'),
}


@dataclass
class _Step:
    direction: str
    op: BaselineOp | None = None
    region: int | None = None
    end: RegionEnd | None = None
    # Without these, it is taken to depend on all that came before.
    reads: set[Any] | None = None
    writes: set[Any] = field(default_factory=set)


@dataclass
class Watched:
    """One direction of one call."""

    regions: list[RegionCall] = field(default_factory=list)
    outside: list[BaselineOp] = field(default_factory=list)
    activities: list[Activity] = field(default_factory=list)

    @property
    def us(self) -> float | None:
        return total_us(self.activities)


class StepLog(AtenLog):
    def __init__(self) -> None:
        super().__init__()
        self.pass_name = ""  # "forward" or "backward", as fusionlab runs them
        self.no_cupti: str | None = None  # why no launches are seen
        self._steps: list[_Step] = []

    @property
    def direction(self) -> str:
        """A training step has all its directions in one call."""
        if torch._C._current_graph_task_id() != -1:
            return BACKWARD
        owners = (each.owner for each in places.running())
        is_optimizer = any(isinstance(each, torch.optim.Optimizer) for each in owners)
        return OPTIMIZER if is_optimizer else self.pass_name

    def watch_pass(self, work: Any, found: defaultdict[str, Watched]) -> None:
        """Add what some work does to its directions."""
        self._steps = []
        activities = self._launches(work)
        ops = {i: step.op for i, step in enumerate(self._steps) if step.op}
        launching = with_launches(ops, activities) | {
            i: op for i, op in ops.items() if op.kernels or self.no_cupti
        }
        for each in activities:
            found[self._steps[each.position or 0].direction].activities.append(each)
        earlier = max(
            (call.depth + 1 for each in found.values() for call in each.regions), default=0
        )
        depths = (earlier + each for each in _depths(self._steps, set(launching)))
        for position, (step, depth) in enumerate(zip(self._steps, depths, strict=True)):
            if step.region is not None:
                found[step.direction].regions.append(RegionCall(step.region, step.end, depth))
            elif position in launching:
                found[step.direction].outside.append(launching[position])

    def _launches(self, work: Any) -> list[Activity]:
        """Without CUPTI, the regions and ops are still noted, and any op may have launched."""
        try:
            return self.activities(work)
        except CuptiUnavailable as reason:
            if not device.abilities.measures_time:  # an estimate needs the launches
                raise
            self.no_cupti = str(reason)
        with self.logging():
            work()
        return []

    @contextlib.contextmanager
    def region(
        self, number: int, end: RegionEnd | None, inputs: Sequence[Any], updated: Sequence[Any]
    ) -> Iterator[list[Any]]:
        """Take all that the block launches as a region's. It puts its outputs in the list."""
        outputs, reads = list[Any](), _memories(inputs)
        self._steps.append(step := _Step(self.direction, region=number, end=end, reads=reads))
        with self.at(len(self._steps) - 1):
            yield outputs
        step.writes = _memories(outputs) - reads | _memories(updated)

    def on_triton(self, reads: Sequence[Any], writes: Sequence[Any], tables: Sequence[Any]) -> None:
        """Take a launch that a virtual GPU passes over. Its bytes are those of its tensors."""
        results = [each for each in writes if torch.is_tensor(each)]
        size = sum(map(tensor_bytes, [*reads, *results]))
        size += sum(looked_up_bytes(each, results[0], None) for each in tables)
        reads = [*reads, *tables]
        op = self._placed(BaselineOp("Triton kernel", size, 1, 0, scheduler="pointwise"))
        self._steps.append(
            _Step(self.direction, op, reads=_memories(reads), writes=_memories(writes))
        )

    def next_position(self) -> int:
        self._steps.append(_Step(self.direction))
        return len(self._steps) - 1

    def position_between_ops(self) -> int:
        between = _Step(self.direction, self._placed(OTHER_KERNELS))
        if self._steps[-1:] != [between]:
            self._steps.append(between)
        return len(self._steps) - 1

    def note(self, position: int, described: BaselineOp, op: Any, given: Any, results: Any) -> None:
        step = self._steps[position]
        step.op = self._placed(described)
        # The host may decide on what follows by a value that it reads.
        if any(map(aten.is_on_gpu, aten.leaves(results))) or op._schema.is_mutable:
            step.reads = _memories(given)
            step.writes = _memories(results) - step.reads | _memories(aten.mutated(op, *given))

    def _placed(self, op: BaselineOp) -> BaselineOp:
        frames = list(places.running())
        if not (running := traces.running(frames)):
            is_inductors = any(map(_is_in_inductors_part, frames))
            executor = "inductor" if is_inductors else "eager"
            return replace(op, executor=executor, **fields_of(places.of_frames(frames)))
        trace, symbol = running
        name, executor = symbol.sym.name, getattr(symbol.sym.executor, "name", "torch")
        name, option = _OF_EXECUTORS.get(executor, (name.removeprefix("torch.ops.aten."), None))
        if name in _OPTIONS and not trace.options.get(_OPTIONS[name]):
            option = f"{_OPTIONS[name]}=True"
        place = fields_of(traces.place_of(symbol) or places.of_frames(frames))
        return replace(op, thunder_op=name, executor=executor, option=option, **place)


def _is_in_inductors_part(frame: places.Frame) -> bool:
    """thunderfx wraps each part of a graph that it leaves to Inductor, but not its backward."""
    return type(frame.owner).__name__ == "ModuleWrapper" or "/_aot_autograd/" in frame.file


def _memories(values: Any) -> set[Any]:
    """Return keys of these tensors' storages. While a key lives, no other storage equals it."""
    tensors = (x for x in aten.leaves(values) if torch.is_tensor(x) and x.layout == torch.strided)
    return {StorageWeakRef(x.untyped_storage()) for x in tensors}


def _depths(steps: Sequence[_Step], launching: set[int]) -> Iterator[int]:
    """Yield for each step the most regions on a path to it. Equal depths mean no path between."""
    written: dict[Any, int] = defaultdict(int)
    used: dict[Any, int] = defaultdict(int)
    floor = deepest = 0
    for position, step in enumerate(steps):
        if step.reads is None and position in launching:
            floor = deepest
        reads = step.reads or set()
        depth = max([floor, *(written[x] for x in reads), *(used[x] for x in step.writes)])
        yield depth
        depth += step.region is not None
        deepest = max(deepest, depth)
        written |= dict.fromkeys(step.writes, depth)
        used |= {x: max(used[x], depth) for x in reads | step.writes}
