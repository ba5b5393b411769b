"""Repros that are written as tests."""

import json

import pytest
from support.command import FIRST, PRELUDE, fusionlab, run, schedulers

FILES = {
    "kit/__init__.py": "",
    "kit/sizes.py": "WIDTH = 160\n",
    "kit/conftest.py": """
import pytest, torch

@pytest.fixture(params=[96, 128])
def x(request):
    from .sizes import WIDTH
    return torch.ones(request.param, WIDTH, device="cuda")
""",
    "kit/bench_block.py": """
import pytest, torch
from nvfuser_direct import FusionDefinition
from .sizes import WIDTH

def squash(fd, t):
    return fd.ops.tanh(t)

def go(x, total=False):
    with FusionDefinition() as fd:
        y = squash(fd, fd.define_tensor([-1, -1], True))
        fd.add_output(fd.ops.sum(y, [1]) if total else y)
    return fd.execute([x])

def test_first_failure():
    raise KeyError("first")

@pytest.mark.parametrize("mode", ["plain", "total"])
def test_block(mode):
    go(torch.ones(8, WIDTH, device="cuda"), total=mode == "total")

class TestRows:
    def test_rows(self, x):
        go(x)

@pytest.mark.skip(reason="too slow")
def test_skipped():
    go(torch.ones(1, 1, device="cuda"))

@pytest.mark.parametrize("n", [3])
def test_second_failure(n):
    assert n == 4

def check_shape(tensor, shape):
    assert tensor.shape == shape

def test_third_failure():
    check_shape(torch.ones(4, device="cuda"), (5,))

def test_fourth_failure(monkeypatch):
    monkeypatch.setenv("MINE", "Zq8Lm2Xv9Rt4Yb7N")
    raise KeyError("Zq8Lm2Xv9Rt4Yb7N")
""",
}


@pytest.fixture(scope="module")
def ran(folder):
    (folder / "kit").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return run(folder, "kit/bench_block.py")


def test_variants_are_named_after_the_test_and_its_parameters(ran):
    assert [(r["case"], r["params"], schedulers(r)) for r in ran.results[:2]] == [
        ("test_block", {"mode": "plain"}, ["pointwise"]),
        ("test_block", {"mode": "total"}, ["reduction"]),
    ]


def test_fixtures_come_from_the_conftest(ran):
    assert [(r["case"], r["params"], r["outputs"][0]["shape"]) for r in ran.results[2:]] == [
        ("test_rows", {"x": 96}, [96, 160]),
        ("test_rows", {"x": 128}, [128, 160]),
    ]


def test_each_failure_and_skip_is_named(ran):
    assert (ran.status, "**4 failures in scripts or tests. " in ran.report) == (1, True)
    for told in (ran.report, " ".join(ran.err.split())):
        assert "`test_first_failure`, which failed at line 16" in told
        assert "`test_second_failure[n=3]`, which failed at line 32" in told
        assert "`test_third_failure`, which failed at line 35" in told
        assert "`test_fourth_failure`, which failed at line 42: `KeyError: '[secret]'`" in told
        assert "skips `test_skipped`: `too slow`" in told


TESTS = """```python
    def test_method(self):
        def method(fd):
            fd.add_output(fd.ops.neg(fd.define_tensor([-1], [True])))
        with self.subTest(n=8):
            x = torch.ones(8, device="cuda")
            out, _ = self.exec_nvfuser(method, [x], _disable_options=["fma"])
        self.assertEqual(out[0], -1)
```
And with pytest:
```python
def test_fixture(nvfuser_direct_test):
    def fixture(fd):
        fd.add_output(fd.define_tensor([-1], [True]).exp())
    def go():
        return nvfuser_direct_test.exec_nvfuser(fixture, [torch.ones(16, device="cuda")])
    assert go()[0][0].sum().item() == 43.5

def test_broken():
    FusionDefinition().execute(missing)

def test_swept(dtype):
    plain(dtype)

def plain(dtype=torch.float):
    x = torch.ones(32, device="cuda", dtype=dtype)
    with FusionDefinition() as fd:
        fd.add_output(fd.ops.abs(fd.from_pytorch(x)))
    FusionDefinition(fd.id()).execute([x])

class TestIssue:
    @torch.no_grad()
    def test_plain(self):
        plain()
```
"""


