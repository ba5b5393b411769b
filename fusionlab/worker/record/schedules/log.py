"""Logging a user's calls on nvFuser's own objects, as statements that can run again.

The objects stay real. Their classes get methods that note each call, and then make it.
"""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol

import torch

from fusionlab.worker.compat.proxies import Proxy, require_one_gpu_api
from fusionlab.worker.nvfuser.loading import load_frontend

# Any other call is taken to change the fusion, so that a replay leaves nothing out.
_QUERIES = re.compile(
    r"(get|is|has|print|can|find)_\w+|axis|extent|domain|definition|uses|inputs?|outputs?|vals"
    r"|tensors|inner|outer|ndim|dtype|size|shape|to_string|user_schedule_ir|hash|mma_macro"
    r"|compute_heuristics"
)
_WATCHED_CLASSES = re.compile(
    r"Fusion|KernelExecutor|\w*(Params|Options|Tile|Dims|Vectorization|HyperParameters)|MmaMacro\w*"
)
_OF_DEFINITION = ("add_input", "add_output")  # the real `fd` calls these itself
_OF_ANOTHER = "it uses an object of another definition. Compute the heuristics for each definition"
_numbers = itertools.count()


class Unrecordable(Exception):
    """A schedule uses something that no statement can make again."""


class Subject(Protocol):
    """A fusion that steps are about."""

    changes: list["Step"]

    def on_inputs(self, inputs: list[Any]) -> None: ...

    def proxy_of(self, real: Any) -> Any: ...


@dataclass(eq=False)
class Step:
    """A call, an assignment or a name. Each `{}` in its code is one of its `uses`."""

    code: str
    uses: tuple["Step", ...] = ()
    subject: Subject | None = None
    is_name: bool = False
    is_change: bool = False
    problem: str | None = None  # why it cannot run again
    number: int = field(default_factory=lambda: next(_numbers))
    # If it has no subject: the changes of the object that it makes, or is a part of.
    changes: list["Step"] = field(default_factory=list)


@dataclass
class _State:
    known: dict[int, tuple[Step, Any]] = field(default_factory=dict)  # by id, and kept alive
    current: Subject | None = None  # for a call that names no tensor, such as `inline_most()`
    is_paused: bool = False


state = _State()


def name(real: Any, code: str, subject: Subject) -> Any:
    """Give an object the name that it has in a replay, and return it."""
    state.known[id(real)] = Step(code, subject=subject, is_name=True), real
    return real


def subject_of(real: Any) -> Subject | None:
    return state.known[id(real)][0].subject if id(real) in state.known else None


@contextlib.contextmanager
def paused() -> Iterator[None]:
    before, state.is_paused = state.is_paused, True
    try:
        yield
    finally:
        state.is_paused = before


@cache
def watch() -> None:
    """Log the calls of nvFuser's IR, of its parameters and of its scheduling functions."""
    module = load_frontend().module
    ir = getattr(module, "Statement", ())
    for class_name, kind in list(vars(module).items()):
        if not isinstance(kind, type) or hasattr(kind, "__members__"):
            continue
        if issubclass(kind, ir) or _WATCHED_CLASSES.fullmatch(class_name):
            _watch_class(kind, has_constructor=not issubclass(kind, ir) and class_name != "Fusion")
    if operators := getattr(module.FusionDefinition, "SchedOperators", None):
        _watch_class(operators, has_constructor=False)
    functions = getattr(module, "schedule", None)
    for each in (each for each in dir(functions) if not each.startswith("_")):
        setattr(functions, each, _function(getattr(functions, each), each))


def _watch_class(kind: type, has_constructor: bool) -> None:
    for attribute, member in list(vars(kind).items()):
        if attribute == "__init__" and has_constructor:
            setattr(kind, attribute, _constructor(getattr(kind, attribute)))
        elif isinstance(member, property):
            setattr(kind, attribute, _property(member, attribute))
        elif not attribute.startswith("_") and attribute not in _OF_DEFINITION:
            setattr(kind, attribute, _method(getattr(kind, attribute), attribute))


def _method(real: Callable[..., Any], method: str) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if state.is_paused or id(self) not in state.known:
            return real(self, *args, **kwargs)
        require_one_gpu_api(method)
        step = describe("{}." + method, [self], args, kwargs)
        return _logged(step, not _QUERIES.fullmatch(method), real, (self, *args), kwargs)

    return call


