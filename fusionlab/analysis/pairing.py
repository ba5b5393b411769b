"""Pairing the variants of two runs."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import PurePath

from fusionlab.analysis.diff import Pair
from fusionlab.analysis.sweeps import call_number
from fusionlab.ir.program import TensorInput, definition_key
from fusionlab.results.result import Result

Key = Callable[[Result], Hashable]

_TOGGLED = ("NVFUSER_ENABLE", "NVFUSER_DISABLE")  # a toggle adds one of these to the parameters
_LEVELS = 5  # of _identities

# From the strictest way of telling that two results ran in the same place to the loosest.
_PLACES: tuple[Key, ...] = (
    lambda r: (r.file, r.gpu.name, r.toolchain.name),
    lambda r: (r.file, r.gpu.name),
    lambda r: (r.file, r.toolchain.name),
    lambda r: PurePath(r.file).name,
    lambda r: None,
)


def pairs(before: Sequence[Result], after: Sequence[Result]) -> list[Pair]:
    """Pair the variants of two runs, in the order of `after`, then those only in `before`."""
    partners: dict[int, int] = {}

    def match(old_keys: Sequence[Hashable], new_keys: Sequence[Hashable]) -> None:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for index in sorted({*range(len(before))} - {*partners.values()}):
            waiting[old_keys[index]].append(index)
        for index, key in enumerate(new_keys):
            if index not in partners and waiting[key]:
                partners[index] = waiting[key].popleft()

    old = [(result, _identities(result)) for result in before]
    new = [(result, _identities(result)) for result in after]
    for place, level in product(_PLACES, range(_LEVELS)):
        match(
            [(place(result), identities[level]) for result, identities in old],
            [(place(result), identities[level]) for result, identities in new],
        )
    # A call that failed before it was recorded has no shapes, and goes by its name.
    unrecorded = {result.key() for result in (*before, *after) if result.program is None}
    match(_labels_among(unrecorded, before), _labels_among(unrecorded, after))
    # Where a case has one variant on each side, or each run has just one, those two are a pair.
    if len(before) == len(after) == 1:
        partners = {0: 0}
    match(_lone_cases(before), _lone_cases(after))
    matched = [Pair(before[partners[i]] if i in partners else None, r) for i, r in enumerate(after)]
    unpaired = [before[i] for i in sorted({*range(len(before))} - {*partners.values()})]
    # Thunder may cut a model into fewer regions. The model's own result is compared.
    models = {each.before.key() for each in matched if each.before}
    return matched + [
        Pair(
            each, None, not each.region or replace(each, case=each.region.model).key() not in models
        )
        for each in unpaired
    ]


def edited(before: Sequence[Result], after: Sequence[Result]) -> list[Pair]:
    """Pair the variants of a file before and after an edit. Those left over go by their names."""

    def name(result: Result) -> Hashable:
        return result.file, result.key(), result.gpu, result.toolchain

    found = pairs(before, after)
    gone = {name(each.before): each.before for each in found if each.before and not each.after}
    kept = [
        Pair(each.before or gone.pop(name(each.after), None), each.after)
        for each in found
        if each.after
    ]
    return kept + [Pair(each, None) for each in gone.values()]


def toggled(results: Sequence[Result]) -> list[tuple[int, int]]:
    """Return the index of each result that has a toggle, after that of the same variant without."""

    def key(result: Result) -> Hashable:
        name = result.key(without=_TOGGLED if result.toggle else ())
        return result.file, name, result.gpu, result.toolchain

    plain = {key(each): index for index, each in enumerate(results) if not each.toggle}
    keys = {index: key(each) for index, each in enumerate(results) if each.toggle}
    return [(plain[each], index) for index, each in keys.items() if each in plain]


def _identities(result: Result) -> tuple[Hashable, ...]:
    """Return the ways to tell which variant this is, from the strictest to the loosest.

    A case's variant has only its name. A script's call is told by its definition and its inputs,
    as its number, and the name that nvFuser prints for it, change with the order of the calls.
    """
    program = result.program
    if program is None or result.calls is None:
        return (result.key(),) * _LEVELS
    name = result.key(without=["call"] if call_number(result) else ())
    definition = definition_key(program), result.is_manual
    tensors = [each for each in program.inputs if isinstance(each, TensorInput)]
    shapes = tuple(tensor.shape for tensor in tensors)
    numbers = [each.value for each in program.inputs if not isinstance(each, TensorInput)]
    inputs = repr([[(t.shape, t.strides, t.offset) for t in tensors], numbers])
    return (
        (name, definition, inputs, result.reuses is None, *sorted(program.environment.items())),
        (name, definition, inputs),
        (definition, inputs),
        (name, definition, shapes),
        (name, shapes),
    )


def _labels_among(labels: set[str], run: Sequence[Result]) -> list[Hashable]:
    """Return the key of each result that has one of these, and else a key of its own."""
    return [result.key() if result.key() in labels else object() for result in run]


def _lone_cases(run: Sequence[Result]) -> list[Hashable]:
    """Return a key for each result, which is its case and schedule if no other has those."""
    keys = [(result.case, result.is_manual, repr(result.settings)) for result in run]
    counts = Counter(keys)
    return [key if counts[key] == 1 else object() for key in keys]
