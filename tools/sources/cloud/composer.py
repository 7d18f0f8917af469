"""Reads Cloud Composer through its logs.

Its REST API is not used by default, because the first call registers the caller in Airflow as a
user with write access.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from tools.names import slugify
from tools.records import Gap, Run, format_time
from tools.sources.base import Focus, SearchedLocation, SourceNote
from tools.sources.cloud import filters
from tools.sources.cloud.activity import COMPOSER_FILTER, ActivitySearch, build_task_endings_filter
from tools.sources.cloud.log_entries import (
    LogSearchResult,
    RawEntry,
    get_project,
    get_resource_labels,
)
from tools.sources.cloud.logs import build_missing_log_gap
from tools.sources.cloud.services import COMPOSER
from tools.sources.logs.digest import DigestLine
from tools.sources.parsers import airflow_messages
from tools.sources.parsers.times import parse_timestamp
from tools.sources.run_source import RunSource

_RESOURCE_TYPE_PREFIX = "cloud_composer"
_MAX_FOLLOWED_DAGS = 30
_MAX_FOLLOWED_DAG_RUNS = 30
# A DAG with more task endings than this on the first page counts as noisy.
_NOISY_DAG_ENDINGS = 200
_FAILURE_FILTER = filters.contains_text(
    "as FAILED", "state=failed", "State.FAILED", "timed-out", *airflow_messages.LOST_TASK_PHRASES
)
_DATED_RUN_ID = re.compile(r"(?:scheduled|backfill)__(\d{4}-.+)")


class _Environment(NamedTuple):
    """A Composer environment."""

    project: str
    location: str
    name: str

    @property
    def resource_name(self) -> str:
        return f"projects/{self.project}/locations/{self.location}/environments/{self.name}"


class ComposerLogsSource(RunSource):
    """Airflow task runs and their logs, as Composer writes them to Cloud Logging."""

    def __init__(self, activity: ActivitySearch) -> None:
        super().__init__()
        self._activity = activity

    def search_runs(self, focus: Focus) -> Iterator[Run | SourceNote]:
        """Yield the runs that each environment has logged."""
        result = self._find_task_endings(focus)
        yield from result.gaps
        entries_by_environment: dict[_Environment, list[RawEntry]] = defaultdict(list)
        for entry in result.entries:
            entries_by_environment[_get_environment(entry)].append(entry)
        for environment in sorted(entries_by_environment):
            yield SearchedLocation(f"Composer {'/'.join(environment)}, through its logs")
            yield from _parse_runs(entries_by_environment[environment], environment)

    def list_environments(self, focus: Focus) -> list[str]:
        """Return the resource names of the environments that have logs in a configured project.

        Other projects are left out, so that a pasted link cannot get the user registered there.
        """
        result = self._activity.find_recent(focus).filter_by_resource_type(_RESOURCE_TYPE_PREFIX)
        configured = self._activity.cloud.settings.projects
        environments = {_get_environment(entry) for entry in result.entries}
        return sorted(
            environment.resource_name
            for environment in environments
            if environment.project in configured
        )

    def list_regions(self) -> set[str]:
        """Return the regions of the environments that the known runs are from."""
        # A name is projects/P/locations/L/environments/E.
        regions = {run.spec["environment"].split("/")[3] for run in self.known_runs.values()}
        return regions - {""}

    def has_log(self, run: Run) -> bool:
        """Return whether the run is a task. Only tasks have logs."""
        return "task_id" in run.spec

    def fetch_log_lines(self, run: Run) -> Iterator[DigestLine | SourceNote]:
        """Yield the lines of a task's log."""
        _, project, _, _, _, environment_name = run.spec["environment"].split("/")
        conditions = [
            COMPOSER_FILTER,
            filters.equals("resource.labels.environment_name", environment_name),
            filters.equals("labels.workflow", run.spec["dag_id"]),
            filters.equals('labels."task-id"', run.spec["task_id"]),
        ]
        map_index = run.spec["map_index"]
        if map_index >= 0:
            conditions.append(filters.equals('labels."map-index"', str(map_index)))
        result = self._activity.logging.find_run_entries(run, project, filters.all_of(*conditions))

        run_entries = [entry for entry in result.entries if _is_from_dag_run(entry, run)]
        yield from replace(result, entries=run_entries).read_lines()
        yield from result.gaps
        if not run_entries and not result.gaps:
            yield build_missing_log_gap(run)

    def _find_task_endings(self, focus: Focus) -> LogSearchResult:
        """Return the entries that report the end of a task.

        If they fill a page, older ones are read only for DAGs that failed or are in the question.
        """
        recent = self._activity.find_recent(focus)
        result = recent.filter_by_resource_type(_RESOURCE_TYPE_PREFIX)
        if not result.is_truncated:
            return result

        until = recent.oldest_time
        if focus.references.dag:
            result += self._find_linked_dag(focus, focus.references.dag, until)
        else:
            result += self._find_failures(focus, until)
            result += self._follow_failures(focus, result, until)

        text = (
            f"Composer is busy: before {format_time(until)}, "
            "only DAGs that failed or were asked about were read."
        )
        return result + LogSearchResult(
            gaps=[Gap(kind="truncated", subject=COMPOSER.title, text=text)]
        )

    def _find_older(self, focus: Focus, condition: str, until: datetime | None) -> LogSearchResult:
        endings = build_task_endings_filter(self._activity.cloud.list_projects(focus.references))
        return self._activity.find(focus, filters.all_of(endings, condition), until)

    def _find_linked_dag(self, focus: Focus, dag: str, until: datetime | None) -> LogSearchResult:
        """Return the DAG's older endings. If they fill a page too, add the failures before that."""
        phrases = [*_build_dag_phrases([dag]), *_build_name_phrases(focus, noisy_dags=set())]
        in_dag = filters.contains_text(*phrases)
        result = self._find_older(focus, in_dag, until)
        if not result.is_truncated:
            return result
        failures = self._find_older(
            focus, filters.all_of(in_dag, _FAILURE_FILTER), result.oldest_time
        )
        if not failures.entries:
            return result + failures
        return result + failures + _report_unread_endings(result.oldest_time)

    def _find_failures(self, focus: Focus, until: datetime | None) -> LogSearchResult:
        """Return the older failures. A DAG that fails every minute does not hide the others."""
        result = self._find_older(focus, _FAILURE_FILTER, until)
        if not result.is_truncated:
            return result
        seen_dags = list(_group_failed_dag_runs(result))[:_MAX_FOLLOWED_DAGS]
        unread = _report_unread_endings(result.oldest_time)
        if not seen_dags:
            return result + unread
        in_other_dag = filters.negate(filters.contains_text(*_build_dag_phrases(seen_dags)))
        condition = filters.all_of(_FAILURE_FILTER, in_other_dag)
        return result + self._find_older(focus, condition, result.oldest_time) + unread

    def _follow_failures(
        self, focus: Focus, known: LogSearchResult, until: datetime | None
    ) -> LogSearchResult:
        """Return the older endings of the DAGs that failed or were asked about.

        They show whether a failure was rerun. A noisy DAG would fill the page, so only its failed
        DAG runs are followed.
        """
        noisy_dags = _find_noisy_dags(known)
        dags = []
        dag_runs: list[str] = []
        for dag, failed_dag_runs in _group_failed_dag_runs(known).items():
            if slugify(dag) in noisy_dags:
                dag_runs += failed_dag_runs
            else:
                dags.append(dag)
        phrases = [
            *_build_dag_phrases(dags[:_MAX_FOLLOWED_DAGS]),
            *(f"run_id={dag_run}," for dag_run in dag_runs[:_MAX_FOLLOWED_DAG_RUNS]),
            *_build_name_phrases(focus, noisy_dags),
        ]
        if not phrases:
            return LogSearchResult()
        result = self._find_older(focus, filters.contains_text(*phrases), until)
        if len(dags) > _MAX_FOLLOWED_DAGS or len(dag_runs) > _MAX_FOLLOWED_DAG_RUNS:
            return result + _report_unread_endings(until)
        if result.is_truncated and (dags or dag_runs):
            return result + _report_unread_endings(result.oldest_time)
        return result


