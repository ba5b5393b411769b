"""`bisect`: finding the two builds of nvFuser between which something comes or goes."""

import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

from fusionlab.analysis.diff import Pair
from fusionlab.errors import UsageError
from fusionlab.formatting import join_with_and, pluralize
from fusionlab.ir.schedule import NOT_APPLIED
from fusionlab.listener import Listener
from fusionlab.options import Request
from fusionlab.plans import NvFuser
from fusionlab.report import diff, markup
from fusionlab.results.answers import Failure
from fusionlab.results.result import Result
from fusionlab.runner.discovery import Discovery
from fusionlab.runner.selection import Selection
from fusionlab.search import repeating
from fusionlab.search.predicates import Predicate, error_signature
from fusionlab.search.repeating import Tally
from fusionlab.search.selection import NoSingleVariant, one_fusion, shown
from fusionlab.sources.files import Source
from fusionlab.targets import builds, devices, install, recipes
from fusionlab.targets.builds import Build
from fusionlab.targets.install import Installer
from fusionlab.targets.resources import parallel_map
from fusionlab.targets.target import Target, open_targets

_WRONG_VALUES, _UNCHECKED = "wrong values", "its values were not checked"
_MAX_REASON_LENGTH = 300
_NO_RUNS = Tally(0, 0)


@dataclass(frozen=True)
class Outcome:
    """What one build does. Its state is empty if no run showed what is to be kept."""

    build: Build
    commit: str | None = None
    state: str = ""  # what is kept, or an error's signature
    tally: Tally = _NO_RUNS
    result: Result | None = None  # of a run that has that state
    skipped: str | None = None  # why the build tells nothing

    @property
    def is_of_values(self) -> bool:
        return bool(self.state and self.result and self.result.check)

    @property
    def is_checked(self) -> bool:
        """Whether it fails, or is known to give the right values."""
        check = self.result and self.result.check
        return bool(self.state or (check and check.outcome == "equal"))


@dataclass(frozen=True)
class Bisection:
    """The two neighbours. If the first and the last build do not differ, it has those."""

    before: Outcome
    after: Outcome
    skipped: tuple[Outcome, ...] = ()  # between the two, or else anywhere if they do not differ

    @property
    def has_change(self) -> bool:
        return self.before.state != self.after.state


Observe = Callable[[Build, int], Outcome]  # runs the variant so many times on a build


def bisect(
    sources: Sequence[Source],
    request: Request,
    listener: Listener,
    predicate: Predicate,
    days: tuple[date, date],
) -> Bisection:
    if len(request.gpu) > 1:
        raise UsageError("bisect works on one GPU")
    candidates = _builds_between(request, *days)
    listener.say(_downloads(candidates))
    installer = Installer(listener)
    gpus = devices.find(request.gpu) or devices.resolve([], devices.probe_driver(sys.executable))

    def observe(build: Build, runs: int) -> Outcome:
        installer.install(build.recipe, slim=devices.are_virtual(gpus))
        listener.progress(f"nvFuser {build.version}", pluralize(runs, "run"))
        with builds.installed(build, installer) as (python, commit):
            own = replace(request, python=python, toolchain=())
            outcome = replace(
                _outcome(build, sources, own, listener, predicate, runs), commit=commit
            )
        listener.say(f"{build.version}: {describe(outcome, predicate)}")
        return outcome

    return narrow(candidates, observe)


def narrow(candidates: Sequence[Build], observe: Observe) -> Bisection:
    """Bisect. Once a build shows it on some runs only, start again with enough runs for that."""
    search = _Search(observe)
    while True:
        runs, found = search.runs, search.neighbours(list(candidates))
        if search.runs == runs:
            first, last = map(candidates.index, (found.before.build, found.after.build))
            others = [*candidates[:first], *candidates[last + 1 :]]
            skipped = candidates[first + 1 : last] if found.has_change else others
            return replace(found, skipped=tuple(map(search.outcome, skipped)))


