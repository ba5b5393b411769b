/* Finding races. A clock ticks at each synchronisation, and each access is stamped with its time.
 *
 * Shared memory always has a shadow of stamps, and each cluster its own clock. Most of global memory needs
 * neither: it is only read, or each of its bytes is written once and not read. A region that is used in
 * another way gets a shadow, and the launch starts again, on one core and with one clock.
 */
#include "runtime.h"

enum { THREAD_BITS = 10 };

typedef struct {
  u32 who, when : 31, is_signal : 1; /* `when` is 0 if there was no access */
} Stamp;

typedef struct Cell {
  Stamp write, read, rival_read; /* the last read, and the farthest that is not ordered before it */
} Cell;

typedef struct {
  bool is_watched;
  Shadow shadow;
  u8 *before; /* its bytes as the launch started, unless it is new */
} Watch;

static const char NEEDS_SHADOW[] = "needs a shadow"; /* as a fault's kind; its address is the region's index */
static Watch *watches;                               /* one for each region */
static u32 global_clock;

static bool is_new(const Region *region) { return region->written && !region->checks_loads; }

static void *zeroed(u64 count, u64 size) {
  void *memory = calloc(count, size);
  if (!memory) abort();
  return memory;
}

/* The passes of one launch. */

void start_races(void) { watches = zeroed(executor_launch.region_count + 1, sizeof *watches); }

void end_races(void) {
  for (u32 i = 0; i < executor_launch.region_count; i++) free(watches[i].shadow.cells), free(watches[i].before);
  free(watches);
}

bool has_global_shadow(void) {
  for (u32 i = 0; i < executor_launch.region_count; i++)
    if (watches[i].is_watched) return true;
  return false;
}

static bool was_written_twice(const Region *region, u64 stored_bytes) {
  u64 bytes = (region->size + 7) / 8, i = 0;
  for (; i + 8 <= bytes; i += 8) stored_bytes -= __builtin_popcountll(*(u64 *)(region->written + i));
  for (; i < bytes; i++) stored_bytes -= __builtin_popcount(region->written[i]);
  return stored_bytes != 0;
}

static void undo_stores(const Region *region, Watch *watch) {
  u8 *memory = (u8 *)region->start;
  if (is_new(region)) {
    for (u64 i = 0; i < region->size; i++) memory[i] |= -(region->written[i / 8] >> i % 8 & 1); /* NaN again */
    memset(region->written, 0, (region->size + 7) / 8);
  } else if (watch->before) {
    memcpy(memory, watch->before, region->size);
  } else if (watch->is_watched) { /* the first store to it has not been made yet */
    watch->before = memcpy(zeroed(region->size, 1), memory, region->size);
  }
  free(watch->shadow.cells);
  watch->shadow.cells = NULL;
}

/* Gives a shadow to the regions that have turned out to need one, and then undoes the pass. */
bool needs_another_pass(const Fault *fault, const u64 *stored_bytes) {
  const Region *regions = executor_launch.regions;
  bool has_more = fault && fault->kind == NEEDS_SHADOW;
  if (has_more) watches[fault->address].is_watched = true;
  for (u32 i = 0; !fault && i < executor_launch.region_count; i++)
    if (stored_bytes[i] && was_written_twice(&regions[i], stored_bytes[i])) has_more = watches[i].is_watched = true;
  for (u32 i = 0; has_more && i < executor_launch.region_count; i++) undo_stores(&regions[i], &watches[i]);
  global_clock = 0;
  return has_more;
}

/* What threads have seen. */

static void merge(Seen *into, const Seen *from) {
  for (Scope s = 0; s < SCOPES; s++) into->until[s] = MAX(into->until[s], from->until[s]);
}

static Seen up_to(u32 when, Scope widest) {
  Seen seen;
  for (Scope s = 0; s < SCOPES; s++) seen.until[s] = s <= widest ? when : 0;
  return seen;
}

Seen start_meeting(Cluster *cluster, Scope scope) { return up_to(++*cluster->clock, scope); }

