"""Matrices, cliffs and plots."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support import result, run_cases, segment, tensor

from fusionlab.analysis import sweeps
from fusionlab.model.result import Launch
from fusionlab.model.saved import Run
from fusionlab.report import markdown

SOFTMAX = """
@case(shape=[(8192, 30522), (13, 30522), (8192, 50257), (8192, 128256)])
def softmax(fd, shape):
    x = cuda(*shape)
    t = fd.from_pytorch(x)
    exp = fd.ops.exp(fd.ops.sub(t, fd.ops.max(t, [1], keepdim=True)))
    fd.add_output(fd.ops.div(exp, fd.ops.sum(exp, [1], keepdim=True)))
    return [x]
"""


@pytest.mark.compiler
def test_a_softmax_is_cut_by_its_shape_and_its_gpu(tmp_path):
    ran = run_cases(tmp_path, SOFTMAX, gpu="h100,a100,rtx4090")
    segments = [len(each["segments"]) or each["status"] for each in ran.results]
    assert segments == [*(1, 1, 1), *(3, 1, 3), *("error", 3, 3), *(1, 3, 3)]
    assert "Vectorized accesses" in ran.results[6]["error"]
    first = ran.report.partition("\n## ")[0]
    assert "| Case | h100 | a100 | rtx4090 |" in first
    assert re.search(r"\| `softmax\[shape=\(8192, 50257\)\]` \| \*\*error\*\* \| 3 kernels", first)
    assert "gpu h100 → a100 (at `shape=(8192, 50257)`): status error → ok" in first
    assert "gpu h100 → a100 (at `shape=(8192, 128256)`): 1 kernel → 3" in first


def point(n, width=4, kernels=1, scheduler="pointwise", **fields):
    launch = Launch("generated", vector_width=width)
    parts = [
        segment(scheduler, [tensor(f"T{i}", 10**8 // kernels)], launches=(launch,))
        for i in range(kernels)
    ]
    return result(*parts, params={"n": n}, **fields)


def cliffs(*results):
    (sweep,) = sweeps.sweeps(results)
    return [(c.before.params["n"], c.after.params["n"], *c.changes) for c in sweeps.cliffs(sweep)]


def test_neighbours_are_those_next_in_value():
    assert cliffs(point(30, width=1), point(10), point(20)) == [(20, 30, "vector width 4 → 1")]


def test_a_small_change_is_no_cliff():
    assert cliffs(point(1), point(2, width=2)) == []


def test_a_cliff_says_what_changed():
    assert cliffs(point(1), point(2, kernels=2, scheduler="reduction")) == [
        (1, 2, "1 kernel → 2", "pointwise → 2 × reduction")
    ]


def test_time_per_byte_is_a_cliff():
    quick = point(1)
    slow = replace(point(2), time=replace(quick.time, us=3 * quick.time.us))
    assert cliffs(quick, slow) == [(1, 2, "3.1× the estimated time per byte")]


def test_equal_segmentations_are_shown_once():
    report = markdown.render(Run((point(1), point(2), point(3, kernels=2))), "x")["x.md"]
    assert re.findall(r"^## (.*)", report, re.M) == ["`demo[n=1]`", "`demo[n=3]`"]
    assert "Cut the same way: demo[n=2]" in report


def test_a_numeric_sweep_is_plotted_and_its_estimates_are_called_so():
    failed = result(params={"n": 3}, status="error", error="no")
    files = markdown.render(Run((point(1), point(2, kernels=2), failed)), "x")
    assert "(x.demo_by_n.svg)" in files["x.md"]
    plot = ElementTree.fromstring(files["x.demo_by_n.svg"])
    assert {"Estimated time (µs)", "Kernels", "×"} <= {each.text for each in plot}
    _, kernels = (each.get("points") for each in plot.iterfind("{*}polyline"))
    (left, low), (right, high) = (map(float, each.split(",")) for each in kernels.split())
    assert left < right
    assert high < low


def test_a_sweep_over_words_has_no_plot():
    assert list(markdown.render(Run((point("a"), point("b"))), "x")) == ["x.md"]


def test_cases_of_one_name_are_told_apart_by_their_files():
    points = [point(n, kernels=n, file=file) for file in ("a.py", "b.py") for n in (1, 2)]
    report = markdown.render(Run(tuple(points)), "r")["r.md"]
    for file in ("a.py", "b.py"):
        assert f"| `{file}::demo` | 1 kernel" in report
        assert f"- `{file}::demo`, n 1 → 2: 1 kernel → 2" in report


def test_a_cliff_in_a_kernel_that_is_not_the_largest():
    def beside_a_large_one(n, width, size):
        launch = Launch("generated", vector_width=width)
        small = segment(reads=[tensor("T", size)], launches=(launch,))
        return result(*point(n).segments, small, params={"n": n})

    large_enough = [beside_a_large_one(n, width, 3 * 10**7) for n, width in ((1, 1), (2, 4))]
    assert cliffs(*large_enough) == [(1, 2, "vector width 1 → 4")]
    assert cliffs(beside_a_large_one(1, 1, 1000), beside_a_large_one(2, 4, 1000)) == []
