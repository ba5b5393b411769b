"""Dataclasses to JSON data and back, checked against their annotations.

Written here because workers have only the standard library.
"""

import math
import types
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from fusionlab.model.program import DType, Ref

T = TypeVar("T")


class DecodeError(ValueError):
    """Says where in the data the fault is, and what was expected there."""


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, Ref):
        return {"$value": value.id}
    if isinstance(value, DType):
        return {"$dtype": value.name}
    if isinstance(value, complex):
        return {"$complex": repr(value)}
    return {name: encode(getattr(value, name)) for name in _hints(type(value))}  # type: ignore[arg-type]


def decode(kind: type[T], data: Any, place: str = "") -> T:
    """Build `kind` from JSON data. Unknown fields are passed over: later releases may add some."""
    return cast(T, _decode(kind, data, place))


_TAGGED: dict[str, tuple[type, Any]] = {
    "$value": (int, Ref),
    "$dtype": (str, DType),
    "$float": (str, float),
    "$complex": (str, complex),
}
_LARGEST = 1e100  # so that no product or quotient in a report overflows
_WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _decode(kind: Any, data: Any, place: str) -> Any:
    if kind in _WORDS:
        _require(type(data) is kind or (kind is float and type(data) is int), place, _WORDS[kind])
        _require(kind is str or abs(data) < _LARGEST, place, "a smaller number")
        return data
    if kind is type(None):
        return None
    if kind is Any:
        return _decode_any(data, place)
    origin, items = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return _decode_union(items, data, place)
    if origin is Literal:
        _require(data in items, place, f"one of {', '.join(items)}")
        return data
    if origin is tuple:
        _require(isinstance(data, list), place, "a list")
        if items[-1] is Ellipsis:
            items = items[:1] * len(data)
        _require(len(items) == len(data), place, f"a list of {len(items)}")
        return tuple(_decode(items[i], item, f"{place}[{i}]") for i, item in enumerate(data))
    _require(isinstance(data, dict), place, "an object")
    if origin is dict:
        return {key: _decode(items[1], item, f"{place}.{key}") for key, item in data.items()}
    return _decode_dataclass(kind, data, place)


def _decode_dataclass(kind: Any, data: dict[str, Any], place: str) -> Any:
    assert is_dataclass(kind) and isinstance(kind, type)
    values = {}
    for field in fields(kind):
        inner = f"{place}.{field.name}".lstrip(".")
        if field.name in data:
            values[field.name] = _decode(_hints(kind)[field.name], data[field.name], inner)
        elif field.default is MISSING and field.default_factory is MISSING:
            raise DecodeError(f"{inner} is missing")
    return kind(**values)


def _decode_union(kinds: tuple[Any, ...], data: Any, place: str) -> Any:
    if data is None and type(None) in kinds:
        return None
    *others, last = [kind for kind in kinds if kind is not type(None)]
    for kind in others:
        try:
            return _decode(kind, data, place)
        except DecodeError:
            continue
    return _decode(last, data, place)


def _decode_any(data: Any, place: str) -> Any:
    if isinstance(data, list):
        return tuple(_decode_any(item, place) for item in data)
    if not isinstance(data, dict):
        return data
    if len(data) == 1 and (tag := next(iter(data))) in _TAGGED:
        kind, build = _TAGGED[tag]
        try:
            return build(_decode(kind, data[tag], place))
        except ValueError as error:
            raise DecodeError(f"{place} holds a wrong {tag}") from error
    return {key: _decode_any(item, place) for key, item in data.items()}


def _require(holds: bool, place: str, expected: str) -> None:
    if not holds:
        raise DecodeError(f"{place or 'the top level'} should be {expected}")
