"""Parses Cloud Logging entries, and the BigQuery jobs that audit entries describe."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from tools.names import slugify, strip_run_suffix
from tools.records import Log, Run, SchemaChange
from tools.sources.parsers import airflow, airflow_messages, bigquery
from tools.sources.parsers.fields import (
    get_first_filled,
    get_first_present,
    get_object,
    join_filled,
)
from tools.sources.parsers.times import parse_timestamp

# The labels that can name the resource that wrote an entry. The first that is set is used.
_RESOURCE_LABELS = (
    "pod_name",
    "cluster_name",
    "run.googleapis.com/execution_name",
    "job_name",
    "function_name",
    "service_name",
)
_DRIVER_LOGS = ("dataproc.googleapis.com/output", "dataproc.job.driver")
_PROBE_PLACEHOLDER = "[a line from Composer's own probe, left out]"
_AUDITED_TASK_KEYS = ("queryConfig", "loadConfig", "query", "load")
# An export has far fewer logs than entries, and describing a log costs more than parsing an entry.
_CACHED_LOGS = 4096


@dataclass(slots=True)
class LogEntry:
    """One message, which may span lines, and the log that it belongs to."""

    log: Log
    """Many entries share this record, so it has no place and no start time."""
    where: str
    message: str
    time: datetime | None
    component: str | None = None
    severity: str | None = None


def parse_entry(item: dict[str, Any], where: str) -> Iterator[LogEntry | Run | SchemaChange]:
    """Yield a log entry and any Airflow runs that it reports, or the job that it audits."""
    # Hot loop: this runs for every entry of an export, so it avoids calls and keyword arguments.
    time = parse_timestamp(item.get("timestamp"))
    payload = item.get("jsonPayload") or {}
    audit = item.get("protoPayload") or {}
    job = _find_audited_job(audit) if audit else None
    if job:
        yield from bigquery.parse_job(job, where)
        return
    message = item.get("textPayload") or _format_payload(payload) or _format_audit(audit)
    if not isinstance(message, str):
        # YAML reads a message such as `404` as a number.
        message = str(message)
    labels = item.get("labels") or {}
    resource = item.get("resource") or {}
    is_composer = resource.get("type") == "cloud_composer_environment"
    if is_composer and airflow_messages.is_about_probe(message, labels):
        # Its success must not count as a pipeline's, but its time shows how late it is.
        yield LogEntry(_describe_shared_log(airflow.PROBE_DAG, ""), where, _PROBE_PLACEHOLDER, time)
        return
    log_name = item.get("logName", "entries")
    log = _identify_log(resource.get("labels", {}) | labels, log_name)
    component = "driver" if _is_driver_log(log_name) else str(payload.get("component", ""))
    severity = str(item.get("severity", ""))
    yield LogEntry(log, where, message, time, component or None, severity or None)
    if is_composer and airflow_messages.may_report_run(message):
        yield from airflow_messages.parse_message(message, labels, time=time, where=where)


@lru_cache(_CACHED_LOGS)
def _is_driver_log(log_name: str) -> bool:
    return unquote(log_name).endswith(_DRIVER_LOGS)


def _identify_log(labels: Mapping[str, Any], log_name: str) -> Log:
    """Return the log that an entry belongs to: a task's, a run's or a resource's."""
    if labels.get("task-id"):
        # Hot loop: keyword arguments double the cost of the cache.
        return _describe_task_log(
            labels.get("workflow", ""),
            labels["task-id"],
            labels.get("map-index", airflow.NOT_MAPPED),
            labels.get("try-number", ""),
            labels.get("run-id"),
            labels.get("execution-date"),
        )
    run_id = labels.get("batch_id") or labels.get("job_id")
    if run_id:
        return _describe_run_log(run_id, labels.get("job_name", ""))
    return _describe_shared_log(get_first_filled(labels, *_RESOURCE_LABELS), log_name)


