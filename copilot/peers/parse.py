"""Reads a peer's reply as evidence.

From another copilot's report it takes only the diagnosis, and never the fixes or the advice.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from a2a.helpers import get_data_parts, get_text_parts
from a2a.types import Message, Part, Task, TaskState
from pydantic import Field, ValidationError

from copilot.domain.report import Diagnosis
from copilot.peers.errors import MalformedReplyError, PeerError
from copilot.peers.protocol import A2UI_MEDIA_TYPE, format_task_state
from copilot.peers.sanitize import sanitize_text, sanitize_views
from copilot.surfaces import limits
from tools.causes import Cause, ChangeKind
from tools.records import Gap, PeerAnswer, PeerQuestion, Record, Result

_A2UI_MEDIA_TYPES = (A2UI_MEDIA_TYPE, "application/json+a2ui")
# The id of a task or a context, or a digest. For example: 3f9a-77c1
_ID_PATTERN = r"^[\w.:/=+-]{0,200}$"
# A table's name, with two to four parts. For example: acme-prod.bronze.orders
_TABLE_NAME = re.compile(r"[\w:-]{1,100}(?:\.[\w-]{1,200}){1,3}")
_ANSWERED_STATES = (TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_INPUT_REQUIRED)
_MAX_ANSWER_LENGTH = 1500
_MAX_LINE_LENGTH = 500
_MAX_DETAILS = 4
_QUESTION_HASH_LENGTH = 6


class _ApprovalRequest(Record):
    """What another copilot sends when it pauses a task to ask for approval."""

    kind: Literal["source", "peer", "fix"]
    digest: str = Field(pattern=_ID_PATTERN, min_length=1)
    name: str = ""
    target: str = "its own environment"
    risk: str = "unknown"


@dataclass(frozen=True)
class _Statement:
    """What a peer says about a table, with its text sanitized."""

    summary: str
    details: tuple[str, ...] = ()
    cause: Cause | None = None
    asset: str | None = None
    change: ChangeKind | None = None


ModelT = TypeVar("ModelT", _ApprovalRequest, Diagnosis)


def parse_peer_reply(
    reply: Task | Message, peer: str, table: str, *, was_declined: bool = False
) -> Result[PeerAnswer]:
    """Return the peer's answer about a table. Raise `PeerError` if the reply contains none.

    After the operator has declined the peer's question, a cancelled or empty task is expected.
    """
    try:
        return _parse_reply(reply, peer=peer, table=table, was_declined=was_declined)
    except (ValueError, RecursionError) as error:
        raise MalformedReplyError from error


def _parse_reply(
    reply: Task | Message, *, peer: str, table: str, was_declined: bool
) -> Result[PeerAnswer]:
    question = None
    status_parts: list[Part] = []
    if isinstance(reply, Message):
        content_parts = list(reply.parts)
    else:
        if not was_declined:
            _raise_if_unanswered(reply)
        content_parts = _list_artifact_parts(reply)
        status_parts = list(reply.status.message.parts)
        if reply.status.state == TaskState.TASK_STATE_INPUT_REQUIRED:
            question = _parse_question(reply, peer, table)

    views, gaps = _parse_views([*content_parts, *status_parts], peer)
    # The status text of a paused task is its question, which must not also count as its answer.
    status_text = "" if question else _extract_text(status_parts)
    statement = _parse_statement(content_parts, status_text)
    answer = PeerAnswer(
        where=f"peer:{peer}",
        peer=peer,
        table=table,
        summary=statement.summary,
        details=statement.details,
        cause=statement.cause,
        asset=statement.asset,
        change=statement.change,
        question=question,
        views=views,
    )
    if not (answer.text or views or gaps or was_declined):
        raise PeerError("answered with nothing that could be read")
    return Result(items=[answer], gaps=gaps)


def _raise_if_unanswered(task: Task) -> None:
    if task.status.state in _ANSWERED_STATES:
        return
    state = format_task_state(task.status.state)
    reason = _extract_text(task.status.message.parts) or "it gave no reason"
    raise PeerError(f"left its task as {state}: {reason}")


def _list_artifact_parts(task: Task) -> list[Part]:
    """Return the parts of every artifact. The latest comes first, as it replaces the others."""
    parts: list[Part] = []
    for artifact in reversed(task.artifacts):
        parts.extend(artifact.parts)
    return parts


def _extract_text(parts: Sequence[Part]) -> str:
    return sanitize_text("\n".join(get_text_parts(parts)), _MAX_ANSWER_LENGTH)


def _find_data(model: type[ModelT], parts: Sequence[Part]) -> ModelT | None:
    """Return the first data part that is valid for the model."""
    for data in get_data_parts(parts):
        try:
            return model.model_validate(data)
        except ValidationError:
            continue
    return None


def _parse_statement(parts: Sequence[Part], status_text: str) -> _Statement:
    """Return the diagnosis in the parts if the peer is a copilot, or else their plain text."""
    report = _find_data(Diagnosis, parts)
    if report is None:
        return _Statement(summary=_extract_text(parts) or status_text)

    summary = sanitize_text(report.summary, _MAX_LINE_LENGTH)
    details = _list_details(report, status_text)
    if report.status != "diagnosed":
        return _Statement(summary, details)
    origin = report.origin
    if origin and origin.asset and _TABLE_NAME.fullmatch(origin.asset):
        return _Statement(
            summary, details, cause=report.cause, asset=origin.asset, change=origin.change
        )
    return _Statement(summary, details, cause=report.cause)


def _list_details(report: Diagnosis, status_text: str) -> tuple[str, ...]:
    details = [f"{item.claim}: {item.quote}" for item in report.evidence[:_MAX_DETAILS]]
    if status_text:
        details.append(status_text)
    return tuple(
        sanitize_text(detail, _MAX_LINE_LENGTH) for detail in details if detail != report.summary
    )


def _parse_question(task: Task, peer: str, table: str) -> PeerQuestion:
    if not re.fullmatch(_ID_PATTERN, task.id) or not re.fullmatch(_ID_PATTERN, task.context_id):
        raise PeerError("paused a task whose id cannot be used")
    parts = task.status.message.parts
    approval = _find_data(_ApprovalRequest, parts)
    text = _build_question_text(parts, approval)
    digest = approval.digest if approval else None
    # An answer names this id, so it cannot be mistaken for the answer to the task's next question.
    question_hash = hashlib.sha256(json.dumps([task.id, text, digest]).encode()).hexdigest()
    return PeerQuestion(
        id=f"{peer}-{question_hash[:_QUESTION_HASH_LENGTH]}",
        peer=peer,
        table=table,
        text=text,
        kind=approval.kind if approval else None,
        digest=digest,
        task=task.id,
        context=task.context_id,
    )


def _build_question_text(parts: Sequence[Part], approval: _ApprovalRequest | None) -> str:
    if approval and approval.kind == "fix":
        # The peer's own text contains the command, so sanitizing would leave little of it.
        text = f"May I run the fix {approval.name} on {approval.target}, at {approval.risk} risk?"
        return sanitize_text(text, _MAX_LINE_LENGTH)
    return _extract_text(parts) or "It is waiting for an answer, but sent no question."


def _parse_views(parts: Sequence[Part], peer: str) -> tuple[list[dict[str, Any]], list[Gap]]:
    """Return the sanitized A2UI messages in the parts, or a gap if they cannot be shown."""
    messages = _list_a2ui_messages(parts)
    if not messages:
        return [], []
    if limits.measure_json_bytes(messages) > limits.MAX_BYTES:
        text = f"The view from {peer} is not shown: it has more than {limits.MAX_BYTES:,} bytes."
        return [], [Gap(kind="not_supported", subject=peer, text=text)]
    views = sanitize_views(messages)
    if views is None:
        text = f"The view from {peer} is not shown: it contains a command."
        return [], [Gap(kind="restricted", subject=peer, text=text)]
    return views, []


def _list_a2ui_messages(parts: Sequence[Part]) -> list[dict[str, Any]]:
    a2ui_parts = [part for part in parts if _is_a2ui(part)]
    messages: list[Any] = []
    for data in get_data_parts(a2ui_parts):
        if isinstance(data, list):
            messages.extend(data)
        else:
            messages.append(data)
    return [message for message in messages if isinstance(message, dict)]


def _is_a2ui(part: Part) -> bool:
    if part.media_type in _A2UI_MEDIA_TYPES:
        return True
    return dict(part.metadata).get("mimeType") in _A2UI_MEDIA_TYPES
