"""Keeps `healthy` from hiding a job whose output was made from data that is now corrected."""

from copilot.domain.report import Report
from copilot.evidence.client import ToolClient
from copilot.ledger.rows import CURRENT_CALLER
from copilot.ledger.store import Ledger
from copilot.remediation.stale_readers import StaleReader, find_stale_readers
from copilot.service.recent_incidents import list_recent_reports
from copilot.triage.finding import CheckResult, Finding
from copilot.workspace.workspace import Workspace
from tools.records import Gap
from tools.scope import Scope


async def find_stale_outputs(
    workspace: Workspace, ledger: Ledger, tool_client: ToolClient
) -> list[StaleReader]:
    """Return the jobs that recent recoveries left to run again, and that have not done so."""
    readers: dict[str, StaleReader] = {}
    for report in _list_recoveries_with_doubts(workspace, ledger):
        for reader in await find_stale_readers(report, workspace.settings.scripts, tool_client):
            readers.setdefault(reader.job, reader)
    return list(readers.values())


def list_notes(readers: list[StaleReader]) -> list[Gap]:
    """Return a note for each job."""
    return [Gap(kind="note", subject=reader.job, text=reader.to_do) for reader in readers]


def add_stale_outputs(finding: Finding, readers: list[StaleReader], scope: Scope) -> Finding:
    """Return the finding with the jobs. It stays healthy only if it is about something else."""
    if finding.diagnosis.status != "healthy":
        return finding.with_gaps(first=list_notes(readers))
    asked = [reader for reader in readers if not scope.names or reader.job == finding.diagnosis.job]
    finding = finding.with_gaps(first=list_notes([one for one in readers if one not in asked]))
    if not asked:
        return finding
    summary = f"No run is failing, but {asked[0].text}."
    checks = [
        CheckResult(name="open_incident", subject=reader.job, result="failed", detail=reader.text)
        for reader in asked
    ]
    finding = finding.with_changes(status="inconclusive", summary=summary).with_checks(checks)
    return finding.with_advice(first=[reader.to_do for reader in asked]).with_short_summary()


def _list_recoveries_with_doubts(workspace: Workspace, ledger: Ledger) -> list[Report]:
    """Return the recent incidents that recovered with an undecided check."""
    if CURRENT_CALLER.get():
        return []

    def has_doubts(found: Report) -> bool:
        recovery = ledger.read_recovery(found.incident) if found.status == "diagnosed" else None
        if recovery is None or recovery.state != "recovered":
            return False
        return any(check.passed is None for check in recovery.checks)

    return list_recent_reports(workspace, ledger, has_doubts)
