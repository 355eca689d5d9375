"""A lowered plan gives the commands of `Executable.packed`, with which it was validated."""

import random

import as_validated
import numpy as np
import pytest
from portable import source

import kernelrig as kr
from kernelrig.launch.program import Copy, Fill, Launch, _unpacked_arguments
from kernelrig.plan import terms
from kernelrig.plan.symbolic import Expr

SOURCE = source("""
KERNEL use(GLOBAL unsigned char* a, GLOBAL unsigned char* b) {}
KERNEL put(GLOBAL long* y, long value) { *y = value; }
KERNEL put_float(GLOBAL float* y, float value) { *y = value; }
typedef struct { unsigned short bits; } Narrow;
KERNEL put_narrow(GLOBAL unsigned short* y, Narrow value) { *y = value.bits; }
""")


@pytest.fixture(scope="module")
def listing():
    """A device whose commands can be listed."""
    found = [device for device in kr.devices() if device.info.backend == "opencl"]
    return found[0] if found else pytest.skip("needs an OpenCL device")


def built(plan, **args):
    op = kr.Op("op", SOURCE, args=args)
    op.plan()(plan)
    return op.build()


def plain(command, slots):
    def place(span):
        return span.root, span.offset

    match command:
        case Launch(kernel, geometry=geometry):
            values = _unpacked_arguments(command, slots)
            return kernel, geometry, [place(v) if hasattr(v, "root") else v for v in values]
        case Fill(target, pattern):
            return place(target.span(slots)), target.nbytes, pattern
        case Copy(target, origin):
            return place(target.span(slots)), target.nbytes, place(origin.span(slots))


def check(op, *args, out=None):
    """Returns whether the call is served."""
    expected, call = as_validated.program_for(op, *args, out=out), op._read(args, {}, out)
    assert (call.row is None) == (expected is None)
    if expected is not None:
        program, layout, slots = expected
        assert call.selection.workspace == (layout.size, layout.alignment)
        slots.append(call.arguments.device.empty(1)._span)
        commands = call.table.commands(call.selection)
        assert [plain(c, slots) for c in commands] == [plain(c, slots) for c in program.commands]
    return expected is not None


@pytest.mark.parametrize("seed", range(25))
def test_scratch_lies_where_it_was_validated(listing, seed):
    generator = random.Random(seed)
    count = generator.randint(1, 10)
    sizes = [
        (generator.choice([0, 1, 1, 3]), generator.choice([0, 1, 256, 700])) for _ in range(count)
    ]
    firsts = [generator.randrange(count) for _ in range(generator.randint(1, 14))]
    uses = [(first, (first + generator.choice([0, 1, 1, 5])) % count) for first in sorted(firsts)]
    if seed % 3 == 0:
        generator.shuffle(uses)

    def plan(p, n):
        buffers = [p.scratch("uint8", factor * n + more) for factor, more in sizes]
        for first, second in uses:
            p.launch("use", buffers[first], buffers[second], grid=1, block=1)

    op = built(plan, y=kr.InOut("uint8", "n"))
    assert all(check(op, listing.empty(n, "uint8")) for n in (0, 1, 255, 256, 700, 5000))


