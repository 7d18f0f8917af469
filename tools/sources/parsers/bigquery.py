"""BigQuery jobs, tables and partition rows."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tools.names import slug
from tools.records import Partition, Run, RunState, SchemaChange, Table
from tools.sources.parsers.statements import read_statement
from tools.sources.parsers.times import days_in, only_day, timestamp


def table_name(reference: Mapping[str, str]) -> str:
    return f"{reference['projectId']}.{reference['datasetId']}.{reference['tableId'].partition('$')[0]}"


def job(item: dict[str, Any], where: str) -> Iterator[Run | SchemaChange]:
    reference, configuration = item["jobReference"], item.get("configuration", {})
    statistics, status = item.get("statistics", {}), item.get("status", {})
    task: dict[str, Any] = next(
        (configuration[kind] for kind in ("query", "load", "copy", "extract") if kind in configuration), {}
    )
    statement = read_statement(task.get("query", ""), reference.get("projectId", ""))
    inputs = [*statement.inputs, *map(table_name, statistics.get("query", {}).get("referencedTables", []))]
    outputs = list(statement.outputs)
    # A plain SELECT lands in a hidden dataset whose name starts with an underscore.
    if (destination := task.get("destinationTable")) and not destination["datasetId"].startswith("_"):
        outputs.append(table_name(destination))
    labels, error = configuration.get("labels", {}), status.get("errorResult") or item.get("errorResult")
    state: RunState = "succeeded" if status.get("state", item.get("state")) == "DONE" else "running"
    if error:
        state = "cancelled" if error.get("reason") == "stopped" else "failed"
    ended = timestamp(statistics.get("endTime"))
    if state == "succeeded":
        for table, columns in statement.altered.items():
            yield SchemaChange(where=where, table=table, columns=columns, change=task["query"], time=ended)
    if statement.altered or configuration.get("dryRun"):
        return
    yield Run(
        where=where,
        id=reference["jobId"],
        system="bigquery",
        job=slug(labels.get("airflow-task") or (outputs[0].partition(".")[2] if outputs else "query")),
        pipeline=slug(labels.get("airflow-dag", "")) or None,
        state=state,
        started=timestamp(statistics.get("creationTime")),
        ended=ended,
        error=": ".join(filter(None, (error.get("reason"), error.get("message")))) if error else "",
        partition=only_day([task.get("query", ""), *task.get("sourceUris", []), str(destination)]),
        inputs=tuple(dict.fromkeys(name for name in inputs if name not in outputs)),
        outputs=tuple(dict.fromkeys(outputs)),
        code=task.get("query", ""),
    )


def table(item: dict[str, Any], where: str) -> Iterator[Table]:
    holds_rows = item.get("type", "TABLE") == "TABLE"
    yield Table(
        where=where,
        name=table_name(item["tableReference"]),
        system="bigquery",
        columns=dict(_columns(item.get("schema", {}).get("fields", []))),
        partitioned="timePartitioning" in item,
        rows=item.get("numRows") if holds_rows else None,
        modified=timestamp(item.get("lastModifiedTime")) if holds_rows else None,
    )


def _columns(fields: list[dict[str, Any]], prefix: str = "") -> Iterator[tuple[str, str]]:
    for field in fields:
        yield prefix + field["name"], field["type"]
        yield from _columns(field.get("fields", []), f"{prefix}{field['name']}.")


def partition(item: dict[str, Any], where: str) -> Iterator[Partition]:
    """Rows for unpartitioned tables, the streaming buffer and integer ranges say nothing about a day."""
    partition_id = str(item["partition_id"])
    if re.fullmatch(r"\d{8}(\d\d)?", partition_id) and days_in(partition_id[:8]):
        yield Partition(
            where=where,
            table=".".join(filter(None, (item.get("table_catalog"), item.get("table_schema"), item["table_name"]))),
            id=partition_id,
            rows=item["total_rows"] or 0,
            modified=timestamp(item.get("last_modified_time")),
        )
