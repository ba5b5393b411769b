"""Naming a script's fusion after the code that defines it."""

import sys
import traceback
import types
from dataclasses import dataclass
from pathlib import Path

from fusionlab.worker.record import user_file


@dataclass(frozen=True)
class Name:
    text: str
    line: int | None
    is_final: bool = True  # False while a later op may still show a better name


def name_definition(fd: object, subclass: str | None) -> Name:
    """Name a definition from the call stack of one of its ops.

    In order of preference: Thunder's region, the outermost of the user's functions that was handed
    `fd`, the user's subclass, and the function or the file that the op is in.
    """
    frame: types.FrameType | None = sys._getframe()
    outermost = None
    while frame:
        code = frame.f_code
        caller = frame.f_locals.get("self")
        if type(caller).__name__ == "FusionDefinitionWrapper":  # Thunder's
            return Name(_region_name(caller, frame), None)
        arguments = (frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount])
        if code.co_filename == user_file.path and any(each is fd for each in arguments):
            outermost = code
        frame = frame.f_back
    if outermost and outermost.co_name not in ("definition", "<lambda>"):
        return Name(outermost.co_name, outermost.co_firstlineno)
    if subclass:
        return Name(subclass, user_file.current_line())
    name = _enclosing_function() or Path(user_file.path).stem
    return Name(name, user_file.current_line(), is_final=False)


def _region_name(wrapper: object, frame: types.FrameType) -> str:
    """Return "nvFusion2" or "backward.nvFusion2". Thunder's own name lists every op."""
    name = str(getattr(wrapper, "name", "nvFusion")).partition(":")[0]
    callers = (each.f_code.co_name for each, _ in traceback.walk_stack(frame))
    return f"backward.{name}" if "backward_fn" in callers else name


def _enclosing_function() -> str | None:
    """Return the user's innermost function that has a name, unlike a lambda or a comprehension."""
    frame = user_file.current_frame()
    while frame and frame.f_code.co_name != "<module>":
        if not frame.f_code.co_name.startswith("<"):
            return frame.f_code.co_name
        frame = frame.f_back
    return None
