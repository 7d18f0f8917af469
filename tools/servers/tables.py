"""The tools that describe and query tables."""

import asyncio
from typing import Annotated, Literal

from mcp.server import MCPServer
from pydantic import Field

from tools.analysis.byte_budget import Budgets, ByteBudget
from tools.records import (
    ExecutedQuery,
    FileListing,
    Gap,
    GlossaryTerm,
    HealthMeasure,
    Partition,
    QuerySpend,
    Result,
    Row,
    SchemaChange,
    Table,
)
from tools.servers.registration import (
    About,
    Limit,
    ToolFunction,
    create_mcp_server,
    limit_items,
    replace_items,
)
from tools.servers.relevance import score_names
from tools.servers.schema_comparison import find_schema_changes
from tools.sources.base import Source, SourceAnswer, SourceSet

MAX_ROWS = 50
_MAX_VALUE_LENGTH = 300
_MAX_SCHEMA_CHANGES = 20


def build_server(sources: SourceSet, budgets: Budgets, *, allow_rows: bool) -> MCPServer:
    """Return the `tables` server. It has the tools that run SQL only if a source can run it."""

    async def list_tables(
        *, containing: str = "", about: About, limit: Limit = 50
    ) -> Result[Table]:
        """Table names. `containing` narrows them; those most like `about` come first."""
        result = await sources.ask(Source.tables)
        tables = {
            table.name: table for table in result.items if containing.lower() in table.name.lower()
        }
        names = sorted(tables)
        if len(names) > limit:
            scores = score_names(about.references.text, names)
            names.sort(key=lambda name: -scores[name])
        listing = limit_items(result, [tables[name] for name in names], limit, "tables")
        return replace_items(listing, [table.without_columns() for table in listing.items])

    async def describe_table(table: str) -> Result[Table]:
        """A table's columns, its row count and when it was last written."""
        result = await sources.ask(Source.table_versions, table)
        return replace_items(result, _select_current_version(result.items))

    async def partition_volumes(table: str, days: Limit = 14) -> Result[Partition]:
        """Rows in each of a table's latest partitions, oldest first."""
        result = await sources.ask(Source.partitions, table)
        latest_days = set(sorted({partition.day for partition in result.items})[-days:])
        partitions = [partition for partition in result.items if partition.day in latest_days]
        return replace_items(result, sorted(partitions, key=lambda partition: partition.id))

    async def schema_changes(table: str) -> Result[SchemaChange]:
        """Columns of a table that were added, dropped, renamed or retyped, and when."""
        reported, versions = await asyncio.gather(
            sources.ask(Source.schema_changes, table),
            sources.ask(Source.table_versions, table),
        )
        changes = [*reported.items, *find_schema_changes(versions.items)]
        return Result(
            items=changes[-_MAX_SCHEMA_CHANGES:],
            gaps=[*reported.gaps, *versions.gaps],
            blind=reported.blind or versions.blind,
            scope=reported.scope,
        )

    async def column_terms(table: str) -> Result[GlossaryTerm]:
        """What the business glossary says that a table's columns mean."""
        return await sources.ask(Source.terms, table)

    async def list_files(uri: Annotated[str, Field(pattern="^gs://")]) -> Result[FileListing]:
        """How many Cloud Storage files match a path, which may hold `*`, and when the last one
        landed."""
        return await sources.ask(Source.files, uri)

    return create_mcp_server(
        "tables",
        list_tables,
        describe_table,
        partition_volumes,
        schema_changes,
        column_terms,
        list_files,
        *_build_sql_tools(sources, budgets, allow_rows=allow_rows),
    )


def _select_current_version(versions: list[Table]) -> list[Table]:
    """Return the last full description, if there is one, with the latest write time of any."""
    full_versions = [version for version in versions if not version.read]
    if not full_versions:
        return []
    modified = max((version.modified for version in versions if version.modified), default=None)
    return [full_versions[-1].with_modified_time(modified)]


