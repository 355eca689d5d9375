"""Turning expressions into the instructions and requirements of a `kr_code`."""

from __future__ import annotations

import copy

from kernelrig.plan.lowering.encoding import Item
from kernelrig.plan.lowering.expressions import UNDEFINED, Expression, Opcode, Operand, lift


class Code:
    """Each register is written once, so no value is computed twice."""

    def __init__(self) -> None:
        self.register_count = 0
        self._constants: list[Item] = []
        self._instructions: list[Item] = []
        self._requirements: list[Item] = []
        self._constant_registers: dict[
            str, int
        ] = {}  # by `repr`, which tells 0, 0.0 and -0.0 apart
        self._computed: dict[Expression | tuple[int, ...], int] = {}
        self._required: set[tuple[int, int]] = set()

    def sequel(self) -> Code:
        """Code that runs after this has succeeded. Two sequels use the same further registers."""
        sequel = copy.copy(self)
        sequel._constants, sequel._instructions, sequel._requirements = [], [], []
        sequel._constant_registers = dict(self._constant_registers)
        sequel._computed, sequel._required = dict(self._computed), set(self._required)
        return sequel

    def table(self) -> Item:
        return self._constants, self._instructions, self._requirements

    def input(self, *, is_defined: bool = True, is_real: bool = False) -> Expression:
        """A register that the runtime or its caller fills."""
        return Expression(register=self._new_register(), is_defined=is_defined, is_real=is_real)

    def require(self, condition: Expression, reason: str, when: Operand = 1) -> None:
        if condition.constant not in (None, 0, UNDEFINED) or lift(when).constant == 0:
            return
        pair = self.register(when), self.register(condition)
        if pair not in self._required:
            self._required.add(pair)
            self._requirements.append((*pair, reason))

    def register(self, operand: Operand) -> int:
        """The register that will hold it, with the instructions that this takes."""
        value = lift(operand)
        if value.register is not None:
            return value.register
        if value.constant is not None:
            return self._constant(value.constant)
        assert value.operation is not None
        if value not in self._computed:
            self._computed[value] = self._operation(*value.operation)
        return self._computed[value]

    def _new_register(self) -> int:
        self.register_count += 1
        return self.register_count - 1

    def _constant(self, number: int | float) -> int:
        if (key := repr(number)) not in self._constant_registers:
            self._constant_registers[key] = self._new_register()
            self._constants.append((self._constant_registers[key], number))
        return self._constant_registers[key]

    def _operation(self, opcode: Opcode, left: Expression, right: Expression) -> int:
        first = self.register(left)
        if opcode is Opcode.OR_ELSE and right.operation and right not in self._computed:
            return self._if_undefined(first, right)
        key = opcode, first, self.register(right)
        if key not in self._computed:
            self._computed[key] = self._new_register()
            self._instructions.append((opcode, self._computed[key], *key[1:]))
        return self._computed[key]

    def _if_undefined(self, first: int, other: Expression) -> int:
        """Instructions that are skipped if `first` is defined, so nothing else may rely on them."""
        computed, start = dict(self._computed), len(self._instructions)
        second, target = self.register(other), self._new_register()
        self._instructions.append((Opcode.OR_ELSE, target, first, second))
        skipped = len(self._instructions) - start
        self._instructions.insert(start, (Opcode.SKIP_IF_DEFINED, target, first, skipped))
        self._computed = computed
        return target
