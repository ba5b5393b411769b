"""Writing files."""

import errno
import os
from pathlib import Path

import pytest

from fusionlab.cli import writing
from fusionlab.errors import UsageError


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
