"""Turning the values of parameters into the plain data that results show."""

from typing import Any

import torch


def displayed(value: Any) -> Any:
    """Return a value as plain data, or else a name for it."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(displayed, value))
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, torch.Tensor):
        return f"Tensor{tuple(value.shape)}"
    text = getattr(value, "__name__", None) or str(value)
    return type(value).__name__ if " at 0x" in text or len(text) > 60 else text
