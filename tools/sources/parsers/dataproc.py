"""Parses Dataproc Serverless batches and cluster jobs."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from policies.masking.masker import mask_and_cut
from tools.alert_references import REGION_PATTERN
from tools.names import slugify, strip_run_suffix
from tools.records import Run, RunState, System, WriteMode
from tools.sources.parsers import MALFORMED_INPUT_ERRORS
from tools.sources.parsers.fields import get_first_filled
from tools.sources.parsers.job_arguments import Option, find_tables, find_write_mode, parse_options
from tools.sources.parsers.programs import identify_class, identify_file, name_program
from tools.sources.parsers.run_details import describe_dataproc_record
from tools.sources.parsers.statements import is_append_only
from tools.sources.parsers.times import (
    UnrecognisedInputError,
    find_date_parameter,
    find_date_range,
    find_hour_parameter,
    find_single_date,
    parse_timestamp,
)

CLUSTER_KEY = "sreCopilotCluster"
"""The key under which a live source adds a job's region, and its cluster's state and defaults."""
BATCH_NAME = re.compile(r"projects/[^/]+/locations/[^/]+/batches/(?P<id>.+)")
"""A batch's resource name, which is also the default name of its Spark application."""

_STATES_BEFORE_RUNNING = ("PENDING", "SETUP_DONE", "CANCELLING", "CANCEL_PENDING", "CANCEL_STARTED")
_FINAL_STATES: dict[str, RunState] = {
    "SUCCEEDED": "succeeded",
    "DONE": "succeeded",
    "FAILED": "failed",
    "ERROR": "failed",
    "CANCELLED": "cancelled",
}
_STAGING_BUCKET = re.compile(rf"gs://dataproc-staging-({REGION_PATTERN})-")
# An id that the service or its console made up: a UUID, "job-1a2b3c4d" or "batch-7f3a".
_GENERATED_ID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4}|(?:job|batch)-[0-9a-f]{4,}\b")
# Example: application_1773_0007
_YARN_APPLICATION_ID = re.compile(r"application_\d+_\d+")
_MAX_ARGUMENTS = 30
_MAX_ARGUMENT_LENGTH = 100
_MAX_QUOTED_STATE_LENGTH = 20
_CACHED_ARGUMENT_LISTS = 4096


class _Execution(NamedTuple):
    """The facts that a batch and a cluster job keep in different fields."""

    system: System
    id: str
    project: str
    state: RunState
    started: datetime | None
    dequeued: datetime | None
    is_queued: bool
    ended: datetime | None
    never_started: bool
    error: str
    settings: dict[str, str]
    site: str | None = None


@dataclass(frozen=True, kw_only=True)
class _Arguments:
    """What a workload's arguments say. `Run` describes the fields."""

    values: dict[str, str]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    partition: date | None
    hour: int | None
    span: tuple[date, date] | None
    writing: WriteMode | None


def find_job_region(job: Mapping[str, Any]) -> str | None:
    """Return a cluster job's region. In an exported file, only the staging bucket may show it."""
    bucket = _STAGING_BUCKET.match(job.get("driverOutputResourceUri", ""))
    region: str | None = job.get(CLUSTER_KEY, {}).get("region")
    if region:
        return region
    return bucket[1] if bucket else None


def build_resource_name(described: Mapping[str, Any]) -> str | None:
    """Return the full resource name of a cluster job or a batch, if it is known."""
    region = find_job_region(described)
    if not region:
        return described.get("name")
    reference = described["reference"]
    return f"projects/{reference['projectId']}/regions/{region}/jobs/{reference['jobId']}"


def normalise_properties(described: Mapping[str, str]) -> dict[str, str]:
    """Return properties as they were submitted, without the prefixes and keys the server adds."""
    properties = {}
    for key, value in described.items():
        if key.startswith("dataproc:internal"):
            continue
        _, _, unprefixed = key.partition(":")
        properties[unprefixed or key] = str(value)
    if BATCH_NAME.fullmatch(properties.get("spark.app.name", "")):
        del properties["spark.app.name"]
    return properties


def list_yarn_applications(run: Run) -> list[str]:
    """Return the ids of the applications that a cluster job started."""
    applications = run.spec.get("yarnApplications")
    if not applications:
        return []
    return list(dict.fromkeys(_YARN_APPLICATION_ID.findall(str(applications))))


