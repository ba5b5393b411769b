"""Comparing outputs with the torch reference's, and the inputs' memory with what it was."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import torch

from fusionlab.formatting import join_with_and
from fusionlab.ir import dtypes
from fusionlab.ir.program import Program, TensorInput
from fusionlab.results.answers import Checked
from fusionlab.results.result import Check
from fusionlab.worker.gpu.tensors import chunks, whole_storage
from fusionlab.worker.values import reference
from fusionlab.worker.values.rounding import Rounding

Reference = Callable[[Rounding | None], list[Any]]

_MAX_ELEMENTS_ON_CPU = 1 << 28  # in one tensor
_FLOAT_TOLERANCE, _SUM_TOLERANCE, _DOUBLE_TOLERANCE = 1e-5, 3e-6, 1e-13
_FLOAT_DTYPES = ("half", "bfloat16", "float", "complex64", *dtypes.SIGNED_FLOAT8)
_MARGIN = 4  # an element may be off by so many times what a disturbed run moves it
_MAX_DISTURBED_RUNS = 16
_CLEARLY_WRONG = 16  # so many elements, if two more runs have excused none of them
_LARGE_OUTPUTS = 1 << 24  # elements
_SAMPLE_SIZE = 1 << 16
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def why_not_checkable(program: Program, allow_random: bool = False) -> Check | None:
    """Return "not checked" with its reason, if the reference cannot decide on this program."""
    if missing := reference.unsupported(program, allow_random=True):
        return Check("not checked", f"the torch reference has no {join_with_and(missing)}")
    if random := reference.unsupported(program, allow_random):
        return Check("not checked", f"{join_with_and(random)} is random")
    return why_undefined(program)


def why_undefined(program: Program) -> Check | None:
    if pair := _overlap_with_update(program):
        why = "input {} shares memory with the updated input {}, so the result depends on the order"
        return Check("not checked", why.format(*pair))
    return None


def _overlap_with_update(program: Program) -> tuple[int, int] | None:
    """Return the positions of an input and of an updated one that have an element in common."""
    tensors = {i: each for i, each in enumerate(program.inputs) if isinstance(each, TensorInput)}
    for updated in program.updates.values():
        if (own := tensors[updated]).storage is None:
            continue
        is_updated = torch.zeros(program.storage_span(own), dtype=torch.bool, device="cpu")
        is_updated.as_strided(own.shape, own.strides, own.offset).fill_(True)
        for position, other in tensors.items():
            is_sibling = position != updated and other.storage == own.storage
            if is_sibling and is_updated.as_strided(other.shape, other.strides, other.offset).any():
                return position, updated
    return None


def reference_failed(error: Exception) -> Check:
    if isinstance(error, reference.Undefined):
        return Check("not checked", str(error))
    cause = str(error).partition("\n")[0][:200] or type(error).__name__
    return Check("not checked", f"the torch reference failed: {cause}")


def fits_cpu(program: Program) -> bool:
    return program.most_elements <= _MAX_ELEMENTS_ON_CPU


def compare(program: Program, got: list[Any], run_reference: Reference) -> Checked:
    """Compare all of a program's outputs, those that update inputs too. None is passed over.

    No element may be further off than rounding.
    """
    outputs = []
    for position, (found, wanted) in enumerate(zip(got, run_reference(None), strict=True)):
        if found is None or wanted is None:
            continue
        output = _Output(program, position, found, wanted)
        if output.found.shape != output.wanted.shape:
            shapes = f"{list(output.found.shape)}, not {list(output.wanted.shape)}"
            return output.verdict("differs", f"{output.name} has the shape {shapes}")
        output.find_suspects()
        outputs.append(output)
    _excuse_rounding(program, outputs, run_reference)
    for output in outputs:
        if output.suspect_count:
            return output.verdict("differs", output.describe_mismatch())
    for output in outputs:
        if why := output.why_inconclusive():
            return output.verdict("not checked", why)
    nans = [f"{each.nans:,} of {each.size} are NaN in both" for each in outputs if each.nans]
    nans += [f"{o.infinities:,} of {o.size} are inf in both" for o in outputs if o.infinities]
    loose = [
        f"rounding gives no error bound for {o.unbounded:,} of {o.size}"
        for o in outputs
        if o.unbounded
    ]
    return Checked(Check("equal", "; ".join([*nans[:3], *loose[:3]])))


class _NotPlain(Exception):
    pass


def is_plainly_equal(
    program: Program, got: list[Any], run_in_parts: Callable[[reference.OnPart], None]
) -> bool:
    """Tell, without keeping the reference's outputs, that large ones are plainly near."""
    tensors = {position: each for position, each in enumerate(got) if each is not None}
    if not all(map(torch.is_tensor, tensors.values())):
        return False
    if sum(each.numel() for each in tensors.values()) < _LARGE_OUTPUTS:
        return False
    outputs = {
        position: _Output(program, position, each, each) for position, each in tensors.items()
    }
    for position, output in outputs.items():
        if output.found.shape != program.values[program.outputs[position].value].shape:
            return False

    def on_part(position: int, index: tuple[Any, ...], wanted: Any) -> None:
        if (
            position in outputs
            and wanted is not None
            and not outputs[position].matches(index, wanted)
        ):
            raise _NotPlain

    with contextlib.suppress(_NotPlain):
        run_in_parts(on_part)
        return True
    return False


