"""`kr.configs`: a plan's configurations as a list, in place of every combination of values."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kernelrig.errors import ArgumentError
from kernelrig.ops.arguments import plain_config
from kernelrig.ops.triton import decorators
from kernelrig.ops.user_code import UserFunction
from kernelrig.plan.terms import Value, Values


@dataclass(frozen=True)
class Configs:
    """A list of configurations. Each has the same names, in the same order.

    Files hold only numbers and strings, so `None` and Triton's types are listed by their spelling.
    """

    listed: tuple[dict[str, Value], ...] = ({},)
    spelled: dict[tuple[str, Value], object] = field(default_factory=dict)  # by name and spelling

    def restored(self, values: Values) -> dict[str, Any]:
        """With the value that each spelling stands for."""
        return {name: self.spelled.get((name, value), value) for name, value in values.items()}

    def restoring(self, constraint: UserFunction) -> UserFunction:
        if not self.spelled:
            return constraint
        return UserFunction(lambda **values: constraint(self.restored(values)), constraint.names)

    def tunables(self) -> dict[str, tuple[Value, ...]]:
        return {n: tuple(dict.fromkeys(each[n] for each in self.listed)) for n in self.listed[0]}

    def constraints(self) -> Iterator[UserFunction]:
        """That the first two tunables are as in some configuration, then the first three, ...

        One constraint on them all would be asked about every combination of values.
        """
        names = tuple(self.listed[0])
        return (self._is_listed(names[:count]) for count in range(2, len(names) + 1))

    def _is_listed(self, names: tuple[str, ...]) -> UserFunction:
        allowed = {tuple(each[name] for name in names) for each in self.listed}
        return UserFunction(lambda **config: tuple(config.values()) in allowed, names)


def configs(listed: Any) -> Configs:
    """For `@op.plan`: try just these configurations. Each key becomes a tunable.

    `listed` is a list of dicts or of `triton.Config`s, or a kernel under `@triton.autotune`.
    """
    if decorators.is_kernel(listed):
        listed = decorators.autotuned_configs(listed)
    if isinstance(listed, Mapping | str) or not isinstance(listed, Iterable):
        raise ArgumentError(
            "kr.configs takes a list of dicts, as in [{'BLOCK': 64}, {'BLOCK': 128}], or a kernel "
            f"under @triton.autotune, got {listed!r:.60}"
        )
    found = [_as_dict(each) for each in listed]
    if not found:
        raise ArgumentError("kr.configs got no configurations")
    names = list(dict.fromkeys(name for each in found for name in each))
    for name in names:
        if not isinstance(name, str) or not name.isidentifier():
            raise ArgumentError(f"{name!r:.60} cannot be the name of a tunable")
    if "maxnreg" in names:  # Triton leaves it out where there is no limit
        found = [{**each, "maxnreg": each.get("maxnreg") or 0} for each in found]
    for each in found:
        if missing := [name for name in names if name not in each]:
            raise ArgumentError(
                f"the configuration {each} lacks {', '.join(missing)}: give each the same keys. "
                "kr.configs(kernel) takes the defaults of a Triton kernel"
            )
    spelled: dict[tuple[str, Value], object] = {}
    stored = [{name: _stored(name, each[name], spelled) for name in names} for each in found]
    for name, spelling in spelled:
        if any(isinstance(each[name], str) and each[name] == spelling for each in found):
            raise ArgumentError(f"{name} is both {spelling} and {spelling!r}: rename the string")
    return Configs(tuple(stored), spelled)


def _stored(name: str, given: object, spelled: dict[tuple[str, Value], object]) -> Value:
    """`given` as files hold it. If that is a spelling, it is added to `spelled`."""
    value = decorators.without_constexpr(given)
    if spelling := "None" if value is None else decorators.type_spelling(value):
        spelled[name, spelling] = value
        return spelling
    try:
        return plain_config({name: value})[name]
    except ArgumentError as error:
        raise ArgumentError(
            f"{error}. List a number or a name in its place, and let the plan pass the value: "
            f"p.launch(..., {name}=CHOICES[{name}])"
        ) from None


def split_configs(given: Sequence[Any], tunables: Collection[str]) -> tuple[Configs, list[Any]]:
    """The positional arguments of `@op.plan`, as its `kr.configs` and its constraints."""
    if any(map(decorators.is_kernel, given)):
        raise ArgumentError("write @op.plan(kr.configs(kernel)), to try its @triton.autotune list")
    first, *others = [each for each in given if isinstance(each, Configs)] or [Configs()]
    if others:
        raise ArgumentError("a plan takes one kr.configs(...): join the lists")
    if twice := first.listed[0].keys() & set(tunables):
        raise ArgumentError(f"{min(twice)!r} is both in kr.configs(...) and a keyword of @op.plan")
    return first, [each for each in given if not isinstance(each, Configs)]


def _as_dict(config: object) -> Mapping[str, object]:
    if isinstance(config, Mapping):
        return config
    if hasattr(config, "all_kwargs"):
        return decorators.keywords_of(config)
    raise ArgumentError(f"a configuration is a dict or a triton.Config, got {config!r:.60}")
