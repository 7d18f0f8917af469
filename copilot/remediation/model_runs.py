"""Finds the dbt runs that a rebuild of stale or wrong tables has to repeat."""

from collections.abc import Sequence

from copilot.domain.report import Diagnosis, Report
from copilot.evidence.client import ToolClient
from copilot.triage.finding import Finding
from copilot.triage.scope import widen
from copilot.triage.scope.inventory import build_inventory
from copilot.triage.scope.situation import build_situation
from tools.actions.dbt import read_model_name
from tools.records import Run


async def build_finding_for_models(report: Report, tool_client: ToolClient) -> Finding | None:
    """Return a finding for the first affected model, with the affected models after it.

    Return None if a run has failed, since a rebuild then starts there, or if dbt builds none.
    """
    if report.failed_runs:
        return None
    first_table = report.origin.asset if report.origin else None
    tables = list(dict.fromkeys(filter(None, [first_table, *report.impact])))
    inventory = await build_inventory(report.question_scope, tool_client)
    inventory = await widen.include_table_writers(tables, inventory, tool_client)
    runs = []
    for table in tables:
        model_run = await _fetch_model_run(inventory.history.list_writers(table), tool_client)
        if model_run:
            runs.append(model_run)
    if not runs or runs[0].state != "succeeded":
        return None
    situation = await build_situation(runs[0], inventory, tool_client)
    return Finding(
        Diagnosis(status="inconclusive", summary=runs[0].headline),
        situation.model_copy(update={"blocked_runs": tuple(runs[1:])}),
        inventory.history.find_no_rerun_reason(runs[0]),
    )


async def _fetch_model_run(writers: Sequence[Run], tool_client: ToolClient) -> Run | None:
    """Return the newest run of the table's model. Its tests are listed as writers too."""
    for writer in writers:
        if not writer.traits.runs_models:
            continue
        for run in await tool_client.fetch(Run, "describe_run", run=writer.id):
            if read_model_name(run):
                return run
    return None
