"""The options of a run. Each is declared once, as a field of `Request`.

The commands, `fusionlab.run`, the notebook magic and the pytest plugin all take them from here.
"""

import ast
import io
import numbers
import os
import pickle
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from fusionlab import limits
from fusionlab.errors import UsageError, unknown_name
from fusionlab.ir import dtypes
from fusionlab.plans import Toggle

Sweeps = tuple[tuple[str, list[Any]], ...]  # each parameter with its values; one may come twice

_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(\[]*[)\]])")
_BASELINES = ("compile",)


@dataclass(frozen=True)
class Option:
    flag: str
    metavar: str | None
    parse: Callable[[Any], Any]  # takes what a command line or a program gives
    help: str
    kind: Any = list[str]  # on a command line
    default: Any = ()


def option(*declared: Any) -> Any:
    """Return a field of `Request`. The arguments are those of `Option`."""
    return field(default=Option(*declared).default, metadata={"option": Option(*declared)})


def hyphenated(name: str) -> str:
    """Return the name of a finding or an allowance as fusionlab spells it."""
    return name.strip().lower().replace("_", "-")


def split_commas(given: object) -> tuple[str, ...]:
    """Return the names in one comma-separated text or in several. A torch.dtype is a name too."""
    items = (item.strip() for text in _texts(given) for item in text.split(","))
    return tuple(filter(None, items))


def _texts(given: object) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (str(given),)
    return tuple(map(str, given))


def _words(given: object) -> tuple[str, ...]:
    return tuple(shlex.split(given)) if isinstance(given, str) else _texts(given)


def _dtypes(given: object) -> list[str]:
    if given and not split_commas(given):
        raise UsageError("no value is given for dtype")
    return [dtypes.parse(name) for name in split_commas(given)]


def _params(given: Mapping[str, Any] | Iterable[str]) -> Sweeps:
    if not isinstance(given, Mapping):
        return tuple(map(_parse_param, given))
    sweeps = []
    for name, each in given.items():
        values = each if isinstance(each, list) else [each]
        values = _dtypes(values) if name == "dtype" else list(map(_normalized, values))
        _require_picklable(name, values)
        sweeps.append((name, values))
    return tuple(sweeps)


def _settings(given: Mapping[str, Any] | Iterable[str]) -> Sweeps:
    """Return each of a scheduler's parameters once, with its distinct values."""
    if isinstance(given, Mapping):
        pairs = [(name, each if isinstance(each, list) else [each]) for name, each in given.items()]
    else:
        pairs = [_parse_param(each, "--set") for each in _texts(given)]
    values: dict[str, dict[str, Any]] = {}
    for name, own in pairs:
        if not own:
            raise UsageError(f"settings[{name!r}]: give at least one value")
        values.setdefault(name, {}).update({repr(each): _normalized(each) for each in own})
    return tuple((name, list(own.values())) for name, own in values.items())


def _parse_param(setting: str, flag: str = "--param") -> tuple[str, list[Any]]:
    name, _, text = (part.strip() for part in setting.partition("="))
    items = list(filter(None, map(str.strip, _COMMA_OUTSIDE_BRACKETS.split(text))))
    if not (items and all(map(str.isidentifier, name.split(".")))):
        raise UsageError(f"{flag} {setting}: write it as NAME=VALUE or NAME=V1,V2")
    return name, _dtypes(items) if name == "dtype" else list(map(_value, items))


def _inputs(given: Mapping[int, Any] | Iterable[str]) -> tuple[tuple[int, tuple[Any, ...]], ...]:
    """Return each input's position with its sizes, or with its one value if it is a scalar."""
    if not isinstance(given, Mapping):
        return tuple(map(_parse_input, given))
    found = []
    for position, each in given.items():
        sizes = _normalized(tuple(each) if isinstance(each, Sequence) else (each,))
        if not (str(position).isdecimal() and _are_numbers(sizes)):
            raise UsageError(
                f"inputs[{position!r}]: give a position from 0 its sizes, as in "
                "{0: (128, 1024)}, or a number for a scalar"
            )
        found.append((int(position), sizes))
    return tuple(found)


def _parse_input(setting: str) -> tuple[int, tuple[Any, ...]]:
    position, _, text = setting.partition("=")
    sizes = tuple(_value(item.strip()) for item in re.split("[x×,]", text.strip("[]() ")))
    if not (position.isdecimal() and _are_numbers(sizes)):
        raise UsageError(
            f"--input {setting}: write it as POSITION=SIZES, such as 0=128x1024, "
            "or as POSITION=VALUE for a scalar"
        )
    return int(position), sizes


def _are_numbers(sizes: Sequence[Any]) -> bool:
    return bool(sizes) and all(isinstance(size, int | float) for size in sizes)


def _seconds(given: float) -> float:
    if not given > 0:
        raise UsageError(f"--timeout {given:g}: give more than 0 seconds")
    return given


def _baselines(given: object) -> tuple[str, ...]:
    if unknown := [name for name in split_commas(given) if name not in _BASELINES]:
        raise UsageError(f"--against: {unknown_name('baseline', unknown[0], _BASELINES)}")
    return split_commas(given)


