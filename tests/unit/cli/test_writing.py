"""Naming and writing files."""

import errno
import os
from pathlib import Path

import pytest

from fusionlab.cli import writing
from fusionlab.cli.writing import report_name
from fusionlab.client.targets import TargetOptions
from fusionlab.errors import UsageError
from fusionlab.runner.arguments import parse_param
from fusionlab.runner.request import Request
from fusionlab.runner.selection import Selection


def name(dtype=None, params=(), keyword=None, gpus=(), python=None):
    settings = [f"dtype={dtype}", *params] if dtype else params
    selection = Selection.of(map(parse_param, settings), keyword)
    targets = TargetOptions(gpus, python=python)
    return report_name(Request((Path("cases/bart.py"),), selection, targets))


def test_other_options_give_another_reports_name():
    assert name("fp16") == "bart-half"
    names = [
        *(name(), name("half"), name(keyword="half"), name(gpus=("a100",)), name(python="p")),
        *(name(params=[f"n={value}"]) for value in ("1,2", "(1,2)", "12", "a/b", "a_b")),
        *(name(params=[f"n={','.join(map(str, range(last)))}"]) for last in (200, 201)),
    ]
    assert len(set(names)) == len(names)
    assert all(len(each) < 100 and "/" not in each for each in names)


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def half_written(file, data, write=Path.write_bytes):
        write(file, data[:2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    report = tmp_path / "report.md"
    report.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", half_written)
    with pytest.raises(UsageError, match="No space left on device"):
        writing.write(report, "a new one")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(report, "old")]
