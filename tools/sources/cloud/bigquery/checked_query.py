"""Runs SQL that a model or a user wrote.

The SQL has already passed the policy. BigQuery's dry run is checked too, before anything is billed.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from tools.records import DeniedRequest, ExecutedQuery, Row, Table, format_size
from tools.sources.base import TOO_COSTLY, SourceError, SourceNote
from tools.sources.cloud.bigquery.api import BigQueryApi, QueryResult
from tools.sources.cloud.client import UNKNOWN_RESOURCE
from tools.sources.cloud.errors import InvalidRequestError
from tools.sources.cloud.services import BIGQUERY_QUERIES
from tools.sources.cloud.settings import MIN_BYTES_BILLED
from tools.sources.parsers import bigquery
from tools.sources.remote import fan_out

# An error with one of these reasons never quotes a value from a table.
_SAFE_ERROR_REASONS = {
    "bytesBilledLimitExceeded",
    "quotaExceeded",
    "resourcesExceeded",
    "billingNotEnabled",
    "timeout",
}
_MAX_QUOTED_SQL_LENGTH = 2000
_GIGABYTE = 10**9


class _Denial(NamedTuple):
    """Why a query may not run."""

    rule: str
    reason: str


def run_checked_query(
    api: BigQueryApi, sql: str, max_rows: int
) -> Iterator[ExecutedQuery | Row | SourceNote]:
    """Yield the query's cost and then its rows, or a denial if its dry run fails a check."""
    denial = find_denial(api, sql)
    if denial:
        yield denial
        return

    billing_project = api.choose_billing_project()
    dry_run = _dry_run(api, sql)
    try:
        result = api.run_query(
            sql,
            resource=UNKNOWN_RESOURCE,
            description="the query",
            billing_project=billing_project,
            location=dry_run.location,
            max_rows=max_rows,
        )
    except InvalidRequestError as error:
        if error.reasons & _SAFE_ERROR_REASONS:
            raise
        # BigQuery's message may quote a value, which would let the caller read rows.
        reasons = ", ".join(error.reasons) or "no reason"
        raise SourceError(
            f"The query failed while it ran ({reasons}).", subject="BigQuery"
        ) from error

    yield _describe_cost(sql, result, estimated_bytes=dry_run.total_bytes_processed or 0)
    for row in result.rows:
        values = {name: "NULL" if value is None else str(value) for name, value in row.items()}
        yield Row(where="bigquery", values=values)


def find_denial(api: BigQueryApi, sql: str) -> DeniedRequest | None:
    """Return the denial of a query whose dry run fails a check. Nothing is billed."""
    denial = _check_dry_run(api, sql, _dry_run(api, sql))
    if denial is None:
        return None
    quoted_sql = sql[:_MAX_QUOTED_SQL_LENGTH]
    return DeniedRequest(request=quoted_sql, rule=denial.rule, reason=denial.reason)


def estimate_billed_bytes(api: BigQueryApi, sql: str) -> int:
    """Return what the query would be billed for. Its dry run is kept for when it is run."""
    return max(int(_dry_run(api, sql).total_bytes_processed or 0), MIN_BYTES_BILLED)


def _dry_run(api: BigQueryApi, sql: str) -> Any:
    billing_project = api.choose_billing_project()
    return api.cloud.call(
        BIGQUERY_QUERIES,
        UNKNOWN_RESOURCE,
        description="the query",
        key=("dry run", sql),
        request=partial(api.request_dry_run, sql, billing_project, use_query_cache=False),
    )


def _check_dry_run(api: BigQueryApi, sql: str, dry_run: Any) -> _Denial | None:
    """Return the first reason why the query may not run, or None if it may."""
    if dry_run.statement_type != "SELECT":
        return _Denial(
            "not-a-read",
            f"BigQuery reads this as {dry_run.statement_type}, and only a SELECT may run.",
        )
    table_names = [
        f"{table.project}.{table.dataset_id}.{table.table_id}"
        for table in dry_run.referenced_tables
    ]
    denial = _check_tables(api, sql, table_names)
    if denial:
        return denial

    estimated_bytes = dry_run.total_bytes_processed or 0
    max_bytes = api.cloud.settings.max_bytes_billed
    if estimated_bytes > max_bytes:
        return _Denial(
            TOO_COSTLY,
            f"It would read {estimated_bytes / _GIGABYTE:,.2f} GB, "
            f"and the cap is {max_bytes / _GIGABYTE:,.2f} GB.",
        )
    return None


def _check_tables(api: BigQueryApi, sql: str, table_names: list[str]) -> _Denial | None:
    """Deny a query if a table cannot be described, is external, or has no partition filter."""
    from policies.sql.guard import check_partition_filters
    from tools.sources.cloud.bigquery.view_filters import find_full_scan_through_view

    def describe(name: str) -> list[object]:
        description = api.get_table(name)
        return list(bigquery.parse_table(description, name)) if description else []

    parts = fan_out(describe, table_names)
    notes = [part for part in parts if isinstance(part, SourceNote)]
    if notes:
        detail = getattr(notes[0], "text", "")
        return _Denial("unchecked-table", f"Its tables could not be checked. {detail}")

    tables = [part for part in parts if isinstance(part, Table)]
    external = [table.name for table in tables if table.form == "external"]
    if external:
        return _Denial(
            "unknown-cost",
            f"{external[0]} is external, so a dry run cannot say what the query would cost.",
        )

    columns = {table.name: table.partition_column for table in tables if table.partition_column}
    verdict = check_partition_filters(sql, columns)
    if verdict.denied:
        return _Denial(verdict.rule, verdict.reason)
    reason = find_full_scan_through_view(sql, columns, describe) if columns else None
    return _Denial("partition-filter", reason) if reason else None


def _describe_cost(sql: str, result: QueryResult, estimated_bytes: int) -> ExecutedQuery:
    processed = estimated_bytes if result.bytes_processed is None else result.bytes_processed
    cost = f"BigQuery processed {format_size(processed)}"
    if result.bytes_billed is not None:
        cost += f" and billed {format_size(result.bytes_billed)}"
    return ExecutedQuery(where="bigquery", sql=sql, bytes=processed, cost=f"{cost}.")
