"""What a server needs for its remote callers: their access decisions, and their privacy."""

import re
from collections.abc import Collection
from contextvars import Context

from copilot.domain.errors import UsageError
from copilot.domain.report import AccessRequest, Report
from copilot.ledger.audience import Audience
from copilot.ledger.rows import CURRENT_CALLER
from copilot.ledger.store import Ledger
from copilot.remediation.attempts import FixAttempts
from copilot.workspace.knowledge_tools import list_recalled_incidents
from copilot.workspace.workspace import Workspace

# For example: 20260314-orders-9f3a
_INCIDENT_ID = re.compile(r"\b\d{8}-\w+-[0-9a-f]{4}\b")


class RemoteCallers:
    """The operations of `IncidentService.callers`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def act_for(self, caller: str) -> None:
        """Attribute everything that the current asyncio task does from now on to this caller."""
        CURRENT_CALLER.set(caller)

    def list_decisions(self, incident: str) -> dict[AccessRequest, bool]:
        """Return whether each decided access request was granted."""
        return self._ledger.grants.list_decisions(incident)

    def decide_access(self, incident: str, request: AccessRequest, *, is_granted: bool) -> None:
        """Grant or decline an access request. Raise `RefusedError` if it is already decided."""
        self._ledger.grants.decide(incident, request, is_granted)

    def record_refusal(self, incident: str, reason: str) -> None:
        """Record in the audit trail that a caller's answer was refused."""
        self._ledger.audit(incident, "refused", reason)

    def read_revisions(self, incidents: Collection[str]) -> dict[str, int]:
        """Return a number for each stored incident that grows whenever something is done in it."""
        return self._ledger.grants.read_latest_audit_ids(incidents)

    def find_intact_report(self, incident: str) -> Report | None:
        """Return a stored incident's report, or None if it is damaged."""
        reports = self._ledger.list_intact_reports([incident])
        return reports[0] if reports else None

    def hide_other_incidents(self, text: str) -> str:
        """Return the text without the ids of incidents that the current caller may not read."""
        audience = Audience.current()

        def hide(match: re.Match[str]) -> str:
            incident = match[0]
            return "(another incident)" if self._is_private(incident, audience) else incident

        return _INCIDENT_ID.sub(hide, text)

    def has_recalled_other_incidents(self, report: Report) -> bool:
        """Return True if an operator's model read someone else's incident for this caller's."""
        audience = Audience(report.caller)
        recalled = list_recalled_incidents(self._ledger, report.incident)
        return any(self._is_private(incident, audience) for incident in recalled)

    def note_withheld_attempts(self, report: Report, workspace: Workspace) -> None:
        """Note what the caller was not told of earlier fixes, for the operator who takes over.

        A caller, and a model that works on their incident, are sent only that caller's own notes.
        """
        records = self._ledger.list_proposals(report.incident)
        if not records:
            return
        fixes = self._ledger.list_attempts_for_run(records[-1].run, workspace.environment_ref)
        attempts = FixAttempts(report.incident, fixes, workspace.registry, self._ledger)
        already_told = set(attempts.describe(Audience(report.caller)))
        already_told.update(entry.detail for entry in report.audit)
        for sentence in attempts.describe(Audience()):
            if sentence not in already_told:
                # In an empty context the note is the server's, and not the caller's.
                Context().run(self._ledger.audit, report.incident, "noted", sentence)

    def _is_private(self, incident: str, audience: Audience) -> bool:
        try:
            return not audience.may_read(self._ledger.read_report(incident))
        except UsageError:
            return False
