"""Cliffs between neighbours in a sweep."""

from dataclasses import replace

from support.results import measured, result, segment, sweep_point, tensor

from fusionlab.analysis import sweeps
from fusionlab.results.result import Launch


def cliffs(*results):
    (sweep,) = sweeps.sweeps(results)
    return [(c.before.params["n"], c.after.params["n"], *c.changes) for c in sweeps.cliffs(sweep)]


def test_neighbours_are_those_next_in_value():
    assert cliffs(sweep_point(30, width=1), sweep_point(10), sweep_point(20)) == [
        (20, 30, "vector width 4 → 1")
    ]


def test_a_small_change_is_no_cliff():
    assert cliffs(sweep_point(1), sweep_point(2, width=2)) == []


def test_a_cliff_says_what_changed():
    assert cliffs(sweep_point(1), sweep_point(2, kernels=2, scheduler="reduction")) == [
        (1, 2, "1 kernel → 2", "pointwise → 2 × reduction")
    ]


def test_time_per_byte_is_a_cliff():
    quick = sweep_point(1)
    slow = replace(sweep_point(2), time=replace(quick.time, us=3 * quick.time.us))
    assert cliffs(quick, slow) == [(1, 2, "~3.1× the time per byte")]


def test_a_measured_time_that_is_all_launches_has_no_time_per_byte():
    points = [replace(sweep_point(n, kernels=20), time=measured(us)) for n, us in ((1, 9), (2, 90))]
    assert cliffs(*points) == []


def test_a_cliff_in_a_kernel_that_is_not_the_largest():
    def beside_a_large_one(n, width, size):
        launch = Launch("generated", vector_width=width)
        small = segment(reads=[tensor("T", size)], launches=(launch,))
        return result(*sweep_point(n).segments, small, params={"n": n})

    large_enough = [beside_a_large_one(n, width, 3 * 10**7) for n, width in ((1, 1), (2, 4))]
    assert cliffs(*large_enough) == [(1, 2, "vector width 1 → 4")]
    assert cliffs(beside_a_large_one(1, 1, 1000), beside_a_large_one(2, 4, 1000)) == []


def test_a_fusion_that_a_script_runs_only_under_its_hand_schedule_is_a_case_of_its_own():
    first, never_run = result(segment(), calls=1), result(segment(), params={"call": 2}, calls=0)
    assert sweeps.sweeps([first, never_run]) == []
