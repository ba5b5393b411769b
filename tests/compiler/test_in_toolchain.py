"""The checks that need torch, and so are programs of in_toolchain/."""

import json
import os
import subprocess

import pytest
from support import ROOT


@pytest.fixture
def in_toolchain(toolchain_python, virtual_h100):
    def run(name):
        own = {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            [toolchain_python, ROOT / "tests" / "compiler" / "in_toolchain" / name],
            env=os.environ | virtual_h100 | own,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr.partition("frame #0")[0]
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_printing_a_program_and_reading_it_back_gives_the_same(in_toolchain):
    seen = in_toolchain("round_trip.py")
    assert seen["different"] == []
    assert 199 <= seen["last_seed"] < 230


def test_the_torch_reference_agrees_with_nvfusers_evaluator(in_toolchain):
    seen = in_toolchain("against_evaluator.py")
    assert seen["disagreed"] == []
    kinds = "exp pow where sum var_mean reshape slice pad cat gather index_select matmul linear"
    assert set(kinds.split()) <= seen["agreed"].keys()


def test_the_table_of_parameters_has_nvfusers_own_names(in_toolchain):
    assert in_toolchain("parameters.py") == {"different": [], "missing": []}


def test_the_value_check_allows_for_rounding_and_for_nothing_else(in_toolchain):
    assert in_toolchain("tolerance.py") == {
        "reordered sums": ["equal"],
        "wrong beside a mask": "differs",
        "one wrong element": "differs",
        "all a little wrong": "differs",
        "one flip in a cast": "equal",
        "overflow of 8 bits": 448,
    }


def test_the_shipped_cases_compute_what_they_are_named_after(in_toolchain):
    assert in_toolchain("case_values.py") == {
        "bert_layer": [True],
        "gather_cross_entropy": [True] * 2,
        "longformer_window": [True] * 5,
        "rms_norm": [True] * 2,
        "rope": [True] * 2,
    }
