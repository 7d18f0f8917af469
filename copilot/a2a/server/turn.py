"""Runs one turn of a task: applies an answer, investigates if needed, and reads the result."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from copilot.a2a.auth import AuthenticatedUser
from copilot.a2a.server.slots import InvestigationSlots
from copilot.a2a.server.state import ApprovalRequest, ApprovalResponse, TaskMetadata
from copilot.a2a.server.visibility import Visibility
from copilot.config.settings import Settings
from copilot.domain.errors import RefusedError
from copilot.domain.events import EventHandler
from copilot.domain.report import AccessRequest, Report
from copilot.ledger.store import Ledger
from copilot.service.incidents import IncidentService
from copilot.workspace.workspace import Workspace
from tools.sources.shared_reads import SharedReads

_FIX_POLL_SECONDS = 1


@dataclass(frozen=True)
class ServerContext:
    """The ledger, workspace and model that all of a server's tasks use."""

    ledger: Ledger
    workspace: Workspace
    model: str | None
    shared_reads: SharedReads = field(default_factory=SharedReads)

    def reload_workspace(self) -> Workspace:
        """Return the workspace with its settings read again, so that changes need no restart."""
        environment_ref = self.workspace.environment_ref
        if not environment_ref:
            return self.workspace
        return Workspace.from_environment(environment_ref, self.ledger)


@dataclass(frozen=True)
class TurnResult:
    """The state of a task and of its incident at the end of a turn."""

    state: TaskMetadata
    report: Report
    notice: str
    """Why the caller's answer had no effect, or an empty string."""
    has_restricted_content: bool
    """Whether the caller may no longer see the diagnosis. They keep the report that they have."""
    can_execute: bool
    """Whether this server runs a fix when an approver answers."""