def test_views_fills_and_copies(listing):
    def plan(p, x, y, m, n, start):
        p.fill(y[m // 2 :], np.float64(1.1))
        p.copy(y[: m // 2], x[m - m // 2 :])
        part = x[start:].view("uint8")
        p.launch("use", part, y.view("uint8"), grid=(m - 1, n), block=1)

    x, y = kr.In("float64", "m", "n", strides=("ld", 1)), kr.Out("float64", "m", "n")
    op, generator, served = built(plan, x=x, start=kr.Scalar("int32"), y=y), random.Random(0), set()
    for _ in range(200):
        m, n = generator.choice([0, 1, 2, 5]), generator.choice([0, 1, 16, 17])
        x = listing.empty((m, n + generator.choice([0, 0, 16])), "float64")[:, :n]
        served.add(check(op, x, generator.randint(-1, 6), out=listing.empty((m, n), "float64")))
    assert served == {False, True}


def random_term(generator, depth):
    if depth == 0 or generator.random() < 0.2:
        return generator.choice(["a", "b", "a", "b", 0, 1, 2, -3, 7, 64, 2**40])
    op = generator.choice([*terms.OPERATORS, "//", "%", "*"])
    return terms.Node(op, random_term(generator, depth - 1), random_term(generator, depth - 1))


def putting(value):
    def plan(p, y):
        p.launch("put", y, value, grid=1, block=1)

    return built(plan, y=kr.InOut("int64", 1), a=kr.Scalar("int64"), b=kr.Scalar("int64"))


def test_integer_arithmetic_is_pythons(listing):
    generator, served = random.Random(0), set()
    y = listing.empty(1, "int64")
    for _ in range(60):
        op = putting(Expr(random_term(generator, 3)) + 1)
        for _ in range(8):
            a, b = generator.choices([0, 1, -1, 5, -7, 64, 2**31, -(2**45), 2**62 + 1], k=2)
            served.add(check(op, y, a, b))
    assert served == {False, True}


@pytest.mark.parametrize(
    "of", [lambda a: a >> 32, lambda a: a & 0xFFFF, lambda a: a % 7, lambda a: a > 5]
)
def test_a_seed_may_use_all_64_bits(listing, of):
    op = built(
        lambda p, y, a: p.launch("put", y, of(a), grid=1, block=1),
        y=kr.InOut("int64", 1),
        a=kr.Scalar("uint64"),
    )
    for seed in (0, 5, 2**63 - 1, 2**63, 2**64 - 3):
        assert op(listing.empty(1, "int64"), seed).numpy()[0] == of(seed)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("bound", [0.1, 1e-5, 0.10000000149011612, 3, 1e300])
def test_a_guard_sees_a_float_as_its_shortest_decimal(listing, dtype, bound):
    def plan(p, y, a):
        p.launch("put", y, (a < bound) + 2 * (a == bound) + 4 * (a >= bound), grid=1, block=1)

    op, y = built(plan, y=kr.InOut("int64", 1), a=kr.Scalar(dtype)), listing.empty(1, "int64")
    near = np.array(min(bound, 1000), dtype)
    around = [np.nextafter(near, np.array(side, dtype)) for side in (0, 2000)]
    assert all(check(op, y, float(a)) for a in (near, *around, "inf", "nan"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_size_is_rounded_to_a_narrow_float_as_numpy_does(listing, dtype):
    narrow = np.dtype([("bits", dtype)])

    def plan(p, y, n):
        p.launch("put_narrow", y, p.struct(narrow, bits=(n - 9.0) ** 7 / 3e7), grid=1, block=1)

    op = built(plan, y=kr.InOut("uint16", "n"))
    served = {check(op, listing.empty(n, "uint16")) for n in range(1, 90)}
    assert served == ({True} if dtype == "bfloat16" else {False, True})


def test_a_size_that_overflows_a_float_is_refused(listing):
    def plan(p, y, n):
        for value in (1e38 / (n - 1), 1e38 * n):  # the first may be infinite
            p.launch("put_float", y, value, grid=1, block=1)

    op = built(plan, y=kr.InOut("float32", "n"))
    assert [check(op, listing.empty(n)) for n in (1, 3, 4)] == [True, True, False]


@pytest.mark.parametrize("name", ["sort", "gemm"])
def test_a_built_in_op(listing, name):
    op, generator = kr.suites.builtin(name).build(), random.Random(0)
    for _ in range(20):
        sizes = {size: generator.choice([0, 1, 7, 64, 300]) for size in op._interface.sizes}
        values = op._interface.complete(sizes)
        layouts = {spec.name: spec.layout(values) for spec in op._interface.present(values)}
        arrays = {name: listing.empty(each.shape, each.dtype) for name, each in layouts.items()}
        out = tuple(arrays.pop(spec.name) for spec in op._interface.outputs)
        assert check(op, *arrays.values(), out=out or None)
