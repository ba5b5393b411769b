"""What every run checks: at smaller sizes if need be, for races, and against float64."""

import re
import resource
import subprocess

import pytest
from support import ROOT
from support.command import COMMAND, found, line_of, run, run_cases, write_cases

BODY = """
inf, nan = float("inf"), float("nan")

def given(fd, *inputs):
    return [fd.from_pytorch(each) for each in inputs]

def of(fd, function, *inputs):
    outputs = function(fd.ops, *given(fd, *inputs))
    for each in outputs if isinstance(outputs, (list, tuple)) else [outputs]:
        fd.add_output(each)
    return inputs

def softmax(o, x):
    weights = o.exp(o.sub(x, o.max(x, [1], keepdim=True)))
    return o.div(weights, o.sum(weights, [1], keepdim=True))

def floats(*values):
    return torch.tensor(values, device="cuda")

@case
def large(fd):
    return of(fd, lambda o, x: o.log(x), torch.rand(1 << 20, 1 << 13, device="cuda") + 1)

@case
def large_and_wrong(fd):
    view = cuda(1 << 18, 2048)[:, :1024]
    (t,) = given(fd, view)
    fd.add_output(fd.ops.mul(t, 2.0), t)
    return [view]

@case
def large_with_own_values(fd):
    x = torch.arange(1024.0, device="cuda").expand(8, 8192, 1024).contiguous()
    return of(fd, lambda o, x: o.cast(o.mul(o.permute(x, [1, 0, 2]), 128.0), torch.half), x)

@case
def large_and_costly_inputs(fd):
    return of(fd, lambda o, x: o.neg(x), cuda(8192, 8192) @ cuda(8192, 8192))

@case
def large_with_its_own_maximum(fd):
    x = cuda(64, 512, 1024) * 200
    return of(fd, lambda o, x, most: o.exp(o.sub(x, most)), x, x.amax(-1, keepdim=True))

@case
def large_with_a_late_outlier(fd):
    x = cuda(1 << 15, 1024)
    x[-1] += 12
    return of(fd, lambda o, x: o.cast(o.exp(x), torch.half), x)

@case
def large_with_a_late_bad_index(fd):
    rows = torch.arange(1 << 15, device="cuda") // ((1 << 12) - 1)
    return of(fd, lambda o, t, rows: o.neg(o.index_select(t, rows, 0)), cuda(8, 1024), rows)

@case
def large_with_one_size_twice(fd):
    x, size = cuda(8192), fd.define_scalar(None, dtype=torch.long)
    fd.add_output(fd.ops.exp(fd.ops.broadcast_in_dim(fd.from_pytorch(x), [size, size], [1])))
    return [8192, x]

@case
def sigmoid(fd):
    return of(fd, lambda o, x: o.reciprocal(o.add(o.exp(o.neg(x)), 1.0)), cuda(4096) * 50)

@case
def unsorted(fd):
    return of(fd, lambda o, x: o.topk(x, fd.define_scalar(8), 1, True, False), cuda(16, 256))

@case
def one_long_sum(fd):
    return of(fd, lambda o, x: o.sum(x, [0]), cuda(3 << 29))

@case
def cannot_shrink(fd):
    return of(fd, lambda o, x: o.neg(o.slice(x, [0], [1 << 30])), cuda((1 << 30) + 8))

@case
def shifts(fd):
    x = cuda(65536)
    (t,) = given(fd, x)
    fd.add_output(fd.ops.sub(fd.ops.pad(fd.ops.slice(t, [1], [65536]), [0, 1]), t), t)
    return [x]

@case
def scatters_twice(fd):
    index = torch.randint(0, 8, (512,), device="cuda")
    inputs = [cuda(512), index, cuda(512)]
    x, at, source = (fd.from_pytorch(each, static_sizes=True) for each in inputs)
    fd.add_output(fd.ops.scatter(fd.ops.neg(x), at, source, 0))
    return inputs

@case(dtype=["float", "half", "bfloat16"])
def squares(fd, dtype):
    x = torch.full((64, 1024), 4.0, dtype=dtype, device="cuda")
    x[:25] = 16
    wide = fd.ops.cast(fd.from_pytorch(x), torch.float)
    total = fd.ops.sum(fd.ops.mul(wide, wide), [1], keepdim=True)
    total = fd.ops.cast(total, dtype)  # it ends at 65,504 in half
    fd.add_output(fd.ops.mul(wide, fd.ops.rsqrt(fd.ops.cast(total, torch.float))))
    return [x]

@case(fill=["-inf", "-1e9"])
def masked(fd, fill):
    keep = torch.arange(64, device="cuda") % 3 > 0
    mask = lambda o, keep, x: softmax(o, o.cast(o.where(keep, x, float(fill)), torch.float))
    return of(fd, mask, keep.expand(8, 64), cuda(8, 64, dtype=torch.half))

@case(flags=["of_mask", "of_infinities"])
def masked_with_flags(fd, flags):
    def compute(o, keep, x):
        filled = o.cast(o.where(keep, o.cast(x, torch.float), -1e9), torch.half)
        flag = o.logical_not(keep) if flags == "of_mask" else o.isinf(o.cast(filled, torch.float))
        return [o.exp(filled), flag]
    return of(fd, compute, torch.arange(64, device="cuda") % 3 > 0, cuda(64, dtype=torch.half))

@case
def all_overflows(fd):
    return of(fd, lambda o, x: o.div(o.exp(x), o.exp(x)), cuda(64) + 100)

@case
def fast_math(fd):
    import os
    os.environ["NVFUSER_ENABLE"] = "fast_math"
    tiny, huge = floats(1e-40, 1.0, 3.0), floats(1e38, 2.0, 1.0)
    compute = lambda o, x, a, b: [softmax(o, x), o.mul(a, 1e30), o.div(b, o.mul(b, 1.5))]
    return of(fd, compute, cuda(64, 1024) * 20, tiny, huge)

@case
def edges(fd):
    def compute(o, a, b):
        narrowed = o.cast(o.cast(a, torch.double), torch.int32)
        return [o.fmod(a, b), o.remainder(a, b), o.pow(a, 0.5), o.lerp(b, a, b), narrowed]
    return of(fd, compute, floats(1, -inf, inf, nan, 3e38, 2), floats(1e-40, 0.75, 0.75, 1, 0.1, 3))

@case
def integer_edges(fd):
    x, by = (torch.tensor(each, device="cuda") for each in ([-7, 7, -1, -8], [1, 2, 63, 0]))
    large = fd.define_scalar(2**53 + 1)
    return of(fd, lambda o, x, by: [o.logical_right_shift(x, by), o.pad(x, [1, -1], large)], x, by)

@case
def sorts_with_ties(fd):
    x = torch.randint(0, 9, (4, 64), device="cuda").float()
    def compute(o, x):
        return [*o.topk(x, fd.define_scalar(5), 1, True, True), o.argsort(x, 1, True, False)]
    return of(fd, compute, x)
"""


