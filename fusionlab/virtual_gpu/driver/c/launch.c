/* Kernels that were compiled at run time, and the checks that every launch must pass. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "virtual_gpu.h"

Kernel unknown_kernel(const char *name) {
  return (Kernel){.name = name, .max_threads = MAX_THREADS_PER_BLOCK, .max_dynamic_shared = DEFAULT_SHARED_PER_BLOCK};
}

static uint64_t volume(dim3 d) { return (uint64_t)d.x * d.y * d.z; }

CUresult launch_kernel(const Kernel *kernel, const Launch *launch) {
  dim3 grid = launch->grid, block = launch->block;
  if (!volume(grid) || grid.x > MAX_GRID_X || grid.y > MAX_GRID_YZ || grid.z > MAX_GRID_YZ)
    return CUDA_ERROR_INVALID_VALUE;
  if (!volume(block) || volume(block) > (uint64_t)kernel->max_threads || block.z > MAX_BLOCK_Z)
    return CUDA_ERROR_INVALID_VALUE;
  if (launch->dynamic_shared > (size_t)kernel->max_dynamic_shared) return CUDA_ERROR_INVALID_VALUE;
  if (volume(launch->cluster) > 1) {
    int largest;
    cuOccupancyMaxPotentialClusterSize(&largest, (CUfunction)kernel, NULL);
    if (volume(launch->cluster) > (unsigned)largest || volume(grid) % volume(launch->cluster))
      return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  }
  uint64_t resident = blocks_per_sm(kernel, volume(block), launch->dynamic_shared) * gpu()->sms;
  if (!resident) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  if (launch->cooperative && volume(grid) > resident) return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  record_kernel(kernel, launch);
  return execute(kernel, launch, resident);
}

/* A kernel's resources are read from the cubin that NVRTC made. Each such module holds one kernel. */

/* An .nv.info section is a row of records: this head, then `size` bytes if the format is SIZED. */
typedef struct {
  uint8_t format, attribute;
  uint16_t size;
} InfoHead;

enum { FORMAT_SIZED = 0x04 };
enum { ATTRIBUTE_MAX_THREADS = 0x05, ATTRIBUTE_FRAME_SIZE = 0x11, ATTRIBUTE_REGISTERS = 0x2f };

/* From this compute capability on, the cubin counts the reserved shared memory as the kernel's. */
enum { COUNTS_RESERVED_SHARED = 9 };

static int larger(int a, int b) { return a > b ? a : b; }

bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static void read_info(const char *at, const char *end, Kernel *kernel) {
  while (at + sizeof(InfoHead) <= end) {
    InfoHead head;
    memcpy(&head, at, sizeof head);
    at += sizeof head;
    if (head.format != FORMAT_SIZED) continue;
    uint32_t words[3] = {0}; /* a symbol and its figure, or a block's three dimensions */
    memcpy(words, at, head.size < sizeof words ? head.size : sizeof words);
    if (head.attribute == ATTRIBUTE_REGISTERS) kernel->registers = larger(kernel->registers, words[1]);
    if (head.attribute == ATTRIBUTE_FRAME_SIZE) kernel->stack_bytes = larger(kernel->stack_bytes, words[1]);
    if (head.attribute == ATTRIBUTE_MAX_THREADS) kernel->max_threads = words[0] * words[1] * words[2];
    at += head.size;
  }
}

static void read_cubin(const void *image, Kernel *kernel) {
  const char *bytes = image;
  if (!starts_with(bytes, ELFMAG)) return; /* PTX, which only a real driver compiles */
  const Elf64_Ehdr *header = image;
  const Elf64_Shdr *sections = (const Elf64_Shdr *)(bytes + header->e_shoff);
  const char *names = bytes + sections[header->e_shstrndx].sh_offset;
  for (const Elf64_Shdr *s = sections; s < sections + header->e_shnum; s++) {
    const char *name = names + s->sh_name;
    if (starts_with(name, ".nv.info")) read_info(bytes + s->sh_offset, bytes + s->sh_offset + s->sh_size, kernel);
    if (starts_with(name, ".nv.shared.") && !starts_with(name, ".nv.shared.reserved")) {
      int reserved = gpu()->major >= COUNTS_RESERVED_SHARED ? reserved_shared() : 0;
      kernel->static_shared = larger((int)s->sh_size - reserved, 0);
    }
  }
  kernel->max_dynamic_shared = DEFAULT_SHARED_PER_BLOCK - kernel->static_shared;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  Kernel *kernel = malloc(sizeof *kernel);
  *kernel = unknown_kernel("");
  read_cubin(image, kernel);
  kernel->ptx = take_ptx(image);
  kernel->source = take_source();
  *module = (CUmodule)kernel;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options,
                            void **values) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule *module, const char *path) {
  struct stat status;
  FILE *file = stat(path, &status) ? NULL : fopen(path, "rb");
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  void *image = malloc(status.st_size);
  CUresult result = fread(image, status.st_size, 1, file) ? cuModuleLoadData(module, image) : CUDA_ERROR_INVALID_IMAGE;
  free(image);
  fclose(file);
  return result;
}

CUresult cuModuleUnload(CUmodule module) {
  Kernel *kernel = (Kernel *)module;
  free(kernel->ptx), free(kernel->source), free(kernel);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ((Kernel *)module)->name = strdup(name); /* never freed: activity records outlive the module */
  *function = (CUfunction)module;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  const Kernel *kernel = (Kernel *)function;
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return *value = kernel->max_threads, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return *value = kernel->static_shared, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return *value = kernel->stack_bytes, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return *value = kernel->registers, CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: return *value = kernel->max_dynamic_shared, CUDA_SUCCESS;
    default: return not_implemented("this attribute of cuFuncGetAttribute"), CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  Kernel *kernel = (Kernel *)function;
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) {
    if (value < 0 || value + kernel->static_shared > gpu()->shared_optin) return CUDA_ERROR_INVALID_VALUE;
    kernel->max_dynamic_shared = value;
  }
  if (attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) kernel->large_clusters = value;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **arguments, void **extra) {
  return launch_kernel((Kernel *)function, &(Launch){{gx, gy, gz}, {bx, by, bz}, shared, arguments});
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                                   unsigned by, unsigned bz, unsigned shared, CUstream stream, void **arguments) {
  return launch_kernel((Kernel *)function, &(Launch){{gx, gy, gz}, {bx, by, bz}, shared, arguments, .cooperative = true});
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
  Launch launch = {
      .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
      .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
      .dynamic_shared = config->sharedMemBytes,
      .arguments = arguments,
  };
  for (const CUlaunchAttribute *a = config->attrs; a < config->attrs + config->numAttrs; a++) {
    if (a->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) launch.cooperative = a->value.cooperative;
    if (a->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      launch.cluster = (dim3){a->value.clusterDim.x, a->value.clusterDim.y, a->value.clusterDim.z};
  }
  return launch_kernel((Kernel *)function, &launch);
}