def _get_environment(entry: RawEntry) -> _Environment:
    labels = get_resource_labels(entry)
    return _Environment(
        project=get_project(entry),
        location=labels.get("location", ""),
        name=labels.get("environment_name", ""),
    )


def _parse_runs(entries: list[RawEntry], environment: _Environment) -> Iterator[Run | Gap]:
    """Yield one run for each id, and any gap. Several entries can report the same run."""
    runs: dict[str, Run] = {}
    for record in LogSearchResult(entries).parse():
        if isinstance(record, Gap):
            yield record
        elif isinstance(record, Run):
            known = runs.get(record.id)
            runs[record.id] = known.merge_with(record) if known else record
    for run in airflow_messages.settle_runs(runs.values()):
        yield _assign_environment(run, environment)


def _assign_environment(run: Run, environment: _Environment) -> Run:
    return run.model_copy(
        update={
            "project": environment.project,
            "site": ":".join(environment),
            "spec": run.spec | {"environment": environment.resource_name},
        }
    )


def _is_from_dag_run(entry: RawEntry, run: Run) -> bool:
    """Return whether the entry may be the run's. A backfill runs a task for many dates at once."""
    labels = entry.get("labels", {})
    dag_run: str = run.spec["dag_run_id"]
    if labels.get("run-id"):
        return bool(labels["run-id"] == dag_run)
    entry_date = parse_timestamp(labels.get("execution-date"))
    logical_date = run.logical
    dated_id = _DATED_RUN_ID.fullmatch(dag_run)
    if dated_id and not logical_date:
        # Only Airflow 2 leaves out the run id, and its ids hold the logical date.
        logical_date = parse_timestamp(dated_id[1])
    if not entry_date or not logical_date:
        return True
    return entry_date.replace(microsecond=0) == logical_date.replace(microsecond=0)


