"""Running a rewrite's kernels, to learn whether they compute what the program before it does."""

from dataclasses import dataclass, replace

from fusionlab.analysis import footprint, wrong_values
from fusionlab.ir import dtypes
from fusionlab.ir.program import Program, TensorInput
from fusionlab.jobs import CompareKernels, CompareReferences, JobFailed, ReadValues, Versions
from fusionlab.plans import NvFuser
from fusionlab.probes import Values
from fusionlab.results.answers import RewriteCheck
from fusionlab.results.repair import Attempt
from fusionlab.results.result import Check, Profile, program_of
from fusionlab.runner.trial import Trial, ask
from fusionlab.targets.resources import parallel_map
from fusionlab.targets.target import Target
from fusionlab.transforms import blocks, randomness

_LEAST_SPREAD, _MOST_SPREAD = 0.2, 3  # between the quartiles; rand has 0.5, and randn 1.35


def check(before: Profile, attempt: Attempt, target: Target) -> RewriteCheck:
    """Check a rewrite on the user's inputs. Only the outcome "equal" lets it be kept."""
    old, new, tried = program_of(before), program_of(attempt.profile), attempt.candidate
    versions = Versions(old, new, tried.packing, narrows=bool(tried.narrows_to))
    checker = _Checker(target, attempt.profile)
    if randomness.random_ops(old):
        if wrong := checker.wrong_kernels(new)[0]:  # a fault, or an output that is not random
            return wrong
        if randomness.has_seeds(old):
            drawn = checker.compare_kernels(versions)
            if drawn.check.outcome != "equal":
                return drawn
        if not (with_noise := _with_given_noise(versions, tried.origins)):
            return RewriteCheck(Check("not checked", "it would draw other random numbers"))
        versions, checker = with_noise, _Checker(target, replace(attempt.profile, segments=()))
    passes = [(versions, True)]
    if may_hide_a_fault(old, target):
        original, rewritten = map(on_random, (versions.original, versions.rewritten))
        passes.append((replace(versions, original=original, rewritten=rewritten), False))
    on_own, *others = parallel_map(lambda each: checker.compare(*each), passes)
    if on_own.check.outcome == "equal" and others and others[0].check.outcome == "differs":
        return RewriteCheck(Check("differs", f"on random inputs, {others[0].check.detail}"))
    return on_own


@dataclass(frozen=True)
class _Checker:
    target: Target
    profile: Profile  # of the rewritten program, to name its kernels and lines

    def compare(self, versions: Versions, is_own: bool) -> RewriteCheck:
        """Compare by the torch reference. Where that cannot decide, compare the kernels.

        What narrowing does depends on the values, so only the user's own can speak against it.
        """
        old, new = map(blocks.if_large, (versions.original, versions.rewritten))
        is_comparable = is_own or not versions.narrows
        checked = RewriteCheck(Check("not checked"))
        if is_comparable:
            checked = self._run(
                CompareReferences(versions), footprint.rewrite_check_bytes(old, new)
            )
        if checked.check.outcome == "differs":
            return checked
        wrong, of_kernels = self.wrong_kernels(versions.rewritten, is_own)
        if wrong or not is_comparable or checked.check.outcome == of_kernels.outcome == "equal":
            return wrong or checked
        return self.compare_kernels(versions)

    def compare_kernels(self, versions: Versions) -> RewriteCheck:
        needed = 2 * footprint.check_bytes(
            blocks.if_large(versions.original), self.profile.peak_bytes
        )
        return self._run(CompareKernels(versions), needed if self.target.abilities.executor else 0)

    def wrong_kernels(
        self, program: Program, is_own: bool = True
    ) -> tuple[RewriteCheck | None, Check]:
        """Check a program's kernels against its reference. Return why they are wrong, if so."""
        profile = replace(self.profile, program=program)
        checked = ask(Trial(program, NvFuser(), self.target), Values, profile)
        failure = wrong_values.failure(checked, profile)
        if failure and (is_own or not checked.bad_index):  # random floats may make any index
            return RewriteCheck(Check("differs", failure.message)), checked.check
        return None, checked.check

    def _run(self, job: CompareReferences | CompareKernels, needed: int) -> RewriteCheck:
        try:
            return self.target.run(job, memory_bytes=needed)
        except JobFailed as error:
            return RewriteCheck(Check("not checked", error.failure.short_reason))


def _with_given_noise(versions: Versions, origins: tuple[int | None, ...]) -> Versions | None:
    """Give both programs the same tensors for their random ops, if those ops are the same."""
    old, new = versions.original, versions.rewritten
    in_new = {origins[index]: index for index in randomness.random_ops(new)}
    in_old = [index for index in randomness.random_ops(old) if index in in_new]

    def drawn(program: Program, index: int) -> object:
        return program.ops[index].name, program.values[program.ops[index].defines[0]]

    if len(in_old) < len(randomness.random_ops(new)) or any(
        drawn(old, index) != drawn(new, in_new[index]) for index in in_old
    ):
        return None
    packing = versions.packing
    if packing:
        added = ((len(old.inputs) + number,) for number in range(len(in_old)))
        packing = replace(packing, inputs=(*packing.inputs, *added))
    return replace(
        versions,
        original=randomness.with_given_noise(old, in_old),
        rewritten=randomness.with_given_noise(new, [in_new[index] for index in in_old]),
        packing=packing,
    )


def may_hide_a_fault(program: Program, target: Target) -> bool:
    """Whether a float input is unlike random ones: zeros or tiny steps show no wrong order."""
    try:
        samples = target.run(ReadValues(program))
    except JobFailed:
        return True
    pairs = zip(program.inputs, samples, strict=True)
    return not all(_is_varied(sample) for given, sample in pairs if sample and _is_own_float(given))


def _is_varied(sample: tuple[float, ...]) -> bool:
    ordered = sorted(sample)
    spread = ordered[3 * len(ordered) // 4] - ordered[len(ordered) // 4]
    return _LEAST_SPREAD < spread < _MOST_SPREAD


def on_random(program: Program) -> Program:
    """Return the program with random floats. Integers stay, as they may be indices."""
    inputs = (
        replace(each, saved=None) if isinstance(each, TensorInput) and _is_own_float(each) else each
        for each in program.inputs
    )
    return replace(program, inputs=tuple(inputs))


def _is_own_float(given: object) -> bool:
    return isinstance(given, TensorInput) and bool(given.saved) and given.dtype in dtypes.FLOATING
