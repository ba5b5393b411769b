"""Compiles two kernels with cuda.bindings before it loads either, and launches both."""

import ctypes

import torch
from cuda.bindings import driver, nvrtc
from nvfuser_direct import FusionDefinition


def compiled(value):
    source = f'extern "C" __global__ void fill(float* x) {{ x[threadIdx.x] = {value}; }}'
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"fill.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])
    cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin


def launched(cubin):
    x = torch.zeros(2, device="cuda")
    _, function = driver.cuModuleGetFunction(driver.cuModuleLoadData(cubin)[1], b"fill")
    arguments = (x.data_ptr(),), (ctypes.c_void_p,)
    (status,) = driver.cuLaunchKernel(function, 1, 1, 1, 2, 1, 1, 0, 0, arguments, 0)
    assert status == driver.CUresult.CUDA_SUCCESS
    return x


driver.cuInit(0)
first, second = map(launched, [compiled(2), compiled(3)])
print(first.tolist(), second.tolist())
with FusionDefinition() as fd:
    fd.add_output(fd.ops.neg(fd.from_pytorch(first)))
fd.execute([first])
