"""Auditing the candidates of a problem that could ship, and replacing those that fail."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kernelrig.abi.signature import digest_of
from kernelrig.ops.op import Problem
from kernelrig.tune import reproduce
from kernelrig.tune.results import Candidate, Identity
from kernelrig.tune.rounds.context import RunContext
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.messages import Outcome, ProblemSetup


class Audits:
    """The audits so far. Each holds for all the configurations that have its identity.

    Those that `passed` at another size of a range are not done again.
    """

    def __init__(
        self,
        context: RunContext,
        problem: Problem,
        setup: ProblemSetup,
        passed: Mapping[Identity, Outcome] | None = None,
    ) -> None:
        self._context, self._problem, self._setup = context, problem, setup
        self._outcomes: dict[Identity, Outcome] = dict(passed or {})
        self._run_now: set[Identity] = set()  # the others were stored by an earlier run

    def passes(self, candidate: Candidate) -> bool:
        """Audit it, unless that has been done."""
        context, identity = self._context, candidate.identity
        if identity not in self._outcomes:
            key = digest_of("audit", self._setup.key, identity)
            outcome = context.store.recall(key, Outcome)
            if outcome is None or not outcome.holds_for(self._setup.timeout_s):
                context.announce(f"auditing {candidate}")
                built = context.built_of(candidate)
                outcome = context.call(DeviceWorker.audit, self._setup, built)
                self._run_now.add(identity)
                if outcome.repeatable:
                    context.store.remember(key, outcome)
            self._outcomes[identity] = outcome
        return self._outcomes[identity].status == "ok"

    def passed(self) -> dict[Identity, Outcome]:
        return {key: each for key, each in self._outcomes.items() if each.status == "ok"}

    def fail(self, identity: Identity, outcome: Outcome) -> None:
        self._outcomes[identity] = outcome

    def applied_to(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        return [
            self._judged(each) if each.identity in self._outcomes else each for each in candidates
        ]

    def _judged(self, candidate: Candidate) -> Candidate:
        outcome, context = self._outcomes[candidate.identity], self._context
        if outcome.status == "ok":
            warnings = tuple(dict.fromkeys(candidate.warnings + outcome.warnings))
            return replace(candidate, warnings=warnings, _is_audited=True)
        command = reproduce.command(
            self._problem, candidate._point, context.device, context.options
        )
        return replace(
            candidate,
            status=outcome.status,
            detail=outcome.detail,
            timing=None,
            cached=candidate.cached and candidate.identity not in self._run_now,
            reproduce=command,
            finalist=False,
            tied=False,
            warnings=(),
            _is_audited=False,
        )
