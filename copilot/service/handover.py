"""Writes and reads the file that carries an incident to a colleague.

The file is untrusted. Whoever wrote it, it cannot start a program or redirect credentials.
"""

import uuid
from pathlib import Path
from typing import Literal

import webencodings
from pydantic import ValidationError

from copilot.config.environment import EnvironmentRef
from copilot.domain.errors import UsageError
from copilot.domain.files import create_new_file
from copilot.domain.report import Proposal, Recovery, Report
from copilot.evidence.client import ToolCall
from copilot.ledger.holds import IncidentSnapshot
from copilot.ledger.rows import ProposalRecord
from copilot.ledger.store import Ledger
from copilot.ledger.upgrade import upgrade_handover
from copilot.remediation.records import GateRecords
from copilot.service.files import explain_write_errors, write_to_unused_path
from copilot.workspace.workspace import Workspace
from policies.masking.masker import mask
from tools.actions.plan import Situation
from tools.records import Gap, Record
from tools.sources.cloud.settings import ProjectId

_MAX_FILE_BYTES = 200_000_000
_MAX_INCIDENT_ID_LENGTH = 63


class _Step(Record):
    """One proposal, with what is needed to verify it or to issue it again."""

    proposal: Proposal
    situation: Situation
    rows_before: dict[str, int | None] | None


class HandoverFile(Record):
    """The contents of a hand-over file."""

    sre_copilot_handover: Literal[1] = 1
    id: str = ""
    """Lets the sender's ledger recognise its own file. Release 0.2.0 wrote none."""
    report: Report
    is_live: bool
    projects: tuple[ProjectId, ...]
    steps: list[_Step]
    calls: list[ToolCall]


def save_handover(incident: str, ledger: Ledger, path: Path | None, note: str = "") -> Path:
    """Write the file, withdraw the incident's waiting fixes, and return the file's path.

    If the file cannot be written, nothing is withdrawn.
    """
    workspace = Workspace.for_incident(incident, ledger)
    GateRecords(ledger).expire_stale()
    handover_id = uuid.uuid4().hex
    # The name is reserved first, and the file is filled last. So no usable file exists while a
    # fix can still be approved here.
    file = write_to_unused_path(path or Path(f"{incident}.handover.json"), "")
    draft = file.with_name(f".{handover_id}.part")
    try:
        with (
            explain_write_errors(file),
            ledger.hand_over(
                incident,
                handover=handover_id,
                file=file.absolute(),
                note=mask(note.strip()),
                projects=workspace.settings.google.projects,
            ) as snapshot,
        ):
            handover = _build_handover(handover_id, snapshot, workspace)
            create_new_file(draft, handover.model_dump_json())
        draft.replace(file)
    except BaseException:
        draft.unlink(missing_ok=True)
        file.unlink(missing_ok=True)
        raise
    return file


def _build_handover(
    handover_id: str, snapshot: IncidentSnapshot, workspace: Workspace
) -> HandoverFile:
    calls = [ToolCall(number=number, **call) for number, call in enumerate(snapshot.calls, 1)]
    steps = [
        _Step(proposal=record.proposal, situation=record.situation, rows_before=record.rows_before)
        for record in snapshot.proposal_records
    ]
    answers = [answer.without_queries() for answer in snapshot.report.answers]
    return HandoverFile(
        id=handover_id,
        # The proposals travel in `steps`.
        report=snapshot.report.model_copy(update={"proposals": [], "answers": answers}),
        is_live=workspace.is_live,
        projects=workspace.settings.google.projects,
        steps=steps,
        # A query's result can hold a table's contents.
        calls=[call for call in calls if call.tool != "query"],
    )


def import_handover(path: Path, ledger: Ledger, own_environment: EnvironmentRef | None) -> str:
    """Import the file's incident, or take it back if this ledger wrote the file. Return its id.

    `own_environment` is how this person connects. The file supplies only the projects, which
    need no trust.
    """
    handover = _read_handover(path)
    incident = handover.report.incident
    if ledger.take_back(incident, handover.id):
        return incident
    environment = _choose_environment(handover, own_environment)
    records = [
        ProposalRecord(
            id=0,
            incident=incident,
            proposal=step.proposal,
            situation=step.situation,
            environment_ref=environment,
            lease_until=None,
            rows_before=step.rows_before,
        )
        for step in handover.steps
    ]
    calls = [call.model_dump(mode="json") for call in handover.calls]
    report = _drop_unfinished_model_work(handover.report)
    ledger.import_incident(IncidentSnapshot(report, records, calls), environment)
    return incident


def _choose_environment(
    handover: HandoverFile, own_environment: EnvironmentRef | None
) -> EnvironmentRef | None:
    if not handover.is_live:
        return None
    if not own_environment and not handover.projects:
        raise UsageError(
            f"Say how you reach {handover.report.estate}: run this in its checkout, "
            "or add --profile or --airflow."
        )
    environment = own_environment or EnvironmentRef()
    return environment.model_copy(update={"projects": environment.projects or handover.projects})


def _drop_unfinished_model_work(report: Report) -> Report:
    """Return the report with a gap in place of a model's unfinished work.

    The model's replies stay in the sender's ledger, so here the fix is planned by rules.
    """
    if not report.is_unfinished:
        return report
    gap = Gap(
        kind="model_failed",
        text="A model's work was cut off before the hand-over, and is not in it.",
    )
    recovery = report.recovery or Recovery(state="waiting")
    return report.model_copy(update={"gaps": [*report.gaps, gap], "recovery": recovery})


def _read_handover(path: Path) -> HandoverFile:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UsageError(f"{path} is over the limit of 200 MB for a hand-over.")
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", "replace")
        handover = _parse_handover(text)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("sre_copilot_handover",):
            raise UsageError(f"{path} is from a newer sre-copilot.") from error
        raise UsageError(f"{path} is not a hand-over file, or is cut short.") from error
    if not _is_safe_incident_id(handover.report.incident):
        raise UsageError(f"{path} does not name an incident.")
    return handover


def _parse_handover(text: str) -> HandoverFile:
    """Parse a file of any release. It is validated first, so the upgrade gets a known shape."""
    original = HandoverFile.model_validate_json(text).model_dump(mode="json", exclude_unset=True)
    return HandoverFile.model_validate(upgrade_handover(original))


def _is_safe_incident_id(incident: str) -> bool:
    """Return True if the id can be used as a folder's name and as a label."""
    return incident.replace("-", "").isalnum() and len(incident) <= _MAX_INCIDENT_ID_LENGTH
