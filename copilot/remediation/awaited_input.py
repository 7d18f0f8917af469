"""Decides whether a run that failed for lack of its input may now be offered a rerun."""

import asyncio
from collections.abc import Sequence

from copilot.domain.report import Report
from copilot.evidence.client import ToolClient
from copilot.evidence.table_history import read_table_state
from copilot.remediation.corrected_causes import with_correction
from copilot.remediation.source_reloads import describe_reload, find_usual_reload
from copilot.triage.finding import Finding
from tools.actions.base import MISSING_INPUT_CAUSES
from tools.actions.script import ScriptSettings
from tools.names import shorten_table_name
from tools.records import FileListing

_CANNOT_BE_SEEN = "Whether its input has arrived cannot be seen from here."


def is_waiting_for_input(finding: Finding) -> bool:
    """Return whether the run lacks its input, and nothing says that the input has come."""
    situation = finding.situation
    has_arrived = situation and (situation.has_input_arrived or situation.correction)
    return finding.diagnosis.cause in MISSING_INPUT_CAUSES and not has_arrived


async def note_arrival(
    finding: Finding, report: Report, tool_client: ToolClient, *, is_resumed: bool
) -> Finding:
    """Return the new finding, with a correction if the input has come or may have.

    Triage needs the time at which the input landed, which many warehouses do not keep. If no
    source shows the input at all, a person who resumes the incident is taken at their word.
    """
    if finding.situation is None or not is_waiting_for_input(finding):
        return finding
    if _has_missing_files_or_failed_producer(finding, tool_client):
        return finding
    late_table = report.origin.asset if report.origin else None
    names = dict.fromkeys(filter(None, [late_table, *finding.situation.run.inputs]))
    states = await asyncio.gather(*(read_table_state(tool_client, name, []) for name in names))
    states_by_name = dict(zip(names, states, strict=True))
    day = finding.diagnosis.day or report.day
    if day and any(state.is_missing_day(day) for state in states):
        return finding
    if late_table and day in states_by_name[late_table].rows_by_day:
        return with_correction(finding, f"{shorten_table_name(late_table)} now has rows for {day}.")
    return with_correction(finding, _CANNOT_BE_SEEN) if is_resumed else finding


def list_steps_to_get_input(
    finding: Finding, incident: str, scripts: Sequence[ScriptSettings], *, is_resumed: bool = False
) -> list[str]:
    """Return what a person can do about missing data: wait for it, or start its loader."""
    diagnosis = finding.diagnosis
    resume = f"sre-copilot resume {incident}"
    if finding.unstarted_job:
        job = finding.unstarted_job
        action = find_usual_reload(diagnosis, scripts)
        if action is None:
            return [f"Run {job} for {diagnosis.day}, then run: {resume}"]
        return [
            f"Run {job} for {diagnosis.day}: sre-copilot propose {incident} {action}",
            f"If you start it yourself, then run: {resume}",
        ]
    wait = f"When the data has arrived, run: {resume}"
    if is_resumed:
        wait = (
            "The data has not arrived yet. Once it has, the rerun is offered by: "
            f"sre-copilot show {incident}"
        )
    return [wait, *describe_reload(diagnosis, incident, scripts)]


def _has_missing_files_or_failed_producer(finding: Finding, tool_client: ToolClient) -> bool:
    origin = finding.diagnosis.origin
    if origin and origin.change == "upstream_failure":
        return True
    return any(isinstance(fact, FileListing) and not fact.count for fact in tool_client.facts)
