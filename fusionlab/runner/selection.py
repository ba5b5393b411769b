"""Which variants a run is about."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, product
from pathlib import Path
from typing import Any

from fusionlab.errors import UsageError, unknown_name
from fusionlab.jobs import InputSizes
from fusionlab.options import Request
from fusionlab.report.privacy import PLACEHOLDER_FOLDER, Scrubber
from fusionlab.results.answers import CaseInfo
from fusionlab.results.result import BY_HAND, MANUAL, Identity, region_name, variant_label


@dataclass(frozen=True)
class Combination:
    """One value of each of a case's parameters."""

    params: dict[str, Any]  # as its result shows them
    own_values: dict[str, int]  # those that are the case's own, by their indices there
    other_values: dict[str, Any]  # those that the user gave in their place


@dataclass(frozen=True)
class Selection:
    params: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # dtype among them
    keyword: str | None = None
    inputs: InputSizes = field(default_factory=dict)  # for definitions that are never executed
    arguments: tuple[str, ...] = ()  # for scripts

    @staticmethod
    def of(request: Request) -> "Selection":
        inputs = {str(position): sizes for position, sizes in request.inputs}
        return Selection(request.sweeps, request.keyword, inputs, request.arguments)

    def require_known(self, cases: Sequence[CaseInfo]) -> None:
        """Refuse a parameter that none of these cases has."""
        known = dict.fromkeys(name for case in cases for name in case.params)
        for name in self.params:
            if name not in known and name != "dtype":
                raise UsageError(unknown_name("parameter", name, known))

    def sweeps(self, case: CaseInfo) -> dict[str, tuple[Any, ...]]:
        """Return the values of each parameter of a case. One without `dtype` may gain that."""
        names = [*case.params, *(self.params.keys() & {"dtype"})]
        return {name: self.params.get(name) or case.params[name] for name in names}

    def combinations(self, case: CaseInfo) -> Iterator[Combination]:
        """Yield each combination of a case's values that the keyword matches, or may match."""
        sweeps = self.sweeps(case)
        for picks in product(*map(enumerate, sweeps.values())):
            params = {name: value for name, (_, value) in zip(sweeps, picks, strict=True)}
            names = [case.name, *(self._region_names(case.name) if case.is_model else ())]
            is_named = any(self.matches(name, params) for name in names)
            if not (is_named or self.keyword == variant_label(case.name, params | BY_HAND)):
                continue
            own_values, other_values = {}, {}
            for name, (index, value) in zip(sweeps, picks, strict=True):
                if name not in case.params:
                    continue
                # A user may name one of the case's own values, such as a function, as it is shown.
                own = [repr(each) for each in case.params[name]]
                if name not in self.params:
                    own_values[name] = index
                elif repr(value) in own:
                    own_values[name] = own.index(repr(value))
                else:
                    other_values[name] = value
            yield Combination(params, own_values, other_values)

    def matches(self, case: str, params: dict[str, Any]) -> bool:
        return (self.keyword or "").lower() in variant_label(case, params).lower()

    @property
    def for_tests(self) -> str:
        """The keyword without the parameters that a variant has and its test has not."""
        keyword, dtypes = self.keyword or "", self.params.get("dtype", ())
        added = "|".join([r"call=\d+", f"schedule={MANUAL}", *(f"dtype={d}" for d in dtypes)])
        if any(keyword in each for each in added.split("|")):
            return ""
        keyword = re.sub(rf"(?:, )?\b(?:{added})\b", "", keyword)
        return keyword.replace("test_dtype=", "dtype=").replace("[, ", "[").removesuffix("[]")

    def _region_names(self, model: str) -> list[str]:
        """Return the names of a model's regions that the keyword could mean."""
        numbers = map(int, ["0", *re.findall(r"\.(\d{1,9})", self.keyword or "")])
        return [region_name(model, *each) for each in product(("forward", "backward"), numbers)]


def arguments_for(request: Request, variant: Identity) -> tuple[str, ...]:
    """Return the command-line arguments that pick this one variant for another command.

    A path or a secret that a report must not show is a placeholder in capitals.
    """
    if variant.file == "stdin":
        file = "-"
    else:
        path = Path(variant.file)
        is_shown = path.exists() and not re.match(r"(\.\./)+(?!\.\./)[^/]+/", variant.file)
        file = variant.file if is_shown else f"{PLACEHOLDER_FOLDER}/{path.name}"
    scrubber = Scrubber([variant])
    params = {
        name: value if scrubber.value(name, value) == value else name.upper()
        for name, value in variant.params.items()
    }
    arguments = [file, "-k", variant_label(variant.case, params)]
    for name in request.sweeps:
        if name == "dtype":
            arguments += ["--dtype", variant.params[name]]
        elif name in variant.params:
            arguments += ["--param", f"{name}={params[name]}"]
    for position, sizes in request.inputs:
        arguments += ["--input", f"{position}={'x'.join(map(str, sizes))}"]
    arguments += ["--gpu", variant.gpu.name]
    if request.toolchain:
        arguments += ["--toolchain", variant.toolchain.name]
    if request.python:
        arguments += ["--python", "PYTHON"]
    for package in request.packages:
        arguments += ["--with", package]
    if request.arguments:
        arguments += ["--", *_shown_words(request.arguments, scrubber)]
    return tuple(arguments)


def _shown_words(words: Sequence[str], scrubber: Scrubber) -> Iterator[str]:
    """Yield a script's arguments. Each is judged as a value of the option before it."""
    for before, word in pairwise(["", *words]):
        name = before.lstrip("-") if before.startswith("-") else ""
        yield word if scrubber.value(name, word) == word else "ARGUMENT"
