"""Each instruction's result, by the PTX ISA's definition."""

import math
import random
import re
import struct
from array import array
from fractions import Fraction

import pytest
from support.kernels import launch, module, words

from fusionlab.virtual_gpu.executor.runtime import Effort
from fusionlab.virtual_gpu.executor.translate import to_c
from fusionlab.virtual_gpu.ptx.parser import Unsupported


def bits(x):
    return struct.unpack("I", struct.pack("f", x))[0]


def f(x):
    return f"0f{bits(x):08X}"


def d(x):
    return f"0d{struct.pack('>d', x).hex()}"


ONE_UP, NAN, INF = 1 + 2**-23, math.nan, math.inf
# Each leaves its result in the first operand of its last instruction.
RESULTS = {
    "add.s32 %r0, 0x7fffffff, 1": 0x80000000,
    "mul.hi.s32 %r0, -2, 0x40000000": 0xFFFFFFFF,
    "mul.hi.u64 %rd0, -1, -1": 2**64 - 2,
    "mul.wide.s32 %rd0, -2, 3": 2**64 - 6,
    "mad.wide.u32 %rd0, -1, 2, 2": 2**33,
    "mad.lo.s16 %h0, 300, 300, 1": 90001 % 2**16,
    "div.s32 %r0, -7, 2": 2**32 - 3,
    "rem.s32 %r0, -7, 2": 2**32 - 1,
    "div.u32 %r0, 7, -1": 0,
    "mov.b32 %r1, 0; div.s32 %r0, 7, %r1": 2**32 - 1,
    "mov.b32 %r1, -1; div.s32 %r0, 0x80000000, %r1": 0x80000000,
    "min.u32 %r0, -1, 5": 5,
    "min.s32 %r0, -1, 5": 2**32 - 1,
    "abs.s64 %rd0, -5": 5,
    "add.cc.u32 %r1, -1, 2; addc.u32 %r0, 5, 0": 6,
    "sub.cc.u32 %r1, 1, 2; subc.u32 %r0, 5, 0": 4,
    "mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, 4, 10": 14,
    "shl.b32 %r0, 1, 32": 0,
    "shr.s32 %r0, -8, 40": 2**32 - 1,
    "shr.u16 %h0, -8, 2": 0x3FFE,
    "shf.l.wrap.b32 %r0, 0x80000000, 1, 33": 3,
    "shf.r.clamp.b32 %r0, 1, 7, 40": 7,
    "popc.b64 %r0, -1": 64,
    "clz.b32 %r0, 0": 32,
    "clz.b64 %r0, 256": 55,
    "brev.b32 %r0, 3": 0xC0000000,
    "bfind.s32 %r0, -5": 2,
    "bfind.u32 %r0, 0": 2**32 - 1,
    "bfind.shiftamt.u32 %r0, 4": 29,
    "bfe.u32 %r0, 0xabcd, 4, 8": 0xBC,
    "bfe.s32 %r0, 0xabcd, 4, 8": 0xFFFFFFBC,
    "bfe.s32 %r0, 0x80000000, 30, 8": 0xFFFFFFFE,
    "bfi.b64 %rd0, 0xff, 1, 32, 4": 0xF00000001,
    "prmt.b32 %r0, 0x33221100, 0x77665584, 0xc751": 0xFF775511,
    "lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x96": 0x96,
    "cnot.b32 %r0, 0": 1,
    "mov.b16 %h1, 2; mov.b32 %r0, {1, %h1}": 0x20001,
    f"mov.f64 %fd1, {d(1.0)}; mov.b64 {{_, %r1}}, %fd1; mov.b32 %r0, %r1": 0x3FF00000,
    "mov.pred %p1, -1; not.pred %p2, %p1; xor.pred %p0, %p1, %p2": 1,
    f"setp.ne.f32 %p0, {f(NAN)}, {f(1)}": 0,
    f"setp.neu.f32 %p0, {f(NAN)}, {f(1)}": 1,
    f"setp.ltu.f32 %p0, {f(2)}, {f(1)}": 0,
    "setp.lt.u32 %p0, -1, 1": 0,
    "setp.lt.s32 %p1|%p2, 2, 1; setp.eq.and.s32 %p0, 1, 1, %p2": 1,
    "setp.gt.f16x2 %p1|%p2, 0x40003c00, 0x3c004000; mov.pred %p0, %p2": 1,
    f"set.eq.f32.f32 %f0, {f(2)}, {f(2)}": bits(1),
    "set.lt.u32.s32 %r0, -1, 0": 2**32 - 1,
    f"testp.subnormal.f32 %p0, {f(1e-40)}": 1,
    "mov.pred %p1, 0; selp.b32 %r0, 1, 2, !%p1": 1,
    f"max.f32 %f0, {f(NAN)}, {f(-1)}": bits(-1),
    f"min.f32 %f0, {f(0.0)}, {f(-0.0)}": bits(-0.0),
    f"max.NaN.f32 %f1, {f(1)}, {f(NAN)}; testp.notanumber.f32 %p0, %f1": 1,
    f"copysign.f32 %f0, {f(-1)}, {f(3)}": bits(-3),
    f"add.rp.f32 %f0, {f(1)}, {f(1e-30)}": bits(ONE_UP),
    f"add.rz.f64 %fd0, {d(1)}, {d(-1e-30)}": 0x3FEFFFFFFFFFFFFF,
    f"fma.rn.f32 %f0, {f(ONE_UP)}, {f(ONE_UP)}, {f(-1 - 2**-22)}": bits(2**-46),
    f"fma.rm.f32 %f0, {f(-1e-30)}, {f(1e-30)}, {f(1)}": bits(1) - 1,
    f"fma.rm.f32 %f0, {f(1)}, {f(1)}, {f(-1)}": bits(-0.0),
    f"mul.ftz.f32 %f0, {f(-1e-20)}, {f(1e-20)}": bits(-0.0),
    f"add.sat.f32 %f0, {f(1)}, {f(1)}": bits(1),
    f"ex2.approx.ftz.f32 %f0, {f(3)}": bits(8),
    f"rsqrt.approx.f32 %f0, {f(4)}": bits(0.5),
    f"div.approx.f32 %f0, {f(3e38)}, {f(-1e38)}": bits(-0.0),
    f"div.full.f32 %f0, {f(2.0**127)}, {f(2.0**127)}": bits(1),
    f"ex2.approx.f32 %f0, {f(-149)}": 1,
    f"ex2.approx.f32 %f0, {f(128)}": bits(INF),
    f"add.f32 %f0, 0fFFC01234, {f(1)}": 0x7FFFFFFF,
    f"sub.f32 %f1, {f(INF)}, {f(INF)}; mov.b32 %r0, %f1": 0x7FFFFFFF,
    "mov.f32 %f0, 0fFFC01234": 0xFFC01234,
    f"cvt.rn.bf16.s64 %h0, {2**60 + 2**52 + 1}": 0x5D81,
    f"cvt.rn.bf16.s64 %h0, {-(2**60) - 2**52 - 1}": 0xDD81,
    f"st.shared.f32 [0], {f(1e-40)}; red.shared.add.f32 [0], {f(0)}; ld.shared.f32 %f0, [0]": bits(
        1e-40
    ),
    f"st.global.f32 [array0+2000], {f(1e-40)}; red.global.add.f32 [array0+2000], {f(1e-40)}; "
    "ld.global.f32 %f0, [array0+2000]": 0,
    "add.f16x2 %r0, 0x3c004000, 0x3c003c00": 0x40004200,
    "fma.rn.relu.bf16x2 %r0, 0xbf804000, 0x40004000, 0": 0x00004080,
    "neg.f16 %h0, 0x3c00": 0xBC00,
    f"mul.rn.f32x2 %rd0, {bits(2) << 32 | bits(3)}, {bits(2) << 32 | bits(2)}": bits(4) << 32
    | bits(6),
    "cvt.s32.s8 %r0, 0x180": 2**32 - 128,
    "cvt.sat.u8.s32 %h0, -5": 0,
    f"cvt.rni.s32.f32 %r0, {f(2.5)}": 2,
    f"cvt.rmi.s32.f32 %r0, {f(-2.5)}": 2**32 - 3,
    f"cvt.rzi.s32.f32 %r0, {f(1e20)}": 2**31 - 1,
    f"cvt.rzi.s64.f64 %rd0, {d(-1e30)}": 2**63,
    f"cvt.rzi.u32.f32 %r0, {f(-3)}": 0,
    f"cvt.rzi.s32.f32 %r0, {f(NAN)}": 0,
    f"cvt.rpi.f32.f32 %f0, {f(1.25)}": bits(2),
    "cvt.rz.f32.u32 %f0, -1": bits(2**32 - 256),
    f"cvt.rn.f16.f32 %h0, {f(65520)}": 0x7C00,
    f"cvt.rz.f16.f32 %h0, {f(1e9)}": 0x7BFF,
    f"cvt.rn.bf16.f64 %h0, {d(1 + 2**-8 + 2**-40)}": 0x3F81,
    f"cvt.rn.bf16x2.f32 %r0, {f(1)}, {f(-2)}": 0x3F80C000,
    f"cvt.rn.satfinite.e4m3x2.f32 %h0, {f(1000)}, {f(-(2**-9))}": 0x7E81,
    f"cvt.rn.satfinite.e5m2x2.f32 %h0, {f(-INF)}, {f(NAN)}": 0xFB7F,
    "cvt.rn.satfinite.e4m3x2.f16x2 %h0, 0x3c40c000": 0x38C0,
    "cvt.rn.f16x2.e4m3x2 %r0, 0x7f7e": 0x7FFF5F00,
    "cvt.rn.f16x2.e5m2x2 %r0, 0x7c01": 0x7C000100,
    f"cvt.rn.satfinite.e2m1x2.f32 %c1, {f(100)}, {f(-1.25)}; "
    "cvt.rn.f16x2.e2m1x2 %r0, %c1": 0x4600BC00,
    f"cvt.rp.satfinite.ue8m0x2.f32 %h0, {f(1.5)}, {f(1)}": 0x807F,
    "st.shared.v2.u16 [shared], {0xff80, 1}; ld.shared.s8 %r0, [shared]": 2**32 - 128,
    "st.shared.u32 [shared], 5; atom.shared.inc.u32 %r1, [shared], 5; ld.shared.u32 %r0, [0]": 0,
    "st.shared.u32 [0], 5; atom.shared.cas.b32 %r1, [0], 5, 9; atom.shared.exch.b32 %r0, [0], 1": 9,
    "st.shared.u32 [8], 7; cvta.shared.u64 %rd1, shared; ld.u32 %r0, [%rd1+8]": 7,
}
STORED_AS = {"%r0": "b32", "%h0": "b16", "%rd0": "b64", "%f0": "f32", "%fd0": "f64"}


