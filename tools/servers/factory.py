"""Builds the read-only MCP servers for a set of sources."""

from dataclasses import replace

from mcp.server import MCPServer

from tools.analysis.byte_budget import create_budgets
from tools.analysis.task_tables.linker import TaskLinker
from tools.servers import code, gate_checks, lineage, logs, runs, tables, tickets
from tools.sources.base import SourceSet


def build_servers(sources: SourceSet, *, allow_rows: bool = False) -> list[MCPServer]:
    """Return one server for each kind of evidence, and last the server of the gate's checks."""
    # Each diagnosis has servers of its own, so all of its queries share these budgets.
    budgets = create_budgets(sources.sources)
    linker = TaskLinker(sources)
    sources = replace(sources, sources=[*sources.sources, linker.lineage])
    servers = [
        logs.build_server(sources),
        runs.build_server(sources, linker),
        tables.build_server(sources, budgets, allow_rows=allow_rows),
        lineage.build_server(sources),
    ]
    if sources.has_server(code.NAME):
        servers.append(code.build_server(sources))
    if sources.has_server(tickets.NAME):
        servers.append(tickets.build_server(sources))
    servers.append(gate_checks.build_server(sources, budgets))
    return servers
