"""Finding the variants of a case file: each combination of each case's parameters."""

import pickle
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fusionlab.analysis import expectations
from fusionlab.errors import SourceError, UsageError, unknown_name
from fusionlab.jobs import CaseChoice, JobFailed, ListCases, RecordCase, TraceModel
from fusionlab.plans import NvFuser
from fusionlab.results.answers import CaseInfo, Recording
from fusionlab.results.result import Identity
from fusionlab.runner.models import Model
from fusionlab.runner.selection import Selection
from fusionlab.runner.variant import Fusion, Variant, retyped
from fusionlab.sources.files import Source
from fusionlab.targets import recipes
from fusionlab.targets.devices import virtual_gpus
from fusionlab.targets.target import Target

# The names that are in no table: of real GPUs, and of the toolchains in users' own Pythons.
_UNLISTED_NAMES = {"gpu": r"cuda:\d+", "toolchain": r"custom|cu\d{3}-torch\d+"}
_RETYPED_MODEL = (
    "The case has no `dtype` parameter, so its floating inputs and parameters were cast to {}. "
    "Other tensors keep theirs."
)


@dataclass(frozen=True)
class CaseFile:
    """A case file on one target, under one plan."""

    source: Source
    target: Target
    plan: NvFuser
    cases: tuple[CaseInfo, ...]
    thunder_folder: str | None
    no_thunder: str | None  # why it could not be installed, which fails only the models


def load(source: Source, target: Target, plan: NvFuser) -> CaseFile:
    """List the cases of a file, or raise SourceError if it has none or cannot be loaded."""
    thunder_folder = no_thunder = None
    try:
        thunder_folder = target.thunder_folder() if source.has_models else None
    except UsageError as error:
        no_thunder = str(error)
    try:
        cases = target.run(
            ListCases(source.file, source.text, thunder_folder, toggles=plan.toggles)
        )
    except JobFailed as error:
        message = "\n".join(filter(None, [error.failure.message, no_thunder]))
        raise SourceError(source.display_path, error.failure.line, message) from None
    if not cases:
        raise SourceError(
            source.display_path, None, "no fusion found: it has no function marked @case"
        )
    for case in cases:
        _require_known_machines(case, source.display_path)
    return CaseFile(source, target, plan, cases, thunder_folder, no_thunder)


def variants(file: CaseFile, selection: Selection) -> Iterator[Variant]:
    """Yield the selected variants of a file's cases. Each is recorded only when it is run."""
    source, target = file.source, file.target
    gpu, toolchain = target.machine.gpu, target.machine.toolchain
    packages = {True: target.versions(file.thunder_folder), False: target.versions()}
    for index, case in enumerate(file.cases):
        swept: dict[str, tuple[Any, ...]] = {"dtype": (None,)} | selection.sweeps(case)
        swept |= {name: (*own, *swept[name]) for name, own in case.params.items()}
        faulty = tuple(expectations.impossible(case.expectations, swept))
        notes = tuple(expectations.unmatched(case.expectations, swept))
        for each in selection.combinations(case):
            dtype = None if "dtype" in case.params else each.params.get("dtype")
            choice = CaseChoice(index, each.own_values, pickle.dumps(each.other_values), dtype)
            job = (source.file, source.text, file.thunder_folder, choice)
            asked = each.params["dtype"] if "dtype" in selection.params else None
            place = (source.display_path, case.line, case.doc)
            identity = Identity(case.name, each.params, gpu, toolchain, *place, asked_dtype=asked)
            identity = replace(identity, packages=packages[case.is_model])
            variant = (identity, target, file.plan, case.expectations, faulty)
            if case.is_model:
                yield Model(
                    *variant,
                    (*notes, _RETYPED_MODEL.format(dtype)) if dtype else notes,
                    job=TraceModel(*job, toggles=file.plan.toggles),
                    selection=selection,
                    no_thunder=file.no_thunder,
                )
            else:
                record = partial(_record, RecordCase(*job, toggles=file.plan.toggles), target)
                yield Fusion(*variant, notes, record=record, owns_inputs=True)


def _record(job: RecordCase, target: Target) -> Recording:
    recording = target.run(replace(job, save_inputs_in=target.inputs_folder))
    return retyped(recording, job.case.retype_to)


def _require_known_machines(case: CaseInfo, file: str) -> None:
    """Refuse an expectation for a misspelt GPU or toolchain, which could never fail."""
    for expectation in case.expectations:
        for key, names in [*expectation.when.items(), *expectation.unless.items()]:
            if key not in _UNLISTED_NAMES or key in case.params:
                continue
            known: Collection[str] = virtual_gpus() if key == "gpu" else recipes.load()
            for name in names:
                if name not in known and not re.fullmatch(_UNLISTED_NAMES[key], name):
                    raise SourceError(file, case.line, f"@expect: {unknown_name(key, name, known)}")
