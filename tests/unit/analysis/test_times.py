"""Estimating times."""

import csv

from support import DATA
from support.results import result, segment

from fusionlab.analysis import times
from fusionlab.model.result import SegmentOp

REPORTED = [
    (
        float(row["megabytes"]),
        float(row["microseconds"]),
        times.estimate(
            int(float(row["megabytes"]) * 1e6), row["scheduler"], 1, float(row["peak_gb_s"])
        ),
    )
    for row in csv.DictReader((DATA / "kernel-times.csv").read_text().splitlines())
]


def test_the_range_holds_the_share_of_reported_times_that_the_docs_state():
    held = sum(time.low_us <= us <= time.high_us for _, us, time in REPORTED)
    assert (held, len(REPORTED)) == (19, 21)


def test_a_fusion_of_library_calls_alone_has_no_number():
    time = result(segment("expr_eval", "a", origin="library")).time
    assert (time.us, time.unknown_calls) == (None, 1)


def test_attention_is_not_estimated_from_its_bytes():
    attention = segment("expr_eval", "a", origin="aten", ops=(SegmentOp("sdpfa_fwd", 3, 0),))
    estimated = result(attention, segment(reads="b", needs=(0,)))
    assert estimated.segments[0].time.us is None
    assert estimated.time.us == estimated.segments[1].time.us


def test_views_take_no_time():
    assert result(segment("expr_eval", origin=None)).time.us == 0
