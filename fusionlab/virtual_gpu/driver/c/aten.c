/* Kernels that were compiled ahead of time, such as ATen's and cuBLAS's. Only names are known here. */
#include <stdlib.h>
#include <string.h>

#include "virtual_gpu.h"

enum { HINTS = 251 };

typedef struct {
  const void *stub;
  const char *name;
} Registered;

/* Libraries register their kernels while they load, which the loader does one at a time. */
static Registered *registered;
static size_t count, capacity;

void **__cudaRegisterFatBinary(void *binary) {
  static void *handle;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void **handle) {}
void __cudaUnregisterFatBinary(void **handle) {}
void __cudaRegisterVar(void **handle) {}
char __cudaInitModule(void **handle) { return 1; }

void __cudaRegisterFunction(void **handle, const char *stub, char *device_function, const char *name) {
  if (count == capacity) registered = realloc(registered, (capacity = 2 * capacity + 1024) * sizeof *registered);
  registered[count++] = (Registered){stub, name};
}

/* The last search for each stub is remembered, or searching would count as nvFuser's host time. */
static const char *name_of(const void *stub) {
  static __thread size_t hints[HINTS];
  size_t *hint = &hints[(uintptr_t)stub % HINTS];
  if (*hint < count && registered[*hint].stub == stub) return registered[*hint].name;
  for (*hint = count; (*hint)--;)
    if (registered[*hint].stub == stub) return registered[*hint].name;
  return "unnamed kernel";
}

/* Opting in to large shared memory is not tracked for these kernels, so all may use it. */
static Kernel kernel_of(const void *stub) {
  Kernel kernel = unknown_kernel(name_of(stub));
  kernel.max_dynamic_shared = gpu()->shared_optin;
  return kernel;
}

cudaError_t cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
                             cudaStream_t stream) {
  Kernel kernel = kernel_of(stub);
  CUresult result = launch_kernel(&kernel, &(Launch){.grid = grid, .block = block, .dynamic_shared = shared});
  return runtime_result(result == CUDA_ERROR_INVALID_VALUE ? cudaErrorInvalidConfiguration : (cudaError_t)result);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *stub, void **arguments) {
  return cudaLaunchKernel(stub, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes,
                          config->stream);
}

/* nvcc turns <<<...>>> into a push, a pop and a launch. */
static __thread Launch configured;
static __thread cudaStream_t configured_stream;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configured = (Launch){.grid = grid, .block = block, .dynamic_shared = shared};
  configured_stream = stream;
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
  *grid = configured.grid;
  *block = configured.block;
  *shared = configured.dynamic_shared;
  *stream = configured_stream;
  return cudaSuccess;
}

#if CUDART_VERSION >= 13000
cudaError_t __cudaGetKernel(const void **kernel, const void *stub) { return *kernel = stub, cudaSuccess; }

cudaError_t __cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **arguments, size_t shared,
                               cudaStream_t stream) {
  return cudaLaunchKernel(stub, grid, block, arguments, shared, stream);
}
#endif

cudaError_t cudaFuncSetAttribute(const void *stub, enum cudaFuncAttribute attribute, int value) {
  bool too_much = attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && value > gpu()->shared_optin;
  return runtime_result(too_much ? cudaErrorInvalidValue : cudaSuccess);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *stub) {
  int capability = gpu()->major * 10 + gpu()->minor;
  *attributes = (struct cudaFuncAttributes){
      .maxThreadsPerBlock = MAX_THREADS_PER_BLOCK,
      .maxDynamicSharedSizeBytes = DEFAULT_SHARED_PER_BLOCK,
      .ptxVersion = capability,
      .binaryVersion = capability,
  };
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *stub, int threads,
                                                                   size_t shared, unsigned flags) {
  Kernel kernel = kernel_of(stub);
  *blocks = blocks_per_sm(&kernel, threads, shared);
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *stub, int threads,
                                                          size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, stub, threads, shared, 0);
}

/* cuBLAS calls are recorded by name. Which kernels they would launch, only a real GPU shows.
 * cuBLAS's own headers need C++, so only the arguments that are read here are declared. */

enum { CUBLAS_OK = 0, DEFAULT_MODE = 0, HEURISTIC_RESULT_BYTES = 96 };

int cublasCreate_v2(void **handle) { return *handle = malloc(1), CUBLAS_OK; }
int cublasDestroy_v2(void *handle) { return free(handle), CUBLAS_OK; }
int cublasLtCreate(void **handle) { return cublasCreate_v2(handle); }
int cublasLtDestroy(void *handle) { return cublasDestroy_v2(handle); }
int cublasGetMathMode(void *handle, int *mode) { return *mode = DEFAULT_MODE, CUBLAS_OK; }
int cublasGetPointerMode_v2(void *handle, int *mode) { return *mode = DEFAULT_MODE, CUBLAS_OK; }
int cublasSetMathMode(void *handle) { return CUBLAS_OK; }
int cublasSetPointerMode_v2(void *handle) { return CUBLAS_OK; }
int cublasSetStream_v2(void *handle) { return CUBLAS_OK; }
int cublasSetWorkspace_v2(void *handle) { return CUBLAS_OK; }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
  memset(results, 0, HEURISTIC_RESULT_BYTES);
  *found = 1;
  return CUBLAS_OK;
}

void fusionlab_record_library_call(const char *name) { record_library_call(strdup(name)); } /* cuDNN's */

#define RECORDED(call) \
  int call(void *handle) { return record_library_call(#call), execute_library_call(#call), CUBLAS_OK; }
#define RECORDED_FOR_TYPE(T)                                                                 \
  RECORDED(cublas##T##gemm_v2) RECORDED(cublas##T##gemv_v2) RECORDED(cublas##T##gemmBatched) \
  RECORDED(cublas##T##gemmStridedBatched) RECORDED(cublas##T##trsm_v2)                       \
  RECORDED(cublas##T##trsmBatched) RECORDED(cublas##T##getrfBatched)                         \
  RECORDED(cublas##T##getrsBatched) RECORDED(cublas##T##geqrfBatched) RECORDED(cublas##T##gelsBatched)

RECORDED_FOR_TYPE(S)
RECORDED_FOR_TYPE(D)
RECORDED_FOR_TYPE(C)
RECORDED_FOR_TYPE(Z)
RECORDED(cublasLtMatmul)
RECORDED(cublasGemmEx)
RECORDED(cublasGemmStridedBatchedEx)
RECORDED(cublasSgemmEx)
RECORDED(cublasDotEx)
RECORDED(cublasSdot_v2)
RECORDED(cublasDdot_v2)
RECORDED(cublasCdotc_v2)
RECORDED(cublasCdotu_v2)
RECORDED(cublasZdotc_v2)
RECORDED(cublasZdotu_v2)
