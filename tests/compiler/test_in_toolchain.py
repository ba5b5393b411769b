"""The checks that need torch, and so are programs of in_toolchain/."""

import re

from support.in_toolchain import in_toolchain


def test_printing_a_program_and_reading_it_back_gives_the_same():
    seen = in_toolchain("round_trip.py")
    assert seen["different"] == []
    assert 199 <= seen["last_seed"] < 230


def test_the_torch_reference_agrees_with_nvfusers_evaluator():
    seen = in_toolchain("against_evaluator.py")
    assert seen["disagreed"] == []
    kinds = "exp pow where sum var_mean reshape slice pad cat gather index_select matmul linear"
    assert set(kinds.split()) <= seen["agreed"].keys()


def test_the_table_of_parameters_has_nvfusers_own_names():
    assert in_toolchain("parameters.py") == {"different": [], "missing": []}


def test_the_reference_gives_the_same_block_by_block():
    seen = in_toolchain("in_blocks.py")
    assert seen["different"] == []
    kinds = "exp where permute reshape expand broadcast_in_dim sum max var_mean"
    assert set(kinds.split()) <= seen["split"].keys()


def test_the_value_check_allows_for_rounding_and_for_nothing_else(monkeypatch):
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")  # torch reads it as it is imported
    assert in_toolchain("tolerance.py", warm=False) == {
        "reordered sums": ["equal"],
        "a drifting sum": "equal",
        "long sums that are off by 0.03": ["differs"],
        "long sums of mixed signs in a GPU's order": ["equal"],
        "a sum without its last term": "differs",
        "a long sum without a warp's terms": "differs",
        "wrong beside a mask": "differs",
        "one wrong element": "differs",
        "a NaN for a number": "differs",
        "a number for an infinity": "differs",
        "all a little wrong": "differs",
        "all NaN": "not checked",
        "a flip at a border": "equal",
        "a flip elsewhere": "differs",
        "a zeroed column of 16 bits": "differs",
        "overflow of 8 bits": 448,
        "BERT": [[["equal"], ["differs"]]] * 3,
        "BERT with large weights": ["equal"],
        "TF32": [True, False],
    }


def test_a_16_bit_scan_is_equal_in_a_gpus_order_and_a_wrong_one_differs():
    assert in_toolchain("scans.py") == {"right but not equal": [], "wrong but passed": []}


def test_generated_programs_have_the_predicted_shapes_at_smaller_sizes():
    seen = in_toolchain("scaled.py")
    assert seen["different"] == []
    assert {"reshape", "cat", "matmul", "gather", "iota", "expand", "sum"} <= seen["shrunk"].keys()


def test_faults_that_are_planted_in_real_kernels_are_caught_in_every_dtype():
    told = in_toolchain("planted.py")
    summed, product = told.pop("sum"), told.pop("product")
    assert len(told) == 7
    for messages in told.values():
        assert messages.pop("none") == "equal "
        assert re.fullmatch(
            r"the kernel nvfuser_\w+ of segment 0 \(lines? .*\) leaves a gap: "
            r"offset [\d,]+ \(element 52[\d,]+\) of output 0 \(T\d\) is never written",
            messages.pop("lost tail"),
        )
        assert list(messages) == ["zeroed tail", "zeroed row", "wrong sign"]
        for message in messages.values():
            assert re.search(
                "of the 524,288 elements of output 0 differ. The first.*worst", message
            )
    # The next kernel finds the gap, or ATen's product does. Either blames the kernel that left it.
    for message in (summed["gap"], product["gap"]):
        assert re.search(r"pointwise\w+ of segment 0 .* of segment_set, .* never written", message)
    assert re.search(r"writes 16 bytes misaligned, .* offset 8 \(element 2\)", summed["shifted"])
    assert re.search(r"of segment 1 .* deadlocks: .* of its work buffer T", summed["lost arrival"])
    assert summed["novel"].startswith("not checked the executor does not know the modifier .novel")


def test_the_shipped_cases_compute_what_they_are_named_after():
    assert in_toolchain("case_values.py") == {
        "bert_layer": [True],
        "gather_cross_entropy": [True] * 2,
        "longformer_window": [True] * 5,
        "rms_norm": [True] * 2,
        "rope": [True] * 2,
    }


def test_a_repeated_forward_pass_keeps_only_its_last_outputs():
    assert in_toolchain("repeated_calls.py") == {"made": 5, "alive": 1}
