"""Finding the file, line and module of a model's op: in Python's frames, or in Dynamo's graphs."""

import contextlib
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary, WeakSet

import torch

from fusionlab.ir.places import Place
from fusionlab.worker.record import user_file

_NOT_THE_MODELS = ("torch", "thunder", "triton")
_OWN_FOLDER = Path(__file__).parents[3]
_PRINTED_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_RESULT = re.compile(r"\s*(\w+)")
_META = "fusionlab_place"

_made_at: WeakKeyDictionary[Any, int | None] = WeakKeyDictionary()  # each module's line
_of_case: WeakSet[Any] = WeakSet()  # those that the case's function made, not its file
_modules: dict[int, tuple[str, Any]] = {}  # each with its dotted name, by its id


@dataclass(frozen=True)
class Frame:
    file: str
    line: int | None
    owner: Any = None  # its first argument, which in a method is `self`


@contextlib.contextmanager
def watching_modules(is_case: bool = False) -> Iterator[None]:
    """Note the user's line that makes each module. A call of the case replaces the last one's."""
    initialize = torch.nn.Module.__init__
    while is_case and _of_case:
        del _made_at[_of_case.pop()]

    def initialize_and_note(module: Any, *args: Any, **kwargs: Any) -> None:
        initialize(module, *args, **kwargs)
        with contextlib.suppress(TypeError):  # one with `__eq__` may have no hash
            _made_at[module] = user_file.current_line()
            _of_case.update([module] * is_case)

    with mock.patch.object(torch.nn.Module, "__init__", initialize_and_note):
        yield


def name_modules(model: Any) -> None:
    """Name the model's modules. Those that a function calls are named within their outermost."""
    made = (each for each in _made_at if type(each).__module__.partition(".")[0] != "thunder")
    roots = sorted(
        (each for each in made if list(each.children()) or list(each.parameters())),
        key=lambda root: -len(list(root.modules())),
    )
    _modules.clear()
    for root in [model] if isinstance(model, torch.nn.Module) else roots:
        for name, module in root.named_modules():
            _modules.setdefault(id(module), (name, module))


def state() -> list[Any]:
    """Return the parameters and buffers of the modules that were named last."""
    modules = (module for _, module in _modules.values())
    return [x for each in modules for x in (*each.parameters(False), *each.buffers(False))]


def of_frames(frames: Iterable[Frame]) -> Place:
    """Return the innermost line outside torch, and the innermost module. Frames go outwards.

    Without such a line, as in `nn.Sequential`, it is the line that made the module.
    """
    located = known = None
    for frame in frames:
        if isinstance(frame.owner, torch.fx.GraphModule) and (noted := _of_statement(frame)):
            return noted
        located = located or (frame if _shown_path(frame.file) else None)
        known = known or _modules.get(id(frame.owner))
        if located and known:
            break
    name, module = known or (None, None)
    if not located and known and (line := _made_at.get(module)):
        located = Frame(user_file.path, line)
    return Place(
        located.line if located else None,
        file=_shown_path(located.file) if located else None,
        module=name,
        module_type=type(module).__name__ if known else None,
    )


def running() -> Iterator[Frame]:
    return of_stack(traceback.walk_stack(sys._getframe()))


def of_stack(stack: Iterable[tuple[FrameType, int]]) -> Iterator[Frame]:
    for frame, line in stack:
        code = frame.f_code
        is_method = code.co_argcount and code.co_varnames[0] == "self"
        yield Frame(code.co_filename, line, frame.f_locals.get("self") if is_method else None)


def printed(text: str) -> list[Frame]:
    """Return the frames of a printed traceback, from the innermost."""
    return [Frame(file, int(line)) for file, line in reversed(_PRINTED_FRAME.findall(text))]


def note_in_graph(graph: Any) -> None:
    """Give each node of a graph that Dynamo has just made its place, which its copies keep."""
    callers = list(running())
    for node in graph.nodes:
        ids = (key.partition("@")[0] for key in reversed(node.meta.get("nn_module_stack", {})))
        known = (_modules.get(int(each)) for each in ids if each.isdecimal())
        owners = [Frame("", None, each[1]) for each in known if each]
        frames = printed(node.meta.get("stack_trace") or "")
        node.meta[_META] = of_frames([*owners, *frames, *callers])


def of_node(node: Any) -> Place | None:
    return node.meta.get(_META)  # type: ignore[no-any-return]


def of_graph(graph: Any) -> Place | None:
    return next((of_node(node) for node in graph.nodes if node.op.startswith("call")), None)


def _of_statement(frame: Frame) -> Place | None:
    if not (frame.line and frame.file.startswith("<eval_with_key>")):
        return None
    return _places_by_line(frame.owner).get(frame.line)


@cache
def _places_by_line(module: Any) -> dict[int, Place | None]:
    """Each statement of a graph's code starts with its node's name."""
    places = {node.name: of_node(node) for node in module.graph.nodes}
    for name, part in module.named_children():  # that Thunder has split it into
        if name in places and hasattr(part, "graph"):
            places[name] = places[name] or of_graph(part.graph)
    names = map(_RESULT.match, module.code.split("\n"))
    return {number: places.get(name[1]) for number, name in enumerate(names, 1) if name}


@cache
def _shown_path(file: str) -> str | None:
    """Return a path relative to the case or to its package, or None if it is not the model's."""
    path = Path(file)
    if file == user_file.path:
        return path.name
    if not path.is_absolute() or path.is_relative_to(_OWN_FOLDER):  # generated code, or ours
        return None
    roots = (Path(each) for each in sys.path if each and path.is_relative_to(each))
    root = max(roots, key=lambda each: len(each.parts), default=path.parent.parent)
    shown = path.relative_to(root)
    is_pythons = root == Path(sysconfig.get_path("stdlib"))
    is_inductors = "inductor" in file and len(path.stem) > 40
    return None if is_pythons or is_inductors or shown.parts[0] in _NOT_THE_MODELS else str(shown)
