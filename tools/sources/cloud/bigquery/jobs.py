"""Reads BigQuery job history: which jobs failed, wrote a table or changed a schema."""

import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Any

from google.cloud.bigquery import ScalarQueryParameter

from tools.alert_references import RunReference
from tools.records import (
    Gap,
    QueryMetrics,
    Run,
    SchemaChange,
    SqlDefinition,
    format_time,
    time_sort_key,
)
from tools.sources.base import (
    Focus,
    NotFoundError,
    SearchedLocation,
    SourceAnswer,
    SourceError,
    SourceNote,
    build_focus,
)
from tools.sources.cloud.bigquery.api import QUERY_LABEL, BigQueryApi, split_table_name
from tools.sources.cloud.client import MAX_FOLLOWED_PROJECTS, MAX_FOLLOWED_RUNS
from tools.sources.cloud.services import BIGQUERY_JOBS, BIGQUERY_JOBS_VIEW
from tools.sources.parsers import bigquery, lineage
from tools.sources.parsers.child_jobs import fold_child_jobs
from tools.sources.parsers.query_metrics import parse_query_metrics
from tools.sources.parsers.query_senders import get_sql, is_automated, name_statement
from tools.sources.parsers.times import parse_timestamp
from tools.sources.remote import StalledError, TransientError, fan_out, parse_items
from tools.sources.run_source import RunSource

_RawJob = dict[str, Any]
_JobPart = Run | SchemaChange | SourceNote

_JOB_TYPES = {"query", "load", "copy", "extract"}
_MAX_PAGES = 2
_MAX_OLDER_JOBS = 3000
_MAX_OLDER_JOBS_PER_TABLE = 10
_MAX_OPENED_SCRIPTS = 32
_HIDDEN_STATEMENTS = re.compile(r"\b(?:CALL|EXECUTE\s+IMMEDIATE)\b", re.IGNORECASE)
# The list call cannot filter, so in a busy project dashboard queries push pipeline jobs off its
# pages. This view can filter. Failures come first, then the other runs of work that has failed,
# which may have put it right, and then the newest runs of all other work.
_OLDER_JOBS_SQL = f"""
WITH named AS (
  SELECT job_id, job_type, statement_type, state, user_email, query, error_result,
    destination_table, referenced_tables, labels, creation_time, start_time, end_time,
    COALESCE(
      REGEXP_EXTRACT(query, '"node_id": *"([^"]+)"'),
      IF(STARTS_WITH(destination_table.dataset_id, '_'), NULL, CONCAT(
        destination_table.dataset_id, '.',
        REGEXP_REPLACE(destination_table.table_id, '[$].*|20[0-9]{{{{6}}}}$', ''))),
      REGEXP_REPLACE(SUBSTR(query, 1, 1000), '[0-9]', '')) AS work
  FROM `{{project}}`.`region-{{location}}`.INFORMATION_SCHEMA.JOBS
  WHERE creation_time BETWEEN @since AND @until AND parent_job_id IS NULL
    AND (error_result IS NOT NULL OR job_type != 'QUERY' OR statement_type != 'SELECT'
      OR NOT STARTS_WITH(destination_table.dataset_id, '_')
      OR STARTS_WITH(job_id, 'scheduled_query_') OR query LIKE '%"node_id"%')
), ranked AS (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY work ORDER BY creation_time DESC) AS recency,
    COUNTIF(error_result IS NOT NULL) OVER (PARTITION BY work) > 0 AS has_failed
  FROM named
)
SELECT * FROM ranked WHERE has_failed OR recency <= {_MAX_OLDER_JOBS_PER_TABLE}
ORDER BY error_result IS NULL, NOT has_failed, recency, creation_time DESC
LIMIT {_MAX_OLDER_JOBS}"""


