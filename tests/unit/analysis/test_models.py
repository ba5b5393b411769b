"""A model's sums and expectations, and how reports show models and baselines."""

import re
from dataclasses import replace

import pytest
from support.results import H100, TOOLCHAIN, result, segment

from fusionlab.analysis import expectations, models, times
from fusionlab.report import baselines, markdown
from fusionlab.results import saved
from fusionlab.results.answers import (
    BaselineOp,
    BaselineRun,
    Expectation,
    RegionCall,
    Samples,
    TracedDirection,
    TracedModel,
)
from fusionlab.results.hardware import Product
from fusionlab.results.result import Baseline, Launch, Region, RegionEnd, Result, SegmentOp, Tracing

PRODUCT = BaselineOp("mm", 6 << 20, 0, 1, shape=Product("half", 1, 1024, 1024, 1024), line=9)
COPY = BaselineOp("clone", 1 << 20, 1, 0, line=4)
REGIONS = [
    result(
        *(segment(reads=[f"T{i}"]) for i in range(kernels)),
        case=f"net.forward.{number}",
        calls=calls,
        region=Region("net", "forward", (RegionEnd("linear", 9, "torch"),)),
    )
    for number, (kernels, calls) in enumerate([(1, 2), (2, 1)])
]


def net(*ops, gpu=H100, samples=None, depths=(0, 1, 2), end=None):
    calls = tuple(
        RegionCall(number, end, depth) for number, depth in zip((0, 1, 0), depths, strict=True)
    )
    direction = TracedDirection("forward", calls, BaselineRun(ops, samples))
    traced = TracedModel(Tracing("thunder.jit"), False, (direction,), {})
    return models.summed(
        Result("net", {}, gpu=gpu, toolchain=TOOLCHAIN, file="a.py"), traced, REGIONS
    )


def report(*results):
    return markdown.render(saved.Run(results), "r")["r.md"]


def test_a_direction_counts_each_call_of_a_region_and_the_work_outside():
    model = net(PRODUCT, COPY, PRODUCT)
    (forward,) = model.directions
    assert (model.kernels, model.library_calls) == (5, 2)
    assert model.has_miss
    assert [(each.op, each.calls) for each in forward.outside] == [("clone", 1), ("mm", 2)]
    parts = [REGIONS[0], REGIONS[0], REGIONS[1], *forward.outside]
    assert model.time.us == pytest.approx(sum(each.time.us for each in parts))
    assert saved.from_json(saved.to_json(saved.Run((model,))), "r.json").results == (model,)


@pytest.mark.parametrize("op", [replace(PRODUCT, shape=None), replace(COPY, bytes=0)])
def test_a_launch_without_a_shape_or_bytes_is_unknown_and_not_free(op):
    assert net(op).time.unknown_calls == 1


def test_atens_sort_takes_as_long_outside_nvfuser_as_in_a_segment():
    launches = (Launch("aten", "sort", (4096, 1, 1), (128, 1, 1)),) * 3
    inside = result(segment("expr_eval", ["T0"], ops=(SegmentOp("topk"),), launches=launches))
    outside = net(BaselineOp("topk", inside.bytes, 3, 0, threads=(4096 * 128,) * 3))
    assert outside.directions[0].outside[0].time.us == inside.time.us


@pytest.mark.parametrize(("depths", "saved"), [((0, 1, 2), []), ((0, 1, 1), [1]), ((0, 0, 0), [2])])
def test_regions_with_no_path_between_them_are_a_miss(depths, saved):
    assert [each.launches_saved for each in net(depths=depths).findings] == saved


@pytest.mark.parametrize(
    ("end", "remedy"),
    [("update_aliases", "return new tensors"), ("linear", "dataflow"), (None, "within one region")],
)
def test_the_remedy_for_that_follows_from_what_ended_the_regions(end, remedy):
    (miss,) = net(depths=(0, 0, 0), end=end and RegionEnd(end)).findings
    assert remedy in miss.remedy
    assert miss.regions == ("net.forward.0", "net.forward.1")


def test_a_saving_is_a_share_of_the_whole_step_over_all_calls():
    model = net(*[PRODUCT] * 40)
    (miss,) = REGIONS[1].findings
    first = report(model, REGIONS[0], replace(REGIONS[1], calls=3)).partition("\n## ")[0]
    share = 100 * 3 * miss.stake_us / model.time.us
    assert f"in each of 3 calls, ~{share:.2g}% of the step" in first


def test_the_work_outside_is_ranked_with_its_executor_and_option():
    linear = replace(PRODUCT, thunder_op="linear", executor="torch", option="nv_enable_linear=True")
    first = report(net(COPY, linear, linear), *REGIONS).partition("\n## ")[0]
    row = re.search(
        r"\| `net` \| `linear` \| torch \| 2 \| .* \| `nv_enable_linear=True` \|", first
    )
    assert row.start() < first.index("| `net` | `clone` |")


def test_a_real_gpu_gives_the_measured_sum_and_no_estimate():
    samples = Samples((50.0, 52.0, 54.0), (), True)
    model = net(replace(COPY, us=3.0), gpu=replace(H100, virtual=False), samples=samples)
    (outside,) = model.directions[0].outside
    assert (model.time.kind, model.time.us, outside.time.us) == ("measured", 52, 3)


def test_an_expectation_is_of_the_whole_model():
    met = Expectation(kernels=5, segments=4, miss=True)
    assert expectations.missed(net(COPY), [met], REGIONS) == ()
    assert expectations.missed(net(), [met], REGIONS) == ("expected kernels=5, but got 4",)


def test_the_report_opens_with_the_directions_and_counts_regions():
    first = report(net(PRODUCT), *REGIONS).partition("\n## ")[0]
    assert "**1 of 2 regions misses a horizontal fusion.**" in first
    assert first.index("| `net`, forward | 3 | 4 | 1 | ~") < first.index("| `net.forward.0` | 2 |")


@pytest.mark.parametrize(
    ("plain", "combo", "merged_by"),
    [
        (1, 1, "torch.compile"),
        (2, 1, "torch.compile's combo kernels"),
        (4, 2, ""),
        (2, 2, ""),
        (4, 3, ""),
        (None, None, ""),
    ],
)
def test_a_miss_is_marked_only_if_torch_compile_merges_it(plain, combo, merged_by):
    against = (Baseline(plain, name="torch.compile"), Baseline(combo, name="torch.compile+combo"))
    assert (
        baselines.merged_by(replace(REGIONS[1].findings[0], against=against), REGIONS[1])
        == merged_by
    )


def test_bytes_that_are_not_comparable_give_launches_and_no_time():
    run = BaselineRun((COPY,), None, not_timed="it looks up")
    baseline = replace(times.baseline(run, None, H100), name="torch.compile")
    assert times.sum_of_baselines([baseline, baseline], H100).time is None
    shown = report(replace(REGIONS[0], against=(baseline,)))
    assert "It takes 1 kernel in torch.compile. There is no time, as it looks up." in shown
