"""Merging one fusion: tracing it, choosing its merges, and checking the module that makes them."""

from dataclasses import dataclass, replace

from fusionlab.analysis import footprint, merges, wrong_values
from fusionlab.analysis.merges import Choice, Evidence, generated_launch
from fusionlab.analysis.times.architectures import speeds_of
from fusionlab.analysis.times.segments import of_segment
from fusionlab.formatting import pluralize
from fusionlab.ir import ops
from fusionlab.ir.program import Program, ScalarInput, TensorInput
from fusionlab.jobs import CompareModule, JobFailed, ReadBits, TimeCalls, TraceSteps
from fusionlab.listener import Listener
from fusionlab.merging import module, order
from fusionlab.merging.module import Naming, Part
from fusionlab.plans import Merged, NvFuser, Plan
from fusionlab.probes import COST, Values
from fusionlab.results.answers import Bits, Checked
from fusionlab.results.merged import KernelStep, Merging, Trace
from fusionlab.results.result import Check, Profile, Result, Segment, program_of
from fusionlab.runner.checking import TOO_LARGE, affordable_sizes
from fusionlab.runner.trial import Trial, ask, profile
from fusionlab.search import checking, judging
from fusionlab.search.selection import cost_of
from fusionlab.targets.resources import side_by_side
from fusionlab.targets.target import Target
from fusionlab.transforms import blocks, scaling

_MAX_ROUNDS = 12
_LONG_COMPILE_S = 20


class _Refused(Exception):
    """No module is written. The message says why, as a clause."""


