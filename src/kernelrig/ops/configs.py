"""`kr.configs`: a plan's configurations as a list, in place of every combination of values."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelrig.errors import ArgumentError
from kernelrig.ops.arguments import plain_config
from kernelrig.ops.triton import decorators
from kernelrig.ops.user_code import UserFunction
from kernelrig.plan.terms import Value


@dataclass(frozen=True)
class Configs:
    """A list of configurations. Each has the same names, in the same order."""

    listed: tuple[dict[str, Value], ...]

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
    found = [plain_config(_as_dict(each)) for each in listed]
    if not found:
        raise ArgumentError("kr.configs got no configurations")
    names = list(dict.fromkeys(name for each in found for name in each))
    for name in names:
        if not isinstance(name, str) or not name.isidentifier():
            raise ArgumentError(f"{name!r:.60} cannot be the name of a tunable")
    if "maxnreg" in names:  # Triton leaves it out where there is no limit
        found = [{"maxnreg": 0} | each for each in found]
    for each in found:
        if missing := [name for name in names if name not in each]:
            raise ArgumentError(
                f"the configuration {each} lacks {', '.join(missing)}: give each the same keys"
            )
    return Configs(tuple({name: each[name] for name in names} for each in found))


def split_configs(given: Sequence[Any], tunables: Collection[str]) -> tuple[Configs, list[Any]]:
    """The positional arguments of `@op.plan`, as its `kr.configs` and its constraints."""
    if any(map(decorators.is_kernel, given)):
        raise ArgumentError("write @op.plan(kr.configs(kernel)), to try its @triton.autotune list")
    first, *others = [each for each in given if isinstance(each, Configs)] or [Configs(({},))]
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
