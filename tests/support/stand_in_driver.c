/* Stands in for libcuda and NVML. It has one GPU, and variables give its answers. */
#include <stdlib.h>
#include <string.h>

enum { CAPABILITY_MAJOR = 75, INSUFFICIENT_SIZE = 7 };

static int variable(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

#ifndef NVML
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { return *count = 1, 0; }
int cuDriverGetVersion(int *version) { return *version = variable("DRIVER_CUDA"), 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int capability = variable("GPU_CAPABILITY");
  return *value = attribute == CAPABILITY_MAJOR ? capability / 10 : capability % 10, 0;
}
#else
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **device) { return !strchr(bus, ':'); }
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, void *processes) {
  *count = variable("GPU_PROCESSES");
  return *count ? INSUFFICIENT_SIZE : 0;
}
#endif
