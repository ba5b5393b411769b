"""Findings about bytes that need not be moved."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fusionlab.analysis.dependencies import Reachability
from fusionlab.analysis.findings import copies, misses, savings
from fusionlab.analysis.findings.savings import Claim, FindingKind
from fusionlab.formatting import format_bytes, format_ranges, join_with_and
from fusionlab.ir import dtypes, narrowing
from fusionlab.results.repair import NARROWING
from fusionlab.results.result import Finding, Profile, Tensor, bytes_read_again

_WORTH_NARROWING = 0.05  # of a fusion's bytes
_SAVED = "nothing in the model: Thunder chooses what it saves"


def large_intermediates(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Find large tensors that are written only for other kernels to read, together for each cut.

    What a copy kernel reads or writes belongs to the finding on that copy.
    """
    returned = {t.base for s in profile.segments for t in s.outputs if t.is_output}
    readers, groups = _readers(profile), misses.groups(profile.segments)
    fusible = savings.fusible_segments(profile)
    # What a product reads must be written anyway.
    products = (s for i, s in enumerate(profile.segments) if s.launches and i not in fusible)
    returned |= {tensor.base for each in products for tensor in each.inputs}
    copying = {i for i, s in fusible.items() if copies.only_copies(s) or copies.is_update_copy(s)}
    by_cut: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
    for index in sorted(fusible.keys() - copying):
        for tensor in fusible[index].outputs:
            is_large = tensor.bytes >= savings.LARGE_BYTES and tensor.base not in returned
            if is_large and readers[tensor.base].keys() - copying:
                by_cut[(index, *readers[tensor.base])].append(tensor)
    for segments, tensors in by_cut.items():
        saved = Counter({segments[0]: sum(tensor.bytes for tensor in tensors)})
        for tensor in tensors:
            saved.update(_read_once_merged(readers[tensor.base], groups))
        finding = _large_intermediate(segments, tensors, profile, kind)
        yield savings.for_bytes(finding, saved, profile, launches={segments[0]: 1})


def _large_intermediate(
    segments: tuple[int, ...], tensors: Sequence[Tensor], profile: Profile, kind: FindingKind
) -> Finding:
    is_one = len(tensors) == 1
    size, dtype = format_bytes(sum(each.bytes for each in tensors)), tensors[0].dtype
    summary = (
        f"Segment {segments[0]} writes {savings.names(tensors, profile)} ({size}) only for "
        f"{format_ranges('segment', segments[1:])} to read"
    )
    allowances = savings.static_sizes_if_of_use(segments, profile)
    remedies = ["try static sizes"] if allowances else []
    has_hint = any(op.op == "segment_set" for op in profile.segments[segments[0]].ops)
    if has_hint:
        remedies.insert(0, "move the `segment_set` to a small tensor")
    narrow = profile.program.narrow_dtype if profile.program else None
    if dtypes.is_wider(dtype, narrow):
        allowances.append(NARROWING)
        remedies.append(f"store it in {narrow}")
    what = f"{dtype} {'intermediate' if is_one else 'intermediates'}" if dtype else "intermediate"
    return Finding(
        kind.name,
        segments,
        summary,
        savings.lines_that_make(tensors, profile),
        title=f"{what} of {size} between kernels",
        remedy=", or ".join(remedies) or "move the cut to a smaller tensor, if its reason allows",
        fix_with=kind.fix_options(*allowances),
        cause="segment_set" if has_hint else "",
    )


