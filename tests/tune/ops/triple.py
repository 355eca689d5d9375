"""Two sound plans, with a source each, and a reference that is partly in a neighbouring file."""

import formulas

import kernelrig as kr

op = kr.Op("triple", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})


@op.plan(source="multiply.h", BLOCK=[32, 64])
def multiplying(p, x, y, n, BLOCK):
    p.launch("multiply", x, y, n, grid=kr.cdiv(n, BLOCK), block=BLOCK)


@op.plan(source="add.h", BLOCK=[32, 64])
def adding(p, x, y, n, BLOCK):
    p.require(n % BLOCK == 0)
    p.launch("add", x, y, n, grid=n // BLOCK, block=BLOCK)


@op.reference(rtol=1e-5)
def expected(x):
    return formulas.tripled(x)


@op.baseline()
def library(x):
    return x * 3
