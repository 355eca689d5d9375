#include "common.h"

KERNEL multiply(GLOBAL const float* x, GLOBAL float* y, int n) {
    if (ID < n) y[ID] = FACTOR * x[ID];
}
