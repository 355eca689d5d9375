"""A source and every header that it reaches, read once.

Compilers see only a snapshot, never the user's folders. So what was hashed is what is compiled,
even if a file is edited meanwhile, and a snapshot can be compiled on another machine. The exception
is `system_include=`, whose folders are hashed here and read in place.
"""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from kernelrig.abi import fatbin, offload, ptx
from kernelrig.abi.signature import digest_of
from kernelrig.compilers import system_files
from kernelrig.compilers.directives import always_defined, without_comments
from kernelrig.compilers.includes import HIDE, SHOW, Includes
from kernelrig.compilers.source import Source
from kernelrig.compilers.system_files import SystemFiles
from kernelrig.errors import ArgumentError

_PREBUILT = (b"\x7fELF", fatbin.MAGIC, offload.PLAIN_MAGIC, offload.COMPRESSED_MAGIC)
_OPTION = re.compile(r"""\S(?:"[^"]*"|'[^']*'|(?!\s+-[-A-Za-z]).)*""", re.DOTALL)
_FOLDER_OPTION = re.compile(r"(?:-I|--include-path=?|-isystem|-iquote|-idirafter) *(.*)")
_MACRO_OPTION = re.compile(r"(?:-D|--define-macro=?) *(\w+(?:\([^)]*\))?)(?:=(.*))?")
_LIBRARY_OPTION = re.compile(r"-(L|l(?!ineinfo$|ib$|ink$|to$|toir$|dir\b)) *(.*)")
_FILE_OPTIONS = ("-include", "--include", "--pre-include", "-imacros")


class Snapshot(msgspec.Struct, frozen=True, dict=True):
    name: str
    text: str
    headers: dict[str, str]  # under flat names, to which the includes have been rewritten
    options: tuple[str, ...]
    arch: str | None
    prebuilt: bytes | None = None
    signatures: dict[str, str] | None = None
    compiler: str | None = None  # None for the back end's default
    system: SystemFiles | None = None
    libraries: tuple[str, ...] = ()  # a path, or a name for the linker to find
    include_macros: tuple[str, ...] = ()  # a value for one of these may name another header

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
        options = [option for option in self.options if not option.startswith("-I")]
        system = self.system and self.system.digest
        return digest_of(words, options, self.prebuilt, self.compiler, system)

    @functools.cached_property
    def own_macros(self) -> dict[str, str]:
        """Those that it defines under no condition."""
        texts = self.text, *self.headers.values()
        return {name: value for text in texts for name, value in always_defined(text).items()}

    @functools.cached_property
    def _words(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", " ".join([self.code, *self.options])))

    def may_use(self, identifier: str) -> bool:
        """Whether it is written out, or could be pasted together from a word that is."""
        if identifier in self._words:
            return True
        prefixes = (identifier[:end] for end in range(1, len(identifier)))
        return "##" in self.code and any(prefix in self._words for prefix in prefixes)

    def may_declare(self, identifier: str) -> bool:
        """Like `may_use`, but a system header may declare anything."""
        return self.system is not None or self.may_use(identifier)

    def rendered(self, defines: Mapping[str, str]) -> tuple[str, dict[str, str]]:
        """The text and headers with `defines`, which the toolkit's own headers do not see.

        A macro called `T` or `N` would break them.
        """
        hide = "".join(f"#undef {name}\n" for name in defines)
        show = "".join(f"#define {name} {value}\n" for name, value in defines.items())

        def render(text: str) -> str:
            return text.replace(HIDE, hide).replace(SHOW, hide + show)

        return show + render(self.text), {n: render(t) for n, t in self.headers.items()}


def take(
    source: Source, base: Path | None = None, defines: Sequence[tuple[str, str]] = ()
) -> Snapshot:
    """Read `source`, whose relative paths start from `base`. `defines` may name headers."""
    base = base or Path.cwd()
    path = Path(base, source.path or "<text>")
    options = _sorted_options(source, base)
    system_folders = [Path(base, folder).resolve() for folder in source.system_include]
    # OpenCL's compilers also search the working folder, so a header there must be read too.
    implied = [] if source.compiler == "nvcc" else [Path.cwd()]
    includes = Includes([*options.folders, *implied], system_folders)
    data = includes.read(path) if source.text is None else source.text.encode()
    if data.startswith(_PREBUILT) or ptx.is_ptx(data):
        return Snapshot(str(path), "", {}, (), source.arch, data, dict(source.signatures or {}))
    if source.signatures:
        raise ArgumentError(f"{path}: signatures= is for prebuilt code; a source has its own types")
    given = (m.groups("1") for option in options.others if (m := _MACRO_OPTION.fullmatch(option)))
    for macro, value in (*given, *defines):
        includes.macros.add(f"{macro} {value}", on_command_line=True)
    name = str(path) if source.path else path.name
    text, headers = includes.rewritten(data, name, path.parent)
    libraries = tuple(_libraries(options, base))
    folders = [str(folder) for folder in system_folders]
    files = system_files.unlisted(includes.left_to_compiler, folders)
    files += [library for library in libraries if "/" in library]
    return Snapshot(
        name,
        text,
        headers,
        (*options.others, *(f"-I{folder}" for folder in folders)),
        source.arch,
        compiler=source.compiler,
        system=system_files.hashed(folders, files) if folders or files else None,
        libraries=libraries,
        include_macros=tuple(sorted(includes.macros.consulted)),
    )


@dataclass
class _Options:
    """A source's folders and libraries, whether from its fields or its options; and the rest."""

    folders: list[Path]
    libraries: list[str]
    library_folders: list[Path] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


def _sorted_options(source: Source, base: Path) -> _Options:
    found = _Options([Path(base, f) for f in source.include], [*map(str, source.libraries)])
    # One string may hold several options.
    remaining = (word for each in source.options for word in _OPTION.findall(each))

    def value(attached: str) -> str:
        return (attached or next(remaining, "")).strip('" ')

    for option in remaining:
        if match := _FOLDER_OPTION.fullmatch(option):
            found.folders.append(Path(base, value(match[1])))
        elif option.startswith(_FILE_OPTIONS):
            raise ArgumentError(f"cannot follow the option {option}: use #include in the source")
        elif source.compiler != "nvcc" or not (match := _LIBRARY_OPTION.fullmatch(option)):
            found.others.append(option)
        elif match[1] == "L":
            found.library_folders.append(Path(base, value(match[2])))
        else:
            found.libraries.append(value(match[2]))
    return found


def _libraries(options: _Options, base: Path) -> Iterator[str]:
    """The user's own go by their paths, so that a rebuilt one is noticed."""
    for name in options.libraries:
        if "/" in name or re.search(r"\.(a|o|c|cc|cpp|cxx|so[.\d]*)$", name):
            yield str(Path(base, name))
        else:
            files = (
                f / f"lib{name}.{kind}" for f in options.library_folders for kind in ("so", "a")
            )
            yield next((str(file) for file in files if file.is_file()), name)
