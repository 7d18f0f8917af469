"""Checks the fix that an investigation chose, and stores all that it found in the ledger."""

from dataclasses import dataclass, field, replace

from copilot.domain.analysis import AnalysisResult
from copilot.domain.consent import Consent
from copilot.domain.report import (
    Answer,
    Diagnosis,
    Evidence,
    Proposal,
    Report,
    Usage,
)
from copilot.evidence.client import ToolClient
from copilot.ledger.additions import ReportAddition, ViewsUpdate
from copilot.ledger.checkpoints import Checkpoint
from copilot.ledger.contributions import Contribution
from copilot.ledger.rows import CURRENT_CALLER
from copilot.ledger.store import Ledger
from copilot.patching.rules import write_patch_for_cause
from copilot.patching.staleness import is_blame_changed, is_patch_stale
from copilot.peers.merge import collect_peer_update
from copilot.remediation.proposer import Proposer
from copilot.service import follow_ups
from copilot.service.acceptance import list_acceptance_advice
from copilot.service.fix_choice import FixChooser
from copilot.service.rerun_requests import RerunRequest
from copilot.workspace.accepted_changes import is_accepted


@dataclass(kw_only=True)
class ResultRecorder:
    """Records the result of one question."""

    ledger: Ledger
    model: str | None
    consent: Consent
    rerun_request: RerunRequest
    checkpoint: Checkpoint | None
    continued: Report | None
    """The open incident that a new question turned out to be about."""
    answers: list[Answer] = field(default_factory=list)
    """The answers that `record` added to the incident."""

    async def record(
        self,
        report: Report,
        result: AnalysisResult,
        proposer: Proposer,
        *,
        follow_up: str | None = None,
    ) -> Report:
        """Check the chosen fix, and add everything that was found to the ledger."""
        tool_client = proposer.connection.tool_client
        diagnosis = number_evidence(result.diagnosis)
        situation = proposer.build_situation(diagnosis)
        offered = None
        if not self.consent.pending_requests:
            chooser = FixChooser(_with_diagnosis(report, diagnosis), proposer, self.ledger)
            offer = await chooser.check(result.fix, self.rerun_request)
            if offer:
                offered, situation = offer
        if follow_up and self.rerun_request.wants_rerun:
            answer = follow_ups.answer_rerun_request(report, follow_up, offered)
            result = replace(result, answers=[*result.answers, answer])
        # The preflight checks can request access too. While any request waits, the work is
        # incomplete, so neither its fix nor its answers are kept.
        proposal = None
        if not self.consent.pending_requests:
            self.answers = [attribute_to_caller(answer) for answer in result.answers]
            if isinstance(offered, Proposal):
                proposal = offered

        await self._withdraw_stale_patch(self.continued or report, diagnosis, tool_client)
        is_closed = is_accepted(report)
        if result.patch is None and report.patch is None and not is_closed:
            patch = await write_patch_for_cause(diagnosis, proposer.finding, tool_client)
            result = replace(result, patch=patch)
        advice = list(dict.fromkeys(proposer.list_advice(diagnosis, offered)))
        if proposer.connection.workspace.is_live and not (is_closed or report.caller):
            hints = list_acceptance_advice(diagnosis, report.incident)
            advice = list(dict.fromkeys([*advice, *hints]))
        calls = sorted(tool_client.calls, key=lambda call: call.number)
        contribution = Contribution(
            finding=self._update_finding(report, diagnosis, advice=advice, tool_client=tool_client),
            based_on=None if follow_up is None else report,
            additions=self._list_additions(result, tool_client),
            calls=[call.model_dump(mode="json") for call in calls],
            fix=(proposal, situation) if proposal else None,
            recovery=None if is_closed else proposer.plan_recovery(diagnosis, proposal),
            checkpoint=self.checkpoint,
            is_repeat=self.continued is not None,
        )
        return self.ledger.record_contribution(contribution)

    async def _withdraw_stale_patch(
        self, report: Report, diagnosis: Diagnosis, tool_client: ToolClient
    ) -> None:
        if report.patch is None:
            return
        if await is_patch_stale(report.patch, report.created, tool_client):
            self.ledger.withdraw_patch(report.incident)
        elif is_blame_changed(report, diagnosis):
            self.ledger.withdraw_patch(report.incident, was_mistaken=True)

    def _update_finding(
        self, report: Report, diagnosis: Diagnosis, *, advice: list[str], tool_client: ToolClient
    ) -> Report:
        """Return the report with this diagnosis in place of its own."""
        changes = {
            "advice": advice,
            "scope": tool_client.list_searched_places(),
            "requests": self.consent.pending_requests,
        }
        return _with_diagnosis(report, diagnosis).model_copy(update=changes)

    def _list_additions(
        self, result: AnalysisResult, tool_client: ToolClient
    ) -> list[ReportAddition]:
        additions: list[ReportAddition] = [
            *self.answers,
            *dict.fromkeys(tool_client.warnings),
            *tool_client.denied,
            result.usage + Usage(tool_calls=len(tool_client.calls)),
        ]
        if result.patch:
            additions.append(result.patch)
        if result.views:
            additions.append(ViewsUpdate(author=self.model or "", messages=result.views))
        peer_update = collect_peer_update(tool_client.facts)
        if peer_update.answered:
            additions.append(peer_update)
        return additions


def _with_diagnosis(report: Report, diagnosis: Diagnosis) -> Report:
    changes = {name: getattr(diagnosis, name) for name in Diagnosis.model_fields}
    return report.model_copy(update=changes)


def attribute_to_caller(answer: Answer) -> Answer:
    """Return the answer with the name of the remote caller who asked, if there is one."""
    return answer.model_copy(update={"caller": CURRENT_CALLER.get()})


def number_evidence(diagnosis: Diagnosis) -> Diagnosis:
    """Return the diagnosis with its distinct evidence numbered e1, e2 and so on."""
    distinct = dict.fromkeys((item.where, item.quote, item.claim) for item in diagnosis.evidence)
    evidence = [
        Evidence(id=f"e{number}", claim=claim, where=where, quote=quote)
        for number, (where, quote, claim) in enumerate(distinct, 1)
    ]
    return diagnosis.model_copy(update={"evidence": evidence})
