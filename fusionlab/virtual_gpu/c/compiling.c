/* Letting nvFuser's threads compile segments in parallel, without interleaving their dumps.
 *
 * A thread holds the turn while it compiles a segment, and gives it up only inside NVRTC, which takes
 * most of the time and prints nothing. The next segment is handed out once the last has the turn, so
 * the dumps are whole and in running order. Only ptxas's logs come late, and they name their kernels. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>

#include "virtual_gpu.h"

#define POOL_RUN "_ZN3c1010ThreadPool3runESt8functionIFvvEE"
#define POOL_WAIT "_ZN3c1010ThreadPool16waitWorkCompleteEv"
#define ALL_SEGMENTS "FusionKernelRuntime::compileFusionParallel"
#define ONE_SEGMENT "FusionKernelRuntime::compileKernel"

static bool is_on;
static pthread_t caller; /* the thread that executes the fusion */
static bool is_handing_out;
static sem_t taken;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static __thread bool has_turn;

void pool_run(void *pool, void *task) __asm__(POOL_RUN);

/* For the worker. Returns false if this torch has another thread pool than the one known here. */
bool fusionlab_order_compiles(void) {
  caller = pthread_self();
  sem_init(&taken, 0, 0);
  return is_on = original(POOL_RUN, pool_run) && original(POOL_WAIT, NULL);
}

static bool is_caller(void) { return pthread_equal(pthread_self(), caller); }

void on_trace_mark(bool begins, const char *scope) {
  if (!is_on) return;
  if (is_caller()) {
    if (!strcmp(scope, ALL_SEGMENTS)) is_handing_out = begins;
  } else if (!strcmp(scope, ONE_SEGMENT)) {
    has_turn = begins;
    if (begins) pthread_mutex_lock(&turn), sem_post(&taken);
    else pthread_mutex_unlock(&turn);
  }
}

/* Without the trace's marks, as of an nvFuser that calls them otherwise, each task runs alone. */
void pool_run(void *pool, void *task) {
  static void (*next)(void *, void *);
  if (!next) next = original(POOL_RUN, pool_run);
  next(pool, task);
  if (!is_on || !is_caller()) return;
  if (is_handing_out) while (sem_wait(&taken)) continue;
  else ((void (*)(void *))original(POOL_WAIT, NULL))(pool);
}

static void *library_at(const void *address) {
  Dl_info found;
  return dladdr(address, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/* Returns the NVRTC that a caller's other calls go to: the global one, the one that it links, or the one
 * that it has opened. nvFuser's wheel may bring its own. */
void *nvrtc_of(const void *code) {
  void *call = dlsym(RTLD_DEFAULT, "nvrtcCreateProgram");
  if (call || (call = dlsym(library_at(code), "nvrtcCreateProgram"))) return library_at(call);
  char name[32];
  snprintf(name, sizeof name, "libnvrtc.so.%d", CUDA_VERSION / 1000);
  return dlopen(name, RTLD_LAZY);
}

int nvrtcCompileProgram(void *program, int count, const char *const *options) {
  int (*compile)(void *, int, const char *const *) =
      dlsym(nvrtc_of(__builtin_return_address(0)), "nvrtcCompileProgram");
  if (has_turn) pthread_mutex_unlock(&turn);
  int result = compile(program, count, options);
  if (has_turn) pthread_mutex_lock(&turn);
  return result;
}
