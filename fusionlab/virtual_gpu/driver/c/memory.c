/* Device memory is anonymous pages. Only the executor touches them, so without it they cost no RAM. */
#define _GNU_SOURCE
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "virtual_gpu.h"

/* Without the executor, fills and copies within the device above this size are only recorded. */
enum { LARGEST_WRITE = 4096 };

/* With it, so many unused addresses lie on both sides of an allocation: runtime.py's GUARD_BYTES.
 * Only some allocations can have guards, as Linux limits the number of mappings that do not adjoin. */
enum { GUARD_BYTES = 1 << 30, MAX_GUARDED = 15000 };

/* A check fills new memory with NaN, so that a kernel that reads its own before writing it shows.
 * Larger memory is a tensor, whose gaps the executor tracks. */
enum { LARGEST_WORK_BUFFER = 1 << 23 };

/* The worker holds memory that a pending step may still use. It then outlives cudaFree. */
enum { HELD = 1, FREED = 2 };

typedef struct {
  char *start;
  size_t bytes, serial, guard, state;
} Allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *allocations; /* a search tree */
static size_t used, made, mapped;
static char **freed; /* the held ones that the worker has not heard of */
static size_t freed_count;

/* For the worker: how many allocations there have been, and the bytes of those that remain. */
size_t fusionlab_allocations_made(void) { return made; }
size_t fusionlab_allocated_bytes(void) { return used; }
size_t fusionlab_peak_bytes;

/* Set by a worker that computes at once. It may turn the executor off, where the host lacks the memory. */
void (*fusionlab_before_allocation)(size_t bytes);

/* Set by a worker that computes later. `from` is NULL for a fill. */
typedef enum { COPY, SKIP, FAIL } Verdict;
Verdict (*fusionlab_before_copy)(void *to, const void *from, size_t bytes);

static int by_address(const void *first, const void *second) {
  const Allocation *a = first, *b = second;
  return a->start + a->bytes <= b->start ? -1 : b->start + b->bytes <= a->start;
}

static Allocation *holding(const char *address) {
  Allocation **node = tfind(&(Allocation){(char *)address, 1}, &allocations, by_address);
  return node ? *node : NULL;
}

static char *map_pages(size_t bytes, size_t guard) {
  char *base = mmap(NULL, bytes + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) return NULL;
  if (mprotect(base + guard, bytes, PROT_READ | PROT_WRITE)) return munmap(base, bytes + 2 * guard), NULL;
  madvise(base + guard, bytes, guard ? MADV_HUGEPAGE : MADV_NOHUGEPAGE); /* or a small write would cost 2 MiB */
  return base + guard;
}

static void unmap(Allocation *allocation) {
  tdelete(allocation, &allocations, by_address);
  munmap(allocation->start - allocation->guard, allocation->bytes + 2 * allocation->guard);
  free(allocation);
  mapped--;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  *pointer = NULL;
  if (bytes == 0) return cudaSuccess;
  if (fusionlab_before_allocation) fusionlab_before_allocation(bytes);
  pthread_mutex_lock(&lock);
  size_t guard = is_executing() && mapped < MAX_GUARDED ? GUARD_BYTES : 0;
  char *start = bytes <= memory_bytes() - used ? map_pages(bytes, guard) : NULL;
  if (start) {
    if (fusionlab_before_allocation && bytes <= LARGEST_WORK_BUFFER) memset(start, 0xff, bytes);
    Allocation *allocation = malloc(sizeof *allocation);
    *allocation = (Allocation){start, bytes, ++made, guard};
    tsearch(allocation, &allocations, by_address);
    mapped++, used += bytes;
    if (used > fusionlab_peak_bytes) fusionlab_peak_bytes = used;
    *pointer = start;
  }
  pthread_mutex_unlock(&lock);
  return runtime_result(*pointer ? cudaSuccess : cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void *pointer) {
  if (!pointer) return cudaSuccess;
  pthread_mutex_lock(&lock);
  Allocation *found = holding(pointer);
  bool is_valid = found && found->start == pointer && !(found->state & FREED);
  if (is_valid) {
    used -= found->bytes;
    found->state |= FREED;
    if (found->state & HELD) {
      freed = realloc(freed, (freed_count + 1) * sizeof *freed);
      freed[freed_count++] = pointer;
    } else {
      unmap(found);
    }
  }
  pthread_mutex_unlock(&lock);
  return runtime_result(is_valid ? cudaSuccess : cudaErrorInvalidValue);
}

/* The rest of these are for the worker. */

void fusionlab_hold(const char *start) {
  pthread_mutex_lock(&lock);
  holding(start)->state |= HELD;
  pthread_mutex_unlock(&lock);
}

void fusionlab_release(const char *start) {
  pthread_mutex_lock(&lock);
  Allocation *found = holding(start);
  if ((found->state &= ~HELD) == FREED) unmap(found);
  pthread_mutex_unlock(&lock);
}

char *fusionlab_next_freed(void) {
  pthread_mutex_lock(&lock);
  char *start = freed_count ? freed[--freed_count] : NULL;
  pthread_mutex_unlock(&lock);
  return start;
}

/* Copies the allocation that holds an address, if there is one. */
bool fusionlab_find_allocation(const char *address, Allocation *found) {
  pthread_mutex_lock(&lock);
  const Allocation *a = holding(address);
  bool exists = a && !(a->state & FREED);
  if (exists) *found = *a;
  pthread_mutex_unlock(&lock);
  return exists;
}

static bool on_device(const void *pointer) { return fusionlab_find_allocation(pointer, &(Allocation){0}); }

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return *(CUdeviceptr *)value = pointer, CUDA_SUCCESS;
  return not_implemented("this attribute of cuPointerGetAttribute"), CUDA_ERROR_NOT_SUPPORTED;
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

static Verdict judge(void *to, const void *from, size_t bytes, bool is_within_device) {
  if (fusionlab_before_copy && bytes) return fusionlab_before_copy(to, from, bytes);
  return is_executing() || !is_within_device || bytes <= LARGEST_WRITE ? COPY : SKIP;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
  Verdict verdict = judge(to, from, bytes, on_device(from) && on_device(to));
  if (verdict == FAIL) return runtime_result(cudaErrorNotSupported);
  if (verdict == COPY) memmove(to, from, bytes);
  record_copy(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy(to, from, bytes, kind);
}

cudaError_t cudaMemset(void *to, int value, size_t bytes) {
  if (judge(to, NULL, bytes, true) == COPY) memset(to, value, bytes);
  record_fill(bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
  return cudaMemset(to, value, bytes);
}