def _build_sql_tools(
    sources: SourceSet, budgets: Budgets, *, allow_rows: bool
) -> list[ToolFunction]:
    """Return the tools that run SQL. Queries go to the last source that can run them."""
    for source in reversed(sources.sources):
        if source.sql_dialect:
            query_tool = _build_query_tool(
                sources, budget=budgets[source], dialect=source.sql_dialect, allow_rows=allow_rows
            )
            return [_build_health_tool(sources, budgets), query_tool]
    return []


def _build_health_tool(sources: SourceSet, budgets: Budgets) -> ToolFunction:
    async def table_health(
        table: str,
        day: Annotated[str, Field(pattern=r"^(\d{4}-\d\d-\d\d)?$")] = "",
        key: tuple[str, ...] = (),
    ) -> Result[HealthMeasure | ExecutedQuery | QuerySpend]:
        """Freshness, rows, duplicate keys and null rates on a day (the newest by default), against
        the week before. The key ["*"] compares whole rows."""
        # Imported here because the SQL guard is slow to load.
        from tools.analysis.health import measure_table_health

        def measure(source: Source) -> SourceAnswer[HealthMeasure | ExecutedQuery | QuerySpend]:
            if source not in budgets:
                return
            has_queried = False
            for item in measure_table_health(budgets[source], table, day, key):
                has_queried = has_queried or isinstance(item, ExecutedQuery)
                yield item
            if has_queried:
                yield from _list_spend(budgets[source])

        result = await sources.query_all(measure)
        if result.items or result.gaps or result.denied:
            return result
        text = f"The warehouse has no table {table}. Give its full name."
        return replace_items(result, [], Gap(kind="not_found", subject=table, text=text))

    return table_health


def _build_query_tool(
    sources: SourceSet,
    *,
    budget: ByteBudget,
    dialect: Literal["bigquery", "duckdb"],
    allow_rows: bool,
) -> ToolFunction:
    async def query(sql: str) -> Result[ExecutedQuery | Row | QuerySpend]:
        """Run one guarded query. The description that callers see is set below."""
        # Imported here because the SQL guard is slow to load.
        from tools.analysis.guarded_query import run_guarded_query

        def run_on_engine(source: Source) -> SourceAnswer[ExecutedQuery | Row]:
            if source is not budget.source:
                return ()
            # One extra row shows whether any were left out.
            return run_guarded_query(budget, sql, MAX_ROWS + 1, allow_rows)

        result = await sources.query_all(run_on_engine)
        rows = [_hide_long_values(row) for row in result.select(Row)]
        gaps = []
        if len(rows) > MAX_ROWS:
            gaps.append(Gap(kind="truncated", text=f"Only the first {MAX_ROWS} rows are shown."))
        executed = result.select(ExecutedQuery)
        spend = _list_spend(budget) if executed else []
        return replace_items(result, [*executed, *rows[:MAX_ROWS], *spend], *gaps)

    query.__doc__ = _describe_query_tool(dialect, allow_rows=allow_rows)
    return query


def _list_spend(budget: ByteBudget) -> list[QuerySpend]:
    """Return the running total if there is a limit, so that a model knows what it has left."""
    return [] if budget.remaining is None else [budget.summarize()]


def _describe_query_tool(dialect: str, *, allow_rows: bool) -> str:
    sentences = [f"Runs one read-only {dialect} SELECT."]
    if not allow_rows:
        sentences.append(
            "It must return aggregates, not rows; "
            "unless it is one ungrouped count, add HAVING COUNT(*) >= 5."
        )
    if dialect == "bigquery":
        sentences.append("Filter each partitioned table on its partition column.")
    return " ".join(sentences)


def _hide_long_values(row: Row) -> Row:
    values = {
        name: value if len(value) <= _MAX_VALUE_LENGTH else "[too long to show]"
        for name, value in row.values.items()
    }
    return Row(where=row.where, values=values)
