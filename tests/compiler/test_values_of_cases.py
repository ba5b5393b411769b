"""The executor on every scheduler, and on the shipped cases at small sizes."""

import sys

import pytest
from support import ROOT
from support.command import run

SCHEDULERS = ROOT / "tests" / "data" / "cases" / "schedulers.py"
SMALLER = {
    "bart_attn": ("8, 1024, 16, 64", "2, 64, 4, 64"),
    "bert_layer": ("8, 128, 12, 768", "2, 32, 4, 256"),
    "gather_cross_entropy": ("32, 128, 20", "4, 32, 5"),
    "longformer_window": ("12, 4096, 64, 512", "3, 128, 16, 64"),
    "rms_norm": ("TOKENS = 8192", "TOKENS = 200"),
    "rope": ("(32, 8), 4096", "(4, 2), 50"),
}


def not_equal(ran):
    checks = ((r["case"], r["error"], r["check"] or {}) for r in ran.results)
    return [each for each in checks if each[2].get("outcome") != "equal"]


def test_every_scheduler_gives_the_references_values(tmp_path):
    ran = run(tmp_path, SCHEDULERS, "--values")
    assert (ran.status, not_equal(ran), len(ran.results)) == (0, [], 19)
    cuda = "".join(segment["cuda"] or "" for r in ran.results for segment in r["segments"])
    for means in ("gridReduce", "clusterReduce", "cpAsyncBulkG2S", "TensorTileG2S", "setmaxnreg"):
        assert means in cuda


def test_other_architectures_do_too_and_zig_can_be_the_compiler(tmp_path):
    zig = {"CC": f"{sys.executable} -m ziglang cc"}
    ran = run(tmp_path, SCHEDULERS, "--values", "-k", "grid", gpu="v100,b200,rtx5090", env=zig)
    assert (not_equal(ran), len(ran.results)) == ([], 6)


@pytest.mark.parametrize(("seed", "dtype"), list(enumerate(["half", "bfloat16"])))
def test_all_cases_are_equal(tmp_path, seed, dtype):
    for file in (ROOT / "cases").glob("*.py"):
        sizes, small = SMALLER[file.stem]
        assert sizes in file.read_text()
        source = file.read_text().replace(sizes, small)
        (tmp_path / file.name).write_text(f"{source}\ntorch.manual_seed({seed})\n")
    sizes = ["vocabulary=1001", "width=520", f"static={seed > 0}"]
    ran = run(tmp_path, ".", "--values", "--dtype", dtype, *(f"--param={each}" for each in sizes))
    assert (not_equal(ran), len(ran.results)) == ([], 14)
