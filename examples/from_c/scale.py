import kernelrig as kr

op = kr.Op(
    "scale",
    source="scale.cu",
    args={
        "x": kr.In("float32", "n"),
        "factor": kr.Scalar("float32", default=2.0),
        "y": kr.Out("float32", "n"),
    },
)


@op.plan()
def elementwise(p, x, y, factor, n):
    p.launch("scale", x, y, factor, n, grid=kr.cdiv(n, 256), block=256)


@op.reference()
def expected(x, factor):
    return factor * x
