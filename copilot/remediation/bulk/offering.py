"""Adds to an incident the later proposals that may cover several runs."""

import asyncio
from collections.abc import Sequence

from copilot.domain.report import Proposal, Report
from copilot.ledger.rows import ProposalRecord
from copilot.ledger.store import Ledger
from copilot.remediation.bulk.findings import explain_failed_runs
from copilot.remediation.bulk.progress import group_steps_by_run
from copilot.remediation.bulk.proposing import BulkProposer, Offer, RunRequest
from copilot.remediation.next_step import build_situation_after_fix
from copilot.remediation.offers import StepOfferer
from copilot.remediation.proposer import NO_RUN_SITUATION
from copilot.remediation.steps import is_recovery_step
from copilot.triage.finding import Finding
from copilot.workspace.workspace import WorkspaceConnection
from tools.actions.airflow.mark_succeeded import MarkSucceeded
from tools.actions.plan import Situation
from tools.actions.registry import Fix
from tools.records import DeniedRequest


class BulkOfferer:
    """Checks and stores one proposal for several runs of an incident."""

    def __init__(self, report: Report, connection: WorkspaceConnection, ledger: Ledger) -> None:
        self._report = report
        self._tool_client = connection.tool_client
        self._proposer = BulkProposer(report, connection, ledger)
        self._offerer = StepOfferer(report, connection, ledger)

    async def offer_for_failed_runs(
        self,
        fix: Fix | None,
        *,
        among: Sequence[str] = (),
        finding: Finding | None = None,
        by_operator: bool = False,
    ) -> Proposal | DeniedRequest:
        """Offer the fix, or else the usual one, for every run that still stands failed.

        `among` limits it to those runs. Pass a new `finding` if it may say that the cause has been
        corrected.
        """
        finding = finding or Finding(self._report)
        template = self._offerer.complete_situation(
            finding.situation or NO_RUN_SITUATION, finding, by_operator=by_operator
        )
        offer = await self._proposer.propose_for_failed_runs(fix, template, among)
        return self._offerer.record(offer.result, offer.situation)

    async def offer_again(self, items: Sequence[ProposalRecord]) -> Proposal | DeniedRequest:
        """Offer the items' fixes again, for those of their runs that still stand failed."""
        by_run = {item.run.id: item for item in items if item.proposal.action != MarkSucceeded.name}
        requests = []
        for finding in await explain_failed_runs(list(by_run), self._report, self._tool_client):
            assert finding.situation
            item = by_run[finding.situation.run.id]
            requests.append(
                self._proposer.build_request(finding, item.proposal.fix, item.situation)
            )
        return await self._offer(requests)

    async def check_again(self, items: Sequence[ProposalRecord]) -> Offer:
        """Return a new proposal for the same fixes, without storing it."""
        requests = [
            RunRequest(Finding(self._report), item.situation, item.proposal.fix) for item in items
        ]
        return await self._proposer.propose(requests)

    async def offer_marking(
        self, records: Sequence[ProposalRecord]
    ) -> Proposal | DeniedRequest | None:
        """Offer to mark as succeeded each task whose work a fix has done outside Airflow.

        Return None if there is no such task. `records` are all of the incident's proposals.
        """
        decided = {record.run.id for record in records if _is_decided_marking(record.proposal)}
        tried = [
            record
            for record in records
            if record.proposal.has_run and is_recovery_step(record.proposal)
        ]
        last_steps = [
            steps[-1]
            for run_id, steps in group_steps_by_run(tried).items()
            if run_id not in decided
        ]
        situations = await asyncio.gather(
            *(build_situation_after_fix(step, self._tool_client) for step in last_steps)
        )
        requests = [
            RunRequest(Finding(self._report, situation), situation, Fix(action=MarkSucceeded.name))
            for situation in situations
            if situation
        ]
        if not requests:
            return None
        return await self._offer(requests)

    async def offer_for_situations(
        self, situations: Sequence[Situation], operator_fix: Fix | None = None
    ) -> Proposal | DeniedRequest:
        """Offer an operator's fix, or else the usual one, for runs that need not have failed."""
        requests = []
        for situation in situations:
            situation = self._offerer.complete_situation(
                situation, Finding(self._report), by_operator=operator_fix is not None
            )
            requests.append(RunRequest(Finding(self._report, situation), situation, operator_fix))
        return await self._offer(requests)

    async def _offer(self, requests: Sequence[RunRequest]) -> Proposal | DeniedRequest:
        offer = await self._proposer.propose(requests)
        return self._offerer.record(offer.result, offer.situation)


def _is_decided_marking(proposal: Proposal) -> bool:
    """Return whether it marks a task as succeeded, and has been tried or rejected."""
    is_decided = proposal.state in ("verified", "failed", "rejected")
    return is_decided and proposal.action == MarkSucceeded.name
