"""Running a whole model without and with its merged module, and comparing the two."""

from collections import Counter
from typing import Any

import torch
from torch.utils._pytree import tree_flatten

from fusionlab.jobs import CompareModels
from fusionlab.results.merged import ModelCheck
from fusionlab.results.result import FORWARD
from fusionlab.worker.execution import lazy
from fusionlab.worker.pytorch import inductor
from fusionlab.worker.record.models import places
from fusionlab.worker.record.models.torch_case import Model

_STEPS = 2  # an optimizer's first step is unlike its later ones
_NOISE_FACTOR = 3


def run(job: CompareModels, module: Any) -> ModelCheck:
    model, calls = Model(job), Counter[str]()
    for fusion in {each for fusions in module._REGIONS.values() for each in fusions}:
        _count_calls(fusion, calls)
    with inductor.usable():
        if lazy.current:
            inductor.replace_by_eager()
        theirs, ours = _tensors(model, job.tracer), _tensors(model, job.tracer, module.transform())
        unlike = [name for name in theirs if not _is_same(theirs[name], ours.get(name))]
        far = [
            name
            for name in unlike
            if lazy.current or not module._is_close(ours[name], theirs[name])
        ]
        if far and not lazy.current:  # a GPU's atomic sums differ on each run
            again = _tensors(model, job.tracer)
            far = [
                name
                for name in far
                if not _distance(ours, theirs, name)
                <= _NOISE_FACTOR * _distance(again, theirs, name)
            ]
    finite = Counter(name.rpartition(" ")[0] for name, x in theirs.items() if x.isfinite().any())
    del finite["input"]
    return ModelCheck(dict(finite), tuple(calls), next(iter(far), None), not unlike)


def _count_calls(fusion: Any, calls: Counter[str]) -> None:
    launch = fusion.launch

    def counted(*arguments: Any) -> Any:
        calls[fusion.name] += 1
        return launch(*arguments)

    fusion.launch = counted


def _tensors(model: Model, tracer: str | None, *transforms: Any) -> dict[str, Any]:
    """Run a new copy of the model, and return by name all that it computes or updates."""
    torch.compiler.reset()
    call, found = model.compiled(tracer, *transforms), {}
    state = places.state()
    inputs = [each for each in tree_flatten([call.args, call.kwargs])[0] if torch.is_tensor(each)]
    versions = [each._version for each in state]
    for _ in range(_STEPS if call.is_step else 1):
        for name, work in call.directions():
            found["output" if name == FORWARD else "gradient"] = tree_flatten(work())[0]
    is_changed = (call.is_step or x._version != old for x, old in zip(state, versions, strict=True))
    found |= {
        "input": inputs,
        "parameter": [x for x, new in zip(state, is_changed, strict=True) if new],
    }
    return {
        f"{kind} {position}": each.detach()
        for kind, values in found.items()
        for position, each in enumerate(filter(torch.is_tensor, values))
    }


def _is_same(theirs: Any, ours: Any) -> bool:
    if ours is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    return bool(((ours == theirs) | (ours.isnan() & theirs.isnan())).all())


def _distance(first: dict[str, Any], second: dict[str, Any], name: str) -> float:
    return float((first[name].double() - second[name].double()).norm())
