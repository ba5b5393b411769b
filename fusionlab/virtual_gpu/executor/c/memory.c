/* The checks of every access to memory, and TMA's copies of tiles. */
#include "runtime.h"
#include "tensor_map.h"

enum { BULK_ALIGNMENT = 16, TILE_ALIGNMENT = 128 };

static bool is_within(u64 address, u32 size, u64 start, u64 room) {
  return address - start < room && address - start + size <= room;
}

/* An access is aligned to its size, except for a bulk copy and the rest of a cp.async. */
static bool is_aligned(u64 address, u32 size) { return !(address & (MIN(size & -size, BULK_ALIGNMENT) - 1)); }

/* Returns the index of the region that holds an access, or -1. An instruction mostly stays in one tensor. */
static int region_of(Cluster *cluster, u64 address, u32 size, u32 line) {
  u32 count = executor_launch.region_count, *hint = &cluster->hints[line % HINTS];
  const Region *regions = executor_launch.regions;
  if (count && is_within(address, size, regions[*hint].start, regions[*hint].size)) return *hint;
  for (u32 i = 0; i < count; i++)
    if (is_within(address, size, regions[i].start, regions[i].size)) return *hint = i;
  return -1;
}

/* Marks a store's bytes as written, or tells whether all of a load's were. */
static bool track(const Region *region, u64 offset, u32 size, Access access) {
  if (access != LOAD && size == 16) return *(u16 *)&region->written[offset / 8] = 0xffff;
  for (u64 end = offset + size; offset < end; offset = (offset | 7) + 1) {
    u8 *at = &region->written[offset / 8], mask = low_bits(MIN(end - offset, 8)) << offset % 8;
    if (access == LOAD && (*at & mask) != mask) return false;
    if (access != LOAD && mask == 0xff) *at = mask;
    else if (access != LOAD) __atomic_fetch_or(at, mask, __ATOMIC_RELAXED);
  }
  return true;
}

FLATTENED void *executor_global(Warp *w, u32 l, u64 address, u32 size, Access access, u32 line) {
  const Kernel *kernel = executor_launch.kernel;
  int index = region_of(w->block->cluster, address, size, line);
  Attempt attempt = {"global", address, size, access, line};
  if (index < 0 && !is_within(address, size, (u64)kernel->statics, kernel->static_bytes))
    fail(w, l, fault_of("out of bounds", attempt));
  if (!is_aligned(address, size)) fail(w, l, fault_of("misaligned", attempt));
  if (index < 0) return (void *)address;
  if (executor_launch.finds_races) check_global(w, l, index, attempt);
  const Region *region = &executor_launch.regions[index];
  if (region->written && (access != LOAD || region->checks_loads) && !track(region, address - region->start, size, access))
    fail(w, l, fault_of("never written", attempt));
  return (void *)address;
}

FLATTENED void *executor_shared(Warp *w, u32 l, u32 address, u32 size, Access access, u32 line) {
  u32 offset = address & OFFSET_MASK, owner = address >> RANK_SHIFT;
  bool has_block = !owner || owner <= volume(executor_launch.cluster);
  Attempt attempt = {"shared", has_block ? offset : (s32)address, size, access, line};
  if (!has_block || !is_within(offset, size, 0, executor_launch.shared_bytes)) fail(w, l, fault_of("out of bounds", attempt));
  if (!is_aligned(offset, size)) fail(w, l, fault_of("misaligned", attempt));
  Block *block = owner ? &w->block->cluster->blocks[owner - 1] : w->block;
  if (executor_launch.finds_races) check_shared(w, l, block, attempt);
  return block->shared + offset;
}

void *executor_generic(Warp *w, u32 l, u64 address, u32 size, Access access, u32 line) {
  const Kernel *kernel = executor_launch.kernel;
  u64 in_local = address - (u64)w->local - l * kernel->local_stride, in_shared = address - (u64)w->block->shared;
  if (is_within(address, size, (u64)kernel->statics, kernel->static_bytes)) return (void *)address;
  if (in_shared < executor_launch.shared_bytes) return executor_shared(w, l, in_shared, size, access, line);
  if (in_local >= kernel->warp_bytes) return executor_global(w, l, address, size, access, line);
  Attempt attempt = {"local", in_local, size, access, line};
  if (in_local + size > kernel->local_bytes) fail(w, l, fault_of("out of bounds", attempt));
  if (!is_aligned(in_local, size)) fail(w, l, fault_of("misaligned", attempt));
  return (void *)address;
}

/* Returns the bytes of the tile. What lies outside the tensor loads as zeros, and is not stored. */
u32 executor_copy_tile(Warp *w, u32 l, u64 address, const s32 *corner, u32 shared, Access access, u32 line) {
  const TensorMap *map = executor_generic(w, l, address, sizeof(TensorMap), LOAD, line);
  if (!map->rank) fail(w, l, (Fault){"unsupported", "a tensor map that is strided, interleaved, packed or filled with NaN"});
  u32 count = 1, size = map->strides[0];
  for (u32 d = 0; d < map->rank; d++) count *= map->box[d];
  if (shared % TILE_ALIGNMENT) fail(w, l, (Fault){"misaligned", "shared", shared, count * size, !access, line});
  for (u32 i = 0; i < count; i++) {
    u64 element = map->address;
    bool is_inside = true;
    for (u32 d = 0, rest = i; d < map->rank; rest /= map->box[d++]) {
      s64 x = (s64)corner[d] + rest % map->box[d];
      is_inside &= x >= 0 && x < map->sizes[d];
      element += x * map->strides[d];
    }
    u32 place = shared + i * size, swizzle = (place >> 7 & low_bits(map->swizzle_bits)) << 4;
    void *tile = executor_shared(w, l, place ^ swizzle, size, !access, line);
    if (!is_inside && access == LOAD) memset(tile, 0, size);
    if (!is_inside) continue;
    void *global = executor_global(w, l, element, size, access, line);
    memcpy(access == LOAD ? tile : global, access == LOAD ? global : tile, size);
  }
  return count * size;
}
