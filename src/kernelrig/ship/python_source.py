"""A Python module that embeds a bundle, and its type stubs."""

import base64
import textwrap

from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.library.bundle import Bundle
from kernelrig.library.loading import EMBEDDED_KIND
from kernelrig.plan.interface import ArraySpec, Interface

_HEADER = '"""Tuned kernels, written by `kernelrig ship`. Do not edit."""\n'


def render_module(contents: Bundle, data: bytes, key: str) -> str:
    """No user text can become code: op names are checked identifiers, and `key` is quoted."""
    names = [entry.interface.name for entry in contents.ops]
    trusted = ", host_code=True" if contents.has_host_code else ""  # a module is code already
    return "".join(
        [
            f"{_HEADER}\nimport base64 as _base64\n\nimport kernelrig as _kernelrig\n\n",
            f'_BUNDLE = _base64.b64decode(b"""\n{base64.encodebytes(data).decode()}""")\n\n',
            f"_kernelrig.embedded.register({EMBEDDED_KIND!r}, _BUNDLE, key={key!a})\n",
            f"_library = _kernelrig.load(_BUNDLE{trusted})\n\n",
            "register_jax = _library.register_jax\n",
            "register_torch = _library.register_torch\n",
            *(f"{name} = _library[{name!r}]\n" for name in names),
            f"\n__all__ = {sorted({*names, 'register_jax', 'register_torch'})!r}\n",
        ]
    )


def render_stubs(contents: Bundle) -> str:
    head = (
        f"{_HEADER}\nimport builtins as _builtins\nfrom typing import Any as _Any\n"
        "from typing import Protocol as _Protocol\nfrom typing import TypeVar as _TypeVar\n\n"
        '_Array = _TypeVar("_Array")  # of torch, CuPy, JAX or kernelrig\n\n'
        "def register_jax() -> _Any: ...\n"
        "def register_torch(namespace: _builtins.str, backward: _Any = ...) -> None: ...\n"
    )
    return head + "".join(_stub(entry.interface) for entry in contents.ops)


def _stub(interface: Interface) -> str:
    parameters, may_default = list[str](), True
    for spec in reversed(interface.inputs):
        if isinstance(spec, ArraySpec):
            may_default &= spec.optional
            annotation = "_Array | None" if spec.optional else "_Array"
        else:
            may_default &= spec.default is not None
            annotation = f"_builtins.{kind_of(dtype_of(spec.dtype))}"
        parameters.insert(0, f"{spec.name}: {annotation}{' = ...' if may_default else ''}")
    returned = len(interface.outputs) or sum(spec.role == "inout" for spec in interface.arrays)
    result = "_Array" if returned == 1 else f"_builtins.tuple[{', '.join(['_Array'] * returned)}]"
    keywords = [f"out: {result} | None = ..."] if interface.outputs else []
    keywords += [f"{name}: _builtins.int = ..." for name in interface.sizes]
    keywords += [
        f"{name}: _builtins.int | _builtins.str = ..." for name in interface.declared_statics
    ]

    def method(name: str, returns: str, *more: str) -> str:
        star = ["*"] if keywords or more else []
        return (
            f"def {name}({', '.join(['self', *parameters, *star, *keywords, *more])}) -> {returns}:"
        )

    shapes = (f"{a.name}: {a.dtype}[{a.shown_shape}]" for a in interface.arrays)
    body = [
        "otherwise: _Any",
        method("__call__", result, "workspace: _Any = ...", "stream: _Any = ..."),
        f"    {'; '.join(shapes)!a}",
        method("explain", "_builtins.str") + " ...",
        method("supports", "_builtins.bool") + " ...",
        method("workspace_nbytes", "_builtins.int") + " ...",
    ]
    members = textwrap.indent("\n".join(body), "    ")
    name = interface.name
    return f"\nclass _Op_{name}(_Protocol):\n{members}\n\n{name}: _Op_{name}\n"