@pytest.mark.parametrize("effort", Effort)
def test_each_gives_its_result(effort):
    body = ""
    for index, code in enumerate(RESULTS):
        register = re.search(r"%\w+0\b", code.rpartition(";")[2])[0]
        body += f"{code};"
        if register == "%p0":
            body, register = f"{body} selp.b32 %r0, 1, 0, %p0;", "%r0"
        body += f"st.global.{STORED_AS[register]} [array0+{8 * index}], {register};\n"
    out = array("Q", [0] * 256)
    assert launch(body, out, effort=effort) is None
    assert dict(zip(RESULTS, out, strict=False)) == RESULTS


def test_every_half_converts_to_float_as_python_does():
    out = array("f", [0] * 2**16)
    body = "cvt.u16.u32 %h0, index; cvt.f32.f16 %f0, %h0; st.global.f32 [own0], %f0;"
    launch(body, out, threads=256, blocks=256)
    wanted = struct.unpack("65536e", array("H", range(2**16)))
    assert list(map(repr, out)) == list(map(repr, wanted))


@pytest.mark.parametrize("modifiers", ["rn", "rn.satfinite"])  # the quick way, and the general one
def test_floats_round_to_half_as_python_does(modifiers):
    draw = random.Random(0)
    halves = struct.unpack("31744e", array("H", range(0x7C00)))
    ties = [(a + b) / 2 for a, b in zip(halves, halves[1:], strict=False)]  # noqa: RUF007
    given = array(
        "f", ties + [draw.uniform(-1, 1) * 2.0 ** draw.randint(-28, 15) for _ in range(1025)]
    )
    out = array("H", [0] * len(given))
    body = (
        f"ld.global.f32 %f0, [own1]; cvt.{modifiers}.f16.f32 %h0, %f0; st.global.b16 [own0], %h0;"
    )
    launch(body, out, given, threads=256, blocks=128)
    assert out.tobytes() == struct.pack(f"{len(given)}e", *given)