@dataclass
class Merger:
    """Only a virtual GPU shows launches' arguments and races, so a real one's twin does most."""

    before: Result
    target: Target
    listener: Listener
    naming: Naming

    def __post_init__(self) -> None:
        self.program, self.virtual = program_of(self.before), self.target.virtual()
        self.choice = merges.choose(self.before)

    def run(self) -> tuple[Merging, Part | None]:
        """Return the outcome, with what to write if that is right."""
        try:
            return self._merged()
        except (_Refused, JobFailed) as why:
            return Merging(self.before, str(why), self.choice.declined), None

    def _merged(self) -> tuple[Merging, Part | None]:
        if not self.choice.merges:
            return Merging(self.before, declined=self.choice.declined), None
        if why := merges.obstacle(self.before):
            raise _Refused(why)
        separate = self._on_twin()
        built, wanted = side_by_side(lambda: self._build(separate), lambda: self._wanted(separate))
        part, plan, after = built
        self.listener.status("comparing the module with nvFuser's kernels")
        check = self._check(plan, after, separate, *wanted)
        is_exact = True
        if self.target is not self.virtual:
            plan, after, is_exact = self._on_real_gpu(plan)
            if why := judging.why_slower(self.before, after):
                return Merging(self.before, f"on this GPU the module is {why}", after=after), None
        host_us = self._host_us(plan, after)
        scalars = (i for i, each in enumerate(self.program.inputs) if isinstance(each, ScalarInput))
        fixed = tuple(sorted(set(scalars) - set(free_scalars(separate))))
        choice = self.choice
        merging = Merging(
            self.before,
            None,
            choice.declined,
            choice.merges,
            after,
            check,
            host_us,
            fixed,
            is_exact,
        )
        return merging, replace(part, name=self.before.case)

    def _on_twin(self) -> Profile:
        if self.target is self.virtual:
            return self.before
        twin = cost_of(self.program, self.virtual)
        if _kernels(twin) != _kernels(self.before):
            raise _Refused("nvFuser makes other kernels for this GPU than for its virtual twin")
        return twin

    def _wanted(self, separate: Profile) -> tuple[tuple[Program, ...], tuple[Bits, ...]]:
        """Return the programs to check, on own and perhaps on random inputs, and nvFuser's bits."""
        sizes = affordable_sizes(Trial(self.program, NvFuser(), self.virtual), separate)
        if sizes is None:
            raise _Refused(TOO_LARGE)
        programs = [scaling.scaled(self.program, sizes) if sizes else self.program]
        if checking.may_hide_a_fault(programs[0], self.virtual):
            programs.append(checking.on_random(programs[0]))
        return tuple(programs), _nvfusers_bits(tuple(programs), separate, self.virtual)

    def _build(self, separate: Profile) -> tuple[Part, Merged, Profile]:
        """Compile the merges, and choose again while the compiler shows that one of them loses."""
        self.listener.status(f"tracing the launches of {self.before.case}")
        trace = self._trace(self.program, separate)
        segments = module.segments_by_step(trace, separate)
        alone = {
            segments[index]: merges.COOPERATIVE if step.is_cooperative else merges.CLUSTERED
            for index, step in enumerate(trace.steps)
            if isinstance(step, KernelStep) and (step.is_cooperative or step.cluster > 1)
        }
        evidence = Evidence(order.needs_of_segments(trace.steps, segments), alone=alone)
        for _ in range(_MAX_ROUNDS):
            self.choice = merges.choose(separate, evidence)
            if not self.choice.merges:
                break
            self.listener.status(f"compiling {pluralize(len(self.choice.merges), 'merged kernel')}")
            plan = self._plan(separate, trace)
            after = _cost_of_module(Trial(self.program, plan, self.virtual), separate)
            if (more := _with_losses(evidence, self.choice, separate, after)) == evidence:
                return Part(separate, trace, self.choice.merges), plan, after
            evidence = more
        raise _Refused("none of the compiled merges saves time")

    def _trace(self, program: Program, separate: Profile) -> Trace:
        trace = self.virtual.run(TraceSteps(program, free_scalars(separate)))
        shapes = [step.block for step in trace.steps if isinstance(step, KernelStep)]
        if shapes != [generated_launch(s).block for s in separate.segments if s.is_generated]:
            raise _Refused("nvFuser launched other kernels when it was run again")
        return trace

    def _plan(self, separate: Profile, trace: Trace) -> Merged:
        written = module.write(Part(separate, trace, self.choice.merges), self.naming)
        return Merged(written, separate.segments, self.target.bindings_folder())

    def _check(
        self,
        plan: Merged,
        after: Profile,
        separate: Profile,
        programs: tuple[Program, ...],
        wanted: tuple[Bits, ...],
    ) -> Check:
        """Compare with nvFuser's bits, and with the torch reference, as nvFuser may be wrong too.

        At smaller sizes, a module with the same kernels and merges stands in.
        """
        program, shapes = programs[0], None
        if program is not self.program:
            smaller = replace(separate, program=program)
            plan = self._plan(smaller, self._trace(program, smaller))
            shapes = tuple(i.shape if isinstance(i, TensorInput) else None for i in program.inputs)
        _, checked = side_by_side(
            lambda: _require_bits(wanted, programs, plan, after, self.virtual),
            lambda: ask(Trial(program, plan, self.virtual), Values),
        )
        checked = replace(checked, check=replace(checked.check, shapes=shapes))
        if failure := wrong_values.failure(checked, separate):
            raise _Refused(f"nvFuser's own kernels fail: {failure.message}")
        return checked.check

    def _on_real_gpu(self, plan: Merged) -> tuple[Merged, Profile, bool]:
        """Tell also whether the bits are equal there. Atomic sums, for one, differ on each run."""
        plan, programs = replace(plan, separate=self.before.segments), (self.program,)
        after = _cost_of_module(Trial(self.program, plan, self.target), self.before)
        wanted = _nvfusers_bits(programs, self.before, self.target)
        is_exact = _bits(programs, plan, self.target) == wanted
        if not is_exact and (what := self.target.run(CompareModule(self.program, plan))):
            raise _Refused(f"on this GPU, {what} of the module differs from nvFuser's")
        return plan, after, is_exact

    def _host_us(self, plan: Merged, after: Profile) -> tuple[float, ...]:
        """Time both in turns, unless compiling once more takes too long for what that adds."""
        known = [each.time.host_us for each in (self.before, after) if each.time]
        if (self.before.compile_s or 0) > _LONG_COMPILE_S and all(known):
            return tuple(filter(None, known))
        return self.target.run(TimeCalls(((self.program, NvFuser()), (self.program, plan))))


def free_scalars(found: Profile) -> tuple[int, ...]:
    """Return the scalar inputs that may change: those that only generated kernels compute with."""
    program = program_of(found)
    by_aten = {op.index for each in found.segments if not each.is_generated for op in each.ops}
    sources = {value: {position} for position, value in enumerate(program.input_values)}
    fixed: set[int] = set()
    for index, op in enumerate(program.ops):
        scalars = (each for each in op.operands if not program.values[each].is_tensor)
        given = {position for each in scalars for position in sources.get(each, ())}
        if index in by_aten or (op.name in ops.NOT_POINTWISE and op.name not in ("full", "pad")):
            fixed |= given
        elif op.name in ("full", "pad"):
            sizes = op.arguments.get("shape") or op.arguments.get("pad_widths") or ()
            fixed.update(*(sources.get(getattr(each, "id", -1), ()) for each in sizes))
        if not op.is_input:
            sources |= dict.fromkeys(op.defines, given)
    kinds = {"double": float, "float": float, "int64": int}
    return tuple(
        position
        for position, (op, each) in enumerate(zip(program.input_ops, program.inputs, strict=True))
        if isinstance(each, ScalarInput) and position not in fixed
        if type(each.value) is kinds.get(getattr(op.arguments.get("dtype"), "name", "double"))
    )


