"""A slow plan, against Python functions that are faster and slower still."""

import time

import numpy as np

import kernelrig as kr

op = kr.Op("triple", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})


@op.plan(source="multiply.h", BLOCK=[32, 64])
def repeating(p, x, y, n, BLOCK):
    for _ in range(200):
        p.launch("multiply", x, y, n, grid=kr.cdiv(n, BLOCK), block=BLOCK)


@op.candidate(lambda PARTS, n: n % PARTS == 0, PARTS=[1, 2, 7])
def theirs(x, y, n, PARTS):
    for start in range(0, n, n // PARTS):
        part = slice(start, start + n // PARTS)
        np.multiply(x[part], 3, out=y[part])


@op.candidate()
def sleepy(x):
    time.sleep(0.05)
    return x * 3


@op.candidate()
def doubles(x):
    return x * 2


@op.reference(rtol=1e-5)
def expected(x):
    return x * 3
