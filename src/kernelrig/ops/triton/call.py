"""Matching the arguments of `p.launch` to a Triton kernel's parameters and compiler options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelrig.compilers.triton.driver import option_names
from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops.facts import Facts
from kernelrig.ops.triton import decorators, heuristics
from kernelrig.plan.symbolic import Expr
from kernelrig.plan.terms import Values

# Only one vendor's compiler has each. On the other's, a tunable of that name is ignored.
_VENDOR_OPTIONS = frozenset({"maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack"})


@dataclass(frozen=True)
class Call:
    kernel: Any  # a bare JITFunction
    values: dict[str, Any]  # for each parameter, in order
    options: dict[str, Any]
    filled: frozenset[str]  # the tunables and statics that are its parameters or options
    from_heuristics: frozenset[str]


def bind(
    kernel: Any,
    args: Sequence[object],
    named: Mapping[str, object],
    constants: Values,
    facts: Facts,
    arch: str,
) -> Call:
    """`constants` are the tunables and statics. Each fills what has its name and is left open.

    As in Triton, a heuristic replaces any other value. That value stays only if the heuristic
    cannot be run, or if the compiler needs its result and the `facts` so far do not decide it.
    """
    jitted = decorators.bare(kernel)
    title, parameters, options = jitted.__name__, jitted.arg_names, option_names(arch)
    for index, parameter in enumerate(jitted.signature.parameters.values()):
        if parameter.kind == parameter.VAR_POSITIONAL and len(args) >= index:
            args = [*args[:index], tuple(args[index:])]
    if len(args) > len(parameters):
        raise ArgumentError(f"{title} takes {len(parameters)} arguments, got {len(args)}")
    by_position = dict(zip(parameters, args, strict=False))
    known = [*parameters, *sorted(options)]
    for name in named:
        if name not in known:
            raise unknown(f"parameter or option of {title}", name, known)
        if name in by_position:
            raise ArgumentError(f"{title} was given {name!r} twice")
    filled = frozenset(constants).intersection(known).difference(by_position, named)
    keywords = {**{name: constants[name] for name in sorted(filled)}, **named}
    at_run_time = {p.name for p in jitted.params if not p.is_constexpr} - options
    from_heuristics = set()
    for name, heuristic in decorators.heuristics(kernel):
        values = by_position | keywords
        try:
            result = heuristics.evaluated(title, name, heuristic, values)
        except ArgumentError:
            if name not in values:
                raise
            continue
        if name not in values or name in at_run_time or _is_decided(result, facts):
            keywords[name] = result
            from_heuristics.add(name)
    given = {p.name: p.default for p in jitted.params if p.has_default} | by_position | keywords
    if missing := [name for name in parameters if name not in given]:
        raise ArgumentError(f"{title} needs a value for {', '.join(missing)}")
    chosen = {"debug": jitted.debug} | {n: v for n, v in keywords.items() if n in options}
    if chosen.get("ir_override"):
        raise ArgumentError(f"{title}: ir_override is not supported: launch a .ptx as a kr.Source")
    chosen["maxnreg"] = chosen.get("maxnreg") or None
    return Call(
        jitted,
        {name: given[name] for name in parameters},
        {name: value for name, value in chosen.items() if value is not None},
        filled | _VENDOR_OPTIONS.difference(known).intersection(constants),
        frozenset(from_heuristics),
    )


def _is_decided(value: object, facts: Facts) -> bool:
    if isinstance(value, tuple):
        return all(_is_decided(member, facts) for member in value)
    return not isinstance(value, Expr) or facts.value(value._term) is not None
