/* The device as the runtime and the driver report it: its description, entry points and streams. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "virtual_gpu.h"

static Gpu current;
static bool loaded;

static const char *setting(const char *field) {
  char variable[64];
  snprintf(variable, sizeof variable, "FUSIONLAB_VIRTUAL_%s", field);
  const char *value = getenv(variable);
  if (!value) {
    fprintf(stderr, "virtual GPU: %s is not set\n", variable);
    abort();
  }
  return value;
}

static void forget(void) { loaded = false; }

/* Each fork of a worker picks its own GPU. */
__attribute__((constructor)) static void forget_in_forks(void) { pthread_atfork(NULL, NULL, forget); }

const Gpu *gpu(void) {
  if (loaded) return &current;
  snprintf(current.title, sizeof current.title, "virtual %s", setting("title"));
#define READ(field) current.field = atoll(setting(#field))
  READ(major);
  READ(minor);
  READ(sms);
  READ(threads_per_sm);
  READ(blocks_per_sm);
  READ(shared_per_sm);
  READ(shared_optin);
  READ(l2_bytes);
  READ(memory_gib);
  READ(memory_khz);
  READ(bus_bits);
  READ(sm_mhz);
  READ(max_cluster);
#undef READ
  loaded = true;
  return &current;
}

size_t memory_bytes(void) { return (size_t)gpu()->memory_gib << 30; }

/* What the driver keeps of each block's shared memory: 1 KiB from Ampere on, else none. */
int reserved_shared(void) { return gpu()->shared_per_sm - gpu()->shared_optin; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  const Gpu *g = gpu();
#define ANSWER(name, answer)       \
  case CU_DEVICE_ATTRIBUTE_##name: \
    *value = (answer);             \
    return CUDA_SUCCESS
  switch (attribute) {
    ANSWER(MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_BLOCK);
    ANSWER(MAX_BLOCK_DIM_X, MAX_THREADS_PER_BLOCK);
    ANSWER(MAX_BLOCK_DIM_Y, MAX_THREADS_PER_BLOCK);
    ANSWER(MAX_BLOCK_DIM_Z, MAX_BLOCK_Z);
    ANSWER(MAX_GRID_DIM_X, MAX_GRID_X);
    ANSWER(MAX_GRID_DIM_Y, MAX_GRID_YZ);
    ANSWER(MAX_GRID_DIM_Z, MAX_GRID_YZ);
    ANSWER(MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED_PER_BLOCK);
    ANSWER(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, g->shared_optin);
    ANSWER(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, g->shared_per_sm);
    ANSWER(RESERVED_SHARED_MEMORY_PER_BLOCK, reserved_shared());
    ANSWER(TOTAL_CONSTANT_MEMORY, CONSTANT_MEMORY);
    ANSWER(WARP_SIZE, WARP_SIZE);
    ANSWER(MAX_REGISTERS_PER_BLOCK, REGISTERS_PER_SM);
    ANSWER(MAX_REGISTERS_PER_MULTIPROCESSOR, REGISTERS_PER_SM);
    ANSWER(CLOCK_RATE, g->sm_mhz * 1000);
    ANSWER(MEMORY_CLOCK_RATE, g->memory_khz);
    ANSWER(GLOBAL_MEMORY_BUS_WIDTH, g->bus_bits);
    ANSWER(L2_CACHE_SIZE, g->l2_bytes);
    ANSWER(MULTIPROCESSOR_COUNT, g->sms);
    ANSWER(MAX_THREADS_PER_MULTIPROCESSOR, g->threads_per_sm);
    ANSWER(MAX_BLOCKS_PER_MULTIPROCESSOR, g->blocks_per_sm);
    ANSWER(COMPUTE_CAPABILITY_MAJOR, g->major);
    ANSWER(COMPUTE_CAPABILITY_MINOR, g->minor);
    ANSWER(UNIFIED_ADDRESSING, 1);
    ANSWER(COOPERATIVE_LAUNCH, 1);
    ANSWER(CLUSTER_LAUNCH, g->max_cluster > 0);
    ANSWER(MEMORY_POOLS_SUPPORTED, 0);
    default: {
      char call[64];
      snprintf(call, sizeof call, "cuDeviceGetAttribute(%d)", attribute);
      not_implemented(call);
      return CUDA_ERROR_NOT_SUPPORTED;
    }
  }
#undef ANSWER
}

