"""Controls every call from a model to a tool.

The guard applies the allow-list and the budget, refuses repeated calls, and marks untrusted
lines. The tool client masks and records each result.

ADK's own MCP toolset is not used. It cannot reach a server in this process, and it continues
silently when a server is down.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types
from mcp.types import Tool

from copilot.agent.budget import MAX_TOOL_CALLS, AgentBudget, TimeLimits
from copilot.agent.context import AgentContext
from copilot.agent.queries import RanQuery
from copilot.agent.roles import AgentRole
from copilot.agent.schemas import ANSWER_TOOL
from copilot.agent.tool_results import format_facts_that_fit
from copilot.evidence.client import AnyResult, ToolClient
from policies.injection import mark_untrusted_lines
from policies.masking.masker import mask
from tools.records import DeniedRequest, Gap, gap_texts

ToolReply = dict[str, Any]
ToolHandler = Callable[[dict[str, Any]], Awaitable[ToolReply]]

_MAX_RESULT_GAPS = 10
_MAX_REQUEST_CHARS = 500
_ESSENTIAL_TOOL_COUNT = 4
_OMITTED_SCHEMA_KEYS = ("title", "default", "minimum", "maximum")
# The brackets and keys around the declarations in a request.
_ENVELOPE_CHARS = 40


class AgentTool(BaseTool):
    """A tool that ADK declares to a model, and passes each call to a handler."""

    def __init__(
        self, name: str, description: str, parameters: dict[str, Any], handler: ToolHandler
    ) -> None:
        super().__init__(name=name, description=description)
        self.handler = handler
        self._declaration = types.FunctionDeclaration(
            name=name, description=description, parameters_json_schema=parameters
        )

    def measure_declaration(self) -> int:
        """Return the characters that the tool takes in a JSON list of declarations."""
        return len(json.dumps(self._declaration.model_dump(exclude_none=True))) + len(", ")

    def _get_declaration(self) -> types.FunctionDeclaration:
        return self._declaration

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> ToolReply:
        """Pass the model's call to the handler. An empty reply ends the agent's turn."""
        reply = await self.handler(args)
        if not reply:
            tool_context.actions.skip_summarization = True
        return reply or {"result": "done"}


@dataclass
class ToolGuard:
    """The tools of one agent, and the calls that it has made."""

    role: AgentRole
    tool_client: ToolClient
    context: AgentContext
    budget: AgentBudget
    time_limits: TimeLimits
    results_by_call: dict[str, ToolReply] = field(default_factory=dict)
    """The reply to each call. A key is the call as text: `read_log({"log": "a.log"})`."""
    queries: list[RanQuery] = field(default_factory=list)
    """Each SQL query that ran, with its cost and its result, as the model saw them."""
    gaps: list[Gap] = field(default_factory=list)
    """One gap for each external tool that did not fit in the prompt."""
    _offered_names: set[str] = field(default_factory=lambda: {ANSWER_TOOL})

    @property
    def must_answer(self) -> bool:
        """Whether the agent has no time or budget left for tools."""
        is_spent = self.budget.is_nearly_spent(self.role.name, self.role.max_calls)
        return is_spent or self.time_limits.is_over

    def offer_tools(self, answer_tool: AgentTool, own: Sequence[AgentTool]) -> list[AgentTool]:
        """Return the agent's own tools, and as many MCP tools as fit in its prompt."""
        offered = list(own)
        remaining_chars = self.role.max_chars - len(self.role.instruction) - _ENVELOPE_CHARS
        remaining_chars -= sum(tool.measure_declaration() for tool in [answer_tool, *own])
        for tool in self._list_tools_by_priority():
            parameters = _shrink_schema(tool.input_schema)
            handler = partial(self._call_mcp_tool, tool.name)
            candidate = AgentTool(tool.name, tool.description or "", parameters, handler)
            if candidate.measure_declaration() <= remaining_chars:
                offered.append(candidate)
                remaining_chars -= candidate.measure_declaration()
            elif tool in self.tool_client.external_tools:
                self.gaps.append(_build_omitted_tool_gap(tool.name))
        for guarded in offered:
            guarded.handler = partial(self._call_within_limits, guarded.name, guarded.handler)
            self._offered_names.add(guarded.name)
        return [*offered, answer_tool]

    def report_unknown_tool(self, call: types.FunctionCall) -> None:
        """Record a refusal if the call is to a tool that the agent was not offered.

        ADK tells the model that there is no such tool, but the operator should know too.
        """
        if call.name in self._offered_names:
            return
        request = mask(f"{call.name}({call.args})")[:_MAX_REQUEST_CHARS]
        self.tool_client.record_refusal(
            DeniedRequest(request=request, rule="unknown-tool", reason="There is no such tool.")
        )

    async def prepare_text(self, text: str) -> str:
        """Return masked text as a model may see it: filtered, and with untrusted lines marked."""
        return mark_untrusted_lines(await self.context.filter_for_model(text))

    async def _call_within_limits(
        self, tool: str, handler: ToolHandler, arguments: dict[str, Any]
    ) -> ToolReply:
        agent = self.role.name
        call = f"{tool}({json.dumps(arguments, sort_keys=True)})"
        if call in self.results_by_call:
            self.budget.repeats[agent] += 1
            return {"error": "You have already made this call. Use its result, and answer."}
        if self.budget.tool_calls[agent] >= MAX_TOOL_CALLS or self.time_limits.is_over:
            return {"error": "No time or tool calls are left. Answer now."}

        self.budget.tool_calls[agent] += 1
        # Recorded before the call, so that an identical parallel call counts as a repeat.
        self.results_by_call[call] = {}
        try:
            async with asyncio.timeout_at(self.time_limits.tools_end):
                reply = await handler(arguments)
        except TimeoutError:
            reply = {"error": "It did not finish in time."}
        self.results_by_call[call] = reply
        if self.must_answer:
            return reply | {"note": "Your budget is nearly spent. Answer now."}
        return dict(reply)

    async def _call_mcp_tool(self, tool: str, arguments: dict[str, Any]) -> ToolReply:
        # Others may share the call's result, so running out of time here must not cancel it.
        result = await asyncio.shield(self.tool_client.call(tool, arguments))
        reply = await self._build_reply(result)
        if tool == "query" and result.items:
            self.queries.append(RanQuery.from_result(result, reply["found"]))
        is_empty = not (result.items or result.denied)
        if is_empty and not self.context.has_source_for(tool):
            reply["found"] = "unknown: no source here holds this kind of evidence"
        return reply

    def _list_tools_by_priority(self) -> list[Tool]:
        available = {tool.name: tool for tool in self.tool_client.tools}
        built_in = [available[name] for name in self.role.tools if name in available]
        external = self.tool_client.external_tools if self.role.is_lead else []
        return [*built_in[:_ESSENTIAL_TOOL_COUNT], *external, *built_in[_ESSENTIAL_TOOL_COUNT:]]

    async def _build_reply(self, result: AnyResult) -> ToolReply:
        if result.denied:
            return {"denied": await self.context.filter_for_model(result.denied.reason)}
        lines = format_facts_that_fit(result.items)
        gaps = gap_texts(result.gaps[:_MAX_RESULT_GAPS])
        omitted_count = len(result.items) - len(lines)
        if omitted_count:
            gaps.append(f"{omitted_count} more did not fit. Ask for less.")

        reply: ToolReply = {"found": "unknown: it could not be read" if result.blind else "nothing"}
        if lines:
            reply["found"] = await self.prepare_text("\n".join(lines))
        if gaps:
            gap_text = await self.prepare_text("\n".join(gaps))
            reply["gaps"] = gap_text.split("\n")
        return reply


def _shrink_schema(input_schema: dict[str, Any]) -> dict[str, Any]:
    """Return a tool's input schema without the keys that a model does not need."""
    properties = {}
    for name, schema in input_schema.get("properties", {}).items():
        properties[name] = {
            key: value for key, value in schema.items() if key not in _OMITTED_SCHEMA_KEYS
        }
    shrunk = {"type": "object", "properties": properties}
    for key in ("required", "$defs"):
        if key in input_schema:
            shrunk[key] = input_schema[key]
    return shrunk


def _build_omitted_tool_gap(name: str) -> Gap:
    text = (
        f"The tool {name} is not offered: it does not fit in the prompt. "
        "List fewer tools under [[mcp_servers]]."
    )
    return Gap(kind="not_supported", subject=name, text=text)
