"""The finding of kernels that move their data one element at a time, and why they do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusionlab.analysis.findings import savings
from fusionlab.analysis.findings.savings import Claim, FindingKind
from fusionlab.analysis.times.architectures import Speeds
from fusionlab.analysis.times.kernels import vectorized_us
from fusionlab.formatting import format_bytes, join_with_and
from fusionlab.ir import dtypes
from fusionlab.ir.ops import GATHERS, SCANS
from fusionlab.ir.program import Op, TensorInput
from fusionlab.results.result import Finding, Profile, Segment, Tensor

_NOTABLE_SHARE = 0.1  # of the bytes; a bias or a row's statistic is less
_VECTOR_BYTES = 16
# These read or write at other places than the tensors' layouts show.
_SHIFTING_OPS = ("slice", "pad", "cat", "index_select")
_SCATTERING_OPS = (*sorted(GATHERS), "scatter")
_BOUND_BY_INSTRUCTIONS = {"argsort", "topk", *SCANS}  # vectors do not shorten their passes
_TUNABLE = ("pointwise", "reduction", "persistent")  # how the names of those schedulers end
_NO_REMEDY = {"scattered", "untunable"}
_MAX_FAULTS = 3


def unvectorized(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Find generated kernels that move much of their data one element at a time, by cause."""
    by_cause: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for index, segment in savings.fusible_segments(profile).items():
        if _scalar_bytes(segment) >= savings.LARGE_BYTES:
            cause, remedy = _diagnosis(segment, profile)
            by_cause[cause].append((index, remedy))
    for cause, found in by_cause.items():
        indices = tuple(index for index, _ in found)
        segments = [profile.segments[index] for index in indices]
        moved = format_bytes(sum(map(_scalar_bytes, segments)))
        tensors = [tensor for segment in segments for tensor in scalar_tensors(segment)]
        which = f": {savings.names(tensors, profile)}" if tensors else ""
        kernels = savings.kernels_that(indices, "moves", "move")
        finding = Finding(
            kind.name,
            indices,
            f"{kernels} {moved} one element at a time{which}",
            title=f"{moved} moved without vectors",
            remedy=found[0][1],
            cause=cause,
        )
        claim = savings.for_kernels(finding, profile, _vectorized_us)
        yield replace(claim, is_actionable=cause not in _NO_REMEDY)


def widest_vector(segment: Segment) -> int:
    """Return the most elements that a segment moves at once, or 0 if that is not known."""
    return max((launch.vector_width or 0 for launch in segment.launches), default=0)


def scalar_tensors(segment: Segment) -> list[Tensor]:
    """Return the tensors that a kernel moves one element at a time, except for the small ones."""
    tensors = [t for t in (*segment.inputs, *segment.outputs) if t.vector_width == 1]
    if sum(tensor.bytes for tensor in tensors) < _NOTABLE_SHARE * segment.bytes:
        return []
    largest = max((tensor.bytes for tensor in tensors), default=0)
    return [tensor for tensor in tensors if tensor.bytes >= _NOTABLE_SHARE * largest]


def _diagnosis(segment: Segment, profile: Profile) -> tuple[str, str]:
    """Return the cause and its remedy. One tensor's layout can cost a kernel all its vectors."""
    large = scalar_tensors(segment)
    small = [t for t in segment.inputs if t.vector_width == 1 and t.bytes and t not in large]
    indices = [op.index for op in segment.ops if op.index is not None]
    ops = [profile.program.ops[index] for index in indices] if profile.program else []
    # A new tensor's sizes follow from the inputs', so an input's faults are the ones to mend.
    for tensors in ([t for t in (*large, *small) if t in segment.inputs], large):
        faults = [each for t in tensors for each in _layout_faults(t, profile, t in large)]
        if faults := [*_odd_slices(ops), *faults]:
            remedies = list(dict.fromkeys(remedy for _, remedy in faults))
            return faults[0][0], "; and ".join(remedies[:_MAX_FAULTS])
    if not large or any(tensor.strides is None for tensor in large):
        return "", "check that the innermost dimensions are contiguous, and multiples of 16 bytes"
    if scattering := _named(_SCATTERING_OPS, ops):
        return "scattered", f"nothing, as each index of {scattering} picks a single element"
    if any(map(_moves_last_axis, ops)):
        return "transpose", (
            "put a `segment_set` before the permute, so that this kernel does not transpose"
        )
    alike = [tensor for tensor in large if tensor.shape == large[0].shape]
    if len(set(map(_innermost, alike))) > 1:
        return "order", f"give {savings.names(alike, profile)} the same innermost dimension"
    if shifting := _named(_SHIFTING_OPS, ops):
        return "shift", (
            f"the tensors' layouts allow vectors: check that {shifting} "
            "can work on whole runs of 16 bytes"
        )
    why = f"the layout is not at fault, as the `{segment.scheduler}` scheduler chose no vectors"
    if segment.scheduler.endswith(_TUNABLE):
        return "scheduler", f"{why}: try its parameters with `--set`, and report it"
    return "untunable", f"{why}: report it"


