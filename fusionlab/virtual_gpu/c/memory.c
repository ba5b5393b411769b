/* Device memory is anonymous pages that nothing touches, so tensors of any size cost no RAM. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "virtual_gpu.h"

/* Fills and copies within the device are carried out up to this size, and only recorded above it. */
enum { LARGEST_WRITE = 4096 };

typedef struct Allocation {
  char *start;
  size_t bytes;
  struct Allocation *next;
} Allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Allocation *allocations;
static size_t used;
static long reads;

/* For the worker: how often the host has read device memory, which holds no computed values. */
long fusionlab_device_reads(void) { return reads; }

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  *pointer = NULL;
  if (bytes == 0) return cudaSuccess;
  pthread_mutex_lock(&lock);
  void *start = MAP_FAILED;
  if (bytes <= memory_bytes() - used)
    start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start != MAP_FAILED) {
    madvise(start, bytes, MADV_NOHUGEPAGE); /* or a small write would cost 2 MiB */
    Allocation *allocation = malloc(sizeof *allocation);
    *allocation = (Allocation){start, bytes, allocations};
    allocations = allocation;
    used += bytes;
    *pointer = start;
  }
  pthread_mutex_unlock(&lock);
  return runtime_result(*pointer ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void *pointer) {
  if (!pointer) return cudaSuccess;
  pthread_mutex_lock(&lock);
  Allocation **link = &allocations;
  while (*link && (*link)->start != pointer) link = &(*link)->next;
  Allocation *found = *link;
  if (found) {
    *link = found->next;
    used -= found->bytes;
    munmap(found->start, found->bytes);
  }
  pthread_mutex_unlock(&lock);
  cudaError_t result = found ? cudaSuccess : cudaErrorInvalidValue;
  free(found);
  return runtime_result(result);
}

static bool on_device(const void *pointer) {
  const char *address = pointer;
  pthread_mutex_lock(&lock);
  const Allocation *a = allocations;
  while (a && !(a->start <= address && address < a->start + a->bytes)) a = a->next;
  pthread_mutex_unlock(&lock);
  return a != NULL;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer) {
  *attributes = (struct cudaPointerAttributes){
      .type = on_device(pointer) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total) {
  *total = memory_bytes();
  *available = *total - used;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) {
  *pointer = malloc(bytes);
  return runtime_result(*pointer || !bytes ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaFreeHost(void *pointer) { return free(pointer), cudaSuccess; }

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
  bool from_device = on_device(from), to_device = on_device(to);
  if (from_device && !to_device) reads++;
  if (!(from_device && to_device) || bytes <= LARGEST_WRITE) memmove(to, from, bytes);
  record_copy(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaMemset(void *to, int value, size_t bytes) {
  if (bytes <= LARGEST_WRITE) memset(to, value, bytes);
  record_fill(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemset(to, value, bytes);
}
