"""Building into a cache that several runs share."""

import os

import pytest

from fusionlab import building


def test_a_fingerprint_follows_texts_and_the_contents_of_files(tmp_path):
    file = tmp_path / "source.c"
    file.write_text("old")
    before = building.fingerprint("a", "b", file)
    assert before == building.fingerprint("a", "b", file) != building.fingerprint("ab", file)
    file.write_text("new")
    assert building.fingerprint("a", "b", file) != before


def test_a_file_appears_only_when_it_is_whole_and_without_its_scraps(tmp_path):
    target = tmp_path / "cache" / "library.so"
    with building.aside(target) as built:
        built.write_text("whole")
        built.with_name("source.c").touch()
        assert not target.exists()
    assert [file.read_text() for file in target.parent.iterdir()] == ["whole"]


def test_a_failed_build_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match="failed"), building.aside(tmp_path / "target") as built:
        built.touch()
        raise ValueError("failed")
    assert not list(tmp_path.iterdir())


def test_a_folder_that_another_run_has_built_meanwhile_stays(tmp_path):
    target = tmp_path / "stubs"
    with building.aside(target) as ours, building.aside(target) as theirs:
        for folder, name in ((ours, "ours"), (theirs, "theirs")):
            folder.mkdir()
            (folder / name).touch()
    assert [file.name for file in target.iterdir()] == ["theirs"]


def test_trimming_removes_what_was_used_longest_ago(tmp_path):
    for age in range(5):
        (file := tmp_path / f"{age}.so").write_bytes(bytes(100))
        os.utime(file, (1000 - age, 1000 - age))
    building.trim(tmp_path, 350)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["0.so", "1.so", "2.so"]
