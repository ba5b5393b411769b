"""Checking a trial's values within the budget, at smaller sizes if it is too large."""

import re
from dataclasses import dataclass, replace

from fusionlab.analysis import budget
from fusionlab.ir import ops
from fusionlab.ir.program import Program, TensorInput
from fusionlab.jobs import JobFailed
from fusionlab.plans import Merged, NvFuser
from fusionlab.probes import KernelCode, Values
from fusionlab.results.answers import Checked, Failure, Recording
from fusionlab.results.result import Check, Profile, Result, program_of
from fusionlab.runner.trial import Trial, ask, profile
from fusionlab.transforms import scaling

_MAX_TRIES = 10
_MAX_SHARE_LEFT = 0.9  # of the work; a smaller program with more is of no use
_NUMBER = re.compile(r"\d+(?:LL)?")
_WIDE_INDICES_FROM = 1 << 30  # elements of a tensor
_NARROWER_INDICES = "at full size, its kernels may use 64-bit indices, which were not checked"
TOO_LARGE = (
    "it is too large for the default budget, and no size within it was found that gets the same "
    "kernels; add --values to check it at full size"
)


@dataclass(frozen=True)
class Outcome:
    answer: Checked | Failure | None = None  # None if no check was to be made
    smaller: Program | None = None

    def added_to(self, result: Result) -> Result:
        if isinstance(self.answer, Failure):
            return self.answer.added_to(result)
        if self.answer is None:
            return result
        checked = Values.add(replace(result, checked_program=self.smaller), self.answer)
        return replace(result, **vars(checked))


def check_values(trial: Trial, found: Profile, recording: Recording) -> Outcome:
    """Check the values of a trial that has been profiled, if the target is to do that."""
    if found.status != "ok" or not Values.applies(trial.target.abilities):
        return Outcome()
    if recording.unsaved:
        return Outcome(Failure("error", recording.unsaved))
    if recording.unchecked:
        return Outcome(Checked(Check("not checked", recording.unchecked)))
    if (sizes := affordable_sizes(trial, found)) is None:
        return Outcome(Checked(Check("not checked", TOO_LARGE)))
    program = scaling.scaled(program_of(found), sizes)
    try:
        checked = ask(_alone(trial, program), Values) if sizes else ask(trial, Values, found)
    except JobFailed as error:
        return Outcome(error.failure)
    if sizes:
        check = _at_smaller_sizes(checked.check, program_of(found), program, sizes)
        checked = replace(checked, check=check)
    checked = _on_stand_ins(checked) if recording.has_stand_ins else checked
    return Outcome(checked, program if sizes else None)


def affordable_sizes(trial: Trial, found: Profile) -> scaling.Sizes | None:
    """Return the sizes that a check must change to stay within the budget, or None if none do."""
    if not trial.target.abilities.has_budget:
        return {}
    sizes = {} if isinstance(trial.plan, Merged) else _smallest_alike(trial, found)
    is_within = budget.of_check(scaling.scaled(program_of(found), sizes)) <= budget.MOST
    return sizes if is_within else None


def _at_smaller_sizes(
    check: Check, whole: Program, smaller: Program, sizes: scaling.Sizes
) -> Check:
    if whole.most_elements >= _WIDE_INDICES_FROM and check.outcome == "equal":
        check = check.with_detail(_NARROWER_INDICES)
    return replace(
        check,
        shapes=tuple(i.shape if isinstance(i, TensorInput) else None for i in smaller.inputs),
        may_hide_overflow=any(axis.is_reduced for axis in sizes)
        or _leaves_values_out(whole, smaller),
    )


def _leaves_values_out(whole: Program, smaller: Program) -> bool:
    """Whether the part that is cut off may hold other values than the rest."""
    inputs = zip(whole.inputs, smaller.inputs, strict=True)
    is_cut = (
        isinstance(old, TensorInput) and old != new and not old.is_drawn for old, new in inputs
    )
    counted = (op.defines[0] for op in whole.ops if op.name == "iota")
    return any(is_cut) or any(whole.values[each] != smaller.values[each] for each in counted)


