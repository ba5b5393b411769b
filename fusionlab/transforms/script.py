"""Printing a program as a script that needs only torch and nvFuser."""

import keyword
import math
import re
from dataclasses import replace

from fusionlab.ir import dtypes
from fusionlab.ir.program import (
    Arg,
    DType,
    Inputs,
    Op,
    Packing,
    Program,
    Ref,
    ScalarInput,
    TensorInput,
    contiguous_strides,
)
from fusionlab.ir.schedule import Schedule, value_name
from fusionlab.results.result import Toolchain
from fusionlab.transforms import old_api

_OLD_MAX_LENGTH = 256
_RESERVED_NAMES = {"torch", "os", "fd", "inputs", "outputs", "float", "complex", "DataType"}
_FLATTEN = '''
def flatten(parts):
    """Copy tensors into one buffer, and make each a view of it. Do this once, not for each call."""
    buffer = torch.cat([part.detach().flatten() for part in parts])
    for part, piece in zip(parts, buffer.split([part.numel() for part in parts])):
        part.data = piece.view(part.shape)
    return buffer

'''


def to_script(
    program: Program,
    name: str = "fusion",
    toolchain: Toolchain | None = None,
    doc: str = "",
    added_comment: str = "",
    compiled_for: Inputs | None = None,
    unpacked: tuple[Program, Packing] | None = None,
    schedule: Schedule | None = None,
) -> str:
    """Return a script that defines and executes the program, in the toolchain's spelling.

    `added_comment` is put on each op that has no line in the user's file. `compiled_for` are the
    inputs of an earlier call, whose kernels this one reuses. `unpacked` is the program whose
    tensors this one takes in flat buffers.
    """
    function = re.sub(r"\W", "_", name)
    reserved = _RESERVED_NAMES | ({"flatten", "tensors", "results", "zip"} if unpacked else set())
    if not function.isidentifier() or keyword.iskeyword(function) or function in reserved:
        function = f"fusion_{function}"
    module = toolchain.module if toolchain else "nvfuser_direct"
    opening, body = definition(program, toolchain, added_comment)
    imported = ", ".join(
        sorted({"DataType", "FusionDefinition", *(schedule.module_names if schedule else ())})
    )
    lines = [
        *([f'"""{for_docstring(doc)}"""', ""] if doc else []),
        *_options(program),
        "import torch",
        f"from {module} import {imported}",
        "",
    ]
    if schedule:
        return "\n".join([*lines, *_scheduled(program, schedule, opening, body, module)]) + "\n"
    lines += [
        "",
        f"def {function}(fd):",
        *(f"    {line}" for line in body),
        "",
        "",
        f"with {opening} as fd:",
        f"    {function}(fd)",
        "",
        *_earlier_call(program, compiled_for),
        *(_call_with_buffers(*unpacked) if unpacked else _call(program)),
    ]
    return "\n".join(lines) + "\n"


def _scheduled(
    program: Program, schedule: Schedule, opening: str, body: list[str], module: str
) -> list[str]:
    """Return the lines that define, schedule and execute. The old `fd` must be closed first."""
    made_for = replace(program, inputs=schedule.made_for or program.inputs)
    indent = "" if module == "nvfuser" else "    "
    return [
        *_inputs(made_for),
        "",
        f"with {opening} as fd:",
        *(f"    {line}" for line in body),
        "",
        *(f"{indent}{step}" for step in schedule.steps),
        *([""] if schedule.steps else []),
        *(_inputs(program) if schedule.made_for else []),
        f"outputs = {schedule.call}",
    ]


def definition(
    program: Program, toolchain: Toolchain | None, added_comment: str = ""
) -> tuple[str, list[str]]:
    """Return the call that makes a `FusionDefinition`, and the statements that fill it as `fd`."""
    names = [value_name(program, value) for value in range(len(program.values))]
    ops, max_length = program.ops, ""
    if toolchain and toolchain.module == "nvfuser":
        ops = _respelled(program, toolchain.nvfuser)
        if 4 * len(ops) > _OLD_MAX_LENGTH:
            max_length = f"max_length={4 * len(ops)}"
    body = []
    for op in ops:
        comment = f"  # {added_comment}" if added_comment and op.line is None else ""
        body.append(_statement(op, names) + comment)
    for output in program.outputs:
        alias = "" if output.alias is None else f", {names[output.alias]}"
        body.append(f"fd.add_output({names[output.value]}{alias})")
    return f"FusionDefinition({max_length})", body


