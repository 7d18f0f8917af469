"""Offers to rebuild the dbt models that a verified fix upstream has left without its data."""

from collections.abc import Sequence
from dataclasses import replace

from copilot.domain.report import Proposal, Report
from copilot.evidence.lineage import fetch_lineage
from copilot.ledger.rows import ProposalRecord
from copilot.ledger.store import Ledger
from copilot.remediation.bulk.progress import group_steps_by_run
from copilot.remediation.model_runs import build_finding_for_tables
from copilot.remediation.offers import StepOfferer
from copilot.remediation.progress import list_stale_writes
from copilot.remediation.steps import are_failed_runs_fixed
from copilot.triage.scope.inventory import build_inventory
from copilot.workspace.workspace import WorkspaceConnection
from tools.actions.dbt import RerunModels
from tools.actions.registry import Fix
from tools.records import DeniedRequest

_CORRECTION = "An earlier step has loaded the data that these models lack."


async def offer_stale_models(
    steps: Sequence[ProposalRecord], report: Report, connection: WorkspaceConnection, ledger: Ledger
) -> Proposal | DeniedRequest | None:
    """Offer the rebuild. Return None if there is none to offer, or one was tried or rejected."""
    if report.is_handed_over or not are_failed_runs_fixed(report):
        return None
    rebuilds = [proposal for proposal in report.proposals if proposal.action == RerunModels.name]
    if any(rebuild.has_run or rebuild.state == "rejected" for rebuild in rebuilds):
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
