extern __shared__ __align__(128) char dynamic_shared[];

// The indices that a member's code sees. A member is one kernel's code, and a job one launch of it.
// A real block holds PACK of a job's blocks, each in a slot with its own warps and barrier.
template <class M> struct Virtual {
  static constexpr unsigned THREADS = M::X * M::Y * M::Z;
  static __forceinline__ unsigned job() {  // by a binary search among the jobs' first blocks
    unsigned j = 0;
#pragma unroll
    for (unsigned step = M::HALF; step; step /= 2)
      j += j + step < M::JOBS && M::first(min(j + step, M::JOBS - 1)) <= blockIdx.x ? step : 0;
    return j;
  }
  static __forceinline__ unsigned slot() { return M::PACK > 1 ? threadIdx.x / THREADS : 0; }
  static __forceinline__ unsigned number() { return (blockIdx.x - M::first(job())) * M::PACK + slot(); }
  static __forceinline__ uint3 split(unsigned i, dim3 n) {
    return n.y * n.z == 1 ? uint3{i, 0, 0}
         : n.z == 1       ? uint3{i % n.x, i / n.x, 0}
                          : uint3{i % n.x, i / n.x % n.y, i / n.x / n.y};
  }
  static __forceinline__ dim3 grid_dim() { return M::grid(job()); }
  static __forceinline__ dim3 block_dim() { return dim3(M::X, M::Y, M::Z); }
  static __forceinline__ uint3 block_idx() { return split(number(), grid_dim()); }
  static __forceinline__ uint3 thread_idx() {
    return split(M::PACK > 1 ? threadIdx.x % THREADS : threadIdx.x, block_dim());
  }
  static __forceinline__ char* shared() { return dynamic_shared + slot() * M::SHARED; }
  static __forceinline__ void exit_if_idle() {  // a barrier waits for no thread that has exited
    const dim3 n = grid_dim();
    if (M::PACK * THREADS < BLOCK && threadIdx.x >= M::PACK * THREADS) asm volatile("exit;");
    if (M::PACK > 1 && number() >= n.x * n.y * n.z) asm volatile("exit;");
  }
  template <unsigned ID = 0> static __forceinline__ void barrier() {  // a variable id would take all 16
    if constexpr (ID + 1 < M::PACK) if (slot() != ID) return barrier<ID + 1>();
    if constexpr (THREADS % 32) asm volatile("barrier.sync 0;" ::: "memory");
    else asm volatile("barrier.sync %0, %1;" :: "n"(ID), "n"(THREADS) : "memory");
  }
};

// For a copy of the headers that several members share. Code that needs an index fails to link.
struct Shared;
template <> struct Virtual<Shared> {
  static dim3 grid_dim(), block_dim();
  static uint3 block_idx(), thread_idx();
  static void barrier();
};

#define threadIdx (::Virtual<MEMBER>::thread_idx())
#define blockIdx (::Virtual<MEMBER>::block_idx())
#define blockDim (::Virtual<MEMBER>::block_dim())
#define gridDim (::Virtual<MEMBER>::grid_dim())
#define __syncthreads() ::Virtual<MEMBER>::barrier()
#define __barrier_sync(id) __syncthreads()
