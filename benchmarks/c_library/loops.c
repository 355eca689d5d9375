// The built-in GEMM, called through a generated library, and launched by hand.
#include <cuda.h>
#include <string.h>

#include "ops.h"

enum { SIZE = 512 };

// `matrices` has a, b and d for each call.
int through_the_library(void** matrices, int count) {
    int64_t shape[] = {SIZE, SIZE}, strides[] = {SIZE, 1};
    DLTensor a = {NULL, {kDLCUDA, 0}, 2, {kDLBfloat, 16, 1}, shape, strides, 0}, b = a, d = a;
    int status = 0;
    for (; count--; matrices += 3) {
        a.data = matrices[0], b.data = matrices[1], d.data = matrices[2];
        status |= ops_gemm(&a, &b, &a, &d, 1, 0, NULL, 0, NULL);
    }
    return status;
}

// The kernel, with all of its arguments packed beforehand but the three tensor maps.
typedef struct {
    CUfunction function;
    char* packed;
    size_t nbytes;
    unsigned grid, block, shared, cluster;
    unsigned offsets[3], boxes[3][3], swizzles[3];
} Launch;

int by_hand(const Launch* launch, void** matrices, int count) {
    const cuuint64_t sizes[] = {SIZE, SIZE, 1}, strides[] = {2 * SIZE, 2 * SIZE * SIZE};
    const cuuint32_t steps[] = {1, 1, 1};
    size_t nbytes = launch->nbytes;
    void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, launch->packed, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &nbytes, CU_LAUNCH_PARAM_END};
    CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                 .value.clusterDim = {launch->cluster, 1, 1}};
    CUlaunchConfig config = {launch->grid, 1, 1, launch->block, 1, 1, launch->shared, 0, &cluster, 1};
    int status = 0;
    for (; count--; matrices += 3) {
        for (int i = 0; i < 3; ++i) {
            CUtensorMap map;
            status |= cuTensorMapEncodeTiled(
                &map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 3, matrices[i], sizes, strides,
                launch->boxes[i], steps, CU_TENSOR_MAP_INTERLEAVE_NONE, launch->swizzles[i],
                CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
            memcpy(launch->packed + launch->offsets[i], &map, sizeof map);
        }
        status |= cuLaunchKernelEx(&config, launch->function, NULL, extra);
    }
    return status;
}
