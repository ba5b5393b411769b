"""The names that results show: of a script's fusions, and of the values of parameters."""

import sys
import traceback
import types
from collections import Counter
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

_MAX_OPS_COUNTED = 500  # each takes a walk over the call stack


@dataclass(frozen=True)
class Name:
    text: str
    line: int | None


class Naming:
    """Names a definition after the function that makes most of its ops.

    So a helper that declares inputs, or casts an output, does not give its name.
    """

    def __init__(self, name: Name | None = None) -> None:
        self.name = name or Name("", None)
        self._ops: Counter[str] = Counter()

    def count(self, op: str, fd: object, subclass: str | None, file: str) -> None:
        if self._ops.total() < _MAX_OPS_COUNTED:
            name = _name_by_stack(fd, subclass, file)
            self._ops[name.text] += not op.startswith("define_")
            if self._ops[name.text] >= self._ops[self.name.text]:
                self.name = name


def _name_by_stack(fd: object, subclass: str | None, file: str) -> Name:
    """Name a definition from the call stack of one of its ops. `file` is the user's.

    In order of preference: Thunder's region, the outermost of the user's functions that was handed
    `fd`, the user's subclass, and the function or the file that the op is in.
    """
    stack = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    outermost = None
    for frame in stack:
        code = frame.f_code
        caller = frame.f_locals.get("self")
        if type(caller).__name__ == "FusionDefinitionWrapper":  # Thunder's
            return Name(_region_name(caller, frame), None)
        arguments = (frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount])
        if code.co_filename == file and any(each is fd for each in arguments):
            outermost = code
    if outermost and outermost.co_name not in ("definition", "<lambda>"):
        return Name(outermost.co_name, outermost.co_firstlineno)
    users_stack = list(dropwhile(lambda frame: frame.f_code.co_filename != file, stack))
    line = users_stack[0].f_lineno if users_stack else None
    if subclass:
        return Name(subclass, line)
    return Name(_enclosing_function(users_stack) or Path(file).stem, line)


def _enclosing_function(stack: list[types.FrameType]) -> str | None:
    """Return the innermost function that has a name, unlike a lambda or a comprehension."""
    names = takewhile(lambda name: name != "<module>", (frame.f_code.co_name for frame in stack))
    return next((name for name in names if not name.startswith("<")), None)


def _region_name(wrapper: object, frame: types.FrameType) -> str:
    """Return "nvFusion2" or "backward.nvFusion2". Thunder's own name lists every op."""
    name = str(getattr(wrapper, "name", "nvFusion")).partition(":")[0]
    callers = (each.f_code.co_name for each, _ in traceback.walk_stack(frame))
    return f"backward.{name}" if "backward_fn" in callers else name


def displayed(value: Any) -> Any:
    """Return a value as plain data, or else a name for it."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(displayed, value))
    torch = sys.modules.get("torch")  # no value is torch's unless that is imported
    if torch and isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if torch and isinstance(value, torch.Tensor):
        return f"Tensor{tuple(value.shape)}"
    text = getattr(value, "__name__", None) or str(value)
    return type(value).__name__ if " at 0x" in text or len(text) > 60 else text