def _group_failed_dag_runs(result: LogSearchResult) -> dict[str, list[str]]:
    """Return the ids of the DAG runs that have a failure, by DAG."""
    parents = dict.fromkeys(
        run.parent_run for run in result.parse_runs() if run.broke and run.pipeline
    )
    dag_runs_by_dag = defaultdict(list)
    for parent in filter(None, parents):
        dag, _, dag_run = parent.partition("/")
        dag_runs_by_dag[dag].append(dag_run)
    return dag_runs_by_dag


def _find_noisy_dags(result: LogSearchResult) -> set[str | None]:
    """Return the pipeline names of the DAGs that would fill much of a page."""
    ending_counts = Counter(run.pipeline for run in result.parse_runs())
    return {dag for dag, count in ending_counts.items() if count > _NOISY_DAG_ENDINGS}


def _build_dag_phrases(dags: list[str]) -> list[str]:
    """Return phrases that match the entries of these DAGs."""
    return [phrase for dag in dags for phrase in (f"dag_id={dag},", f"'DAG Id': '{dag}'")]


def _build_name_phrases(focus: Focus, noisy_dags: set[str | None]) -> list[str]:
    """Return phrases that match the DAGs that the question may name, except noisy ones."""
    return [
        f"dag_id={name}"
        for name in focus.references.candidate_names
        if not any(name in (dag or "") for dag in noisy_dags)
    ]


def _report_unread_endings(before: datetime | None) -> LogSearchResult:
    gap = Gap(
        kind="truncated",
        subject=COMPOSER.title,
        text=f"Not every failure or rerun before {format_time(before)} was read.",
        could_hide_problem=True,
    )
    return LogSearchResult(gaps=[gap])
