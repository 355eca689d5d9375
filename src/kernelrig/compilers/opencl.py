"""OpenCL C, compiled by the runtime of the device that will run it."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from kernelrig import backends
from kernelrig.abi.c_types import named_type
from kernelrig.abi.signature import Binary, CType, Parameter, Signature, with_c_offsets
from kernelrig.backends import opencl
from kernelrig.backends.protocol import DeviceInfo
from kernelrig.compilers import macro_clashes, missing_headers
from kernelrig.compilers.unit import Unit
from kernelrig.errors import CompileError, DeviceError, unknown

_LANES = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float")
_BUILTINS = [lane + count for lane in _LANES for count in ("", "2", "3", "4", "8", "16")]
_DOUBLES = [f"double{count}" for count in ("", "2", "3", "4", "8", "16")]
_HALF_VECTORS = [f"half{count}" for count in ("2", "3", "4", "8", "16")]
_KNOWN = [*_BUILTINS, "half", *_DOUBLES, *_HALF_VECTORS]
# OpenCL has no types for these, so kernels hold them in integers.
_ALSO_HOLDS = {"uint16": ("bfloat16",), "uint8": ("bool", "float8_e4m3fn", "float8_e5m2")}


def _device(arch: str) -> DeviceInfo:
    for info in backends.present("opencl"):
        if info.arch == arch:
            return info
    raise DeviceError(f"OpenCL code for {arch} can only be compiled where that device is present")


def version(arch: str) -> str:
    return f"OpenCL {_device(arch).driver}"


def build(unit: Unit) -> Binary:
    cl = opencl.api()
    text, headers = unit.snapshot.rendered(unit.defines)
    program = _program(unit, text, headers, "-cl-kernel-arg-info")
    kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
    for name in unit.kernels:
        if name not in kernels:
            raise unknown("kernel", name, kernels)
    written = {
        name: [_unresolved(kernels[name], index) for index in range(kernels[name].num_args)]
        for name in (sorted(kernels) if unit.everything else unit.kernels)
    }
    spellings = {p.type.spelling for parameters in written.values() for p in parameters}
    types = _resolve(unit, text, headers, sorted(spellings))
    signatures = [
        Signature(
            name, name, with_c_offsets([_typed(p, types[p.type.spelling]) for p in parameters])
        )
        for name, parameters in written.items()
    ]
    (code,) = program.get_info(cl.program_info.BINARIES)
    return Binary("opencl", unit.arch, bytes(code), tuple(signatures))


def _program(unit: Unit, text: str, headers: Mapping[str, str], option: str) -> Any:
    cl, context = opencl.api(), opencl.context_of(_device(unit.arch).index)
    program = cl.Program(context, text)
    with tempfile.TemporaryDirectory(prefix="kernelrig") as folder:
        for name, header in headers.items():
            Path(folder, name).write_text(header, encoding="utf-8")
        options = [option, *unit.snapshot.options, *([f"-I{folder}"] if headers else [])]
        try:
            opencl.build(program, options)
        except cl.Error as error:
            log = program.get_build_info(context.devices[0], cl.program_build_info.LOG)
            files = {"<kernel>": text} | {f"{folder}/{n}": each for n, each in headers.items()}
            errors = _with_users_lines(_errors_in(log), files) or str(error)
            clash = macro_clashes.advice(unit.snapshot, unit.defines, unit.kernels, errors)
            raise CompileError(missing_headers.advice(errors) + clash + errors) from None
    return program


def _errors_in(log: str) -> str:
    """The log without the progress lines of Intel's runtime."""
    return re.sub(r"(?m)^(Compilation|Linking) (started|done|failed)\n?", "", log).strip()


def _with_users_lines(log: str, files: Mapping[str, str]) -> str:
    """NVIDIA's compiler ignores `#line`, and names places in the `files` that it was given."""

    def located(place: re.Match[str]) -> str:
        before = files[place[1]].split("\n")[: int(place[2]) - 1]
        for distance, line in enumerate(reversed(before)):
            if directive := re.fullmatch(r'#line (\d+) "(.*)"', line):
                return f"{directive[2]}:{int(directive[1]) + distance}"
        return place[0]

    return re.sub(rf"({'|'.join(map(re.escape, files))}):(\d+)", located, log)


