"""Naming reports, so that no file is lost."""

from pathlib import Path

import pytest
from support.command import in_process
from support.results import result, segment, sweep_point

from fusionlab.cli import naming
from fusionlab.cli.naming import report_name
from fusionlab.cli.writing import Writer
from fusionlab.options import Request
from fusionlab.report import pages
from fusionlab.results.saved import Run, to_json
from fusionlab.sources.files import Source


def name(**options):
    return report_name(Request.of(["cases/bart.py"], **options))


def test_other_options_give_another_reports_name():
    assert name(dtype="fp16") == "bart-half"
    names = [
        *(name(), name(dtype="half"), name(keyword="half"), name(gpu="a100"), name(python="p")),
        *(name(params=[f"n={value}"]) for value in ("1,2", "(1,2)", "12", "a/b", "a_b")),
        *(name(params=[f"n={','.join(map(str, range(last)))}"]) for last in (200, 201)),
    ]
    assert len(set(names)) == len(names)
    assert all(len(each) < 100 and "/" not in each for each in names)


@pytest.mark.parametrize(
    "setting", ["data=/srv/private/w.pt", r"data=C:\private\w.pt", "password=private"]
)
def test_a_name_holds_no_path_or_secret(setting):
    names = {name(params=[setting]), name(params=[f"{setting}2"]), name(keyword=f"a[{setting}]")}
    assert len(names) == 3
    assert "private" not in "".join(names)


def publish(out, path, text="", has_id=True):
    """Write a report as `run` does, and return its name."""
    shown = "stdin" if path == "-" else Path(path).name
    input_id = naming.input_id([Path(path)], [Source(str(path), shown, text)], out)
    run = Run((result(segment(reads="a"), file=shown),), input_id=input_id if has_id else "")
    writer = Writer([Path(path)])
    free = naming.for_run(Path(shown).stem, run, out, writer)
    writer.write(out / f"{free}.json", to_json(run))
    writer.write_report(run, out, free)
    return free


def test_each_file_of_one_name_has_a_report_of_its_own(tmp_path):
    first, second = (tmp_path / folder / "repro.py" for folder in "ab")
    names = [publish(tmp_path, path) for path in (first, second, second, first)]
    assert names[0] == names[3] == "repro" != names[1] == names[2]
    assert len(list(tmp_path.glob("*.json"))) == 2


def test_standard_input_goes_by_its_text(tmp_path):
    names = [publish(tmp_path, "-", text) for text in "aba"]
    assert names[0] == names[2] == "stdin" != names[1]


@pytest.mark.parametrize("own", ["issue.md", "issue.json", "issue.full.md"])
def test_a_file_that_is_no_report_is_kept(tmp_path, own):
    (tmp_path / own).write_text("my only copy")
    assert publish(tmp_path, tmp_path / "issue.py") == publish(tmp_path, tmp_path / "issue.py")
    assert (tmp_path / own).read_text() == "my only copy"


def test_a_report_that_is_the_input_is_kept(tmp_path):
    publish(tmp_path, tmp_path / "issue.md")
    assert publish(tmp_path, tmp_path / "issue.md") != "issue"


def test_a_report_of_the_first_release_or_without_its_json_is_replaced_by_its_own_file(tmp_path):
    publish(tmp_path, "repro.py", has_id=False)
    assert publish(tmp_path, "repro.txt") != "repro"
    assert publish(tmp_path, "repro.py") == "repro"
    (tmp_path / "repro.json").unlink()
    assert publish(tmp_path, "repro.txt") != "repro"
    assert publish(tmp_path, "repro.py") == "repro"


@pytest.mark.parametrize("own", ["issue.md", "issue.full.md"])
@pytest.mark.parametrize("options", [[], ["--name", "issue"]])
def test_rendering_replaces_only_reports(tmp_path, own, options):
    (tmp_path / "issue.json").write_text(to_json(Run(tuple(map(sweep_point, (1, 2, 3))))))
    (tmp_path / own).write_text("# nvFuser report: my only copy")
    first, again = (in_process(tmp_path, "report", "issue.json", *options) for _ in range(2))
    assert (first.status, first.out) == (0, again.out)
    assert (tmp_path / own).read_text() == "# nvFuser report: my only copy"


@pytest.mark.parametrize(
    ("change", "is_kept"),
    [
        (lambda text: text.replace("## ", "My remark.\n\n## "), True),
        (lambda text: f"{text}\nMy remark.\n", True),
        (lambda text: text.replace("\n", "\r\n"), False),
        (lambda text: text.rpartition("[//]")[0], False),
    ],
    ids=["remark inside", "remark below", "line ends", "of a release without checksums"],
)
def test_an_edited_report_is_kept(tmp_path, change, is_kept):
    publish(tmp_path, "repro.py")
    (tmp_path / "repro.md").write_text(change((tmp_path / "repro.md").read_text()))
    assert (publish(tmp_path, "repro.py") != "repro") == is_kept


def test_each_json_of_one_name_keeps_a_report_of_its_own(tmp_path):
    def render(folder, case):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "r.json").write_text(to_json(Run((result(case=case),))))
        in_process(tmp_path, "report", f"{folder}/r.json", "--out", "out")

    for folder, case in [("a", "first"), ("b", "second"), ("a", "third"), ("b", "fourth")]:
        render(folder, case)
    other, plain = sorted((tmp_path / "out").glob("*.md"))
    assert (plain.name, "third" in plain.read_text()) == ("r.md", True)
    assert "fourth" in other.read_text()


def test_a_report_of_stored_results_is_scrubbed(tmp_path):
    (tmp_path / "r.json").write_text(to_json(Run((result(doc=r"At C:\Users\ann\w.pt"),))))
    assert "At …/w.pt" in in_process(tmp_path, "report", "r.json", "--out", "reports").report


def test_the_json_never_goes_to_an_input(tmp_path):
    (tmp_path / "repro.py").write_text("import torch")
    (tmp_path / "link.py").symlink_to("repro.py")
    ran = in_process(tmp_path, "run", "link.py", "--json", "repro.py")
    assert (ran.status, "this command reads that file" in ran.err) == (2, True)


@pytest.mark.parametrize("place", ["sizes.py", "reports/repro.md"])
def test_the_json_goes_to_no_module_and_not_to_the_report(tmp_path, place):
    for name in ("repro.py", "sizes.py"):
        (tmp_path / name).write_text("import torch\n")
    ran = in_process(tmp_path, "run", "repro.py", "--json", place)
    assert (ran.status, "name another" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("present", "name"),
    [
        ("# My notes", "fixed-fix.md"),
        ("# fusionlab fix on `a`, and what I made of it", "fixed-fix.md"),
        (pages.with_checksum("# fusionlab fix on `a`\n"), "fixed.md"),
        (pages.with_checksum("# nvFuser report\n"), "fixed-fix.md"),
    ],
)
def test_the_write_up_of_fix_replaces_only_an_earlier_one(tmp_path, present, name):
    (tmp_path / "fixed.py").touch()
    (tmp_path / "fixed.md").write_text(present)
    assert naming.beside_script(tmp_path / "fixed.py", Writer([]), "fix").name == name