def _may_index_out_of_range(program: Program) -> bool:
    """Whether an input's range goes past a table that it indexes. A corner may lack that index."""
    producers, inputs = (
        program.producers(),
        dict(zip(program.input_values, program.inputs, strict=True)),
    )
    for op in program.ops:
        if op.name in ops.INDEXED:
            table, index = (op.arguments[name].id for name in ops.INDEXED[op.name])
            while producers[index].name in (*ops.VIEWS, "cast"):
                index = producers[index].operands[0]
            bounds = getattr(inputs.get(index), "bounds", None)
            size = (program.values[table].shape or (1,))[op.arguments.get("dim", 0)]
            if bounds and not 0 <= bounds[0] <= bounds[1] < size:
                return True
    return False


def _on_stand_ins(checked: Checked) -> Checked:
    """Random inputs test the kernels, but tell nothing of the user's own numbers or indices."""
    if checked.bad_index:
        return Checked(
            Check(
                "not checked",
                "its real inputs were not computed, and random ones give an index out of range",
            )
        )
    check = replace(checked.check, on_random_inputs=True, error=None, errors=(), overflow=None)
    return replace(checked, check=check)


def _alone(trial: Trial, program: Program) -> Trial:
    """Return the trial of another program as a first call, under the same options."""
    plan = replace(trial.plan, earlier_call=None) if isinstance(trial.plan, NvFuser) else trial.plan
    return Trial(program, plan, trial.target)


def _smallest_alike(trial: Trial, found: Profile) -> scaling.Sizes:
    """Return the smallest sizes found at which a program has the same kernels.

    A shorter reduction may hide an overflow, so those are shortened only if nothing else will do.
    """
    whole = program_of(found)
    kernels = max(1, sum(each.is_generated for each in found.segments))
    if budget.of_check(whole) <= min(kernels * budget.AT_FULL_SIZE, budget.MOST):
        return {}
    axes = [] if _may_index_out_of_range(whole) else scaling.axes(whole)
    sizes = _search(trial, found, [axis for axis in axes if not axis.is_reduced], {})
    if budget.of_check(scaling.scaled(whole, sizes)) <= budget.MOST:
        return sizes
    return _search(trial, found, [axis for axis in axes if axis.is_reduced], sizes)


def _search(
    trial: Trial, found: Profile, free: list[scaling.Axis], best: scaling.Sizes
) -> scaling.Sizes:
    """Ask nvFuser about smaller sizes of the free axes. An axis that changes a kernel is left."""
    whole, wanted, tries = program_of(found), _kernels(found), 0
    while tries < _MAX_TRIES and (steps := _steps(whole, free, best)):
        # The last step is tried first. If it has other kernels, the first such step is bisected.
        good, bad, index = -1, len(steps), len(steps) - 1
        while good + 1 < bad and tries < _MAX_TRIES:
            tries += 1
            smaller = scaling.scaled(whole, steps[index])
            seen = profile(_alone(trial, smaller), (KernelCode,))
            # One scalar may give two sizes, and then nvFuser finds other shapes than were meant.
            is_alike = _kernels(seen) == wanted and program_of(seen).values == smaller.values
            good, bad = (index, bad) if is_alike else (good, index)
            index = (good + bad) // 2
        best = steps[good] if good >= 0 else best
        if bad == len(steps) or budget.of_check(scaling.scaled(whole, best)) <= budget.AT_FULL_SIZE:
            break
        free = [axis for axis in free if steps[bad].get(axis) == best.get(axis)]
    return best


def _steps(whole: Program, free: list[scaling.Axis], start: scaling.Sizes) -> list[scaling.Sizes]:
    """Return the halvings that lead towards the wanted work, for as long as they lower it."""
    steps, work = [], budget.of_check(scaling.scaled(whole, start))
    for sizes in scaling.halvings(whole, free, start):
        left = budget.of_check(scaling.scaled(whole, sizes))
        if work <= budget.WANTED or left > _MAX_SHARE_LEFT * work:
            break
        steps.append(sizes)
        work = left
    return steps


def _kernels(found: Profile) -> list[object]:
    """Return what two sizes must share: schedulers, parameters, blocks and unnumbered CUDA."""
    return [
        (
            each.scheduler,
            each.parameters,
            [(k.block, k.vector_width) for k in each.launches if k.origin == "generated"],
            _NUMBER.sub("", each.cuda or ""),
        )
        for each in found.segments
    ]
