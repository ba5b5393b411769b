"""The example reports are up to date."""

import json
import re

import pytest
from support import ROOT
from support.command import fusionlab

from fusionlab.report import markdown
from fusionlab.results.saved import load

EXAMPLES = ROOT / "reports" / "examples"
CASES = ["bart_attn", "bert_layer", "longformer_window"]
MEASURED = {"compile_s", "host_us", "host_samples_us", "host_stake_us"}
ROUNDED = {"error", "errors"}  # their last digit depends on the CPU's vector instructions


def test_the_readme_quotes_the_committed_report():
    quoted = re.findall(r"^> (.+)", (ROOT / "README.md").read_text(), re.M)
    report = (EXAMPLES / "bart_attn-half.md").read_text().splitlines()
    assert len(quoted) > 4
    assert [line for line in quoted if line not in report] == []


@pytest.mark.parametrize("name", [f"{case}-half" for case in CASES])
def test_an_example_is_what_its_json_renders_to(name):
    run = load(EXAMPLES / f"{name}.json")
    assert all(each.passed for each in run.results)
    page = markdown.render(run, name)[f"{name}.md"]
    assert (EXAMPLES / f"{name}.md").read_text() == page, "run nox -s reports"


def steady(data):
    """Return JSON data without the figures that depend on this machine's CPU."""
    if isinstance(data, dict):
        return {key: steady(each) for key, each in data.items() if key not in MEASURED | ROUNDED}
    return list(map(steady, data)) if isinstance(data, list) else data


@pytest.mark.compiler
@pytest.mark.parametrize("case", CASES)
def test_an_example_has_the_facts_of_a_fresh_run(case, tmp_path):
    fresh = fusionlab(
        ROOT, "run", f"cases/{case}.py", "--dtype=half", "--gpu=h100", "--out", tmp_path, "--json=-"
    )
    committed = json.loads((EXAMPLES / f"{case}-half.json").read_text())["results"]
    assert fresh.status == 0
    assert steady(fresh.results) == steady(committed), "run nox -s reports"


def test_the_examples_stay_short():
    kept = [file for file in EXAMPLES.iterdir() if not file.name.endswith(".full.md")]
    assert sum(file.read_text().count("\n") for file in kept) < 3500
