"""Writing a trace, with its merges, as a Python module and a file of nvFuser's headers."""

import hashlib
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

from fusionlab.analysis.occupancy import rounded_up
from fusionlab.ir.program import Program, ScalarInput
from fusionlab.merging import cuda, order
from fusionlab.merging.cuda import Job, Source
from fusionlab.results.merged import (
    SCALAR_FORMATS,
    AtenStep,
    Code,
    KernelStep,
    Merge,
    Module,
    Parameter,
    Trace,
    View,
)
from fusionlab.results.result import Profile, program_of
from fusionlab.transforms import script

_SEMAPHORE_ALIGNMENT = 128
# nvFuser's other waits flip a semaphore's top bit, or reset it, and so need no zeros next time.
_COUNTING_SYNC = re.compile(r"grid_sync::sync<[^;]*\bn_entrances\b")
# These take a few µs less than through `torch.ops`.
_FUNCTIONS = {f"aten.{name}.default": f"torch.{name}" for name in ("mm", "bmm", "addmm")}
_METHODS = {"view", "permute", "expand", "squeeze", "unsqueeze", "t", "transpose", "select"}
_DOC = '''\
"""{title}, with nvFuser's independent kernels merged by fusionlab.

    from {name} import fused
    outputs = fused(*inputs)  # what `fd.execute(inputs)` returns, with the same updates

`as_op("library::name")` registers it as a custom op, and returns a function like `fused`.

It needs torch, `cuda-bindings`, and {headers} beside it. It is made for the inputs in
`_fusion`, at the end, and for one kind of GPU. For others it runs nvFuser's definition if nvFuser
is installed, and else raises `Mismatch` before anything runs. The fusion starts at `_define`.
"""
'''
_MODELS_DOC = '''\
"""The regions of {title} whose independent kernels fusionlab has merged.

    import {name}
    model = thunder.jit(model, transforms=[{name}.transform()])  # or the same with thunderfx

It needs Thunder, nvFuser, `cuda-bindings`, and {headers} beside it. A region with other ops or
sizes, or on another kind of GPU, runs on nvFuser as before. The regions start at `_define_0`.
"""
'''
_MODELS_END = '''\
def transform():
    """Return the Thunder transform that gives each matching region its merged kernels."""
    return make_transform(_REGIONS)
'''
_END = '''\
def fused(*inputs):
    """Return what nvFuser's `execute` returns for these inputs."""
    return _fusion(inputs)


def as_op(name):
    """Register the fusion as a custom op of this name, and return a function like `fused`."""
    return _fusion.as_op(name)
'''
_LICENCES = """\
nvFuser's CUDA headers, from nvFuser {version}. The kernels in the module beside this file are
nvFuser's too. They are under nvFuser's licence, BSD-3-Clause:

{nvfuser}

The parts that are marked as from LLVM are under the Apache License 2.0, with the LLVM Exceptions
of https://llvm.org/LICENSE.txt:

{apache}"""


@dataclass(frozen=True)
class Naming:
    module: str
    headers: str  # the file's name
    title: str = ""  # the variant's


@dataclass(frozen=True)
class Part:
    """One fusion of a module."""

    separate: Profile  # whose segments the merges name
    trace: Trace
    merges: Sequence[Merge]
    name: str = ""


def write(part: Part, naming: Naming) -> Module:
    headers = _headers_file(part.trace, part.separate.toolchain.nvfuser)
    code = _fusion(replace(part, name=naming.module), "", naming, headers)
    return _module([_opening(_DOC, naming), *code, _END], naming, headers)


def write_model(regions: Sequence[tuple[Sequence[str], Part]], naming: Naming) -> Module:
    """Return the module for a model's regions, each with the keys that it has in Thunder."""
    copies = tuple(dict.fromkeys(each for _, part in regions for each in part.trace.headers))
    parts = [replace(part, trace=_with_headers(part.trace, copies)) for _, part in regions]
    headers = _headers_file(parts[0].trace, parts[0].separate.toolchain.nvfuser)
    code = [
        text for n, part in enumerate(parts) for text in _fusion(part, f"_{n}", naming, headers)
    ]
    by_key = defaultdict(list)
    for number, (keys, _) in enumerate(regions):
        for key in keys:
            by_key[key].append(f"_fusion_{number}")
    table = _listed(f"{key!r}: [{', '.join(names)}]" for key, names in by_key.items())
    copied = [_opening(_MODELS_DOC, naming), _copied("transform.py")]
    return _module([*copied, *code, f"_REGIONS = {{{table[1:-1]}}}", _MODELS_END], naming, headers)


