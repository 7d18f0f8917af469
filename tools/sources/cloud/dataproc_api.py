"""Lists and describes the Dataproc batches and cluster jobs of one region."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from math import ceil
from typing import Any, Literal

from tools.records import Gap, Run, format_time
from tools.sources.base import NotFoundError, SourceNote
from tools.sources.cloud.client import GoogleClient
from tools.sources.cloud.services import DATAPROC
from tools.sources.parsers import dataproc
from tools.sources.parsers.fields import get_object
from tools.sources.remote import fan_out, parse_items

Collection = Literal["batches", "jobs"]
"""The API's name for serverless batches or for cluster jobs."""

_PAGE_SIZE = 250
_MAX_PAGES = 8
_MAX_FOLLOWED_TASKS = 5
_MAX_JOB_PERIODS = 8
_TASK_LABEL = "airflow-task-id"
# Examples: spark:spark.executor.memory, yarn:yarn.nodemanager.resource.memory-mb
_SIZE_PROPERTY = re.compile(r"[.-](?:memory|cores|mb)")


@dataclass(frozen=True)
class DataprocRegion:
    """The Dataproc API for one region of one project."""

    cloud: GoogleClient
    project: str
    region: str

    def list_runs(self, collection: Collection, since: datetime) -> Iterator[Run | SourceNote]:
        """Yield the runs that have not ended, or that ended at `since` or later."""
        token = ""
        for _ in range(_MAX_PAGES):
            parts, token = self._list_page(collection, token=token)
            yield from (part for part in parts if not _is_run_ended_before(part, since))
            start_times = [part.started for part in parts if isinstance(part, Run) and part.started]
            if not token or _is_past_window(collection, start_times, since):
                return
        if collection == "batches" and start_times:
            yield from self._list_older_failures(since, until=min(start_times))
        elif collection == "jobs":
            # Jobs cannot be filtered by how they ended, so shorter periods are listed.
            yield from fan_out(partial(self._list_matching, "jobs"), _build_job_periods(since))
        else:
            yield self._build_unlisted_gap(collection)

    def describe_run(self, collection: Collection, run_id: str) -> Iterator[Run | Gap]:
        """Return one run with its full specification. Raise `NotFoundError` if there is none."""
        if collection == "batches":
            item = self.get_resource(f"locations/{self.region}/batches/{run_id}")
        else:
            job = self.get_resource(f"regions/{self.region}/jobs/{run_id}")
            cluster_name = job.get("placement", {}).get("clusterName")
            item = job | {dataproc.CLUSTER_KEY: self._summarise_cluster(cluster_name)}
        return self._parse_runs(collection, [item])

    def _list_older_failures(self, since: datetime, until: datetime) -> Iterator[Run | SourceNote]:
        """Yield the broken batches of a period, and the batches of the last few tasks that broke.

        A task's other batches show whether a retry succeeded.
        """
        period = f'create_time >= "{since:%FT%TZ}" AND create_time <= "{until:%FT%TZ}"'
        broken = [f"{period} AND state = {state}" for state in ("FAILED", "CANCELLED")]
        failures = fan_out(partial(self._list_matching, "batches"), broken)
        yield from failures

        def list_batches_of(task: str) -> list[Run | Gap]:
            condition = f'{period} AND labels.{_TASK_LABEL} = "{task}"'
            parts, _ = self._list_page("batches", condition=condition)
            return parts

        yield from fan_out(list_batches_of, _list_airflow_tasks(failures)[:_MAX_FOLLOWED_TASKS])
        place = f"{self.project}/{self.region}"
        text = (
            f"Dataproc batches in {place} were listed back to {format_time(until)}. "
            "Before that, only failures were listed."
        )
        yield Gap(kind="truncated", subject=place, text=text)

    def _list_matching(self, collection: Collection, condition: str) -> Iterator[Run | Gap]:
        """Yield the runs that match a filter, and a gap if they have too many pages."""
        token = ""
        for _ in range(_MAX_PAGES):
            parts, token = self._list_page(collection, token=token, condition=condition)
            yield from parts
            if not token:
                return
        yield self._build_unlisted_gap(collection)

    def _build_unlisted_gap(self, collection: Collection) -> Gap:
        place = f"{self.project}/{self.region}"
        text = f"Dataproc {collection} in {place} were only listed in part."
        return Gap(kind="truncated", subject=place, text=text, could_hide_problem=True)

    def _list_page(
        self, collection: Collection, *, token: str = "", condition: str = ""
    ) -> tuple[list[Run | Gap], str]:
        """Return the runs on one page, and the next page's token, which is empty at the end."""
        query = {"pageSize": _PAGE_SIZE, "pageToken": token or None, "filter": condition or None}
        page = self.cloud.call(
            DATAPROC,
            self.project,
            key=(f"{collection} in {self.region}", token, condition),
            request=partial(self.request_page, collection, query),
        )
        parts = list(self._parse_runs(collection, page[collection]))
        return parts, page.get("nextPageToken", "")

    def request_page(
        self, collection: Collection, query: dict[str, Any], seconds: float
    ) -> dict[str, Any]:
        """Request one page of batches or jobs. Use it only inside `GoogleClient.call`."""
        if collection == "batches":
            path = f"locations/{self.region}/batches"
            query = query | {"orderBy": "create_time desc"}
        else:
            path = f"regions/{self.region}/jobs"
        url = self._build_url(path)
        return self.cloud.request_page("GET", url, seconds, collection=collection, params=query)

    def _build_url(self, path: str) -> str:
        return f"{DATAPROC.get_endpoint(self.region)}/v1/projects/{self.project}/{path}"

    def get_resource(self, path: str, **parameters: object) -> dict[str, Any]:
        """Return one of the project's resources as plain JSON."""
        name = f"projects/{self.project}/{path}"
        request = partial(self.cloud.request_json, "GET", self._build_url(path), params=parameters)
        return self.cloud.call(
            DATAPROC, name, key=("describe", *parameters.items()), request=request
        )

    def _summarise_cluster(self, cluster_name: str | None) -> dict[str, Any]:
        """Return the cluster's state, and its default memory and CPU properties."""
        try:
            cluster = self.get_resource(f"regions/{self.region}/clusters/{cluster_name}")
        except NotFoundError:
            cluster = {"status": {"state": "GONE"}}
        properties = cluster.get("config", {}).get("softwareConfig", {}).get("properties", {})
        sizes = {name: value for name, value in properties.items() if _SIZE_PROPERTY.search(name)}
        state = cluster.get("status", {}).get("state", "UNKNOWN")
        return {"region": self.region, "state": state, "properties": sizes}

    def _parse_runs(
        self, collection: Collection, items: Sequence[dict[str, Any]]
    ) -> Iterator[Run | Gap]:
        parser = dataproc.parse_batch if collection == "batches" else dataproc.parse_cluster_job
        located = (
            (item, format_run_location(self.project, self.region, _get_run_id(item)))
            for item in items
        )
        for part in parse_items(parser, located, could_hide_problem=True):
            yield self._assign_site(part) if isinstance(part, Run) else part

    def _assign_site(self, run: Run) -> Run:
        return run.model_copy(update={"site": f"{self.project}:{self.region}"})


