"""What the value check says of faults that are planted in the PTX of nvFuser's kernels."""

import json
import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache

import torch

from fusionlab.analysis import wrong_values
from fusionlab.dumps import segments
from fusionlab.jobs import Abilities, ExecutorSettings
from fusionlab.plans import NvFuser
from fusionlab.probes import Values
from fusionlab.results.result import Profile
from fusionlab.virtual_gpu.driver import build
from fusionlab.virtual_gpu.executor.runtime import Executor
from fusionlab.worker.execution import eager
from fusionlab.worker.gpu import device
from fusionlab.worker.nvfuser.loading import load_frontend
from fusionlab.worker.plans import nvfuser
from fusionlab.worker.probes import values
from fusionlab.worker.record import user_file
from fusionlab.worker.record.recorder import Recorder

KERNELS = tempfile.TemporaryDirectory()
STORE = re.compile(r"(st\.global\S*)\s+(\[[^\]]*\]),\s*(\{[^}]*\}|%\w+);")
LAST_THREAD = """mov.u32 a, %ctaid.x; add.u32 a, a, 1; setp.eq.u32 planted, a, %nctaid.x;
    setp.eq.and.u32 planted, %tid.x, 63, planted;"""
ONE_BLOCK = "setp.eq.u32 planted, %ctaid.x, 3;"
SIGN_BITS = {1: 0x80808080, 2: 0x80008000, 4: 0x80000000, 8: 0x80000000}


def at_stores(condition, change):
    """Return an edit that rewrites each store, where `planted` is whether the condition holds."""

    def rewrite(store):
        registers = re.findall(r"%\w+", store[3])
        return f"{{ .reg .pred planted; .reg .b32 a; {condition} {change(store[0], registers)} }}"

    return lambda ptx: STORE.sub(rewrite, ptx)


def with_registers(instruction, step=1):
    def change(store, registers):
        edits = (f"@planted {instruction.format(each)};" for each in registers[step - 1 :: step])
        return "".join(edits) + store

    return change


def faults(dtype):
    size = torch.empty(0, dtype=dtype).real.element_size()
    negate = with_registers(f"xor.b32 {{0}}, {{0}}, {SIGN_BITS[size]}", 2 if size == 8 else 1)
    return {
        "none": lambda ptx: ptx,
        "lost tail": at_stores(LAST_THREAD, lambda store, _: f"@!planted {store}"),
        "zeroed tail": at_stores(LAST_THREAD, with_registers("mov.b32 {0}, 0")),
        "zeroed row": at_stores(ONE_BLOCK, with_registers("mov.b32 {0}, 0")),
        "wrong sign": at_stores(ONE_BLOCK, negate),
    }


def normalized(fd, dtype):
    x = torch.empty(512, 1024, dtype=dtype, device="cuda")
    t = fd.from_pytorch(x)
    if dtype.is_floating_point and dtype.itemsize < 4:
        t = fd.ops.cast(t, torch.float)
    if dtype.is_floating_point:
        t = fd.ops.mul(t, fd.ops.rsqrt(fd.ops.sum(fd.ops.mul(t, t), [1], keepdim=True)))
    t = fd.ops.add(fd.ops.mul(t, 32), 0 if dtype.is_floating_point else 7)
    fd.add_output(fd.ops.cast(t, dtype) if dtype.itemsize < 4 else t)
    return [x]


def two_steps(fd, second):
    x = torch.empty(512, 1024, device="cuda")
    first = fd.ops.segment_set(fd.ops.exp(fd.from_pytorch(x)))
    fd.add_output(fd.ops.linear(first, first) if second == "product" else fd.ops.sum(first, [0, 1]))
    return [x]


def record(define, argument):
    user_file.path = __file__
    with Recorder() as fd:
        given = define(fd, argument)
    return fd._recording(fd._program(given)).program


def check(profile, edits):
    """Return the failure, or else the outcome, with each edit of the PTX in turn."""
    os.environ["LD_PRELOAD"] = ""
    settings = ExecutorSettings(tuple(build.compiler()), KERNELS.name, 1 << 32)
    device.abilities = Abilities(computes_values=True, executor=settings)
    eager.start(settings)
    nvfuser.Replay = cache(nvfuser.Replay)  # so that nvFuser compiles once for all edits
    launch, told = Executor.launch, {}
    for name, edit in edits().items():
        eager.current.stopped = eager.current.fault = None
        eager.current.hooks.switch(is_on=True)
        Executor.launch = lambda self, call, regions, edit=edit: launch(
            self, replace(call, ptx=edit(call.ptx)), regions
        )
        checked = values.check_values(Values(profile.program, NvFuser()))
        failure = wrong_values.failure(checked, profile)
        told[name] = (
            failure.message if failure else f"{checked.check.outcome} {checked.check.detail}"
        )
    return told


def in_fork(function):
    """CUDA's state, and nvFuser's options, are set once in a process."""
    global task  # noqa: PLW0603
    task = function
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(run_task).result()


def run_task():
    return task()


def planted(define, argument, edits):
    program = in_fork(lambda: record(define, argument))
    seen = in_fork(lambda: nvfuser.OnNvFuser(NvFuser(), program).observe())
    found = segments.read(replace(program, values=seen.values), seen.dumps).segments
    profile = Profile(gpu=None, toolchain=None, program=program, segments=found)
    return in_fork(lambda: check(profile, edits))


def in_first(edit):
    return lambda ptx: edit(ptx) if "pointwise" in ptx else ptx


load_frontend()
DTYPES = ["float8_e4m3fn", "bfloat16", "half", "float", "double", "complex64", "int32"]
answers = {
    name: planted(normalized, getattr(torch, name), lambda name=name: faults(getattr(torch, name)))
    for name in DTYPES
}
OTHERS = {
    "gap": in_first(faults(torch.float)["lost tail"]),
    "shifted": in_first(lambda ptx: re.sub(r"(st\.global\S*\s+\[%rd\d+)", r"\1+8", ptx)),
    "lost arrival": lambda ptx: re.sub(
        r"atom\.global\.add\.u64\s+(%rd\d+).*;", r"mov.u64 \1, 0;", ptx
    ),
    "novel": lambda ptx: ptx.replace("ex2.approx", "ex2.novel"),
}
answers["sum"] = planted(two_steps, "sum", lambda: OTHERS)
answers["product"] = planted(two_steps, "product", lambda: {"gap": OTHERS["gap"]})
KERNELS.cleanup()
print(json.dumps(answers))