void join_meeting(Seen *all, const Warp *w, u32 lanes) {
  merge(all, &w->seen);
  EACH_LANE(lanes & w->ahead) merge(all, &w->own_seen[l]);
}

void leave_meeting(const Seen *all, Warp *w, u32 lanes) {
  if (w->alive & ~lanes) {
    EACH_LANE(lanes) w->own_seen[l] = *all;
    w->ahead |= lanes;
  } else {
    w->seen = *all;
    w->ahead = 0;
  }
}

/* A cluster comes after all that had its place, so their stamps in shared memory need not be erased. */
void start_clock(Cluster *cluster) {
  if (!cluster->clock) cluster->clock = has_global_shadow() ? &global_clock : &cluster->own_clock;
  Seen all = start_meeting(cluster, IN_CLUSTER);
  for (u32 rank = 0; rank < volume(executor_launch.cluster); rank++)
    for (u32 i = 0; i < warps_per_block(); i++) leave_meeting(&all, warp_of(&cluster->blocks[rank], i), -1);
}

/* Accesses. */

static Scope scope_of(u32 a, u32 b) {
  if ((a ^ b) >> THREAD_BITS == 0) return (a ^ b) < WARP_SIZE ? IN_WARP : IN_BLOCK;
  u32 blocks = volume(executor_launch.cluster);
  return (a >> THREAD_BITS) / blocks == (b >> THREAD_BITS) / blocks ? IN_CLUSTER : IN_GRID;
}

static inline bool races_with(Stamp old, u32 who, const Seen *seen) {
  return old.when && old.who != who && !old.is_signal && old.when >= seen->until[scope_of(old.who, who)];
}

/* A cell is as wide as the narrowest access so far, so vectorized kernels need few. */
static RARE void refine(Shadow *shadow, u64 bytes, u32 shift) {
  Cell *cells = zeroed((bytes >> shift) + 1, sizeof *cells);
  for (u64 i = 0; shadow->cells && i <= bytes >> shift; i++) cells[i] = shadow->cells[i >> (shadow->shift - shift)];
  free(shadow->cells);
  *shadow = (Shadow){cells, shift};
}

void judge_last_store(Cluster *cluster) {
  Suspect *suspect = &cluster->suspect;
  const Warp *w = suspect->warp;
  suspect->warp = NULL;
  if (w && memcmp(suspect->at, suspect->before, suspect->fault.size)) note_race(w, suspect->lane, suspect->fault);
}

static bool is_global(Attempt attempt) { return *attempt.space == 'g'; }

static RARE Fault race(const Cluster *cluster, Attempt attempt, Stamp rival, Access rival_access) {
  Fault fault = fault_of("race", attempt);
  u32 block = rival.who >> THREAD_BITS, blocks = volume(executor_launch.cluster);
  locate_thread(rival.who & low_bits(THREAD_BITS), fault.rival_thread);
  locate_block(is_global(attempt) ? block / blocks : cluster->number, block % blocks, fault.rival_block);
  fault.rival_access = rival_access;
  return fault;
}

static inline void check_load(Warp *w, u32 l, Cell *cell, Stamp own, const Seen *seen, Attempt attempt) {
  if (races_with(cell->write, own.who, seen) && !has_told_race(w->block->cluster))
    note_race(w, l, race(w->block->cluster, attempt, cell->write, STORE));
  if (cell->write.is_signal) {
    Seen all = up_to(cell->write.when, is_global(attempt) ? IN_GRID : IN_CLUSTER);
    join_meeting(&all, w, 1u << l);
    leave_meeting(&all, w, 1u << l);
  }
  if (races_with(cell->read, own.who, seen) &&
      (!races_with(cell->rival_read, own.who, seen) ||
       scope_of(cell->read.who, own.who) >= scope_of(cell->rival_read.who, own.who)))
    cell->rival_read = cell->read;
  cell->read = own;
}

