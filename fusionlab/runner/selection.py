"""Which variants a run is about."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from fusionlab.errors import UsageError, unknown
from fusionlab.model import dtypes
from fusionlab.model.messages import CaseInfo
from fusionlab.model.result import variant_label

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(\[]*[)\]])")


@dataclass(frozen=True)
class Choice:
    """One value of each of a case's parameters."""

    shown: dict[str, Any]
    chosen: dict[str, int]  # by their places among the case's own values
    given: dict[str, Any]  # by the user, in place of those


@dataclass(frozen=True)
class Selection:
    params: dict[str, tuple[Any, ...]] = field(default_factory=dict)  # dtype among them
    keyword: str | None = None
    # For definitions that come without inputs: an input's position, and its shape or value.
    inputs: dict[str, tuple[float, ...]] = field(default_factory=dict)

    @staticmethod
    def parse(
        dtype: Sequence[str], params: Sequence[str], keyword: str | None, inputs: Sequence[str] = ()
    ) -> "Selection":
        texts: dict[str, list[str]] = {"dtype": list(dtype)} if dtype else {}
        for setting in params:
            name, _, values = (part.strip() for part in setting.partition("="))
            if not name.isidentifier() or not values:
                raise UsageError(f"--param {setting}: write it as NAME=VALUE or NAME=V1,V2")
            texts.setdefault(name, []).append(values)
        parsed = {
            name: list(map(dtypes.parse, split(each))) if name == "dtype" else _values(each)
            for name, each in texts.items()
        }
        for name, found in parsed.items():
            if not found:
                raise UsageError(f"no value is given for {name}")
        distinct = {name: _distinct(found) for name, found in parsed.items()}
        return Selection(distinct, keyword, dict(map(_input, inputs)))

    def require_known(self, cases: Sequence[CaseInfo]) -> None:
        known = dict.fromkeys(name for case in cases for name in case.params)
        for name in self.params:
            if name not in known and name != "dtype":
                raise UsageError(unknown("parameter", name, known))

    def sweeps(self, case: CaseInfo) -> dict[str, tuple[Any, ...]]:
        """A case that has no dtype parameter gets one here, and is retyped as a script is."""
        names = [*case.params, *(self.params.keys() & {"dtype"})]
        return {name: self.params.get(name) or case.params[name] for name in names}

    def choices(self, case: CaseInfo) -> Iterator[Choice]:
        sweeps = self.sweeps(case)
        for picks in product(*map(enumerate, sweeps.values())):
            shown = {name: value for name, (_, value) in zip(sweeps, picks, strict=True)}
            if not self.wants(case.name, shown):
                continue
            chosen, given = {}, {}
            for name, (place, value) in zip(sweeps, picks, strict=True):
                if name not in case.params:
                    continue
                # A user may name one of the case's own values, such as a function, as it is shown.
                own = [repr(each) for each in case.params[name]]
                if name not in self.params:
                    chosen[name] = place
                elif repr(value) in own:
                    chosen[name] = own.index(repr(value))
                else:
                    given[name] = value
            yield Choice(shown, chosen, given)

    def wants(self, case: str, params: dict[str, Any]) -> bool:
        return (self.keyword or "").lower() in variant_label(case, params).lower()


def split(values: Sequence[str]) -> list[str]:
    """The values of an option that may be repeated or comma-separated."""
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _input(setting: str) -> tuple[str, tuple[float, ...]]:
    position, _, text = setting.partition("=")
    numbers = [_value(item.strip()) for item in re.split("[x×,]", text.strip("[]() "))]
    if not position.isdecimal() or not all(isinstance(n, int | float) for n in numbers):
        raise UsageError(
            f"--input {setting}: write it as POSITION=SIZES, such as 0=128x1024, "
            "or as POSITION=VALUE for a scalar"
        )
    return str(int(position)), tuple(numbers)


def _values(texts: Sequence[str]) -> list[Any]:
    items = [item.strip() for text in texts for item in _COMMA_OUTSIDE_BRACKETS.split(text)]
    return [_value(item) for item in items if item]


def _value(text: str) -> Any:
    """A number, a truth value, None or a tuple of such, as in Python; anything else is text."""
    try:
        return _plain(ast.literal_eval({"true": "True", "false": "False"}.get(text, text)))
    except (ValueError, SyntaxError, TypeError):
        return text


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    if value is None or isinstance(value, int | float | str):
        return value
    raise TypeError


def _distinct(values: list[Any]) -> tuple[Any, ...]:
    return tuple({repr(value): value for value in values}.values())
