"""An op as the old `nvfuser` module spells it, which toolchains before 2026 have."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fusionlab.model import ops
from fusionlab.model.program import Arg, Op, Ref


@dataclass(frozen=True)
class Constant:
    """A number that must be passed through `fd.define_scalar`."""

    value: Arg


# The leading parameters of ops whose names for them have changed. Positions never did.
_POSITIONS = {
    **dict.fromkeys(ops.REDUCTIONS, ("arg", "dims dim")),
    **dict.fromkeys(["gather", "take_along_axis", "scatter", "triu"], ("arg",)),
    "squeeze": ("arg", "dims"),
    "full": ("shape", "fill_value"),
    "pad": ("arg", "pad_widths", "value"),
    "iota": ("length", "start", "step"),
    "uniform": ("minval", "maxval", "shape"),
    "normal": ("mean", "std", "shape"),
    "topk": ("arg", "k"),
    "select": ("arg", "index"),
    "sdpfa_bwd": ("grad_output", "query", "key", "value", "output", "logsumexp"),
}
# Where other ops than the pointwise ones take a scalar: positions, and keywords.
_SCALAR_POSITIONS = {
    **dict.fromkeys(["full", "topk", "select"], (1,)),
    **dict.fromkeys(["uniform", "normal"], (0, 1)),
    "pad": (2,),
    "iota": (0, 1, 2),
    "sdpfa_bwd": (6, 7, 10),
}
_SCALAR_KEYWORDS = {"dropout_p", "is_causal", "scale"}
_NEW_FLAGS = {"manual_normalization", "manual_padding", "squeeze_expanded"}  # all off by default
_ATTENTION = ("bias", "mask", "dropout_p", "is_causal", "scale")


def is_from_2023(version: str) -> bool:
    return version.startswith(("0.0.", "0.1."))


def respelled(op: Op, version: str, rank: Callable[[int], int], maker: Callable[[int], Op]) -> Op:
    """`rank` tells a tensor's number of dimensions, and `maker` the op that made a value."""
    if op.name.startswith("define_"):
        return op
    args, kwargs = list(op.args), {k: v for k, v in op.kwargs.items() if v or k not in _NEW_FLAGS}
    for names in _POSITIONS.get(op.name, ())[len(args) :]:
        if (name := next((n for n in names.split() if n in kwargs), None)) is None:
            break
        args.append(kwargs.pop(name))
    if op.name == "sdpfa_fwd":
        given = dict(zip(_ATTENTION, args[3:], strict=False)) | kwargs
        args, kwargs = args[:3], {name: arg for name, arg in given.items() if arg is not None}
    if op.name == "iota":
        args += [None] * (3 - len(args))
    scalars = _SCALAR_POSITIONS.get(
        op.name, () if op.name in ops.NOT_POINTWISE else range(len(args))
    )
    args = [_constant(arg) if place in scalars else arg for place, arg in enumerate(args)]
    kwargs = {k: _constant(arg) if k in _SCALAR_KEYWORDS else arg for k, arg in kwargs.items()}
    op = replace(op, args=tuple(args), kwargs=kwargs)
    return _as_in_2023(op, rank, maker) if is_from_2023(version) else op


def _as_in_2023(op: Op, rank: Callable[[int], int], maker: Callable[[int], Op]) -> Op:
    if op.name == "squeeze":
        tensor, dims = op.args[0], [dim % rank(op.args[0].id) for dim in op.args[1]]
        shape = tuple(1 if dim in dims else -1 for dim in range(rank(tensor.id)))
        return replace(op, args=(tensor, shape, tuple(dims)))
    if op.name in ("uniform", "normal"):
        return replace(op, args=(*op.args[:2], tuple(map(_constant, op.args[2]))))

    def number(arg: Arg) -> Arg:
        made_by = maker(arg.id) if isinstance(arg, Ref) else None
        is_constant = made_by and made_by.name == "define_scalar" and not made_by.is_input
        return made_by.args[0] if made_by and is_constant else arg

    if op.name in ("slice", "pad", "full"):  # their lists held plain numbers only

        def plain(arg: Arg) -> Arg:
            return tuple(map(number, arg)) if isinstance(arg, tuple) else arg

        return replace(
            op, args=tuple(map(plain, op.args)), kwargs={k: plain(v) for k, v in op.kwargs.items()}
        )
    return op


def _constant(arg: Arg) -> Arg:
    return Constant(arg) if isinstance(arg, int | float | complex) else arg
