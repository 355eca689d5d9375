"""Lowering the launch of a `@triton.jit` function to an ordinary `LaunchStep`, in three stages.

1. `bind` and `recorded`, while the plan's function runs: the arguments become operands.
2. `specialised`, once all guards are known: the unit to compile.
3. `completed`, once it is compiled: the parameters, block, shared memory, cluster and scratch.
"""

from kernelrig.ops.triton.call import Call, bind
from kernelrig.ops.triton.decorators import is_from_own_launcher, is_kernel
from kernelrig.ops.triton.lowering import Launch, completed, recorded, specialised

__all__ = [
    "Call",
    "Launch",
    "bind",
    "completed",
    "is_from_own_launcher",
    "is_kernel",
    "recorded",
    "specialised",
]
