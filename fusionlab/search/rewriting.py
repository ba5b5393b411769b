"""The goal and the search of `fix`: compiling candidates, and keeping each improvement."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from fusionlab.analysis.findings import ABOUT_TIME, misses
from fusionlab.analysis.times import known_us
from fusionlab.errors import UsageError, unknown_name
from fusionlab.jobs import JobFailed, TimeCalls
from fusionlab.listener import Listener
from fusionlab.options import hyphenated
from fusionlab.plans import NvFuser
from fusionlab.results.repair import (
    ALLOWANCES,
    CONTRACT_CHANGES,
    FLAT_INPUTS,
    HOST_TIME,
    Attempt,
    Candidate,
)
from fusionlab.results.result import HORIZONTAL_MISS, Finding, Profile, program_of
from fusionlab.search import checking, judging
from fusionlab.search.selection import cost_of
from fusionlab.targets.resources import parallel_map
from fusionlab.targets.target import Target
from fusionlab.transforms import rewrites

_TRIES_PER_TURN, _TRIES_PER_OFFER = 12, 4
_LEAST_OFFERED_GAIN = 0.05  # of the time, over a rewrite that was kept
ANY = "any"


@dataclass(frozen=True)
class Goal:
    kind: str = HORIZONTAL_MISS  # of finding, or ANY
    allowed: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        if self.kind == HORIZONTAL_MISS:
            return "horizontal miss"
        return "finding" if self.kind == ANY else f"{self.kind} finding"

    def findings(self, profile: Profile) -> list[Finding]:
        """Return the findings to work on, the costliest first."""
        return [each for each in profile.findings if self.kind in (ANY, each.kind)]


def parse_goal(kind: str, allowed: Sequence[str]) -> Goal:
    """Return the goal that `--for` and `--allow` name."""
    if hyphenated(kind) not in (ANY, *ABOUT_TIME):
        raise UsageError(unknown_name("--for", kind, [ANY, *ABOUT_TIME]))
    for name in allowed:
        if hyphenated(name) not in ALLOWANCES:
            raise UsageError(unknown_name("--allow", name, ALLOWANCES))
    return Goal(hyphenated(kind), tuple(dict.fromkeys(map(hyphenated, allowed))))


@dataclass(frozen=True)
class _Proposal:
    candidate: Candidate
    finding: Finding
    is_merge: bool


@dataclass
class RewriteSearch:
    original: Profile
    goal: Goal
    target: Target
    listener: Listener
    max_tries: int
    deadline: float  # by time.monotonic
    attempts: list[Attempt] = field(default_factory=list)
    offers: dict[str, Attempt] = field(default_factory=dict)  # by the allowances that each needs
    # Each of these comes after the profile that it rewrites.
    _unchecked_offers: dict[str, tuple[Profile, Attempt]] = field(default_factory=dict)
    _failed_turns: int = 0

    @property
    def best(self) -> Profile:
        kept = [attempt.profile for attempt in self.attempts if attempt.rejection is None]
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
            self._find_offers()
        self._check_offers()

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
        changes = (each for each in self.goal.allowed if each in CONTRACT_CHANGES)
        allowed = [*(each for each in changes if each != FLAT_INPUTS), None]
        queues = deque(self._proposals([each], allowed, seen) for each in findings)
        queues.rotate(-self._failed_turns)
        if FLAT_INPUTS in self.goal.allowed:
            queues.appendleft(self._proposals(findings, [FLAT_INPUTS], seen))
        return queues

    def _proposals(
        self, findings: Sequence[Finding], allowances: Sequence[str | None], seen: set[str]
    ) -> Iterator[_Proposal]:
        program = program_of(self.best)
        for finding in (part for each in findings for part in misses.rewritable(each, self.best)):
            segments = [self.best.segments[index] for index in finding.segments]
            for allowance in allowances:
                repairs = rewrites.repairs(program, finding.kind, segments, allowance)
                proposals = (_Proposal(each, finding, is_merge=False) for each in repairs)
                merges = rewrites.merges(program, segments, allowance) if finding.is_miss else ()
                merging = (_Proposal(each, finding, is_merge=True) for each in merges)
                for proposal in chain(proposals, merging):
                    if (key := repr((finding.kind, proposal.candidate.program))) not in seen:
                        seen.add(key)
                        yield proposal

    def _find_offers(self) -> None:
        """Compile a few of the rewrites that are not allowed, and note the best of each kind."""
        findings = self.goal.findings(self.best)
        for allowance in CONTRACT_CHANGES:
            if allowance not in self.goal.allowed:
                batch = islice(self._proposals(findings, [allowance], set()), _TRIES_PER_OFFER)
                if useful := [each for each in self._ranked(list(batch)) if not each.rejection]:
                    self._offer(allowance, useful[0])

    def _offer(self, allowance: str, attempt: Attempt) -> None:
        known = self._unchecked_offers.get(allowance)
        if not known or known_us(attempt.profile) < known_us(known[1].profile):
            self._unchecked_offers[allowance] = self.best, attempt

    def _check_offers(self) -> None:
        """Keep the offers that still gain something, and that would be written if allowed."""
        for allowance, (base, offer) in self._unchecked_offers.items():
            saves_launch = len(offer.profile.launches) < len(self.best.launches)
            share = 1 if saves_launch or self.best is self.original else 1 - _LEAST_OFFERED_GAIN
            if known_us(offer.profile) > share * known_us(self.best):
                continue
            checked = self._with_values(base, replace(offer, rejection=None))
            if not (checked.rejection or checked.host_us):
                checked = self._with_host_time(base, checked)
            if not checked.rejection:
                needs = [allowance, HOST_TIME] if self._is_too_slow(checked) else [allowance]
                self.offers[",".join(dict.fromkeys(needs))] = checked

    def _keep_best(self, proposals: list[_Proposal]) -> bool:
        """Try these, keep the best that is right and no slower, and tell if there is one."""
        before, has_run = self.best, False
        for attempt in self._ranked(proposals):
            if attempt.rejection:
                judged = attempt
            elif self.best is not before:
                judged = replace(attempt, rejection="another did as well or better")
            elif has_run and time.monotonic() >= self.deadline:
                judged = replace(attempt, rejection="--budget ran out before it was run")
            else:
                judged, has_run = self._run(before, attempt), True
            self.attempts.append(judged)
        return self.best is not before

    def _run(self, before: Profile, attempt: Attempt) -> Attempt:
        """Time and check a rewrite that looks better, and reject it unless it is."""
        self.listener.status(f"checking: {attempt.candidate.title}")
        attempt = self._with_host_time(before, attempt)
        if self._is_too_slow(attempt):
            self._offer(HOST_TIME, attempt)
            return replace(attempt, rejection=f"slower: {attempt.slower_call}")
        return attempt if attempt.rejection else self._with_values(before, attempt)

    def _is_too_slow(self, attempt: Attempt) -> bool:
        return bool(attempt.slower_call) and HOST_TIME not in self.goal.allowed

    def _with_host_time(self, before: Profile, attempt: Attempt) -> Attempt:
        """Time its calls in turns with the user's program too, so that margins do not add up."""
        earlier = [self.original] if before is self.original else [self.original, before]
        job = TimeCalls(
            tuple((program_of(each), NvFuser()) for each in (*earlier, attempt.profile))
        )
        try:
            *earlier_us, us = self.target.run(job)
        except JobFailed as error:
            return replace(
                attempt, rejection=f"it could not be timed: {error.failure.short_reason}"
            )
        slower = (
            judging.why_call_is_slower(each, attempt.profile, its_us, us)
            for each, its_us in zip(earlier, earlier_us, strict=True)
        )
        slower_call = next(filter(None, slower), None)
        return replace(attempt, host_us=(earlier_us[0], us), slower_call=slower_call)

    def _with_values(self, before: Profile, attempt: Attempt) -> Attempt:
        checked = checking.check(before, attempt, self.target)
        rejections = {
            "differs": checked.check.detail,
            "not checked": f"its values could not be checked, as {checked.check.detail}",
        }
        return replace(attempt, check=checked, rejection=rejections.get(checked.check.outcome))

    def _ranked(self, proposals: list[_Proposal]) -> list[Attempt]:
        attempts = filter(None, parallel_map(self._try, proposals))
        kind = proposals[0].finding.kind if proposals else HORIZONTAL_MISS
        return sorted(attempts, key=lambda each: judging.cost(each.profile, self.original, kind))

    def _try(self, proposal: _Proposal) -> Attempt | None:
        """Compile a candidate and compare it with the best so far, if any time is left."""
        candidate, seconds_left = proposal.candidate, self.deadline - time.monotonic()
        if seconds_left <= 0:
            return None
        self.listener.status(candidate.title)
        target = self.target.with_timeout_at_most(seconds_left)
        after = cost_of(candidate.program, target)
        judge = judging.why_no_merge if proposal.is_merge else judging.why_no_repair
        rejection = judge(self.best, after, proposal.finding, candidate)
        rejection = rejection or judging.why_slower(self.original, after)  # tolerances may add up
        if after.status == "timeout" and seconds_left < self.target.timeout:
            rejection = "--budget ran out while it was compiled"
        return Attempt(candidate, after, rejection)
