// One group to a row, in three passes: the largest value, the sum, and the result.
float reduce(__local float* partial, float value, bool largest) {
    const int thread = get_local_id(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    partial[thread] = value;
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (thread < step) {
            const float a = partial[thread], b = partial[thread + step];
            partial[thread] = largest ? fmax(a, b) : a + b;
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return partial[0];
}

__kernel void softmax(__global const float* x, __global float* y, int columns) {
    __local float partial[BLOCK];
    const int thread = get_local_id(0);
    x += get_group_id(0) * columns;
    y += get_group_id(0) * columns;

    float top = -INFINITY, sum = 0;
    for (int i = thread; i < columns; i += BLOCK) top = fmax(top, x[i]);
    top = reduce(partial, top, true);
    for (int i = thread; i < columns; i += BLOCK) sum += exp(x[i] - top);
    sum = reduce(partial, sum, false);
    for (int i = thread; i < columns; i += BLOCK) y[i] = exp(x[i] - top) / sum;
}
