"""Offers to rebuild the dbt models that lack data which a fix or a person has since loaded."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from copilot.domain.report import Proposal, Report
from copilot.evidence.client import ToolClient
from copilot.evidence.lineage import fetch_lineage, is_table
from copilot.evidence.table_history import read_table_state
from copilot.ledger.rows import ProposalRecord
from copilot.ledger.store import Ledger
from copilot.remediation.bulk.progress import group_steps_by_run
from copilot.remediation.model_runs import build_finding_for_models, build_finding_for_tables
from copilot.remediation.offers import StepOfferer
from copilot.remediation.progress import list_stale_writes
from copilot.remediation.steps import are_failed_runs_fixed
from copilot.triage.scope.inventory import build_inventory
from copilot.workspace.workspace import WorkspaceConnection
from tools.actions.base import MISSING_INPUT_CAUSES
from tools.actions.dbt import RerunModels
from tools.actions.registry import Fix
from tools.records import DeniedRequest

_CORRECTION = "An earlier step has loaded the data that these models lack."


async def offer_stale_models(
    steps: Sequence[ProposalRecord], report: Report, connection: WorkspaceConnection, ledger: Ledger
) -> Proposal | DeniedRequest | None:
    """Offer the rebuild. Return None if there is none to offer, or one was tried or rejected."""
    if report.is_handed_over or not are_failed_runs_fixed(report) or _was_rebuild_decided(report):
        return None
    tool_client = connection.tool_client
    stale = []
    for own_steps in group_steps_by_run(steps).values():
        stale += await list_stale_writes(own_steps, report.impact, tool_client)
    if not stale:
        return None

    names = [write.table for write in stale]
    lineage = await fetch_lineage(tool_client, downstream_of=names)
    tables = lineage.sort_in_build_order(lineage.traverse(names, "downstream"))
    inventory = await build_inventory(report.question_scope, tool_client)
    finding = await build_finding_for_tables(tables, inventory, tool_client)
    if finding is None or finding.situation is None:
        return None
    model_day = finding.situation.run.partition
    if model_day and model_day not in {write.day for write in stale}:
        # The command would repeat the variables of another day.
        return None
    situation = finding.situation.model_copy(update={"correction": _CORRECTION})
    offerer = StepOfferer(report, connection, ledger)
    return await offerer.offer(Fix(action=RerunModels.name), replace(finding, situation=situation))


async def offer_models_after_arrival(
    report: Report, connection: WorkspaceConnection, ledger: Ledger
) -> Proposal | DeniedRequest | None:
    """Offer the rebuild once late data has been loaded, if no run failed for lack of it."""
    day = report.day
    is_late = report.cause in MISSING_INPUT_CAUSES and not report.failed_runs
    if not is_late or day is None or _was_rebuild_decided(report):
        return None
    tool_client = connection.tool_client
    if not await _lack_only_rebuild(report.impact, day, tool_client):
        return None
    finding = await build_finding_for_models(report, tool_client)
    if finding is None or finding.situation is None:
        return None
    if finding.situation.run.partition not in (None, day):
        # The command would repeat the variables of another day.
        return None
    correction = f"The sources of these models now have rows for {day}."
    situation = finding.situation.model_copy(update={"correction": correction})
    offerer = StepOfferer(report, connection, ledger)
    return await offerer.offer(Fix(action=RerunModels.name), replace(finding, situation=situation))


async def _lack_only_rebuild(tables: Sequence[str], day: date, tool_client: ToolClient) -> bool:
    """Return whether some of the tables lack the day, and every source of theirs has it."""
    lineage = await fetch_lineage(tool_client, upstream_of=tables)
    names = list(filter(is_table, lineage.traverse(tables, "upstream")))
    states = await asyncio.gather(*(read_table_state(tool_client, name, []) for name in names))
    sources = [state for state in states if not lineage.list_parents(state.name)]
    if any(source.is_missing_day(day) or source.read_error for source in sources):
        return False
    has_arrived = any(day in source.rows_by_day for source in sources)
    return has_arrived and any(state.is_missing_day(day) for state in states)


def _was_rebuild_decided(report: Report) -> bool:
    rebuilds = [proposal for proposal in report.proposals if proposal.action == RerunModels.name]
    return any(rebuild.has_run or rebuild.state == "rejected" for rebuild in rebuilds)