def _module(texts: Sequence[str], naming: Naming, headers: str) -> Module:
    return Module("\n\n\n".join(texts), headers, naming.headers)


def _opening(doc: str, naming: Naming) -> str:
    title, file = map(script.for_docstring, (naming.title, naming.headers))
    return doc.format(title=title, name=naming.module, headers=file) + "\n" + _copied("launcher.py")


def _copied(name: str) -> str:
    """Return a file of this folder without its docstring."""
    return Path(__file__).with_name(name).read_text(encoding="utf-8").split('"""\n', 1)[1].strip()


def _with_headers(trace: Trace, copies: tuple[str, ...]) -> Trace:
    steps = (
        replace(step, headers=copies.index(trace.headers[step.headers]))
        if isinstance(step, KernelStep)
        else step
        for step in trace.steps
    )
    return replace(trace, steps=tuple(steps), headers=copies)


def _fusion(part: Part, suffix: str, naming: Naming, headers: str) -> list[str]:
    """Return the functions and tables of one fusion. Their names end in the suffix."""
    separate, trace = part.separate, part.trace
    program, hardware = program_of(separate), separate.gpu.hardware
    assert hardware  # every target describes it
    code = _Launches(trace, segments_by_step(trace, separate), part.merges, suffix)
    options = {"_enable_options": program.enable, "_disable_options": program.disable}
    fields = {
        "name": repr(part.name),
        "gpu": repr((*hardware.capability, hardware.sms)),
        "inputs": _listed(_inputs(program, trace)),
        "alignment": str(trace.alignment),
        "buffers": _listed(f"Tensor({_layout(trace.buffers[each])})" for each in code.returned),
        "kernels": f"_KERNELS{suffix}",
        **{name: f"_{name}{suffix}" for name in ("launch", "outputs", "define")},
        "nvfuser_options": repr(
            {k: [o for o in each if "(" not in o] for k, each in options.items() if each}
        ),
        "headers": f"Path(__file__).with_name({naming.headers!r})",
        "headers_sha256": repr(
            hashlib.sha256(headers.rpartition("#endif")[0].encode()).hexdigest()
        ),
    }
    if unset := _unset_outputs(trace):
        fields["unset"] = repr(unset)
    return [
        _define(program, separate, suffix),
        code.launch_function(),
        code.outputs_function(),
        f"_KERNELS{suffix} = [\n" + "".join(map(_kernel, code.sources)) + "]",
        _call(f"_fusion{suffix} = Fusion", fields),
    ]


def segments_by_step(trace: Trace, separate: Profile) -> dict[int, int]:
    steps = (index for index, step in enumerate(trace.steps) if isinstance(step, KernelStep))
    segments = (index for index, segment in enumerate(separate.segments) if segment.is_generated)
    return dict(zip(steps, segments, strict=True))


def _headers_file(trace: Trace, version: str) -> str:
    # `packaging` is among fusionlab's requirements, and has the text.
    files = metadata.files("packaging") or ()
    apache = next((each.read_text() for each in files if each.name == "LICENSE.APACHE"), "")
    text = _LICENCES.format(version=version, nvfuser=trace.licence.strip(), apache=apache.strip())
    comment = "".join(f"// {line}".rstrip() + "\n" for line in text.splitlines())
    copies = (
        f"\n#if COPY == {n}\n{each.strip()}\n#endif\n" for n, each in enumerate(trace.headers)
    )
    return comment + "".join(copies)


def _define(program: Program, separate: Profile, suffix: str) -> str:
    opening, body = script.definition(program, separate.toolchain)
    lines = [
        '"""Return nvFuser\'s own definition, to fall back to."""',
        f"from {separate.toolchain.module} import DataType, FusionDefinition",
        "",
        f"with {opening} as fd:",
        *_indented(body),
        "return fd",
    ]
    return "\n".join([f"def _define{suffix}():", *_indented(lines)])


def _inputs(program: Program, trace: Trace) -> Iterator[str]:
    updated = set(program.updates.values())
    for position, given in enumerate(program.inputs):
        if isinstance(given, ScalarInput):
            value = "" if position in trace.free_scalars else f", {_literal(given.value)}"
            yield f"Scalar({type(given.value).__name__}{value})"
        else:
            misalignment = trace.misalignments[position]
            extras = f", misalignment={misalignment}" * bool(misalignment)
            extras += ", is_updated=True" * (position in updated)
            yield f"Tensor({_layout(trace.inputs[position])}{extras})"


