"""What `fix` and `reduce` refuse before any worker starts."""

import pytest
from support.command import in_process


def fix(folder, *arguments):
    return in_process(folder, "fix", *arguments, "--gpu", "h100", "--output", "fixed.py")


def test_the_source_is_never_overwritten(tmp_path):
    (tmp_path / "fixed.py").write_text("fd.execute()  # FusionDefinition")
    assert "this command reads that file" in fix(tmp_path, "fixed.py").err


def reduce(folder, file, keep, *options):
    arguments = [file, "--keep", keep, "--output", "small.py", "--gpu", "h100", *options]
    return in_process(folder, "reduce", *arguments)


@pytest.mark.parametrize(
    ("keep", "message"), [("eror", "did you mean 'error'?"), ("segments=0", "as segments=N")]
)
def test_a_wrong_thing_to_keep_is_refused_at_once(tmp_path, keep, message):
    assert message in reduce(tmp_path, "missing.py", keep).err


@pytest.mark.parametrize(
    ("option", "name", "meant"),
    [("--for", "wide-outputs", "wide-output"), ("--allow", "narrowing,static", "static-sizes")],
)
def test_a_wrong_finding_or_allowance_is_refused_at_once(tmp_path, option, name, meant):
    ran = fix(tmp_path, "missing.py", option, name)
    assert (ran.status, f"did you mean '{meant}'?" in ran.err) == (2, True)


@pytest.mark.parametrize(
    "command", [["fix"], ["reduce", "--keep", "error"], ["extract", "--segment", "0"]]
)
@pytest.mark.parametrize("line", ["from shapes import ROWS", "def later():\n  import shapes"])
def test_an_imported_module_is_never_overwritten(tmp_path, command, line):
    (tmp_path / "shapes.py").write_text("ROWS = 64")
    (tmp_path / "repro.py").write_text(f"{line}\nfd.execute()")
    ran = in_process(tmp_path, *command, "repro.py", "--output", "shapes.py")
    assert (ran.status, "this command reads that file" in ran.err) == (2, True)
