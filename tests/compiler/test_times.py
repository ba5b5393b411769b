"""Estimates and the host's time, from the kernels that the real compiler generates."""

import re

import pytest
from support import DATA, ROOT
from support.command import launches, run

CASES = DATA / "cases" / "timed.py"
# In µs on an A100, from NVIDIA/Fuser 587 and 494.
REPORTED = {"8192x128": 44.8, "8192x256": 44.4, "128x128": 21.8, "16384x16384": 1245}


@pytest.fixture(scope="module")
def ran(folder):
    return run(folder, CASES, gpu="a100")


def variants(ran, case):
    return {next(iter(r["params"].values())): r for r in ran.results if r["case"] == case}


def test_a_flat_buffer_is_quickest_and_a_concatenation_slowest(ran):
    flat, apart, joined = map(variants(ran, "update").get, ["flat_buffer", "apart", "concatenated"])
    assert flat["time"]["us"] < apart["time"]["us"] < joined["time"]["us"]
    bounds = [s["bound"] for each in (flat, joined) for s in each["segments"] if s["launches"]]
    assert bounds == ["memory", "instructions"]
    counts = [sum(each["instructions"] for each in launches(r)) for r in (flat, apart, joined)]
    assert counts[0] == counts[1] < counts[2] / 10


def test_the_ranges_of_reductions_across_blocks_hold_the_reported_times(ran):
    times = {shape: each["time"] for shape, each in variants(ran, "two_way_reduction").items()}
    assert all(times[s]["low_us"] < us < times[s]["high_us"] for s, us in REPORTED.items()), times


def test_every_kernel_is_counted_and_asks_for_at_least_its_bytes(ran):
    segments = [s for result in ran.results for s in result["segments"] if s["cuda"]]
    assert len(segments) == 20
    for segment in segments:
        assert 32 * segment["launches"][-1]["work"]["l2_sectors"] >= 0.95 * segment["bytes"]


def test_a_strided_read_pays_for_whole_sectors(ran):
    dense, strided = (each["segments"][0] for each in variants(ran, "strided").values())
    assert dense["bytes"] == strided["bytes"]
    assert strided["inputs"][0]["sector_bytes"] == pytest.approx(4 * 4096 * 2048 * 4, rel=0.01)
    assert strided["time"]["us"] > 2 * dense["time"]["us"]
    in_eager = variants(ran, "strided")[4]["eager"]["time"]["us"]
    assert in_eager == pytest.approx(strided["time"]["us"], rel=0.25)


def test_attention_has_a_time_and_with_a_mask_a_far_longer_one(ran):
    flash, masked = variants(ran, "attention").values()
    assert flash["time"] | {"host_us": None, "host_samples_us": []} == flash["eager"]["time"]
    assert masked["time"]["us"] > 5 * flash["time"]["us"] > 0


def test_every_segment_of_the_bert_layer_has_a_time(tmp_path):
    (result,) = run(tmp_path, ROOT / "cases" / "bert_layer.py", "--dtype", "half").results
    assert all(each["time"]["us"] > 0 for each in result["segments"] if each["launches"])
    assert result["time"]["unknown_calls"] == result["eager"]["time"]["unknown_calls"] == 0


def test_the_host_takes_longer_for_more_kernels_and_the_report_says_whose_time_it_is(ran):
    flat, apart = map(variants(ran, "update").get, ["flat_buffer", "apart"])
    assert min(apart["time"]["host_samples_us"]) > min(flat["time"]["host_samples_us"]) > 0
    assert re.search("This machine's CPU launches it in .* without the driver's time", ran.report)
