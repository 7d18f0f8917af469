"""Defines the status of an environment: everything that is wrong now, grouped by cause."""

from collections.abc import Sequence

from pydantic import AwareDatetime, Field

from copilot.domain.report import Check, FatalError, Status
from tools.causes import Cause, CauseKind
from tools.records import Gaps, Record


class StatusProblem(Record):
    """One cause, and the runs and tables that it affects."""

    kind: CauseKind
    cause: Cause | None
    summary: str
    runs: list[str]
    """The runs that failed, wait or are slow from this cause, oldest first."""
    tables: list[str]
    """The tables that are affected, in build order."""
    question: str = Field(exclude=True)
    """The question that starts a diagnosis of it."""
    described_run: str | None = Field(default=None, exclude=True)
    """The id of the run that the summary and the error are about."""
    pipelines: list[str] = Field(default=[], exclude=True)
    """The pipelines of those runs, and those that cannot start. A lone job counts as one."""
    other_records: list[str] = Field(default=[], exclude=True)
    """The ids of other systems' records of those runs, such as the task that started a model."""
    error: FatalError | None = Field(default=None, exclude=True)
    since: AwareDatetime | None = Field(default=None, exclude=True)
    """When the first of its runs failed or started."""


class EnvironmentStatus(Record):
    """The problems in an environment, and what was checked to find them."""

    status: Status
    """`diagnosed` if the cause of any problem is known. `healthy` needs proof, as in a report."""
    problems: list[StatusProblem]
    checked: list[Check]
    gaps: Gaps
    summary: str = Field(exclude=True)
    advice: list[str] = Field(default=[], exclude=True)
    now: AwareDatetime | None = Field(default=None, exclude=True)


def judge_problems(problems: Sequence[StatusProblem]) -> Status:
    """Return the status of an environment that has these problems."""
    return "diagnosed" if any(problem.cause for problem in problems) else "inconclusive"


def summarize_problems(problems: Sequence[StatusProblem]) -> str:
    """Return the summary of an environment that has these problems."""
    return "1 problem." if len(problems) == 1 else f"{len(problems)} problems."
