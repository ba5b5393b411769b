/* What the parts of the runtime share, and a kernel does not see. runtime.py mirrors Fault. */
#ifndef FUSIONLAB_RUNTIME_H
#define FUSIONLAB_RUNTIME_H

#include <stdlib.h>

#include "kernel.h"

#define FLATTENED __attribute__((flatten))
#define RARE __attribute__((noinline, cold))

enum { HINTS = 64, WIDEST_ACCESS = 16 };

typedef struct {
  const char *kind;  /* as in results/answers.py, or "unsupported" */
  const char *place; /* a state space, or what an abort or a deadlock is about */
  u64 address;
  u32 size, access, line, thread[3], block[3];
  u32 rival_access, rival_thread[3], rival_block[3]; /* of a race */
} Fault;

/* An access as it is checked. */
typedef struct {
  const char *space;
  u64 address;
  u32 size, access, line;
} Attempt;

static inline Fault fault_of(const char *kind, Attempt a) { return (Fault){kind, a.space, a.address, a.size, a.access, a.line}; }

/* A store that races, unless it leaves memory as it was. That is known only after it. */
typedef struct {
  const Warp *warp;
  u32 lane;
  const u8 *at;
  u8 before[WIDEST_ACCESS];
  Fault fault;
} Suspect;

/* The unit that one core runs. A launch without clusters has one block in each. */
typedef struct Cluster {
  u64 number;
  u64 events; /* counts whatever may let a waiting thread go on */
  u32 alive, arrivals, phase;
  u32 *clock, own_clock;
  Suspect suspect;
  u32 hints[HINTS];  /* the region that an instruction last accessed */
  u64 *stored_bytes; /* in each region, by all the clusters that have had this place */
  Block blocks[];
} Cluster;

static inline u32 warps_per_block(void) { return (volume(executor_launch.block) + WARP_SIZE - 1) / WARP_SIZE; }

static inline Warp *warp_of(const Block *block, u32 index) {
  return (Warp *)(block->warps + (u64)index * executor_launch.kernel->warp_bytes);
}

static inline u32 lanes_with(const u32 *values, u32 wanted) {
  u32 lanes = 0;
  ALL_LANES lanes |= (u32)(values[l] == wanted) << l;
  return lanes;
}

/* scheduler.c. `fail` ends the launch, and a race does not. Both fill in the thread and the block. */
__attribute__((noreturn)) RARE void fail(const Warp *w, u32 l, Fault fault);
RARE void note_race(const Warp *w, u32 l, Fault fault);
bool has_told_race(const Cluster *cluster);
void locate_thread(u32 index, u32 id[3]);
void locate_block(u64 cluster, u32 rank, u32 id[3]);

/* waits.c */
void end_lanes(Warp *w, u32 lanes);
void release_barriers(Block *block);
void release_cluster(Cluster *cluster);

/* races.c */
void start_races(void);
void end_races(void);
bool has_global_shadow(void);
bool needs_another_pass(const Fault *fault, const u64 *stored_bytes);
void start_clock(Cluster *cluster);
void check_global(Warp *w, u32 l, u32 region, Attempt attempt);
void check_shared(Warp *w, u32 l, Block *owner, Attempt attempt);
void judge_last_store(Cluster *cluster);
/* Threads that meet pool what they have seen, and then see all of their scope up to now. */
Seen start_meeting(Cluster *cluster, Scope scope);
void join_meeting(Seen *all, const Warp *w, u32 lanes);
void leave_meeting(const Seen *all, Warp *w, u32 lanes);

#endif
