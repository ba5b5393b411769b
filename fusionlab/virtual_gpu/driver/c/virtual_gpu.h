/* What the parts of the virtual GPU share. Its figures come from gpus.csv, through the environment. */
#ifndef FUSIONLAB_VIRTUAL_GPU_H
#define FUSIONLAB_VIRTUAL_GPU_H

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INTERNAL __attribute__((visibility("hidden")))

/* Limits that CUDA fixes for every compute capability from 7.0 on. */
enum {
  WARP_SIZE = 32,
  MAX_THREADS_PER_BLOCK = 1024,
  MAX_BLOCK_Z = 64,
  MAX_GRID_X = 2147483647,
  MAX_GRID_YZ = 65535,
  REGISTERS_PER_SM = 65536,
  DEFAULT_SHARED_PER_BLOCK = 49152,
  CONSTANT_MEMORY = 65536,
  PORTABLE_CLUSTER_SIZE = 8,
};

typedef struct {
  char title[128];
  int64_t major, minor, sms, threads_per_sm, blocks_per_sm, shared_per_sm, shared_optin, l2_bytes,
      memory_gib, memory_khz, bus_bits, sm_mhz, max_cluster;
} Gpu;

typedef struct {
  const char *name;
  char *ptx;    /* for the executor */
  char *source; /* a line of NVRTC's options, and then the CUDA, if the worker has asked to keep that */
  int registers, static_shared, stack_bytes, max_threads, max_dynamic_shared;
  bool large_clusters;
} Kernel;

typedef struct {
  dim3 grid, block;
  size_t dynamic_shared;
  void **arguments;
  dim3 cluster; /* zeros if it has none */
  bool cooperative;
} Launch;

/* device.c */
INTERNAL const Gpu *gpu(void);
INTERNAL size_t memory_bytes(void);
INTERNAL int reserved_shared(void);

/* errors.c */
INTERNAL cudaError_t runtime_result(cudaError_t error);
INTERNAL void not_implemented(const char *call);

/* occupancy.c */
INTERNAL int blocks_per_sm(const Kernel *kernel, int threads, size_t dynamic_shared);

/* launch.c */
INTERNAL bool starts_with(const char *text, const char *start);
INTERNAL Kernel unknown_kernel(const char *name);
INTERNAL CUresult launch_kernel(const Kernel *kernel, const Launch *launch);

/* execution.c */
INTERNAL bool is_executing(void);
INTERNAL CUresult execute(const Kernel *kernel, const Launch *launch, uint32_t resident);
INTERNAL void execute_library_call(const char *name);

/* nvrtc.c */
INTERNAL char *take_ptx(const void *image);
INTERNAL char *take_source(void);

/* cupti.c */
INTERNAL void record_kernel(const Kernel *kernel, const Launch *launch);
INTERNAL void record_library_call(const char *name);
INTERNAL void record_copy(size_t bytes);
INTERNAL void record_fill(size_t bytes);

#endif