def _named(names: Sequence[str], ops: Sequence[Op]) -> str:
    """List those of the names that some op has."""
    found = [f"`{name}`" for name in names if any(op.name == name for op in ops)]
    return join_with_and(found) if found else ""


def _odd_slices(ops: Sequence[Op]) -> Iterator[tuple[str, str]]:
    for op in ops:
        start = op.arguments["start_indices"][-1] if op.name == "slice" else 0
        if isinstance(start, int) and start > 0 and start % 2:
            yield "slice", f"start the `slice` at a multiple of 16 bytes, not at element {start}"


def _layout_faults(tensor: Tensor, profile: Profile, is_large: bool) -> Iterator[tuple[str, str]]:
    """Yield each cause that keeps a tensor from even two elements at a time, with its remedy."""
    dims = zip(tensor.strides or (), tensor.shape or (), strict=False)
    axes = sorted((stride, size) for stride, size in dims if size > 1 and stride)
    if not axes:
        return
    (stride, size), name = axes[0], savings.names([tensor], profile)
    elements = _VECTOR_BYTES * 8 // dtypes.bits(tensor.dtype)
    declared, given = _as_input(tensor, profile)
    if given and given.offset % 2:
        yield "offset", f"align {name} to 16 bytes: it starts at element {given.offset}"
    if not is_large:  # it may be broadcast along the vectors
        return
    if stride != 1:
        yield "stride", f"make {name} contiguous: its innermost stride is {stride}"
    elif declared and not _is_declared_contiguous(declared):
        yield "declared", f"declare {name} with `contiguity=True`: its innermost stride is 1"
    if size % 2:
        yield "size", f"pad the innermost size of {name} from {size} to a multiple of {elements}"
    # Padding a contiguous tensor's size pads its rows too.
    if stride == 1 and (odd := [outer for outer, _ in axes[1:] if outer % 2 and outer % size]):
        yield (
            "rows",
            f"pad the rows of {name}: their stride of {odd[0]} is no multiple of {elements}",
        )


def _as_input(tensor: Tensor, profile: Profile) -> tuple[Op | None, TensorInput | None]:
    program = profile.program
    for op, given in zip(program.input_ops, program.inputs, strict=True) if program else ():
        if tensor.value in op.defines and isinstance(given, TensorInput):
            return op, given
    return None, None


def _is_declared_contiguous(declared: Op) -> bool:
    """Whether an input's innermost dimension is. nvFuser's default is that none is."""
    flags = declared.arguments.get("contiguity", False)
    known = [each for each in flags if each is not None] if isinstance(flags, tuple) else [flags]
    return bool(known and known[-1])


def _innermost(tensor: Tensor) -> int:
    """Return the dimension that is innermost in memory."""
    dims = enumerate(zip(tensor.strides or (), tensor.shape or (), strict=False))
    return min(
        ((stride, dim) for dim, (stride, size) in dims if size > 1 and stride), default=(0, 0)
    )[1]


def _moves_last_axis(op: Op) -> bool:
    dims: tuple[int, ...] = op.arguments["dims"] if op.name == "permute" else ()
    return bool(dims) and dims[-1] % len(dims) != len(dims) - 1


def _vectorized_us(segment: Segment, speeds: Speeds) -> float:
    if any(op.op in _BOUND_BY_INSTRUCTIONS for op in segment.ops):
        return savings.estimated_us(segment, speeds)
    return sum(
        vectorized_us(segment, launch, speeds) if launch.origin == "generated" else speeds.launch_us
        for launch in segment.launches
    )


def _scalar_bytes(segment: Segment) -> int:
    if widest_vector(segment) == 1:
        return segment.bytes
    return sum(tensor.bytes for tensor in scalar_tensors(segment))
