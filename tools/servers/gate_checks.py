"""The tools that check a fix, before and after it is made. A model is not offered these."""

from datetime import date
from itertools import chain
from typing import Annotated

from mcp.server import MCPServer
from pydantic import Field

from tools.alert_references import parse_alert_references
from tools.analysis.byte_budget import Budgets, ByteBudget
from tools.records import (
    CodeEdit,
    Diff,
    DuplicateCount,
    ExecutedQuery,
    FactT,
    QuerySpend,
    Result,
    Run,
    Ticket,
)
from tools.records.data_tests import DataTest, FailingRowsFact, FailingRowsRequest
from tools.records.exposures import Exposure
from tools.records.measures import ContentsFact, ContentsRequest
from tools.records.scheduling import AnySchedulingFact
from tools.servers import code, tickets
from tools.servers.registration import ToolFunction, create_mcp_server
from tools.sources.base import Source, SourceAnswer, SourceSet

NAME = "checks"
CONTENTS = "contents"
"""What a source serves if it has recorded answers of `check_contents`."""
_DuplicatesFact = DuplicateCount | ExecutedQuery | QuerySpend


def build_server(sources: SourceSet, budgets: Budgets) -> MCPServer:
    """Return the `checks` server."""
    warehouses = list(budgets)

    async def run_status(resource: str) -> Result[Run]:
        """A batch or job as it is now, by its resource name."""
        references = parse_alert_references(resource).runs
        if not references:
            return Result()
        result = await sources.ask(Source.status, references[0])
        if result.blind:
            return result
        # "Not found" is an answer here, and not a gap.
        return Result(items=result.items)

    async def dag_run_status(server: str, dag: str, dag_run: str) -> Result[Run]:
        """An Airflow DAG run as it is now, and then its tasks."""
        return _require_airflow_answer(await sources.ask(Source.dag_run, server, dag, dag_run))

    async def dag_status(server: str, dag: str) -> Result[AnySchedulingFact | Run]:
        """An Airflow DAG as it is now, with its latest runs and the scheduler's health."""
        return _require_airflow_answer(await sources.ask(Source.dag, server, dag))

    async def preview_clear(
        server: str, dag: str, dag_run: str, task: str, only_failed: bool
    ) -> Result[Run]:
        """The tasks that would run if this task and its downstream tasks were cleared."""
        return await sources.ask(Source.clearing, server, dag, dag_run, task, only_failed)

    async def count_duplicates(
        table: str, day: date, is_budgeted: bool = True
    ) -> Result[_DuplicatesFact]:
        """How many of a day's rows repeat a key that was unique on an earlier day."""

        def count(source: Source) -> SourceAnswer[_DuplicatesFact]:
            if source not in budgets:
                return source.recorded_duplicates(table, day)
            # Imported here because the SQL guard is slow to load, and most diagnoses run no SQL.
            from tools.analysis.duplicates import find_duplicates

            budget = budgets[source] if is_budgeted else ByteBudget(source, None)
            return find_duplicates(budget, table, day)

        return await sources.query_all(count)

    async def filed_tickets(
        tracker: str, label: Annotated[str, Field(pattern=r"^[a-z0-9-]+$")]
    ) -> Result[Ticket]:
        """The tickets that were filed under an incident's label, in jira or github."""
        return await sources.ask(Source.filed, tracker, label)

    async def draft_patch(edits: list[CodeEdit]) -> Result[Diff]:
        """The edits as a diff that applies to the last commit, parses and holds no secret."""
        return await sources.ask(Source.draft_patch, edits)

    async def draft_revert(commit: str, path: str) -> Result[Diff]:
        """The diff that undoes a commit's change to one file."""
        return await sources.ask(Source.draft_revert, commit, path)

    async def check_contents(request: ContentsRequest) -> Result[ContentsFact]:
        """Compares what tables hold with their history, and traces a fault to its first table."""
        if not warehouses:
            return await sources.ask(Source.recorded_contents, request)
        # Imported here because the SQL guard is slow to load, and most diagnoses run no SQL.
        from tools.analysis.contents.trace import trace_contents

        return Result(items=await trace_contents(sources, budgets[warehouses[-1]], request))

    async def count_failing_rows(request: FailingRowsRequest) -> Result[FailingRowsFact]:
        """Counts the rows that fail some tests, and finds the table in which they first appear."""
        if not warehouses:
            return await sources.ask(Source.recorded_failing_rows, request)
        from tools.analysis.failed_tests.trace import trace_failing_rows

        return await trace_failing_rows(sources, budgets[warehouses[-1]], request)

    async def failed_rules(tables: list[str]) -> Result[DataTest]:
        """The Dataplex quality rules that the tables failed in their latest scans."""
        return await sources.query_all(
            lambda source: chain.from_iterable(map(source.failed_rules, tables))
        )

    async def list_exposures(tables: list[str]) -> Result[Exposure]:
        """The dbt exposures that read any of the tables."""
        return await sources.query_all(
            lambda source: chain.from_iterable(map(source.exposures, tables))
        )

    tools: list[ToolFunction] = [
        run_status,
        dag_run_status,
        dag_status,
        preview_clear,
        count_duplicates,
    ]
    if sources.has_server(CONTENTS) or warehouses:
        tools += [check_contents, count_failing_rows]
    if sources.has_server("scans"):
        tools.append(failed_rules)
    if sources.has_server("exposures"):
        tools.append(list_exposures)
    if sources.has_server(tickets.NAME):
        tools.append(filed_tickets)
    if sources.has_server(code.NAME):
        tools += [draft_patch, draft_revert]
    return create_mcp_server(NAME, *tools)


def _require_airflow_answer(result: Result[FactT]) -> Result[FactT]:
    """Return a failure if no source answered, which must not be read as "it is not there"."""
    if result.items or result.gaps:
        return result
    return Result.from_failure("not_checked", "No Airflow server is chosen.", "Airflow")