def repeated_reads(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Find inputs that several kernels read, beyond what merging a horizontal miss would save."""
    inputs = {t.name: t for s in profile.segments for t in s.inputs if t.role == "input"}
    groups = misses.groups(profile.segments)
    paths = Reachability([segment.needs for segment in profile.segments])
    for base, reads in _readers(profile).items():
        left = _read_once_merged(reads, groups)
        once = sum(each.bytes for each in reads.values()) - bytes_read_again(reads.values())
        repeated = sum(left.values()) - once
        if base in inputs and repeated > 0:
            name = savings.names([inputs[base]], profile)
            summary = (
                f"{savings.kernels_that(list(reads), 'reads', 'each read')} {name}. "
                f"Reading it once would move {format_bytes(repeated)} less"
            )
            title = f"{name} is read by {len(reads)} kernels"
            remedy = "nothing, while the cut stays: see its reason"
            finding = Finding(kind.name, tuple(reads), summary, title=title, remedy=remedy)
            if all(paths.is_independent(index, reads.keys() - {index}) for index in reads):
                remedy = "nothing, while nvFuser keeps these kernels apart"
                finding = replace(finding, relation="siblings", remedy=remedy)
            claim = savings.for_bytes(finding, _taken_from_the_last(left, repeated), profile)
            yield replace(claim, is_actionable=False)


def wide_outputs(profile: Profile, kind: FindingKind) -> Iterator[Claim]:
    """Find large outputs whose floating dtype is wider than that of their large inputs."""
    if not (program := profile.program):
        return
    narrow = {v: dtype for dtype, values in narrowing.wide_outputs(program).items() for v in values}
    returned = {
        t.base: t for s in profile.segments for t in s.outputs if t.is_output and t.value in narrow
    }
    saved = {output.value for output in program.outputs if output.is_saved}
    wide: dict[tuple[str, bool], list[tuple[int, Tensor]]] = defaultdict(list)
    for index, segment in enumerate(profile.segments):
        for tensor in segment.outputs:
            if (output := returned.get(tensor.base)) and output.value is not None and tensor.bytes:
                key = narrow[output.value], output.value in saved
                wide[key].append((index, replace(tensor, label=output.label)))
    for (widest, is_saved), written in wide.items():
        extra: Counter[int] = Counter()
        for index, tensor in written:
            extra[index] += _extra_bytes(tensor, widest)
        if extra.total() > _WORTH_NARROWING * profile.bytes:
            tensors = [tensor for _, tensor in written]
            finding = _wide_output(tensors, extra, widest, profile, kind)
            if is_saved:
                what = f"{tensors[0].dtype} {'tensors' if tensors[1:] else 'tensor'}"
                title = f"{what} saved for backward, from {widest} inputs"
                finding = replace(finding, title=title, remedy=_SAVED, fix_with=None, cause="saved")
            yield replace(savings.for_bytes(finding, extra, profile), is_actionable=not is_saved)


def _wide_output(
    tensors: Sequence[Tensor], extra: Counter[int], widest: str, profile: Profile, kind: FindingKind
) -> Finding:
    names = join_with_and([tensor.label for tensor in tensors]).capitalize()
    summary = (
        f"{names} {'is' if len(tensors) == 1 else 'are'} {tensors[0].dtype}, though the large "
        f"inputs are {widest}. A cast to {widest} would move {format_bytes(extra.total())} less"
    )
    what, them = (tensors[0].label, "it") if len(tensors) == 1 else ("outputs", "them")
    return Finding(
        kind.name,
        tuple(extra),
        summary,
        savings.lines_that_make(tensors, profile),
        title=f"{what} in {tensors[0].dtype}, from {widest} inputs",
        remedy=f"cast {them} to {widest}" + (", if the values fit" if widest == "half" else ""),
        fix_with=kind.fix_options(NARROWING),
    )


def _extra_bytes(tensor: Tensor, narrow: str) -> int:
    return tensor.bytes - tensor.bytes * dtypes.bits(narrow) // dtypes.bits(tensor.dtype)


def _read_once_merged(
    reads: Mapping[int, Tensor], groups: Sequence[misses.Group]
) -> dict[int, int]:
    """Return the bytes of each segment's read, less those that a horizontal miss claims."""
    left = {index: tensor.bytes for index, tensor in reads.items()}
    for group in groups:
        own = {index: reads[index] for index in group.members if index in reads}
        sizes = {index: tensor.bytes for index, tensor in own.items()}
        for index, size in _taken_from_the_last(sizes, bytes_read_again(own.values())).items():
            left[index] -= size
    return left


def _taken_from_the_last(sizes: Mapping[int, int], total: int) -> dict[int, int]:
    """Spread `total` bytes over segments that each have so many, starting with the last."""
    taken = {}
    for index in reversed(list(sizes)):
        taken[index] = min(sizes[index], total)
        total -= taken[index]
    return taken


def _readers(profile: Profile) -> dict[str, dict[int, Tensor]]:
    """Return, for each base tensor, what each fusible segment reads of it."""
    readers: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for index, segment in savings.fusible_segments(profile).items():
        for tensor in segment.inputs:
            if tensor.bytes:
                readers[tensor.base][index] = tensor
    return readers
