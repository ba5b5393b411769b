"""The search of `fix`: compiling candidates, and keeping one improvement after another."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from fusionlab.analysis import footprint, wrong_values
from fusionlab.analysis.times import known_us
from fusionlab.client.parallel import parallel_map
from fusionlab.client.targets import Target
from fusionlab.client.worker import JobFailed
from fusionlab.model.allowances import ALLOWANCES, FLAT_INPUTS
from fusionlab.model.answers import RewriteCheck
from fusionlab.model.jobs import CheckRewrite
from fusionlab.model.repair import Attempt
from fusionlab.model.result import HORIZONTAL_MISS, Check, Finding, Result
from fusionlab.runner import values
from fusionlab.runner.listener import Listener
from fusionlab.runner.steps import program_of
from fusionlab.search import judging
from fusionlab.search.goal import Goal
from fusionlab.search.selection import observe_program
from fusionlab.transforms import blocks, rewrites
from fusionlab.transforms.rewrites.candidate import Candidate

_TRIES_PER_TURN, _TRIES_PER_OFFER = 12, 4


@dataclass(frozen=True)
class _Proposal:
    candidate: Candidate
    finding: Finding
    is_merge: bool


@dataclass
class RewriteSearch:
    original: Result
    goal: Goal
    target: Target
    listener: Listener
    max_tries: int
    deadline: float  # by time.monotonic
    attempts: list[Attempt] = field(default_factory=list)
    offers: dict[str, Attempt] = field(default_factory=dict)  # by the allowance that each needs
    _failed_turns: int = 0

    @property
    def best(self) -> Result:
        kept = [attempt.result for attempt in self.attempts if attempt.rejection is None]
        return kept[-1] if kept else self.original

    @property
    def reached_limit(self) -> bool:
        return len(self.attempts) >= self.max_tries or time.monotonic() >= self.deadline

    def run(self) -> None:
        """Search with what is allowed, and find what the rest would gain.

        The offers come first too, as a search that finds nothing may take all the time.
        """
        self._find_offers()
        self._search()
        if self.best is not self.original:
            us = known_us(self.best)
            self.offers = {name: o for name, o in self.offers.items() if known_us(o.result) < us}
            self._find_offers()

    def _search(self) -> None:
        """Repair one finding after another, each in the program that the last one left.

        The findings take turns, so that one that cannot be repaired does not use up the tries.
        """
        queues = self._queues()
        while queues and not self.reached_limit:
            proposals = queues.popleft()
            tries = min(_TRIES_PER_TURN, self.max_tries - len(self.attempts))
            if batch := list(islice(proposals, tries)):
                queues.append(proposals)
                if self._keep_best(batch):
                    queues = self._queues()
                    continue
            self._failed_turns += 1

    def _queues(self) -> deque[Iterator[_Proposal]]:
        """Return the proposals for each finding, starting with the first that has had no turn.

        Flat buffers come first and alone: for many tensors, the other merges compile slowly.
        """
        findings, seen = self.goal.findings(self.best), set[str]()
        allowed = [*(each for each in self.goal.allowed if each != FLAT_INPUTS), None]
        queues = deque(self._proposals([each], allowed, seen) for each in findings)
        queues.rotate(-self._failed_turns)
        if FLAT_INPUTS in self.goal.allowed:
            queues.appendleft(self._proposals(findings, [FLAT_INPUTS], seen))
        return queues

    def _proposals(
        self, findings: Sequence[Finding], allowances: Sequence[str | None], seen: set[str]
    ) -> Iterator[_Proposal]:
        program = program_of(self.best)
        for finding in findings:
            segments = [self.best.segments[index] for index in finding.segments]
            for allowance in allowances:
                repairs = rewrites.repairs(program, finding.kind, segments, allowance)
                proposals = (_Proposal(each, finding, is_merge=False) for each in repairs)
                merges = rewrites.merges(program, segments, allowance)
                is_miss = finding.kind == HORIZONTAL_MISS
                merging = (_Proposal(each, finding, True) for each in (merges if is_miss else ()))
                for proposal in chain(proposals, merging):
                    if (key := repr((finding.kind, proposal.candidate.program))) not in seen:
                        seen.add(key)
                        yield proposal

    def _find_offers(self) -> None:
        """Compile a few of the rewrites that are not allowed, and note the best of each kind."""
        findings = self.goal.findings(self.best)
        for allowance in ALLOWANCES:
            if allowance not in self.goal.allowed:
                batch = islice(self._proposals(findings, [allowance], set()), _TRIES_PER_OFFER)
                if useful := [each for each in self._ranked(list(batch)) if not each.rejection]:
                    known = [useful[0], self.offers.get(allowance, useful[0])]
                    self.offers[allowance] = min(known, key=lambda each: known_us(each.result))

    def _keep_best(self, proposals: list[_Proposal]) -> bool:
        """Try these, keep the best whose values are right, and tell if there is one."""
        ranked, before, has_winner = self._ranked(proposals), self.best, False
        for attempt in ranked:
            rejection, check = attempt.rejection, None
            if rejection is None and has_winner:
                rejection = "another did as well or better"
            elif rejection is None:
                check = self._check_values(before, attempt)
                has_winner = check.check.outcome != "differs"
                rejection = None if has_winner else check.check.detail
            self.attempts.append(replace(attempt, rejection=rejection, check=check))
        return has_winner

    def _ranked(self, proposals: list[_Proposal]) -> list[Attempt]:
        attempts = filter(None, parallel_map(self._try, proposals))
        kind = proposals[0].finding.kind if proposals else HORIZONTAL_MISS
        return sorted(attempts, key=lambda each: judging.cost(each.result, self.original, kind))

    def _try(self, proposal: _Proposal) -> Attempt | None:
        """Compile a candidate and compare it with the best so far, if any time is left."""
        candidate, seconds_left = proposal.candidate, self.deadline - time.monotonic()
        if seconds_left <= 0:
            return None
        self.listener.status(candidate.title)
        target = self.target.with_timeout_at_most(seconds_left)
        result = observe_program(candidate.program, self.original, target)
        judge = judging.why_no_merge if proposal.is_merge else judging.why_no_repair
        rejection = judge(self.best, result, proposal.finding, candidate)
        if result.status == "timeout" and seconds_left < self.target.timeout:
            rejection = "--budget ran out while it was compiled"
        details = (candidate.lines, candidate.narrows_to, candidate.packing)
        return Attempt(candidate.title, result, rejection, *details)

    def _check_values(self, before: Result, attempt: Attempt) -> RewriteCheck:
        """Compare the references of both versions, and then the new kernels where they can run."""
        if self.original.check:  # its inputs could not be had
            return RewriteCheck(self.original.check)
        old, new = program_of(before), program_of(attempt.result)
        needed = footprint.rewrite_check_bytes(blocks.if_large(old), blocks.if_large(new))
        checked = RewriteCheck(Check("not checked", "its tensors are too large for the CPU"))
        if needed <= self.target.memory.total:
            job = CheckRewrite(old, new, attempt.packing, narrows=bool(attempt.narrows_to))
            try:
                checked = self.target.run(job, memory_bytes=needed)
            except JobFailed as error:
                checked = RewriteCheck(Check("not checked", error.short_reason))
        if checked.check.outcome == "differs" or not self.target.abilities.computes_values:
            return checked
        of_kernels = values.check(new, self.target, gpu_bytes=attempt.result.peak_bytes)
        if failure := wrong_values.failure(of_kernels, attempt.result):
            return RewriteCheck(Check("differs", failure.message))
        return replace(checked, of_kernels=of_kernels.check)
