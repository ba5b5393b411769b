"""Selecting the one variant that a search works on, and compiling changed programs of it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from fusionlab.errors import UsageError
from fusionlab.ir.program import Program
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.plans import NvFuser
from fusionlab.probes import COST
from fusionlab.report import markup
from fusionlab.report.privacy import Scrubber
from fusionlab.results.result import Identity, Profile, Result
from fusionlab.runner.discovery import Discovery
from fusionlab.runner.models import Model
from fusionlab.runner.selection import Selection
from fusionlab.runner.trial import Trial, profile
from fusionlab.runner.variant import Fusion, Parts, Variant
from fusionlab.sources.files import Source
from fusionlab.targets.resources import parallel_map
from fusionlab.targets.target import Target, open_targets

_MAX_LISTED = 10
_MAX_COMPILED = 24


class NoSingleVariant(UsageError):
    """The request picks several variants, or none."""


def one_fusion(discovery: Discovery) -> Fusion:
    """Return the only fusion, which has not been compiled. It may have a hand schedule."""
    parts = [found.variant.parts() for found in list(discovery)]
    fusions, keyword = (
        [each for part in parts for each in part.fusions],
        discovery.selection.keyword,
    )
    fusions = [each for each in fusions if each.identity.label == keyword] or fusions
    if failure := next((each.failure for each in parts if each.failure and not fusions), None):
        raise UsageError(failure.message)
    if len(fusions) != 1:
        identities = [each.identity for each in fusions]
        raise _ambiguous(identities) if fusions else NoSingleVariant(discovery.no_match)
    return fusions[0]


@contextlib.contextmanager
def select_variant(
    sources: Sequence[Source],
    request: Request,
    listener: Listener,
    is_suitable: Callable[[Result], bool],
    alone: bool = True,
    check_values: bool = False,
    tries: int = 1,
) -> Iterator[tuple[Result, Target]]:
    """Give the result and the target of the request's one suitable variant.

    While none is suitable, each is run up to `tries` times, and then it gives the first. If several
    are, it raises UsageError. With `alone`, a call that reuses an earlier one's kernels is compiled
    afresh, as its rewrites will be.
    """
    with discovered(sources, request, listener) as found:
        yield choose(*found, request, listener, is_suitable, alone, check_values, tries)


@contextlib.contextmanager
def discovered(
    sources: Sequence[Source], request: Request, listener: Listener
) -> Iterator[tuple[list[Variant], Discovery]]:
    with open_targets(request, listener) as targets:
        discovery = Discovery(sources, targets, [NvFuser()], Selection.of(request))
        yield [found.variant for found in discovery], discovery


def whole_model(variants: Sequence[Variant], request: Request) -> Model | None:
    """Return the model that is selected itself, and not by one of its regions."""
    selected = [each for each in variants if not isinstance(each, Model) or each.is_whole]
    names = ((each, (each.identity.label, each.identity.case)) for each in selected)
    selected = [each for each, own in names if request.keyword in own] or selected
    models = [each for each in selected if isinstance(each, Model)]
    if models and selected[1:]:
        raise _ambiguous([each.identity for each in selected])
    return next(iter(models), None)


def choose(
    found: Sequence[Variant],
    discovery: Discovery,
    request: Request,
    listener: Listener,
    is_suitable: Callable[[Result], bool],
    alone: bool = True,
    check_values: bool = False,
    tries: int = 1,
) -> tuple[Result, Target]:
    """Choose among the fusions of these variants, as `select_variant` tells."""
    variants = [each for variant in found for each in _fusions(variant, listener)]
    for note in discovery.notes():
        listener.say(f"note: {markup.plain(note)}")
    if not variants and any(each.identity.is_manual for each in found):
        raise UsageError("this command takes no hand schedule: pick the variant beside it")
    if not variants:
        raise UsageError(discovery.no_match if request.keyword else "nvFuser got no region")
    exact = [each for each in variants if each.identity.label == request.keyword]
    variants = exact or variants
    if len(variants) > _MAX_COMPILED:
        raise _ambiguous([variant.identity for variant in variants])
    for _ in range(tries):
        results = parallel_map(lambda variant: variant.probed(check_values), variants)
        if any(map(is_suitable, results)):
            break
    suitable = [index for index, result in enumerate(results) if is_suitable(result)] or [0]
    if len(suitable) > 1:
        raise _ambiguous([results[index] for index in suitable])
    result, variant = results[suitable[0]], variants[suitable[0]]
    if alone and result.reuses:
        listener.say(
            f"note: {result.label} reuses the kernels of {result.reuses.variant}. "
            "Here it is compiled alone, and may be cut differently."
        )
        result = replace(variant, later_call=None).probed(check_values)
    return shown(result), variant.target


def shown(result: Result) -> Result:
    """Return a result scrubbed, except for its program, which must still run."""
    scrubbed = Scrubber([result]).scrub(result)
    return replace(scrubbed, program=result.program, checked_program=result.checked_program)


def cost_of(program: Program, target: Target) -> Profile:
    """Compile a rewrite or a part of a variant's program."""
    return profile(Trial(program, NvFuser(), target), COST)


def _fusions(variant: Variant, listener: Listener) -> Sequence[Fusion]:
    parts = Parts([variant]) if isinstance(variant, Fusion) else variant.parts()
    if failure := parts.failure:
        place = f"{failure.file or variant.identity.file}:{failure.line or variant.identity.line}"
        listener.say(f"note: {place}: {variant.identity.label}: {markup.plain(failure.message)}")
    # The definition is the subject, under nvFuser's own schedule.
    automatic = [each for each in parts.fusions if not each.identity.is_manual]
    if len(automatic) < len(parts.fusions):
        listener.say(f"note: {variant.identity.case} is taken without its hand schedule.")
    return [replace(each, module=None) for each in automatic]


def _ambiguous(variants: Sequence[Identity]) -> UsageError:
    labels = list(dict.fromkeys(variant.label for variant in variants))
    if len(labels) == 1:
        return NoSingleVariant(
            "this command works on one variant: name one file, GPU and toolchain"
        )
    choices = "".join(f"\n  -k '{label}'" for label in labels[:_MAX_LISTED])
    return NoSingleVariant(
        f"this command works on one variant, and {len(variants)} match. Add one of:{choices}"
    )
