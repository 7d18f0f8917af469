"""Decides whether an incident is over, going by every one of its failed runs."""

import asyncio
from collections.abc import Sequence

from copilot.domain.report import Recovery, RecoveryState, Report
from copilot.evidence.recorded import RecordedEvidence
from copilot.evidence.run_history import RunHistory
from copilot.ledger.rows import ProposalRecord
from copilot.ledger.store import Ledger
from copilot.remediation.progress import assess_recovery
from copilot.remediation.wrong_data import is_late_data
from copilot.triage.failed_attempt import read_failed_attempt
from copilot.triage.scope.inventory import Inventory, build_inventory
from copilot.workspace.workspace import WorkspaceConnection
from tools.actions.plan import Situation, VerificationCheck
from tools.records import Run


def group_steps_by_run(steps: Sequence[ProposalRecord]) -> dict[str, list[ProposalRecord]]:
    """Return the steps of each run, by the run's id."""
    steps_by_run: dict[str, list[ProposalRecord]] = {}
    for step in steps:
        steps_by_run.setdefault(step.run.id, []).append(step)
    return steps_by_run


async def assess_incident(
    steps: Sequence[ProposalRecord], report: Report, connection: WorkspaceConnection, ledger: Ledger
) -> Recovery:
    """Return `recovered` only if every failed run is green, and its tables hold its data.

    `steps` are the fixes that have run. A run that has none may have been fixed by someone else.
    """
    if steps and len(report.failed_runs) <= 1:
        situation = _with_late_day(steps[0].situation, report)
        return await assess_recovery(situation, steps, report.impact, connection)

    steps_by_run = group_steps_by_run(steps)
    # One dbt command builds all the failed models.
    covered = {run.id for step in steps for run in (step.run, *step.situation.blocked_runs)}
    untouched = [run_id for run_id in report.failed_runs if run_id not in covered]
    pending = [
        assess_recovery(own[0].situation, own, _get_impact(own[0].run, report), connection)
        for own in steps_by_run.values()
    ]
    if untouched:
        calls = ledger.list_tool_calls(report.incident)
        recorded = RecordedEvidence.from_stored_calls(report, calls).history
        inventory = await build_inventory(report.question_scope, connection.tool_client)
        assessor = _UntouchedRuns(report, recorded, inventory, connection)
        pending += map(assessor.assess, untouched)
    parts = await asyncio.gather(*pending)

    return Recovery(
        state=_combine_states(parts),
        steps=tuple(dict.fromkeys(step.proposal.action for step in steps)),
        checks=tuple(dict.fromkeys(check for part in parts for check in part.checks)),
        to_do=tuple(dict.fromkeys(task for part in parts for task in part.to_do)),
    )


def _with_late_day(situation: Situation, report: Report) -> Situation:
    """Return the situation with the day that was late, so that a rebuild must have added it."""
    if not is_late_data(report) or situation.run.partition:
        return situation
    run = situation.run.model_copy(update={"partition": report.day})
    return situation.model_copy(update={"run": run})


def _combine_states(parts: Sequence[Recovery]) -> RecoveryState:
    open_states = {part.state for part in parts} - {"recovered"}
    if not open_states:
        return "recovered"
    return "waiting" if open_states == {"waiting"} else "unfinished"


def _get_impact(run: Run, report: Report) -> list[str]:
    """Return the report's impact if it is this run's too. Other jobs go by their own lineage."""
    return report.impact if run.job == report.job else []


class _UntouchedRuns:
    """Assesses the failed runs for which no fix has run here."""

    def __init__(
        self,
        report: Report,
        recorded: RunHistory,
        inventory: Inventory,
        connection: WorkspaceConnection,
    ) -> None:
        """`recorded` has the runs as the diagnosis saw them, and `inventory` as they are now."""
        self._report = report
        self._recorded = recorded
        self._inventory = inventory
        self._connection = connection

    async def assess(self, run_id: str) -> Recovery:
        """Return whether someone else has put the run right."""
        current = self._inventory.history.find_by_id(run_id)
        if current and self._inventory.list_unclosed_failures([current]):
            check = VerificationCheck(passed=False, text=f"{run_id} is still failed")
            to_do = (
                "Run again what is still failed. To be offered one plan for that, run: "
                f'sre-copilot ask {self._report.incident} "retry all of them"'
            )
            return Recovery(state="unfinished", checks=(check,), to_do=(to_do,))
        run = self._recorded.find_by_id(run_id) or current
        if run is None:
            check = VerificationCheck(passed=None, text=f"{run_id} can no longer be seen")
            return Recovery(state="unfinished", checks=(check,))

        attempt = await read_failed_attempt(run, self._inventory, self._connection.tool_client)
        # Airflow keeps one record for all attempts, so only the diagnosis has the failed one.
        failed = run.with_tables_of(attempt.run)
        failed = failed.model_copy(update={"partition": attempt.run.partition})
        task = attempt.situation.task or self._recorded.find_parent_task(run)
        situation = attempt.situation.model_copy(update={"run": failed, "task": task})
        return await assess_recovery(situation, [], attempt.tables.impact, self._connection)
