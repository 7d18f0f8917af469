"""Reads the names, schemas and partitions of BigQuery tables."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from google.cloud.bigquery import ScalarQueryParameter

from tools.names import guess_day_column
from tools.records import (
    DeniedRequest,
    ExecutedQuery,
    Gap,
    LineageLink,
    Partition,
    Row,
    SqlDefinition,
    Table,
)
from tools.sources.base import SearchedLocation, Source, SourceAnswer, SourceError, SourceNote
from tools.sources.cloud.bigquery.api import BigQueryApi, TableName, split_table_name
from tools.sources.cloud.bigquery.checked_query import (
    estimate_billed_bytes,
    find_denial,
    run_checked_query,
)
from tools.sources.cloud.services import BIGQUERY_TABLES
from tools.sources.parsers import bigquery
from tools.sources.parsers.shards import WILDCARD, name_all_shards
from tools.sources.remote import fan_out, parse_items

_MAX_DATASETS = 48
_MAX_PARTITIONS = 2000
_MIN_SHARDS = 3
# The view fails on a dataset that has over 1,000 tables, unless it is filtered by table name.
_SHARD_HISTORY = timedelta(days=900)
_PARTITIONS_SQL = (
    "SELECT table_catalog, table_schema, table_name, partition_id, total_rows, last_modified_time"
    " FROM `{dataset}.INFORMATION_SCHEMA.PARTITIONS` WHERE {condition}"
    f" ORDER BY table_name DESC, partition_id DESC LIMIT {_MAX_PARTITIONS}"
)


class BigQueryTablesSource(Source):
    """BigQuery tables and views."""

    sql_dialect = "bigquery"

    def __init__(self, api: BigQueryApi) -> None:
        self._api = api
        self.byte_budget = api.cloud.settings.max_bytes_billed

    def tables(self) -> SourceAnswer[Table]:
        """Return the tables of the configured projects, without their details."""
        return fan_out(self._list_project_tables, self._api.cloud.settings.projects)

    def describe_table(self, table: str) -> list[Table | LineageLink | SqlDefinition | Gap]:
        """Return the table's details. For a view, also return its SQL and its upstream links."""
        described = self._find_newest_shard(table) if table.endswith(WILDCARD) else table
        description = self._api.get_table(described) if described else None
        if not description:
            return []
        parts = parse_items(bigquery.parse_table, [(description, f"bigquery:{described}")])
        # A shard is parsed both as itself and as a part of all the shards.
        return [
            part
            for part in parts
            if not isinstance(part, Partition) and _is_about(part, is_sharded=described != table)
        ]

    def _find_newest_shard(self, table: str) -> str | None:
        days = [part.id for part in self._list_shards(table) if isinstance(part, Partition)]
        return table.removesuffix(WILDCARD) + max(days) if days else None

    def table_versions(self, table: str) -> SourceAnswer[Table]:
        """Return the table's current description."""
        return [part for part in self.describe_table(table) if isinstance(part, Table | Gap)]

    def definitions(self, table: str) -> SourceAnswer[SqlDefinition]:
        """Return the SQL of a view."""
        parts = self.describe_table(table)
        return [part for part in parts if isinstance(part, SqlDefinition | Gap)]

    def day_column(self, table: Table) -> str | None:
        """Return the column that says which day a row belongs to."""
        if table.partitioned:
            return table.partition_column
        return guess_day_column(table.columns)

    def partitions(self, table: str) -> SourceAnswer[Partition]:
        """Return the newest partitions of a table that is partitioned by time, or its shards."""
        if table.endswith(WILDCARD):
            return self._list_shards(table)
        description = self._api.get_table(table)
        name = split_table_name(table)
        if not name or not description or "timePartitioning" not in description:
            return ()
        rows = self._query_partitions(
            name, description.get("location"), "table_name = @table_name", table_name=name.table
        )
        located = ((row, f"bigquery:{table}${row['partition_id']}") for row in rows)
        return parse_items(bigquery.parse_partition, located)

    def _list_shards(self, table: str) -> list[Partition | Gap]:
        name = split_table_name(table)
        if not name:
            return []
        prefix = name.table.removesuffix(WILDCARD)
        first_day = datetime.now(UTC) - _SHARD_HISTORY
        rows = self._query_partitions(
            name,
            self._api.get_table_location(table),
            "table_name BETWEEN @first AND @last",
            first=f"{prefix}{first_day:%Y%m%d}",
            last=f"{prefix}20991231",
        )
        located = (
            (row, f"bigquery:{name.project}.{name.dataset}.{row['table_name']}")
            for row in rows
            if name_all_shards(row["table_name"]) == name.table and not row["partition_id"]
        )
        return list(parse_items(bigquery.parse_partition, located))

    def _query_partitions(
        self, name: TableName, location: str | None, condition: str, **parameters: str
    ) -> list[dict[str, Any]]:
        dataset = f"{name.project}.{name.dataset}"
        return self._api.run_query(
            _PARTITIONS_SQL.format(dataset=dataset, condition=condition),
            parameters=[
                ScalarQueryParameter(key, "STRING", value) for key, value in parameters.items()
            ],
            resource=dataset,
            description=f"the partitions of {dataset}",
            billing_project=self._api.choose_billing_project(name.project),
            location=location,
            max_rows=_MAX_PARTITIONS,
        ).rows

    def query(self, sql: str, max_rows: int) -> SourceAnswer[ExecutedQuery | Row]:
        """Check the query with a dry run, and then run it."""
        return run_checked_query(self._api, sql, max_rows)

    def find_denial(self, sql: str) -> DeniedRequest | None:
        """Return why a dry run shows that the query may not run, if it does."""
        return find_denial(self._api, sql)

    def estimate_bytes(self, sql: str) -> int:
        """Return what a dry run says that the query would be billed for."""
        return estimate_billed_bytes(self._api, sql)

    def _list_project_tables(self, project: str) -> Iterator[Table | SourceNote]:
        locations_by_dataset = self._api.list_datasets(project)
        datasets = list(locations_by_dataset)
        if len(datasets) > _MAX_DATASETS:
            yield Gap(
                kind="truncated",
                subject=project,
                text=f"Tables were listed in only {_MAX_DATASETS} of the {len(datasets)} datasets "
                f"in {project}. For a table in another dataset, give its full name.",
            )
        yield from fan_out(partial(self._list_dataset_tables, project), datasets[:_MAX_DATASETS])
        if datasets:
            locations = sorted(set(locations_by_dataset.values()))
            yield SearchedLocation(f"BigQuery tables in {project} ({', '.join(locations)})")

    def is_listed(self, name: TableName) -> bool:
        """Return whether the table is in a listing that a diagnosis fetches anyway."""
        if name.project not in self._api.cloud.settings.projects:
            return False
        try:
            datasets = list(self._api.list_datasets(name.project))[:_MAX_DATASETS]
            if name.dataset not in datasets:
                return False
            return ".".join(name) in self._list_table_names(name.project, name.dataset)
        except SourceError:
            return False

    def _list_dataset_tables(self, project: str, dataset_id: str) -> Iterator[Table]:
        for name in _join_shards(self._list_table_names(project, dataset_id)):
            yield Table(where=f"bigquery:{name}", name=name, system="bigquery")

    def _list_table_names(self, project: str, dataset_id: str) -> list[str]:
        dataset = f"{project}.{dataset_id}"
        items = self._api.list_items(
            service=BIGQUERY_TABLES,
            resource=dataset,
            collection="tables",
            list_method=self._api.client.list_tables,
            max_pages=1,
            dataset=dataset,
        )
        return [bigquery.format_table_name(item["tableReference"]) for item in items]


def _is_about(part: object, *, is_sharded: bool) -> bool:
    """Return False for the description of one shard if all were asked for, and the reverse."""
    return not isinstance(part, Table) or part.name.endswith(WILDCARD) == is_sharded


def _join_shards(tables: list[str]) -> list[str]:
    """Return the names, with one name such as `events_*` in place of each series of shards."""
    shard_counts = Counter(map(name_all_shards, tables))
    names = []
    for table in tables:
        series = name_all_shards(table)
        names.append(series if shard_counts[series] >= _MIN_SHARDS else table)
    return list(dict.fromkeys(names))
