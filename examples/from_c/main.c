/* Launches an embedded cubin with the CUDA driver alone.
 *
 *     kernelrig tune scale.py --shape n=1000 --results scale.db
 *     kernelrig ship scale.db -o ops.c
 *     cc main.c ops.c -I. -I$CUDA_HOME/include -l:libcuda.so.1 && ./a.out
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

#include "ops.h"

#define CHECK(call) check(call, #call)

static void check(CUresult status, const char* call) {
    if (status == CUDA_SUCCESS) return;
    fprintf(stderr, "%s failed with %d\n", call, (int)status);
    exit(1);
}

int main(void) {
    const void* cubin = kernelrig_embedded_get("code-object", "scale", 0, NULL);
    if (!cubin) return fputs("no cubin is embedded for scale\n", stderr), 1;

    CUdevice device;
    CUcontext context;
    CUmodule module;
    CUfunction scale;
    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuModuleLoadData(&module, cubin));
    CHECK(cuModuleGetFunction(&scale, module, "scale"));

    float values[] = {1, 2, 3, 4}, factor = 2.5f;
    int n = 4;
    CUdeviceptr x, y;
    CHECK(cuMemAlloc(&x, sizeof values));
    CHECK(cuMemAlloc(&y, sizeof values));
    CHECK(cuMemcpyHtoD(x, values, sizeof values));

    void* args[] = {&x, &y, &factor, &n};
    CHECK(cuLaunchKernel(scale, (n + 255) / 256, 1, 1, 256, 1, 1, 0, NULL, args, NULL));
    CHECK(cuMemcpyDtoH(values, y, sizeof values));
    printf("%g %g %g %g\n", values[0], values[1], values[2], values[3]);
    return 0;
}
