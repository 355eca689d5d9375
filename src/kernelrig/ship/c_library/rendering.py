"""The text of a library: one C source that needs only libc, and its header."""

import importlib.resources
import re
import textwrap
from collections.abc import Iterator, Sequence
from string import Template

from kernelrig.errors import ArgumentError
from kernelrig.library.bundle import Bundle
from kernelrig.ship.c_library.manifest import Manifest, manifest_of
from kernelrig.ship.c_library.signatures import Parameter, parameters_of
from kernelrig.ship.c_source import aligned_array

_RUNTIME = importlib.resources.files("kernelrig.launch") / "runtime"
_LIBRARY = importlib.resources.files("kernelrig.ship.c_library")
_RUNTIME_FILES = (
    *("table.h", "driver.h", "call.h", "driver.c", "evaluate.c", "bind.c", "overlap.c"),
    *("select.c", "recent.c", "scratch.c", "steps.c"),
)
_LIBRARY_FILES = ("library.h", "text.c", "vendors.c", "loading.c", "requests.c")
_SOURCES = (*map(_RUNTIME.joinpath, _RUNTIME_FILES), *map(_LIBRARY.joinpath, _LIBRARY_FILES))

# For each of an op's functions: its suffix, result, further parameters, and what it calls.
_FUNCTIONS = (
    ("", "int ", ("void *workspace", "size_t workspace_nbytes", "void *stream"), "kr_serve"),
    ("_workspace_nbytes", "int ", ("size_t *nbytes",), "kr_measure_workspace"),
    ("_explain", "const char *", (), "kr_explain"),
)
_GROUPS = {  # with an item that ends each, so that none is empty
    "tensors": ("void *const", "NULL"),
    "scalars": ("kr_scalar_value", "{0, 0}"),
    "named": ("kr_named_value", "{-1, 0, NULL}"),
}

_COMMON = Template("""
static const char *const kr_binaries[] = {${binaries}NULL};
static const kr_library kr_this_library = {(const kr_list *)kr_entries, kr_binaries, $count};

const char *${prefix}_last_error(void)
{
    return kr_text();
}

int ${prefix}_load(DLDevice device)
{
    kr_loaded_library *loaded;
    return (int)kr_load(&kr_this_library, (int32_t)device.device_type, device.device_id, &loaded);
}
""")


def render_library(name: str, contents: Bundle) -> tuple[str, str]:
    """The source and the header: plain ASCII, and the same for the same input."""
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or re.match("(?i)kr(_|$)", name):
        raise ArgumentError(
            f"{name!r} cannot begin the names of C functions: use letters, digits and _, and "
            "not kr. Rename the output, or give --key"
        )
    manifest = manifest_of(contents)
    _check_distinct(name, manifest)
    header = Template((_LIBRARY / "header.h.in").read_text()).substitute(
        prefix=name, upper=name.upper(), declarations="".join(_declarations(name, manifest))
    )
    # The header is repeated and not included: a file's name cannot be escaped in an #include.
    parts = [header, *(re.sub('#include ".*"\n', "", file.read_text()) for file in _SOURCES)]
    parts += ['#pragma GCC diagnostic ignored "-Woverlength-strings"']
    parts += [aligned_array("kr_entries", manifest.table)]
    parts += [aligned_array(f"kr_binary_{i}", code) for i, code in enumerate(manifest.binaries)]
    count = len(manifest.binaries)
    binaries = "".join(f"kr_binary_{index}, " for index in range(count))
    parts += [_COMMON.substitute(prefix=name, binaries=binaries, count=count)]
    return "\n".join([*parts, *_definitions(name, manifest)]), header


def _check_distinct(prefix: str, manifest: Manifest) -> None:
    names = ["last_error", "load"]
    names += [e.interface.name + suffix for e in manifest.entries for suffix, *_ in _FUNCTIONS]
    if clashes := {name for name in names if names.count(name) > 1}:
        raise ArgumentError(
            f"two C functions would be named {prefix}_{min(clashes)}: rename the op"
        )


def _signature(result: str, name: str, parameters: Sequence[str]) -> str:
    unbreakable = ", ".join(parameter.replace(" ", "\0") for parameter in parameters)
    start = f"{result}{name}("
    lines = textwrap.wrap(
        f"{unbreakable})",
        99,
        initial_indent=start,
        subsequent_indent=" " * 4,
        break_long_words=False,
    )
    return "\n".join(lines).replace("\0", " ")


def _declarations(prefix: str, manifest: Manifest) -> Iterator[str]:
    for interface in (entry.interface for entry in manifest.entries):
        parameters = parameters_of(interface)
        remarks = "".join(f"\n *   {p.name}: {p.remark}" for p in parameters if p.remark)
        yield f"\n/* {interface.name}{_as_comment(remarks)} */\n"
        for suffix, result, further, _ in _FUNCTIONS:
            listed = [*(parameter.type + parameter.name for parameter in parameters), *further]
            yield _signature(result, f"{prefix}_{interface.name}{suffix}", listed) + ";\n"


def _as_comment(text: str) -> str:
    """A static's value may be any text. It must not end the comment, nest one, or be a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text)


def _definitions(prefix: str, manifest: Manifest) -> Iterator[str]:
    for index, entry in enumerate(manifest.entries):
        parameters = parameters_of(entry.interface)
        body = f"    kr_value registers[{manifest.register_counts[index]}];\n"
        body += "".join(_group(group, parameters) for group in _GROUPS)
        body += "    const kr_request request = "
        body += f"{{&kr_this_library, {index}, registers, tensors, scalars, named}};\n"
        for suffix, result, further, callee in _FUNCTIONS:
            listed = [*(f"{each.type}p{place}" for place, each in enumerate(parameters)), *further]
            passed = ", ".join(["&request", *(re.split("[ *]", each)[-1] for each in further)])
            signature = _signature(result, f"{prefix}_{entry.interface.name}{suffix}", listed)
            yield f"{signature}\n{{\n{body}    return ({result.strip()}){callee}({passed});\n}}\n"


def _group(group: str, parameters: Sequence[Parameter]) -> str:
    c_type, last = _GROUPS[group]
    items = [p.item.format(f"p{place}") for place, p in enumerate(parameters) if p.group == group]
    return f"    const {c_type} {group}[] = {{{', '.join([*items, last])}}};\n"
