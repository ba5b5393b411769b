"""Setting other plans beside a variant. Whatever goes wrong in them fails no variant."""

from dataclasses import replace
from itertools import product

from fusionlab.analysis import times
from fusionlab.errors import UsageError
from fusionlab.ir.program import Program
from fusionlab.jobs import CompileModel, JobFailed
from fusionlab.plans import INDUCTOR_PLANS, Eager
from fusionlab.probes import COST, Launches
from fusionlab.results.answers import BaselineRun, Failure
from fusionlab.results.result import Baseline, Finding, Profile, Result, program_of
from fusionlab.runner.explain import as_program
from fusionlab.runner.trial import Trial, in_one_fork, profile
from fusionlab.targets.target import Target

_MAX_MISSES = 4


def with_eager(result: Result, target: Target) -> Result:
    eager = profile(Trial(program_of(result), Eager(), target), COST)
    return replace(result, eager=_as_baseline(eager, Eager.name))


def with_inductor(result: Result, target: Target) -> Result:
    """Add what torch.compile makes of the variant's ops, and of each horizontal miss alone."""
    whole = program_of(result)
    parts = {miss: _program_of(miss, result) for miss in result.horizontal_misses[:_MAX_MISSES]}
    programs = [whole, *(each for each in parts.values() if each and each is not whole)]
    pairs = list(product(programs, INDUCTOR_PLANS))
    try:
        answers = in_one_fork([Launches(*each) for each in pairs], target)
    except UsageError as error:
        answers = [_not_imported(error)] * len(pairs)
    found: dict[int, tuple[Baseline, ...]] = {}
    for (program, plan), answer in zip(pairs, answers, strict=True):
        probes = COST if program is whole else (Launches,)
        compiled = profile(Trial(program, plan, target), probes, {Launches: answer})
        found[id(program)] = (*found.get(id(program), ()), _as_baseline(compiled, plan.name))
    findings = [replace(f, against=found.get(id(parts.get(f)), ())) for f in result.findings]
    return replace(result, against=found[id(whole)], findings=tuple(findings))


def model_with_inductor(result: Result, job: CompileModel, target: Target) -> Result:
    """Add what torch.compile makes of a model's callable, in each direction and in all."""
    try:
        runs = target.run(job)
    except (JobFailed, UsageError) as error:
        failure = error.failure if isinstance(error, JobFailed) else _not_imported(error)
        failed = BaselineRun(None, None, not_run=failure.short_reason)
        runs = ({plan.name: failed for plan in INDUCTOR_PLANS},) * len(result.directions)
    passes = [
        tuple(replace(times.baseline(run, None, result.gpu), name=n) for n, run in each.items())
        for each in runs
    ]
    totals = (times.sum_of_baselines(parts, result.gpu) for parts in zip(*passes, strict=True))
    result = replace(result, against=tuple(totals))
    if len(passes) != len(result.directions):  # a training step is compared as a whole
        return result
    pairs = zip(result.directions, passes, strict=True)
    return replace(result, directions=tuple(replace(d, against=each) for d, each in pairs))


def _as_baseline(found: Profile, name: str) -> Baseline:
    if found.error:
        return Baseline(not_run=Failure(found.status, found.error).short_reason, name=name)
    if not found.saw_all_launches:
        return Baseline(time=found.time, name=name)
    return Baseline(found.kernels, found.library_calls, found.time, None, name, found.not_timed)


def _program_of(miss: Finding, result: Result) -> Program | None:
    launching = {index for index, segment in enumerate(result.segments) if segment.launches}
    return result.program if launching == set(miss.segments) else as_program(result, miss.segments)


def _not_imported(error: UsageError) -> Failure:
    """Describe a worker that does not start. The error's last line says why."""
    return Failure("error", f"Inductor could not be imported: {str(error).splitlines()[-1]}")