def test_a_downward_fma_is_the_float_just_below_the_exact_result():
    draw = random.Random(1)
    a, b, c = (
        array("f", [draw.uniform(-1, 1) * 2.0 ** draw.randint(-30, 30) for _ in range(1024)])
        for _ in range(3)
    )
    out = words(1024)
    loads = "".join(f"ld.global.f32 %f{i}, [own{i}];" for i in (1, 2, 3))
    launch(
        f"{loads} fma.rm.f32 %f0, %f1, %f2, %f3; st.global.f32 [own0], %f0;",
        out,
        a,
        b,
        c,
        threads=1024,
    )
    for code, *operands in zip(out, a, b, c, strict=True):
        x, y, z = map(Fraction, operands)
        got, above = struct.unpack("2f", words([code, code + (-1 if code >> 31 else 1)]))
        assert got <= x * y + z < above


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("mma.sync.aligned.m16n8k8 %r0, %r1;", "the instruction mma.sync.aligned.m16n8k8"),
        ("add.sat.s32 %r0, 1, 2;", "the modifier .sat of add.sat.s32"),
        ("prmt.b32.f4e %r0, 1, 2, 3;", "the modifier .f4e of prmt.b32.f4e"),
        ("max.xorsign.abs.f32 %f0, %f1, %f2;", "the modifier .xorsign of"),
        ("cvt.rs.f16x2.f32 %r0, %f1, %f2;", "the modifier .rs of"),
        ("cvt.rna.tf32.f32 %r0, %f1;", "the instruction cvt.rna.tf32.f32"),
        ("max.f32 %f0, %f1, %f2, %f3;", "max.f32 with 4 operands"),
        ("mov.u64 %rd0, %globaltimer;", "the operand %globaltimer"),
        ("call.uni vprintf, ();", "a call of vprintf"),
    ],
)
def test_what_is_not_known_is_named(code, named):
    with pytest.raises(Unsupported, match=re.escape(named)):
        to_c(module(code))