class Turn:
    """The work on a task from one message to the next pause or to the task's end."""

    def __init__(
        self,
        context: ServerContext,
        investigation_slots: InvestigationSlots,
        caller: AuthenticatedUser,
        state: TaskMetadata,
        emit: EventHandler,
        asked_at: float,
    ) -> None:
        """Prepare a turn. `asked_at` is when its message arrived, on the monotonic clock."""
        self._asked_at = asked_at
        self._context = context
        self._investigation_slots = investigation_slots
        self._caller = caller
        self._initial_state = state
        self._service = IncidentService(context.ledger, context.model, emit=emit)

    async def run(self, question: str, answer: ApprovalResponse | None, notice: str) -> TurnResult:
        """Run the turn. If the answer is refused, the reason replaces `notice` in the result."""
        self._service.callers.act_for(self._caller.name)
        state = self._initial_state
        if answer and state.asked and state.incident:
            try:
                await self._apply_answer(state.incident, state.asked, answer)
            except RefusedError as refusal:
                notice = self._service.callers.hide_other_incidents(str(refusal))

        report = self._service.read_report(state.incident) if state.incident else None
        if report is None or _is_ready_to_continue(state, report):
            state, report = await self._investigate(question, report)
            self._service.callers.note_withheld_attempts(report, self._context.workspace)

        if state.has_concluded and state.owns_current_proposal(report):
            report = await self._wait_for_fix(report)
        return self._build_result(state, report, notice)

    def _build_result(self, state: TaskMetadata, report: Report, notice: str) -> TurnResult:
        settings = self._context.reload_workspace().settings
        visibility = self._load_visibility(report, settings)
        return TurnResult(
            state=state.with_pending_approval(report),
            report=_with_only_callers_answers(visibility.filter_report(report)),
            notice=notice,
            has_restricted_content=visibility.has_restricted_content(report),
            can_execute=settings.server.execute,
        )

    def _can_execute(self) -> bool:
        return self._context.reload_workspace().settings.server.execute

    def _load_visibility(self, report: Report, settings: Settings) -> Visibility:
        return Visibility(
            self._service.callers.list_decisions(report.incident),
            settings.restricted,
            has_recalled_others=self._service.callers.has_recalled_other_incidents(report),
        )

    async def _investigate(
        self, question: str, existing_report: Report | None
    ) -> tuple[TaskMetadata, Report]:
        """Diagnose the question or answer it as a follow-up. Return the new state and report."""
        state = self._initial_state
        if existing_report is None:
            existing_report = self._find_report_to_follow_up(question)
            if existing_report is not None:
                state = state.as_follow_up_of(existing_report)

        async with self._open_workspace(existing_report) as workspace:
            if existing_report is not None and state.is_follow_up:
                visible_report = self._require_visible(existing_report, workspace.settings)
                report = await self._service.ask_for_caller(
                    workspace, question, report=visible_report, hops=state.hops
                )
            else:
                report = await self._service.diagnose_for_caller(
                    workspace, question, resuming=existing_report, hops=state.hops
                )
        return state.with_diagnosis(report), report

    @asynccontextmanager
    async def _open_workspace(self, report: Report | None) -> AsyncIterator[Workspace]:
        """Wait for a slot, and yield a workspace that shares reads with the question's group."""
        workspace = self._context.reload_workspace()
        group = self._identify_group(workspace, report)
        # A model's work is not shared, so each of its questions needs a whole slot.
        slot_group = None if self._context.model else group
        async with self._investigation_slots.take(slot_group, self._asked_at):
            if group is not None:
                read_round = await self._context.shared_reads.join(group, self._asked_at)
                workspace = replace(workspace, read_round=read_round)
            yield workspace

    def _identify_group(self, workspace: Workspace, report: Report | None) -> Hashable | None:
        """Return the question's settings and rights, or None if it has no requests to share."""
        if not workspace.has_remote_sources:
            return None
        decisions = self._service.callers.list_decisions(report.incident) if report else {}
        granted = frozenset(request for request, is_granted in decisions.items() if is_granted)
        return workspace.settings.model_dump_json(), granted

    def _find_report_to_follow_up(self, question: str) -> Report | None:
        """Return the context's latest report, if it is complete and the question is about it."""
        earlier_incident = self._initial_state.earlier
        if not earlier_incident:
            return None
        report = self._service.read_report(earlier_incident)
        if report.requests:
            return None
        if not self._service.is_follow_up(self._service.load_evidence(report), question):
            return None
        return report

    def _require_visible(self, report: Report, settings: Settings) -> Report:
        """Return the caller's view of the report. Raise `RefusedError` if they may not read it."""
        visibility = self._load_visibility(report, settings)
        if visibility.has_restricted_content(report):
            raise RefusedError(
                "An operator has added information to this incident that you may not read. "
                "Ask in a new context."
            )
        return visibility.filter_report(report)

    async def _apply_answer(
        self, incident: str, request: ApprovalRequest, answer: ApprovalResponse
    ) -> None:
        """Approve or decline the request. Raise `RefusedError` if the answer is not acceptable."""
        refusal_reason = self._find_refusal_reason(incident, request, answer)
        if refusal_reason:
            self._service.callers.record_refusal(incident, refusal_reason)
            raise RefusedError(refusal_reason)

        if request.kind != "fix":
            access = AccessRequest(kind=request.kind, name=request.name)
            self._service.callers.decide_access(incident, access, is_granted=answer.approve)
        elif answer.approve:
            await self._service.approve(incident, answer.digest, answer.confirm)
        else:
            self._reject_fix(incident, answer)

    def _reject_fix(self, incident: str, answer: ApprovalResponse) -> None:
        # A reason is shown in later diagnoses and to the model, so only an approver may give one.
        reason = ""
        if self._caller.may_approve and answer.because:
            reason = answer.because
        self._service.record_rejection(incident, reason)

    def _find_refusal_reason(
        self, incident: str, request: ApprovalRequest, answer: ApprovalResponse
    ) -> str | None:
        if answer.digest != request.digest:
            return "The digest does not match the request."
        report = self._service.read_report(incident)
        if not request.is_same_request(self._initial_state.find_pending_approval(report)):
            return "The request has already been decided or replaced."
        if not answer.approve:
            return None
        if not self._caller.may_approve:
            return f"{self._caller.name} may ask questions, but may not approve."
        if request.kind == "fix" and not self._can_execute():
            return "This server only proposes fixes. It does not run them."
        return None

    async def _wait_for_fix(self, report: Report) -> Report:
        """Return the report when no fix is running, whether this server or a person started it."""
        while any(proposal.has_run for proposal in report.proposals):
            report = await self._service.watch_fix(report.incident)
            if all(proposal.state != "running" for proposal in report.proposals):
                break
            await asyncio.sleep(_FIX_POLL_SECONDS)
        return report


def _is_ready_to_continue(state: TaskMetadata, report: Report) -> bool:
    """Return True if the diagnosis is incomplete and no access request is still undecided."""
    return not state.has_concluded and not report.requests


def _with_only_callers_answers(report: Report) -> Report:
    """Return the report without the follow-ups that anyone except its caller asked."""
    answers = [answer for answer in report.answers if answer.caller == report.caller]
    return report.model_copy(update={"answers": answers})
