/* Preloaded before the virtual GPU, this gives it scripted durations, so that the code that
 * measures real GPUs can be tested. It punishes what would spoil a real measurement: kernels are
 * twice as fast unless L2 was flushed, and the host's gaps count unless the stream is held.
 * Unless it is a virtual twin, its cuBLAS and its scan also act as a real GPU's do. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_NS = 10000, SECOND_NS = 30000, GAP_NS = 1500, HOST_NS = 1000000 };
enum { CLEAR_NS = 2000, PRODUCT_NS = 40000, SPLIT_K_NS = 8000 }; /* the parts of a library call */
enum { NOT_READY = 600, TAKEN = 39, SPINS_TOO_SHORT = 2 };

static uint64_t now, samples;
static int spins;
static bool held, cold, in_library;
static const char *last_name = "";

uint64_t fusionlab_duration_ns(const char *name) {
  last_name = name;
  if (in_library && (!strcmp(name, "memset") || strstr(name, "splitK"))) {
    uint64_t ns = (strcmp(name, "memset") ? SPLIT_K_NS : CLEAR_NS) / (cold ? 1 : 2);
    return now += ns, ns;
  }
  if (strstr(name, "spin_kernel")) return held = ++spins > SPINS_TOO_SHORT && !getenv("NEVER_HELD"), 0;
  if (strstr(name, "FillFunctorIh") || !strcmp(name, "memset")) return cold = true, 0;
  uint64_t ns = strstr(name, "cublas") ? PRODUCT_NS : strstr(name, "reduction") ? SECOND_NS : FIRST_NS;
  if (strstr(name, "merged_") && getenv("SLOW_MERGES")) ns *= 4;
  if (!cold) ns /= 2;
  now += ns + (held ? GAP_NS : HOST_NS);
  if (getenv("NVFUSER_DUMP") || getenv("NVFUSER_TRACE")) now += HOST_NS;
  return ns;
}

/* fusionlab sets this variable for a virtual GPU alone. */
static bool is_twin(void) { return getenv("USE_PYTORCH_KERNEL_CACHE"); }

int cudaMemsetAsync(void *to, int value, size_t bytes, void *stream);
void fusionlab_record_library_call(const char *name);

/* As on an H100, cuBLAS clears its workspace first, and sums the parts of a split k afterwards. */
static int product(const char *call, void *handle) {
  static int workspace;
  int (*next)(void *) = dlsym(RTLD_NEXT, call);
  if (is_twin()) return next(handle);
  in_library = true;
  cudaMemsetAsync(&workspace, 0, sizeof workspace, NULL);
  next(handle);
  fusionlab_record_library_call("_ZN8cublasLt19splitKreduce_kernelILi32ELi16EiffffLb1ELb0ELb0EEEv");
  return in_library = false;
}

int cublasSgemm_v2(void *handle) { return product(__func__, handle); }
int cublasGemmEx(void *handle) { return product(__func__, handle); }
int cublasLtMatmul(void *handle) { return product(__func__, handle); }

typedef union {
  float number;
  uint32_t bits;
} Float;

static float widened(uint16_t bfloat16) { return (Float){.bits = (uint32_t)bfloat16 << 16}.number; }

static uint16_t narrowed(float number) {
  uint32_t bits = (Float){number}.bits;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

typedef struct {
  unsigned x, y, z;
} Dim3;

/* The one kernel that computes: ATen's cumsum of bfloat16 along dimension 0, which adds in 16 bits. */
int cudaLaunchKernel(void *stub, Dim3 grid, Dim3 block, void **arguments, size_t shared, void *stream) {
  int (*next)(void *, Dim3, Dim3, void **, size_t, void *) = dlsym(RTLD_NEXT, __func__);
  int result = next(stub, grid, block, arguments, shared, stream);
  if (!is_twin() && strstr(last_name, "scan_outer_dimIN3c108BFloat16")) {
    uint16_t *sums = *(uint16_t **)arguments[0], *terms = *(uint16_t **)arguments[1];
    uint32_t columns = *(uint32_t *)arguments[3], rows = *(uint32_t *)arguments[4];
    for (uint32_t i = 0; i < rows * columns; i++)
      sums[i] = i < columns ? terms[i] : narrowed(widened(sums[i - columns]) + widened(terms[i]));
  }
  return result;
}

int cudaEventCreateWithFlags(uint64_t **event, unsigned flags) { return *event = calloc(1, sizeof **event), 0; }
int cudaEventRecord(uint64_t *event, void *stream) { return *event = now, 0; }
int cudaEventRecordWithFlags(uint64_t *event, void *stream, unsigned flags) { return *event = now, 0; }
int cudaEventQuery(uint64_t *event) { return held ? NOT_READY : 0; }
int cudaEventSynchronize(uint64_t *event) { return held = cold = false, 0; }

/* Every fifth sample is 4 µs slow, so that there is a spread. */
int cudaEventElapsedTime(float *ms, uint64_t *start, uint64_t *end) {
  return *ms = (*end - *start + (++samples % 5 ? 0 : 4000)) / 1e6, 0;
}

int cuptiSubscribe(void *handle, void *callback, void *data) {
  int (*next)(void *, void *, void *) = dlsym(RTLD_NEXT, "cuptiSubscribe");
  return getenv("CUPTI_TAKEN") ? TAKEN : next(handle, callback, data);
}