class BigQueryJobsSource(RunSource):
    """BigQuery jobs, with the schema changes and SQL definitions that they show."""

    def __init__(self, api: BigQueryApi) -> None:
        super().__init__()
        self._api = api
        self._schema_changes: dict[tuple[str, str], SchemaChange] = {}

    def has_log(self, run: Run) -> bool:
        """Return False, because a BigQuery job has no log."""
        return False

    def search_runs(self, focus: Focus) -> Iterator[Run | SourceNote]:
        """Yield the pipeline jobs in the focus, and remember the schema changes that they made."""
        projects = self._api.cloud.list_projects(focus.references)
        table_projects = _list_other_table_projects(focus, projects)
        parts = fan_out(partial(self._search_project, focus), [*projects, *table_projects])

        listed_ids = {part.id for part in parts if isinstance(part, Run)}
        unlisted_references = [
            reference
            for reference in focus.references.runs[:MAX_FOLLOWED_RUNS]
            if reference.system == "bigquery" and reference.id not in listed_ids
        ]
        parts += fan_out(partial(self._find_job, projects), unlisted_references)
        for part in parts:
            if isinstance(part, SchemaChange):
                self._schema_changes[part.where, part.table] = part
            else:
                yield part

    def status(self, run: RunReference) -> SourceAnswer[Run]:
        """Return the current state of one job, without a search."""
        if run.system != "bigquery":
            return []
        return [part for part in self._find_job((), run) if not isinstance(part, SchemaChange)]

    def metrics(self, run: str) -> SourceAnswer[QueryMetrics]:
        """Return the query's plan and insights, which a listing leaves out."""
        known = self.known_runs.get(run)
        if not known:
            return ()
        location = known.spec.get("location", "")
        job = self._fetch_job(known.spec["projectId"], location, known.native_id)
        return parse_items(parse_query_metrics, [(job, known.where)])

    def schema_changes(self, table: str) -> SourceAnswer[SchemaChange]:
        """Return the changes that known jobs made to the table's schema."""
        self.ensure_searched()
        # The copy is needed because another thread's search may add changes.
        changes = list(self._schema_changes.values())
        return [change for change in changes if change.table == table]

    def definitions(self, table: str) -> SourceAnswer[SqlDefinition]:
        """Return the SQL of the jobs that wrote the table.

        The gaps in job history are included, so that unreadable history is not taken for no SQL.
        """
        search_parts = self._api.cloud.request_runner.single_flight(
            "jobs with SQL", lambda: list(self.runs(build_focus()))
        )
        definitions: list[SqlDefinition] = []
        for run in self.known_runs.values():
            if table in run.outputs:
                definitions.extend(lineage.extract_definitions(run))
        table_definitions = [definition for definition in definitions if definition.table == table]
        gaps = [part for part in search_parts if isinstance(part, Gap)]
        return [*table_definitions, *gaps]

    def _search_project(self, focus: Focus, project: str) -> Iterator[_JobPart]:
        jobs, has_more = self._list_newest_jobs(project, focus.since)
        # Without the role, other people's jobs are listed with their configuration removed.
        readable = [job for job in jobs if _is_readable(job)]
        hidden_count = len(jobs) - len(readable)
        if hidden_count:
            yield Gap(
                kind="forbidden",
                subject=project,
                text=f"{hidden_count} BigQuery job(s) of other people in {project} are hidden. "
                f"Reading them needs {BIGQUERY_JOBS.role}.",
                could_hide_problem=True,
            )
        if has_more:
            for part in self._search_view(project, focus.since, jobs):
                if isinstance(part, dict):
                    readable.append(part)
                else:
                    yield part
        parts: list[_JobPart] = list(_parse_jobs(_select_jobs(readable, focus)))
        runs = [part for part in parts if isinstance(part, Run)]
        scripts = _choose_scripts_to_open(runs, readable)
        parts += fan_out(partial(self._list_child_jobs, project), scripts)
        yield from fold_child_jobs(part for part in parts if isinstance(part, Run))
        yield from (part for part in parts if not isinstance(part, Run))
        yield SearchedLocation(f"BigQuery jobs in {project}")

    def _list_job_pages(
        self, project: str, max_pages: int, **filters: Any
    ) -> Iterator[tuple[list[_RawJob], bool]]:
        return self._api.list_pages(
            service=BIGQUERY_JOBS,
            resource=project,
            collection="jobs",
            list_method=self._api.client.list_jobs,
            max_pages=max_pages,
            project=project,
            all_users=True,
            **filters,
        )

    def _list_newest_jobs(self, project: str, since: datetime) -> tuple[list[_RawJob], bool]:
        """Return the jobs that the list call gives in time, and whether there may be more."""
        jobs: list[_RawJob] = []
        has_more = False
        try:
            for page in self._list_job_pages(project, _MAX_PAGES, min_creation_time=since):
                page_jobs, has_more = page
                jobs += page_jobs
        except (StalledError, TransientError):
            # A page holds each job's whole SQL, so it can be slow. The view can stand in for it.
            if not self._list_locations(project, jobs):
                raise
            return jobs, True
        return jobs, has_more

    def _list_child_jobs(self, project: str, script: Run) -> Iterator[_JobPart]:
        """Yield the jobs that ran a script's statements. Only they name a procedure's tables."""
        try:
            for jobs, _ in self._list_job_pages(project, 1, parent_job=script.id):
                yield from _parse_jobs(filter(_is_readable, jobs))
        except SourceError as error:
            # The script's own record has already said how it ended.
            text = f"The tables that {script.job} uses are not all known. {error}"
            yield Gap(kind="not_checked", subject=script.id, text=text)

    def _search_view(
        self, project: str, since: datetime, listed: list[_RawJob]
    ) -> list[_RawJob | SourceNote]:
        """Return the jobs that are older than the listed ones, from every location."""
        query_location = partial(
            self._query_older_jobs, project=project, since=since, until=_get_oldest_time(listed)
        )
        try:
            return fan_out(query_location, self._list_locations(project, listed))
        except SourceError as error:
            text = f"Older BigQuery jobs in {project} were not read. {error}"
            return [Gap(kind=error.kind, subject=project, text=text, could_hide_problem=True)]

    def _list_locations(self, project: str, jobs: list[_RawJob]) -> list[str]:
        """Return the locations of the jobs and of the project's datasets, in lower case."""
        locations = {job.get("jobReference", {}).get("location") for job in jobs}
        locations.update(self._api.list_datasets(project).values())
        return sorted({location.lower() for location in locations if location})

    def _query_older_jobs(
        self, location: str, *, project: str, since: datetime, until: datetime
    ) -> Iterator[_RawJob | SourceNote]:
        """Yield the jobs that did not fit on the list call's pages."""
        rows = self._api.run_query(
            _OLDER_JOBS_SQL.format(project=project, location=location),
            parameters=[
                ScalarQueryParameter("since", "TIMESTAMP", since),
                ScalarQueryParameter("until", "TIMESTAMP", until),
            ],
            resource=project,
            description=f"{project} before {format_time(until)}",
            billing_project=self._api.choose_billing_project(project),
            location=location,
            max_rows=_MAX_OLDER_JOBS,
            service=BIGQUERY_JOBS_VIEW,
        ).rows
        failed_loads = [row for row in rows if row["job_type"] == "LOAD" and row["error_result"]]
        # The view lacks a load's list of errors, which is often the only place with the cause.
        ids = [row["job_id"] for row in failed_loads[:MAX_FOLLOWED_RUNS]]
        fetched = fan_out(lambda job_id: [self._fetch_job(project, location, job_id)], ids)
        full_jobs = {job["jobReference"]["jobId"]: job for job in fetched if isinstance(job, dict)}
        for row in rows:
            yield full_jobs.get(row["job_id"]) or bigquery.convert_row_to_job(
                row, project, location
            )
        if len(rows) == _MAX_OLDER_JOBS:
            are_failures_cut = bool(rows[-1]["error_result"])
            outcome = "failed" if are_failures_cut else "successful"
            yield Gap(
                kind="truncated",
                subject=project,
                text=f"Some older {outcome} BigQuery jobs in {project} were not read.",
                could_hide_problem=are_failures_cut,
            )

    def _find_job(self, projects: tuple[str, ...], reference: RunReference) -> Iterator[_JobPart]:
        """Yield the referenced job. If the reference has no project, try each of `projects`."""
        if reference.project:
            projects = (reference.project,)
        for project in projects:
            # A job is only found in its own location, so each possible location is tried.
            for location in self._list_possible_locations(project, reference):
                try:
                    job = self._fetch_job(project, location, reference.id)
                except NotFoundError:
                    continue
                yield from _parse_jobs([job])
                return

    def _list_possible_locations(self, project: str, reference: RunReference) -> set[str]:
        if reference.location:
            return {reference.location}
        return set(self._api.list_datasets(project).values())

    def _fetch_job(self, project: str, location: str, job_id: str) -> Any:
        def request(seconds: float) -> Any:
            """Return the raw job. `to_api_repr` would leave out its status and statistics."""
            job = self._api.client.get_job(
                job_id,
                project,
                location,
                retry=None,  # type: ignore[arg-type]
                timeout=seconds,
            )
            return job._properties

        key = ("job", location, job_id)
        return self._api.cloud.call(BIGQUERY_JOBS, project, key=key, request=request)