def format_run_location(project: str, region: str | None, run_id: str) -> str:
    """Return the `where` of a Dataproc run."""
    return f"dataproc:{project}/{region}/{run_id}"


def parse_run_location(run: Run) -> tuple[str, str, str]:
    """Return the project, region and id that Dataproc knows the run by."""
    project, region, run_id = run.where.removeprefix("dataproc:").split("/")
    return project, region, run_id


def _get_run_id(item: dict[str, Any]) -> str:
    job_id = get_object(item, "reference").get("jobId")
    return str(job_id or item.get("name", "")).rpartition("/")[2]


def _is_run_ended_before(part: Run | Gap, time: datetime) -> bool:
    return isinstance(part, Run) and part.ended is not None and part.ended < time


def _is_past_window(collection: Collection, start_times: list[datetime], since: datetime) -> bool:
    """Return whether a page with these start times is the last one that is worth reading."""
    if not start_times:
        return False
    if collection == "batches":
        # Batches are requested newest first. The list of jobs cannot be sorted.
        return start_times[-1] < since
    return max(start_times) < since


def _build_job_periods(since: datetime) -> list[str]:
    """Return filters that divide the time from `since` until now into a few periods."""
    total_days = (datetime.now(UTC) - since).days + 1
    period_days = ceil(total_days / _MAX_JOB_PERIODS)
    conditions = []
    for first_day in range(0, total_days, period_days):
        start = since + timedelta(days=first_day)
        end = start + timedelta(days=period_days)
        conditions.append(f'insertTime >= "{start:%FT%TZ}" AND insertTime <= "{end:%FT%TZ}"')
    return conditions


def _list_airflow_tasks(parts: Sequence[Run | SourceNote]) -> list[str]:
    """Return the distinct task ids in the runs' labels that are safe to put in a filter."""
    runs = [part for part in parts if isinstance(part, Run)]
    tasks = dict.fromkeys(run.spec.get("labels", {}).get(_TASK_LABEL, "") for run in runs)
    return [task for task in tasks if re.fullmatch(r"[\w-]+", task)]