def test_pasted_tests_get_nvfusers_harness(tmp_path):
    (tmp_path / "issue.md").write_text(TESTS)
    ran = run(tmp_path, "issue.md")
    moved = [(each["case"], each["segments"][0]["bytes"]) for each in ran.results]
    assert moved == [("test_method", 64), ("test_fixture", 128), ("test_plain", 256)]
    assert ran["test_plain"]["calls"] == 1
    assert ran["test_method"]["program"]["disable"] == ["fma"]
    assert "cannot run `test_swept` without the fixture" in ran.report
    assert (ran.status, "`test_broken`, which failed at line 20" in ran.report) == (1, True)


def test_a_file_whose_only_test_fails_is_no_new_failure_on_another_line(tmp_path):
    (tmp_path / "fine.py").write_text(PRELUDE + FIRST)
    text = "import nvfuser_direct\ndef test_a():\n    assert 1 == 2\n    FusionDefinition()\n"
    for name, above in {"a": "", "b": "# moved\n"}.items():
        (tmp_path / "test_x.py").write_text(above + text)
        ran = run(tmp_path, "fine.py", "test_x.py")
        assert "which failed at line" in ran.err
        (tmp_path / f"{name}.json").write_text(ran.out)
    old = json.loads((tmp_path / "a.json").read_text())
    del old["failure_causes"]
    (tmp_path / "old.json").write_text(json.dumps(old))
    for before in ("a.json", "old.json"):
        assert fusionlab(tmp_path, "diff", before, "b.json", "--fail-on-regression").status == 0


TWELVE = """
import pytest, torch
from nvfuser import FusionDefinition
from nvfuser.testing.utils import is_pre_ampere

def negate(fd):
    fd.add_output(fd.ops.neg(fd.define_tensor([-1], True)))

@pytest.mark.skipif(is_pre_ampere(), reason="too old")
@pytest.mark.parametrize("blocks", range(1, 13))
def test_sum(blocks, nvfuser_direct_test):
    print("running", blocks)
    with FusionDefinition() as fd:
        negate(fd)
    nvfuser_direct_test.exec_nvfuser(negate, [torch.ones(128 * blocks, device="cuda")])

def test_unwanted():
    from nvfuser.testing.utils import requiresJAX

def test_timed(benchmark): ...
"""


@pytest.mark.parametrize(
    "keyword", ["test_sum[1]", "test_sum[blocks=1]", "t.py::test_sum[1]", "sum and 1]"]
)
def test_k_picks_tests_before_they_run(tmp_path, keyword):
    (tmp_path / "t.py").write_text(TWELVE)
    ran = run(tmp_path, "t.py", "-k", keyword)
    picked = [1, 11] if " and " in keyword else [1]
    assert [each["params"]["blocks"] for each in ran.results] == picked
    assert ran.err.count("running") == len(picked)
    assert (ran.status, json.loads(ran.out)["notes"]) == (0, [])


def test_a_keyword_that_picks_nothing_gets_the_names(tmp_path):
    (tmp_path / "t.py").write_text(TWELVE)
    ran = run(tmp_path, "t.py", "-k", "test_sum[13]")
    assert ran.status == 2
    assert "There are test_sum[blocks=1], test_sum[blocks=2]" in ran.err


def test_a_missing_fixture_or_helper_is_named(tmp_path):
    (tmp_path / "t.py").write_text(TWELVE)
    ran = run(tmp_path, "t.py", "-k", "not sum")
    assert ran.status == 2
    assert "`test_timed` without the fixture `benchmark`: add --with pytest-benchmark" in ran.err
    assert "nvfuser.testing.utils.requiresJAX is a helper of nvFuser's own tests" in ran.err
