/* Preloaded before the virtual GPU, this gives it scripted durations, so that the code that
 * measures real GPUs can be tested. It punishes what would spoil a real measurement: kernels are
 * twice as fast unless L2 was flushed, and the host's gaps count unless the stream is held. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_NS = 10000, SECOND_NS = 30000, LIBRARY_NS = 50000, GAP_NS = 1500, HOST_NS = 1000000 };
enum { NOT_READY = 600, TAKEN = 39, SPINS_TOO_SHORT = 2 };

static uint64_t now, samples;
static int spins;
static bool held, cold;

uint64_t fusionlab_duration_ns(const char *name) {
  if (strstr(name, "spin_kernel")) return held = ++spins > SPINS_TOO_SHORT && !getenv("NEVER_HELD"), 0;
  if (strstr(name, "FillFunctorIh") || !strcmp(name, "memset")) return cold = true, 0;
  uint64_t ns = strstr(name, "cublas") ? LIBRARY_NS : strstr(name, "reduction") ? SECOND_NS : FIRST_NS;
  if (strstr(name, "merged_") && getenv("SLOW_MERGES")) ns *= 4;
  if (!cold) ns /= 2;
  now += ns + (held ? GAP_NS : HOST_NS);
  if (getenv("NVFUSER_DUMP") || getenv("NVFUSER_TRACE")) now += HOST_NS;
  return ns;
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
