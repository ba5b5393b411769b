/* Runs a launch. Each warp is a state machine, and each core takes one cluster at a time. */
#include <pthread.h>
#include <setjmp.h>
#include <stdatomic.h>

#include "runtime.h"

/* It is a deadlock when nothing has happened for this many rounds over all waiting clusters. */
enum { IDLE_ROUNDS = 4, SHARED_ALIGNMENT = 1024, MAX_CORES = 256 };

Launch executor_launch;
static u32 per_block, per_cluster, warps;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local jmp_buf on_fault;

/* The first of the earliest cluster is told, so that it is the same every time. */
typedef struct {
  _Atomic u64 cluster;
  Fault fault;
} First;

#define NO_CLUSTER UINT64_MAX
static First first_fault, first_race;

void locate_thread(u32 index, u32 id[3]) {
  for (u32 d = 0; d < 3; index /= executor_launch.block[d++]) id[d] = index % executor_launch.block[d];
}

void locate_block(u64 cluster, u32 rank, u32 id[3]) {
  for (u32 d = 0; d < 3; d++) {
    u32 size = executor_launch.cluster[d], across = executor_launch.grid[d] / size;
    id[d] = cluster % across * size + rank % size;
    cluster /= across, rank /= size;
  }
}

static void record(First *first, const Warp *w, u32 l, Fault fault) {
  locate_thread(w->first + l, fault.thread);
  memcpy(fault.block, w->block->id, sizeof w->block->id);
  pthread_mutex_lock(&lock);
  if (w->block->cluster->number < first->cluster) first->cluster = w->block->cluster->number, first->fault = fault;
  pthread_mutex_unlock(&lock);
}

void fail(const Warp *w, u32 l, Fault fault) {
  record(&first_fault, w, l, fault);
  longjmp(on_fault, 1);
}

void note_race(const Warp *w, u32 l, Fault fault) { record(&first_race, w, l, fault); }

bool has_told_race(const Cluster *cluster) { return first_race.cluster <= cluster->number; }

void executor_abort(Warp *w, u32 l, const char *why, u32 line) { fail(w, l, (Fault){"abort", why, .line = line}); }

/* One cluster. */

/* Runs the lanes that can go on. Those that waited at the same place run together. */
static void run_warp(Warp *w) {
  u32 ready = w->lanes[POLLING] | w->lanes[SLEEPING];
  w->lanes[POLLING] = w->lanes[SLEEPING] = 0;
  while ((ready |= w->lanes[READY])) {
    u32 resume = w->resume[__builtin_ctz(ready)], group = ready & lanes_with(w->resume, resume);
    w->lanes[READY] = 0;
    ready &= ~group;
    u32 ended = executor_launch.kernel->step(w, resume, group);
    if (ended) end_lanes(w, ended);
  }
}

static const Warp *warp_that(const Cluster *cluster, Status status) {
  for (const Block *block = cluster->blocks; block < cluster->blocks + per_cluster; block++)
    for (u32 i = 0; i < warps; i++)
      if (warp_of(block, i)->lanes[status]) return warp_of(block, i);
  return NULL;
}

/* Blames the thread that best tells what a cluster waits for: one that sleeps, if there is one. */
static void record_deadlock(const Cluster *cluster) {
  static const char *const WAITS_FOR[] = {
      [POLLING] = "an mbarrier", [SLEEPING] = "a signal",          [AT_WARP] = "its warp",
      [AT_BARRIER] = "a barrier", [AT_CLUSTER] = "its cluster",
  };
  Status status = warp_that(cluster, SLEEPING) ? SLEEPING : POLLING;
  while (!warp_that(cluster, status)) status++;
  const Warp *w = warp_that(cluster, status);
  u32 l = __builtin_ctz(w->lanes[status]), line = executor_launch.kernel->lines[w->resume[l]];
  record(&first_fault, w, l, (Fault){"deadlock", WAITS_FOR[status], status == SLEEPING ? w->polled : 0, .line = line});
}

/* Runs a cluster until it ends, or waits for another. Tells whether anything happened in it. */
static bool run_cluster(Cluster *cluster) {
  u64 at_start = cluster->events;
  for (int idle = 0; cluster->alive && idle < 2;) {
    u64 before = cluster->events;
    for (Block *block = cluster->blocks; block < cluster->blocks + per_cluster; block++)
      for (u32 i = 0; i < warps; i++) {
        run_warp(warp_of(block, i));
        release_barriers(block);
      }
    release_cluster(cluster);
    idle = cluster->events == before ? idle + 1 : 0;
  }
  judge_last_store(cluster);
  if (cluster->alive && !warp_that(cluster, SLEEPING)) record_deadlock(cluster);
  return cluster->events != at_start;
}

static u64 round_up(u64 size) { return (size + SHARED_ALIGNMENT - 1) / SHARED_ALIGNMENT * SHARED_ALIGNMENT; }

