"""Running Triton's compiler."""

import functools
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from kernelrig import _extras
from kernelrig.abi import targets
from kernelrig.abi.signature import Binary, Signature, digest_of
from kernelrig.compilers.triton import diagnostics, launch_abi
from kernelrig.compilers.triton.restore import Restored
from kernelrig.compilers.triton.unit import (
    CONSTEXPR,
    DESCRIPTOR_FLAGS,
    Argument,
    TritonSnapshot,
    TritonUnit,
)
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, Error

_OLDEST = (3, 5)

_lock = threading.Lock()  # a compile changes Triton's settings, and stderr


@functools.cache
def library() -> Any:
    """Triton, if its version is one that kernelrig can use."""
    triton = _extras.require("triton", "triton")
    if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < _OLDEST:
        raise Error(f"kernelrig needs Triton 3.5 or later, got {triton.__version__}: upgrade it")
    return triton


def version(arch: str) -> str:
    """Also covers its settings, and its library's size: builds from source share a version."""
    triton = library()
    native = triton._C.libtriton
    with _lock:
        settings = sorted(native.get_cache_invalidating_env_vars().items())
    backend, nbytes = _backend(arch), Path(native.__file__).stat().st_size
    defaults = vars(backend.parse_options({})) | {"extern_libs": None}  # paths differ by machine
    return f"Triton {triton.__version__} [{digest_of(nbytes, backend.hash(), settings, defaults)}]"


@functools.cache
def _backend(arch: str) -> Any:
    triton, name = library(), arch.partition(":")[0]
    try:
        backend = targets.backend_of(arch)
    except ArgumentError:
        raise ArgumentError(
            f"Triton cannot compile for {arch}: choose a CUDA or HIP device, or give the plan "
            'backends=["cuda", "hip"]'
        ) from None
    processor = int(re.sub(r"\D", "", name)) if backend == "cuda" else name
    warp_size = 64 if name.startswith("gfx9") else 32
    target = triton.backends.compiler.GPUTarget(backend, processor, warp_size)
    return triton.compiler.make_backend(target)


@functools.cache
def option_names(arch: str) -> frozenset[str]:
    """The keywords of a launch that go to the compiler, such as `num_warps`."""
    return frozenset(vars(_backend(arch).parse_options({})))


def exceeded_limit(options: Mapping[str, object], arch: str) -> str | None:
    """Why no kernel with these compiler options can be launched on `arch`."""
    backend, warps, blocks = _backend(arch), options.get("num_warps"), options.get("num_ctas")
    most = targets.MAX_THREADS // backend.target.warp_size
    if isinstance(warps, int) and warps > most:
        return f"num_warps={warps} exceeds the {most} warps of a block on {arch}"
    if isinstance(blocks, int) and blocks > 1:
        try:
            backend.parse_options({"num_ctas": blocks})
        except ValueError:
            return f"num_ctas={blocks} needs clusters, and {arch} has none"
    return None


def build(unit: Unit) -> Binary:
    try:
        return _build(unit)
    except diagnostics.PassError:
        _build(replace(unit, line_info=True))  # it fails again, now naming the line
        raise


def _build(unit: Unit) -> Binary:
    from kernelrig.abi.objects import read_objects  # slow to import

    assert isinstance(unit, TritonUnit)
    assert isinstance(unit.snapshot, TritonSnapshot)
    triton, functions = library(), unit.snapshot.functions
    with _lock, diagnostics.translating_errors(functions), triton.knobs.compilation.scope():
        # Line information puts a time in the binary, and so changes its hash.
        triton.knobs.compilation.disable_line_info = not unit.line_info
        restored = Restored(triton, functions, in_place=unit.line_info)
        arguments = restored.value(unit.arguments)
        options = restored.value(unit.options)
        source = _source(restored.functions[0], arguments)
        metadata, assembly, code = _run_stages(source, _backend(unit.arch), options)
    (found,) = read_objects(code)
    kernel = next(each for each in found.kernels if each.name == metadata["name"])
    launch = launch_abi.compiled_launch(metadata, assembly)
    flat = [argument for _, argument in _leaves(arguments)]
    parameters = launch_abi.parameters(flat, launch.tiles, _descriptor_flags(), kernel)
    signature = Signature(unit.kernels[0], kernel.name, parameters)
    return Binary(unit.backend, found.arch, code, (signature,), launch=launch)


def _source(kernel: Any, arguments: tuple[Any, ...]) -> Any:
    types = dict(zip(kernel.arg_names, _mapped(_spelling, arguments), strict=True))
    leaves = dict(_leaves(arguments))
    constants = {path: each.value for path, each in leaves.items() if each.type == CONSTEXPR}
    hints = {
        p: [["tt.divisibility", each.divisor]] for p, each in leaves.items() if each.divisor > 1
    }
    return library().compiler.ASTSource(kernel, types, constants, hints)


def _spelling(argument: Argument) -> str:
    return f"tensordesc<{argument.type}{list(argument.box)}>" if argument.box else argument.type


def _mapped(function: Callable[[Argument], str], tree: Any) -> Any:
    if isinstance(tree, Argument):
        return function(tree)
    return getattr(tree, "_make", tuple)(_mapped(function, member) for member in tree)


def _leaves(tree: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Argument]]:
    if isinstance(tree, Argument):
        yield path, tree
    else:
        for index, member in enumerate(tree):
            yield from _leaves(member, (*path, index))


def _run_stages(
    source: Any, backend: Any, chosen: Mapping[str, object]
) -> tuple[dict[str, Any], str, bytes]:
    """The kernel's metadata, assembly and binary.

    `triton.compile` runs the same stages behind a cache of its own. Its key misses globals that
    are read through a module, and costs each worker a second, to hash Triton's library.
    """
    ir, options = library()._C.libtriton.ir, backend.parse_options(dict(chosen))
    metadata, stages = {"target": backend.target, **vars(options)}, dict[str, Any]()
    backend.add_stages(stages, options, source.language)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    generators, modules = backend.get_codegen_implementation(options), backend.get_module_map()
    forms = [source.make_ir(backend.target, options, generators, modules, context)]
    for stage in stages.values():
        forms.append(stage(forms[-1], metadata))
    return metadata, forms[-2], forms[-1]


def _descriptor_flags() -> list[str]:
    known = _extras.require("triton.tools.tensor_descriptor", "triton").TensorDescriptor
    return [flag for flag in DESCRIPTOR_FLAGS if hasattr(known, flag)]