def _format_position(flat: int, shape: tuple[int, ...]) -> str:
    """Return the index of a tensor's nth element, such as "[2, 0]"."""
    return str([flat // prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape)])


def _excuse_rounding(program: Program, outputs: list["_Output"], run_reference: Reference) -> None:
    """Clear the suspects that disturbed runs move far enough. Most programs need none."""
    counts = []
    for run in range(_MAX_DISTURBED_RUNS):
        counts.append(sum(output.suspect_count for output in outputs))
        if not counts[-1] or (run >= 2 and counts[-3] == counts[-1] >= _CLEARLY_WRONG):
            return
        disturbed = run_reference(Rounding(program, run))
        for output in outputs:
            if output.suspect_count:
                output.excuse(disturbed[output.position])
        del disturbed


class _Output:
    def __init__(self, program: Program, position: int, found: Any, wanted: Any) -> None:
        self.position, self.name = position, program.output_name(position)
        self.wanted = _as_tensor(wanted)
        self.found = _as_tensor(found).to(self.wanted.device)
        self.nans = self.infinities = self.suspect_count = self.unbounded = 0
        self._suspects = torch.zeros(0)
        self._most_unstable = 0
        has_floats = any(value.dtype in _FLOAT_DTYPES for value in program.values)
        self._tolerance = _FLOAT_TOLERANCE if has_floats else _DOUBLE_TOLERANCE
        if program.producers()[program.outputs[position].value].name == "sum":
            self._tolerance = min(self._tolerance, _SUM_TOLERANCE)
        self._flushed = torch.finfo(torch.float).tiny if "fast_math" in program.enable else 0

    @cached_property
    def _floor(self) -> float:
        return float(self._tolerance * _small_magnitude(self.wanted) + self._flushed)

    @property
    def size(self) -> str:
        return f"the {self.found.numel():,} elements of {self.name}"

    def verdict(self, outcome: Any, detail: str) -> Checked:
        return Checked(Check(outcome, detail), output=self.position)

    def matches(self, index: tuple[Any, ...], wanted: Any) -> bool:
        """Whether a part of the output is plainly near to these values."""
        found = self.found[index].to(wanted.device)
        return found.shape == wanted.shape and all(
            self._is_plainly_near(self._wide(found[each]), self._wide(wanted[each]))
            for each in chunks(found.shape)
        )

    def find_suspects(self) -> None:
        """Mark the elements that are further off than any program's rounding would put them."""
        self._suspects = self.wanted.new_zeros(self.wanted.shape, dtype=torch.bool)
        for index in chunks(self.wanted.shape):
            found, wanted = self._wide(self.found[index]), self._wide(self.wanted[index])
            if self._is_plainly_near(found, wanted):
                continue
            self._suspects[index] = ~self._is_near(found, wanted, 0)
            self.suspect_count += int(self._suspects[index].count_nonzero())
            self.nans += int(wanted.isnan().count_nonzero())
            self.infinities += int((wanted == torch.inf).count_nonzero())

    def excuse(self, disturbed: Any) -> None:
        disturbed, unstable = _as_tensor(disturbed), 0
        for index in chunks(self.wanted.shape):
            found, wanted, moved = (
                self._wide(each[index]) for each in (self.found, self.wanted, disturbed)
            )
            distance = _distance(moved, wanted)
            unstable += int((_MARGIN * distance > wanted.abs()).count_nonzero())
            self.unbounded += int((self._suspects[index] & distance.isinf()).count_nonzero())
            self._suspects[index] &= ~(
                self._is_near(found, wanted, _MARGIN * distance) | self._is_near(found, moved, 0)
            )
        self.suspect_count = int(self._suspects.count_nonzero())
        self._most_unstable = max(self._most_unstable, unstable)

    def why_inconclusive(self) -> str | None:
        if self.nans and self.nans == self.found.numel():
            return f"{self.name} is all NaN on both sides, which proves nothing"
        if self._most_unstable > self.found.numel() / 2:
            return f"rounding alone decides most of {self.name}, so it proves nothing"
        return None

    def describe_mismatch(self) -> str:
        first = worst = ""
        largest, start = -1.0, 0
        for index in chunks(self.wanted.shape):
            suspects = self._suspects[index].flatten()
            if len(places := suspects.nonzero().flatten()):
                found, wanted = (
                    self._wide(each[index]).flatten()[places] for each in (self.found, self.wanted)
                )
                errors = _distance(found, wanted)
                first = first or self._element(start + int(places[0]), found[0], wanted[0])
                if errors[at := errors.argmax()] > largest:
                    largest = float(errors[at])
                    worst = self._element(start + int(places[at]), found[at], wanted[at])
            start += suspects.numel()
        verb = "differs" if self.suspect_count == 1 else "differ"
        count = f"{self.suspect_count:,} of {self.size} {verb}"
        if first == worst:
            return f"{count}. The first and worst, {first}"
        return f"{count}. The first, {first}; the worst, {worst}"

    def _element(self, flat: int, found: Any, wanted: Any) -> str:
        digits = 15 if self.found.dtype in (torch.float64, torch.complex128) else 7
        form = f".{digits}g" if _is_inexact(found) else ""
        position = _format_position(flat, tuple(self.found.shape))
        return f"at {position}, is {found.item():{form}} and not {wanted.item():{form}}"

    def _wide(self, part: Any) -> Any:
        """Return values as the found output would hold them, in a type that has arithmetic."""
        part = part.to(self.found.dtype)
        if not _is_inexact(part):
            return part.long()
        return part.float() if part.element_size() < 4 else part

    def _is_plainly_near(self, found: Any, wanted: Any) -> bool:
        """Tell in few passes that all are finite and near, as they nearly always are."""
        if not (found.is_floating_point() and found.numel()):
            return bool(torch.equal(found, wanted))
        limits = torch.finfo(self.found.dtype)
        relative = self._tolerance + limits.eps
        excess = (found - wanted).abs_().sub_(wanted.abs(), alpha=relative)
        most = float(excess.max()) - limits.tiny * limits.eps
        return bool(most <= 0 or most <= self._floor)  # the floor takes time to find

    def _is_near(self, found: Any, wanted: Any, slack: Any) -> Any:
        if not _is_inexact(found):
            return (found == wanted) | (_distance(found, wanted) <= slack)
        limits = torch.finfo(self.found.dtype)
        floor = self._floor + limits.tiny * limits.eps + slack
        allowed = wanted.abs().nan_to_num_(0, 0, 0).mul_(self._tolerance + limits.eps).add_(floor)
        return _distance(found, wanted) <= allowed


def _as_tensor(value: Any) -> Any:
    return torch.as_tensor(value, dtype=reference.exact_dtype(value))


def _is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def _distance(a: Any, b: Any) -> Any:
    """Return |a - b|. It is 0 between two NaNs, and infinite between a NaN and a number."""
    distance = (a - b).abs() if _is_inexact(a) else (a - b).double().abs()
    if distance.sum().isnan():
        is_same = (a == b) | (a.isnan() & b.isnan())
        distance = distance.nan_to_num(torch.inf, torch.inf).masked_fill(is_same, 0)
    return distance


def _small_magnitude(tensor: Any) -> float:
    """Return a size that few of the nonzero elements are below, however many a mask makes huge."""
    if not _is_inexact(tensor) or not tensor.numel():
        return 0.0
    generator = torch.Generator().manual_seed(0)
    count = min(_SAMPLE_SIZE, 4 * tensor.numel())
    picks = [torch.randint(size, (count,), generator=generator) for size in tensor.shape]
    sample = tensor[tuple(picks)].to("cpu", torch.complex128).abs().flatten()
    sample = sample[(sample > 0) & sample.isfinite()]
    if not sample.numel():
        return 0.0
    return float(min(sample.quantile(0.25), 16 * sample.quantile(0.01)))


def scaled_in_place(program: Program) -> set[int]:
    """Return the weights of the embeddings that have a `max_norm`, which changes their rows."""
    return {op.operands[1] for op in program.ops if op.arguments.get("max_norm") is not None}


def stray_writes(program: Program, before: Sequence[Any], after: Sequence[Any]) -> Checked | None:
    """Compare the inputs' memory, bit for bit, before and after an execution."""
    scaled = scaled_in_place(program)
    for owner, recorded in enumerate(program.inputs):
        if not isinstance(recorded, TensorInput) or program.storage_owner(owner) != owner:
            continue
        if program.input_values[owner] in scaled:
            continue
        old, new = (whole_storage(program, recorded, each[owner]) for each in (before, after))
        old, new = _bits(old), _bits(new.to(old.device))
        if torch.equal(old, new):
            continue
        is_changed = (old != new).any(1)
        updates = {o: i for o, i in program.updates.items() if program.storage_owner(i) == owner}
        for view in (before[position] for position in updates.values()):
            is_changed.as_strided(view.shape, view.stride(), view.storage_offset()).fill_(False)
        if count := int(is_changed.count_nonzero()):
            first = f"the first at element {int(is_changed.byte().argmax()):,} of its storage"
            where = "outside the strides of" if updates else "of"
            detail = f"it changed {count:,} of the elements {where} input {owner}, {first}"
            return Checked(Check("differs", detail), output=next(iter(updates), None))
    return None


def _bits(storage: Any) -> Any:
    """Return integers, with a row for each element."""
    parts = torch.view_as_real(storage) if storage.is_complex() else storage[:, None]
    return parts.view(_BITS[parts.element_size()])
