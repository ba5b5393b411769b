"""Choosing and ordering what a report shows."""

from dataclasses import replace

from support.results import result, segment, tensor

from fusionlab.analysis import ranking
from fusionlab.results.result import Cut, Finding, Launch

APART = (segment(reads="a"), segment(reads="b"))


def scalar_kernel(size):
    narrow = tensor("T", size, vector_width=1)
    return segment(reads=[narrow], launches=(Launch("generated", vector_width=1),))


def test_findings_are_ranked_by_what_they_could_save_and_a_case_has_each_once():
    results = [
        result(*APART, params={"n": 1}),
        result(*APART, segment(reads="c"), params={"n": 2}),
        result(scalar_kernel(10**9), case="slow"),
    ]
    assert [(each.variant, each.others) for each in ranking.headlines(results)] == [(2, 0), (1, 1)]


def test_a_miss_is_always_shown_in_its_place_among_the_savings():
    others = [result(scalar_kernel(10**9), case=f"slow{n}") for n in range(9)]
    *first, last = ranking.headlines([result(*APART), *others])
    assert [each.finding.kind for each in first] == ["not-vectorized"] * 6
    assert last.finding.is_miss


def test_a_finding_that_saves_more_than_a_miss_is_not_folded_below_it():
    findings = (
        Finding("not-vectorized", (0,), stake_us=7.2, share=0.07),
        Finding("horizontal-miss", (0, 1), stake_us=4.0, share=0.04),
        Finding("view-copy", (1,), stake_us=3.1, share=0.03),
    )
    layer = replace(result(*APART), findings=findings)
    assert [each.finding.stake_us for each in ranking.headlines([layer])] == [7.2, 4.0]
    assert [ranking.is_minor(each, layer) for each in findings] == [False, False, True]


def test_a_failure_is_listed_once_for_its_case():
    results = [result(params={"n": n}, status="error", error="no") for n in range(3)]
    assert ranking.failures(results) == [ranking.ListedFailure(0, "no", others=2)]


def test_a_scripts_fusions_are_ordered_by_the_time_of_all_their_calls():
    results = [result(*APART, case=f"f{calls}", calls=calls) for calls in (1, 9, 3)]
    assert [each.calls for each in ranking.in_report_order(results)] == [9, 3, 1]


def test_a_cut_at_a_view_of_an_input_costs_nothing():
    view, computed = tensor("T1", base="T0"), tensor("T2", 500)
    segments = [segment(reads=[tensor("T0", role="input")]), segment(reads=[view, computed])]
    segments.insert(0, segment("reduction"))
    cuts = (Cut(1, 2, ("T1",), view.bytes), Cut(0, 2, ("T2",), computed.bytes))
    found = ranking.equal_cuts_by_cost(result(*segments, cuts=cuts))
    assert found == [([cuts[1]], 500), ([cuts[0]], 0)]
