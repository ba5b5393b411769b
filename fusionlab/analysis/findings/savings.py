"""A kind of finding, and the time that findings could save, with none of it counted twice."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from fusionlab.analysis.times.architectures import Speeds, speeds_of
from fusionlab.analysis.times.kernels import transfer_us
from fusionlab.analysis.times.segments import is_library, of_segment
from fusionlab.formatting import format_ranges, join_with_and
from fusionlab.ir.ops import NEED_SIZES
from fusionlab.results.repair import STATIC_SIZES
from fusionlab.results.result import HORIZONTAL_MISS, Finding, Profile, Segment, Tensor

LARGE_BYTES = 1_000_000  # below this, a launch costs more than its data
_NEXT_TO_NOTHING_US, _NEXT_TO_NOTHING_SHARE = 1.0, 0.02


@dataclass(frozen=True)
class Claim:
    """A finding, with the µs that it could save in each segment if it were the only one."""

    finding: Finding
    savings: Mapping[int, float]
    is_actionable: bool = True  # the user can do something about it


@dataclass(frozen=True)
class FindingKind:
    name: str
    find: Callable[[Profile, "FindingKind"], Iterator[Claim]]
    needs_several_segments: bool = False
    is_about_time: bool = True

    def fix_options(self, *allowances: str) -> tuple[str, ...]:
        """Return the options with which `fix` works on such a finding."""
        target = () if self.name == HORIZONTAL_MISS else ("--for", self.name)
        return (*target, "--allow", ",".join(allowances)) if allowances else target


def static_sizes_if_of_use(indices: Iterable[int], profile: Profile) -> list[str]:
    """Return that allowance, if sizes are symbolic and an op of these segments needs them."""
    names = {op.op for index in indices for op in profile.segments[index].ops}
    is_symbolic = bool(profile.program and profile.program.symbolic_inputs)
    return [STATIC_SIZES] if is_symbolic and names & NEED_SIZES else []


def lines_that_make(tensors: Iterable[Tensor], profile: Profile) -> tuple[int, ...]:
    return (
        profile.program.lines_that_make(each.value for each in tensors) if profile.program else ()
    )


def fusible_segments(profile: Profile) -> dict[int, Segment]:
    """Return the segments that launch something, by index, but not products and attention."""
    return {
        index: segment
        for index, segment in enumerate(profile.segments)
        if segment.launches and not is_library(segment)
    }


def for_bytes(
    finding: Finding,
    saved: Mapping[int, int],
    profile: Profile,
    launches: Mapping[int, int] | None = None,
) -> Claim:
    """Claim the time in which each segment moves these bytes, and makes these launches."""
    speeds, launches = speeds_of(profile.gpu), launches or {}
    savings = {
        index: transfer_us(size, profile.segments[index].scheduler, speeds)
        + launches.get(index, 0) * speeds.launch_us
        for index, size in saved.items()
    }
    finding = replace(
        finding,
        lines=finding.lines or profile.lines(finding.segments),
        launches_saved=sum(launches.values()),
        bytes_saved=sum(saved.values()),
    )
    return Claim(finding, savings)


def for_kernels(
    finding: Finding,
    profile: Profile,
    remaining_us: Callable[[Segment, Speeds], float] = lambda segment, speeds: 0,
) -> Claim:
    """Claim the time of a finding's segments, less what would remain of each."""
    speeds, savings = speeds_of(profile.gpu), {}
    for index in finding.segments:
        segment = profile.segments[index]
        savings[index] = max(0, _time_us(segment, speeds) - remaining_us(segment, speeds))
    return Claim(replace(finding, lines=finding.lines or profile.lines(finding.segments)), savings)


def without_overlap(claims: Iterable[Claim], profile: Profile) -> Iterator[Finding]:
    """Give out each segment's time once: to the misses, and then to the largest claims.

    A finding is left out if there is nothing to do about it, and next to nothing to save.
    """
    whole_us = (profile.time.us or 0) if profile.time else 0
    notable_us = max(_NEXT_TO_NOTHING_US, _NEXT_TO_NOTHING_SHARE * whole_us)
    speeds = speeds_of(profile.gpu)
    left = {i: _time_us(segment, speeds) for i, segment in fusible_segments(profile).items()}
    for claim in sorted(claims, key=lambda c: (not c.finding.is_miss, -sum(c.savings.values()))):
        granted = {i: min(us, left.get(i, us)) for i, us in claim.savings.items()}
        left = {index: us - granted.get(index, 0) for index, us in left.items()}
        if claim.is_actionable or sum(granted.values()) >= notable_us:
            yield replace(claim.finding, stake_us=sum(granted.values()))


def _time_us(segment: Segment, speeds: Speeds) -> float:
    measured = segment.time.us if segment.time and segment.time.kind == "measured" else None
    return measured or estimated_us(segment, speeds)


def estimated_us(segment: Segment, speeds: Speeds) -> float:
    """Estimate one of the fusible segments, on a real GPU too."""
    estimate = of_segment(segment, None, speeds)
    return estimate.us if estimate else 0


def kernels_that(segments: Sequence[int], singular: str, plural: str) -> str:
    """Start a summary, such as "The kernel of segment 1 spills"."""
    kernels, verb = ("kernels", plural) if segments[1:] else ("kernel", singular)
    return f"The {kernels} of {format_ranges('segment', segments)} {verb}"


def names(tensors: Iterable[Tensor], profile: Profile) -> str:
    """List tensors. An input goes by its variable in the user's code, if that is known."""
    variables = profile.program.input_variables if profile.program else {}

    def name(tensor: Tensor) -> str:
        if tensor.role == "intermediate":
            op, _, line = tensor.label.partition(", ")
            return f"the result of `{op}` on {line}" if line else tensor.label
        return f"`{variables[tensor.value]}`" if tensor.value in variables else tensor.label

    return join_with_and(list(dict.fromkeys(map(name, tensors))))
