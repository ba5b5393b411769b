"""The markdown report."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.results import result, segment

from fusionlab.report import markdown, markup, phrases
from fusionlab.report.pages import COMMENT_LIMIT
from fusionlab.report.sections import graph
from fusionlab.results.result import OVERFLOW, Cut, Finding, Reason, SegmentOp, Time
from fusionlab.results.saved import Run

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
HOSTILE = "a|b `c` <img src=x> ~~d~~ *e* _f_ [g](h) @someone #3 \\| </details> ```\n# i"


def render(*results):
    return markdown.render(Run(results, "0"), "x")


def test_no_miss_is_claimed_only_of_the_variants_that_ran():
    fine = result(segment(reads="a"))
    overflows, failed = (
        replace(fine, findings=(Finding(OVERFLOW, (0,)),)),
        replace(fine, status="error"),
    )
    assert phrases.verdict([fine, overflows]).endswith("No horizontal miss in 2 variants.")
    assert phrases.verdict([fine, overflows, failed]).endswith("in 2 variants that ran.")


def test_the_first_screen_is_a_verdict_and_two_tables():
    missed = result(segment(reads="a"), segment(reads="b"), case="missed", selected_by=("a.py",))
    first = render(missed, result(segment(reads="a"), case="fine"))["x.md"].partition("\n## ")[0]
    _, verdict, variants, findings, commands, _ = first.strip().split("\n\n")
    assert verdict.startswith("**1 of 2 variants misses a horizontal fusion.** nvFuser 0.2.36")
    assert (first.count("estimate"), verdict.endswith("times marked ~ are estimates.")) == (1, True)
    assert variants.splitlines()[::2] == [
        "| Variant | Kernels | GPU time | Host time | Moved | Horizontal miss |",
        "| `missed` | 2 | ~4.7 µs | – | 2.0 MB | **2 kernels could be 1** |",
    ]
    assert findings.splitlines()[::2] == [
        "| Variant | Finding | Lines | Could save | What to do |",
        "| `missed` | horizontal miss: the kernels of segments 0 and 1 have no tensor in common "
        "| 7 | ~2.0 µs, ~43% | `merge` them |",
    ]
    assert commands == "```sh\nfusionlab merge a.py --output missed_merged.py\n```"


def test_equal_segments_are_one_row_and_one_line_of_ops():
    kernels = [segment(reads=[f"T{i}"], cuda="kernel", parameters="unroll 2") for i in range(40)]
    text = render(result(*kernels))["x.full.md"]
    assert "| 0–39 | `pointwise` | 40 | 40.0 MB | ~94 µs | 100% | launch |" in text
    assert (text.count("`exp` (line 7)"), text.count("unroll 2")) == (2, 1)
    assert re.findall("<summary>CUDA of (.*?)<", text) == ["segment 0", "segments 1–39"]


def test_a_reason_names_the_reduction_at_hand():
    reason = Reason("refused", "their reductions are over different axes")
    both = [segment(reductions=(axes,)) for axes in ("r64 8", "r64 r8")]
    text = render(result(*both, cuts=(Cut(0, 1, (), 0, reason),)))["x.md"]
    assert "Here axis 0 of 64×8 is reduced and all of 64×8 is reduced." in text


def test_the_tildes_of_estimates_strike_nothing_out():
    page = GITHUB.render(markup.figures("~2 µs (~1 to ~3), ~ and a~1~ ~4~ b"))
    assert page == "<p>~2 µs (~1 to ~3), ~ and a~1~ ~4~ b</p>\n"


@pytest.mark.parametrize("kind", ["estimated", "measured"])
def test_the_host_is_named_as_the_bound_only_where_it_hides_a_saving(kind):
    def claims(host_us, *findings):
        one = result(segment(reads="a"))
        gpu, time = replace(one.gpu, virtual=kind == "estimated"), Time(kind, 10, host_us=host_us)
        text = render(replace(one, gpu=gpu, time=time, findings=findings))["x.full.md"]
        return re.findall(r"[^.]*bound by the host[^.]*", text)

    wide = Finding("wide-output", (0,), stake_us=3, share=0.3)
    miss = Finding("horizontal-miss", (0,), stake_us=3, share=0.3, launches_saved=1)
    assert ["estimate" in claim for claim in claims(50, wide)] == [kind == "estimated"]
    assert claims(50) == claims(50, miss) == claims(5, wide) == []


def test_a_users_text_stays_text():
    odd = result(segment(reads="a"), case=HOSTILE, params={"p": HOSTILE}, doc=HOSTILE, file=HOSTILE)
    failed = replace(odd, status="error", error=HOSTILE, error_details=HOSTILE, notes=(HOSTILE,))
    page = GITHUB.render(render(odd, failed)["x.full.md"])
    assert not re.search(r"<(img|s|em|a)\b", page)
    assert page.count("<h1") == 1
    assert page.count("<details>") == page.count("</details>")
    overview = page.partition("</table>")[0]
    assert overview.count("<td") == 2 * len(re.findall(r"<th\b", overview))
    assert overview.count("1.0 MB") == 2
    assert not re.search(r"@someone|#3\b", re.sub(r"<code.*?</code>", "", page, flags=re.S))


def test_a_label_in_a_summary_mentions_nobody_and_keeps_its_direction():
    twins = (result(segment(reads="a"), params={"p": f"\u202e{HOSTILE}{n}"}) for n in "12")
    (summary,) = re.findall(
        r"<summary>Cut the same way.*", GITHUB.render(render(*twins)["x.full.md"])
    )
    assert "someone" in summary
    assert not re.search(r"@someone|#3\b|<img|\u202e", summary)


@given(st.text(st.sampled_from("ab1 .|`*_~[]()<>&#@!-+\\$:=")))
def test_escaped_text_renders_as_itself(text):
    inline = GITHUB.parse(f"| h |\n|---|\n| {markup.text(text)} |")[-5]
    assert all(child.type == "text" for child in inline.children)
    shown = "".join(child.content for child in inline.children)
    assert shown.replace("\u200b", "") == " ".join(text.split())


def test_the_graph_marks_misses_and_quotes_nothing():
    ops = (SegmentOp('x"]; click s0 <b>'),)
    chart = graph.mermaid(result(segment(reads="a", ops=ops), segment(reads="b")))
    inside = chart.partition('subgraph miss0["horizontal miss: independent"]')[2].partition("end")[
        0
    ]
    assert re.findall(r"^ +(s\d)\[", inside, re.M) == ["s0", "s1"]
    assert "x#34;#93;#59; click s0 #60;b#62;" in chart


@pytest.mark.parametrize(("variants", "segments"), [(1, 2), (500, 2), (1, 1500)])
def test_a_long_report_fits_a_comment_and_the_rest_is_beside_it(variants, segments):
    kernels = [
        segment(reads=[f"T{i}"], cuda="µ" * (40_000 // variants // segments * 2))
        for i in range(segments)
    ]
    report = render(*(result(*kernels, params={"n": n}, script="pass") for n in range(variants)))
    assert len(report["x.md"].encode()) <= COMMENT_LIMIT
    assert "`x.full.md`" in report["x.md"]
    assert "horizontal miss" in report["x.md"].partition("\n## ")[0]
    assert "## `demo[n=0]`" in report["x.md"]
    assert report["x.md"].count("<details>") == report["x.md"].count("</details>")
    assert report["x.full.md"].count(kernels[0].cuda) == variants * segments


def test_the_page_has_only_the_cuda_that_a_finding_is_about():
    kernels = [segment(reads="a", cuda="first"), segment(reads="b", cuda="second")]
    last = segment("reduction", needs=(0, 1), cuda="third", parameters="unroll 2")
    files = render(result(*kernels, last, script="the repro"))
    for text in ("first", "second", "flowchart", "the repro"):
        assert text in files["x.md"]
    for text in ("third", "unroll 2", "Launches and tensors"):
        assert (text in files["x.md"], text in files["x.full.md"]) == (False, True)


def test_the_page_of_many_variants_has_a_few_sections_and_first_those_with_findings():
    fine = [result(segment(reads="a"), case=f"fine{n}", script="pass\n" * 50) for n in range(30)]
    files = render(*fine, result(segment(reads="a"), segment(reads="b"), case="missed"))
    assert re.findall(r"^## `(.*)`", files["x.md"], re.M) == ["fine0", "fine1", "missed"]
    assert files["x.md"].count("\n") < 300
    assert files["x.full.md"].count("\n## ") == 31


def test_a_page_that_has_everything_has_nothing_beside_it():
    assert list(render(result(status="error", error="no"))) == ["x.md"]
