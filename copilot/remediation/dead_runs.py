"""Offers the rerun of a hung job whose process an operator says that they have stopped."""

from dataclasses import replace

from copilot.domain.report import Report
from copilot.ledger.store import Ledger
from copilot.remediation.bulk.proposing import Offer
from copilot.remediation.next_step import build_finding_for_run
from copilot.remediation.proposer import Proposer
from tools.records import DeniedRequest

_SAID_STOPPED = "Its process is said to have been stopped. That has not been checked."


async def propose_for_dead_run(report: Report, proposer: Proposer, ledger: Ledger) -> Offer:
    """Return the rerun, with the checks and the caution that `propose` would give it."""
    connection = proposer.connection
    finding = await build_finding_for_run(report.run, report, connection.tool_client)
    situation = proposer.build_situation(report).model_copy(
        update={"correction": _SAID_STOPPED, "by_operator": True}
    )
    finding = replace(finding, diagnosis=report, situation=situation)
    rerun_proposer = Proposer(report.incident, finding, connection, ledger, proposer.rules)
    fix = rerun_proposer.suggest()
    if fix:
        return Offer(await rerun_proposer.propose_with_preflight(fix, situation), situation)
    reason = rerun_proposer.explain_missing_fix(situation)
    refusal = DeniedRequest(request="a rerun", rule="no-rerun", reason=reason)
    connection.tool_client.record_refusal(refusal)
    return Offer(refusal, situation)
