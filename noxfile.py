"""The project's checks and reports. `nox` alone runs the three checks that CI runs."""

import ast
import csv
import json
import shlex
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "typecheck", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"

PROJECT = nox.project.load_toml("pyproject.toml")
with Path("fusionlab/toolchains/toolchains.csv").open() as table:
    TOOLCHAINS = [row["name"] for row in csv.DictReader(table)]
PARTS = Path(".nox/cuda-results")  # a folder for each toolchain
ONE_VALUE_EACH = ["vocabulary=30522", "width=4096", "static=True"]  # so only toolchains vary
INDEX = """\
# Reports

One report for each file of [cases/](../cases), in half, with its JSON beside it.
`nox -s reports` writes them and this page.

| Report | Case | Verdict |
|---|---|---|
{rows}
[toolchains](toolchains.md) sets all cases side by side on every toolchain, CUDA 13 with
[a caveat](../docs/toolchains.md#cuda-13). `nox -s cuda` writes it, and its uncut version, which is
not kept in git.
"""


@nox.session
def lint(session):
    """Check style, formatting and the direction of imports."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", env={"PYTHONPATH": "."})


@nox.session
def typecheck(session):
    """Check the source with strict mypy."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "typecheck"))
    session.run("mypy")


@nox.session
def tests(session):
    """Run the tests; arguments after -- go to pytest."""
    session.install("-e", ".[test]")
    session.run(
        "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", *session.posargs
    )


@nox.session
@nox.parametrize("toolchain", TOOLCHAINS, ids=TOOLCHAINS)
def cuda(session, toolchain):
    """Run the compiler tests and the cases on a toolchain, or `-- --python EXE` in its place."""
    session.install("-e", ".[test]")
    on = session.posargs or ["--toolchain", toolchain]
    if not session.posargs:
        session.run("fusionlab", "toolchains", "install", toolchain)
    session.notify("cuda_report")
    session.run("pytest", "tests/test_any_toolchain.py", env={"FUSIONLAB_TEST_ON": shlex.join(on)})
    saved = PARTS / f"{toolchain}.json"
    options = ["--dtype", "half", "--gpu", "h100", "--out", PARTS / toolchain, "--json", saved]
    options += [f"--param={setting}" for setting in ONE_VALUE_EACH]
    # What an old nvFuser lacks, or fails on, is for the report to show.
    session.run("fusionlab", "run", "cases", *on, *options, success_codes=[0, 1])
    if missed := [result["case"] for result in results_of(saved) if result["missed"]]:
        session.error(f"expectations were missed in {', '.join(missed)}")


@nox.session
def cuda_report(session):
    """Set the results of the cuda sessions side by side, in reports/toolchains.md."""
    session.install("-e", ".")
    saved = [file for name in TOOLCHAINS if (file := PARTS / f"{name}.json").exists()]
    session.run("fusionlab", "report", *saved, "--out", "reports", "--name", "toolchains")


@nox.session
def reports(session):
    """Write a report for each case file, in half, and their index."""
    session.install("-e", ".")
    rows = []
    for file in sorted(Path("cases").glob("*.py")):
        session.run("fusionlab", "run", file, "--dtype", "half")
        report = Path("reports", f"{file.stem}-half.md")
        about = ast.get_docstring(ast.parse(file.read_text())).splitlines()[0]
        verdict = report.read_text().split("**")[1]
        rows.append(f"| [{file.stem}]({report.name}) | {about} | {verdict} |\n")
    Path("reports/README.md").write_text(INDEX.format(rows="".join(rows)))


@nox.session
def bench(session):
    """Time fusionlab against today's way; names after -- pick some of the benchmarks."""
    session.install(".", env={"UV_COMPILE_BYTECODE": "1"})
    session.run("python", "benchmarks/bench.py", *session.posargs)


@nox.session
def thunder(session):
    """Check the example of a whole model, a Bart layer under Thunder."""
    session.install("-e", ".")
    saved = Path(session.create_tmp(), "layer.json")
    packages = ["--with", "lightning-thunder==0.2.6", "--with", "transformers==4.55.*"]
    options = ["--gpu", "h100", "--out", saved.parent, "--json", saved]
    session.run("fusionlab", "run", "examples/bart_layer_thunder.py", *packages, *options)
    calls = sorted(result["calls"] for result in results_of(saved))
    if calls != [2, 2, 4]:
        session.error(f"two passes should call three fusions 2, 2 and 4 times, not {calls}")


def results_of(file):
    return json.loads(file.read_text())["results"]
