/* Handing launches to the executor and the sampler, with their PTX. The worker sets the hooks. */
#include "../../executor/c/tensor_map.h"
#include "virtual_gpu.h"

/* `ptx` is NULL where there is none. `shape` is the grid, the block, the cluster, the dynamic shared
 * bytes and the resident blocks. It returns whether the kernel failed. */
bool (*fusionlab_on_launch)(const char *name, const char *ptx, const uint32_t *shape, void **arguments);

/* The same for the sampler, which only looks, and gets only generated kernels. */
void (*fusionlab_on_sample)(const char *name, const char *ptx, const uint32_t *shape, void **arguments);

/* More of the launch that `fusionlab_on_sample` is told of. */
const char *fusionlab_launch_source;
bool fusionlab_launch_is_cooperative;

bool is_executing(void) { return fusionlab_on_launch != NULL; }

CUresult execute(const Kernel *kernel, const Launch *launch, uint32_t resident) {
  dim3 grid = launch->grid, block = launch->block, cluster = launch->cluster.x ? launch->cluster : (dim3){1, 1, 1};
  uint32_t shape[] = {grid.x,    grid.y,    grid.z,    block.x, block.y, block.z,
                      cluster.x, cluster.y, cluster.z, launch->dynamic_shared, resident};
  const char *ptx = launch->arguments ? kernel->ptx : NULL;
  fusionlab_launch_source = kernel->source, fusionlab_launch_is_cooperative = launch->cooperative;
  if (ptx && fusionlab_on_sample) fusionlab_on_sample(kernel->name, ptx, shape, launch->arguments);
  bool failed = is_executing() && fusionlab_on_launch(kernel->name, ptx, shape, launch->arguments);
  return failed ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

void execute_library_call(const char *name) {
  if (is_executing()) fusionlab_on_launch(name, NULL, NULL, NULL);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
  static const uint8_t ELEMENT_BYTES[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2}; /* by type, up to bfloat16 */
  if (rank > MAX_TILE_RANK) return CUDA_ERROR_INVALID_VALUE;
  bool is_known = type < sizeof ELEMENT_BYTES && !interleave && !fill && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B;
  TensorMap map = {.address = (uint64_t)address, .swizzle_bits = swizzle};
  for (uint32_t d = 0; is_known && d < rank; d++) {
    map.strides[d] = d ? strides[d - 1] : ELEMENT_BYTES[type];
    map.sizes[d] = sizes[d];
    map.box[d] = box[d];
    is_known = steps[d] == 1;
  }
  map.rank = is_known ? rank : 0;
  *(TensorMap *)encoded = map;
  return CUDA_SUCCESS;
}
