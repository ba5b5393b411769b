"""Running PTX of the tests' own on the executor, over arrays in this process."""

import struct
from array import array
from functools import cache

from fusionlab import folders
from fusionlab.virtual_gpu.driver import build
from fusionlab.virtual_gpu.executor.runtime import (
    Effort,
    Executor,
    KernelCall,
    Libraries,
    MemoryRegion,
    Shape,
)

HEAD = """
.version 8.7
.target sm_90a
.extern .shared .align 128 .b8 shared[];
{functions}
.visible .entry test({parameters})
{{
  .reg .pred %p<9>; .reg .b8 %c<9>; .reg .b16 %h<9>; .reg .b32 %r<9>; .reg .b64 %rd<9>;
  .reg .f32 %f<9>; .reg .f64 %fd<9>; .reg .b32 thread, block, index; .reg .b64 array<4>, own<4>;
  mov.u32 thread, %tid.x; mov.u32 block, %ctaid.x; mad.lo.u32 index, block, %ntid.x, thread;
"""


@cache
def executor(finds_races):
    return Executor(Libraries(build.compiler(), folders.cache() / "kernels"), finds_races)


def words(values):
    return array("I", [0] * values if isinstance(values, int) else values)


def module(body, arrays=(), functions=""):
    """Return a kernel in which arrayN points to an array, and ownN to the thread's element."""
    parameters = ", ".join(f".param .u64 given{i}" for i in range(len(arrays)))
    loads = "".join(
        f"ld.param.u64 array{i}, [given{i}]; mad.wide.u32 own{i}, index, {each.itemsize}, array{i};"
        for i, each in enumerate(arrays)
    )
    return f"{HEAD.format(functions=functions, parameters=parameters)}{loads}\n{body}\n}}\n"


def launch(body, *arrays, threads=1, blocks=1, cluster=1, resident=64, shared=256, **options):
    """Run a kernel's body, and return its fault. `tracked` gives fields of the first region."""
    regions = [
        MemoryRegion(
            each.buffer_info()[0],
            len(each) * each.itemsize,
            index,
            **({} if index else options.get("tracked", {})),
        )
        for index, each in enumerate(arrays)
    ]
    call = KernelCall(
        module(body, arrays, options.get("functions", "")),
        Shape((blocks, 1, 1), (threads, 1, 1), (cluster, 1, 1), shared, resident),
        tuple(struct.pack("Q", region.start) for region in regions),
    )
    effort = options.get("effort", Effort.QUICK)
    return executor(options.get("finds_races", True)).launch(call, regions, effort)


def results(body, threads=1, blocks=1, **options):
    """Return what each thread leaves in %r0."""
    out = words(threads * blocks)
    fault = launch(
        f"{body} st.global.u32 [own0], %r0;", out, threads=threads, blocks=blocks, **options
    )
    assert fault is None
    return list(out)
