"""Wrong calls are refused before any worker starts."""

import sys
from pathlib import Path

import pytest
from support import DATA, ROOT, fusionlab

from fusionlab.cli.saving import report_name
from fusionlab.runner.request import Request
from fusionlab.runner.selection import Selection

BART = ROOT / "cases" / "bart_attn.py"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py"], "missing.py: No such file or directory"),
        (["broken.py"], "broken.py:2: syntax error"),
        (["empty"], "empty: no "),
        ([BART, "--dtype", "halff"], "unknown dtype 'halff'; did you mean 'half'?"),
        ([BART, "--dtype", "fp8"], "choose from half, bfloat16, float, double"),
        (["https://example.org/issues/1"], "save the page's text to a file"),
        ([DATA / "schema-1.json"], "`fusionlab report` renders them"),
        ([BART, "--gpu", "h1000"], "unknown GPU 'h1000'; did you mean 'h100'?"),
        ([BART, "--param", "rows"], "write it as NAME=VALUE"),
        ([BART, "--fail-on", "horizontal"], "did you mean 'horizontal-miss'?"),
        ([BART, "--python", "nowhere"], "no Python that can be started"),
        ([BART, "--python", sys.executable], "it has no torch"),
        ([BART, "--out", "broken.py"], "cannot write into the folder broken.py"),
    ],
)
def test_one_message_and_status_2(tmp_path, arguments, message):
    (tmp_path / "broken.py").write_text("from fusionlab import case\ndef f(:\n")
    (tmp_path / "empty").mkdir()
    ran = fusionlab(tmp_path, "run", *arguments)
    assert ran.status == 2
    assert message in ran.err
    assert ran.err.count("\n") == 1


@pytest.mark.compiler
def test_a_real_gpu_that_is_not_there_is_refused(tmp_path):
    ran = fusionlab(tmp_path, "run", BART, "--gpu", "cuda:99")
    assert ran.status == 2
    assert "--gpu cuda:99: this machine has" in ran.err


def test_dtypes_in_any_spelling():
    selection = Selection.parse(["HALF,float16", "Fp16", "bf16,FP32", "double"], [], None)
    assert selection.params == {"dtype": ("half", "bfloat16", "float", "double")}


def test_parameter_values():
    selection = Selection.parse([], ["a=1,2.5,true,relu", "a=None", "shape=(2,3),[4]"], None)
    assert selection.params == {"a": (1, 2.5, True, "relu", None), "shape": ((2, 3), (4,))}


def name(dtype=(), params=(), keyword=None, gpus=(), python=None):
    selection = Selection.parse(dtype, params, keyword)
    return report_name(Request((Path("cases/bart.py"),), selection, gpus, python=python))


def test_other_options_give_another_reports_name():
    assert name(["fp16"]) == "bart-half"
    names = [
        *(name(), name(["half"]), name(keyword="half"), name(gpus=("a100",)), name(python="p")),
        *(name(params=[f"n={value}"]) for value in ("1,2", "(1,2)", "12", "a/b", "a_b")),
        *(name(params=[f"n={','.join(map(str, range(last)))}"]) for last in (200, 201)),
    ]
    assert len(set(names)) == len(names)
    assert all(len(each) < 100 and "/" not in each for each in names)