def _unset_outputs(trace: Trace) -> list[int]:
    """Return the outputs that hold attention's random state. Without dropout, nothing writes it."""
    made = (
        view
        for step in trace.steps
        if isinstance(step, AtenStep) and "attention" in step.op
        for view in _views(step.results)
    )
    unset = {each.buffer for each in made if "int" in each.dtype}
    return [position for position, each in enumerate(trace.outputs) if each.buffer in unset]


def _kernel(source: Source) -> str:
    firsts = accumulate((job.blocks for job in source.jobs), initial=0)
    members = (
        f"{j.step.name!r}: {first, j.blocks}" for j, first in zip(source.jobs, firsts, strict=False)
    )
    formats = ("".join(map(_format, job.step.parameters)) for job in source.jobs)
    runs = ((each, len(list(same))) for each, same in groupby(formats))
    step = source.jobs[0].step
    fields = {
        "name": repr(source.name),
        "members": "{" + _listed(members)[1:-1] + "}",
        "grid": repr(source.grid),
        "block": repr(source.block),
        "shared_bytes": str(source.shared_bytes),
        **({"cluster": str(step.cluster)} if step.cluster > 1 else {}),
        **({"cooperative": "True"} if step.is_cooperative else {}),
        "arguments": " + ".join(repr(each) + f" * {n}" * (n > 1) for each, n in runs),
        "options": repr(list(source.options)),
        "source": "SOURCE",
    }
    text = textwrap.indent(_call("Kernel", fields), "    ")
    return text.replace("source=SOURCE", f"source=r'''\n{source.text}'''") + ",\n"


def _format(parameter: Parameter) -> str:
    """Return its format for `struct`, with the padding to 8 bytes."""
    return "P" if parameter.sizes is not None else SCALAR_FORMATS[parameter.type]


