"""Wrong calls are refused before any worker starts."""

import sys

import pytest
from support import DATA, ROOT
from support.command import in_process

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
        ([BART, "--python", "nowhere"], "cannot be started as a Python"),
        ([BART, "--python", sys.executable], "it has no torch"),
        ([BART, "--out", "broken.py"], "cannot write into the folder broken.py"),
    ],
)
def test_one_message_and_status_2(tmp_path, arguments, message):
    (tmp_path / "broken.py").write_text("from fusionlab import case\ndef f(:\n")
    (tmp_path / "empty").mkdir()
    ran = in_process(tmp_path, "run", *arguments)
    assert ran.status == 2
    assert message in ran.err
    assert ran.err.count("\n") == 1
