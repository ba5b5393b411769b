"""Thunder's traces: keeping each op's place, and telling which of their ops is running.

The private names here are those of Thunder 0.2.6.
"""

import contextlib
import inspect
import io
import linecache
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from fusionlab.ir.places import Place, fields_of
from fusionlab.results.result import RegionEnd
from fusionlab.worker.record.models import places
from fusionlab.worker.record.models.places import Frame

_BOOKKEEPING = ("unpack", "python_", "del", "clear_", "return")
_FIRST_RESULT = re.compile(r"[\s(\[_,]*?(\w+(?<!\b_))\b[^=#]*= ")

_replaced: list[Any] = []  # the ops that Thunder is now turning into others, the innermost last
_producers: dict[int, Any] = {}  # of the variables that those became, by their ids
_located: list[Place] = []  # the last op that Thunder's interpreter has reached
compiled: dict[str, "Trace"] = {}  # by the file names of their code


@dataclass(frozen=True)
class Trace:
    """One that Thunder executes, with the options that it was compiled under."""

    ops: list[Any]
    options: dict[str, Any]

    @cached_property
    def producers(self) -> dict[str, Any]:
        return {result.name: op for op in reversed(self.ops) for result in op.flat_proxy_outs}

    def end_of(self, region: Any) -> RegionEnd | None:
        """Return what ended a region. That is known where a region is a run of consecutive ops."""
        if self.options.get("fusion_type", "consecutive") != "consecutive":
            return None
        later = self.ops[[id(op) for op in self.ops].index(id(region)) + 1 :]
        following = next((op for op in later if not op.sym.name.startswith(_BOOKKEEPING)), None)
        if following is None:
            return RegionEnd()
        if following.sym.is_fusion and following.sym.executor is region.sym.executor:
            return None
        executor = following.sym.executor
        place = fields_of(place_of(following) or Place())
        return RegionEnd(following.sym.name, executor=executor and executor.name, **place)

    def only_saved(self, region: Any) -> set[int]:
        """Return the positions of a region's outputs that only the backward pass takes."""
        from thunder.core.pytree import tree_flatten

        *others, last = (op for op in self.ops if op.sym.name != "del")
        if len(last.args) != 2 or not isinstance(last.args[0], dict):
            return set()
        used = [*tree_flatten(last.args[0])[0], *(x for op in others for x in op.flat_proxy_args)]
        names = {getattr(each, "name", None) for each in used}
        return {i for i, each in enumerate(region.flat_proxy_outs) if each.name not in names}


def running(frames: Iterable[Frame]) -> tuple[Trace, Any] | None:
    """Return the outermost trace that these frames execute, with its current op."""
    for frame in reversed(list(frames)):
        if trace := compiled.get(frame.file):
            result = _FIRST_RESULT.match(linecache.getline(frame.file, frame.line or 0))
            op = result and trace.producers.get(result[1])
            return (trace, op) if op else None
    return None


def place_of(op: Any) -> Place | None:
    """Return the place of one of Thunder's bound symbols, or of its first part with one."""
    own: Place | None = getattr(op.source_positions, "place", None)
    return own or next(filter(None, map(place_of, op.subsymbols)), None)


def failing_place(error: Exception, frames: Sequence[Frame]) -> Place:
    """Return the op that Thunder was rewriting, running or tracing, by an error's traceback."""
    found = running(frames)
    is_tracing = any(each.file.endswith("thunder/core/interpreter.py") for each in frames)
    in_trace = (found and place_of(found[1])) or (is_tracing and next(iter(_located), None))
    return vars(error).get("fusionlab_place") or in_trace or places.of_frames(frames)


def current_place() -> Place | None:
    """Return the place of the op that Thunder is now translating."""
    return place_of(_replaced[-1]) if _replaced else None


@cache
def watch() -> None:
    """Note each trace that is compiled, and keep places. Thunder itself loses most of them."""
    from thunder.core.compile_data import get_compile_data
    from thunder.core.trace import TraceCtx

    make_callable = TraceCtx.python_callable

    def make_and_note(trace: Any, **options: Any) -> Any:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints all of a trace that fails
            function = make_callable(trace, **options)
        given = getattr(get_compile_data(), "compile_options", {})
        compiled[inspect.unwrap(function).__code__.co_filename] = Trace(trace.bound_symbols, given)
        return function

    TraceCtx.python_callable = make_and_note
    _keep_places()


def _keep_places() -> None:
    from thunder.core.codeutils import Positions
    from thunder.core.interpreter import InterpreterRuntimeCtx
    from thunder.core.symbol import BoundSymbol, Symbol
    from thunder.core.trace_interpreter import TraceSubstitutionProcessor
    from thunder.executors import nvfuserex_impl

    rewrite, bind, copy = TraceSubstitutionProcessor.__call__, Symbol.bind, BoundSymbol.from_bsym
    get_translator = nvfuserex_impl.get_translator

    class WithPlace(Positions):  # type: ignore[misc]
        place: Place

    def locate(interpreter: Any) -> tuple[str | None, Any]:
        place = places.of_frames(map(_interpreted, reversed(interpreter.frame_stack)))
        _located[:] = [place]
        positions = WithPlace()
        positions.place = place
        return place.file, positions if place.file else None

    def rewrite_and_note(processor: Any) -> Any:
        process = processor.process_bsym
        processor.process_bsym = lambda op: _replacing(op)(process)(op)
        return rewrite(processor)

    def bind_and_inherit(*args: Any, **kwargs: Any) -> Any:
        op = bind(*args, **kwargs)
        if not op.source_filename:
            # The sum of two gradients replaces no op, and goes with the later gradient's.
            operands = (_producers.get(id(each)) for each in reversed(op.flat_proxy_args))
            candidates = (each for each in (*_replaced[-1:], *operands) if each)
            if origin := next((each for each in candidates if each.source_filename), None):
                op.source_filename = origin.source_filename
                op.source_positions = origin.source_positions
        if op.source_filename and _replaced:
            _producers.update({id(each): op for each in op.flat_proxy_outs})
        return op

    def copy_with_place(op: Any, **changes: Any) -> Any:
        if not changes.get("source_filename"):
            changes = {key: each for key, each in changes.items() if not key.startswith("source_")}
        return copy(op, **changes)

    def translator_of(op: Any) -> Any:
        return _replacing(op)(get_translator(op))

    InterpreterRuntimeCtx.get_current_user_source_location = locate
    TraceSubstitutionProcessor.__call__ = rewrite_and_note
    Symbol.bind, BoundSymbol.from_bsym = bind_and_inherit, copy_with_place
    nvfuserex_impl.get_translator = translator_of


@contextlib.contextmanager
def _replacing(op: Any) -> Iterator[None]:
    _replaced.append(op)
    try:
        yield
    except Exception as error:
        vars(error).setdefault("fusionlab_place", place_of(op))
        raise
    finally:
        _replaced.pop()


def _interpreted(frame: Any) -> Frame:
    """Describe a frame of Thunder's own Python interpreter."""
    from thunder.core.interpreter import unwrap

    is_method = frame.code.co_varnames[:1] == ("self",) and frame.localsplus
    owner = unwrap(frame.localsplus[0]) if is_method else None
    return Frame(frame.code.co_filename, frame.positions and frame.positions.lineno, owner)
