"""Handles the causes that only a person can correct, after which a plain rerun is the fix."""

from dataclasses import replace

from copilot.domain.report import Diagnosis
from copilot.evidence.client import ToolClient
from copilot.evidence.run_history import get_end_time, get_start_time
from copilot.patching.commits import fetch_commits_back_to
from copilot.triage.data.commits import list_sql_changes
from copilot.triage.failed_attempt import FailedAttempt, read_failed_attempt
from copilot.triage.finding import Finding
from copilot.triage.origin.blame import FailureContext, Relevance
from copilot.triage.scope.inventory import build_inventory
from copilot.workspace.workspace import WorkspaceConnection
from tools.actions.plan import Situation
from tools.causes import CAUSES
from tools.records import Commit

WHAT_TO_CORRECT = {
    "auth_expired": "renewed the credentials",
    "permission_denied": "granted the permission",
    "code_error": "deployed the corrected code",
    "schema_drift": "made the job and the table's schema match",
    "config_error": "corrected the setting",
    "dependency_error": "installed the library",
    "bad_data": "corrected the data",
}
"""For each of these causes, the words that follow "When you have"."""


def describe_how_to_rerun(cause: str | None, incident: str) -> str | None:
    """Return the advice that says what must be corrected, and how to get the rerun after that."""
    return describe_how_to_ask(cause, incident) if cause in WHAT_TO_CORRECT else None


def describe_how_to_ask(cause: str | None, incident: str) -> str:
    """Return how to get the rerun of a failure with any cause, once that cause is gone."""
    correction = WHAT_TO_CORRECT.get(cause or "", "removed the cause")
    return (
        f"When you have {correction}, say so to be offered the rerun: "
        f'sre-copilot ask {incident} "I fixed it"'
    )


def warn_if_uncorrected(situation: Situation) -> list[str]:
    """Return the caution for a script that is offered at once, for a cause that needs a person."""
    cause = situation.cause
    if cause not in WHAT_TO_CORRECT or situation.correction:
        return []
    return [
        f"Unless this itself fixes {cause}, approve it only when you have {WHAT_TO_CORRECT[cause]}."
    ]


def is_correctable(diagnosis: Diagnosis) -> bool:
    """Return whether a person's correction is all that a failed run needs before a rerun."""
    return diagnosis.cause in WHAT_TO_CORRECT or _find_changed_table(diagnosis) is not None


def _find_changed_table(diagnosis: Diagnosis) -> str | None:
    """Return the seed or the model whose changed code made a run fail."""
    origin = diagnosis.origin
    if diagnosis.failed_runs and origin and origin.change == "code_change":
        return origin.asset
    return None


def with_correction(finding: Finding, correction: str) -> Finding:
    """Return the finding with the reason why a plain rerun may now be offered."""
    if finding.situation is None or finding.failed_run is None:
        return finding
    situation = finding.situation.model_copy(update={"correction": correction})
    return replace(finding, situation=situation)


async def note_signs_of_correction(finding: Finding, connection: WorkspaceConnection) -> Finding:
    """Return the finding with any sign, in a live environment, that its cause was corrected."""
    situation = finding.situation
    cause = finding.diagnosis.cause
    if situation is None or cause is None or not connection.workspace.is_live:
        return finding
    if finding.is_out_of_date and not finding.no_rerun_reason:
        return with_correction(finding, "Its inputs no longer give the rows that failed the test.")
    if not is_correctable(finding.diagnosis):
        return finding
    if finding.no_rerun_reason or finding.failed_run is None:
        return finding
    may_be_from_input = cause in WHAT_TO_CORRECT and CAUSES[cause].may_start_upstream
    if situation.has_input_arrived and may_be_from_input:
        return with_correction(finding, "Its input has been loaded again since it failed.")

    tool_client = connection.tool_client
    inventory = await build_inventory(situation.scope, tool_client)
    later_runs = inventory.history.list_later_runs(situation.run)
    latest = max(later_runs, key=get_start_time, default=None)
    if CAUSES[cause].is_external:
        # Access belongs to the job and not to one day, so any later success shows that it is back.
        if latest and latest.state == "succeeded":
            return with_correction(finding, f"The job has since succeeded, as {latest.id}.")
        return finding
    if not tool_client.has_tool("recent_commits") or (latest and latest.broke):
        return finding
    attempt = await read_failed_attempt(situation.run, inventory, tool_client)
    commit = await _find_new_commit(attempt, tool_client)
    commit = commit or await _find_commit_to_origin(finding.diagnosis, situation, tool_client)
    if commit is None:
        return finding
    text = f"The job's code has changed: {commit.headline}. Check that this is deployed."
    return with_correction(finding, text)


async def _find_commit_to_origin(
    diagnosis: Diagnosis, situation: Situation, tool_client: ToolClient
) -> Commit | None:
    """Return the newest commit after the failure to a seed or a model that may be at fault.

    That is the one that was blamed, or any that leads to the table of a failed test.
    """
    run = situation.run
    table = _find_changed_table(diagnosis)
    tested_jobs = [tested.job for tested in situation.tested_runs]
    if table is None and tested_jobs and run.traits.runs_models:
        table = situation.tested_runs[-1].outputs[0]
    if table is None or not (run.started or run.ended):
        return None
    failed_at = get_end_time(run)
    changes = await list_sql_changes(table, tested_jobs, failed_at.date(), tool_client)
    return next((change.commit for change in changes if change.commit.time > failed_at), None)


async def _find_new_commit(attempt: FailedAttempt, tool_client: ToolClient) -> Commit | None:
    """Return the newest commit after the failure that changes the job, or what feeds it."""
    run = attempt.run
    if attempt.match is None or not (run.started or run.ended):
        return None
    failure = FailureContext(
        match=attempt.match,
        log_analyses=attempt.analyses,
        run=run,
        last_good=attempt.situation.last_good,
        upstream=attempt.tables.upstream,
    )
    failed_at = get_end_time(run)
    for commit in await fetch_commits_back_to(failed_at, tool_client):
        is_relevant = any(
            failure.rate_relevance(path) >= Relevance.RELATED for path in commit.files
        )
        if commit.time > failed_at and is_relevant and not commit.is_first:
            return commit
    return None