static Cluster *new_cluster(void) {
  const Kernel *kernel = executor_launch.kernel;
  u64 head = round_up(sizeof(Cluster) + per_cluster * sizeof(Block)), shared = round_up(executor_launch.shared_bytes);
  u64 each = shared + round_up((u64)warps * kernel->warp_bytes), counts = executor_launch.region_count * sizeof(u64);
  Cluster *cluster = aligned_alloc(SHARED_ALIGNMENT, head + per_cluster * each + round_up(counts));
  memset(cluster, 0, head + per_cluster * each + counts);
  cluster->stored_bytes = (u64 *)((u8 *)cluster + head + per_cluster * each);
  for (u32 rank = 0; rank < per_cluster; rank++) {
    Block *block = &cluster->blocks[rank];
    u8 *memory = (u8 *)cluster + head + rank * each;
    *block = (Block){.rank = rank, .cluster = cluster, .shared = memory, .warps = memory + shared};
    for (u32 i = 0; i < warps; i++) {
      Warp *w = warp_of(block, i);
      w->first = i * WARP_SIZE, w->block = block, w->local = (u8 *)w + kernel->local_offset;
      memset(w->local, 0xff, kernel->warp_bytes - kernel->local_offset);
      for (u32 l = 0, id[3]; l < WARP_SIZE; l++) {
        locate_thread(w->first + l, id);
        for (u32 d = 0; d < 3; d++) w->id[d][l] = id[d];
      }
    }
  }
  return cluster;
}

static void start(Cluster *cluster, u64 number) {
  cluster->number = number, cluster->alive = per_cluster * per_block, cluster->arrivals = 0;
  for (Block *block = cluster->blocks; block < cluster->blocks + per_cluster; block++) {
    locate_block(number, block->rank, block->id);
    block->alive_warps = warps;
    memset(block->shared, 0xff, executor_launch.shared_bytes); /* NaN, so that a read before a write shows */
    for (u32 i = 0; i < warps; i++) {
      Warp *w = warp_of(block, i);
      w->alive = w->lanes[READY] = low_bits(MIN(per_block - w->first, WARP_SIZE));
      memset(w->resume, 0, sizeof w->resume);
    }
  }
  start_clock(cluster);
}

/* All clusters. As on a GPU, only so many are resident at once, each in a slot of its own. */

static Cluster **slots;
static u64 slot_count, cluster_count;
static _Atomic u64 next_slot, next_cluster;
static atomic_bool progressed;

/* Goes on with a slot's cluster, and starts others there until one must wait. */
static void run_slot(Cluster **slot) {
  if (*slot && (*slot)->alive && run_cluster(*slot)) progressed = true;
  while (!(*slot && (*slot)->alive) && first_fault.cluster == NO_CLUSTER) {
    u64 number = next_cluster++;
    if (number >= cluster_count) return;
    if (!*slot) *slot = new_cluster();
    start(*slot, number);
    run_cluster(*slot);
    if (!progressed) progressed = true;
  }
}

static void *run_slots(void *unused) {
  if (setjmp(on_fault)) return NULL;
  for (u64 index; first_fault.cluster == NO_CLUSTER && (index = next_slot++) < slot_count;) run_slot(&slots[index]);
  return NULL;
}

static void run_round(void) {
  pthread_t helpers[MAX_CORES];
  u64 count = 0, wanted = has_global_shadow() ? 0 : MIN(MIN(executor_launch.cores, MAX_CORES), slot_count) - 1;
  next_slot = 0;
  progressed = false;
  while (count < wanted && !pthread_create(&helpers[count], NULL, run_slots, NULL)) count++;
  run_slots(NULL);
  while (count) pthread_join(helpers[--count], NULL);
}

static const Cluster *first_waiting(void) {
  const Cluster *first = NULL;
  for (Cluster **slot = slots; slot < slots + slot_count; slot++)
    if (*slot && (*slot)->alive && (!first || (*slot)->number < first->number)) first = *slot;
  return first;
}

/* Runs all clusters once, and adds up the bytes that they stored in each region. */
static const Fault *run_pass(u64 *stored_bytes) {
  slots = calloc(slot_count, sizeof *slots);
  next_cluster = 0;
  first_fault.cluster = first_race.cluster = NO_CLUSTER;
  for (int idle = 0; first_fault.cluster == NO_CLUSTER;) {
    run_round();
    const Cluster *waiting = first_waiting();
    if (!waiting || first_fault.cluster != NO_CLUSTER) break;
    idle = progressed ? 0 : idle + 1;
    if (idle == IDLE_ROUNDS) record_deadlock(waiting);
  }
  memset(stored_bytes, 0, executor_launch.region_count * sizeof *stored_bytes);
  for (Cluster **slot = slots; slot < slots + slot_count; slot++) {
    for (u32 i = 0; *slot && i < executor_launch.region_count; i++) stored_bytes[i] += (*slot)->stored_bytes[i];
    for (u32 rank = 0; *slot && rank < per_cluster; rank++) free((*slot)->blocks[rank].shadow.cells);
    free(*slot);
  }
  free(slots);
  return first_fault.cluster == NO_CLUSTER ? NULL : &first_fault.fault;
}

/* Returns NULL if all went well, and a race only if the launch ran to its end. One launch runs at a time. */
EXPORTED const Fault *executor_run(const Launch *launch) {
  executor_launch = *launch;
  per_block = volume(launch->block);
  per_cluster = volume(launch->cluster);
  warps = warps_per_block();
  cluster_count = (u64)launch->grid[0] * launch->grid[1] * launch->grid[2] / per_cluster;
  slot_count = MIN(cluster_count, MAX(launch->resident_blocks / per_cluster, 1));
  u64 stored_bytes[launch->region_count + 1];
  const Fault *fault;
  start_races();
  do fault = run_pass(stored_bytes);
  while (needs_another_pass(fault, stored_bytes));
  end_races();
  return fault || first_race.cluster == NO_CLUSTER ? fault : &first_race.fault;
}
