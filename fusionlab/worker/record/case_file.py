"""Loading the cases of a case file, and recording one variant of a case."""

import inspect
import pickle
import sys
import warnings
from dataclasses import replace
from typing import Any

import torch

from fusionlab import cases
from fusionlab.cases import Case
from fusionlab.errors import FusionError, UsageError, unknown_name
from fusionlab.ir import dtypes
from fusionlab.jobs import CaseChoice, CaseFileJob, ListCases
from fusionlab.results.answers import CaseInfo, Expectation, Recording
from fusionlab.worker.compat import shims
from fusionlab.worker.gpu.tensors import torch_dtype
from fusionlab.worker.nvfuser.loading import load_frontend
from fusionlab.worker.record import saving, user_file
from fusionlab.worker.record.inputs import require_one_gpu
from fusionlab.worker.record.naming import displayed
from fusionlab.worker.record.recorder import Recorder
from fusionlab.worker.record.schedules import log

_MODULE = "fusionlab_case_file"


def list_cases(job: ListCases) -> tuple[CaseInfo, ...]:
    """Run a case file, and describe each of its cases."""
    declared = load_cases(job)
    marked = {case.function for case in cases.declared}
    for function in cases.expected:
        if function not in marked and function.__module__ == _MODULE:
            message = f"{function.__name__} has @expect, but is not marked @case"
            raise FusionError(message, line_of(Case(function, {})))
    return tuple(map(_describe, declared))


def arguments(case: Case, choice: CaseChoice) -> dict[str, Any]:
    """Return a variant's arguments: some of the case's own values, and others in their place."""
    sweeps = _sweeps(case)
    params = {name: sweeps[name][index] for name, index in choice.own_values.items()}
    params |= pickle.loads(choice.other_values)
    if "dtype" in params:
        params["dtype"] = torch_dtype(params["dtype"])
    return params


def record_case(case: Case, params: dict[str, Any], save_inputs_in: str | None = None) -> Recording:
    log.watch()
    with Recorder() as fd:
        returned = case.function(fd, **params)
    if isinstance(returned, torch.Tensor):
        returned = [returned]
    if not isinstance(returned, list | tuple):
        raise FusionError("a case must return the list of its inputs", line_of(case))
    require_one_gpu(returned)
    recording, scheduling = fd._recording(fd._program(returned)), fd._scheduling
    if scheduling.is_changed:
        call = scheduling.call_of("manual_execute", returned, *scheduling.chosen_parameters())
        schedule = scheduling.schedule(call, recording.program, list(returned))
        notes = recording.notes if schedule else (*recording.notes, scheduling.note)
        recording = replace(recording, schedule=schedule, notes=notes)
    return saving.save(recording, returned, save_inputs_in)


def load_cases(job: CaseFileJob[Any], definition: type | None = None) -> list[Case]:
    """Run a case file, and return its cases in order. It imports `definition` as nvFuser's."""
    definition = definition or load_frontend().module.FusionDefinition
    shims.install(definition, definition)
    if job.thunder_folder:
        sys.path.append(job.thunder_folder)
    warnings.filterwarnings("ignore", "transformer_engine module not found")  # Thunder's
    user_file.run(user_file.prepare(job.file, job.source, _MODULE), job.source)
    return [case for case in cases.declared if case.function.__module__ == _MODULE]


def _describe(case: Case) -> CaseInfo:
    return CaseInfo(
        name=case.function.__name__,
        line=line_of(case),
        doc=inspect.getdoc(case.function) or "",
        params={name: tuple(map(displayed, values)) for name, values in _sweeps(case).items()},
        expectations=tuple(
            _normalized(each, case) for each in cases.expected.get(case.function, ())
        ),
        is_model=case.is_model,
    )


def line_of(case: Case) -> int:
    return int(inspect.unwrap(case.function).__code__.co_firstlineno)


def _sweeps(case: Case) -> dict[str, list[Any]]:
    """Return the values of every parameter: the decorator's, or else the function's default."""
    name, mark = case.function.__name__, "@torch_case" if case.is_model else "@case"
    parameters = list(inspect.signature(case.function).parameters.values())
    if not (parameters or case.is_model):
        raise FusionError(f"{name} must take fd as its first parameter", line_of(case))
    own = parameters if case.is_model else parameters[1:]
    named = [p for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    sweeps = dict(case.params)
    for key in sweeps:
        if not takes_any and key not in {parameter.name for parameter in named}:
            raise FusionError(
                f"{mark} gives {key}, but {name} has no such parameter", line_of(case)
            )
    for parameter in named:
        if parameter.default is not parameter.empty:
            sweeps.setdefault(parameter.name, [parameter.default])
        elif parameter.name == "dtype":
            sweeps.setdefault("dtype", ["float"])
        elif parameter.name not in sweeps:
            raise FusionError(
                f"give {name}'s parameter {parameter.name} a value in {mark}", line_of(case)
            )
    for key, values in sweeps.items():
        if not values:
            raise FusionError(f"{name} sweeps {key} over an empty list", line_of(case))
    if "dtype" in sweeps:
        try:
            sweeps["dtype"] = [dtypes.parse(str(value)) for value in sweeps["dtype"]]
        except UsageError as error:
            raise FusionError(str(error), line_of(case)) from None
    return sweeps


def _normalized(expectation: Expectation, case: Case) -> Expectation:
    """Return an expectation with its conditions as results show them. Refuse unknown keys."""
    own = [name for name in _sweeps(case) if name != "dtype"]
    known = [*own, "dtype", "gpu", "toolchain"]

    def normalize(conditions: dict[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
        if unknown := [name for name in conditions if name not in known]:
            raise FusionError(
                f"@expect: {unknown_name('parameter', unknown[0], known)}", line_of(case)
            )
        return {
            name: tuple(displayed(v) if name in own else _canonical_name(name, v) for v in values)
            for name, values in conditions.items()
        }

    return replace(
        expectation, when=normalize(expectation.when), unless=normalize(expectation.unless)
    )


def _canonical_name(name: str, value: Any) -> Any:
    return dtypes.parse(str(value)) if name == "dtype" else str(value).lower()
