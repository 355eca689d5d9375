"""Which results are outdated: tuned with an older source or driver than their op's latest run."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from kernelrig.abi.signature import digest_of
from kernelrig.tune.results import Candidate, ProblemResult

Cause: TypeAlias = Literal["driver", "source"]


def in_order_of_time(files: Sequence[Sequence[ProblemResult]]) -> list[ProblemResult]:
    """The records of several files, oldest first. Within a file its own order beats any clock."""
    dated = []
    for records in files:
        date = ""
        for record in records:
            date = max(date, record._date)
            dated.append((date, record))
    return [record for _, record in sorted(dated, key=lambda each: each[0])]


class LatestRun:
    """What is current for one op on one model of device. `records` are from oldest to latest."""

    def __init__(self, records: Sequence[ProblemResult]) -> None:
        self._records, self._latest = records, records[-1]
        self._dependencies = {
            (plan, name): digest
            for record in records
            for plan, digests in record._dependencies.items()
            for name, digest in digests.items()
        }
        self._identities = {each.identity for each in self._latest.candidates}
        # For each configuration: its latest build, and the position of the record that has it.
        self._builds: dict[str, tuple[int, Candidate]] = {
            _configuration(record, each): (position, each)
            for position, record in enumerate(records)
            for each in record.candidates
            if each.plan_digest
        }

    def outdates(self, record: ProblemResult, candidate: Candidate) -> Cause | None:
        if record.device.driver != self._latest.device.driver:
            return "driver"
        if candidate.identity in self._identities:
            return None
        is_edited = (
            self._has_other_source(record, candidate.plan)
            or self._builds_otherwise(record, candidate)
            or self._has_other_dependency(record, candidate)
        )
        return "source" if is_edited else None

    def _has_other_dependency(self, record: ProblemResult, candidate: Candidate) -> bool:
        """Whether the plan's function or a file of it changed since this was last built."""
        position, _ = self._builds[_configuration(record, candidate)]
        then = self._records[position]._dependencies.get(candidate.plan, {})
        return any(self._dependencies[candidate.plan, name] != then[name] for name in then)

    def _has_other_source(self, record: ProblemResult, plan: str) -> bool:
        before, now = record._source_digests, self._latest._source_digests
        return before is not None and now is not None and before.get(plan) != now.get(plan)

    def _builds_otherwise(self, record: ProblemResult, candidate: Candidate) -> bool:
        """Whether a later run got something else from the same plan and configuration.

        This also serves records of format 1, which name no source. The latest such run decides: by
        the candidate's own configuration if it built that, and else by any other of its plan.
        """
        pairs = [
            (*self._builds[_configuration(record, each)], each)
            for each in record.candidates
            if each.plan == candidate.plan and each.plan_digest
        ]
        last = max((position for position, _, _ in pairs), default=0)
        latest = [(now, before) for position, now, before in pairs if position == last]
        own = [(now, before) for now, before in latest if before.config == candidate.config]
        return not all(_is_same_build(now, before) for now, before in own or latest)


def _configuration(record: ProblemResult, candidate: Candidate) -> str:
    return digest_of(candidate.plan, candidate.config, record.interface.statics_in(record.values))


def _is_same_build(one: Candidate, other: Candidate) -> bool:
    """One source may give other binaries in another folder or under another compiler."""
    if one._source_digest and one._source_digest == other._source_digest:
        return one.plan_digest == other.plan_digest
    return one.identity == other.identity
