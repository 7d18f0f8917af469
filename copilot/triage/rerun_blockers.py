"""Finds what blocks a rerun: a later attempt, a pending retry, or duplicates in its inputs.

Triage and the gate both ask this module.
"""

from dataclasses import dataclass

from copilot.domain.report import Evidence, Origin
from copilot.evidence.client import ToolClient
from copilot.triage.failed_attempt import FailedAttempt, read_failed_attempt
from copilot.triage.origin.changes import find_origin
from copilot.triage.origin.duplicates import check_inputs_for_duplicates
from copilot.triage.scope.inventory import Inventory
from copilot.triage.scope.log_day import list_day_cautions
from tools.records import Run


@dataclass(frozen=True, kw_only=True)
class RerunCheck:
    """What is known about the safety of running a failed run again."""

    blocker: str | None
    """Why a rerun would be wrong, whatever caused the failure."""
    evidence: tuple[Evidence, ...]
    cautions: tuple[str, ...]
    """What to know before a rerun. There are none if the rerun is blocked."""


async def find_rerun_blocker(
    failed: Run, inventory: Inventory, tool_client: ToolClient
) -> str | None:
    """Return why the failed run must not be run again, or None if it may be."""
    attempt = await read_failed_attempt(failed, inventory, tool_client)
    return (await check_rerun(attempt, tool_client, is_budgeted=False)).blocker


async def check_rerun(
    attempt: FailedAttempt, tool_client: ToolClient, *, is_budgeted: bool = True
) -> RerunCheck:
    """Check for a later attempt, a task that will be retried, and duplicated rows upstream."""
    duplicates = await check_inputs_for_duplicates(
        attempt.run_on_data_day,
        attempt.tables.upstream,
        tool_client,
        _find_data_origin(attempt),
        is_budgeted=is_budgeted,
    )
    retry_reason = attempt.tables.history.find_no_rerun_reason(attempt.listed_run)
    blocker = retry_reason or duplicates.refusal
    cautions = () if blocker else (*list_day_cautions(attempt.listed_run), *duplicates.cautions)
    return RerunCheck(blocker=blocker, evidence=duplicates.evidence, cautions=cautions)


def _find_data_origin(attempt: FailedAttempt) -> Origin | None:
    """Return the change in an upstream table that explains the error, if there is one.

    A spike that explains the error is checked for duplicates even if the run reads it only
    through a view, whose rows cannot be counted.
    """
    match = attempt.match
    if match is None:
        return None
    # The last good run is left out, because the job's own changes say nothing about duplicates.
    change = find_origin(
        match.signature.cause, match, attempt.run_on_data_day, None, attempt.tables.upstream
    )
    return change.origin if change else None
