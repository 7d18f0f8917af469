"""Lists the recent incidents that a new answer about the same environment must not contradict."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from copilot.domain.report import Report
from copilot.ledger.damage import DamagedRecordError
from copilot.ledger.store import Ledger
from copilot.workspace.workspace import Workspace

_MAX_AGE = timedelta(days=3)
_INCIDENTS_SEARCHED = 30


def list_recent_reports(
    workspace: Workspace, ledger: Ledger, is_wanted: Callable[[Report], bool]
) -> list[Report]:
    """Return the live environment's recent reports, newest first, except damaged ones.

    `is_wanted` is given only an incident's finding, because a whole report is slow to read.
    """
    if workspace.environment_ref is None or not workspace.is_live:
        return []
    reports = []
    since = datetime.now(UTC) - _MAX_AGE
    for found in ledger.list_findings(workspace.name, since, _INCIDENTS_SEARCHED):
        with suppress(DamagedRecordError):
            if not is_wanted(found):
                continue
            diagnosed_in = ledger.read_environment_ref(found.incident)
            if workspace.environment_ref.shares_settings_with(diagnosed_in):
                reports.append(ledger.read_report(found.incident))
    return reports