def _list_other_table_projects(focus: Focus, searched: tuple[str, ...]) -> list[str]:
    """Return a few more projects to search: those that hold the tables in the question.

    The job that loads a table usually runs in that table's project.
    """
    names = [split_table_name(table) for table in focus.references.tables]
    projects = dict.fromkeys(name.project for name in names if name)
    others = [project for project in projects if project not in searched]
    return others[:MAX_FOLLOWED_PROJECTS]


def _get_oldest_time(jobs: list[_RawJob]) -> datetime:
    """Return when the last listed job was created, or the current time if that is not known."""
    if not jobs:
        return datetime.now(UTC)
    created = parse_timestamp(jobs[-1].get("statistics", {}).get("creationTime"))
    return created or datetime.now(UTC)


def _is_readable(job: _RawJob) -> bool:
    return not _JOB_TYPES.isdisjoint(job.get("configuration", {}))


def _select_jobs(jobs: list[_RawJob], focus: Focus) -> Iterator[_RawJob]:
    """Yield each job that matters, once. A pipeline's read matters if it may close a failure."""
    failed_work = {
        name_statement(get_sql(job)) for job in jobs if _has_failed(job) and is_automated(job)
    }
    # The oldest listed job is in the view too, with less detail.
    distinct_jobs = {job["jobReference"]["jobId"]: job for job in reversed(jobs)}
    for job in reversed(distinct_jobs.values()):
        may_close_failure = (
            bool(failed_work) and is_automated(job) and name_statement(get_sql(job)) in failed_work
        )
        if _is_in_question(job, focus) or _is_pipeline_job(job) or may_close_failure:
            yield job


