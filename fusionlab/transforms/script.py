"""A program, printed as a script that needs only torch and nvFuser."""

import keyword
import math
import re

from fusionlab.model import dtypes, old_api
from fusionlab.model.program import (
    Arg,
    DType,
    Op,
    Program,
    Ref,
    ScalarInput,
    TensorInput,
    contiguous_strides,
)
from fusionlab.model.result import Toolchain

_OLD_MAX_LENGTH = 256
_TAKEN = {"torch", "os", "fd", "inputs", "outputs", "float", "complex", "DataType"}


def to_script(
    program: Program,
    name: str = "fusion",
    toolchain: Toolchain | None = None,
    doc: str = "",
    mark: str = "",
) -> str:
    """`mark` becomes a comment on each op that has no line of the user's."""
    function = re.sub(r"\W", "_", name)
    if not function.isidentifier() or keyword.iskeyword(function) or function in _TAKEN:
        function = f"fusion_{function}"
    names = [f"{'t' if value.is_tensor else 's'}{i}" for i, value in enumerate(program.values)]
    module, ops = toolchain.module if toolchain else "nvfuser_direct", program.ops
    room = ""
    if toolchain and module == "nvfuser":
        makers = program.producers()
        ops = tuple(
            old_api.respelled(
                op,
                toolchain.nvfuser,
                lambda v: len(program.values[v].shape or ()),
                makers.__getitem__,
            )
            for op in ops
        )
        room = f"max_length={4 * len(ops)}" * (4 * len(ops) > _OLD_MAX_LENGTH)
    body = [
        _statement(op, names) + (f"  # {mark}" if mark and op.line is None else "") for op in ops
    ]
    for output in program.outputs:
        alias = "" if output.alias is None else f", {names[output.alias]}"
        body.append(f"fd.add_output({names[output.value]}{alias})")
    quotable = doc.replace("\\", "\\\\").replace('"', "'")
    lines = [
        *([f'"""{quotable}"""', ""] if doc else []),
        *_options(program),
        "import torch",
        f"from {module} import DataType, FusionDefinition",
        "",
        "",
        f"def {function}(fd):",
        *(f"    {line}" for line in body),
        "",
        "",
        f"with FusionDefinition({room}) as fd:",
        f"    {function}(fd)",
        "",
        *_inputs(program),
        "outputs = fd.execute(inputs)",
    ]
    return "\n".join(lines) + "\n"


def _options(program: Program) -> list[str]:
    settings = [
        f'os.environ["NVFUSER_{which}"] = {",".join(options)!r}'
        for which, options in (("ENABLE", program.enable), ("DISABLE", program.disable))
        if options
    ]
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


def _inputs(program: Program) -> list[str]:
    storages: dict[int, str] = {}
    items = []
    for given in program.inputs:
        if isinstance(given, ScalarInput):
            items.append(_literal(given.value, []))
            continue
        storage = _random(given, (program.storage_span(given),))
        if given.storage is not None:
            storages.setdefault(given.storage, f"storage{given.storage} = {storage}")
            storage = f"storage{given.storage}"
        elif not given.offset and given.strides == contiguous_strides(given.shape):
            items.append(_random(given, given.shape))
            continue
        offset = f", {given.offset}" if given.offset else ""
        items.append(f"{storage}.as_strided({list(given.shape)}, {list(given.strides)}{offset})")
    return [*storages.values(), "inputs = [", *(f"    {item}," for item in items), "]"]


def _random(like: TensorInput, shape: tuple[int, ...]) -> str:
    dtype, device = f"torch.{dtypes.BY_NAME[like.dtype].torch}", f'device="{like.device}"'
    if like.values is not None:
        return f"torch.tensor({list(like.values)}, dtype={dtype}, {device})"
    if like.dtype == "bool":
        return f"torch.randint(0, 2, {list(shape)}, dtype={dtype}, {device})"
    if like.dtype in dtypes.INTEGER and like.bounds:
        low, high = like.bounds
        return f"torch.randint({low}, {high + 1}, {list(shape)}, dtype={dtype}, {device})"
    if like.dtype in dtypes.INTEGER:
        return f"torch.zeros({list(shape)}, dtype={dtype}, {device})"
    if dtypes.BY_NAME[like.dtype].bits < 16:
        return f"torch.zeros({list(shape)}, dtype=torch.uint8, {device}).view({dtype})"
    return f"torch.randn({list(shape)}, dtype={dtype}, {device})"
