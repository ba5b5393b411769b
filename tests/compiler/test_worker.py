"""Whatever a variant does, it costs one row."""

import os
import pty
import subprocess

import pytest
from support.command import COMMAND, FINE, FIRST, fusionlab, line_of, run, run_cases, write_cases

BODY = (
    FINE
    + """
import ctypes, os, sys, time

@case
def raises(fd):
    raise ValueError(f"bad {__file__} {os.environ['DEMO_TOKEN']}")

@case
def segfaults(fd):
    ctypes.string_at(0)

@case
def exits(fd):
    sys.exit(3)

@case
def exits_at_once(fd):
    os._exit(4)

@case
def hangs(fd):
    time.sleep(1000)

@case
def misspells(fd):
    fd.ops.permutte(fd.from_pytorch(cuda(4, 4)), [1, 0])

@case
def passes_the_wrong_arguments(fd):
    fd.ops.permute(fd.from_pytorch(cuda(4, 5)), order=[1, 0])

@case
def forgets_its_inputs(fd):
    fine(fd)

@case
def returns_other_inputs(fd):
    fine(fd)
    return [cuda(64, dtype=torch.half)]

@case
def fails_in_nvrtc(fd):
    x = cuda(64, dtype=torch.bfloat16)
    fd.add_output(fd.ops.silu(fd.from_pytorch(x)))
    return [x]

@case
def floods(fd):
    for _ in range(2000):
        print("x" * 10_000)
    return fine(fd)

@case
def pollutes(fd):
    torch.set_default_dtype(torch.double)
    return fine(fd)

@case
def comes_last(fd):
    assert torch.get_default_dtype() is torch.float32
    assert "LD_PRELOAD" not in os.environ or "libcuda" not in os.environ["LD_PRELOAD"]
    for name in ("typer", "rich", "tabulate", "pytest"):
        assert not __import__("importlib.util").util.find_spec(name), name
    return fine(fd)
"""
)


@pytest.fixture(scope="module")
def ran(folder):
    return run_cases(folder, BODY, "--timeout", "8", env={"DEMO_TOKEN": "hunter2hunter2"})


@pytest.mark.parametrize(
    ("case", "status", "cause", "place"),
    [
        ("raises", "error", "ValueError: bad …/cases.py [secret]", "raise ValueError"),
        ("segfaults", "crash", "SIGSEGV", "string_at"),
        ("exits", "error", "exit(3)", "sys.exit(3)"),
        ("hangs", "timeout", "8 s", "time.sleep"),
        ("misspells", "error", "unknown op 'permutte'; did you mean 'permute'?", "permutte"),
        ("passes_the_wrong_arguments", "error", "it takes (arg, dims)", "order="),
    ],
)
def test_a_failure_is_a_row_with_its_cause_and_line(ran, case, status, cause, place):
    assert ran[case]["status"] == status
    assert cause in ran[case]["error"]
    assert ran[case]["error_line"] == line_of(BODY, place)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("exits_at_once", "exited with status 4"),
        ("forgets_its_inputs", "must return the list of its inputs"),
        ("returns_other_inputs", "it is half, not float"),
        ("fails_in_nvrtc", "CUDA NVRTC compile error"),
    ],
)
def test_a_failure_with_no_line_of_its_own_has_the_cases(ran, case, cause):
    assert cause in ran[case]["error"]
    assert ran[case]["error_line"] == line_of(BODY, f"def {case}(") - 1


def test_cpp_frames_are_folded_away_and_the_script_is_kept(ran):
    assert "frame #" not in ran["fails_in_nvrtc"]["error"]
    assert "frame #" in ran["fails_in_nvrtc"]["error_details"]
    assert "fd.ops.silu" in ran["fails_in_nvrtc"]["script"]


def test_the_rest_still_run_each_in_a_bare_and_fresh_fork(ran):
    assert ran.status == 1
    assert [ran[case]["error"] for case in ("floods", "pollutes", "comes_last")] == [None] * 3
    assert len(ran.err) < 100_000


def test_no_secret_or_path_reaches_the_report(ran):
    for text in (ran.out, ran.report):
        assert "hunter2" not in text
        assert str(ran.folder) not in text
        assert "/site-packages/" not in text


def test_a_terminal_gets_a_progress_bar(tmp_path):
    write_cases(tmp_path, FIRST)
    ours, theirs = pty.openpty()
    arguments = [*COMMAND, "run", "cases.py", "-k", "first", "--gpu", "h100"]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(arguments, cwd=tmp_path, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"), open(ours, "rb", 0) as terminal:  # noqa: PTH123
            while True:
                shown += terminal.read(4096)
    assert "━" in shown.decode()
    assert "0/1" in shown.decode()


def test_a_file_that_fails_to_load_does_not_stop_the_others(tmp_path):
    (tmp_path / "all").mkdir()
    write_cases(tmp_path / "all", "import no_such_module", "a.py")
    write_cases(tmp_path / "all", FIRST, "b.py")
    (tmp_path / "all" / "helper.py").write_text("raise SystemExit('no case here')")
    ran = run(tmp_path, "all", "-k", "first")
    assert ran.status == 2
    assert "all/a.py:7: ModuleNotFoundError" in ran.err
    assert ran["first"]["file"] == "all/b.py"


SWEPT = """
def double(fd, t):
    return fd.ops.add(t, t)

def negate(fd, t):
    return fd.ops.neg(t)

@case(shape=(4, 8), op=[double, negate], dtype=torch.bfloat16)
def swept(fd, shape, op, dtype, unused=1):
    x = cuda(*shape, dtype=dtype)
    fd.add_output(op(fd, fd.from_pytorch(x)))
    return [x]
"""


def test_params_replace_a_cases_own_values(tmp_path):
    ran = run_cases(tmp_path, SWEPT, "--param", "shape=(2,3),(5,)", "--param", "op=negate")
    assert [result["params"] for result in ran.results] == [
        {"shape": shape, "op": "negate", "dtype": "bfloat16", "unused": 1}
        for shape in ([2, 3], [5])
    ]
    assert [result["segments"][0]["inputs"][0]["shape"] for result in ran.results] == [[2, 3], [5]]
    assert ran.results[0]["segments"][0]["ops"][0]["op"] == "neg"


def test_an_unknown_parameter_is_refused_with_the_nearest(tmp_path):
    ran = run_cases(tmp_path, SWEPT, "--param", "shap=3")
    assert (ran.status, ran.err) == (2, "error: unknown parameter 'shap'; did you mean 'shape'?\n")


def test_a_locale_without_utf8(tmp_path):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    body = '''
    @case
    def wide(fd):
        """Größe → ∞"""
        print("größer")
        x = cuda(64)
        fd.add_output(fd.ops.exp(fd.from_pytorch(x)))
        return [x]
    '''
    ran = fusionlab(tmp_path, "run", write_cases(tmp_path, body), "--gpu", "h100", env=ascii_only)
    assert (ran.status, "µs" in ran.out) == (0, True)
    assert "Größe → ∞" in ran.report
