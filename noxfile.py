"""The project's checks and reports. `nox` alone runs the three checks that CI runs."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "typecheck", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"

PROJECT = nox.project.load_toml("pyproject.toml")
with Path("fusionlab/targets/toolchains.csv").open() as table:
    TOOLCHAINS = [row["name"] for row in csv.DictReader(table)]
PARTS = Path(".nox/cuda-results")  # a folder for each toolchain
ONE_VALUE_EACH = ["vocabulary=30522", "width=4096", "static=True"]  # so only toolchains vary
FUSION_CASES = sorted(Path("cases").glob("*.py"))  # Thunder needs a newer torch than some have
OWN_MODELS = ["cases/models/bart_attention.py", "cases/models/llama_layer.py"]
HUGGING_FACE = ["cases/models/hugging_face.py", "--with", "transformers==5.27.1", "--gpu", "h100"]
WRONG_IN_NVFUSER = {"bart.forward.6", "longformer.forward.17"}  # see docs/pytorch.md
EXAMPLES = "reports/examples"
EXAMPLE_CASES = ["cases/bart_attn.py", "cases/bert_layer.py", "cases/longformer_window.py"]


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
    # In the files' own order the quick unit tests come last, and so all processes end together.
    parallel = ["-n", "auto", "--maxprocesses=4", "--dist=loadfile", "--no-loadscope-reorder"]
    # The tests start the command many times, which takes a second longer without bytecode.
    session.run("pytest", *parallel, *session.posargs, env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session
@nox.parametrize("toolchain", TOOLCHAINS, ids=TOOLCHAINS)
def cuda(session, toolchain):
    """Run the compiler tests and the cases on a toolchain, or `-- --python EXE` in its place."""
    session.install("-e", ".[test]")
    on = session.posargs or ["--toolchain", toolchain]
    if not session.posargs:
        session.run("fusionlab", "toolchains", "install", "--slim", toolchain)
    session.notify("cuda_report")
    tests = "tests/compiler/test_any_toolchain.py"
    session.run("pytest", tests, env={"FUSIONLAB_TEST_ON": shlex.join(on)})
    saved = PARTS / f"{toolchain}.json"
    options = ["--dtype", "half", "--gpu", "h100", "--out", PARTS / toolchain, "--json", saved]
    options += [f"--param={setting}" for setting in ONE_VALUE_EACH]
    # What an old nvFuser lacks, or fails on, is for the report to show.
    session.run("fusionlab", "run", *FUSION_CASES, *on, *options, success_codes=[0, 1])
    if missed := [result["case"] for result in results_of(saved) if result["missed"]]:
        session.error(f"expectations were missed in {', '.join(missed)}")


@nox.session
def cuda_report(session):
    """Set the results of the cuda sessions side by side, in the example toolchains.md."""
    session.install("-e", ".")
    saved = [file for name in TOOLCHAINS if (file := PARTS / f"{name}.json").exists()]
    session.run("fusionlab", "report", *saved, "--out", EXAMPLES, "--name", "toolchains")


@nox.session
def reports(session):
    """Write the example reports again."""
    session.install("-e", ".")
    for file in EXAMPLE_CASES:
        session.run("fusionlab", "run", file, "--dtype", "half", "--out", EXAMPLES)
    folder = Path(session.create_tmp())
    session.run(
        "fusionlab",
        "run",
        *HUGGING_FACE,
        "-k",
        "llama",
        "--out",
        folder,
        "--json",
        folder / "llama",
    )
    session.run("fusionlab", "report", folder / "llama", "--out", folder, "--name", "llama")
    shutil.copy(folder / "llama.md", EXAMPLES)


@nox.session
def bench(session):
    """Time fusionlab against plain scripts; names after -- pick some of the benchmarks."""
    session.install(".", env={"UV_COMPILE_BYTECODE": "1"})
    session.run("python", "benchmarks/bench.py", *session.posargs)


@nox.session
def times(session):
    """Fit and score the time model: `-- PATH` names the folder of measurements."""
    session.install("-e", ".")
    session.run("python", "benchmarks/times.py", *session.posargs)


@nox.session
def models(session):
    """Run the PyTorch models of the cases, with their values and against torch.compile."""
    session.install("-e", ".")
    options = ["--gpu", "h100", "--values", "--against", "compile", "--out", session.create_tmp()]
    session.run("fusionlab", "run", *OWN_MODELS, *options)


@nox.session
def hugging_face(session):
    """Run the six models of transformers with their values, and merge each."""
    session.install("-e", ".")
    folder = Path(session.create_tmp())
    saved = folder / "results.json"
    session.run(
        "fusionlab", "run", *HUGGING_FACE, "--out", folder, "--json", saved, success_codes=[0, 1]
    )
    if (
        failed := {each["case"] for each in results_of(saved) if each["error"]}
    ) != WRONG_IN_NVFUSER:
        session.error(f"{sorted(failed)} failed, and not {sorted(WRONG_IN_NVFUSER)}")
    for name in ("bart", "bert", "longformer", "llama", "gpt2", "vit"):
        output = folder / f"{name}_merged.py"
        session.run("fusionlab", "merge", *HUGGING_FACE, "-k", name, "--output", output)


@nox.session
def upstream(session):
    """Run nvFuser's own value tests and its tutorial: `-- PATH` names a checkout of it."""
    session.install("-e", ".")
    session.run("python", "benchmarks/upstream.py", *session.posargs)


@nox.session
def gpu(session):
    """Compare this machine's GPU with its virtual twin. It takes `-- --python EXE` too."""
    session.install("-e", ".")
    session.run("python", "benchmarks/gpu.py", *session.posargs)


def results_of(file):
    return json.loads(file.read_text())["results"]