@pytest.fixture(scope="module")
def ran(folder):
    return run_cases(folder, BODY, checks=True)


def variant(ran, case, **params):
    (result,) = [
        r for r in ran.results if r["case"] == case and params.items() <= r["params"].items()
    ]
    return result


def test_a_variant_that_is_too_large_is_checked_at_smaller_sizes_and_says_so(ran):
    check = ran["large"]["check"]
    ((rows, columns),) = check["shapes"]
    assert (check["outcome"], rows * columns < 1 << 25) == ("equal", True)
    assert check["detail"].startswith("at full size, its kernels may use 64-bit indices")
    assert f"smaller inputs that get the same kernels: {rows}×{columns}." in ran.report
    assert ran["large"]["program"]["inputs"][0]["shape"] == [1 << 20, 1 << 13]


def test_a_wrong_result_shows_at_smaller_sizes_too(ran):
    result = ran["large_and_wrong"]
    assert (ran.status, result["check"]["outcome"]) == (1, "differs")
    assert "This was at smaller inputs with the same kernels" in result["error"]


def test_a_smaller_input_is_a_corner_of_the_users_own(ran):
    result = ran["large_with_own_values"]
    ((batch, rows, columns),) = result["check"]["shapes"]
    assert (columns, result["check"]["overflow"]["elements"]) == (1024, batch * rows * 512)


def test_the_first_screen_tells_where_the_check_falls_short(ran):
    first_screen = ran.report.partition("\n## ")[0]
    stand_ins, shorter = ran["large_and_costly_inputs"]["check"], ran["one_long_sum"]["check"]
    assert (stand_ins["on_random_inputs"], stand_ins["error"]) == (True, None)
    assert "1 was checked on random inputs, and not for overflow" in first_screen
    assert (shorter["outcome"], shorter["may_hide_overflow"]) == ("equal", True)
    assert "of them, an overflow at full size is not ruled out" in first_screen
    assert "`cannot_shrink`: values were not checked: it is too large" in first_screen


def test_smaller_sizes_raise_no_alarm_and_claim_no_more_than_they_show(ran):
    for name in ("large_with_its_own_maximum", "large_with_one_size_twice"):
        assert (ran[name]["check"]["outcome"], ran[name]["check"]["overflow"]) == ("equal", None)
    assert ran["large_with_its_own_maximum"]["check"]["shapes"]
    assert ran["large_with_a_late_outlier"]["check"]["may_hide_overflow"]
    assert not ran["large"]["check"]["may_hide_overflow"]
    assert "index 8 is out of range" in ran["large_with_a_late_bad_index"]["error"]


def test_an_overflow_that_reaches_no_output_stays_off_the_first_screen(ran):
    (finding,) = found(ran["sigmoid"], "overflow")
    assert "That does no harm to the outputs" in finding["summary"]
    assert "| `sigmoid` | overflow" not in ran.report