def _toggles(given: object) -> tuple[Toggle, ...]:
    """Parse each enable:NAME and disable:NAME. A name may have arguments in brackets."""
    toggles = []
    texts = _texts(given) if given else ()
    for text in (item.strip() for each in texts for item in _COMMA_OUTSIDE_BRACKETS.split(each)):
        if not (parts := re.fullmatch(r"(enable|disable):(\w+(?:\([^()]*\))?)", text)):
            raise UsageError(
                f"--toggle {text}: write it as enable:NAME or disable:NAME, "
                "such as disable:resize_scheduler"
            )
        toggles.append(Toggle("enable" if parts[1] == "enable" else "disable", parts[2]))
    return tuple(dict.fromkeys(toggles))


def _value(text: str) -> Any:
    """Parse a number, a truth value, None or a tuple of those. Anything else stays text."""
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


class _WorkerPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if getattr(obj, "__module__", None) == "__main__":
            raise pickle.PicklingError(f"that process cannot import {obj!r} from your script")
        return NotImplemented


def _require_picklable(name: str, values: list[Any]) -> None:
    try:
        _WorkerPickler(io.BytesIO()).dump(values)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise UsageError(
            f"params[{name!r}]: a case runs in another process, so its values must pickle: {error}"
        ) from None


def _normalized(value: Any) -> Any:
    """Turn lists into tuples, as `--param` does, and NumPy's numbers into Python's."""
    if type(value) in (list, tuple):
        return tuple(map(_normalized, value))
    if type(value).__module__ == "numpy" and isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return value


@dataclass(frozen=True)
class Request:
    """What a user asks to have run. The fields' names are the keywords of `fusionlab.run`."""

    paths: tuple[Path, ...] = ()
    dtype: Sequence[str] = option(
        "--dtype",
        "D",
        _dtypes,
        "Run in this dtype: half, bfloat16, float or double; repeated or comma-separated.",
    )
    params: Sweeps = option(
        "--param", "NAME=V1,V2", _params, "Replace the values of a case's parameter."
    )
    keyword: str | None = option(
        "-k", "TEXT", str, "Select variants whose name or parameters contain this text.", str, None
    )
    gpu: tuple[str, ...] = option(
        "--gpu",
        "NAME",
        split_commas,
        "A virtual GPU from `fusionlab gpus`, or cuda:0 for a real GPU; repeated or "
        "comma-separated. By default the real GPU if there is one, else a virtual h100.",
    )
    toolchain: tuple[str, ...] = option(
        "--toolchain",
        "NAME",
        split_commas,
        "An nvFuser and torch pair from `fusionlab toolchains`; repeated or comma-separated.",
    )
    python: str | None = option(
        "--python",
        "EXE",
        os.fspath,
        "Use the torch and nvFuser of this Python instead of a toolchain.",
        str,
        None,
    )
    inputs: tuple[tuple[int, tuple[Any, ...]], ...] = option(
        "--input",
        "N=SIZES",
        _inputs,
        "The shape of input N, such as 0=128x1024, if the script never executes its fusion.",
    )
    packages: tuple[str, ...] = option(
        "--with", "PACKAGE", _texts, "Install a package that your code needs; may be repeated."
    )
    timeout: float = option(
        "--timeout",
        "S",
        _seconds,
        "The time limit in seconds for each stage of a variant, such as compiling or checking.",
        float,
        limits.TIMEOUT,
    )
    values: bool | None = option(
        "--values/--no-values",
        None,
        bool,
        "Check values and races at full size, however long that takes, or skip the check. "
        "By default a virtual GPU checks large variants at smaller sizes.",
        bool,
        None,
    )
    against: tuple[str, ...] = option(
        "--against",
        "compile",
        _baselines,
        "Compare with torch.compile, without and with Inductor's combo kernels.",
    )
    toggle: tuple[Toggle, ...] = option(
        "--toggle",
        "enable:NAME|disable:NAME",
        _toggles,
        "Run each variant without and with this NVFUSER_ENABLE or NVFUSER_DISABLE option; "
        "may be repeated.",
    )
    settings: Sweeps = option(
        "--set",
        "NAME=V1,V2",
        _settings,
        "Run one segment with each value of a scheduler parameter. "
        "scheduler=NAME picks another scheduler.",
    )
    segment: int | None = option(
        "--segment", "N", int, "The segment for --set, by its number in the report.", int, None
    )
    arguments: tuple[str, ...] = option("--", "WORDS", _words, "A script's own arguments.")

    @staticmethod
    def of(paths: Iterable[str | os.PathLike[str]], **given: Any) -> "Request":
        """Parse the options as a command line or a program gives them. None is the default."""
        if unknown := given.keys() - OPTIONS.keys():
            raise TypeError(unknown_name("keyword", min(unknown), OPTIONS))
        parsed = {
            name: OPTIONS[name].parse(each) for name, each in given.items() if each is not None
        }
        return Request(tuple(map(Path, paths)), **parsed)

    @property
    def sweeps(self) -> dict[str, tuple[Any, ...]]:
        """The values that are given for each parameter, dtype among them. Equal ones count once."""
        by_repr: dict[str, dict[str, Any]] = {}
        for name, values in (("dtype", self.dtype), *self.params):
            for value in values:
                by_repr.setdefault(name, {})[repr(value)] = value
        return {name: tuple(distinct.values()) for name, distinct in by_repr.items()}


OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in fields(Request) if each.metadata
}
