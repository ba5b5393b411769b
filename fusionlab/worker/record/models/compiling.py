"""Giving a model to Thunder as its users do: with `thunder.jit`, or else with `thunderfx`."""

import contextlib
import logging
import re
import textwrap
import traceback
from functools import cache
from typing import Any

import torch

from fusionlab.errors import FusionError, ModelError
from fusionlab.ir.places import Place, fields_of, format_lines
from fusionlab.merging.transform import help_thunder
from fusionlab.results.result import THUNDER_JIT, THUNDERFX, GraphBreak
from fusionlab.worker import failures
from fusionlab.worker.record import user_file
from fusionlab.worker.record.models import places, traces

_EXPLAINED = re.compile(r"([^\n:]*)\n\s*Explanation: (.*)")
_REASON = re.compile(r"Graph Break Reason: (.*)")
_MAX_REASON_LENGTH = 200
_OTHER_STRIDES = (
    "Plain `thunderfx` fails here on Inductor's check of strides: at {}, Thunder gives Inductor a "
    "tensor of nvFuser's with other strides than it compiled for. Such a part ran op by op. "
    "A merged module's `transform()` does the same."
)
_REMEDY = (
    "The model does run in plain PyTorch. Mark the function that holds this line with "
    "`@torch.compiler.disable`, so that Thunder leaves it out, or try another Thunder with --with."
)

_with_other_strides: set[Any] = set()  # the parts of graphs
graph_breaks: list[GraphBreak] = []
graphs: list[Any] = []  # that Dynamo has handed to Thunder


def tracer_of(function: Any) -> str | None:
    """Return what the user has compiled it with, as one does to give Thunder options."""
    if hasattr(function, "_lc_cd"):
        return THUNDER_JIT
    return THUNDERFX if type(function).__name__ == "ThunderFXCompiledObject" else None


def plain(function: Any) -> Any:
    """Return the user's own module or function."""
    if tracer_of(function) == THUNDERFX:
        inner = function._func
        is_module = isinstance(inner, torch.nn.Module)
        return inner._orig_mod if is_module else inner._torchdynamo_orig_callable
    return function._lc_cd.fn if tracer_of(function) else function


def compiled(function: Any, tracer: str | None, *transforms: Any) -> Any:
    """Return the callable under Thunder, with the options that the user has given it."""
    import thunder

    if thunder.nvfuser_executor is None:
        raise FusionError(f"Thunder {thunder.__version__} does not take this nvFuser")
    with contextlib.suppress(ImportError, AttributeError):  # a user's own Thunder may differ
        traces.watch()
    tracer = tracer or tracer_of(function) or THUNDER_JIT
    if tracer == tracer_of(function) == THUNDER_JIT:
        add = thunder.core.transforms.add_transform
        return add(function, transform=list(transforms)) if transforms else function
    if tracer == THUNDER_JIT:
        return thunder.jit(function, transforms=list(transforms))
    from thunder.dynamo import thunderfx

    with contextlib.suppress(ImportError, AttributeError):
        _watch_dynamo()
    if tracer_of(function) == THUNDERFX:
        function._backend.thunder_options.setdefault("transforms", []).extend(transforms)
        return function
    options = {}
    if tracer_of(function):
        given = function._lc_cd
        options = given.compile_options | {"executors": given.executors_list}
        transforms = (*getattr(function, "_lc_transforms", ()), *transforms)
    return thunderfx(plain(function), transforms=list(transforms), **options)


def count() -> int:
    """Return how many graphs and traces have been compiled."""
    return len(graphs) + len(traces.compiled)


def notes() -> tuple[str, ...]:
    found = (places.of_graph(each.graph) or Place() for each in _with_other_strides)
    lines = format_lines(sorted(found, key=lambda each: each.file or "")) or "an unknown line"
    return (_OTHER_STRIDES.format(lines),) if _with_other_strides else ()


def first_line(error: Exception) -> str:
    return failures.describe(error, user_file.path).short_reason.rstrip("(")


def thunders_error(error: Exception, tracer: str) -> ModelError:
    """Return an error of Thunder's whole, with the model's place and a remedy."""
    inner = getattr(error, "inner_exception", error)
    stack = [each for e in (error, inner) for each in traceback.walk_tb(e.__traceback__)]
    place = traces.failing_place(inner, list(places.of_stack(reversed(stack))))
    cause = failures.describe(inner, None).message
    message = f"Thunder cannot run this with {tracer}: {cause}\n{_REMEDY}"
    return ModelError(message, place.line, place.file, "".join(traceback.format_exception(inner)))


@cache
def _watch_dynamo() -> None:
    from thunder.dynamo import splitter
    from thunder.dynamo.compiler import ThunderCompiler

    compile_graph, is_supported = ThunderCompiler.__call__, splitter.is_node_supported_by_thunder

    def note_and_compile(backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        graphs.append(module)
        places.note_in_graph(module.graph)
        return compile_graph(backend, module, *args, **kwargs)

    def check_and_note(node: Any, *args: Any) -> Any:
        verdict = is_supported(node, *args)
        if not verdict[0]:
            name = getattr(node.target, "__name__", node.target)
            _note_break(
                f"Thunder does not take `{name}`, so Inductor runs it", places.of_node(node)
            )
        return verdict

    help_thunder(_with_other_strides.add)
    for name in ("_logging._internal", "_dynamo.variables.tensor"):  # the report tells the same
        logging.getLogger(f"torch.{name}").setLevel(logging.ERROR)
    ThunderCompiler.__call__ = note_and_compile
    splitter.is_node_supported_by_thunder = check_and_note
    for name in ("symbolic_convert", "convert_frame"):  # what TORCH_LOGS=graph_breaks prints
        log = torch._logging.getArtifactLogger(f"torch._dynamo.{name}", "graph_breaks")
        log.setLevel(logging.DEBUG)
        log.handlers, log.propagate = [_BreakHandler()], False


class _BreakHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if not (frames := places.printed(text)):  # it is one that was told before
            return
        text += f"\n{record.exc_info[1]}" if record.exc_info else ""
        found = _EXPLAINED.search(text) or _REASON.search(text)
        reason = ": ".join(map(str.strip, found.groups())) if found else "Dynamo gives no reason"
        place = places.of_frames([*frames, *places.running()])
        # Dynamo meets one cause again in each frame that holds it. A printed frame has no module.
        if not any((each.file, each.line) == (place.file, place.line) for each in graph_breaks):
            _note_break(reason, Place(place.line, file=place.file))


def _note_break(reason: str, place: Place | None) -> None:
    reason = re.split(r"\. (?=[A-Z])", reason)[0].strip().rstrip(".")
    reason = textwrap.shorten(reason, _MAX_REASON_LENGTH, placeholder=" …")
    new = GraphBreak(reason, **fields_of(place or Place()))
    if not any((each, each.file) == (new, new.file) for each in graph_breaks):
        graph_breaks.append(new)
