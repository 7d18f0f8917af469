"""The MCP tools, as ADK tools. ADK's own toolset cannot reach a server in this process."""

import json
from typing import Any

from google.adk.tools.base_tool import BaseTool
from google.adk.tools.tool_context import ToolContext
from google.genai import types
from mcp.types import Tool

from copilot.agent.budget import MAX_TOOL_CALLS, Budget
from copilot.toolbox import AnyResult, Toolbox
from tools.records import Fact, LogLine

_MAX_RESULT = 8000
_MAX_FACT = 3000


class McpTool(BaseTool):
    def __init__(self, tool: Tool, toolbox: Toolbox, budget: Budget, seen: dict[str, dict[str, Any]]) -> None:
        """`seen` gathers each call and its reply, for all the tools of one consultation."""
        super().__init__(name=tool.name, description=tool.description or "")
        self._schema, self._toolbox, self._budget, self._seen = tool.input_schema, toolbox, budget, seen

    def _get_declaration(self) -> types.FunctionDeclaration:
        properties = {
            name: {key: value for key, value in schema.items() if key != "title"}
            for name, schema in self._schema["properties"].items()
        }
        schema = {"type": "object", "properties": properties, "required": self._schema.get("required", [])}
        return types.FunctionDeclaration(name=self.name, description=self.description, parameters_json_schema=schema)

    async def run_async(self, *, args: dict[str, Any], tool_context: ToolContext) -> dict[str, Any]:
        call = f"{self.name}({json.dumps(args, sort_keys=True)})"
        if call in self._seen:
            self._budget.repeats += 1
            return {"error": "You have already made this call. Use its result, and answer."}
        if self._budget.tool_calls >= MAX_TOOL_CALLS:
            return {"error": "No tool calls are left. Answer now."}
        self._budget.tool_calls += 1
        self._seen[call] = {}
        self._seen[call] = reply = _compact(await self._toolbox.call(self.name, args))
        return reply | ({"note": "Your budget is nearly spent. Answer now."} if self._budget.is_nearly_spent else {})


def _line(fact: Fact) -> str:
    repeats = f"  (seen {fact.repeats} times)" if isinstance(fact, LogLine) and fact.repeats > 1 else ""
    return f"[{fact.where}] {fact.text[:_MAX_FACT]}{repeats}"


def _compact(result: AnyResult) -> dict[str, Any]:
    if result.denied:
        return {"denied": result.denied.reason}
    lines: list[str] = []
    gaps, room = list(result.gaps[:10]), _MAX_RESULT
    for line in map(_line, result.items):
        if (room := room - len(line)) < 0:
            gaps.append(f"{len(result.items) - len(lines)} more did not fit. Ask for less.")
            break
        lines.append(line)
    return {"found": "\n".join(lines) or "nothing"} | ({"gaps": gaps} if gaps else {})
