/* What a translated kernel and the runtime share. runtime.py mirrors Kernel, Region and Launch. */
#ifndef FUSIONLAB_KERNEL_H
#define FUSIONLAB_KERNEL_H

#include <stddef.h>
#include <string.h>

#include "numbers.h"

enum { WARP_SIZE = 32, BARRIERS = 16, ALL_THREADS = 1024 };

/* A set of a warp's threads is a word with a bit for each lane. These loops name the lane `l`. */
#define EACH_LANE(lanes) for (u32 rest = (lanes), l; rest && (l = __builtin_ctz(rest), 1); rest &= rest - 1)
#define ALL_LANES _Pragma("GCC ivdep") for (u32 l = 0; l < WARP_SIZE; l++)

/* A thread that polls waits for its own cluster. One that sleeps may wait for any other.
 * One that passes a barrier arrives there, and does not wait. */
typedef enum { READY, POLLING, SLEEPING, AT_WARP, AT_BARRIER, AT_CLUSTER, PASSES_BARRIER, STATUSES } Status;

/* A signal is a store that others may wait for. An atomic that is no signal orders nothing. */
typedef enum { LOAD, STORE, SIGNAL, ATOMIC } Access;

typedef enum { IN_WARP, IN_BLOCK, IN_CLUSTER, IN_GRID, SCOPES } Scope;

/* For each scope, the time up to which the accesses of its threads come before a thread's own. */
typedef struct {
  u32 until[SCOPES];
} Seen;

/* The last accesses to each part of some memory. races.c has the cells. */
typedef struct {
  struct Cell *cells;
  u32 shift; /* a cell stands for 1 << shift bytes */
} Shadow;

typedef struct {
  u32 warps, needed_warps; /* that have arrived, and that must */
  u32 threads, votes;
} Barrier;

typedef struct Block {
  u32 id[3], rank, alive_warps;
  Barrier barriers[BARRIERS];
  u32 barriers_in_use; /* a bit for each */
  struct Cluster *cluster;
  u8 *shared, *warps;
  Shadow shadow;
} Block;

/* A translated kernel puts its own registers and local memory after this. */
typedef struct {
  /* What each lane gives to a wait, and gets back. synchronization.py says what they hold. */
  _Alignas(64) u32 value[WARP_SIZE];
  u32 members[WARP_SIZE], other[WARP_SIZE];
  u32 id[3][WARP_SIZE], resume[WARP_SIZE], cluster_phase[WARP_SIZE];
  u32 first, alive, lanes[STATUSES];         /* the index of its first thread, and sets of lanes */
  u32 arrived[BARRIERS], waits_at[BARRIERS]; /* `arrived` is emptied when the whole warp has */
  u32 barriers_begun;                        /* a bit for each barrier at which only some have */
  u64 polled;                                /* the address that it last looked at for a signal */
  Block *block;
  u8 *local;
  Seen seen, own_seen[WARP_SIZE]; /* what all lanes have seen, and what those of `ahead` have besides */
  u32 ahead;
} Warp;

typedef struct {
  /* Runs some lanes from where they waited until each ends or must wait. Returns those that ended. */
  u32 (*step)(Warp *, u32 resume, u32 active);
  u8 *statics; /* the parameters, and the module's variables */
  const u32 *offsets; /* of the parameters among those */
  u32 static_bytes, shared_bytes, warp_bytes, local_offset, local_bytes, local_stride;
  const u32 *lines; /* of the PTX, for each place to resume at */
} Kernel;

/* An allocation that a launch may access. */
typedef struct {
  u64 start, size;
  u8 *written;       /* if not NULL, a bit for each byte, which a store sets */
  bool checks_loads; /* false for memory that is new to this launch */
} Region;

typedef struct {
  const Kernel *kernel;
  const Region *regions;
  u32 region_count, grid[3], block[3], cluster[3], shared_bytes, resident_blocks, cores, finds_races;
} Launch;

extern EXPORTED Launch executor_launch;

/* memory.c: each of the first three checks an access, and returns where it is. */
EXPORTED void *executor_global(Warp *w, u32 l, u64 address, u32 size, Access access, u32 line);
EXPORTED void *executor_shared(Warp *w, u32 l, u32 address, u32 size, Access access, u32 line);
EXPORTED void *executor_generic(Warp *w, u32 l, u64 address, u32 size, Access access, u32 line);
EXPORTED u32 executor_copy_tile(Warp *w, u32 l, u64 map, const s32 *corner, u32 shared, Access access, u32 line);

/* waits.c. The first returns those of the lanes that may go on at once. */
EXPORTED u32 executor_wait(Warp *w, u32 lanes, Status status, u32 resume);
EXPORTED u64 executor_arrive(Warp *w, void *mbarrier, int arrivals, int bytes);
EXPORTED void executor_arrive_at_cluster(Warp *w, u32 l);
EXPORTED void executor_after_atomic(Warp *w, const void *at, bool has_changed);

/* scheduler.c */
EXPORTED __attribute__((noreturn)) void executor_abort(Warp *w, u32 l, const char *why, u32 line);

static inline u32 volume(const u32 sizes[3]) { return sizes[0] * sizes[1] * sizes[2]; }

/* Above its offset, a shared address has its block's rank + 1, or 0 for the thread's own block. */
enum { RANK_SHIFT = 24, OFFSET_MASK = (1 << RANK_SHIFT) - 1 };

static inline u32 in_block(u32 address, u32 rank) { return (address & OFFSET_MASK) | (rank + 1) << RANK_SHIFT; }

typedef enum { UP, DOWN, BFLY, IDX } Shuffle;

/* In place of a lane to take a value from: the bits of all whose value is not 0. */
enum { BALLOT = WARP_SIZE };

/* Returns -1 if the lane is out of range. */
static inline int source_lane(int own, Shuffle mode, int b, int c) {
  int by = b & 31, segment = c >> 8 & 31, edge = (own & segment) | (c & 31 & ~segment);
  if (mode == UP) return own - by >= edge ? own - by : -1;
  int from = mode == DOWN ? own + by : mode == BFLY ? own ^ by : (own & segment) | (by & ~segment);
  return from <= edge ? from : -1;
}

typedef struct {
  s64 expected : 21, pending : 21, bytes : 21;
  u64 phase : 1;
} Mbarrier;

static inline void init_mbarrier(Mbarrier *at, u32 count) { *at = (Mbarrier){count, count}; }
static inline bool has_completed(const Mbarrier *at, u32 phase) { return at->phase != (phase & 1); }

#endif