def link_applications(runs: Iterable[Run]) -> list[Run]:
    """Return the runs, with each YARN application tied to the cluster job that lists it."""
    all_runs = list(runs)
    job_ids = {
        application: run.native_id
        for run in all_runs
        for application in list_yarn_applications(run)
    }
    linked = []
    for run in all_runs:
        # A later attempt has its number after the application's id.
        application = _YARN_APPLICATION_ID.match(run.id)
        job_id = job_ids.get(application[0]) if application and not run.host_run else None
        linked.append(run.model_copy(update={"host_run": job_id}) if job_id else run)
    return linked


def parse_batch(item: dict[str, Any], where: str) -> Iterator[Run]:
    """Yield the run of a Dataproc Serverless batch."""
    _, project, _, region, _, batch_id = item["name"].split("/")
    state = _parse_state(item["state"])
    execution = _Execution(
        system="dataproc_batch",
        id=batch_id,
        project=project,
        site=f"{project}:{region}",
        state=state,
        started=parse_timestamp(item.get("createTime")),
        dequeued=_find_running_time([*(item.get("stateHistory") or []), item]),
        is_queued=_is_queued(item),
        ended=None if state == "running" else parse_timestamp(item.get("stateTime")),
        never_started=_never_started(state, item.get("stateHistory")),
        error=_read_batch_error(item, state),
        settings=_read_batch_settings(item),
    )
    yield _build_run(item, execution, where)


def parse_cluster_job(item: dict[str, Any], where: str) -> Iterator[Run]:
    """Yield the run of a job on a Dataproc cluster."""
    reference = item["reference"]
    status = item["status"]
    state = _parse_state(status["state"])
    history = item.get("statusHistory")
    first_status = history[0] if history else status
    execution = _Execution(
        system="dataproc_job",
        id=reference["jobId"],
        project=reference.get("projectId", ""),
        state=state,
        started=parse_timestamp(first_status.get("stateStartTime")),
        dequeued=_find_running_time([*(history or []), status]),
        is_queued=_is_queued(status),
        ended=None if state == "running" else parse_timestamp(status.get("stateStartTime")),
        never_started=_never_started(state, history),
        error=status.get("details") or "",
        settings=normalise_properties(_find_workload(item).get("properties", {})),
    )
    yield _build_run(item, execution, where)


def add_details(run: Run) -> Run:
    """Return a batch or a cluster job with its `details`, and any other run as it is.

    Masking makes the details slow to write, and a listing of many runs has no use for them.
    """
    if run.system not in ("dataproc_batch", "dataproc_job") or run.details:
        return run
    try:
        details = describe_dataproc_record(run.spec, _list_arguments(_find_workload(run.spec)))
    except MALFORMED_INPUT_ERRORS:
        # A detail that is not understood must not hide how the run ended.
        return run
    return run.model_copy(update={"details": details})


def _parse_state(value: object) -> RunState:
    """Return the run state for a Dataproc state. Any state that is not final counts as running.

    Raise `UnrecognisedInputError` for a number, or for a final state's name that is cut short.
    """
    name = str(value).upper()
    if name in _FINAL_STATES:
        return _FINAL_STATES[name]
    is_cut_short = any(final.startswith(name) for final in _FINAL_STATES)
    if is_cut_short or not name[0].isalpha():
        quoted = repr(name[:_MAX_QUOTED_STATE_LENGTH])
        raise UnrecognisedInputError(f"{quoted} is not the name of a state")
    return "running"


def _find_running_time(statuses: Sequence[Mapping[str, Any]]) -> datetime | None:
    """Return when a batch or job first reached the state RUNNING."""
    for status in statuses:
        if str(status.get("state")).upper() == "RUNNING" and not _is_queued(status):
            return parse_timestamp(get_first_filled(status, "stateStartTime", "stateTime"))
    return None


def _is_queued(status: Mapping[str, Any]) -> bool:
    # A cluster job that its agent holds back is RUNNING, with the substate QUEUED.
    is_pending = str(status.get("state")).upper() in ("PENDING", "SETUP_DONE")
    return is_pending or status.get("substate") == "QUEUED"


def _never_started(state: RunState, history: list[dict[str, Any]] | None) -> bool:
    """Return whether a batch or job ended without ever reaching the state RUNNING."""
    if not history or state not in ("failed", "cancelled"):
        return False
    return all(str(status.get("state")).upper() in _STATES_BEFORE_RUNNING for status in history)


def _read_batch_error(batch: Mapping[str, Any], state: RunState) -> str:
    """Return a batch's messages. The reason for cancelling it is on an earlier state."""
    statuses = [batch]
    if state in ("failed", "cancelled"):
        statuses += reversed(batch.get("stateHistory") or [])
    messages = [status["stateMessage"] for status in statuses if status.get("stateMessage")]
    return "\n".join(dict.fromkeys(messages))


