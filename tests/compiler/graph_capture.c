/* Preloaded before the virtual GPU, this lets torch capture a CUDA graph. It prints each launch that
 * is captured, and each call that a real driver would refuse meanwhile. Nothing is replayed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>

typedef struct {
  unsigned sizes[7];
  void *stream;
} LaunchConfig;

static void *capturing;

static int tell(const char *what) { return capturing && puts(what) && fflush(stdout); }

int cudaStreamBeginCapture(void *stream, int mode) { return capturing = stream, 0; }
int cudaStreamEndCapture(void *stream, void **graph) { return capturing = NULL, *graph = stream, 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = capturing && stream == capturing, 0; }
int cudaStreamGetCaptureInfo_v2(void *stream, int *status, unsigned long long *id) {
  if (id) *id = 1;
  return cudaStreamIsCapturing(stream, status);
}
int cudaGraphGetNodes(void *graph, void *nodes, size_t *count) { return *count = 1, 0; }
int cudaGraphInstantiateWithFlags(void **executable, void *graph) { return *executable = graph, 0; }
int cudaGraphDestroy(void *graph) { return 0; }
int cudaGraphExecDestroy(void *executable) { return 0; }

int cudaDeviceSynchronize(void) { return tell("waited for the device"); }
int cudaStreamSynchronize(void *stream) { return tell("waited for a stream"); }

int cuLaunchKernelEx(const LaunchConfig *config, void *function, void **arguments, void **extra) {
  return tell(config->stream == capturing ? "captured a launch" : "launched on another stream");
}
