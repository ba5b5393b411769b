"""Matrices and charts."""

import re

from support.results import result, sweep_point

from fusionlab.report import markdown
from fusionlab.results.saved import Run


def test_equal_segmentations_are_shown_once():
    report = markdown.render(Run((sweep_point(1), sweep_point(2), sweep_point(3, kernels=2))), "x")[
        "x.full.md"
    ]
    assert re.findall(r"^## (.*)", report, re.M) == ["`demo[n=1]`", "`demo[n=3]`"]
    assert "Cut the same way: demo[n=2]" in report


def charts(*points):
    report = markdown.render(Run(points), "x")["x.md"]
    return re.findall(r"^xychart-beta\n(.*?)```", report, re.M | re.S), report


def test_a_numeric_sweep_has_charts_whose_estimates_are_called_so():
    points = sweep_point(1), sweep_point(2, kernels=2)
    (time, kernels), report = charts(*points, result(params={"n": 3}, status="error", error="no"))
    assert 'x-axis "n" ["1", "2"]\n  y-axis "Estimated time (µs)"' in time
    assert f"line [{points[0].time.us:.2f}, {points[1].time.us:.2f}]" in time
    assert 'y-axis "Kernels"' in kernels
    assert "line [1.00, 2.00]" in kernels
    assert "The table has 1 more." in report


def test_a_long_sweep_is_thinned_and_keeps_its_ends():
    (time,), report = charts(*map(sweep_point, range(1, 101)))
    labels = re.findall(r'"(\d+)"', time)
    assert (len(labels), labels[0], labels[-1]) == (16, "1", "100")
    assert "The table has 84 more." in report


def test_a_name_cannot_end_a_charts_title():
    (time,), _ = charts(*(sweep_point(n, case='a"\n%%{init}') for n in (1, 2)))
    assert time.startswith('  title "a_____init_ by n"\n')


def test_a_sweep_over_words_has_no_chart():
    assert charts(sweep_point("a"), sweep_point("b"))[0] == []


def test_cases_of_one_name_are_told_apart_by_their_files():
    points = [sweep_point(n, kernels=n, file=file) for file in ("a.py", "b.py") for n in (1, 2)]
    report = markdown.render(Run(tuple(points)), "r")["r.md"]
    for file in ("a.py", "b.py"):
        assert f"| `{file}::demo` | 1 kernel" in report
        assert f"- `{file}::demo`, n 1 → 2: 1 kernel → 2" in report


def test_a_cliff_has_the_times_on_both_sides_and_the_chart_keeps_them_apart():
    (time,), report = charts(sweep_point(29999, width=1), sweep_point(30000), sweep_point(50257))
    assert re.search(r"29999 → 30000: vector width 1 → 4 \(~\d+ µs → ~\d+ µs\)", report)
    assert '["29999", "30000", "50257"]' in time
