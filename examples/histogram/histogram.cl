// Each group counts a stretch of bytes in local memory, then adds its counts to the total.
__kernel void histogram(__global const uchar* values, __global uint* counts, long n) {
    __local uint partial[256];
    const int thread = get_local_id(0);
    for (int bin = thread; bin < 256; bin += BLOCK) partial[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int item = 0; item < ITEMS; ++item) {
        const long i = (get_group_id(0) * ITEMS + item) * BLOCK + thread;
        if (i < n) atomic_inc(&partial[values[i]]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int bin = thread; bin < 256; bin += BLOCK) atomic_add(&counts[bin], partial[bin]);
}
