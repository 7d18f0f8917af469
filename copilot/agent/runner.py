"""Holds what the agents of one question share, and counts, saves and replays their model calls."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from google.adk.models import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from copilot.agent.budget import AgentAbortedError, AgentBudget, TimeLimits, count_tokens
from copilot.agent.compaction import Compactor
from copilot.agent.context import AgentContext
from copilot.agent.roles import AgentRole
from copilot.agent.schemas import ANSWER_TOOL
from copilot.agent.streaming import AnswerStream
from copilot.agent.tool_guard import ToolGuard
from copilot.domain.events import EventHandler, ModelResultEvent, ReasoningEvent
from copilot.evidence.client import ToolClient
from policies.masking.masker import mask

# Asking again can help after these. After any other, such as SAFETY, it would not.
_REASONS_TO_ASK_AGAIN = (
    None,
    types.FinishReason.STOP,
    types.FinishReason.MAX_TOKENS,
    types.FinishReason.MALFORMED_FUNCTION_CALL,
    types.FinishReason.UNEXPECTED_TOOL_CALL,
)
_ONLY_ANSWER_TOOL = types.ToolConfig(
    function_calling_config=types.FunctionCallingConfig(
        mode=types.FunctionCallingConfigMode.ANY, allowed_function_names=[ANSWER_TOOL]
    )
)


@dataclass(frozen=True, kw_only=True)
class AgentRunner:
    """The model, the context and the limits that every agent uses."""

    model: BaseLlm
    context: AgentContext
    tool_client: ToolClient
    emit: EventHandler
    budget: AgentBudget
    time_limits: TimeLimits

    def create_guard(self, role: AgentRole) -> ToolGuard:
        """Return the guard for one agent's tools."""
        return ToolGuard(role, self.tool_client, self.context, self.budget, self.time_limits)


@dataclass
class ModelCalls:
    """ADK's callbacks around the model calls of one agent, which never overlap."""

    runner: AgentRunner
    guard: ToolGuard
    stream: AnswerStream
    on_start: Callable[[], None]
    text: str = ""
    """The text of the latest reply, without its reasoning."""
    _checkpoint_key: str = ""
    _started_at: float = 0
    _compactor: Compactor = field(default_factory=Compactor)

    def start(self, callback_context: object, llm_request: LlmRequest) -> LlmResponse | None:
        """Prepare a call. Return its saved response, if any, which makes ADK skip the call."""
        role = self.guard.role
        if self.guard.must_answer:
            llm_request.config.tool_config = _ONLY_ANSWER_TOOL
        call_number = self.runner.budget.spend_model_call(role.name, role.max_calls)
        self._checkpoint_key = f"{role.name}:{call_number}"
        self._started_at = time.monotonic()
        self._compactor.compact(llm_request.contents)
        self.stream.restart()
        self.on_start()

        saved = self.runner.context.checkpoints.get(self._checkpoint_key)
        if not saved:
            return None
        response = LlmResponse.model_validate_json(json.dumps(saved))
        return self._report(response, replayed=True)

    def finish(self, callback_context: object, llm_response: LlmResponse) -> LlmResponse | None:
        """Stream a part of a response, or save and report a whole one."""
        _replace_surrogates(llm_response)
        if llm_response.partial:
            self.stream.add(_join_text(llm_response, is_thought=False))
            return None
        if _list_parts(llm_response):
            saved = llm_response.model_dump(mode="json", include={"content", "usage_metadata"})
            self.runner.context.save_checkpoint(self._checkpoint_key, saved)
        return self._report(llm_response, replayed=False)

    def _report(self, response: LlmResponse, *, replayed: bool) -> LlmResponse:
        """Report a response, and return it in a form that can stay in the history."""
        self._record_usage(response, replayed=replayed)
        self.text = _join_text(response, is_thought=False)
        reasoning = _join_text(response, is_thought=True).strip()
        if reasoning:
            self.runner.emit(ReasoningEvent(text=mask(reasoning)))
        calls = [part.function_call for part in _list_parts(response) if part.function_call]
        for call in calls:
            self.guard.report_unknown_tool(call)
        if calls or self.text.strip():
            return response
        if response.error_code not in _REASONS_TO_ASK_AGAIN:
            reason = str(response.error_code).rpartition(".")[2]
            raise AgentAbortedError(f"its reply was empty ({reason})")
        return LlmResponse(content=types.ModelContent("(No usable reply.)"))

    def _record_usage(self, response: LlmResponse, *, replayed: bool) -> None:
        tokens = count_tokens(response.usage_metadata)
        self.runner.budget.input_tokens += tokens.input_tokens
        self.runner.budget.output_tokens += tokens.output_tokens
        self.runner.emit(
            ModelResultEvent(
                agent=self.guard.role.name,
                seconds=round(time.monotonic() - self._started_at, 3),
                input_tokens=tokens.input_tokens,
                output_tokens=tokens.output_tokens,
                replayed=replayed,
            )
        )


def _list_parts(response: LlmResponse) -> list[types.Part]:
    if response.content is None:
        return []
    return response.content.parts or []


def _replace_surrogates(response: LlmResponse) -> None:
    """Replace each half of a surrogate pair. JSON can spell one, but the ledger cannot store it."""
    for part in _list_parts(response):
        if part.text:
            part.text = part.text.encode(errors="replace").decode()
        if part.function_call and part.function_call.args:
            arguments = json.dumps(part.function_call.args, ensure_ascii=False)
            part.function_call.args = json.loads(arguments.encode(errors="replace"))


def _join_text(response: LlmResponse, *, is_thought: bool) -> str:
    parts = _list_parts(response)
    return "".join(part.text or "" for part in parts if bool(part.thought) == is_thought)
