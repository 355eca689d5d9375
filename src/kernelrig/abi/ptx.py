"""Reading the kernels that PTX text declares. Their registers are unknown until it is assembled."""

import math
import re

from kernelrig.abi.code_object import CodeObject, KernelInfo, ParamInfo
from kernelrig.errors import FormatError

# Every module starts with its version. No pattern here backtracks, so each takes linear time.
_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|//[^\n]*+|/\*(?:[^*]|\*(?!/))*+\*/)*+\.version\s+\d")
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*(?:[^*]|\*(?!/))*+(?:\*/)?|"[^"\n]*+"?')
_TARGET = re.compile(r"\.target\s+(?:\w++\s*+,\s*+){0,4}(?:sm|compute)_(\d{2,3}[af]?)\b")
_ENTRY = re.compile(r"\.entry\s++([\w$%]++)\s*+(?:\(([^(){};]*+)\))?([^(){};]*+)([{;]?)")
_PARAM = re.compile(r"\s*+\.param\b([^\[]*+)(?:\[\s*+(\d{1,6})\s*+\])?\s*+")
_TYPE = re.compile(r"\.[bfsu](8|16|32|64|128)\b")
_ALIGN = re.compile(r"\.align\s+([1-9]\d{0,3})\b")
_THREADS = re.compile(r"\.(?:max|req)ntid\s+(\d{1,4}(?:\s*+,\s*+\d{1,4}){0,2})")


def is_ptx(data: bytes) -> bool:
    return _START.match(data) is not None


def read_ptx(data: bytes) -> CodeObject:
    """Its `arch` is the virtual one, such as "compute_80"."""
    code = data.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0")
    text = _COMMENT_OR_STRING.sub(" ", code.decode(errors="replace"))
    target = _TARGET.search(text)
    if target is None:
        raise FormatError("the PTX is cut short or damaged: it has no line like `.target sm_80`")
    if text.count("{") != text.count("}"):
        raise FormatError("the PTX is cut short or damaged: its braces do not match")
    arch, kernels = f"compute_{target[1]}", []
    may_sync_grid = "%envreg1" in text  # any kernel may call the function that reads it
    for name, declarations, directives, end in (m.groups("") for m in _ENTRY.finditer(text)):
        if not end:
            raise FormatError(f"the PTX is cut short or damaged in the kernel {name!r:.80}")
        if end == "{":  # and not only declared
            block = _THREADS.search(directives)
            threads = math.prod(map(int, block[1].split(","))) if block else None
            params = _params(name, declarations)
            kernels.append(
                KernelInfo(name, arch, params, (), None, None, None, threads, may_sync_grid)
            )
    return CodeObject("cuda", arch, code, tuple(kernels), ())


def _params(kernel: str, declarations: str) -> tuple[ParamInfo, ...]:
    params, end = [], 0
    for declaration in declarations.split(",") if declarations.strip() else ():
        match = _PARAM.fullmatch(declaration)
        bits = _TYPE.search(match[1]) if match else None
        if match is None or bits is None:
            raise FormatError(
                f"cannot read the parameter {declaration.strip()!r:.80} of {kernel!r:.80}"
            )
        element_nbytes = int(bits[1]) // 8
        stated = _ALIGN.search(match[1].partition(".ptr")[0])  # after .ptr, it is the pointee's
        offset = end + -end % (int(stated[1]) if stated else element_nbytes)
        end = offset + element_nbytes * int(match[2] or 1)
        params.append(ParamInfo(offset, end - offset))
    return tuple(params)
