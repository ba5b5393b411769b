/* Error codes and their texts, which name any call that the virtual GPU lacks. */
#include <stdio.h>

#include "virtual_gpu.h"

static __thread cudaError_t last_error;
static char lacking[400];
int fusionlab_calls_lacked;

void not_implemented(const char *call) {
  snprintf(lacking, sizeof lacking, "the virtual GPU does not implement %s", call);
  fusionlab_calls_lacked++;
}

/* For the worker, before it makes a call fail. */
void fusionlab_explain(const char *text) { snprintf(lacking, sizeof lacking, "%s", text); }

/* For the stubs of a slim toolchain. */
void fusionlab_stub_called(const char *call) { not_implemented(call); }

/* For the worker: cuBLAS, cuDNN and their like turn CUDA's error into one of their own. */
const char *fusionlab_not_implemented(void) { return lacking; }

cudaError_t runtime_result(cudaError_t error) {
  if (error != cudaSuccess) last_error = error;
  return error;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

typedef struct {
  CUresult code;
  const char *driver_name, *runtime_name, *text;
} Error;

#define ERROR(driver, runtime, text) {driver, #driver, #runtime, text}
static const Error ERRORS[] = {
    ERROR(CUDA_SUCCESS, cudaSuccess, "no error"),
    ERROR(CUDA_ERROR_INVALID_VALUE, cudaErrorInvalidValue, "invalid argument"),
    ERROR(CUDA_ERROR_OUT_OF_MEMORY, cudaErrorMemoryAllocation, "out of memory"),
    ERROR(CUDA_ERROR_INVALID_DEVICE, cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(CUDA_ERROR_NOT_READY, cudaErrorNotReady, "device not ready"),
    ERROR(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, cudaErrorLaunchOutOfResources,
          "too many resources requested for launch"),
    ERROR(CUDA_ERROR_LAUNCH_FAILED, cudaErrorLaunchFailure, "unspecified launch failure"),
    ERROR(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, cudaErrorCooperativeLaunchTooLarge,
          "too many blocks in cooperative launch"),
    ERROR(CUDA_ERROR_INVALID_CLUSTER_SIZE, cudaErrorInvalidClusterSize, "invalid cluster size"),
    ERROR(CUDA_ERROR_NOT_SUPPORTED, cudaErrorNotSupported, lacking),
    {(CUresult)cudaErrorInvalidConfiguration, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidConfiguration",
     "invalid configuration argument"},
};
static const Error UNKNOWN = ERROR(CUDA_ERROR_UNKNOWN, cudaErrorUnknown, "unknown error");

static const Error *find(int code) {
  for (size_t i = 0; i < sizeof ERRORS / sizeof *ERRORS; i++)
    if ((int)ERRORS[i].code == code) return &ERRORS[i];
  return &UNKNOWN;
}

const char *cudaGetErrorName(cudaError_t error) { return find(error)->runtime_name; }
const char *cudaGetErrorString(cudaError_t error) { return find(error)->text; }
CUresult cuGetErrorName(CUresult error, const char **name) { return *name = find(error)->driver_name, CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char **text) { return *text = find(error)->text, CUDA_SUCCESS; }
