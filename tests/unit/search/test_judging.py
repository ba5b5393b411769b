"""When `fix` calls a rewrite an improvement."""

from dataclasses import replace

import pytest
from support.programs import Sketch
from support.results import result, segment, tensor

from fusionlab.ir.program import Output
from fusionlab.results.repair import Candidate
from fusionlab.results.result import Launch, Layout, SegmentOp
from fusionlab.search import judging

WITH_FILL = (Launch("aten", "fill"), Launch("generated", "kernel"))


def program(last="neg"):
    sketch = Sketch()
    return sketch.program(*(sketch.op(last, sketch.tensor(2, 3)) for _ in range(3)))


def kernel(*indices, **fields):
    return segment(
        reads=[f"T{indices}"], ops=tuple(SegmentOp("neg", 1, i) for i in indices), **fields
    )


def verdict(*segments, before=None, **fields):
    before = before or result(
        *(kernel(i, launches=WITH_FILL) for i in (1, 3, 5)), program=program()
    )
    unchanged = Candidate("", before.program, tuple(range(6)), ())
    after = result(*segments, **fields)
    return judging.why_no_merge(before, after, before.horizontal_misses[0], unchanged)


@pytest.mark.parametrize(
    ("segments", "why"),
    [
        ([kernel(1, 3, 5)], None),
        ([kernel(1, 3), kernel(5)], None),
        ([kernel(1), kernel(3), kernel(5)], "the miss is still 3 generated kernels"),
        ([kernel(1, 3), kernel(5, needs=(0,))], "its kernels have come to depend on each other"),
        (
            [
                kernel(1, 3),
                segment("expr_eval", origin=None, ops=(), needs=(0,)),
                kernel(5, needs=(1,)),
            ],
            "its kernels have come to depend on each other",
        ),
    ],
)
def test_a_miss_is_removed_only_if_its_kernels_are_fewer_and_independent(segments, why):
    assert verdict(*segments) == why


def test_a_slower_merge_is_refused():
    assert verdict(replace(kernel(1, 3, 5), bytes=10**9)).startswith("slower: ~")


@pytest.mark.parametrize(("last", "is_kept"), [("neg", True), ("stride_order", False)])
def test_a_layout_that_was_asked_for_must_stay(last, is_kept):
    old, new = ((Layout((2, 3), "float", strides),) * 3 for strides in ((1, 2), (3, 1)))
    before = result(kernel(1), kernel(3), kernel(5), program=program(last), outputs=old)
    assert (verdict(kernel(1, 3, 5), before=before, outputs=new) is None) == is_kept


@pytest.mark.parametrize(("size", "is_kept"), [(10**7, True), (2 * 10**7, False)])
def test_a_repair_must_gain_time_and_lessen_its_finding(size, is_kept):
    def with_intermediate(size):
        between = tensor("T", size)
        segments = segment(outputs=(between,)), segment(reads=[between], needs=(0,))
        return result(*segments, program=program())

    before = with_intermediate(2 * 10**7)
    tried = Candidate("", before.program, (), ())
    why = judging.why_no_repair(before, with_intermediate(size), before.findings[0], tried)
    assert why == (None if is_kept else "still 2 kernels, and no quicker")


@pytest.mark.parametrize(
    ("size", "host_us", "is_slower"),
    [
        (1000, (13, 24), True),
        (1000, (13, 16), False),  # the launch that it saves takes the driver longer than that
        (1000, (100, 106), False),  # within the margin
        (10**9, (13, 24), False),  # the GPU hides the host
    ],
)
def test_a_whole_call_is_the_longer_of_the_gpu_and_the_host(size, host_us, is_slower):
    first, second = tensor("a", size), tensor("b", size)
    before = result(segment(reads=[first]), segment(reads=[second]))
    why = judging.why_call_is_slower(before, result(segment(reads=[first, second])), *host_us)
    assert why == (
        "a call takes ~28 µs against ~21 µs, as the host needs longer to issue it"
        if is_slower
        else None
    )


def test_a_view_of_an_updated_input_must_stay_one():
    plain = program()
    updating = replace(plain, outputs=(*plain.outputs, Output(1, alias=plain.input_values[0])))
    own = Layout((2, 3), "float", (3, 1))
    outputs = (replace(own, shares="input 0"), own, own)
    before = result(kernel(1), kernel(3), kernel(5), program=updating, outputs=outputs)
    assert "sharing memory with an updated input" in verdict(
        kernel(1, 3, 5), before=before, outputs=(own,) * 3
    )
