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

Tensors = dict[tuple[str, int], Any]  # by their kind, such as "gradient", and their position

_STEPS = 2  # an optimizer's first step is unlike its later ones
_NOISE_FACTOR = 3


def run(job: CompareModels, module: Any) -> ModelCheck:
    model, used = Model(job), set[str]()
    fusions = {each for fusions in module._REGIONS.values() for each in fusions}
    for fusion in fusions:
        _note_use(fusion, used)
    with inductor.usable():
        if lazy.current:
            inductor.replace_by_eager()
        theirs, ours = _tensors(model, job.tracer), _tensors(model, job.tracer, module.transform())
        far = unlike = [
            key for key in theirs | ours if not _is_same(theirs.get(key), ours.get(key))
        ]
        if unlike and not lazy.current and theirs.keys() == ours.keys():
            again = _tensors(model, job.tracer)  # a GPU's atomic sums differ on each run
            far = [
                key
                for key in unlike
                if not module._is_close(ours[key], theirs[key])
                and not _distance(ours, theirs, key)
                <= _NOISE_FACTOR * _distance(again, theirs, key)
            ]
    floats = {key: x for key, x in theirs.items() if x.is_floating_point()}
    finite = {kind for (kind, _), x in floats.items() if x.isfinite().any()}
    given_up = (f"{each.name}: {why}" for each in fusions for why in each._verdicts.values() if why)
    return ModelCheck(
        compared=dict(Counter(kind for kind, _ in theirs)),
        regions=tuple(used),
        difference=next((f"{kind} {position}" for kind, position in far), None),
        is_exact=not unlike,
        not_finite=next((kind for kind, _ in floats if kind not in finite), None),
        given_up=next(given_up, None),
    )


def _note_use(fusion: Any, used: set[str]) -> None:
    attempt = fusion.attempt

    def attempt_and_note(inputs: Any) -> Any:
        if (outputs := attempt(inputs)) is not None:
            used.add(fusion.name)
        return outputs

    fusion.attempt = attempt_and_note


def _tensors(model: Model, tracer: str | None, *transforms: Any) -> Tensors:
    """Run a new copy of the model, and return what it computes, and what it changes."""
    torch.compiler.reset()
    call, found = model.compiled(tracer, *transforms), {}
    inputs = [each for each in tree_flatten([call.args, call.kwargs])[0] if torch.is_tensor(each)]
    state = [each for each in places.state() if call.is_step or not each.requires_grad]
    watched = {"updated input": inputs, "updated parameter": state}
    before = {kind: [each.detach().clone() for each in own] for kind, own in watched.items()}
    for _ in range(_STEPS if call.is_step else 1):
        for name, work in call.directions():
            found["output" if name == FORWARD else "gradient"] = tree_flatten(work())[0]
    for kind, own in watched.items():
        pairs = zip(before[kind], own, strict=True)
        found[kind] = [None if _is_same(old, new) else new for old, new in pairs]
    return {
        (kind, position): each.detach().clone()
        for kind, values in found.items()
        for position, each in enumerate(values)
        if torch.is_tensor(each)
    }


def _is_same(theirs: Any, ours: Any) -> bool:
    if theirs is None or ours is None or (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    return bool(((ours == theirs) | (ours.isnan() & theirs.isnan())).all())


def _distance(first: Tensors, second: Tensors, key: tuple[str, int]) -> float:
    return float((first[key].double() - second[key].double()).norm())
