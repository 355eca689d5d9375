#include "dialect.h"

KERNEL add(GLOBAL const float* x, GLOBAL float* y, int n) {
    if (ID < n) y[ID] = x[ID] + x[ID] + x[ID];
}
