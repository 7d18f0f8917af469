"""Offers to run again a green Airflow task that ran before a fix had loaded its input."""

from collections.abc import Sequence

from copilot.domain.report import Proposal, Report
from copilot.evidence.run_history import RunHistory
from copilot.ledger.rows import ProposalRecord
from copilot.ledger.store import Ledger
from copilot.remediation.bulk.offering import BulkOfferer
from copilot.remediation.progress import list_stale_writes
from copilot.remediation.steps import are_failed_runs_fixed
from copilot.triage.scope import widen
from copilot.triage.scope.inventory import build_inventory
from copilot.triage.scope.situation import build_situation
from copilot.workspace.workspace import WorkspaceConnection
from tools.actions.plan import PlannedWrite
from tools.names import shorten_table_name
from tools.records import DeniedRequest, Run


async def offer_stale_task(
    steps: Sequence[ProposalRecord], report: Report, connection: WorkspaceConnection, ledger: Ledger
) -> Proposal | DeniedRequest | None:
    """Offer the task of the first stale table, unless it has been tried or rejected."""
    if report.is_handed_over or len(report.failed_runs) > 1 or not are_failed_runs_fixed(report):
        return None
    if any(step.proposal.state != "verified" for step in steps):
        return None
    tool_client = connection.tool_client
    stale = await list_stale_writes(steps, report.impact, tool_client)
    if not stale:
        return None
    table = stale[0].table
    inventory = await build_inventory(report.question_scope, tool_client)
    inventory = await widen.include_table_writers([table], inventory, tool_client)
    task = _find_task(stale[0], inventory.history)
    if task is None:
        return None
    for record in ledger.list_proposals(report.incident):
        is_decided = record.proposal.has_run or record.proposal.state == "rejected"
        if is_decided and record.run.job == task.job:
            return None
    situation = await build_situation(task, inventory, tool_client)
    if situation.task is None or "server" not in situation.task.spec:
        # A task that is known only from its log cannot be cleared.
        return None
    correction = f"An earlier step has loaded the data that {shorten_table_name(table)} lacks."
    situation = situation.model_copy(update={"correction": correction})
    return await BulkOfferer(report, connection, ledger).offer_for_situations([situation])


def _find_task(write: PlannedWrite, history: RunHistory) -> Run | None:
    """Return the newest task for the write's day, if it is green."""
    writers = history.list_writers(write.table)
    if any(run.traits.runs_models for run in writers):
        # dbt's own rebuild is offered for a model.
        return None
    for run in writers:
        if run.traits.is_orchestrator and write.day in (None, run.partition):
            return run if run.state == "succeeded" else None
    return None
