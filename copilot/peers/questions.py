"""Sends the operator's answer to a question that a peer has asked."""

from copilot.domain.errors import CopilotError, RefusedError, UsageError
from copilot.domain.events import EventHandler
from copilot.domain.report import Report, Usage
from copilot.evidence.client import ToolClient
from copilot.ledger.contributions import Contribution
from copilot.ledger.store import Ledger
from copilot.peers.delegate import register_peer_tools
from copilot.peers.merge import collect_peer_update, merge_peer_answer
from copilot.workspace.workspace import Workspace
from policies.masking.masker import mask
from tools.records import PeerAnswer, PeerQuestion, gap_texts

_MAX_ANSWER_LENGTH = 2000
# Approving one of these only lets the peer read. Any other answer could start a fix.
_ACCESS_REQUEST_KINDS = ("source", "peer")


async def answer_peer_question(
    incident: str,
    question_id: str,
    answer: bool | str,
    workspace: Workspace,
    ledger: Ledger,
    emit: EventHandler,
) -> None:
    """Send an answer to a peer, and add the peer's reply to the incident.

    Pass True or False to approve or decline, or text for an open question. If the peer cannot be
    reached, the question stays open.
    """
    question = _find_open_question(ledger.read_report(incident), question_id)
    text = _validate_text(question, answer) if isinstance(answer, str) else ""
    approve = answer is not False
    could_start_fix = approve and question.kind not in _ACCESS_REQUEST_KINDS
    if could_start_fix and workspace.advisory_reason:
        raise RefusedError(
            f"That answer could start a fix at {question.peer}. {workspace.advisory_reason}"
        )
    if ledger.checkpoints.list_pending_runs(incident):
        raise UsageError(
            f"A model has not finished with this incident. First run: sre-copilot resume {incident}"
        )

    tool_client = ToolClient(emit, None)
    await register_peer_tools(tool_client, workspace.settings.peers)
    # The audit entry comes first, because the peer may act on an answer whose reply is lost.
    decision = "approved" if approve else "declined"
    ledger.audit(incident, "told a peer", f"{question.id}: {text or decision}")
    replies = await tool_client.fetch(
        PeerAnswer, "answer_peer", question=question.model_dump(), approve=approve, words=text
    )
    if not replies:
        raise CopilotError(" ".join(gap_texts([*tool_client.list_gaps(), *workspace.gaps])))
    report = ledger.read_report(incident)
    ledger.record_contribution(_build_contribution(report, replies, tool_client))


def _find_open_question(report: Report, question_id: str) -> PeerQuestion:
    open_questions = {question.id: question for question in report.peer_questions}
    if question_id not in open_questions:
        open_ids = ", ".join(open_questions) or "none"
        raise UsageError(
            f"{report.incident} has no open question {question_id}. It has: {open_ids}."
        )
    return open_questions[question_id]


def _validate_text(question: PeerQuestion, answer: str) -> str:
    """Return a text answer, masked. Raise `UsageError` if the question cannot take it."""
    if question.digest:
        raise UsageError(
            f"{question.peer} asks for approval, so a text answer is not accepted. "
            "Approve or decline it."
        )
    text = mask(answer.strip())
    if not text or len(text) > _MAX_ANSWER_LENGTH:
        raise UsageError(f"An answer must have between 1 and {_MAX_ANSWER_LENGTH:,} characters.")
    return text


def _build_contribution(
    report: Report, replies: list[PeerAnswer], tool_client: ToolClient
) -> Contribution:
    distinct_warnings = dict.fromkeys(tool_client.warnings)
    return Contribution(
        finding=merge_peer_answer(report, replies[0]).with_gaps(*tool_client.list_gaps()),
        based_on=report,
        additions=[collect_peer_update(replies), *distinct_warnings, Usage(tool_calls=1)],
        calls=[call.model_dump(mode="json") for call in tool_client.calls],
    )