def _unresolved(kernel: Any, index: int) -> Parameter:
    """A parameter whose type is still only a spelling: the runtime does not resolve typedefs."""
    cl = opencl.api()
    ask, space = cl.kernel_arg_info, cl.kernel_arg_address_qualifier
    name, spelling, address, qualifiers = (
        kernel.get_arg_info(index, fact)
        for fact in (ask.NAME, ask.TYPE_NAME, ask.ADDRESS_QUALIFIER, ask.TYPE_QUALIFIER)
    )
    if re.match(r"image\dd_|sampler_t|queue_t", spelling):
        raise CompileError(f"{kernel.function_name}: {spelling} parameters are not supported")
    if address == space.PRIVATE:
        return Parameter(name, "value", CType(spelling, "struct", 0, 1))
    pointee = spelling[:-1].strip() if spelling.endswith("*") else f"__typeof__(*({spelling})0)"
    const = address == space.CONSTANT or bool(qualifiers & cl.kernel_arg_type_qualifier.CONST)
    ctype = CType(pointee, "struct", 0, 1)
    return Parameter(name, "local" if address == space.LOCAL else "pointer", ctype, const)


def _typed(parameter: Parameter, ctype: CType) -> Parameter:
    if parameter.kind == "pointer" and ctype.dtypes:
        dtypes = ctype.dtypes + _ALSO_HOLDS.get(ctype.dtypes[0], ())
        ctype = msgspec.structs.replace(ctype, dtypes=dtypes)
    return msgspec.structs.replace(parameter, type=ctype)


def _builtin(spelling: str) -> CType | None:
    ctype = named_type(spelling) if spelling in _KNOWN or spelling == "void" else None
    if ctype is None or ctype.kind != "vector":
        return ctype
    nbytes = ctype.nbytes // 3 * 4 if spelling.endswith("3") else ctype.nbytes
    return named_type(spelling, nbytes, nbytes)  # OpenCL aligns a vector to its whole size


def _resolve(
    unit: Unit, text: str, headers: Mapping[str, str], spellings: Sequence[str]
) -> dict[str, CType]:
    """Ask the compiler about typedefs and structs, in a second build without optimisation.

    A probe kernel states each answer as its required work-group size, so nothing has to run.
    """
    # Without cl_khr_fp16, a source may have its own type of such a name.
    certain = (spelling for spelling in spellings if spelling not in _HALF_VECTORS)
    types = {spelling: ctype for spelling in certain if (ctype := _builtin(spelling))}
    unresolved = [spelling for spelling in spellings if spelling not in types]
    if not unresolved:
        return types
    probes = "".join(_probe(index, spelling) for index, spelling in enumerate(unresolved))
    program = _program(unit, text + probes, headers, "-cl-opt-disable")
    cl, device = opencl.api(), program.devices[0]
    for index, spelling in enumerate(unresolved):
        kernel = cl.Kernel(program, f"kernelrig_probe_{index}")
        nbytes, align, code = kernel.get_work_group_info(
            cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, device
        )
        builtin = _builtin(_KNOWN[code - 2]) if code > 1 else None
        types[spelling] = builtin or CType(spelling, "struct", nbytes, align)
    return types


def _probe(index: int, spelling: str) -> str:
    def choices(names: Sequence[str]) -> str:
        same = "__builtin_types_compatible_p"
        return "".join(f"{same}({spelling}, {n}) ? {_KNOWN.index(n) + 2} : " for n in names)

    return (
        f"\n__kernel __attribute__((reqd_work_group_size(sizeof({spelling}), "
        f"__alignof__({spelling}), {choices([*_BUILTINS, 'half'])}\n"
        f"#ifdef cl_khr_fp64\n{choices(_DOUBLES)}\n#endif\n"
        f"#ifdef cl_khr_fp16\n{choices(_HALF_VECTORS)}\n#endif\n"
        f"1))) void kernelrig_probe_{index}(void) {{}}\n"
    )
