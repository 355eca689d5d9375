"""A source and every header that it reaches, read once.

Compilers see only a snapshot, never the user's folders. So what was hashed is what is compiled,
even if a file is edited meanwhile, and a snapshot can be compiled on another machine. The scan
looks wherever a compiler would, and refuses what it cannot follow, so no header can go stale.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from kernelrig.abi.signature import digest_of
from kernelrig.compilers.source import Source
from kernelrig.errors import ArgumentError

MAX_NBYTES = 256 << 20
MAX_HEADERS = 10_000

_PREBUILT = (b"\x7fELF", b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB")
_NAME = r'(?P<name>"[^"\n]+"|<[^>\n]+>)'
_INCLUDE = re.compile(rf"^[ \t]*#[ \t]*include[ \t]*{_NAME}[ \t]*(?P<rest>.*)", re.MULTILINE)
_HAS_INCLUDE = re.compile(rf"(?P<head>__has_include[ \t]*\([ \t]*){_NAME}")
_COMPUTED = re.compile(r"^[ \t]*#[ \t]*include[ \t]+(\w+)", re.MULTILINE)
_DEFINE = re.compile(rf"^(?P<head>[ \t]*#[ \t]*define[ \t]+(?P<macro>\w+)[ \t]+){_NAME}", re.M)
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_OPTION = re.compile(r"""\S(?:"[^"]*"|'[^']*'|(?!\s+-[-A-Za-z]).)*""", re.DOTALL)
_FOLDER_OPTION = re.compile(r"(?:-I|--include-path=?|-isystem|-iquote|-idirafter) *(.*)")
_FILE_OPTIONS = ("-include", "--include", "--pre-include", "-imacros")
_COMPUTED_ADVICE = "#define it as a file name in the same file, or choose among headers with #if"
_HIDE, _SHOW = "//kernelrig:hide\n", "//kernelrig:show\n"


class Snapshot(msgspec.Struct, frozen=True, dict=True):
    name: str
    text: str
    headers: dict[str, str]  # under flat names, to which the includes have been rewritten
    options: tuple[str, ...]
    arch: str | None
    prebuilt: bytes | None = None
    signatures: dict[str, str] | None = None

    @functools.cached_property
    def digest(self) -> str:
        return digest_of(self)

    @functools.cached_property
    def code(self) -> str:
        """All of it, without comments."""
        return without_comments("\n".join([self.text, *self.headers.values()]))

    @functools.cached_property
    def content_digest(self) -> str:
        """Unlike `digest`, it is the same after a move, or an edit to comments or white space."""
        words = re.sub(r"(?m)^#line .*", "", self.code).split()
        return digest_of(words, self.options, self.prebuilt)

    @functools.cached_property
    def _words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", " ".join([self.code, *self.options])))

    def may_use(self, identifier: str) -> bool:
        """Whether it is written out, or could be pasted together from a word that is."""
        if identifier in self._words:
            return True
        prefixes = (identifier[:end] for end in range(1, len(identifier)))
        return "##" in self.code and any(prefix in self._words for prefix in prefixes)

    def rendered(self, defines: Mapping[str, str]) -> tuple[str, dict[str, str]]:
        """The text and headers with `defines`, which the toolkit's own headers do not see.

        A macro called `T` or `N` would break them.
        """
        if defines and (included := defines.keys() & _COMPUTED.findall(self.code)):
            raise ArgumentError(f"cannot follow #include {min(included)}: {_COMPUTED_ADVICE}")
        hide = "".join(f"#undef {name}\n" for name in defines)
        show = "".join(f"#define {name} {value}\n" for name, value in defines.items())

        def render(text: str) -> str:
            return text.replace(_HIDE, hide).replace(_SHOW, hide + show)

        return show + render(self.text), {n: render(t) for n, t in self.headers.items()}


def without_comments(text: str) -> str:
    """`text` with its comments blanked. Everything else keeps its place."""
    return _COMMENT_OR_STRING.sub(
        lambda match: match[0] if match[0][0] == '"' else re.sub(r"[^\n]", " ", match[0]), text
    )


