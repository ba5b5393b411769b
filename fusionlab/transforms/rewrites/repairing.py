"""The rewrites that work on the segments of any finding: its casts, cuts, sizes and dtypes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod

from fusionlab.formatting import format_ranges, pluralize
from fusionlab.ir import dtypes, narrowing
from fusionlab.ir.ops import NEED_SIZES, VIEWS
from fusionlab.ir.places import format_lines
from fusionlab.ir.program import DType, Program, Ref
from fusionlab.results.repair import Candidate
from fusionlab.results.result import Segment
from fusionlab.transforms.editing import Builder, ops_needed_for, substitute
from fusionlab.transforms.rewrites.members import candidate, crossing_values, name_values
from fusionlab.transforms.sizes import with_static_sizes

_SMALL = 1 / 8  # of the large tensor's elements


def remove_idle_casts(program: Program, segments: Sequence[Segment]) -> Iterator[Candidate]:
    """Yield one candidate, without casts to a tensor's own dtype, or to a wider one and back.

    nvFuser makes a copy of such a cast, and a slice of a copy is no longer a slice of an input.
    """
    builder, values = Builder(program), program.values
    returned = {output.value for output in program.outputs}  # the caller gets a copy of these
    widened: dict[int, int] = {}  # each result of an exact cast, with what it was cast from
    idle = []
    for op in program.ops:
        builder.keep(op)
        if op.name != "cast" or not values[result := op.defines[0]].is_tensor:
            continue
        source = builder.replacements.get(op.operands[0], op.operands[0])
        source = widened.get(source, source) if values[source] != values[result] else source
        if values[source] == values[result] and result not in returned:
            builder.replacements[result] = source
            idle.append(op)
        elif values[source].dtype in dtypes.HELD_EXACTLY.get(values[result].dtype or "", ()):
            widened[result] = source
    if idle:
        at = f" ({lines})" if (lines := format_lines(idle)) else ""
        does = "does" if len(idle) == 1 else "do"
        title = f"remove {pluralize(len(idle), 'cast')} that {does} nothing{at}"
        yield candidate(title, builder, [op.defines[0] for op in idle])


def move_cut(program: Program, segments: Sequence[Segment]) -> Iterator[Candidate]:
    """Put a `segment_set` on each last small tensor before the large ones, or do without one."""
    large = crossing_values(segments)
    if not large:
        return
    elements = [prod(value.shape or ()) if value.is_tensor else 0 for value in program.values]
    limit = _SMALL * max(elements[value] for value in large)
    before = ops_needed_for(program.ops, large)
    hints = [
        op.defines[0]
        for op in program.ops
        if op.name == "segment_set" and not {*op.operands, *op.defines}.isdisjoint(large)
    ]
    from_large = {v for op in before if not op.is_input for v in op.defines if elements[v] > limit}
    from_large |= {value for value in program.input_values if elements[value] > limit}
    small = []
    for op in before:
        if not from_large.isdisjoint(op.operands):
            from_large.update(op.defines)
        if elements[op.defines[0]] > limit:
            small += [v for v in op.operands if 0 < elements[v] <= limit and v in from_large]
    producers = program.producers()
    for value in dict.fromkeys(reversed(small)):
        if producers[value].name not in VIEWS - {"broadcast", "broadcast_in_dim"}:
            verb = "move the `segment_set` to" if hints else "add a `segment_set` on"
            title = f"{verb} {name_values(program, [value])}"
            yield candidate(title, _recut(program, hints, value), [*hints, value])
    if hints:
        title = f"do without the `segment_set` on {name_values(program, _cut(program, hints))}"
        yield candidate(title, _recut(program, hints, None), hints)


def _cut(program: Program, hints: Sequence[int]) -> list[int]:
    producers = program.producers()
    return [producers[hint].operands[0] for hint in hints]


def _recut(program: Program, hints: Collection[int], at: int | None) -> Builder:
    builder = Builder(program)
    for op in program.ops:
        builder.keep(op)
        if op.defines[0] in hints:
            builder.replacements[op.defines[0]] = builder.ops[-1].operands[0]
        elif at is not None and at in op.defines:
            cut = builder.add("segment_set", Ref(at), like=program.values[at])
            builder.replacements[at] = cut.id
    return builder


def static_sizes(program: Program, segments: Sequence[Segment]) -> Iterator[Candidate]:
    """Declare the inputs' sizes, if the segments have an op whose scheduling depends on those."""
    if NEED_SIZES.isdisjoint(op.op for segment in segments for op in segment.ops):
        return
    static = with_static_sizes(program, range(len(program.values)))
    if static and program.symbolic_inputs:
        builder = Builder(static)
        for op in static.ops:
            builder.keep(op)
        changed = [program.input_values[position] for position in program.symbolic_inputs]
        yield candidate("declare the inputs with static sizes", builder, changed)


def narrow_outputs(program: Program, segments: Sequence[Segment]) -> Iterator[Candidate]:
    """Cast each large, wide output to its inputs' dtype, before the views that end in it."""
    for dtype, wide in narrowing.wide_outputs(program).items():
        yield _with_outputs_in(dtype, wide, program)


def _with_outputs_in(dtype: str, wide: Sequence[int], program: Program) -> Candidate:
    builder, producers = Builder(program), program.producers()
    for op in program.ops:
        builder.keep(op)

    def narrowed(value: int) -> int:
        op, like = producers[value], replace(program.values[value], dtype=dtype)
        if op.name not in VIEWS:
            return builder.add("cast", Ref(value), DType(dtype), like=like).id
        view = substitute(op, {op.operands[0]: narrowed(op.operands[0])})
        return builder.add(op.name, *view.args, like=like, line=op.line, **view.kwargs).id

    casts = {value: narrowed(value) for value in wide}
    outputs = [
        replace(each, value=casts.get(each.value, each.value)) if each.alias is None else each
        for each in program.outputs
    ]
    title = f"cast {format_ranges('output', map(program.returned.index, wide))} to {dtype}"
    return replace(candidate(title, builder, wide, outputs), narrows_to=dtype)


def narrow_intermediates(program: Program, segments: Sequence[Segment]) -> Iterator[Candidate]:
    """Store each wide tensor that the first segment hands on in the inputs' dtype, and then all."""
    dtype = program.narrow_dtype
    crossing = crossing_values(segments)
    wide = [value for value in crossing if dtypes.is_wider(program.values[value].dtype, dtype)]
    if dtype:
        for values in dict.fromkeys([*((value,) for value in wide), tuple(wide)] if wide else []):
            title = f"store {name_values(program, values)} in {dtype}"
            built = candidate(title, _stored_narrow(program, values, dtype), values)
            yield replace(built, narrows_to=dtype)


def _stored_narrow(program: Program, values: Collection[int], dtype: str) -> Builder:
    """Cast these values down. Their views stay narrow, and are cast up where they are used."""
    builder = Builder(program)
    narrow: dict[int, int] = {}
    for op in program.ops:
        is_narrow_view = op.name in VIEWS and op.operands[0] in narrow
        builder.keep(substitute(op, narrow) if op.name == "cast" else op)
        for value in op.defines:
            wide = program.values[value]
            like = replace(wide, dtype=dtype)
            if is_narrow_view:
                view = substitute(op, narrow)
                stored = builder.add(op.name, *view.args, like=like, line=op.line, **view.kwargs)
            elif value in values:
                stored = builder.add("cast", Ref(value), DType(dtype), like=like)
            else:
                continue
            narrow[value] = stored.id
            restored = builder.add("cast", stored, DType(wide.dtype or "float"), like=wide)
            builder.replacements[value] = restored.id
    return builder
