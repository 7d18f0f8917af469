"""Parses Data Lineage links and OpenLineage run events."""

import re
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from itertools import product
from typing import Any

from tools.names import slugify
from tools.records import LineageLink, Run, RunState, SqlDefinition, Table
from tools.sources.parsers.dataproc import BATCH_NAME
from tools.sources.parsers.fields import get_first_filled, get_object
from tools.sources.parsers.statements import is_append_only
from tools.sources.parsers.times import find_date_parameter, parse_timestamp

_FINAL_STATES: dict[str, RunState] = {
    "COMPLETE": "succeeded",
    "FAIL": "failed",
    "ABORT": "cancelled",
}
_SQL_KEYWORD = re.compile(r"\b(?:select|from|insert|merge|update)\s", re.IGNORECASE)
_REPLACES_TABLE = re.compile(r"\bcreate\s+or\s+replace\s+(?:table|view)\b", re.IGNORECASE)
_FILE_NAMESPACES = ("gs:", "s3:", "hdfs:", "abfss:", "file")


def parse_link(item: dict[str, Any], where: str) -> Iterator[LineageLink]:
    """Yield a link from the Data Lineage API."""
    yield LineageLink(
        where=where,
        source=_parse_asset_name(item["source"]["fullyQualifiedName"]),
        target=_parse_asset_name(item["target"]["fullyQualifiedName"]),
    )


def infer_links(run: Run) -> Iterator[LineageLink]:
    """Yield a link from each of the run's inputs to each of its outputs."""
    if run.spec.get("dbt_use") and len(run.outputs) > 1:
        # Each of the task's models reads only some of its inputs, and dbt's manifest says which.
        return
    for source, target in product(run.inputs, run.outputs):
        if source != target:
            yield LineageLink(where=run.where, source=source, target=target)


def extract_definitions(run: Run) -> Iterator[SqlDefinition]:
    """Yield the run's SQL as a definition of each table that it writes."""
    # A dbt test only checks the table that is listed as its output.
    if run.spec.get("unique_id", "").startswith(("test.", "unit_test.")):
        return
    # A run's code can also be a file name or a commit.
    if run.system not in ("bigquery", "dbt", "openlineage") or not _SQL_KEYWORD.search(run.code):
        return
    for table in run.outputs:
        yield SqlDefinition(
            where=run.where,
            table=table,
            sql=run.code,
            dialect="bigquery" if run.system == "bigquery" else None,
            job=run.job,
            time=run.ended or run.started,
            failed=run.broke,
            reads=run.inputs,
        )


def _parse_asset_name(qualified_name: str) -> str:
    """Return the table name or `gs://` URI in a name such as `bigquery:shop.sales.orders`."""
    system, _, name = qualified_name.partition(":")
    if system == "bigquery":
        return name.removeprefix("sharded:").replace("`", "")
    if system != "gcs":
        return qualified_name
    if name.startswith("`"):
        bucket, _, path = name.removeprefix("`").partition("`")
    else:
        bucket, _, path = name.partition(".")
    return f"gs://{bucket}/{path.removeprefix('.').strip('`')}"


def parse_run_event(item: dict[str, Any], where: str) -> Iterator[Run | Table]:
    """Yield what one event says about its run, and the tables' schemas if the run is complete.

    An event holds only part of what is known about a run. The reader merges the parts by id.
    """
    event_type = str(item.get("eventType", "OTHER")).upper()
    time = parse_timestamp(item["eventTime"])
    run_facets = get_object(item["run"], "facets")
    job_facets = get_object(item["job"], "facets")
    inputs = item.get("inputs") or []
    outputs = item.get("outputs") or []
    settings = _read_settings(run_facets)
    sql = job_facets.get("sql", {}).get("query") or ""
    pipeline, job = _read_pipeline_and_job(item, run_facets)
    yield Run(
        where=where,
        id=item["run"]["runId"],
        system="openlineage",
        job=slugify(job),
        pipeline=slugify(pipeline) or None,
        parent_run=get_object(get_object(run_facets, "parent"), "run").get("runId"),
        host_run=_find_host_run(run_facets, settings),
        state=_FINAL_STATES.get(event_type, "running"),
        started=time if event_type == "START" else None,
        ended=time if event_type in _FINAL_STATES else None,
        error=_read_error(run_facets),
        partition=_find_day(settings, run_facets),
        inputs=tuple(map(_format_dataset_name, inputs)),
        outputs=tuple(map(_format_dataset_name, outputs)),
        writing="append" if is_append_only(sql) else None,
        rebuilds_table=_rebuilds_table(sql, outputs, settings),
        code=sql or job_facets.get("sourceCodeLocation", {}).get("version", ""),
        settings=settings,
    )
    if event_type == "COMPLETE":
        yield from _parse_schemas(inputs, where, read=time)
        yield from _parse_schemas(outputs, where, modified=time)