@dataclass
class _Search:
    observe: Observe
    runs: int = repeating.RUNS
    _seen: dict[Build, Outcome] = field(default_factory=dict)

    def neighbours(self, left: list[Build]) -> Bisection:
        before, after = self._ends(left)
        wanted = after.state or before.state  # of two errors, the later is looked for
        while before.state != after.state and len(left) > 2:
            middle = len(left) // 2
            outcome = self.outcome(left[middle])
            if _tells_nothing(outcome, before, after):
                del left[middle]
            elif (outcome.state == wanted) == (before.state == wanted):
                left, before = left[middle:], outcome
            else:
                left, after = left[: middle + 1], outcome
        return Bisection(before, after)

    def _ends(self, left: list[Build]) -> tuple[Outcome, Outcome]:
        """Drop the builds at both ends that tell nothing, and return the outcomes at the ends."""
        why = ""
        while len(left) > 1:
            ends = self.outcome(left[0]), self.outcome(left[-1])
            useless = [each for each in ends if _tells_nothing(each, *ends)]
            if not useless:
                return ends
            left.remove(useless[0].build)
            why = f"{useless[0].build.version}: {useless[0].skipped or _UNCHECKED}"
        raise UsageError(f"fewer than two of these builds can be compared. {why}")

    def outcome(self, build: Build) -> Outcome:
        known = self._seen.get(build)
        if known is None or not (known.state or known.skipped or known.tally.runs >= self.runs):
            known = self._seen[build] = self.observe(build, self.runs)
            self.runs = max(self.runs, known.tally.runs_to_rule_out)
        return known


def _tells_nothing(outcome: Outcome, *ends: Outcome) -> bool:
    """Whether a build does not run, fails in a third way, or has not checked values that matter."""
    if outcome.skipped or outcome.state not in ["", *(each.state for each in ends)]:
        return True
    return not outcome.is_checked and any(each.is_of_values for each in ends)


def _outcome(
    build: Build,
    sources: Sequence[Source],
    request: Request,
    listener: Listener,
    predicate: Predicate,
    runs: int,
) -> Outcome:
    keeps_error = predicate.name == "error"
    try:
        with open_targets(request, listener) as targets:
            run = partial(_run, sources, request, targets, keeps_error)
            results = parallel_map(lambda _: run(), range(runs))
    except NoSingleVariant:
        raise
    except UsageError as error:
        return Outcome(build, skipped=_short(str(error)))
    if any(note.startswith(NOT_APPLIED) for note in results[0].notes):
        return Outcome(build, skipped="it cannot apply the hand schedule")
    told = [r for r in results if r.status == "ok" or (keeps_error and predicate.holds_for(r))]
    if not told:
        return Outcome(build, skipped=f"it fails: {_short(results[0].error or '')}")
    states = [_state(each, predicate) for each in told]
    state, seen = next(iter(Counter(filter(None, states)).most_common(1)), ("", 0))
    return Outcome(build, None, state, Tally(seen, len(told)), told[states.index(state)])


def _run(
    sources: Sequence[Source], request: Request, targets: Sequence[Target], keeps_error: bool
) -> Result:
    """Run the variant from its source. Where errors count, so does a failure of its script."""
    discovery = Discovery(sources, targets, [NvFuser()], Selection.of(request))
    result = one_fusion(discovery).probed(keeps_error)
    causes = [
        f"failed: {s.end.stop.message}" for s in discovery.scripts if s.end.stop and s.end.failed
    ]
    causes += [each.cause for script in discovery.scripts for each in script.failures()]
    if causes and keeps_error and not result.error:
        result = Failure("error", f"the script {causes[0]}").added_to(replace(result, check=None))
    return shown(result)


def _state(result: Result, predicate: Predicate) -> str:
    if not predicate.holds_for(result):
        return ""
    if result.check and result.check.outcome == "differs":
        return _WRONG_VALUES
    # An assertion's line moves from build to build.
    return re.sub(r"\d+", "", error_signature(result.error)) if result.error else predicate.name


def describe(outcome: Outcome, predicate: Predicate) -> str:
    """Say what a build did, such as "failed 2 times in 5: …"."""
    result = outcome.result
    if result is None:
        return f"skipped, as {outcome.skipped}"
    if result.error:
        return f"failed {outcome.tally}: {_short(result.error)}"
    if outcome.state:
        return f"had {predicate.describe(result)} {outcome.tally}"
    runs = pluralize(outcome.tally.runs, "run")
    return f"in {runs}, {markup.plain(predicate.why_not(result)).rstrip('.')}"


