"""Builds everything that a caller is told about the result of a turn."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from a2a.helpers import new_data_part
from a2a.types import Artifact, Part, TaskState

from copilot.a2a.server import adk
from copilot.a2a.server.state import ApprovalRequest
from copilot.a2a.server.turn import TurnResult
from copilot.domain.report import Report
from copilot.peers.protocol import A2UI_MEDIA_TYPE
from copilot.surfaces import report_surface
from tools.records import Gap

# These are allow-lists, so a new field is not sent to callers until someone adds it here.
_SHARED_REPORT_FIELDS = (
    "schema_version",
    "incident",
    "created",
    "question",
    "estate",
    "analyst",
    "status",
    "summary",
    "cause",
    "kind",
    "error",
    "failed_runs",
    "expected_finish",
    "runner_up",
    "origin",
    "run",
    "job",
    "day",
    "since",
    "evidence",
    "impact",
    "blocked",
    "exposures",
    "checked",
    "gaps",
    "gap_details",
    "advice",
    "disagreement",
    "recovery",
)
_SHARED_ANSWER_FIELDS = {"question", "text", "analyst", "evidence"}
_SHARED_PROPOSAL_FIELDS = {
    "action",
    "arguments",
    "argv",
    "digest",
    "state",
    "target",
    "risk",
    "changes",
    "undo",
    "expires",
    "checks",
    "cautions",
    "advisory",
}


class ResponseBuilder:
    """Turns a `TurnResult` into a task's artifact and status, without the server's paths."""

    def __init__(self, private_paths: Iterable[Path]) -> None:
        self._private_path_pattern = _compile_path_pattern(private_paths)

    def redact_paths(self, value: Any) -> Any:
        """Return a JSON value with every private path replaced by an ellipsis.

        A command's `argv` is not changed, because an approver must see exactly what will run.
        """
        if isinstance(value, str):
            return self._private_path_pattern.sub("…", value)
        if isinstance(value, list):
            return [self.redact_paths(item) for item in value]
        if isinstance(value, dict):
            return {
                key: item if key == "argv" else self.redact_paths(item)
                for key, item in value.items()
            }
        return value

    def build_shareable_report(self, result: TurnResult) -> Report:
        """Return the report without private paths and without a model's views."""
        report = _with_peer_questions_as_gaps(result.report)
        fields = report.model_dump(mode="json", exclude={"views"})
        return Report.model_validate(self.redact_paths(fields))

    def build_report_data(self, result: TurnResult) -> dict[str, Any]:
        """Return the fields of the report that a caller may see, as JSON values."""
        return _select_shared_fields(self.build_shareable_report(result))

    def build_artifact(self, result: TurnResult) -> Artifact | None:
        """Return the report as an artifact, or None if the caller should not get it.

        There is no artifact while an access request is undecided, because a diagnosis from part of
        the evidence is misleading.
        """
        state = result.state
        if not state.has_concluded or result.has_restricted_content:
            return None
        report = self.build_shareable_report(result)
        text = report.summary
        if state.is_follow_up and report.answers:
            text = report.answers[-1].text or report.summary
        parts = [Part(text=text), new_data_part(_select_shared_fields(report), "application/json")]
        if state.surface:
            parts.append(_build_surface_part(report, extended=state.surface == "extended"))
        return Artifact(artifact_id="report", name="report", parts=parts)

    def build_status(self, result: TurnResult) -> tuple[TaskState, list[Part]]:
        """Return the task's state at the end of the turn, and the parts of its status message."""
        if result.state.asked:
            parts = self._build_pause_parts(result, result.state.asked)
            return TaskState.TASK_STATE_INPUT_REQUIRED, parts

        fix = result.report.current_proposal
        if fix is None or not result.state.owns_current_proposal(result.report):
            return TaskState.TASK_STATE_COMPLETED, []

        text = self._prefix_notice(result, f"The fix, {fix.action}, is {fix.state}.")
        if fix.state in ("failed", "unknown"):
            return TaskState.TASK_STATE_FAILED, [Part(text=text)]
        return TaskState.TASK_STATE_COMPLETED, [Part(text=text)]

    def _build_pause_parts(self, result: TurnResult, request: ApprovalRequest) -> list[Part]:
        incident = result.report.incident
        if request.kind == "fix":
            question = _format_fix_question(request, incident, can_execute=result.can_execute)
        else:
            question = _format_access_question(request, incident)
        text = self._prefix_notice(result, question)
        pause = request.model_dump(mode="json", exclude_none=True)
        parts = [Part(text=text), new_data_part(pause, "application/json")]
        if result.state.is_adk:
            parts.append(adk.build_input_request(text, pause))
        return parts

    def _prefix_notice(self, result: TurnResult, text: str) -> str:
        return f"{self.redact_paths(result.notice)} {text}".strip()


def _select_shared_fields(report: Report) -> dict[str, Any]:
    shared_fields: dict[str, Any] = dict.fromkeys(_SHARED_REPORT_FIELDS, True)
    shared_fields["answers"] = {"__all__": _SHARED_ANSWER_FIELDS}
    proposal_fields: dict[str, Any] = dict.fromkeys(_SHARED_PROPOSAL_FIELDS, True)
    proposal_fields["items"] = {"__all__": {*_SHARED_PROPOSAL_FIELDS, "position"}}
    shared_fields["proposals"] = {"__all__": proposal_fields}
    return report.model_dump(mode="json", include=shared_fields)


def _compile_path_pattern(paths: Iterable[Path]) -> re.Pattern[str]:
    """Return a pattern that matches any of the paths, except the root folder.

    For `/srv/app`, it matches in `/srv/app/logs`, but not in `/srv/app-2` or `/mnt/srv/app`.
    """
    path_texts = {str(path) for path in paths if path.name}
    longest_first = sorted(path_texts, key=len, reverse=True)
    alternatives = "|".join(re.escape(path) for path in longest_first)
    return re.compile(rf"(?<![\w/.])(?:{alternatives})(?![\w-])")


def _with_peer_questions_as_gaps(report: Report) -> Report:
    """Return the report with a gap for each peer's question, which only an operator can answer."""
    gaps = list(report.gaps)
    for question in report.peer_questions:
        text = f"{question.peer} asked a question, which waits for a person here."
        gaps.append(Gap(kind="note", subject=question.peer, text=text))
    return report.model_copy(update={"gaps": gaps})


def _build_surface_part(report: Report, *, extended: bool) -> Part:
    part = new_data_part(report_surface(report, extended=extended), A2UI_MEDIA_TYPE)
    part.metadata.update({"mimeType": A2UI_MEDIA_TYPE})
    return part


def _format_access_question(request: ApprovalRequest, incident: str) -> str:
    if request.kind == "source":
        question = f"May I read {request.name}, which is restricted?"
    else:
        question = f"May I ask {request.name}?"
    command = f"sre-copilot approve {incident} --digest {request.digest}"
    return f"{question} An approver can answer here, or a person can run: {command}"


def _format_fix_question(request: ApprovalRequest, incident: str, *, can_execute: bool) -> str:
    command = "\n".join(map(shlex.join, request.commands or [request.argv or ()]))
    description = f"{request.name} on {request.target} ({request.risk} risk) would run: {command}"
    if not can_execute:
        who_decides = "A person must"
    elif request.risk == "high":
        who_decides = 'An approver can answer here, with the target in "confirm", or a person can'
    else:
        who_decides = "An approver can answer here, or a person can"
    return f"{description}\n{who_decides} review it with: sre-copilot show {incident}"
