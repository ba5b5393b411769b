"""The manual's commands and examples work."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer
from markdown_it import MarkdownIt
from support import ROOT
from support.command import fusionlab

from fusionlab.cli.commands import app
from fusionlab.cli.naming import report_name
from fusionlab.options import Request

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
# These download gigabytes, so their arguments are only parsed. nox's cuda session runs the like.
DOWNLOADS = re.compile(r"--with |--toolchain |toolchains (install|remove)")
FAILS = "run examples/strided_update.py"  # it is the example of a wrong result


def fences(page):
    tokens = MarkdownIt().parse(page.read_text())
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def steps(page):
    for language, content in fences(page):
        if language == "python" and page.name != "architecture.md":  # that has only outlines
            yield "python", content
        elif language == "sh":
            called = re.finditer(r"(?:^|bin/)(fusionlab|pytest) (.*?)(?: +#.*)?$", content, re.M)
            yield from (match.groups() for match in called)


@pytest.mark.compiler
@pytest.mark.parametrize("page", [p for p in PAGES if any(steps(p))], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_their_order(page, tmp_path):
    for folder in ("cases", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for tool, given in steps(page):
        if tool == "python" and (named := re.match(r"# (\w+\.py)\n", given)):
            (tmp_path / named[1]).write_text(given)
        elif tool == "python":
            subprocess.run([sys.executable, "-c", given], cwd=tmp_path, check=True)
        elif tool == "pytest":
            subprocess.run([sys.executable, "-m", tool, *given.split()], cwd=tmp_path, check=True)
        elif DOWNLOADS.search(f"{given} "):
            name, *arguments = shlex.split(given)
            COMMANDS[name].make_context(name, arguments)
        else:
            ran = fusionlab(tmp_path, *shlex.split(given))
            assert ran.status == given.startswith(FAILS), (given, ran.out, ran.err)
    if page.name == "walkthrough.md":
        written = "".join(file.read_text() for file in tmp_path.rglob("*.md"))
        quoted = re.findall(r"^> (.+)", page.read_text(), re.M)
        assert quoted
        assert [line for line in quoted if line not in written] == []


@pytest.mark.parametrize(
    ("page", "command", "row"),
    [("virtual-gpu.md", "gpus", "half-h100"), ("toolchains.md", "toolchains", "january")],
)
def test_the_rows_for_a_users_tables_are_taken(tmp_path, page, command, row):
    (tmp_path / f"{command}.csv").write_text(dict(fences(ROOT / "docs" / page))["csv"])
    assert row in fusionlab(tmp_path, command, env={"FUSIONLAB_CONFIG": str(tmp_path)}).out


def test_the_workflow_posts_the_report_that_its_command_writes():
    workflow = dict(fences(ROOT / "docs" / "cases.md"))["yaml"]
    path, gpu = re.search(r"fusionlab run (\S+) --gpu (\S+)$", workflow, re.M).groups()
    assert f"cat reports/{report_name(Request.of([ROOT / path], gpu=gpu))}.md" in workflow