def _read_batch_settings(batch: Mapping[str, Any]) -> dict[str, str]:
    runtime = batch.get("runtimeConfig", {})
    settings = normalise_properties(runtime.get("properties", {}))
    execution_config = batch.get("environmentConfig", {}).get("executionConfig", {})
    for name in ("serviceAccount", "ttl"):
        if name in execution_config:
            settings[name] = str(execution_config[name])
    if runtime.get("version"):
        major_and_minor = str(runtime["version"]).split(".")[:2]
        settings["version"] = ".".join(major_and_minor)
    return settings


def _build_run(item: dict[str, Any], execution: _Execution, where: str) -> Run:
    workload = _find_workload(item)
    labels = item.get("labels", {})
    main_file = _find_main_file(workload)
    program = _identify_program(workload, main_file)
    libraries = [*workload.get("pythonFileUris", []), *workload.get("jarFileUris", [])]
    arguments = _parse_arguments(_list_arguments(workload), execution.project)
    return Run(
        where=where,
        id=execution.id,
        system=execution.system,
        job=_choose_job_name(labels, execution.id, program),
        pipeline=_choose_pipeline_name(labels),
        program=program,
        project=execution.project or None,
        site=execution.site,
        actor=item.get("creator"),
        state=execution.state,
        never_started=execution.never_started,
        queued=execution.started,
        started=execution.started,
        dequeued=execution.dequeued,
        waiting="queued" if execution.is_queued else None,
        ended=execution.ended,
        error=execution.error,
        partition=arguments.partition,
        hour=arguments.hour,
        inputs=arguments.inputs,
        outputs=arguments.outputs,
        span=arguments.span,
        writing="append" if _only_appends_with_sql(workload) else arguments.writing,
        arguments=arguments.values,
        code=" ".join([main_file, *libraries]).strip(),
        settings=execution.settings,
        spec=item,
    )


def _find_workload(item: Mapping[str, Any]) -> Any:
    """Return the object that says what runs, such as `pysparkBatch` or `sparkJob`."""
    for key, value in item.items():
        if key.endswith(("Batch", "Job")):
            return value
    return {}


def _list_arguments(workload: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(map(str, workload.get("args", [])))


# Unless they name a day, a job's arguments are the same in each of its runs.
@lru_cache(_CACHED_ARGUMENT_LISTS)
def _parse_arguments(arguments: tuple[str, ...], project: str) -> _Arguments:
    options = parse_options(arguments)
    inputs, outputs = find_tables(options, project)
    day_of_hour, hour = find_hour_parameter(options)
    return _Arguments(
        values={
            name: mask_and_cut(value, _MAX_ARGUMENT_LENGTH)
            for name, value in options[:_MAX_ARGUMENTS]
            if name
        },
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        partition=_find_day(options, day_of_hour),
        hour=hour,
        span=find_date_range(option.value for option in options if "/" not in option.value),
        writing=find_write_mode(arguments, options),
    )


def _find_main_file(workload: Mapping[str, Any]) -> Any:
    """Return the workload's main file, main class or query file."""
    for key, value in workload.items():
        if key.startswith(("main", "queryFile")):
            return value
    return ""


def _identify_program(workload: Mapping[str, Any], main_file: str) -> str:
    if "mainClass" in workload:
        return identify_class(workload["mainClass"], workload.get("jarFileUris", []))
    return identify_file(main_file)


def _choose_job_name(labels: Mapping[str, str], run_id: str, program: str) -> str:
    """Return the best available name that stays the same from run to run."""
    name_in_id = "" if _GENERATED_ID.match(run_id) else strip_run_suffix(run_id)
    return (
        slugify(labels.get("airflow-task-id", ""))
        or slugify(labels.get("goog-dataproc-workflow-step-id", ""))
        or name_in_id
        or name_program(program)
        or run_id
    )


def _choose_pipeline_name(labels: Mapping[str, str]) -> str | None:
    if not labels:
        return None
    name = slugify(labels.get("airflow-dag-id") or labels.get("pipeline", ""))
    return name or strip_run_suffix(labels.get("goog-dataproc-workflow-template-id", "")) or None


def _find_day(options: Sequence[Option], day_of_hour: date | None) -> date | None:
    """Return the day of data from a date option, an hour option or a positional argument."""
    positional_values = (option.value for option in options if not option.name)
    return find_date_parameter(dict(options)) or day_of_hour or find_single_date(positional_values)


def _only_appends_with_sql(workload: Mapping[str, Any]) -> bool:
    queries = workload.get("queryList", {}).get("queries", [])
    return bool(queries) and is_append_only(";\n".join(queries))
