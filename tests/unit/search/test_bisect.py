"""The search over builds, on outcomes as plain data."""

import random

import pytest
from support.results import result

from fusionlab.errors import UsageError
from fusionlab.results.result import Check
from fusionlab.search import predicates
from fusionlab.search.bisect import Outcome, describe, narrow, write_up
from fusionlab.search.repeating import Tally
from fusionlab.targets import builds, recipes
from fusionlab.targets.builds import Build

RECIPE = recipes.find(recipes.DEFAULT)
RESULTS = {
    "w": result(status="error", error="wrong", check=Check("differs")),
    "e": result(check=Check("equal")),
    "u": result(check=Check("not checked")),
}


def bisected(history):
    """A letter is an error or one of RESULTS, and "-" is a build that does not load.

    "." passes, and a digit is how many runs it takes to fail with the error "a".
    """
    candidates = [Build(RECIPE, f"0.2.dev202501{day + 1:02}") for day in range(len(history))]
    asked = []

    def observe(build, runs):
        asked.append(build)
        kind = history[candidates.index(build)]
        if kind == "-":
            return Outcome(build, skipped="it does not load")
        seen = runs // int(kind) if kind.isdigit() else runs * (kind not in ".eu")
        state = ("a" if kind.isdigit() else kind) if seen else ""
        return Outcome(build, None, state, Tally(seen, runs), RESULTS.get(kind))

    found = narrow(candidates, observe)
    return [candidates.index(each.build) for each in (found.before, found.after)], found, asked


@pytest.mark.parametrize("seed", range(30))
def test_the_neighbours_are_the_nearest_builds_that_load(seed):
    draw = random.Random(seed)
    old, new = draw.sample(".ab", 2)
    sides = ["".join(draw.sample(f"{each * 9}----", draw.randint(5, 13))) for each in (old, new)]
    history = "".join(sides)
    positions, found, asked = bisected(history)
    assert positions == [history.rindex(old), history.index(new)]
    assert len(found.skipped) == positions[1] - positions[0] - 1
    assert len(asked) <= 7 + history.count("-")


def test_a_build_with_a_third_error_or_with_unchecked_values_tells_nothing():
    assert bisected("..baa")[0] == [1, 3]
    assert bisected("ueeuww")[0] == [2, 4]


def test_of_two_errors_the_later_is_looked_for_and_a_build_that_passes_lacks_it():
    positions, found, asked = bisected("a........bbb")
    assert (positions, found.skipped) == ([8, 9], ())
    assert len(asked) <= 6


def test_no_change_names_the_builds_that_were_skipped_and_the_values_that_were_not_checked():
    text = write_up(bisected("--ue")[1], predicates.parse("error"))
    assert "wrong values are not ruled out" in text
    assert text.count(": it does not load") == 2


def test_a_failure_on_some_runs_gets_enough_runs_on_the_builds_that_seemed_to_pass():
    positions, found, _ = bisected("..8884")
    assert positions == [1, 2]
    assert found.before.tally.runs >= 21


def test_equal_ends_are_no_change_and_too_few_builds_are_an_error():
    assert not bisected("a..a")[1].has_change
    with pytest.raises(UsageError, match="it does not load"):
        bisected("-a-")


def test_a_failure_is_told_with_its_count():
    outcome = Outcome(Build(RECIPE, "1"), "abc", "x", Tally(2, 5), RESULTS["w"])
    assert describe(outcome, predicates.parse("error")) == "failed 2 times in 5: wrong"


def test_only_versions_with_a_wheel_for_the_python_are_builds():
    log = """
    Found link nvfuser_x-0.2.27.dev20250428-cp310-cp310-manylinux_2_28_x86_64.whl
    Skipping link nvfuser_x-0.2.27.dev20250501-cp312-cp312-manylinux_2_28_x86_64.whl
    Skipping link nvfuser_x-0.2.27.dev20250502-cp310-cp310-manylinux_2_28_aarch64.whl
    Found link nvfuser_x-0.2.27.dev20250503.tar.gz
    """
    assert builds.versions_in(log, "3.10") == {"0.2.27.dev20250428"}