static void check_store(Warp *w, u32 l, const Cell *cell, u32 who, const Seen *seen, const u8 *at, Attempt attempt) {
  const Stamp *rival = races_with(cell->write, who, seen)  ? &cell->write
                       : races_with(cell->read, who, seen) ? &cell->read
                                                           : &cell->rival_read;
  Cluster *cluster = w->block->cluster;
  if (!races_with(*rival, who, seen) || has_told_race(cluster)) return;
  Fault fault = race(cluster, attempt, *rival, rival == &cell->write ? STORE : LOAD);
  if (attempt.size > WIDEST_ACCESS) return note_race(w, l, fault);
  cluster->suspect = (Suspect){w, l, at, .fault = fault};
  memcpy(cluster->suspect.before, at, attempt.size);
}

/* The access is at `offset` of a memory of so many bytes, and `block` numbers the thread's block there. */
static inline void check(Warp *w, u32 l, u32 block, Shadow *shadow, u8 *memory, u64 bytes, u64 offset, Attempt attempt) {
  Cluster *cluster = w->block->cluster;
  u32 shift = __builtin_ctzll(offset | attempt.size | WIDEST_ACCESS);
  if (!shadow->cells || shift < shadow->shift) refine(shadow, bytes, shift);
  if (attempt.access != LOAD) judge_last_store(cluster);
  bool is_signal = attempt.access == SIGNAL;
  Stamp own = {block << THREAD_BITS | (w->first + l), *cluster->clock + is_signal, is_signal};
  const Seen *seen = w->ahead >> l & 1 ? &w->own_seen[l] : &w->seen;
  Cell *cell = shadow->cells + (offset >> shadow->shift), *end = cell + (attempt.size >> shadow->shift);
  for (; cell < end; cell++) {
    if (attempt.access == LOAD) check_load(w, l, cell, own, seen, attempt);
    if (attempt.access == STORE) check_store(w, l, cell, own.who, seen, memory + offset, attempt);
    if (attempt.access != LOAD) cell->write = attempt.access == ATOMIC ? (Stamp){0} : own;
  }
  if (is_signal) *cluster->clock += 2;
}

/* Whether a cell's last write is safely past, and this warp and another thread have just read it.
 * A store that races with one more such read races with one of those. */
static inline bool is_read_again(const Warp *w, const Shadow *shadow, Attempt attempt) {
  if (attempt.access != LOAD || attempt.size != 1u << shadow->shift || !shadow->cells || w->ahead) return false;
  const Cell *cell = &shadow->cells[attempt.address >> shadow->shift];
  u32 now = *w->block->cluster->clock, first = w->block->rank << THREAD_BITS | w->first;
  bool is_past = cell->write.who >> THREAD_BITS == w->block->rank && cell->write.when < w->seen.until[IN_BLOCK];
  bool has_rival = cell->rival_read.when == now && cell->rival_read.who != cell->read.who;
  return is_past && !cell->write.is_signal && has_rival && cell->read.when == now && cell->read.who - first < WARP_SIZE;
}

void check_shared(Warp *w, u32 l, Block *owner, Attempt attempt) {
  if (is_read_again(w, &owner->shadow, attempt)) return;
  check(w, l, w->block->rank, &owner->shadow, owner->shared, executor_launch.shared_bytes, attempt.address, attempt);
}

/* It is kept apart, so that the usual accesses stay quick. */
static __attribute__((noinline)) FLATTENED void check_watched(Warp *w, u32 l, u32 index, u64 address, u32 size, Access access, u32 line) {
  const Region *region = &executor_launch.regions[index];
  u32 block = w->block->cluster->number * volume(executor_launch.cluster) + w->block->rank;
  Attempt attempt = {"global", address, size, access, line};
  check(w, l, block, &watches[index].shadow, (u8 *)region->start, region->size, address - region->start, attempt);
}

void check_global(Warp *w, u32 l, u32 index, Attempt attempt) {
  const Region *region = &executor_launch.regions[index];
  Cluster *cluster = w->block->cluster;
  if (watches[index].is_watched) {
    check_watched(w, l, index, attempt.address, attempt.size, attempt.access, attempt.line);
  } else if (attempt.access != (is_new(region) ? STORE : LOAD)) {
    fail(w, l, (Fault){NEEDS_SHADOW, .address = index});
  } else if (attempt.access == STORE) {
    cluster->stored_bytes[index] += attempt.size;
  }
}
