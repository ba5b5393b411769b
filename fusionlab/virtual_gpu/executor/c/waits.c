/* Threads that wait for each other: in a warp, at a block's barriers, at mbarriers and in a cluster. */
#include "runtime.h"

static void set_lanes(u32 *values, u32 lanes, u32 value) {
  if (!~lanes) ALL_LANES values[l] = value;
  else EACH_LANE(lanes) values[l] = value;
}

/* Warps. */

static void exchange(Warp *w, u32 lanes) {
  u32 offers[WARP_SIZE + 1];
  memcpy(offers, w->value, sizeof w->value);
  offers[BALLOT] = ~lanes_with(w->value, 0) & lanes;
  if (!~lanes) ALL_LANES w->value[l] = offers[w->other[l]];
  else EACH_LANE(lanes) w->value[l] = offers[w->other[l]];
  set_lanes(w->members, lanes, lanes);
  Seen all = start_meeting(w->block->cluster, IN_WARP);
  join_meeting(&all, w, lanes);
  leave_meeting(&all, w, lanes);
}

/* Lets those lanes go on whose whole mask waits. A lane that has ended is not waited for. */
static void release_lanes(Warp *w) {
  for (u32 waiting = w->lanes[AT_WARP], group; waiting; waiting &= ~group) {
    u32 mask = w->members[__builtin_ctz(waiting)];
    group = waiting & lanes_with(w->members, mask);
    if (mask & w->alive & ~group) continue;
    exchange(w, group);
    w->lanes[AT_WARP] &= ~group;
    w->lanes[READY] |= group;
    w->block->cluster->events++;
  }
}

/* Barriers. They count whole warps: a warp has arrived when all its living lanes have. */

static void count_arrivals(Warp *w) {
  for (u32 begun = w->barriers_begun; begun; begun &= begun - 1) {
    u32 number = __builtin_ctz(begun);
    if (w->alive & ~w->arrived[number]) continue;
    w->arrived[number] = 0;
    w->barriers_begun &= ~(1u << number);
    w->block->barriers[number].warps++;
    w->block->barriers_in_use |= 1u << number;
  }
}

static void arrive_at_barrier(Warp *w, u32 lanes, bool waits) {
  u32 first = __builtin_ctz(lanes), number = w->members[first] % BARRIERS;
  Barrier *barrier = &w->block->barriers[number];
  barrier->needed_warps = (w->other[first] + WARP_SIZE - 1) / WARP_SIZE;
  barrier->threads += __builtin_popcount(lanes);
  barrier->votes += __builtin_popcount(~lanes_with(w->value, 0) & lanes);
  w->arrived[number] |= lanes;
  w->waits_at[number] |= waits ? lanes : 0;
  w->barriers_begun |= 1u << number;
  count_arrivals(w);
}

static u32 lanes_to_release(const Warp *w, u32 number) { return w->arrived[number] ? 0 : w->waits_at[number]; }

static void release_barrier(Block *block, u32 number) {
  Barrier barrier = block->barriers[number];
  Seen all = start_meeting(block->cluster, IN_BLOCK);
  u32 warps = warps_per_block();
  for (u32 i = 0; i < warps; i++) {
    Warp *w = warp_of(block, i);
    if (lanes_to_release(w, number)) join_meeting(&all, w, w->waits_at[number]);
  }
  for (u32 i = 0; i < warps; i++) {
    Warp *w = warp_of(block, i);
    u32 lanes = lanes_to_release(w, number);
    if (!lanes) continue;
    leave_meeting(&all, w, lanes);
    set_lanes(w->value, lanes, barrier.votes);
    set_lanes(w->other, lanes, barrier.threads);
    w->waits_at[number] = 0;
    w->lanes[AT_BARRIER] &= ~lanes;
    w->lanes[READY] |= lanes;
  }
  block->barriers[number] = (Barrier){0};
  block->barriers_in_use &= ~(1u << number);
  block->cluster->events++;
}

/* A warp that has ended is not waited for. */
void release_barriers(Block *block) {
  for (u32 rest = block->barriers_in_use; rest; rest &= rest - 1) {
    const Barrier *barrier = &block->barriers[__builtin_ctz(rest)];
    if (barrier->warps >= MIN(barrier->needed_warps, block->alive_warps)) release_barrier(block, __builtin_ctz(rest));
  }
}

/* Signals. */

/* Counts arrivals and expected bytes, and returns the phase that they belong to. */
u64 executor_arrive(Warp *w, void *mbarrier, int arrivals, int bytes) {
  Mbarrier *at = mbarrier;
  u64 phase = at->phase;
  at->pending -= arrivals;
  at->bytes += bytes;
  if (!at->pending && !at->bytes) *at = (Mbarrier){at->expected, at->expected, .phase = !phase};
  w->block->cluster->events++;
  return phase;
}

void executor_after_atomic(Warp *w, const void *at, bool has_changed) {
  w->polled = (u64)at;
  w->block->cluster->events += has_changed;
}

/* Clusters. */

void executor_arrive_at_cluster(Warp *w, u32 l) {
  w->cluster_phase[l] = w->block->cluster->phase;
  w->block->cluster->arrivals++;
}

void release_cluster(Cluster *cluster) {
  if (!cluster->arrivals || cluster->arrivals < cluster->alive) return;
  cluster->arrivals = 0, cluster->phase++, cluster->events++;
  Seen all = start_meeting(cluster, IN_CLUSTER);
  u32 warps = warps_per_block(), count = volume(executor_launch.cluster) * warps;
  for (u32 i = 0; i < count; i++) join_meeting(&all, warp_of(&cluster->blocks[i / warps], i % warps), -1);
  for (u32 i = 0; i < count; i++) {
    Warp *w = warp_of(&cluster->blocks[i / warps], i % warps);
    leave_meeting(&all, w, -1);
    w->lanes[READY] |= w->lanes[AT_CLUSTER];
    w->lanes[AT_CLUSTER] = 0;
  }
}

/* All of them. */

u32 executor_wait(Warp *w, u32 lanes, Status status, u32 resume) {
  u32 going = status == PASSES_BARRIER ? lanes : 0;
  if (status == AT_BARRIER || status == PASSES_BARRIER) arrive_at_barrier(w, lanes, !going);
  if (status == AT_CLUSTER) going = lanes & ~lanes_with(w->cluster_phase, w->block->cluster->phase);
  w->lanes[status] |= lanes & ~going;
  if (status == AT_WARP) {
    release_lanes(w);
    going = lanes & w->lanes[READY];
    w->lanes[READY] &= ~going;
  }
  set_lanes(w->resume, lanes & ~going, resume);
  return going;
}

void end_lanes(Warp *w, u32 lanes) {
  w->alive &= ~lanes;
  w->block->alive_warps -= !w->alive;
  w->block->cluster->alive -= __builtin_popcount(lanes);
  w->block->cluster->events++;
  release_lanes(w);
  count_arrivals(w);
}
