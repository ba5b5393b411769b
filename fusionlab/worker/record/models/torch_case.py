"""Calling a @torch_case, for its callable and its inputs."""

import random
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_map

from fusionlab.cases import Case
from fusionlab.errors import FusionError
from fusionlab.jobs import CaseChoice, ModelJob
from fusionlab.worker.execution import lazy
from fusionlab.worker.gpu.tensors import torch_dtype
from fusionlab.worker.pytorch.calls import Call
from fusionlab.worker.record import case_file
from fusionlab.worker.record.models import compiling, places

_MARKS_OF_DYNAMO = {"_torchdynamo_orig_callable", "dynamo_ctx"}
_IS_COMPILED = (
    "return the plain module or function, not one from torch.compile: "
    "fusionlab gives it to Thunder, and with --against compile to torch.compile"
)


class Model:
    """One variant of a @torch_case. It is made anew for each use, from the same random numbers."""

    def __init__(self, job: ModelJob[Any], definition: type | None = None) -> None:
        with places.watching_modules():
            self._case = case_file.load_cases(job, definition)[job.case.index]
        self._choice, self.is_step = job.case, job.is_step
        self._states = random.getstate(), torch.get_rng_state(), torch.cuda.get_rng_state()
        lazy.require_launches()

    def as_given(self) -> Call:
        setters = random.setstate, torch.set_rng_state, torch.cuda.set_rng_state
        for set_state, state in zip(setters, self._states, strict=True):
            set_state(state)
        with places.watching_modules(is_case=True):
            call = _call_of(self._case, self._choice)
        places.name_modules(compiling.plain(call.function))
        return replace(call, is_step=self.is_step)

    def plain(self) -> Call:
        call = self.as_given()
        return replace(call, function=compiling.plain(call.function))

    def compiled(self, tracer: str | None, *transforms: Any) -> Call:
        """Without a tracer, it is the user's own, or else thunder.jit."""
        call = self.as_given()
        return replace(call, function=compiling.compiled(call.function, tracer, *transforms))

    def run_plain(self) -> None:
        """Raise the errors that it has without Thunder, and learn whether it is a training step."""
        call = self.plain()
        try:
            next(call.directions())[1]()
        except RuntimeError as error:
            if call.backward or call.is_step or "does not require grad" not in str(error):
                raise
            self.is_step = True
            self.run_plain()


def _call_of(case: Case, choice: CaseChoice) -> Call:
    """Return what a variant returns. Its inputs are a list, a dict of keywords, or one tensor."""
    line = case_file.line_of(case)
    match case.function(**case_file.arguments(case, choice)):
        case [function, torch.Tensor() as tensor] if callable(function):
            call = Call(function, [tensor], {}, case.backward)
        case [function, list() | tuple() as args] if callable(function):
            call = Call(function, args, {}, case.backward)
        case [function, dict() as kwargs] if callable(function):
            call = Call(function, [], kwargs, case.backward)
        case _:
            raise FusionError("a @torch_case must return a callable and a list of its inputs", line)
    if _MARKS_OF_DYNAMO & {*dir(type(function)), *getattr(function, "__dict__", ())}:
        raise FusionError(_IS_COMPILED, line)
    tensors = [each for each in tree_flatten([call.args, call.kwargs])[0] if torch.is_tensor(each)]
    if tensors and not any(each.is_cuda for each in tensors):
        raise FusionError("its inputs are on the CPU: create them with device='cuda'", line)
    if isinstance(function, torch.nn.Module) and any(p.is_cpu for p in function.parameters()):
        raise FusionError("its module's parameters are on the CPU: call .cuda() on it", line)
    return _retyped(call, torch_dtype(choice.retype_to)) if choice.retype_to else call


def _retyped(call: Call, dtype: Any) -> Call:
    """Cast the parameters of a module, and the floating inputs, which keep their layouts."""
    cast_storages: dict[tuple[int, Any], Any] = {}

    def cast(value: Any) -> Any:
        if not (torch.is_tensor(value) and value.is_floating_point()):
            return value
        storage = value.untyped_storage()
        if (key := (storage._cdata, value.dtype)) not in cast_storages:
            cast_storages[key] = value.new_empty(0).detach().set_(storage).to(dtype)
        view = cast_storages[key].as_strided(value.shape, value.stride(), value.storage_offset())
        return view.detach().requires_grad_(value.requires_grad)

    if isinstance(call.function, torch.nn.Module):
        call.function.to(dtype)
    return replace(call, args=tree_map(cast, call.args), kwargs=tree_map(cast, call.kwargs))
