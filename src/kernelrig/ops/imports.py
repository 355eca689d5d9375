"""The user's modules that a function imports in its body, found without running any of them."""

import ast
import contextlib
import dis
import importlib.machinery
import importlib.util
import itertools
import re
import sys
import types
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kernelrig._installed import is_installed

_IMPORTERS = {"import_module", "__import__"}  # any string near these may be a module's name
_MAY_HAVE_DOCSTRING = ast.Module | ast.ClassDef | ast.FunctionDef


def imported_by(codes: Iterable[types.CodeType], package: str | None) -> list[str | bytes]:
    """The contents of each module of the user's that `codes` import, directly or through others.

    Python source is given without its comments, docstrings and layout.
    """
    pending: list[str] = []
    for code in codes:
        pending += (names := [*_names_in_code(code, package)])
        _warn_of_own_path(code, names)
    seen: set[str] = set()
    contents: dict[str, str | bytes] = {}
    while pending:
        for spec in _specs_along(pending.pop()):
            if spec.name in seen or not spec.has_location:
                continue
            seen.add(spec.name)
            with contextlib.suppress(OSError):
                contents[spec.name] = data = Path(spec.origin or "").read_bytes()
                with contextlib.suppress(SyntaxError, ValueError):  # such as a compiled module
                    tree = ast.parse(data)
                    pending += _names_in_tree(tree, spec.parent)
                    contents[spec.name] = _without_docstrings(tree)
    return [contents[name] for name in sorted(contents)]


def _warn_of_own_path(code: types.CodeType, imported: Iterable[str]) -> None:
    """A folder that a function adds to `sys.path` is not there until the function runs."""
    if not {"sys", "path"} <= {*code.co_names}:
        return
    for name in sorted({name.partition(".")[0] for name in imported} - {"", *sys.modules}):
        if importlib.util.find_spec(name) is None:
            text = (
                f"{code.co_name} imports {name}, which is not on sys.path yet, so an edit to it "
                "would go unnoticed: extend sys.path at the top of the file"
            )
            warnings.warn_explicit(text, RuntimeWarning, code.co_filename, code.co_firstlineno)


def packages_imported_by(code: types.CodeType) -> set[str]:
    """The top-level names, whether they are the user's or installed."""
    return {name.partition(".")[0] for name in _names_in_code(code, None)}


def _specs_along(name: str) -> Iterator[importlib.machinery.ModuleSpec]:
    """Those of `a`, `a.b` and `a.b.c`, as far as they exist and are the user's."""
    top, *inner = name.split(".")
    try:
        spec = None if top == "kernelrig" else importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return
    while spec is not None and not is_installed(spec.origin or ""):
        yield spec
        if not inner or spec.submodule_search_locations is None:
            return
        spec = _submodule(spec, inner.pop(0))


def _submodule(
    package: importlib.machinery.ModuleSpec, name: str
) -> importlib.machinery.ModuleSpec | None:
    # Under its full name, a folder without __init__.py would need its parent to be imported.
    found = importlib.machinery.PathFinder.find_spec(
        name, list(package.submodule_search_locations or ())
    )
    if found is not None:
        found.name = f"{package.name}.{name}"
    return found


def _names(module: str, level: int, members: Sequence[str], package: str | None) -> list[str]:
    """What `from module import members` may load: each member may be a submodule."""
    try:
        absolute = importlib.util.resolve_name("." * level + module, package)
    except ImportError:
        return []
    return [absolute, *(f"{absolute}.{member}" for member in members)]


def _names_in_code(code: types.CodeType, package: str | None) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield from _names(step.argval, level.argval, members.argval or (), package)
    if _IMPORTERS.intersection(code.co_names):
        yield from _names_among(code.co_consts, package)


def _names_in_tree(tree: ast.AST, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module, names, level):
                yield from _names(module or "", level, [alias.name for alias in names], package)
            case ast.Call(ast.Name(name) | ast.Attribute(attr=name), args) if name in _IMPORTERS:
                yield from _names_among([getattr(arg, "value", None) for arg in args], package)


def _names_among(constants: Iterable[object], package: str | None) -> Iterator[str]:
    texts = (each for each in constants if isinstance(each, str) and re.fullmatch(r"[\w.]+", each))
    return itertools.chain.from_iterable(_names(text, 0, (), package) for text in texts)


def _without_docstrings(tree: ast.AST) -> str:
    for node in ast.walk(tree):
        if isinstance(node, _MAY_HAVE_DOCSTRING) and ast.get_docstring(node):
            del node.body[0]
    return ast.dump(tree)
