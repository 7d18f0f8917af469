"""Defines the base classes of detectors, and the problems that they report."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

from copilot.triage.detectors.context import DetectionContext, HealthContext
from copilot.triage.finding import CheckResult, Finding
from tools.causes import CauseKind

Explainer = Callable[[], Awaitable[Finding]]
"""Builds the finding for a problem. It is called only for the problem that ranks first."""


@dataclass(frozen=True, kw_only=True)
class DetectedProblem(CheckResult):
    """A check that failed, with what is needed to rank it and to explain it."""

    kind: CauseKind
    rank: int
    build_position: int
    """Its table's place in build order. At equal rank, the table further upstream is the cause."""
    explain: Explainer
    is_over: bool = False
    """It is a delay in a run that has since succeeded, so nothing is left to fix."""
    is_beyond_delay: bool = False
    """It is a fault in the data that no late or waiting run can explain."""

    async def build_finding(self) -> Finding:
        """Return the problem's finding. Its kind is the detector's, unless it gives its own."""
        finding = await self.explain()
        return finding if finding.diagnosis.kind else finding.with_kind(self.kind)


def find_root_problem(results: Iterable[CheckResult]) -> DetectedProblem | None:
    """Return the problem that ranks first among the results, and so may explain the others."""
    problems = [result for result in results if isinstance(result, DetectedProblem)]
    return min(problems, key=lambda problem: (problem.rank, problem.build_position), default=None)


@dataclass(frozen=True, kw_only=True)
class UnprovenCheck(CheckResult):
    """A check that `healthy` needs, and that could not be passed."""

    advice: str
    """How a person can make the check."""


class Detector(ABC):
    """Checks one thing. Every subclass in this package that has a `name` is used."""

    name: ClassVar[str]
    kind: ClassVar[CauseKind] = "data"
    """The kind of problem that it finds."""
    rank: ClassVar[int]
    """A problem can be the cause of problems with a higher rank, so the lowest is diagnosed."""

    def applies_to(self, context: DetectionContext) -> bool:
        """Return whether the check belongs in this diagnosis. If not, it is not run or listed."""
        return True

    @abstractmethod
    async def detect(self, context: DetectionContext) -> CheckResult | None:
        """Return the result of `problem`, `passed` or `skipped`, or None if nothing needs it."""

    def problem(
        self, subject: str, detail: str, explain: Explainer | Finding, *, build_position: int = 0
    ) -> DetectedProblem:
        """Return a failed check. If building its finding needs tool calls, pass a function."""

        async def build_finding() -> Finding:
            if isinstance(explain, Finding):
                return explain
            return await explain()

        return DetectedProblem(
            name=self.name,
            subject=subject,
            result="failed",
            detail=detail,
            kind=self.kind,
            rank=self.rank,
            build_position=build_position,
            explain=build_finding,
        )

    def passed(self, subject: str, detail: str) -> CheckResult:
        """Return a check that was made and found no problem."""
        return CheckResult(name=self.name, subject=subject, result="passed", detail=detail)

    def skipped(self, subject: str, reason: str) -> CheckResult:
        """Return a check that was not made."""
        return CheckResult(name=self.name, subject=subject, result="skipped", detail=reason)

    def skipped_for_failure(self, context: DetectionContext) -> CheckResult:
        """Return a check that was not made, because a run has failed."""
        return self.skipped(context.job_names, "Not checked, because a failed run was found first.")

    def unproven(self, subject: str, reason: str, advice: str) -> UnprovenCheck:
        """Return a skipped check that forbids `healthy`."""
        return UnprovenCheck(
            name=self.name, subject=subject, result="skipped", detail=reason, advice=advice
        )


class HealthDetector(Detector):
    """A detector for a problem that can exist while no run is failing.

    It is skipped when a run has failed, so that diagnosing a failure reads no extra tables.
    """

    async def detect(self, context: DetectionContext) -> CheckResult:
        """Load the tables around the runs and check them, unless a run has failed."""
        if context.failures:
            return self.skipped_for_failure(context)
        return self.check(await context.load_health())

    @abstractmethod
    def check(self, health: HealthContext) -> CheckResult:
        """Return the result of `problem`, `passed` or `skipped`."""
