"""Turning exceptions into failures."""

import pytest
from support.programs import Sketch

from fusionlab.dumps.ir import DumpError
from fusionlab.errors import FusionError
from fusionlab.worker.failures import describe

FILE = "/users/script.py"
ASSERTION = (
    ' INTERNAL ASSERT FAILED at "/opt/Fuser/csrc/ops/alias.cpp":58, please report a bug with repro '
    "script to NVFuser at https://github.com/NVIDIA/Fuser/issues. "
)
FRAMES = "\nException raised from reshape at alias.cpp:58\nframe #0: nvfuser::nvfCheckFail"


def failure_of(source, **names):
    with pytest.raises(BaseException) as caught:
        exec(compile(source, FILE, "exec"), names)
    return describe(caught.value, FILE)


def test_the_line_is_the_innermost_in_the_users_file():
    failure = failure_of("import json\ndef load():\n    json.loads('')\nload()")
    assert (failure.status, failure.line) == ("error", 3)
    assert failure.message.startswith("JSONDecodeError: Expecting value")


@pytest.mark.parametrize(("own_line", "line"), [(7, 7), (None, 2)])
def test_the_line_of_a_fusion_error_comes_first(own_line, line):
    failure = failure_of("\nraise error", error=FusionError("no output", own_line))
    assert (failure.message, failure.line) == ("no output", line)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\nx = (", "syntax error: '(' was never closed"),
        ("\nraise SystemExit(3)", "it called exit(3)"),
        ("\nassert False", "AssertionError"),
        ("\nraise RuntimeError", "RuntimeError"),
        ("\nraise RuntimeError('bad axis')", "bad axis"),
        ("\nraise KeyError(1)", "KeyError: 1"),
    ],
)
def test_a_message_names_the_exception_unless_nvfusers_words_are_enough(source, message):
    failure = failure_of(source)
    assert (failure.message, failure.line, failure.details) == (message, 2, None)


def test_an_unreadable_dump_is_not_blamed_on_the_user():
    message = describe(DumpError("no segment"), FILE).message
    assert message == "fusionlab cannot read what this nvFuser prints: no segment"


def test_a_package_is_suggested_only_if_it_is_known():
    def advice(module):
        return describe(ModuleNotFoundError("missing", name=module), FILE).message

    assert advice("thunder.core").endswith("--with lightning-thunder")
    assert "put utils.py or utils/ beside the script" in advice("utils")
    assert "--with utils" not in advice("utils")
    assert advice("os.no_such_part") == "ModuleNotFoundError: missing"


def test_a_dtype_in_torchs_spelling_gets_nvfusers():
    failure = failure_of("class DataType: pass\nDataType.float16")
    assert failure.message == "unknown dtype 'float16'; did you mean 'Half'?"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"bad axis{FRAMES}", "bad axis"),
        (f"{ASSERTION}No rank.{FRAMES}", "No rank. (nvFuser's assertion at alias.cpp:58)"),
        (f"a == b{ASSERTION}{FRAMES}", "a == b (nvFuser's assertion at alias.cpp:58)"),
        ("Expected a == b . Sizes differ", "Sizes differ"),
        (f"Expected (a)==(b) . Found 2 vs 1. {FRAMES}", "Expected (a)==(b) . Found 2 vs 1."),
        ("Cannot inline T3_l_float[iS1{i0}, rS2{i1}] ca_pos( 1 ) here", "Cannot inline T3 here"),
        ("Error from segmentation group 2: out of registers", "out of registers"),
        ("__global__ void k() {}\nCUDA NVRTC compile error: x", "CUDA NVRTC compile error: x"),
    ],
)
def test_nvfusers_error_is_cut_to_its_message_and_kept_whole_in_the_details(text, message):
    failure = describe(RuntimeError(text), FILE)
    assert (failure.message, failure.details) == (message, text.strip())


def test_a_long_error_keeps_its_start_in_the_message_and_its_end_in_the_details():
    failure = describe(RuntimeError(f"start {'x ' * 50_000}end"), FILE)
    assert failure.message.startswith("start") and len(failure.message) < 2_000
    assert failure.details.endswith("end") and len(failure.details) < 21_000


def test_a_secret_of_the_environment_is_hidden(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "open sesame")
    failure = describe(RuntimeError(f"refused open sesame{FRAMES}"), FILE)
    assert failure.message == "refused [secret]"
    assert "sesame" not in failure.details


def test_a_refused_op_comes_with_its_program_if_that_can_be_made():
    sketch = Sketch()
    program = sketch.program(sketch.op("neg", sketch.tensor(4)))
    error = RuntimeError("refused")
    error.fusionlab_program = lambda: program
    assert describe(error, FILE).program == program
    error.fusionlab_program = lambda: 1 / 0
    assert describe(error, FILE).program is None
