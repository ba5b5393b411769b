"""Findings other than horizontal misses, and their order."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.programs import Sketch
from support.results import result, segment, tensor

from fusionlab.analysis.ranking import is_minor
from fusionlab.ir.narrowing import wide_outputs
from fusionlab.results.result import Launch, SegmentOp


def test_findings_are_ranked_and_minor_ones_are_told_apart():
    def kernel(size, **launch):
        return segment(
            "reduction",
            [tensor(f"T{size}", size, vector_width=launch.get("vector_width"))],
            launches=(Launch("generated", **launch),),
            reductions=(f"r{size}",),
        )

    ranked = result(kernel(2_000_000, spill_bytes=8), kernel(900_000_000, vector_width=1)).findings
    assert [(each.kind, is_minor(each)) for each in ranked] == [
        ("not-vectorized", False),
        ("horizontal-miss", False),
        ("register-spill", True),
    ]


def kinds(*segments):
    return [finding.kind for finding in result(*segments).findings]


@pytest.mark.parametrize(
    ("role", "expected"), [("intermediate", ["large-intermediate"]), ("output", [])]
)
def test_only_a_tensor_that_is_not_returned_is_written_in_vain(role, expected):
    between = tensor("T1", label="output-like", role=role)
    assert kinds(segment(outputs=(between,)), segment(reads=[between], needs=(0,))) == expected


@pytest.mark.parametrize(("role", "expected"), [("input", ["repeated-read"]), ("intermediate", [])])
def test_only_an_input_is_a_repeated_read(role, expected):
    read = tensor("T0", 10**7, label="input-like", role=role)
    assert kinds(segment(reads=[read]), segment(reads=[read], needs=(0,))) == expected


def test_a_finding_with_nothing_to_do_and_next_to_nothing_to_save_is_left_out():
    read = tensor("T0", 10**5, role="input")
    assert kinds(segment(reads=[read]), segment(reads=[read], needs=(0,))) == []


def test_a_tensor_that_a_product_reads_too_is_not_written_in_vain():
    between = tensor("T1")
    product = segment("expr_eval", [between], "library", ops=(SegmentOp("matmul"),), needs=(0,))
    assert kinds(segment(outputs=(between,)), product, segment(reads=[between], needs=(0, 1))) == []


@pytest.mark.parametrize(("role", "expected"), [("output", ["view-copy"]), ("update", [])])
def test_the_copy_of_an_update_is_no_view_copy(role, expected):
    assert kinds(segment(ops=(SegmentOp("set"),), outputs=(tensor("T1", role=role),))) == expected


def test_a_wide_output_puts_its_extra_bytes_at_stake():
    sketch = Sketch()
    wide = sketch.cast(sketch.tensor(500_000, dtype="half"), "float")
    read = tensor("T0", dtype="half", role="input")
    written = tensor("T1", 2_000_000, role="output", value=wide.id)
    kernel = segment(reads=[read], outputs=(written,))
    (finding,) = result(kernel, program=sketch.program(wide)).findings
    assert (finding.kind, finding.bytes_saved) == ("wide-output", 1_000_000)


def test_only_a_large_output_of_narrow_inputs_is_wide():
    sketch = Sketch()
    wide = sketch.cast(sketch.tensor(1000, 1000, dtype="half"), "float")
    statistic = sketch.op("sum", wide, to=(1000,))
    of_floats = sketch.op("broadcast_in_dim", sketch.tensor(1000), to=(1000, 1000))
    assert wide_outputs(sketch.program(wide, statistic, of_floats)) == {"half": [wide.id]}


def test_an_expanded_float_is_no_large_input():
    sketch = Sketch()
    product = sketch.op("mul", sketch.tensor(100, 100), sketch.tensor(100, 100, dtype="half"))
    assert wide_outputs(sketch.program(product)) == {}
    sketch.inputs[0] = replace(sketch.inputs[0], strides=(0, 0))
    assert wide_outputs(sketch.program(product)) == {"half": [product.id]}


@pytest.mark.parametrize(("size", "expected"), [(8_000_000, [": T1"]), (4096, [])])
def test_a_vectorized_kernel_may_still_load_a_large_tensor_singly(size, expected):
    reads = [tensor("T0", 8_000_000, vector_width=4), tensor("T1", size, vector_width=1)]
    kernel = segment(reads=reads, launches=(Launch("generated", vector_width=4),))
    summaries = [finding.summary for finding in result(kernel).findings]
    assert [each.partition("at a time")[2] for each in summaries] == expected


def test_the_copies_of_updates_are_one_finding_and_no_large_intermediates():
    segments = []
    for n in range(3):
        new, update = tensor(f"new{n}", 10**7), tensor(f"old{n}", 10**7, role="update")
        segments.append(segment(f"scheduler{n}", outputs=(new,)))
        segments.append(
            segment(reads=[new], outputs=(update,), ops=(SegmentOp("Set"),), needs=(2 * n,))
        )
    (finding,) = [each for each in result(*segments).findings if not each.is_miss]
    assert (finding.kind, finding.segments, finding.launches_saved) == ("update-copy", (1, 3, 5), 3)


@pytest.mark.parametrize(("shape", "is_unavoidable"), [((24,), True), ((2, 3, 4), False)])
def test_a_copy_that_no_view_could_replace_is_no_finding(shape, is_unavoidable):
    sketch = Sketch()
    turned = sketch.op("permute", sketch.tensor(4, 6), (1, 0), to=(6, 4))
    reshaped = sketch.op("reshape", turned, shape, to=shape)
    output = tensor("T1", role="output", value=reshaped.id)
    copy = segment(
        reads=[tensor("T0", role="input")], outputs=(output,), ops=(SegmentOp("reshape"),)
    )
    found = result(copy, program=sketch.program(reshaped)).findings
    expected = [] if is_unavoidable else [("view-copy", 1)]
    assert [(each.kind, round(each.share, 2)) for each in found] == expected


def test_a_read_that_a_miss_would_save_is_no_repeated_read_as_well():
    x = tensor("T0", 10**7, role="input")
    found = result(
        segment(reads=[x]), segment(reads=[x]), segment(reads=[x], needs=(0, 1))
    ).findings
    saved = {each.kind: each.bytes_saved for each in found}
    assert saved == {"horizontal-miss": 10**7, "repeated-read": 10**7}


@st.composite
def pipelines(draw):
    tensors, segments = [tensor("x", 10**8, role="input", dtype="half")], []
    for index in range(draw(st.integers(1, 6))):
        read = draw(st.sets(st.integers(0, index), min_size=1))
        tensors.append(
            tensor(f"T{index}", 10**8, role=draw(st.sampled_from(["output", "intermediate"])))
        )
        origin = draw(st.sampled_from(["generated", "aten"]))
        segments.append(
            segment(
                reads=[tensors[each] for each in read],
                outputs=(tensors[-1],),
                needs=tuple(each - 1 for each in read if each),
                ops=(SegmentOp(draw(st.sampled_from(["exp", "permute"]))),),
                launches=(Launch(origin, vector_width=draw(st.sampled_from([1, 4]))),),
            )
        )
    return segments


@given(pipelines())
def test_all_savings_together_never_exceed_the_time(segments):
    found = result(*segments)
    assert sum(each.stake_us for each in found.findings) <= found.time.us + 0.1
