"""The `p` that a plan function is given: it records steps instead of running them."""

import numbers
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelrig.abi.dtypes import DTypeLike, dtype_of, kind_of, scalar_bytes
from kernelrig.backends.traits import TRAITS
from kernelrig.compilers.source import PathLike, Source
from kernelrig.errors import ArgumentError, unknown
from kernelrig.launch.geometry import flag
from kernelrig.ops import triton
from kernelrig.ops.arguments import contiguous_terms, type_name
from kernelrig.ops.descriptors import MAX_BOX, struct_value, tensor_map_guards
from kernelrig.ops.facts import Facts
from kernelrig.ops.views import PlanArray, refuse_negative, shape_terms
from kernelrig.plan import model
from kernelrig.plan.executable import FULL_ALIGNMENT
from kernelrig.plan.interface import Interface
from kernelrig.plan.symbolic import Expr, Size, size_of, term_of
from kernelrig.plan.terms import Term, Values

Sources = Source | PathLike | Mapping[str, Source | PathLike]

_LAUNCH_OPTIONS = ("grid", "block", "shared", "cluster", "cooperative", "pdl")
_ReadyOperand = model.Symbol | model.TensorMap | model.StructValue | model.CallersStream | None
_SEQUENCE_CURE = (
    ": pass a vector or struct with p.struct, as for a dim3: "
    "p.struct([(axis, 'uint32') for axis in 'xyz'], x=128, y=1, z=1)"
)


@dataclass(frozen=True)
class PlanDevice:
    """Where a plan will run. Its numbers are symbolic: one plan serves all cards of an `arch`."""

    backend: str
    arch: str
    kind: str

    compute_units = Expr("device.compute_units")
    warp_size = Expr("device.warp_size")
    max_threads = Expr("device.max_threads")
    max_shared_nbytes = Expr("device.max_shared_nbytes")


@dataclass(frozen=True)
class PlanKernel:
    """A kernel from another file, or with other macros. `p.kernel` makes it."""

    name: str
    binary: int