def for_docstring(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', "'")


def _respelled(program: Program, version: str) -> tuple[Op, ...]:
    def rank(value: int) -> int:
        return len(program.values[value].shape or ())

    producers = program.producers()
    return tuple(old_api.respell(op, version, rank, producers) for op in program.ops)


def _options(program: Program) -> list[str]:
    settings = [f'os.environ["{name}"] = {value!r}' for name, value in program.environment.items()]
    return ["import os", "", *settings, ""] if settings else []


def _statement(op: Op, names: list[str]) -> str:
    arguments = [_literal(arg, names) for arg in op.args]
    arguments += [f"{key}={_literal(arg, names)}" for key, arg in op.kwargs.items()]
    owner = "fd" if op.name.startswith("define_") else "fd.ops"
    targets = ", ".join("_" if result is None else names[result] for result in op.results)
    if op.returns_sequence and len(op.results) < 2:
        targets = f"[{targets}]"
    return f"{targets} = {owner}.{op.name}({', '.join(arguments)})"


def _literal(arg: Arg, names: list[str]) -> str:
    if isinstance(arg, Ref):
        return names[arg.id]
    if isinstance(arg, old_api.Constant):
        return f"fd.define_scalar({_literal(arg.value, names)})"
    if isinstance(arg, DType):
        return f"DataType.{dtypes.BY_NAME[arg.name].nvfuser}"
    if isinstance(arg, tuple):
        return f"[{', '.join(_literal(item, names) for item in arg)}]"
    if isinstance(arg, float) and not math.isfinite(arg):
        return f'float("{arg}")'
    if isinstance(arg, complex):
        return f"complex({_literal(arg.real, names)}, {_literal(arg.imag, names)})"
    return repr(arg)


def _earlier_call(program: Program, inputs: Inputs | None) -> list[str]:
    if inputs is None:
        return []
    comment = "# nvFuser compiles for this call, and reuses its kernels for the next."
    return [comment, *_inputs(replace(program, inputs=inputs)), "fd.execute(inputs)", ""]


def _call(program: Program) -> list[str]:
    return [*_inputs(program), "outputs = fd.execute(inputs)"]


def _call_with_buffers(original: Program, packing: Packing) -> list[str]:
    """Return the lines that make the original's tensors views of buffers, and execute on those."""
    buffers = [
        f"flatten([tensors[i] for i in {held}])" if held[1:] else f"tensors[{held[0]}]"
        for held in packing.inputs
    ]
    returned = [held for held in packing.outputs if original.outputs[held[0]].alias is None]
    views = {}
    for position, held in enumerate(returned):
        start = 0
        for old in held:
            shape = original.values[original.outputs[old].value].shape or ()
            end = start + math.prod(shape)
            part = f"[{start}:{end}].view({list(shape)})" if held[1:] else ""
            views[old], start = f"results[{position}]{part}", end
    return [
        _FLATTEN,
        *_inputs(original, "tensors"),
        *_listed("inputs", buffers),
        "results = fd.execute(inputs)",
        *_listed("outputs", [views[old] for old in sorted(views)]),
    ]


def _listed(name: str, items: list[str]) -> list[str]:
    return [f"{name} = [", *(f"    {item}," for item in items), "]"] if items else [f"{name} = []"]


def _inputs(program: Program, name: str = "inputs") -> list[str]:
    storages: dict[int, str] = {}
    items = []
    for each in program.inputs:
        if isinstance(each, ScalarInput):
            items.append(_literal(each.value, []))
            continue
        storage = _tensor_expression(each, (program.storage_span(each),))
        if each.storage is not None:
            storages.setdefault(each.storage, f"storage{each.storage} = {storage}")
            storage = f"storage{each.storage}"
        elif not each.offset and each.strides == contiguous_strides(each.shape):
            items.append(_tensor_expression(each, each.shape))
            continue
        offset = f", {each.offset}" if each.offset else ""
        items.append(f"{storage}.as_strided({list(each.shape)}, {list(each.strides)}{offset})")
    return [*storages.values(), *_listed(name, items)]


def _tensor_expression(like: TensorInput, shape: tuple[int, ...]) -> str:
    dtype, device = f"torch.{dtypes.BY_NAME[like.dtype].torch}", f'device="{like.device}"'
    if like.values is not None:
        count = math.prod(shape)
        values = f"torch.tensor({_literal(like.values[:count], [])}, dtype={dtype}, {device})"
        if 0 < len(like.values) < count:
            values += f".repeat({-(-count // len(like.values))})[:{count}]"
        return values if len(shape) == 1 else f"{values}.view({list(shape)})"
    if like.dtype == "bool":
        return f"torch.randint(0, 2, {list(shape)}, dtype={dtype}, {device})"
    if like.dtype in dtypes.INTEGER and like.bounds:
        low, high = like.bounds
        return f"torch.randint({low}, {high + 1}, {list(shape)}, dtype={dtype}, {device})"
    if like.dtype in dtypes.INTEGER:
        return f"torch.zeros({list(shape)}, dtype={dtype}, {device})"
    if like.dtype in dtypes.SIGNED_FLOAT8:
        return f"torch.randn({list(shape)}, {device}).to({dtype})"
    if dtypes.bits(like.dtype) < 16:
        return f"torch.zeros({list(shape)}, dtype=torch.uint8, {device}).view({dtype})"
    return f"torch.randn({list(shape)}, dtype={dtype}, {device})"
