"""The tools that trace the lineage of tables and columns."""

import asyncio
from typing import Annotated

from mcp.server import MCPServer
from pydantic import Field

from tools.records import ColumnDerivation, Direction, Gap, LineageLink, Result, distinct_gaps
from tools.servers.registration import create_mcp_server
from tools.sources.base import Source, SourceSet

MAX_LINKS = 500


def build_server(sources: SourceSet) -> MCPServer:
    """Return the `lineage` server."""

    async def trace_lineage(
        table: str, direction: Direction, hops: Annotated[int, Field(ge=1, le=50)] = 20
    ) -> Result[LineageLink]:
        """The links that feed a table (upstream) or depend on it (downstream), nearest first."""
        return await _trace_table(sources, table=table, direction=direction, hops=hops)

    async def column_lineage(table: str, column: str) -> Result[ColumnDerivation]:
        """The expression and upstream columns that a column comes from, by its SQL, nearest
        first."""
        # Imported here because the SQL parser is slow to load.
        from tools.analysis.column_lineage import trace_column

        return await trace_column(sources, table, column)

    return create_mcp_server("lineage", trace_lineage, column_lineage)


async def _trace_table(
    sources: SourceSet, *, table: str, direction: Direction, hops: int
) -> Result[LineageLink]:
    """Follow the links breadth first. The tables of each hop are asked about concurrently."""

    async def fetch_links(name: str) -> Result[LineageLink]:
        return await sources.ask(Source.links, name, direction)

    links: dict[tuple[str, str], LineageLink] = {}
    gaps: list[Gap] = []
    searched_places: set[str] = set()
    frontier = [table]
    visited = {table}
    for _ in range(hops):
        new_links: dict[tuple[str, str], LineageLink] = {}
        for result in await asyncio.gather(*map(fetch_links, frontier)):
            gaps += result.gaps
            searched_places.update(result.scope)
            new_links |= {(link.source, link.target): link for link in result.items}
        links |= dict(sorted(new_links.items()))
        if len(links) > MAX_LINKS:
            text = f"Lineage {direction} of {table} was cut at {MAX_LINKS} links."
            gaps.append(Gap(kind="truncated", subject=table, text=text))
            break
        reached = {source if direction == "upstream" else target for source, target in new_links}
        frontier = sorted(reached - visited)
        visited.update(frontier)
    return Result(
        items=list(links.values())[:MAX_LINKS],
        gaps=distinct_gaps(gaps),
        blind=any(gap.could_hide_problem for gap in gaps),
        scope=sorted(searched_places),
    )
