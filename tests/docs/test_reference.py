"""The manual's links lead somewhere, and its tables are whole."""

import dataclasses
import re
from typing import get_args, get_type_hints

import pytest
import typer
from support import ROOT

from fusionlab.analysis.findings import KINDS
from fusionlab.cli.commands import app
from fusionlab.ir import program
from fusionlab.results import hardware, result

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
SAVED_HARDWARE = {hardware.Hardware, hardware.Limits, hardware.Peaks, hardware.Work}


def text(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "reports" / "examples" / "README.md"], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]


def test_every_command_and_option_is_described():
    named = set(re.findall(r"`([\w-]+)", text("commands.md")))
    shown = [p for each in COMMANDS.values() for p in each.params if not p.hidden]
    options = {option for each in shown for option in each.opts if option[0] == "-"}
    assert {*COMMANDS, *options} <= named


def test_every_finding_and_source_of_a_reason_is_described():
    sources = get_args(get_type_hints(result.Reason)["source"])
    assert set(re.findall(r"^\| `(.*?)`", text("reports.md"), re.M)) == {*KINDS, *sources}


def test_every_field_of_the_json_is_described():
    sections = dict(part.split("\n", 1) for part in text("json.md").split("\n## ")[1:])

    def kinds(module):
        found = filter(dataclasses.is_dataclass, vars(module).values())
        return {kind for kind in found if kind.__module__ == module.__name__}

    def fields(kind):
        return {
            each.name for each in dataclasses.fields(kind) if each.metadata != program.NOT_SAVED
        }

    for kind in (kinds(result) - set(result.Result.__bases__)) | SAVED_HARDWARE:
        first_column = " ".join(re.findall(r"^\| (`.*?) \|", sections[kind.__name__], re.M))
        assert set(re.findall(r"`(\w+)`", first_column)) == fields(kind)
    for kind in kinds(program) - {program.Ref, program.DType}:
        assert fields(kind) <= set(re.findall(r"`(\w+)`", sections["Program"]))


def test_the_architectures_tables_have_the_layers_of_the_import_contracts():
    contracts = re.findall(
        r"^layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S
    )
    tables = re.findall(r"^\| Layer \|.*?\n\n", text("architecture.md"), re.M | re.S)
    assert len(contracts) == 2
    for contract, table in zip(contracts, tables, strict=True):
        layers = re.findall(r'"(.*)"', contract)
        expected = {
            (number, name) for number, layer in enumerate(layers, 1) for name in layer.split(" | ")
        }
        rows = re.findall(r"^\| (\d+) \| (.*?) \|", table, re.M)
        assert {
            (int(number), name) for number, names in rows for name in re.findall(r"`(\w+)", names)
        } == expected


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`((?:\w+/)+(?:\w+\.py)?)`", text("architecture.md"))
    places = [ROOT, ROOT / "fusionlab", ROOT / "fusionlab" / "worker"]
    assert [name for name in named if not any((each / name).exists() for each in places)] == []
