"""Reading a source with every header that it could reach, and rewriting its includes to them.

Each of the user's headers gets a flat name. Any other include is left to the compiler, between the
lines `HIDE` and `SHOW`, which a snapshot replaces to keep the tunables from it.
"""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelrig import _files
from kernelrig.compilers.directives import Directive, directives_in
from kernelrig.compilers.macro_includes import HEADER_NAME, Expansion, Macros
from kernelrig.errors import ArgumentError

_MAX_NBYTES = 256 << 20
_MAX_HEADERS = 50_000
HIDE, SHOW = "//kernelrig:hide\n", "//kernelrig:show\n"

_HAS_INCLUDE = re.compile(r"__has_include\s*\(\s*((?:[^()]|\([^()]*\))+?)\s*\)")
_ENDS_BRANCH = ("elif", "else", "endif")


@dataclass(frozen=True)
class _File:
    name: str  # for the compiler's messages
    folder: Path
    text: str
    directives: list[Directive]


class Includes:
    """`folders` hold the user's headers. What lies under `system_folders` is not read."""

    def __init__(self, folders: Sequence[Path], system_folders: Sequence[Path]) -> None:
        self._folders, self._system_folders = folders, system_folders
        self._locate = functools.cache(self._search)
        self._flat_names: dict[Path, str] = {}
        self._unread: list[Path] = []
        self._nbytes = 0
        self.macros = Macros()
        self.left_to_compiler: set[str] = set()  # the names of all other headers

    def read(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                size = path.stat().st_size or _MAX_NBYTES  # a pipe or a device gives no size
                data = file.read(min(size, _MAX_NBYTES - self._nbytes) + 1)
        except OSError as error:
            raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
        self._nbytes += len(data)
        if self._nbytes > _MAX_NBYTES or len(self._flat_names) > _MAX_HEADERS:
            raise ArgumentError(
                f"{path}: a source may reach {_MAX_HEADERS} headers and {_MAX_NBYTES >> 20} MiB, "
                "beside those in system_include="
            )
        return data

    def rewritten(self, data: bytes, name: str, folder: Path) -> tuple[str, dict[str, str]]:
        """The text of a source, and that of its headers by their flat names."""
        by_macro: list[tuple[str, Path]] = []
        source, headers = self._scanned(data, name, folder, by_macro), {}
        while True:  # a header that a macro names may define that macro, or another, once more
            while self._unread:
                path = self._unread.pop()
                file = self._scanned(self.read(path), str(path), path.parent, by_macro)
                headers[self._flat_names[path]] = file
            for operand, here in by_macro:
                self._expansions(operand, here)
            if not self._unread:
                return self._rewrite(source), {n: self._rewrite(f) for n, f in headers.items()}

    def _scanned(
        self, data: bytes, name: str, folder: Path, by_macro: list[tuple[str, Path]]
    ) -> _File:
        text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", errors="replace"))
        file = _File(name, folder, text, list(directives_in(text)))
        for directive in file.directives:
            if directive.name == "define":
                self.macros.add(directive.operand)
            for operand in _header_operands(directive):
                if match := HEADER_NAME.match(operand):
                    self._resolved(match[0], folder)
                else:
                    by_macro.append((operand, folder))
        return file

    def _search(self, name: str, here: Path | None) -> Path | None:
        paths = (folder / name for folder in (here, *self._folders) if folder)
        return next((path.resolve() for path in paths if _is_file(path)), None)

    def _resolved(self, spelled: str, here: Path) -> tuple[str, bool]:
        """What to include in place of `spelled`, and whether that is a header of the user's."""
        path = self._locate(spelled[1:-1], here if spelled[0] == '"' else None)
        if path is None:
            self.left_to_compiler.add(spelled[1:-1])
            return spelled, False
        if path not in self._flat_names:
            if any(path.is_relative_to(folder) for folder in self._system_folders):
                self.left_to_compiler.add(str(path))
                return f'"{path}"', False
            self._flat_names[path] = f"kernelrig_{len(self._flat_names)}.h"
            self._unread.append(path)
        return f'"{self._flat_names[path]}"', True

    def _expansions(self, operand: str, here: Path) -> list[Expansion]:
        found = list(self.macros.expansions(operand))
        for expansion in found:
            self._resolved(expansion.header, here)
        return found

    def _rewrite(self, file: _File) -> str:
        name = _files.as_utf8(file.name).replace("\n", " ")
        quoted = '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'
        pieces, copied, line = [f"#line 1 {quoted}\n"], 0, 1
        depth = grown_depth = 0  # the open #ifs, and how many of them have gained lines
        for directive in file.directives:
            written = file.text[directive.start : directive.end]
            first = line + file.text.count("\n", copied, directive.start)
            line = first + written.count("\n")
            text = self._directive(directive, written, file.folder, f"#line {first} {quoted}\n")
            depth += directive.name.startswith("if")
            # A #line has no effect in a branch that is not taken, so it is repeated after that.
            is_after_growth = directive.name in _ENDS_BRANCH and grown_depth == depth
            if is_after_growth or text.count("\n") != written.count("\n"):
                text, grown_depth = f"{text}\n#line {line + 1} {quoted}", depth
            depth -= directive.name == "endif"
            grown_depth = min(grown_depth, depth)
            pieces += (file.text[copied : directive.start], text)
            copied = directive.end
        return "".join([*pieces, file.text[copied:], "\n"])

    def _directive(self, directive: Directive, written: str, here: Path, line: str) -> str:
        if directive.name == "include":
            return self._include(directive.operand, here, line)
        if "__has_include" in directive.operand:
            operand = _HAS_INCLUDE.sub(lambda m: self._has_include(m[1], here), directive.operand)
            written = f"#{directive.name} {operand}"
        marker = self.macros.marker(directive.operand) if directive.name == "define" else ""
        return f"{marker}{line}{written}" if marker else written

    def _include(self, operand: str, here: Path, line: str) -> str:
        if match := HEADER_NAME.match(operand):
            name, is_users = self._resolved(match[0], here)
            return f"#include {name}" if is_users else f"{HIDE}{line}#include {name}\n{SHOW}"
        branches = (
            f"#elif {condition}\n{self._include(header, here, line)}\n"
            for condition, header in self._expansions(operand, here)
        )
        return f"#if 0\n{''.join(branches)}#else\n{HIDE}{line}#include {operand}\n{SHOW}#endif"

    def _has_include(self, operand: str, here: Path) -> str:
        if match := HEADER_NAME.match(operand):
            return f"__has_include({self._resolved(match[0], here)[0]})"
        cases = "".join(
            f"({condition} && {self._has_include(header, here)}) || "
            for condition, header in self._expansions(operand, here)
        )
        return f"({cases}__has_include({operand}))" if cases else f"__has_include({operand})"


def _header_operands(directive: Directive) -> Iterable[str]:
    if directive.name == "include":
        return [directive.operand]
    return _HAS_INCLUDE.findall(directive.operand) if "__has_include" in directive.operand else []


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a name that is too long, or a folder that may not be entered
        return False