def _choose_scripts_to_open(runs: list[Run], jobs: list[_RawJob]) -> list[Run]:
    """Return the newest failure and success of each script whose SQL may not name its tables."""
    script_ids = {job["jobReference"]["jobId"] for job in jobs if _is_script(job)}
    newest: dict[tuple[str, str], Run] = {}
    for run in sorted(runs, key=lambda run: time_sort_key(run.started), reverse=True):
        is_pipeline_script = run.id in script_ids and (run.is_automated or run.pipeline)
        if is_pipeline_script and (not run.outputs or _HIDDEN_STATEMENTS.search(run.code)):
            newest.setdefault((run.job, run.state), run)
    return sorted(newest.values(), key=lambda run: not run.broke)[:_MAX_OPENED_SCRIPTS]


def _is_script(job: _RawJob) -> bool:
    statistics = job.get("statistics", {})
    statement_type = statistics.get("query", {}).get("statementType")
    return statement_type == "SCRIPT" or "numChildJobs" in statistics


def _has_failed(job: _RawJob) -> bool:
    return bool(job.get("status", {}).get("errorResult"))


def _is_in_question(job: _RawJob, focus: Focus) -> bool:
    return job["jobReference"]["jobId"] in focus.references.text


def _is_pipeline_job(job: _RawJob) -> bool:
    """Return False for the copilot's own queries and for people's successful reads."""
    configuration = job["configuration"]
    labels = configuration.get("labels") or {}
    if labels.get(QUERY_LABEL) == "read":
        return False
    statement_type = job.get("statistics", {}).get("query", {}).get("statementType")
    if statement_type != "SELECT" or "airflow-dag" in labels:
        return True
    if _has_failed(job):
        return True
    # A result that is not saved goes to a hidden dataset, whose name starts with an underscore.
    query = configuration.get("query") or {}
    dataset = query.get("destinationTable", {}).get("datasetId", "_")
    return not dataset.startswith("_")


def _parse_jobs(jobs: Iterable[_RawJob]) -> Iterator[Run | SchemaChange | Gap]:
    located = ((job, _format_job_location(job)) for job in jobs)
    return parse_items(bigquery.parse_job, located, could_hide_problem=True)


def _format_job_location(job: _RawJob) -> str:
    reference = job["jobReference"]
    return f"bigquery:{reference['projectId']}:{reference.get('location', '')}.{reference['jobId']}"