def take(source: Source, base: Path | None = None) -> Snapshot:
    """Read `source`, whose relative paths start from `base`."""
    base = base or Path.cwd()
    path = Path(base, source.path or "<text>")
    options, folders = _split_options(source, base)
    scan = _Scan(folders)
    data = scan.read(path) if source.text is None else source.text.encode()
    if data.startswith(_PREBUILT):
        return Snapshot(str(path), "", {}, (), source.arch, data, dict(source.signatures or {}))
    if source.signatures:
        raise ArgumentError(f"{path}: signatures= is for prebuilt code; a source has its own types")
    name = str(path) if source.path else path.name
    text = scan.rewrite(data, name, path.parent)
    return Snapshot(name, text, scan.headers(), options, source.arch)


def _split_options(source: Source, base: Path) -> tuple[tuple[str, ...], list[Path]]:
    options, folders = [], [Path(base, folder) for folder in source.include]
    # One string may hold several options.
    remaining = (word for each in source.options for word in _OPTION.findall(each))
    for option in remaining:
        if match := _FOLDER_OPTION.fullmatch(option):
            folders.append(Path(base, (match[1] or next(remaining, "")).strip('" ')))
        elif option.startswith(_FILE_OPTIONS):
            raise ArgumentError(f"cannot follow the option {option}: use #include in the source")
        else:
            options.append(option)
    return tuple(options), [*folders, Path.cwd()]  # OpenCL's compilers look there unasked


class _Scan:
    def __init__(self, folders: list[Path]) -> None:
        self._folders = folders
        self._found: dict[Path, str] = {}
        self._unread: list[Path] = []
        self._nbytes = 0

    def read(self, path: Path) -> bytes:
        try:
            with path.open("rb") as file:
                data = file.read(MAX_NBYTES + 1 - self._nbytes)
        except OSError as error:
            raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
        self._nbytes += len(data)
        if self._nbytes > MAX_NBYTES or len(self._found) > MAX_HEADERS:
            raise ArgumentError(
                f"{path}: a source may reach {MAX_HEADERS} headers and {MAX_NBYTES >> 20} MiB"
            )
        return data

    def headers(self) -> dict[str, str]:
        texts = {}
        while self._unread:
            path = self._unread.pop()
            texts[self._found[path]] = self.rewrite(self.read(path), str(path), path.parent)
        return texts

    def _flat_name(self, spelled: str, here: Path) -> str | None:
        """The name, in quotes, under which a header of the user's is handed to the compiler."""
        for folder in [here, *self._folders] if spelled[0] == '"' else self._folders:
            path = (folder / spelled[1:-1]).resolve()
            if path.is_file():
                if path not in self._found:
                    self._found[path] = f"kernelrig_{len(self._found)}.h"
                    self._unread.append(path)
                return f'"{self._found[path]}"'
        return None

    def rewrite(self, data: bytes, name: str, here: Path) -> str:
        text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig", errors="replace"))
        quoted = '"' + re.sub(r'(["\\])', r"\\\1", name).replace("\n", " ") + '"'
        computed = set(_COMPUTED.findall(text))
        spelled_out = {match["macro"] for match in _DEFINE.finditer(text)}

        def rename(match: re.Match[str]) -> str:
            if match.re is _DEFINE and match["macro"] not in computed:
                return match[0]
            return match["head"] + (self._flat_name(match["name"], here) or match["name"])

        def include(match: re.Match[str]) -> str:
            if flat := self._flat_name(match["name"], here):
                return f"#include {flat} {match['rest']}"
            line = f"#line {match.string.count(chr(10), 0, match.start()) + 1} {quoted}\n"
            return f"{_HIDE}{line}#include {match['name']}\n{_SHOW}{line}{match['rest']}"

        def refuse(match: re.Match[str]) -> str:
            if match[1] in spelled_out:
                return match[0]
            return f'#error "cannot follow #include {match[1]}: {_COMPUTED_ADVICE}"'

        text = _COMPUTED.sub(refuse, text)
        text = _INCLUDE.sub(include, _DEFINE.sub(rename, _HAS_INCLUDE.sub(rename, text)))
        return f"#line 1 {quoted}\n{text}\n"