@lru_cache(_CACHED_LOGS)
def _describe_task_log(
    dag: str,
    task: str,
    map_index: str | int,
    try_number: str | int,
    dag_run: str | None,
    logical_date: str | None,
) -> Log:
    job = airflow.format_job_name(task, int(map_index))
    return Log(
        where="",
        id=join_filled("/", (dag, dag_run or logical_date, job, str(try_number))),
        parent_run=dag_run,
        job=job,
        title=airflow.format_task_title(dag, task, int(map_index)),
        pipeline=slugify(dag) or None,
    )


@lru_cache(_CACHED_LOGS)
def _describe_run_log(run_id: str, job_name: str) -> Log:
    job = strip_run_suffix(job_name) or slugify(job_name) or strip_run_suffix(run_id)
    return Log(where="", id=run_id, run=run_id, job=job or None)


@lru_cache(_CACHED_LOGS)
def _describe_shared_log(resource: str | None, log_name: str) -> Log:
    # A resource's output, errors and platform events are separate logs, but are read as one.
    return Log(where="", id=resource or unquote(log_name.rpartition("/logs/")[2]), shared=True)


def _format_payload(payload: Mapping[str, Any]) -> str:
    """Return a JSON payload's message and exception, or else the whole payload as JSON."""
    if not payload:
        return ""
    parts = [str(payload[key]) for key in ("message", "exception") if payload.get(key)]
    if parts:
        return "\n".join(parts)
    return json.dumps(payload, ensure_ascii=False, default=str)


def _format_audit(audit: Mapping[str, Any]) -> str:
    call = " ".join(str(audit[key]) for key in ("methodName", "resourceName") if key in audit)
    problem = get_object(audit, "status").get("message")
    return f"{call} failed: {problem}" if problem else call


def _find_audited_job(audit: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the BigQuery job in an audit entry, in the form that the jobs API uses."""
    # BigQuery has two audit formats: BigQueryAuditMetadata, and the older AuditData.
    job = audit.get("metadata", {}).get("jobChange", {}).get("job")
    if job:
        _, project, _, job_id = job["jobName"].split("/")
        status = job.get("jobStatus", {})
        return _build_job(
            audit,
            reference={"projectId": project, "jobId": job_id},
            config=job.get("jobConfig", {}),
            status={
                "state": status.get("jobState"),
                "errorResult": status.get("errorResult"),
                "errors": status.get("errors"),
            },
            times=job.get("jobStats", {}),
        )
    job = audit.get("serviceData", {}).get("jobCompletedEvent", {}).get("job")
    if job:
        name = job["jobName"]
        status = job.get("jobStatus", {})
        return _build_job(
            audit,
            reference={"projectId": name["projectId"], "jobId": name["jobId"]},
            config=job.get("jobConfiguration", {}),
            status={
                "state": status.get("state"),
                "errorResult": status.get("error"),
                "errors": status.get("additionalErrors"),
            },
            times=job.get("jobStatistics", {}),
        )
    return None


def _build_job(
    audit: Mapping[str, Any],
    *,
    reference: dict[str, str],
    config: Mapping[str, Any],
    status: dict[str, Any],
    times: Mapping[str, Any],
) -> dict[str, Any]:
    task = dict(get_first_present(config, _AUDITED_TASK_KEYS, default={}))
    destination = task.get("destinationTable")
    if isinstance(destination, str):
        # It is written as "projects/P/datasets/D/tables/T".
        project, dataset, table = destination.split("/")[1::2]
        task["destinationTable"] = {"projectId": project, "datasetId": dataset, "tableId": table}
    return {
        "jobReference": reference,
        "user_email": audit.get("authenticationInfo", {}).get("principalEmail"),
        "configuration": {"query": task, "labels": config.get("labels", {})},
        "status": status,
        "statistics": {"creationTime": times.get("createTime"), "endTime": times.get("endTime")},
    }
