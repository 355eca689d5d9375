"""Bundles whose rows are made up at random, and calls to put to them. Nothing is tuned."""

import functools

import numpy as np
from portable import source

import kernelrig as kr
from kernelrig.library.bundle import Bundle, Entry, Interval, Row, Variant
from kernelrig.memory.array import DeviceArray
from kernelrig.plan.coverage import Coverage, axis_orders, with_strides

SIZES = (0, 1, 2, 4, 8, 16, 32, 64, 256)  # powers of two, between which ties are exact
FACTORS = (0.0, 0.01, 0.02, 0.1, 2.0, float("nan"))
DIFFERENCES = ("sizes", "empty", "strides", "broadcast", "unaligned", "scalars")

op = kr.Op(
    "pick",
    source("KERNEL touch(GLOBAL void* scratch, char count, float factor) {}"),
    args={
        "x": kr.In("float32", "m", "n", strides="any"),
        "bias": kr.In("float32", "n", optional=True),
        "factor": kr.Scalar("float32", default=2.0),
        "count": kr.Scalar("int32", default=1),
        "y": kr.Out("float32", "m", "n", strides="any"),
    },
    static={"MODE": ["plain", "fancy"]},
)
GUARDS = {
    "any": lambda **_: True,
    "even": lambda n, **_: n % 2 == 0,
    "tall": lambda m, n, **_: m >= n,
    "aligned": lambda x, **_: x.aligned(16),
    "tenth": lambda factor, **_: (factor == 0.1) | (factor > 1),
    "counted": lambda m, count, **_: m // count > 1,
    "narrow": lambda **_: True,  # its kernel takes n as a char
}


def _plan(name):
    def plan(p, x, m, n, factor, count):
        p.require(GUARDS[name](x=x, m=m, n=n, factor=factor, count=count))
        scratch, kernel = p.scratch("float32", m + len(name)), p.kernel("touch", defines={})
        p.launch(kernel, scratch, 4 * n if name == "narrow" else 0, factor, grid=len(name), block=1)

    plan.__name__ = name
    return plan


for _name in GUARDS:
    op.plan()(_plan(_name))


@functools.cache
def variants_for(device):
    statics, info = (("MODE", "plain"), ("bias", "none")), device.info
    built = [op.build(name)._executable(device, statics)[0] for name in GUARDS]
    binary = built[0].modules[0]._binary
    named = zip(GUARDS, built, strict=True)
    return tuple(Variant(n, {}, b.plan, (0,), info.backend, binary.arch) for n, b in named), binary


def coverage(generator):
    if generator.random() < 0.1:
        return None

    def some(names):
        return [name for name in names if generator.random() < 0.15]

    failed, capped = (
        dict.fromkeys(some(DIFFERENCES), "wrong"),
        dict.fromkeys(some(["factor"]), "far"),
    )
    in_place = dict.fromkeys(some(["y in place of x"]), "a race")
    pinned, one_signed = some(["n", "factor", "count"]), dict.fromkeys(some(["factor"]), "wrong")
    return Coverage(failed, tuple(pinned), capped, in_place, one_signed=one_signed)


def row(generator, device):
    choice, interface = generator.choice, op._interface
    values = {"m": choice(SIZES), "n": choice(SIZES[1:]), "factor": choice(FACTORS)}
    values |= {"count": choice([1, 2]), "bias": choice(["given", "none"])}
    values = interface.complete(values | {"MODE": choice(["plain"] * 5 + ["fancy"])})
    if generator.random() < 0.3:
        orders = axis_orders(interface, values) | {"x": [0, 1]}
        values = with_strides(interface, values, orders, paddings={"y": choice([0, 4])})
    more = {"outdated": True} if generator.random() < 0.2 else {}
    if generator.random() < 0.2:
        more["interval"] = Interval("m", values["m"] // 2, values["m"] * 2)
    if generator.random() < 0.2:
        more["baseline_speedup"] = 1.5
    where, is_fallback = choice([device.info.name, "another"]), generator.random() < 0.2
    variant = generator.randrange(len(GUARDS))
    return Row(values, variant, where, generator.random(), coverage(generator), is_fallback, **more)


def bundle(generator, device, row_count):
    variants, binary = variants_for(device)
    rows = tuple(row(generator, device) for _ in range(row_count))
    return Bundle((Entry(op._interface, variants, rows, ("factor", "count")),), (binary,))


def call(generator, memory):
    """Positional and named arguments, with the arrays in `memory`, which has 4 MiB."""
    choice = generator.choice
    m, n = choice(SIZES), choice(SIZES)

    def matrix(start, *more_strides):
        strides = choice([(n, 1)] * 4 + [(1, max(m, 1)), (n + 4, 1), *more_strides])
        span = memory._span.part(start + choice([0] * 5 + [4, 16]), 0)
        return DeviceArray(memory.device, span, (m, n), np.dtype("float32"), strides)

    x = matrix(0, (0, 1))
    y = x if generator.random() < 0.15 and 0 not in x.strides else matrix(1 << 20)
    bias = choice([None, memory.window(2 << 20, n, "float32")])
    mode = choice(["plain"] * 5 + ["fancy"])
    return (x, bias, choice(FACTORS), choice([0, 1, 1, 2])), {"out": y, "MODE": mode}


def of_built(built, device, values):
    """A bundle in which the one variant of `op.build()` serves every call that it can."""
    interface, info = built._interface, device.info
    values = interface.complete(values)
    executable, _ = built._executable(device, tuple(interface.statics_in(values).items()))
    binaries = tuple(module._binary for module in executable.modules)
    places = tuple(range(len(binaries)))
    arch = binaries[0].arch if binaries else info.arch
    variant = Variant("only", {}, executable.plan, places, info.backend, arch)
    row = Row(values, 0, info.name, 1.0, Coverage({}))
    return Bundle((Entry(interface, (variant,), (row,), ()),), binaries)