def _kernels(found: Profile) -> list[object]:
    launches = [each for each in found.launches if each.origin == "generated"]
    return [*(each.cuda for each in found.segments), *((k.grid, k.block) for k in launches)]


def _cost_of_module(trial: Trial, separate: Profile) -> Profile:
    after = profile(trial, COST)
    if after.error:
        raise _Refused(after.error)
    if after.outputs != separate.outputs:
        raise _Refused("the module's outputs would have a different layout from nvFuser's")
    if after.saw_all_launches and _others(after) != _others(separate):
        raise _Refused("nvFuser launches something that the module would not")
    return after


def _others(found: Profile) -> list[str]:
    """Return the launches that are not generated, without the fills of semaphores."""
    names = (each.name for each in found.launches if each.origin != "generated")
    return sorted(name for name in names if "FillFunctor" not in name and name != "memset")


def _with_losses(evidence: Evidence, choice: Choice, separate: Profile, after: Profile) -> Evidence:
    """Add what the compiled kernels show: new spills, or more time than their members took."""
    for each in choice.merges:
        merged = merges.merged_segment(each, separate, after)
        members = [separate.segments[index] for index in each.members]
        spills = sum(generated_launch(member).spill_bytes or 0 for member in members)
        if (generated_launch(merged).spill_bytes or 0) > spills:
            evidence = merges.after_spills(each, separate, evidence)
        elif _kernel_us(merged, after) >= sum(_kernel_us(member, after) for member in members):
            growth = [
                _kernel_us(new, after) - _kernel_us(old, after)
                for old, new in zip(members, merged.members, strict=True)
            ]
            slowed = each.members[growth.index(max(growth))]
            why = "is estimated to slow down in a merged kernel by more than a launch saves"
            evidence = replace(evidence, alone={**evidence.alone, slowed: why})
    return evidence


def _kernel_us(segment: Segment, found: Profile) -> float:
    only = replace(segment, launches=(generated_launch(segment),))
    estimate = of_segment(only, None, speeds_of(found.gpu))
    return estimate.us if estimate else 0


def _bits(programs: tuple[Program, ...], plan: Plan, target: Target) -> tuple[Bits, ...]:
    needed = footprint.check_bytes(blocks.if_large(programs[0])) if target.abilities.executor else 0
    found = target.run(ReadBits(programs, plan), needed)
    if why := found[0].not_computed:
        raise _Refused(f"a module could not be checked, as {why}")
    return found


def _nvfusers_bits(
    programs: tuple[Program, ...], separate: Profile, target: Target
) -> tuple[Bits, ...]:
    found = _bits(programs, NvFuser(), target)
    if fault := _fault(found[0], separate):
        raise _Refused(f"nvFuser's own kernels fail: {fault}")
    return found


def _require_bits(
    wanted: tuple[Bits, ...],
    programs: tuple[Program, ...],
    plan: Merged,
    after: Profile,
    target: Target,
) -> None:
    """Raise unless the module computes what nvFuser does. Random floats may make a bad index."""
    runs = list(zip(("", " on random inputs"), programs, wanted, strict=False))
    if len(runs) == 1 and "= _semaphores(" in plan.module.python:  # which a second call reuses
        runs.append((" on its second call", programs[0], wanted[0]))
    found = _bits(tuple(program for _, program, _ in runs), plan, target)
    for (inputs, _, theirs), ours in zip(runs, found, strict=True):
        if theirs.fault or theirs.not_computed:
            continue
        if fault := _fault(ours, after):
            raise _Refused(f"in the module{inputs}, {fault}")
        if ours != theirs:
            unlike = (
                name for name, each in theirs.digests.items() if ours.digests.get(name) != each
            )
            what = next(unlike, "the outputs' layout")
            raise _Refused(f"in the module{inputs}, {what} is not bit for bit as in nvFuser")


def _fault(bits: Bits, found: Profile) -> str | None:
    failure = wrong_values.failure(Checked(Check("not checked"), bits.fault), found)
    return failure.message if failure else None