def test_an_open_order_is_no_error_against_float64(ran):
    assert (ran["unsorted"]["check"]["outcome"], ran["unsorted"]["check"]["error"]) == ("equal", 0)


def test_a_race_is_named_with_its_tensor_its_accesses_and_its_line(ran):
    line = line_of(BODY, "fd.ops.pad(fd.ops.slice(t")
    assert re.match(
        rf"the kernel \w+ of segment 0 \(line {line}\) has a race at offset \d+ \(element \d+\) of "
        r"input 0 \(T0\): thread .* writes \d+ bytes there, and thread .* reads there",
        ran["shifts"]["error"],
    )


def test_repeated_indices_of_a_scatter_are_the_users_doing(ran):
    result = ran["scatters_twice"]
    assert (result["status"], result["check"]["outcome"]) == ("ok", "not checked")
    assert "comes from your inputs" in result["check"]["detail"]


def test_an_overflow_has_its_line_its_count_and_its_error(ran):
    result, line = variant(ran, "squares", dtype="half"), line_of(BODY, "it ends at 65,504")
    (finding,) = found(result, "overflow")
    assert (result["check"]["outcome"], finding["lines"]) == ("equal", [line])
    assert "the cast to half gives inf or NaN in 25 of 64 elements" in finding["title"]
    assert result["check"]["error"] == pytest.approx((25 / 64) ** 0.5, abs=1e-3)
    row = rf"\| `squares` \| all right, .* \| \*\*overflows at line {line}\*\* \| all right, "
    assert re.search(row, ran.report)


def test_a_mask_is_no_overflow_and_an_output_that_is_all_nan_is_one(ran):
    for fill in ("-inf", "-1e9"):
        result = variant(ran, "masked", fill=fill)
        assert (found(result, "overflow"), result["check"]["error"] < 1e-6) == ([], True)
    (finding,) = found(ran["all_overflows"], "overflow")
    assert ("subtract the maximum" in finding["remedy"], finding["cause"]) == (True, "exp")
    assert ran["all_overflows"]["check"]["error"] == 1


def test_a_mask_beside_a_bool_output_is_an_overflow_only_if_it_changes_that_output(ran):
    result = variant(ran, "masked_with_flags", flags="of_mask")
    assert (result["check"]["outcome"], found(result, "overflow")) == ("equal", [])
    (finding,) = found(variant(ran, "masked_with_flags", flags="of_infinities"), "overflow")
    assert "22 of 64 elements" in finding["title"]
    assert finding["cause"] != "harmless"


@pytest.mark.parametrize("name", ["fast_math", "edges", "integer_edges", "sorts_with_ties"])
def test_right_kernels_raise_no_alarm(ran, name):
    assert (ran[name]["error"], ran[name]["check"]["outcome"]) == (None, "equal")


def test_an_input_that_overflows_as_it_is_retyped_fails_a_run_that_asks_for_that(tmp_path):
    body = """
@case
def scaled(fd):
    x = torch.tensor([1.0, 1e5], device="cuda")
    fd.add_output(fd.ops.mul(fd.from_pytorch(x), 1e-3))
    return [x]
"""
    ran = run_cases(tmp_path, body, "--dtype=half", "--fail-on=overflow", checks=True)
    (finding,) = found(ran["scaled"], "overflow")
    assert (ran.status, "input 0 as half" in finding["title"]) == (1, True)


def test_inputs_that_vanish_as_they_are_retyped_make_a_dtype_inexact(tmp_path):
    body = """
@case
def tiny(fd):
    x = cuda(64) * 1e-9
    fd.add_output(fd.ops.mul(fd.from_pytorch(x), 1e4))
    return [x]
"""
    ran = run_cases(tmp_path, body, "--dtype=float,half", checks=True)
    assert re.search(r"`tiny` \| all right, .* \| \*\*inexact, error 100%", ran.report)


def test_no_room_for_the_inputs_is_an_error(tmp_path):
    body = """
@case
def counted(fd):
    x = torch.arange(1 << 22, device="cuda")
    fd.add_output(fd.ops.neg(fd.from_pytorch(x)))
    return [x]
"""
    done = subprocess.run(
        [*COMMAND, "run", write_cases(tmp_path, body), "--gpu", "h100"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, 1 << 24)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "its inputs cannot be saved in the temporary folder" in done.stdout


def test_each_shipped_case_in_half_is_checked(tmp_path):
    """Bart, BERT and Longformer are in the example reports. One size stands for each sweep."""
    files = (ROOT / "cases" / f"{name}.py" for name in ("gather_cross_entropy", "rms_norm", "rope"))
    sizes = ["--param=vocabulary=50257", "--param=width=8192", "--param=static=True"]
    ran = run(tmp_path, *files, "--dtype=half", *sizes, checks=True)
    assert [result["check"]["outcome"] for result in ran.results] == ["equal"] * 6
