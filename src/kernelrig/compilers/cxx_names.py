"""The C++ names of kernels: checking them, reading them from symbols, and listing candidates."""

import ctypes
import re
from collections import Counter
from collections.abc import Iterable

from kernelrig.compilers import cxx_text
from kernelrig.compilers.snapshot import Snapshot
from kernelrig.errors import unknown

# A name is written into the source, so it must not be able to end a line, statement or comment.
_NAME = re.compile(r"(?:::)?[A-Za-z_][\w:]* *(?:<(?:(?!//|/\*)[^;#\"\\\n\r])*>)?")
_BRACKETS = re.compile(r"\([^()\[\]{}]*\)|\[[^()\[\]{}]*\]|\{[^()\[\]{}]*\}")
_HIDDEN_SCOPE = re.compile(r"\(anonymous namespace\)::|_INTERNAL_\w+::")
_MAX_CANDIDATES = 20

RENAME_CURE = "If a header or the math library has a function of that name, rename yours."


def stem(name: str) -> str:
    """`name` without its namespaces and template arguments."""
    return name.partition("<")[0].strip().rpartition("::")[2]


def check(name: str, snapshot: Snapshot, what: str = "kernel") -> None:
    """Refuse text that is not a C++ name, or a name that the source cannot have."""
    is_name = _NAME.fullmatch(name) and _is_balanced(name)
    if not is_name or not snapshot.may_declare(stem(name)):
        raise unknown(what, name, cxx_text.function_names(snapshot.code))


def _is_balanced(text: str) -> bool:
    removed = 1
    while removed:
        text, removed = _BRACKETS.subn("", text)
    return not re.search(r"[()\[\]{}]", text)


def demangle(symbol: str) -> str:
    """The C++ spelling of `symbol`, or itself if it is a C name."""
    if not symbol.startswith("_Z"):
        return symbol
    function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    pointer = ctypes.c_void_p(function(symbol.encode(), None, None, None))
    if not pointer:
        return symbol
    text = ctypes.string_at(pointer).decode()
    ctypes.CDLL(None).free(pointer)
    return text


def written_name(symbol: str) -> str:
    """The name of `symbol` in C++, with template arguments but no return type or parameters."""
    text = _HIDDEN_SCOPE.sub("", demangle(symbol))
    if not text.endswith(")"):
        return text
    text = text[: _start_of_last(text, "(", ")")]
    arguments_at = _start_of_last(text, "<", ">") if text.endswith(">") else len(text)
    return text[text.rfind(" ", 0, arguments_at) + 1 :]


def _start_of_last(text: str, opening: str, closing: str) -> int:
    """Where the bracket that ends `text` opens."""
    depth = 0
    for index in reversed(range(len(text))):
        depth += (text[index] == closing) - (text[index] == opening)
        if not depth:
            return index
    return len(text)


def plain_name(symbol: str) -> str | None:
    """What the source calls a kernel or variable. None for a template, or a function's static."""
    name = written_name(symbol)
    return name if re.fullmatch(r"[A-Za-z][\w:]*|_[a-z][\w:]*", name) else None


def typed_addresses(symbols: Iterable[str]) -> dict[str, str]:
    """For each plain name that just one of these kernels has, its address with its exact type.

    That tells it from any other function of its name, such as the `tanh` of the math library.
    """
    named = [(plain_name(symbol), _HIDDEN_SCOPE.sub("", demangle(symbol))) for symbol in symbols]
    counts = Counter(name for name, _ in named)
    return {
        name: f"static_cast<void (*){text.removeprefix(name)}>(&{name})"
        for name, text in named
        if name and name != text and counts[name] == 1
    }


def listed(candidates: Iterable[object]) -> str:
    """One to a line, to end a message."""
    lines = list(dict.fromkeys(f"\n  {candidate!s:.400}" for candidate in candidates))
    return "".join(lines[:_MAX_CANDIDATES]) + ("\n  ..." if len(lines) > _MAX_CANDIDATES else "")
