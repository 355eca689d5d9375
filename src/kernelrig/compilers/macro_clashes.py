"""Macros that are passed to a source which has its own use for their names."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kernelrig.compilers import cxx_text
from kernelrig.compilers.snapshot import Snapshot


def advice(snapshot: Snapshot, macros: Mapping[str, str], names: Sequence[str], log: str) -> str:
    """A line to put before the errors, if they quote a declaration that a macro has replaced.

    `names` are the kernels and functions that were asked for.
    """
    for macro, value in macros.items():
        line = cxx_text.declaration(snapshot.code, macro)
        if line and _quotes(log, line, macro, value):
            return (
                f"{macro} is passed as a macro, which breaks its declaration in `{line}`. Rename "
                "one of the two, or list only the macros that the source needs, as in "
                f'p.kernel("{names[0] if names else "name"}", defines={{}})\n'
            )
    return ""


def _quotes(log: str, line: str, macro: str, value: str) -> bool:
    """nvcc quotes a line after preprocessing, and the other compilers quote it as written."""
    before = re.split(rf"\b{macro}\b", line)[0].split()[-1:]
    quoted = rf"{re.escape(''.join(before))}\s*(?:{macro}|{re.escape(value)})\s*[=;,>(){{\[]"
    return re.search(quoted, log) is not None


def overridden(snapshot: Snapshot, macros: Mapping[str, str]) -> Iterator[str]:
    """A warning for each macro that the source gives another value. A compiler takes the later."""
    own = snapshot.own_macros
    for name in sorted(macros.keys() & own.keys()):
        if own[name] != macros[name]:
            yield (
                f"{snapshot.name} has its own `#define {name} {own[name]}`, which replaces the "
                f"value that is passed for {name}. Put that line within #ifndef {name} and #endif. "
                "If the two mean different things, rename the static or tunable, or pass no "
                'macros, as in p.kernel("name", defines={})'
            )