class _Launches:
    """The Python that does a trace's steps. `b7` is buffer 7, and `inputs[2]` is buffer 2."""

    def __init__(
        self, trace: Trace, segments: dict[int, int], merges: Sequence[Merge], suffix: str
    ) -> None:
        self._trace, self._segments, self._suffix = trace, segments, suffix
        self._merges = {merge.members[0]: merge for merge in merges}
        self._groups = order.launch_order(trace.steps, segments, merges)
        self.returned = sorted({each.buffer for each in trace.outputs} - trace.inputs.keys())
        self.sources: list[Source] = []
        self._numbers = {position: number for number, position in enumerate(trace.inputs)}
        sizes = (rounded_up(each, _SEMAPHORE_ALIGNMENT) for each in trace.semaphores.values())
        *starts, self._zeros_bytes = accumulate(sizes, initial=0)
        self._zeros = dict(zip(trace.semaphores, starts, strict=True))
        self._lines = list(self._all_steps())

    def launch_function(self) -> str:
        lines = [*self._lines, f"return [{', '.join(f'b{each}' for each in self.returned)}]"]
        if any(isinstance(step, AtenStep) for step in self._trace.steps):
            lines = [
                "with torch._C._AutoDispatchBelowAutograd(), torch._C._DisableAutocast():",
                *_indented(lines),
            ]
        doc = '"""Do all the work. `at` has the address of each tensor among the inputs."""'
        return "\n".join(
            [f"def _launch{self._suffix}(inputs, at, device):", *_indented([doc, *lines])]
        )

    def outputs_function(self) -> str:
        parameters = ", ".join(["inputs", *(f"b{each}" for each in self.returned)])
        outputs = _listed(map(self._output, self._trace.outputs))
        return f"def _outputs{self._suffix}({parameters}):\n" + textwrap.indent(
            f"return {outputs}", "    "
        )

    def _all_steps(self) -> Iterator[str]:
        trace = self._trace
        used = [
            set().union(*(trace.steps[i].reads | trace.steps[i].writes for i in group))
            for group in self._groups
        ]
        last_use = {buffer: number for number, buffers in enumerate(used) for buffer in buffers}
        size = self._zeros_bytes
        if size and any(map(_COUNTING_SYNC.search, trace.headers)):
            yield f"semaphores = torch.zeros({size}, dtype=torch.uint8, device=device)"
        elif size:
            yield f"semaphores = _semaphores({size}, device, _KERNELS{self._suffix})"
        unmade = set(trace.buffers)
        for number, group in enumerate(self._groups):
            step = trace.steps[group[0]]
            if isinstance(step, AtenStep):
                unmade -= {each.buffer for each in _views(step.results)}
            yield from map(self._allocation, sorted(unmade & used[number]))
            unmade -= used[number]
            yield from self._op(step) if isinstance(step, AtenStep) else self._launch(group)
            done = (b for b in used[number] & trace.buffers.keys() if last_use[b] == number)
            if names := [f"b{each}" for each in sorted(done) if each not in self.returned]:
                yield f"del {', '.join(names)}"
        yield from map(self._allocation, sorted(unmade.intersection(self.returned)))  # empty ones

    def _allocation(self, buffer: int) -> str:
        whole = self._trace.buffers[buffer]
        return f"b{buffer} = _empty_strided_cuda({whole.shape}, {whole.strides}, {whole.dtype})"

    def _op(self, step: AtenStep) -> Iterator[str]:
        arguments = [*map(self._value, step.args)]
        arguments += [f"{name}={self._value(each)}" for name, each in step.kwargs.items()]
        function = _FUNCTIONS.get(step.op, f"torch.ops.{step.op}")
        call = f"{function}({', '.join(arguments)})"
        yield f"{_targets(step.results)} = {call}" if step.results else call
        for made in _views(step.results):
            yield f"b{made.buffer} = _laid_out(b{made.buffer}, {made.shape}, {made.strides})"

    def _launch(self, group: list[int]) -> Iterator[str]:
        steps = {self._segments[index]: self._trace.steps[index] for index in group}
        kernels = {i: step for i, step in steps.items() if isinstance(step, KernelStep)}
        if merge := self._merges.get(min(kernels)):
            jobs = [Job(i, kernels[i], n) for i, n in zip(merge.members, merge.packs, strict=True)]
            source = cuda.merged(f"merged_{len(self.sources)}", jobs, merge)
        else:
            source = cuda.alone(Job(*kernels.popitem()))
        yield f"_KERNELS{self._suffix}[{len(self.sources)}]("
        yield "    device,"
        for job in source.jobs:
            arguments = ", ".join(map(self._argument, job.step.parameters))
            yield f"    {arguments},  # segment {job.segment}"
        yield ")"
        self.sources.append(source)

    def _argument(self, parameter: Parameter) -> str:
        buffer, offset = parameter.buffer, parameter.offset
        if parameter.input is not None:
            return f"inputs[{parameter.input}]"
        if buffer is None:
            return _literal(parameter.value)
        if buffer in self._zeros:
            return f"semaphores.data_ptr() + {self._zeros[buffer] + offset}"
        start = (
            f"at[{self._numbers[buffer]}]" if buffer in self._numbers else f"b{buffer}.data_ptr()"
        )
        return f"{start} + {offset}" if offset else start

    def _value(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._value, value))}]"
        return self._tensor(value) if isinstance(value, View) else _literal(value)

    def _tensor(self, view: View) -> str:
        is_input = view.buffer in self._trace.inputs
        whole = (self._trace.inputs if is_input else self._trace.buffers)[view.buffer]
        base = f"inputs[{view.buffer}]" if is_input else f"b{view.buffer}"
        if view == whole:
            return base
        base += f".view({view.dtype})" * (view.dtype != whole.dtype)
        if is_input:
            return f"_view({base}, {view.shape}, {view.strides}, {view.offset})"
        return f"{base}.as_strided({view.shape}, {view.strides}, {view.offset})"

    def _output(self, view: View) -> str:
        """Make a view of an input by nvFuser's own ops, as torch.compile may move the input."""
        if (step := self._trace.views_of_inputs.get(view)) is None:
            return self._tensor(view)
        base, name = self._output(step.args[0]), step.op.split(".")[1]
        arguments = [*map(self._value, step.args[1:])]
        arguments += [f"{key}={self._value(each)}" for key, each in step.kwargs.items()]
        if name in _METHODS:
            return f"{base}.{name}({', '.join(arguments)})"
        return f"torch.ops.{step.op}({', '.join([base, *arguments])})"


def _views(results: Any) -> list[View]:
    if isinstance(results, list | tuple):
        return [view for each in results for view in _views(each)]
    return [results] if isinstance(results, View) else []


def _targets(results: Any) -> str:
    if isinstance(results, list | tuple):
        return f"[{', '.join(map(_targets, results))}]"
    return f"b{results.buffer}" if isinstance(results, View) else "_"


def _literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return value.text if isinstance(value, Code) else repr(value)


def _layout(view: View) -> str:
    return f"{view.dtype}, {view.shape}, {view.strides}"


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}".rstrip() for line in lines]


def _listed(items: Iterable[str]) -> str:
    lines = _indented(f"{item}," for item in items)
    return "\n".join(["[", *lines, "]"]) if lines else "[]"


def _call(function: str, fields: dict[str, str]) -> str:
    lines = "".join(f"{name}={value},\n" for name, value in fields.items())
    return f"{function}(\n{textwrap.indent(lines, '    ')})"
