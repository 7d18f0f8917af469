"""Checks an environment without opening an incident."""

from copilot.domain.errors import CopilotError, UsageError
from copilot.domain.status import EnvironmentStatus
from copilot.evidence.client import ToolClient
from copilot.knowledge.rules import parse_rules
from copilot.triage.diagnose import NoEvidenceError
from copilot.triage.status.survey import survey_environment
from copilot.workspace.workspace import Workspace, WorkspaceConnection
from tools.records import distinct_gaps, gap_texts


async def check_status(
    connection: WorkspaceConnection, *, is_asked_once: bool
) -> EnvironmentStatus:
    """Return everything that is wrong. The connection needs the tool for the team's rules."""
    workspace = connection.workspace
    rules = list(parse_rules(workspace.load_notes()))
    try:
        status = await survey_environment(
            connection.tool_client, rules, is_asked_once=is_asked_once
        )
    except NoEvidenceError as error:
        raise explain_no_evidence(error, workspace, connection.tool_client) from error
    changes: dict[str, object] = {"gaps": distinct_gaps([*status.gaps, *workspace.gaps])}
    if status.status == "healthy" and workspace.gaps:
        # Nobody reads the gaps of a check from cron, and the ignored source may be the broken one.
        changes["status"] = "inconclusive"
        changes["summary"] = "Nothing that was read is failing, but some settings are not trusted."
    return status.model_copy(update=changes)


def explain_no_evidence(
    error: NoEvidenceError, workspace: Workspace, tool_client: ToolClient
) -> CopilotError:
    """Return the error to show when no source had anything to check."""
    message = " ".join([f"No evidence in {workspace.name}. {error}", *gap_texts(workspace.gaps)])
    if workspace.is_live or tool_client.timed_out:
        return CopilotError(message)
    # The files were read in full, so the wrong ones were given.
    return UsageError(message)
