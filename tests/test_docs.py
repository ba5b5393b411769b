"""The manual's commands and examples work, and its tables are whole."""

import dataclasses
import re
import shlex
import shutil
import subprocess
import sys
from typing import get_args, get_type_hints

import pytest
import typer
from markdown_it import MarkdownIt
from support import ROOT, fusionlab

from fusionlab.analysis.findings import KINDS
from fusionlab.cli.commands import app
from fusionlab.cli.saving import report_name
from fusionlab.model import program, result
from fusionlab.model.saved import load
from fusionlab.report import markdown
from fusionlab.runner.request import Request

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
# These download gigabytes, so their arguments are only parsed. nox's cuda and thunder run the like.
DOWNLOADS = re.compile(r"--with |--toolchain |toolchains (install|remove)")


def text(name):
    return (ROOT / "docs" / name).read_text()


def fences(page):
    tokens = MarkdownIt().parse(page.read_text())
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def steps(page):
    for language, content in fences(page):
        if language == "python":
            yield "python", content
        elif language == "sh":
            called = re.finditer(r"(?:^|bin/)(fusionlab|pytest) (.*?)(?: +#.*)?$", content, re.M)
            yield from (match.groups() for match in called)


@pytest.mark.compiler
@pytest.mark.parametrize("page", [p for p in PAGES if any(steps(p))], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_their_order(page, tmp_path):
    shutil.copytree(ROOT / "cases", tmp_path / "cases")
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
            assert ran.status == 0, (given, ran.out, ran.err)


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
    assert f"cat reports/{report_name(Request((ROOT / path,), gpus=(gpu,)))}.md" in workflow


@pytest.mark.parametrize("page", [*PAGES, ROOT / "reports" / "README.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_command_and_option_is_described():
    named = set(re.findall(r"`([\w-]+)", text("commands.md")))
    options = {o for each in COMMANDS.values() for p in each.params for o in p.opts if o[0] == "-"}
    assert {*COMMANDS, *options} <= named


def test_every_finding_and_source_of_a_reason_is_described():
    sources = get_args(get_type_hints(result.Reason)["source"])
    assert set(re.findall(r"^\| `(.*?)`", text("reports.md"), re.M)) == {*KINDS, *sources}


def test_every_field_of_the_json_is_described():
    sections = dict(part.split("\n", 1) for part in text("json.md").split("\n## ")[1:])

    def kinds(module):
        found = filter(dataclasses.is_dataclass, vars(module).values())
        return [kind for kind in found if kind.__module__ == module.__name__]

    def fields(kind):
        return {field.name for field in dataclasses.fields(kind)}

    for kind in kinds(result):
        first_column = " ".join(re.findall(r"^\| (`.*?) \|", sections[kind.__name__], re.M))
        assert set(re.findall(r"`(\w+)`", first_column)) == fields(kind)
    for kind in set(kinds(program)) - {program.Ref, program.DType}:
        assert fields(kind) <= set(re.findall(r"`(\w+)`", sections["Program"]))


def test_the_readme_quotes_the_committed_report():
    quoted = re.findall(r"^> (.+)", (ROOT / "README.md").read_text(), re.M)
    report = (ROOT / "reports" / "bart_attn-half.md").read_text().splitlines()
    assert len(quoted) > 4
    assert [line for line in quoted if line not in report] == []


@pytest.mark.parametrize("case", sorted((ROOT / "cases").glob("*.py")), ids=lambda case: case.stem)
def test_a_cases_committed_report_is_what_its_json_renders_to(case):
    name = f"{case.stem}-half"
    run = load(ROOT / "reports" / f"{name}.json")
    assert all(each.passed for each in run.results)
    for file, content in markdown.render(run, name).items():
        assert (ROOT / "reports" / file).read_text() == content, "run nox -s reports"