def write_up(found: Bisection, predicate: Predicate) -> str:
    """Return the answer as markdown, with the two results compared."""
    before, after = found.before, found.after
    old, new = before.build.version, after.build.version
    verdict = f"It changes between nvFuser {old} and {new}."
    if not found.has_change:
        verdict = f"No change: nvFuser {old} and {new} do the same. No build between them was run."
        if predicate.name == "error" and not (before.is_checked and after.is_checked):
            verdict = f"Neither nvFuser {old} nor {new} fails, but wrong values are not ruled out."
    sides = "\n".join(
        f"- {each.build.version}, commit {each.commit or 'unknown'}: "
        f"{markup.prose(describe(each, predicate))}"
        for each in (before, after)
    )
    paragraphs = [f"**{verdict}**", sides]
    if found.skipped:
        paragraphs.append("These builds were skipped, so the change may be in one of them:")
        why = (markup.text(each.skipped or describe(each, predicate)) for each in found.skipped)
        paragraphs.append(
            "\n".join(f"- {o.build.version}: {w}" for o, w in zip(found.skipped, why, strict=True))
        )
    if before.state and after.state and found.has_change:
        paragraphs.append("The earlier build's error may hide the later one's.")
    if not (found.has_change and before.result and after.result):
        return "\n\n".join(paragraphs)
    if before.commit and after.commit:
        paragraphs.append(f"In nvFuser's repository: `git log {before.commit}..{after.commit}`")
    if before.build.recipe != after.build.recipe:
        paragraphs.append(
            "The two are of different series. Their torch differs too, which may be the cause, "
            "and a series that is in no toolchain may have builds between them."
        )
    compared = diff.render([Pair(before.result, after.result)], (), (old, new))
    return "\n\n".join([*paragraphs, compared.rstrip()])


def _short(message: str) -> str:
    return markup.plain(message)[:_MAX_REASON_LENGTH]


def _builds_between(request: Request, first: date, last: date) -> list[Build]:
    """Return the builds of these days, in the series of the named toolchains or else of all."""
    if first > last:
        raise UsageError(f"--from {first} is after --to {last}")
    named = list(map(recipes.find, request.toolchain))
    if lacking := [each.name for each in named if not builds.has_own_builds(each)]:
        raise UsageError(f"{lacking[0]} cannot be bisected, as its torch loads its own nvFuser")
    usable = [
        r for r in recipes.load().values() if builds.has_own_builds(r) and not r.torch_backend
    ]
    by_series = {builds.series_of(each): each for each in named or usable}
    found = [build for each in parallel_map(builds.published, by_series.values()) for build in each]
    by_day = {each.day: each for each in found}  # of two series, the later in the table
    if len(within := [by_day[day] for day in sorted(by_day) if first <= day <= last]) < 2:
        raise UsageError(
            f"{pluralize(len(within), 'build')} from {first} to {last} can be installed, and it "
            f"takes two. There are builds of {', '.join(map(str, sorted(by_day))) or 'no day'}"
        )
    return within


def _downloads(candidates: Sequence[Build]) -> str:
    tried = min(len(candidates), 2 + math.ceil(math.log2(len(candidates) - 1)))
    text = (
        f"There are {len(candidates)} builds from {candidates[0].day} to {candidates[-1].day}. "
        f"About {tried} will be downloaded, and more if some must be skipped. Each has up to "
        f"{builds.MOST_MB} MB, and none is kept."
    )
    needed = dict.fromkeys(each.recipe for each in candidates)
    if missing := [each.name for each in needed if not recipes.is_installed(each)]:
        text += (
            f"\nTheir torch may need these toolchains, which are kept: {join_with_and(missing)}. "
            f"Each is a download of {install.SLIM_DOWNLOAD_GB} GB, or {install.DOWNLOAD_GB} GB "
            "for a real GPU."
        )
    return text