/* The runtime's attributes and errors have the driver's numbers. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  return runtime_result((cudaError_t)cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
  const Gpu *g = gpu();
  *properties = (struct cudaDeviceProp){
      .major = g->major,
      .minor = g->minor,
      .multiProcessorCount = g->sms,
      .warpSize = WARP_SIZE,
      .totalGlobalMem = memory_bytes(),
      .totalConstMem = CONSTANT_MEMORY,
      .l2CacheSize = g->l2_bytes,
      .memoryBusWidth = g->bus_bits,
      .sharedMemPerBlock = DEFAULT_SHARED_PER_BLOCK,
      .sharedMemPerBlockOptin = g->shared_optin,
      .sharedMemPerMultiprocessor = g->shared_per_sm,
      .reservedSharedMemPerBlock = reserved_shared(),
      .regsPerBlock = REGISTERS_PER_SM,
      .regsPerMultiprocessor = REGISTERS_PER_SM,
      .maxThreadsPerBlock = MAX_THREADS_PER_BLOCK,
      .maxThreadsPerMultiProcessor = g->threads_per_sm,
      .maxBlocksPerMultiProcessor = g->blocks_per_sm,
      .maxThreadsDim = {MAX_THREADS_PER_BLOCK, MAX_THREADS_PER_BLOCK, MAX_BLOCK_Z},
      .maxGridSize = {MAX_GRID_X, MAX_GRID_YZ, MAX_GRID_YZ},
      .unifiedAddressing = 1,
      .cooperativeLaunch = 1,
      .clusterLaunch = g->max_cluster > 0,
#if CUDART_VERSION < 13000
      .clockRate = g->sm_mhz * 1000,
      .memoryClockRate = g->memory_khz,
#endif
  };
  strcpy(properties->name, g->title);
  return cudaSuccess;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  snprintf(name, size, "%s", gpu()->title);
  return CUDA_SUCCESS;
}

/* There is one device, and its primary context is always current. */
static int primary_context;

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = 1, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return *device = 0, ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device) {
  return snprintf(id, size, "0000:00:00.0"), CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)&primary_context, CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return cuCtxGetCurrent(context); }
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  return *flags = 0, *active = 1, CUDA_SUCCESS;
}

cudaError_t cudaDriverGetVersion(int *version) { return *version = CUDA_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int *version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int *count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int *device) { return *device = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
  return runtime_result(device == 0 ? cudaSuccess : cudaErrorInvalidDevice);
}

/* Looking up driver calls by name, as nvFuser, torch and cuda.bindings do in place of linking the driver. */

static void *newest_version(const char *name) {
  char versioned[128];
  snprintf(versioned, sizeof versioned, "%s_v2", name);
  void *function = dlsym(RTLD_DEFAULT, versioned);
  return function ? function : dlsym(RTLD_DEFAULT, name);
}

/* cuda.bindings asks for every call that there is, so one that is missing is no fault yet. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *status) {
  *function = newest_version(name);
  if (status) *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

static cudaError_t look_up(const char *name, void **function, enum cudaDriverEntryPointQueryResult *status) {
  *function = newest_version(name);
  if (!*function) not_implemented(name);
  if (status) *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status) {
  return look_up(name, function, status);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
  return look_up(name, function, status);
}

/* NVRTC asks for the driver's private tables and compiles well without them: no fault to report. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
  *table = NULL;
  return CUDA_ERROR_NOT_SUPPORTED;
}

/* Streams and events. All work is finished when its call returns, and its time is not a number. */

enum { LOWEST_PRIORITY = 0, HIGHEST_PRIORITY = -5 };

CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return CUDA_SUCCESS; }
cudaError_t cudaDeviceSynchronize(void) { return cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *lowest, int *highest) {
  return *lowest = LOWEST_PRIORITY, *highest = HIGHEST_PRIORITY, cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return *stream = malloc(1), cudaSuccess; }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return free(stream), cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) { return cudaSuccess; }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) { return cudaSuccess; }

cudaError_t cudaEventCreate(cudaEvent_t *event) { return *event = malloc(1), cudaSuccess; }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) { return cudaEventCreate(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return free(event), cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaSuccess; }
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) { return *ms = NAN, cudaSuccess; }

cudaError_t cudaProfilerStart(void) { return cudaSuccess; }
cudaError_t cudaProfilerStop(void) { return cudaSuccess; }
