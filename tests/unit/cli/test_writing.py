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
        writing.Writer([]).write(report, "a new one")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(report, "old")]


@pytest.mark.parametrize("mode", [0o600, 0o755])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, mode):
    file, link = tmp_path / "file", tmp_path / "link"
    file.touch()
    file.chmod(mode)
    link.symlink_to(file)
    writing.Writer([]).write(link, "new")
    assert (file.read_text(), file.stat().st_mode & 0o777, link.is_symlink()) == ("new", mode, True)


@pytest.mark.parametrize("why", ["reads that file", "just written", "read-only"])
def test_a_file_in_use_is_not_replaced_under_any_name(tmp_path, why):
    file, link, writer = tmp_path / "file", tmp_path / "link", writing.Writer([])
    file.write_text("old")
    link.symlink_to(file)
    {
        "reads that file": lambda: writer.protect(file),
        "just written": lambda: writer.write(file, "old"),
        "read-only": lambda: file.chmod(0o444),
    }[why]()
    with pytest.raises(UsageError, match=why):
        writer.write(link, "new")
    assert file.read_text() == "old"
