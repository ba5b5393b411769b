"""The part of a model's module that puts merged regions back into Thunder's traces.

`module.py` copies it, without this docstring, after the launcher. The worker takes its keys too.
"""

import copy
import functools
import hashlib
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def key_of(region: Any) -> str:
    """Return a digest of all that one of Thunder's regions computes, whatever its names are."""
    numbers: dict[str, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        if isinstance(value, dict):
            return {name: plain(each) for name, each in value.items()}
        if not any(kind.__name__ == "Proxy" for kind in type(value).__mro__):
            return repr(value)
        facts = (repr(getattr(value, name, None)) for name in ("shape", "true_dtype", "value"))
        return numbers.setdefault(value.name, len(numbers)), *facts

    (wrapper,) = region._call_ctx.values()
    ops = [(str(op.sym.id), op.args, op.kwargs, op.output) for op in region.subsymbols]
    options = [getattr(wrapper, name, None) for name in ("enable_options", "disable_options")]
    described = plain([region.args, ops, region.output, options])
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


class Region:
    """Stands in for Thunder's callable of a region, which gets the inputs that no fusion fits."""

    def __init__(self, original: Any, fusions: Sequence[Any]) -> None:
        self._original, self._fusions = original, fusions

    def __call__(self, *inputs: Any) -> Any:
        for fusion in self._fusions:
            if (outputs := fusion.attempt(inputs)) is not None:
                return outputs
        return self._original(*inputs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def help_thunder(on_other_strides: Callable[[Any], None] = lambda graph: None) -> None:
    """Mend two faults of Thunder 0.2.6. Neither changes what works without this."""
    # It takes one function from `nvfuser`, which nvFuser's newer wheels lack.
    if "nvfuser" not in sys.modules and not importlib.util.find_spec("nvfuser"):
        sys.modules["nvfuser"] = importlib.import_module("nvfuser_direct")
    # thunderfx compiles what it leaves to Inductor for PyTorch's strides, and nvFuser's may differ.
    compiler = vars(importlib.import_module("thunder.dynamo.compiler"))
    split = compiler.get("_splitter")
    if importlib.import_module("thunder").__version__ != "0.2.6" or hasattr(split, "is_helped"):
        return

    def strides(values: Sequence[Any]) -> list[Any]:
        tensors = (x for x in values if hasattr(x, "stride"))
        return [[s for n, s in zip(x.shape, x.stride(), strict=True) if n != 1] for x in tensors]

    def checked(compile_graph: Any, graph: Any, examples: Sequence[Any]) -> Any:
        eager = copy.deepcopy(graph)  # Inductor changes what it compiles
        compiled, wanted = compile_graph(graph, examples), strides(examples)
        if any(type(stride) is not int for each in wanted for stride in each):
            return compiled

        def run(*inputs: Any) -> Any:
            if strides(inputs) == wanted:
                return compiled(*inputs)
            on_other_strides(eager)
            return eager(*inputs)

        return run

    def split_with_checks(graph: Any, jit: Any, compile_graph: Any, *rest: Any) -> Any:
        return split(graph, jit, functools.partial(checked, compile_graph), *rest)  # type: ignore[misc]

    vars(split_with_checks)["is_helped"] = True
    compiler["_splitter"] = split_with_checks


def make_transform(fusions: Mapping[str, Sequence[Any]]) -> Any:
    help_thunder()
    from thunder.core.transform_common import Transform

    class MergeRegions(Transform):  # type: ignore[misc]
        def transform_trace_post_optimization(self, trace: Any, **kwargs: Any) -> Any:
            for region in trace.bound_symbols:
                if region.sym.name.startswith("nvFusion") and (key := key_of(region)) in fusions:
                    ((name, original),) = region._call_ctx.items()
                    region._call_ctx[name] = Region(original, fusions[key])
            return trace

    return MergeRegions()