def _function(real: Callable[..., Any], function: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if state.is_paused:
            return real(*args, **kwargs)
        step = describe(f"fd.sched.{function}", [], args, kwargs)
        step.subject = step.subject or state.current
        return _logged(step, not _QUERIES.fullmatch(function), real, args, kwargs)

    return call


def _constructor(real: Callable[..., Any]) -> Callable[..., Any]:
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        real(self, *args, **kwargs)
        if not state.is_paused:
            state.known[id(self)] = describe(type(self).__name__, [], args, kwargs), self

    return construct


def _property(real: Any, attribute: str) -> property:
    def get(self: Any) -> Any:
        if state.is_paused or id(self) not in state.known:
            return real.fget(self)
        whole = state.known[id(self)][0]
        part = Step("{}." + attribute, (whole,), whole.subject, changes=whole.changes)
        return _logged(part, False, real.fget, (self,), {})

    def assign(self: Any, value: Any) -> None:
        if state.is_paused or id(self) not in state.known:
            real.fset(self, value)
        else:
            step = _step(lambda code: f"{code(self)}.{attribute} = {code(value)}")
            _logged(step, True, real.fset, (self, value), {})

    return property(get, assign if real.fset else None)


def describe(head: str, targets: list[Any], args: Any, kwargs: dict[str, Any]) -> Step:
    """Return the step of a call. `head` is the function, with a `{}` for each of `targets`."""

    def call(code: Callable[[Any], str]) -> str:
        function = head.format(*map(code, targets))
        arguments = [*map(code, args), *(f"{key}={code(arg)}" for key, arg in kwargs.items())]
        return f"{function}({', '.join(arguments)})"

    return _step(call)


def _step(write: Callable[[Callable[[Any], str]], str]) -> Step:
    """Return the step that `write` spells, with a function that gives the code of any argument."""
    uses: list[Step] = []
    inputs: list[list[Any]] = []
    problems: list[str] = []

    def code(arg: Any) -> str:
        arg = _real(arg)
        if known := state.known.get(id(arg)):
            uses.append(known[0])
            return "{}"
        if isinstance(arg, list | tuple) and any(isinstance(x, torch.Tensor) for x in arg):
            inputs.append(list(arg))
            return "inputs"
        if isinstance(arg, list | tuple):
            return f"[{', '.join(map(code, arg))}]"
        if isinstance(arg, set | frozenset):
            return "{{" + ", ".join(map(code, arg)) + "}}" if arg else "set()"
        if isinstance(arg, dict):
            return "{{" + ", ".join(f"{code(k)}: {code(v)}" for k, v in arg.items()) + "}}"
        if hasattr(type(arg), "__members__"):
            return f"{type(arg).__name__}.{arg.name}"
        if hasattr(arg, "__index__") and not isinstance(arg, bool):
            return str(int(arg))
        if not isinstance(arg, bool | float | None):
            problems.append(f"it passes a {type(arg).__name__} that fusionlab cannot make again")
        return repr(arg) if isinstance(arg, bool | float | None) else "None"

    step = Step(write(code))
    step.uses, step.problem = tuple(uses), next(iter(problems), None)
    step.subject = next((each.subject for each in uses if each.subject), None)
    if step.subject and inputs:
        step.subject.on_inputs(inputs[0])
    return step


def _logged(
    step: Step, is_change: bool, real: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    with paused():
        result = real(*_real(args), **_real(kwargs))
    if is_change:
        step.is_change = True
        (step.subject or step.uses[0]).changes.append(step)
    return _named(result, step)


def _real(arg: Any) -> Any:
    """Return an argument with nvFuser's own values in place of the recorder's."""
    if isinstance(arg, Proxy):
        return arg._for_scheduling()
    if type(arg) in (list, tuple, set):
        return type(arg)(map(_real, arg))
    return {key: _real(each) for key, each in arg.items()} if type(arg) is dict else arg


def _named(result: Any, step: Step) -> Any:
    """Note how each of nvFuser's objects in a result was made. The user's values come as theirs."""
    if isinstance(result, list):
        items = (Step(f"{{}}[{i}]", (step,), step.subject) for i in range(len(result)))
        return list(map(_named, result, items))
    if isinstance(result, set):  # its order changes from run to run
        return {_named(each, _found_by_name(each, step)) for each in result}
    if not type(result).__module__.startswith("nvfuser") or hasattr(type(result), "__members__"):
        return result
    if step.subject and (proxy := step.subject.proxy_of(result)) is not None:
        return proxy
    if id(result) not in state.known or state.known[id(result)][0].problem:
        state.known[id(result)] = step, result
    return result


def _found_by_name(value: Any, among: Step) -> Step:
    prefix = re.match(r"T\d+_|\S*", str(value))
    code = f"next(v for v in {{}} if str(v).startswith({prefix and prefix[0]!r}))"
    is_tensor = bool(prefix and prefix[0].endswith("_"))
    code = code if is_tensor else "None"
    problem = None if is_tensor else "it picks a scalar or an axis from `fusion.vals()`"
    return Step(code, (among,) if is_tensor else (), among.subject, problem=problem)


def statements(subject: Subject, call: Step) -> tuple[tuple[str, ...], str]:
    """Return the statements that change a fusion or that those need, and the code of its call.

    A query that is used once, before anything else changes, is written where it is used.
    """
    steps = _needed([*subject.changes, call], subject)
    uses = Counter(used for step in steps for used in step.uses)
    users = {used: step for step in steps for used in step.uses}
    changes_before = dict(
        zip(steps, itertools.accumulate([0, *(s.is_change for s in steps)]), strict=False)
    )
    codes: dict[Step, str] = {}
    lines: list[str] = []
    variables = (f"v{number}" for number in itertools.count())
    for step in steps:
        code = codes[step] = step.code.format(*(codes[each] for each in step.uses))
        is_used_at_once = uses[step] == 1 and changes_before[users[step]] == changes_before[step]
        if (
            step.is_name
            or step is call
            or (is_used_at_once and not step.is_change and users[step] is not call)
        ):
            continue
        codes[step] = next(variables) if uses[step] else ""
        lines.append(f"{codes[step]} = {code}" if uses[step] else code)
    return tuple(lines), codes[call]


def _needed(steps: Iterable[Step], subject: Subject) -> list[Step]:
    found: set[Step] = set()
    pending = list(steps)
    while pending:
        if (step := pending.pop()) in found:
            continue
        if step.problem or step.subject not in (None, subject):
            raise Unrecordable(step.problem or _OF_ANOTHER)
        found.add(step)
        pending += [*step.uses, *step.changes]
    return sorted(found, key=lambda step: (not step.is_name, step.number))
