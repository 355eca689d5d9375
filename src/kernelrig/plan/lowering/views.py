"""The memory that a plan's steps work on, as ranges whose bounds each call must keep."""

import functools
import operator
from typing import NamedTuple

from kernelrig.abi.dtypes import dtype_of
from kernelrig.plan import model, scratch
from kernelrig.plan.executable import FULL_ALIGNMENT
from kernelrig.plan.lowering.binding import Binding
from kernelrig.plan.lowering.encoding import Item
from kernelrig.plan.lowering.expressions import Expression, apply, every, lift, maximum, where

_NO_SLOT = -1
_MAX_SCRATCH_NBYTES = 2**56  # so that no sum of them overflows


class Range(NamedTuple):
    """Bytes of a slot's memory, whose start has `base_alignment`."""

    slot: int
    offset: Expression
    nbytes: Expression
    base_alignment: Expression | None  # None: `offset` is an address


class Views:
    """It writes a plan's `sizing`, and then its `scope` is that of the plan's `code`."""

    def __init__(self, binding: Binding, plan: model.Plan) -> None:
        self._binding, self._interface = binding, binding.interface
        self._scratch: dict[str, Range] = {}
        self.scratch_table: list[Item] = []
        self.sizing = binding.scope.sequel()
        uses = scratch.steps_using(plan)
        for buffer in plan.scratch:
            if steps := uses.get(buffer.name):
                self._add_scratch(buffer, steps[0], steps[-1])
        self.scope = self.sizing.sequel()
        self.variables: dict[model.Symbol, Range] = {}
        self.when = lift(1)  # whether the step at hand runs

    def _add_scratch(self, buffer: model.Scratch, first_step: int, last_step: int) -> None:
        code = self.sizing.code
        nbytes = self.sizing.evaluate(buffer.count) * dtype_of(buffer.dtype).itemsize
        code.require(nbytes >= 0, f"{buffer.name} would have a negative or undefined size")
        code.require(nbytes < _MAX_SCRATCH_NBYTES, f"{buffer.name} would be too large")
        offset, slot = code.input(), len(self._interface.slots)
        self._scratch[buffer.name] = Range(slot, offset, nbytes, lift(FULL_ALIGNMENT))
        registers = code.register(nbytes), code.register(offset)
        self.scratch_table.append((*registers, buffer.align, first_step, last_step))

    def require(self, condition: Expression, reason: str, *conditions: Expression) -> None:
        """Only where the step runs, and the other `conditions` hold."""
        self.scope.code.require(condition, reason, every([self.when, *conditions]))

    def table(self, memory: Range) -> Item:
        """A `kr_range`."""
        return memory.slot, *map(self.scope.code.register, (memory.offset, memory.nbytes))

    def layout(self, view: model.View) -> tuple[list[Expression], list[Expression]]:
        return [*map(self.scope.evaluate, view.shape)], [*map(self.scope.evaluate, view.strides)]

    def range_of(self, view: model.View | model.Symbol) -> Range:
        if isinstance(view, model.Symbol):
            if view not in self.variables:
                code = self.scope.code
                self.variables[view] = Range(_NO_SLOT, code.input(), code.input(), None)
            return self.variables[view]
        if view.space == "scratch":
            whole = self._scratch[view.name]
        else:
            array, slot = self._binding.arrays[view.name], self._interface.slots[view.name]
            whole = Range(slot, lift(0), array.span_nbytes, array.alignment)
            if self._is_whole_argument(view):
                return whole
        shape, strides = self.layout(view)
        for number in (*shape, *strides):
            self.require(number >= 0, f"a view of {view.name} would have a negative size or stride")
        itemsize, has_elements = dtype_of(view.dtype).itemsize, every(size > 0 for size in shape)
        last = functools.reduce(
            operator.add, ((n - 1) * s for n, s in zip(shape, strides, strict=True)), lift(0)
        )
        nbytes = ((last + 1) * itemsize).only_if(has_elements).or_else(0)
        offset = self.scope.evaluate(view.offset) * itemsize
        is_inside = every([offset >= 0, offset <= whole.nbytes - (last + 1) * itemsize])
        self.require(is_inside, f"a view would be outside {view.name}", has_elements)
        return whole._replace(offset=whole.offset + offset, nbytes=nbytes)

    def _is_whole_argument(self, view: model.View) -> bool:
        """Then binding has already checked and measured it."""
        spec = next(spec for spec in self._interface.arrays if spec.name == view.name)
        same_layout = (view.offset, view.shape, view.strides) == (0, spec.shape, spec.strides)
        return same_layout and not view.is_cast

    def contiguous(self, view: model.View | model.Symbol, action: str) -> Range:
        memory = self.range_of(view)
        if isinstance(view, model.View):
            step = lift(1)
            for size, stride in reversed([*zip(*self.layout(view), strict=True)]):
                reason = f"p.{action} needs {view.name} to be contiguous"
                self.require((size <= 1) | stride.equals(step), reason, memory.nbytes > 0)
                step = step * size
        return memory

    def require_aligned(self, memory: Range, alignment: int, reason: str) -> None:
        needed = maximum(alignment, self._binding.base_alignment)
        conditions = []
        if memory.base_alignment is not None:  # full alignment stands for all that a device needs
            base = apply("min", self._binding.base_alignment, FULL_ALIGNMENT)
            conditions.append(memory.base_alignment >= maximum(alignment, base))
        if memory.offset.constant != 0:
            conditions.append(~(memory.offset & (needed - 1)))
        when = memory.nbytes if self.when.constant else memory.nbytes.only_if(self.when)
        self.scope.code.require(every(conditions), reason, when)

    def common_part(
        self, target: model.View | model.Symbol, source: model.View | model.Symbol
    ) -> tuple[Range, Range]:
        """Of a copy. Two arrays must have the same size. A symbol may be larger than the other."""
        to, origin = self.contiguous(target, "copy"), self.contiguous(source, "copy")
        nbytes = apply("min", to.nbytes, origin.nbytes)
        for side, memory in ((target, to), (source, origin)):
            if isinstance(side, model.View):
                self.require(
                    memory.nbytes.equals(nbytes), "the sides of a copy would differ in size"
                )
        return to._replace(nbytes=nbytes), origin._replace(nbytes=nbytes)

    def tensor_map_axes(self, operand: model.TensorMap, memory: Range) -> list[Item]:
        """Each `kr_tensor_map_axis`, within the limits of `cuTensorMapEncodeTiled`."""
        view, register = operand.view, self.scope.code.register
        itemsize, reason = dtype_of(view.dtype).itemsize, f"no tensor map can describe {view.name}"
        # The stride of an axis of one element is never used, yet must be a multiple of 16 bytes.
        unused = (memory.nbytes + 15) & -16
        self.require_aligned(memory, 16, reason)
        axes: list[Item] = []
        boxes = map(self.scope.evaluate, operand.box)
        for size, stride, box in reversed([*zip(*self.layout(view), boxes, strict=True)]):
            stride_nbytes = where(size > 1, stride * itemsize, unused) if axes else lift(0)
            self.require(size > 0, reason)
            self.require(size <= 2**31, reason)
            self.require(~(stride_nbytes & ~(2**40 - 16)), reason)
            axes.append((register(size), register(stride_nbytes), register(box)))
        return axes