class Planner:
    stream = model.CallersStream()  # for a host function's `cudaStream_t` parameter

    def __init__(
        self,
        interface: Interface,
        device: PlanDevice,
        kernel_of: Callable[[str, Sources | None, Mapping[str, object] | None], PlanKernel],
        on_step: Callable[[], None],
        constants: Values | None = None,
    ) -> None:
        """`constants` are the tunables and statics."""
        self.device = device
        self._interface, self._constants = interface, constants or {}
        self._triton_calls: dict[int, triton.Call] = {}  # by the index of the step
        self._scalars = {spec.name: spec.dtype for spec in interface.scalars}
        self._read_only = {spec.name for spec in interface.arrays if spec.role == "in"}
        self._kernel_of, self._on_step = kernel_of, on_step
        self._guards: list[Term] = []
        self._scratch: list[model.Scratch] = []
        self._steps: list[model.Step] = []

    def _plan(self) -> model.Plan:
        return model.Plan(
            tuple(dict.fromkeys(self._guards)), tuple(self._scratch), tuple(self._steps)
        )

    def _add(self, step: model.Step) -> None:
        if len(self._steps) == model.MAX_STEPS:
            raise ArgumentError(f"a plan may have {model.MAX_STEPS} steps")
        self._steps.append(step)
        self._on_step()

    def require(self, *conditions: Expr | bool) -> None:
        """Use this plan only where all `conditions` hold, in tuning and after shipping."""
        for term in map(term_of, conditions):
            if not isinstance(term, int) or not term:
                self._guards.append(term)

    def scratch(
        self, dtype: DTypeLike, *shape: Size | Sequence[Size], name: str | None = None
    ) -> PlanArray:
        """Uninitialised memory for this call. It is live from the first step on it to the last."""
        name = name or f"scratch{len(self._scratch)}"
        if len(self._scratch) == model.MAX_SCRATCH:
            raise ArgumentError(f"a plan may have {model.MAX_SCRATCH} scratch buffers")
        if any(scratch.name == name for scratch in self._scratch):
            raise ArgumentError(f"two scratch buffers are named {name!r}")
        refuse_negative(sizes := shape_terms(shape))
        view = model.View("scratch", name, type_name(dtype), 0, sizes, contiguous_terms(sizes))
        array = PlanArray(view)
        self._scratch.append(model.Scratch(name, view.dtype, term_of(array.size), FULL_ALIGNMENT))
        return array

    def kernel(
        self,
        name: str,
        *,
        source: Sources | None = None,
        defines: Mapping[str, object] | None = None,
    ) -> PlanKernel:
        """A kernel for `launch`, or a function for `call`.

        `defines` replace the macros of the tunables and statics. Any of these may be a template
        argument in `name`, as in `k<T, BM>`.
        """
        return self._kernel_of(name, source, defines)

    def symbol(self, name: str, kernel: PlanKernel | None = None) -> model.Symbol:
        """A `__constant__` or `__device__` variable of the plan's source, or of `kernel`'s."""
        if not TRAITS[self.device.backend].has_symbols:
            raise ArgumentError("OpenCL has no p.symbol: pass the array as a __constant pointer")
        return model.Symbol((kernel or self.kernel(name)).binary, name)

    def launch(
        self,
        kernel: str | PlanKernel | Any,
        *args: object,
        grid: Size | Sequence[Size] | Callable[[dict[str, Any]], Sequence[Size]],
        block: Size | Sequence[Size] | None = None,
        shared: Size = 0,
        cluster: Size | Sequence[Size] | None = None,
        cooperative: bool = False,
        pdl: bool = False,
        **named: object,
    ) -> None:
        """Launch a kernel. The options are those of a `kr.Kernel`, with symbolic sizes.

        A `@triton.jit` function takes no `block`, `shared` or `cluster`. Its arguments and compiler
        options may go by name, and a tunable or static fills any that is left out.
        """
        cooperative, pdl = flag("cooperative", cooperative), flag("pdl", pdl)
        if triton.is_kernel(kernel):
            if block is not None or cluster is not None or term_of(shared) != 0:
                raise ArgumentError(
                    "Triton chooses block=, shared= and cluster=: pass num_warps= and num_ctas="
                )
            self._add(self._triton_step(kernel, args, named, grid, cooperative, pdl))
            return
        if isinstance(kernel, str):
            kernel = self.kernel(kernel)
        if not isinstance(kernel, PlanKernel):
            raise ArgumentError(
                "p.launch takes a kernel's name, p.kernel(...) or a @triton.jit function, got "
                f"{kernel!r:.60}"
            )
        for name in named:
            raise unknown("option of p.launch", name, _LAUNCH_OPTIONS)
        if block is None:
            raise ArgumentError(f"launching {kernel.name} needs block=")
        self._add(
            model.LaunchStep(
                kernel.binary,
                kernel.name,
                tuple(map(self._operand, args)),
                _dimensions("grid", grid),
                _dimensions("block", block),
                term_of(shared),
                None if cluster is None else _dimensions("cluster", cluster),
                cooperative,
                pdl,
            )
        )

    def _triton_step(
        self,
        kernel: object,
        args: Sequence[object],
        named: Mapping[str, object],
        grid: object,
        cooperative: bool,
        pdl: bool,
    ) -> model.LaunchStep:
        """With only its grid and attributes. The rest is known once the kernel is compiled."""
        facts = Facts(self._interface, self._guards)
        call = triton.bind(kernel, args, named, self._constants, facts, self.device.arch)
        self._triton_calls[len(self._steps)] = triton.recorded(call, self._operand)
        return model.LaunchStep(
            binary=-1,
            kernel=call.kernel.__name__,
            args=(),
            grid=_dimensions("grid", grid(call.values) if callable(grid) else grid),
            block=(),
            shared=0,
            cluster=None,
            cooperative=cooperative or bool(call.options.get("launch_cooperative_grid")),
            pdl=pdl or bool(call.options.get("launch_pdl")),
        )

    def call(self, function: str | PlanKernel, *args: object) -> None:
        """Call a host function, such as a launcher, of a source with `compiler="nvcc"`.

        What it puts on the default stream runs on the caller's, which is also `p.stream`. A status
        that is not zero, an exception or `exit()` fails the step.
        """
        if isinstance(function, str):
            function = self.kernel(function)
        if not isinstance(function, PlanKernel):
            raise ArgumentError(
                f"p.call takes a host function's name or p.kernel(...), got {function!r:.60}"
            )
        self._add(model.CallStep(function.binary, function.name, tuple(map(self._operand, args))))

    def fill(self, target: PlanArray | model.Symbol, value: float) -> None:
        """Set each element of a contiguous array. A symbol takes 0, or a typed NumPy scalar."""
        memory = self._target(target)
        if isinstance(target, PlanArray):
            dtype = target.dtype
        elif isinstance(value, np.generic) or value == 0:
            dtype = getattr(value, "dtype", np.dtype(np.uint8))
        else:
            raise ArgumentError(f"give {value} a type to fill a symbol, as in np.float32({value})")
        try:
            element = scalar_bytes(value, dtype)
        except ArgumentError as error:
            raise ArgumentError(f"p.fill takes a constant {dtype}, {error}") from None
        self._add(model.FillStep(memory, element))

    def copy(self, target: PlanArray | model.Symbol, source: PlanArray | model.Symbol) -> None:
        """Copy between contiguous arrays of one type and size, or to or from a symbol."""
        types = {side.dtype for side in (target, source) if isinstance(side, PlanArray)}
        if len(types) > 1:
            raise ArgumentError(f"p.copy does not convert {source} to {target}")
        self._add(model.CopyStep(self._target(target), self._memory(source)))

    def _used(self, array: PlanArray) -> model.View:
        """The view for a step, with the guards that it needs added to the plan."""
        self.require(*array._guards)
        return array._view

    def _memory(self, value: PlanArray | model.Symbol) -> model.View | model.Symbol:
        if not isinstance(value, PlanArray | model.Symbol):
            raise ArgumentError(
                f"expected an argument, scratch or p.symbol(...), got {value!r:.60}"
            )
        return self._used(value) if isinstance(value, PlanArray) else value

    def _target(self, target: PlanArray | model.Symbol) -> model.View | model.Symbol:
        memory = self._memory(target)
        if getattr(memory, "space", None) == "argument" and memory.name in self._read_only:
            raise ArgumentError(f"{memory.name!r} is a kr.In, and may not be written")
        return memory

    def tensor_map(
        self, array: PlanArray, *, box: Sequence[Size], swizzle: int = 0
    ) -> model.TensorMap:
        """A TMA descriptor, passed by value. `box` is a tile's shape, in the array's axis order.

        All but its last size may depend on the call. It adds the guards that the hardware needs.
        Reads outside the array give zeros.
        """
        sizes = tuple(map(term_of, box))
        self.require(*tensor_map_guards(array, [*map(size_of, sizes)], swizzle))
        return model.TensorMap(self._used(array), sizes, operator.index(swizzle))

    def struct(self, dtype: DTypeLike, /, **members: object) -> model.StructValue:
        """A struct passed by value, laid out as the structured `dtype`. A pointer is a uint64."""
        return struct_value(dtype_of(dtype), members, self._operand)

    def _operand(self, value: Any) -> model.Operand:
        for size in value.box if isinstance(value, model.TensorMap) else ():
            if isinstance(size, int) and size > MAX_BOX:
                raise ArgumentError(f"box= has 1 to {MAX_BOX} for each axis, got {size}")
        if isinstance(value, _ReadyOperand):
            return value
        if isinstance(value, PlanArray):
            return self._used(value)
        if isinstance(value, Expr):
            if isinstance(value._term, str) and value._term in self._scalars:
                return model.ScalarArgument(value._term, self._scalars[value._term])
            return model.Number(value._term)
        if isinstance(value, np.generic | np.ndarray):
            is_struct = kind_of(dtype_of(value.dtype)) == "struct"
            return model.Constant(None if is_struct else value.dtype.name, value.tobytes())
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise ArgumentError(f"an integer must fit in 64 bits, got {value!r:.60}")
        if isinstance(value, numbers.Real):
            return model.Number(int(value) if isinstance(value, int) else float(value))
        cure = _SEQUENCE_CURE if isinstance(value, tuple | list) else ""
        raise ArgumentError(f"a kernel cannot be passed {value!r:.60}{cure}")


def _dimensions(name: str, value: object) -> model.Terms:
    sizes = value if isinstance(value, Sequence) and not isinstance(value, str) else (value,)
    if not 1 <= len(sizes) <= 3:
        raise ArgumentError(f"{name}= takes one to three sizes, got {len(sizes)}")
    return tuple(map(term_of, sizes))