def _read_error(run_facets: Mapping[str, Any]) -> str:
    """Return the error's message, and the exceptions in its stack trace that add to it."""
    facet = get_first_filled(run_facets, "errorMessage", "spark.exception") or {}
    message = facet.get("message") or ""
    trace = facet.get("stackTrace")
    if not isinstance(trace, str):
        return message
    unindented = [line for line in trace.splitlines() if line[:1].strip()]
    exceptions = [
        line for line in unindented if line not in message and not line.startswith("Traceback")
    ]
    return "\n".join([message, *exceptions]).strip()


def _find_host_run(run_facets: Mapping[str, Any], settings: Mapping[str, str]) -> str | None:
    """Return the id of the Dataproc batch or job that sent the event."""
    facet = get_first_filled(run_facets, "gcp_dataproc", "gcp_dataproc_spark") or {}
    host_run: str | None = get_first_filled(facet, "batchId", "jobId")
    if host_run:
        return host_run
    batch = BATCH_NAME.fullmatch(settings.get("spark.app.name", ""))
    return batch["id"] if batch else None


def _rebuilds_table(sql: str, outputs: list[dict[str, Any]], settings: Mapping[str, str]) -> bool:
    """Return whether the run replaces the whole of its outputs."""
    if _REPLACES_TABLE.search(sql):
        return True
    # Spark also reports an overwrite when it replaces only some partitions.
    overwrite_mode = settings.get("spark.sql.sources.partitionOverwriteMode", "")
    if find_date_parameter(settings) or overwrite_mode.lower() == "dynamic":
        return False
    if "partition" in sql.lower():
        return False
    facets = [
        get_object(get_object(output, "facets"), "lifecycleStateChange") for output in outputs
    ]
    return {facet.get("lifecycleStateChange") for facet in facets} == {"OVERWRITE"}


def _read_settings(run_facets: Mapping[str, Any]) -> dict[str, str]:
    """Return the run's Spark properties and execution parameters."""
    settings = {**run_facets.get("spark_properties", {}).get("properties", {})}
    for parameter in run_facets.get("executionParameters", {}).get("parameters", []):
        settings[parameter["key"]] = parameter.get("value", "")
    return {name: str(value) for name, value in settings.items()}


def _read_pipeline_and_job(
    event: Mapping[str, Any], run_facets: Mapping[str, Any]
) -> tuple[str, str]:
    job = event["job"]["name"]
    parent = run_facets.get("parent", {}).get("job", {}).get("name", "")
    if "airflow" not in event.get("producer", "") or "." not in job:
        return parent, job
    # Airflow names a task `dag.task`.
    if parent:
        return parent, job.removeprefix(f"{parent}.")
    dag, task = job.split(".", 1)
    return dag, task


def _find_day(settings: Mapping[str, str], run_facets: Mapping[str, Any]) -> date | None:
    """Return the day of data from a date parameter, or else from the scheduled time."""
    nominal_time = parse_timestamp(run_facets.get("nominalTime", {}).get("nominalStartTime"))
    day = find_date_parameter(settings)
    if day is None and nominal_time:
        return nominal_time.date()
    return day


def _parse_schemas(
    datasets: list[dict[str, Any]],
    where: str,
    *,
    read: datetime | None = None,
    modified: datetime | None = None,
) -> Iterator[Table]:
    """Yield a table for each dataset that lists its columns."""
    for dataset in datasets:
        fields = get_object(dataset, "facets").get("schema", {}).get("fields")
        if not fields:
            continue
        yield Table(
            where=where,
            name=_format_dataset_name(dataset),
            system="openlineage",
            columns={field["name"]: field.get("type") or "" for field in fields},
            read=read,
            modified=modified,
        )


def _format_dataset_name(dataset: Mapping[str, Any]) -> str:
    """Return a table's name, or a file's full URI."""
    namespace = str(dataset.get("namespace", ""))
    name = str(dataset["name"])
    if namespace.startswith(_FILE_NAMESPACES):
        return f"{namespace.rstrip('/')}/{name.lstrip('/')}"
    return name