def test_no_instruction_ignores_a_modifier():
    others = [
        *("bar.sync 0", "barrier.cluster.wait", "shfl.sync.up.b32 %r0, 1, 1, 0, -1", "membar.gl"),
        *(
            "cp.async.wait_all",
            "cp.async.ca.shared.global [0], [%rd0], 4",
            "nanosleep.u32 1",
            "ret",
        ),
        *("mbarrier.inval.shared.b64 [0]", "griddepcontrol.wait", "fence.proxy.async", "trap"),
    ]
    for code in [*(each.rpartition("; ")[2] for each in RESULTS), *others]:
        to_c(module(f"{code};"))
        opcode, _, operands = code.partition(" ")
        with pytest.raises(Unsupported, match=r"\.novel"):
            to_c(module(f"{opcode}.novel {operands};"))


@pytest.mark.parametrize("effort", [Effort.QUICK, Effort.VECTORIZED])
def test_an_approximate_power_of_two_is_within_the_two_units_that_ptx_allows(effort):
    draw = random.Random(2)
    given, out = array("f", [draw.uniform(-126, 127) for _ in range(4096)]), words(4096)
    body = "ld.global.f32 %f1, [own1]; ex2.approx.f32 %f0, %f1; st.global.f32 [own0], %f0;"
    launch(body, out, given, threads=256, blocks=16, effort=effort)
    assert max(abs(got - bits(2**x)) for got, x in zip(out, given, strict=True)) <= 2
