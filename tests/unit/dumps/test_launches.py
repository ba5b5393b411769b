"""Parsing kernels and their calls, and attributing launches to segments."""

import pytest

from fusionlab.dumps import launches
from fusionlab.dumps.capture import RUN_MARK, Activity, trace_spans
from fusionlab.dumps.kernels import Argument, KernelCall, parse_calls, parse_kernels

NAME = "nvfuser_inner_persistent_f0_c1_r0_g2"


def kernel(cuda=""):
    (parsed,) = parse_kernels(
        f"======= Codegen output for kernel: {NAME} =======\n\n{cuda}\n\n{'=' * 38}\n\n"
        "ptxas         .     16 bytes stack frame, 12 bytes spill stores, 8 bytes spill loads\n"
        "ptxas info    : Used 40 registers, used 1 barriers, 128 bytes smem\n"
    )
    return parsed


def mark(phase):
    return f'{{ "name": "{RUN_MARK}", "ph": "{phase}", "pid": 1, "tid": 1, "ts": 5 }},\n'


def test_the_spans_of_threads_are_told_apart_and_come_as_they_began():
    marks = [("B", 1, 0), ("B", 2, 10), ("E", 2, 30), ("E", 1, 70)]
    line = '{{ "name": "scope", "ph": "{}", "pid": 1, "tid": {}, "ts": {}000000 }},\n'
    spans = trace_spans("".join(line.format(*each) for each in marks), "scope")
    assert [span.seconds for span in spans] == [70, 20]


def test_a_kernel_has_its_scheduler_and_the_figures_of_ptxas():
    parsed = kernel()
    assert (parsed.scheduler, parsed.registers, parsed.spill_bytes) == ("inner_persistent", 40, 12)


@pytest.mark.parametrize(
    ("cuda", "width"),
    [
        ("loadGlobalToLocal<__half, /*vec_size=*/8, /*is_volatile=*/false>(&T4[0], &T0[i]);", 8),
        ("T1[i] = T0[i];", 1),
        ("Hopper::cpAsyncBulkG2S(a, b);", None),
    ],
)
def test_the_vector_width_is_read_from_the_cuda(cuda, width):
    assert kernel(cuda).vector_width == width


def test_each_parameter_has_its_own_vector_width():
    cuda = """void k(Tensor<float, 1, 1> T0, Tensor<float, 1, 1> T10, Tensor<float, 1, 1> T1) {
      T4[i] = T0[2 * i];
      loadLocalToGlobal<float, /*vec_size=*/4, /*is_volatile=*/false>( &T1[i], &T4[0]);
    }"""
    assert kernel(cuda).tensor_widths == {"T0": 1, "T10": None, "T1": 4}


def test_a_call_has_its_grid_and_arguments():
    assert parse_calls("""\
Launch Parameters: BlockDim.x = 64, BlockDim.y = 4, BlockDim.z = -1, \
GridDim.x = 16, GridDim.y = -1, GridDim.z = -1, Smem Size = 128
Inputs:
  Tensor: shape: [4, 8], dtype: float, device: cuda:0, pointer: 4096, strides: [1, 4]
  2.5
Outputs:
  Tensor: shape: [4, 2], dtype: float, device: cuda:0, pointer: 8192
Intermediate global buffers:
  Tensor: shape: [1], dtype: long, device: cuda:0, pointer: 512
""") == [
        KernelCall(
            grid=(16, 1, 1),
            block=(64, 4, 1),
            inputs=(Argument((4, 8), (1, 4), 4096), None),
            outputs=(Argument((4, 2), (2, 1), 8192),),
        )
    ]


def test_a_launch_belongs_to_the_segment_whose_marks_are_around_it():
    one = mark("B") + mark("E")
    activities = [
        Activity("memset", position=None),
        Activity("cublasSgemm_v2", position=len(mark("B"))),
        Activity("_ZN2at6native11fill_kernelEv", position=len(one + mark("B"))),
        Activity(f"_ZN3nvf{len(NAME)}{NAME}Ev", position=0),  # its name outweighs its position
        Activity("memcpy", position=2 * len(one)),
    ]
    by_segment, unattributed = launches.attribute(activities, one * 2, [None, kernel()])
    assert [[(each.origin, each.name) for each in segment] for segment in by_segment] == [
        [("library", "cublasSgemm_v2")],
        [("aten", "fill_kernel"), ("generated", NAME)],
    ]
    assert [each.name for each in unattributed] == ["memset", "memcpy"]


GEMM, SPLIT_GEMM = "sm90_xmma_gemm_f16f16_execute_kernel__5x_cublas", "nvjet_hsh_64x8_splitK_TNT"
REDUCE = "_ZN8cublasLt19splitKreduce_kernelILi32ELi16EiEEv"
FILL = "_ZN2at6native11fill_kernelEv"
TO_NHWC, TO_NCHW = "_ZN5cudnn16nchwToNhwcKernelIfEEv", "_ZN5cudnn16nhwcToNchwKernelIfEEv"


@pytest.mark.parametrize(
    ("ops", "whole"),
    [
        ([["memset", SPLIT_GEMM, REDUCE]], [(SPLIT_GEMM, 3)]),
        ([["memset", GEMM, "memset", GEMM, REDUCE, GEMM]], [(GEMM, 2), (GEMM, 3), (GEMM, 1)]),
        ([[TO_NHWC, TO_NHWC, GEMM, TO_NCHW, FILL]], [(GEMM, 4), (FILL, 1)]),
        ([["memset", FILL, GEMM, "memset"]], [("memset", 1), (FILL, 1), (GEMM, 1), ("memset", 1)]),
        ([["memset"], [GEMM]], [("memset", 1), (GEMM, 1)]),
    ],
)
def test_the_parts_of_a_library_call_are_one_launch_with_all_their_time(ops, whole):
    activities = [Activity(name, at, us=1) for at, names in enumerate(ops) for name in names]
    assert [(each.name, each.us) for each in launches.with_whole_calls(activities)] == whole


def test_a_library_call_has_no_time_if_one_of_its_parts_has_none():
    parts = [Activity("memset", 0), Activity(GEMM, 0, grid=(4, 1, 1), us=5)]
    assert list(launches.with_whole_calls(parts)) == [Activity(GEMM, 0, grid=(4, 1, 1))]


@pytest.mark.parametrize(
    ("mangled", "name"),
    [
        (
            "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIlEEEEviT0_",
            "vectorized_elementwise_kernel<FillFunctor>",
        ),
        ("_ZN2at6native6sbtopk10gatherTopKIfjLi2EN3c104HalfEEEv", "gatherTopK"),
    ],
)
def test_a_mangled_name_is_cut_to_its_function(mangled, name):
    assert launches.short_name(mangled) == name
