"""The C runtime accepts just the arrays that `Interface.bind` does, and finds the same values."""

import random

import numpy as np
import pytest

import kernelrig as kr
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.strides import contiguous_strides
from kernelrig.ops.arguments import interface_of
from kernelrig.plan import call_arguments
from kernelrig.plan.lowering.binding import Binding
from kernelrig.plan.lowering.ops import lower_op
from kernelrig.plan.lowering.scope import static_code
from kernelrig.plan.overlap import overlaps
from kernelrig.plan.selection import Table
from kernelrig.plan.terms import evaluate

m, n, ld = kr.symbols("m n ld")
F = "float32"
SIGNATURES = {
    "strided": ({"x": kr.In(F, m, n, strides="any"), "y": kr.Out(F, n, m, strides="any")}, {}),
    "pitched": (
        {"x": kr.In(F, m, n, strides=(ld, 1)), "y": kr.Out(F, m, 2, strides=(ld * 2, 1))},
        {},
    ),
    "derived": ({"x": kr.In(F, m + n, 2 * n), "y": kr.Out(F, 4 - m, n // 2)}, {}),
    "hidden": ({"x": kr.In(F, m), "y": kr.Out(F, m, n)}, {}),
    "optional": ({"x": kr.In(F, n + 1, m, optional=True), "y": kr.InOut(F, m, strides="any")}, {}),
    "leading": ({"x": kr.In(F, "*m", n, strides="any"), "y": kr.Out(F, "*m", n)}, {}),
    "static": ({"x": kr.In("T", "K"), "y": kr.Out("T", n, "K")}, {"T": [F, "int8"], "K": [2, 3]}),
}


def table_of(interface, device):
    binding = Binding(interface)
    return Table(device, binding, lower_op(binding, [], [], ()), [], None, is_complete=True)


def random_array(generator, memory, spec, values):
    """Often as `values` would have it, and else off in one way."""
    choice = generator.choice
    shape = [max(evaluate(term, values), 0) for term in spec.shape]
    if spec.has_leading_axes:
        shape[:1] = choice([values["*"]] * 4 + [[], [2, 1], [3]])
    if generator.random() < 0.1:
        shape = choice([shape[1:], [1, *shape], [*shape[:-1], choice([0, 1, 5])]])
    strides = list(contiguous_strides(tuple(shape)))
    if shape and generator.random() < 0.4:
        strides[generator.randrange(len(shape))] = choice([0, 1, 2, 6, 12])
    span = memory._span.part(choice([0, 0, 8, 24, 1024, 2048, 3072]), 0)
    return DeviceArray(
        memory.device, span, tuple(shape), np.dtype(choice([F] * 9 + ["int8"])), tuple(strides)
    )


@pytest.mark.parametrize("name", SIGNATURES)
def test_it_agrees_with_python(best, name):
    interface, generator = interface_of(name, *SIGNATURES[name]), random.Random(name)
    table, memory, accepted = table_of(interface, best), best.empty(4096, "uint8"), 0
    for _ in range(600):
        sizes = {size: generator.choice([0, 1, 1, 2, 2, 3]) for size in ("m", "n", "K")}
        sizes["*"] = generator.choice([[], [2], [2, 3], [3, 1, 2], [0, 2]])
        x, y = (random_array(generator, memory, spec, sizes) for spec in interface.arrays)
        x = None if interface.optional and generator.random() < 0.4 else x
        named = {"n": generator.choice([sizes["n"], 2])} if generator.random() < 0.3 else {}
        args, out = ((x,), generator.choice([y, None])) if interface.outputs else ((x, y), None)
        arguments = call_arguments.read(interface, args, named, out)
        selection = table.select(arguments.arrays, arguments.given, arguments.named())
        try:
            values = arguments.values()
            outputs = [spec.layout(values) for spec in interface.outputs]
        except kr.ArgumentError:
            assert selection.misfit is not None
            continue
        accepted += 1
        names = (*interface.statics, *interface.sizes, *interface.stride_symbols)
        assert selection.kind[1:] == tuple(static_code(interface, n, values[n]) for n in names)
        if name != "leading":
            assert table.outputs(selection) == outputs
    assert 50 < accepted < 550


def test_no_overlap_goes_unnoticed(best):
    x, y = kr.In(F, m, n, strides="any"), kr.Out(F, "p", "q", strides="any")
    op = kr.Op("spread", kr.Source(text=""), args={"x": x, "y": y})
    op.plan()(lambda p: None)
    built, generator, memory = op.build(), random.Random(0), best.empty(4096, "uint8")

    def columns():
        shape, pitch = (generator.randint(1, 3), generator.randint(1, 4)), generator.choice([4, 8])
        return memory.window(4 * generator.randrange(24), shape, F, (pitch, 1))

    needless = 0
    for _ in range(1000):
        call = built._read((columns(),), {}, columns())
        shared = any(not each.in_place for each in overlaps(op._interface, call.arguments.arrays))
        assert call.selection.doubts is not None or not shared
        if len({array.strides for array in call.arguments.arrays.values()}) == 1:
            is_tall = all(array.shape[0] > 1 for array in call.arguments.arrays.values())
            needless += is_tall and not shared and call.selection.doubts is not None
    assert needless < 20  # columns of one matrix are told apart without Python
