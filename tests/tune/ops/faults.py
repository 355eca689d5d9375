"""An op with a plan for each kind of fault. Its reference counts its calls in $REFERENCE_LOG."""

import os
from pathlib import Path

import kernelrig as kr

op = kr.Op("twice", "faults.h", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})


def launch(p, x, y, n, fault, block=32, laps=1, reads=0):
    kernel = p.kernel("twice", defines={"FAULT": fault})
    p.launch(kernel, x, y, n, laps, reads, grid=kr.cdiv(n, block), block=block)


@op.plan(BLOCK=[32, 64, 128], UNUSED=["this one", "that, or; it"])
def sound(p, x, y, n, BLOCK):
    launch(p, x, y, n, "none", BLOCK)


@op.plan(READS=[100_000, 10_000])
def slow(p, x, y, n, READS):
    launch(p, x, y, n, "slow", reads=READS * (30 if p.device.kind == "cpu" else 1))


@op.plan(FAULT=["syntax", "wrong", "overrun", "wild"])
def faulty(p, x, y, n, FAULT):
    launch(p, x, y, n, FAULT)


@op.plan()
def crashes_the_compiler(p, x, y, n):
    launch(p, x, y, n, "compiler_crash")


@op.plan(BLOCK=[1 << 16])
def too_large(p, x, y, n, BLOCK):
    launch(p, x, y, n, "none", BLOCK)


@op.plan()
def endless(p, x, y, n):
    """It lasts for days on a CPU. A GPU, which others may share, is free after some 20 seconds."""
    p.require(n >= 1000)
    launch(p, x, y, n, "endless", laps=1 if p.device.kind == "gpu" else 10**6, reads=10**8)


@op.reference()
def doubled(x):
    with Path(os.environ.get("REFERENCE_LOG", os.devnull)).open("a") as log:
        print(x.size, file=log)
    return 2 * x
