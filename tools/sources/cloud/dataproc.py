"""Finds Dataproc Serverless batches and cluster jobs.

No API call lists them across regions, so the regions in use are found first.
"""

import os
from collections.abc import Iterator
from datetime import timedelta
from functools import partial

from tools.alert_references import RunReference, is_region
from tools.names import split_words, strip_run_suffix
from tools.records import Gap, Log, Run, SparkMetrics
from tools.sources.base import (
    DEFAULT_LOOKBACK_DAYS,
    Focus,
    NotFoundError,
    SearchedLocation,
    SourceAnswer,
    SourceNote,
    is_failed_request,
)
from tools.sources.cloud import spark_logs
from tools.sources.cloud.activity import ActivitySearch, list_dataproc_regions
from tools.sources.cloud.client import MAX_FOLLOWED_RUNS, GoogleClient
from tools.sources.cloud.dataproc_api import (
    Collection,
    DataprocRegion,
    format_run_location,
    parse_run_location,
)
from tools.sources.cloud.log_entries import RawEntry, get_project, get_resource_labels
from tools.sources.cloud.logs import build_missing_log_gap
from tools.sources.cloud.regions import ALL_REGIONS
from tools.sources.cloud.storage import CloudStorageSource
from tools.sources.logs.digest import DigestLine
from tools.sources.parsers.times import parse_timestamp
from tools.sources.remote import fan_out
from tools.sources.run_source import RunSource, build_history_focus, copy_run_with_id

_MAX_UNLISTED_BATCHES = 3
_MAX_FOLLOWED_REGIONS = 5
_REGION_VARIABLES = ("CLOUDSDK_DATAPROC_REGION", "CLOUDSDK_COMPUTE_REGION")
_COLLECTION_BY_SYSTEM: dict[str, Collection] = {"dataproc_batch": "batches", "dataproc_job": "jobs"}


class DataprocSource(RunSource):
    """Dataproc batches and cluster jobs, and their logs."""

    def __init__(
        self, cloud: GoogleClient, activity: ActivitySearch, storage: CloudStorageSource
    ) -> None:
        super().__init__()
        self._cloud = cloud
        self._activity = activity
        self._storage = storage
        # Batches that are known only from the logs, because Dataproc could not be read.
        self._unlisted_batches: dict[str, Run] = {}

    def search_runs(self, focus: Focus) -> SourceAnswer[Run]:
        """Return the runs of every project in the focus."""
        projects = self._cloud.list_projects(focus.references)
        parts = fan_out(partial(self._search_project, focus), projects)
        if any(is_failed_request(part) for part in parts):
            # Someone who may read logs but not Dataproc can still get the logs of a batch.
            listed_ids = {part.id for part in parts if isinstance(part, Run)}
            logged = self._find_batches_in_logs(focus)
            self._unlisted_batches |= {run.id: run for run in logged if run.id not in listed_ids}
        return parts

    def search_earlier_runs(self, run: Run) -> SourceAnswer[Run]:
        """Return the runs of the last weeks from this run's own region."""
        project, region, _ = parse_run_location(run)
        api = DataprocRegion(self._cloud, project, region)
        return api.list_runs(_COLLECTION_BY_SYSTEM[run.system], build_history_focus(run).since)

    def run(self, run: str) -> Iterator[Run | SourceNote]:
        """Yield the run as it was listed, and then with its full specification."""
        listed = self.known_runs.get(run)
        if not listed:
            return
        # A listed specification may lack fields, so it must not be used if the next request fails.
        yield _clear_spec(listed)
        project, region, run_id = parse_run_location(listed)
        api = DataprocRegion(self._cloud, project, region)
        for part in api.describe_run(_COLLECTION_BY_SYSTEM[listed.system], run_id):
            yield copy_run_with_id(part, run) if isinstance(part, Run) else part

    def status(self, run: RunReference) -> SourceAnswer[Run]:
        """Return the current state of one batch or job, without a search."""
        if run.system not in _COLLECTION_BY_SYSTEM or not run.project or not run.location:
            return ()
        api = DataprocRegion(self._cloud, run.project, run.location)
        return api.describe_run(_COLLECTION_BY_SYSTEM[run.system], run.id)

    def metrics(self, run: str) -> SourceAnswer[SparkMetrics]:
        """Return what Spark measured in a batch or job."""
        # Few diagnoses need this, so it is imported late.
        from tools.sources.cloud.spark_metrics import read_spark_metrics

        listed = self.known_runs.get(run)
        if not listed or listed.never_started:
            return ()
        return read_spark_metrics(listed, self._cloud, self._storage)

    def logs(self) -> SourceAnswer[Log]:
        """List the logs of the known runs, and of batches that only the logs show."""
        listed_logs = list(super().logs())
        # The copy is needed because another thread's search may add batches.
        unlisted_logs = [
            Log(where=run.where, id=run.id, run=run.id, job=run.job or None, started=run.started)
            for run in list(self._unlisted_batches.values())
        ]
        return [*listed_logs, *unlisted_logs]

    def find_run_for_log(self, log: str) -> Run | None:
        """Return the run that wrote the log, even if Dataproc did not list the run."""
        return super().find_run_for_log(log) or self._unlisted_batches.get(log)

    def fetch_log_lines(self, run: Run) -> Iterator[DigestLine | SourceNote]:
        """Yield the run's lines from Logging. If the driver's are missing, read Cloud Storage."""
        project, region, run_id = parse_run_location(run)
        is_batch = run.system == "dataproc_batch"
        if is_batch:
            condition = spark_logs.build_batch_filter(project, region, run_id)
        else:
            condition = spark_logs.build_job_filter(project, run_id, run)
        result = self._activity.logging.find_run_entries(
            run, project, condition, expects_lines=is_batch
        )
        lines = list(result.read_lines())
        yield from lines
        yield from result.gaps

        stored_output: list[DigestLine | SourceNote] = []
        output_uri = _get_driver_output_uri(run)
        has_driver_lines = any(line.component == "driver" for line in lines)
        if output_uri and not has_driver_lines:
            stored_output = list(self._storage.read_driver_output(output_uri))
        yield from stored_output
        if not (lines or stored_output or result.gaps):
            yield build_missing_log_gap(run)

    def _find_batches_in_logs(self, focus: Focus) -> list[Run]:
        """Return the few logged batches that best match the question.

        The candidates are each job's latest batch, and any batch that the question names.
        """
        question = focus.references.text
        candidates: dict[str, Run] = {}
        for entry in self._activity.find_engine_entries(focus).entries:
            run = _parse_logged_batch(entry)
            if run:
                key = run.id if run.id in question else run.job
                candidates.setdefault(key, run)

        question_words = set(split_words(question))

        def count_shared_words(run: Run) -> int:
            return len(question_words.intersection(split_words(run.id)))

        best_first = sorted(candidates.values(), key=count_shared_words, reverse=True)
        return best_first[:_MAX_UNLISTED_BATCHES]

    def _search_project(self, focus: Focus, project: str) -> Iterator[Run | SourceNote]:
        stated_regions = self._list_stated_regions(focus)
        logged = self._activity.find_engine_entries(focus)
        regions = sorted({*stated_regions, *list_dataproc_regions(logged, project)})
        is_search_complete = not logged.gaps and not logged.is_truncated
        logs_show_regions = is_search_complete and bool(list_dataproc_regions(logged))
        if not self._cloud.settings.regions and not logs_show_regions:
            yield from self._search_all_regions(focus, project, regions)
        elif regions:
            yield from fan_out(partial(self._search_region, focus, project), regions)
            yield SearchedLocation(f"Dataproc in {project} ({', '.join(regions)})")

    def _list_stated_regions(self, focus: Focus) -> list[str]:
        """Return the regions that the settings, the question or gcloud's variables name."""
        gcloud_regions = [os.environ.get(name, "") for name in _REGION_VARIABLES]
        return [
            *self._cloud.settings.regions,
            *focus.references.regions[:_MAX_FOLLOWED_REGIONS],
            *filter(is_region, gcloud_regions),
        ]

    def _search_all_regions(
        self, focus: Focus, project: str, likely_regions: list[str]
    ) -> Iterator[Run | SourceNote]:
        """Search every region. This is needed when the logs do not show where Dataproc is used."""
        regions = list(dict.fromkeys([*likely_regions, *ALL_REGIONS]))
        first_region, *other_regions = regions
        first_parts = list(self._search_region(focus, project, first_region))
        yield from first_parts
        has_runs = any(isinstance(part, Run) for part in first_parts)
        has_gaps = any(isinstance(part, Gap) for part in first_parts)
        if has_gaps and not has_runs:
            # Every other region would refuse in the same way.
            return

        for part in fan_out(partial(self._search_region, focus, project), other_regions):
            # Some regions are closed to most projects, so a refusal there is not reported.
            is_refusal = isinstance(part, Gap) and part.kind == "forbidden"
            if not is_refusal:
                yield part
        yield SearchedLocation(f"Dataproc in {project} (all {len(regions)} regions)")

    def _search_region(self, focus: Focus, project: str, region: str) -> SourceAnswer[Run]:
        """Return the region's recent runs, and older runs that the question links to."""
        api = DataprocRegion(self._cloud, project, region)
        collections: list[Collection] = ["jobs"] if region == "global" else ["batches", "jobs"]
        parts = fan_out(lambda collection: api.list_runs(collection, focus.since), collections)
        listed_ids = {part.id for part in parts if isinstance(part, Run)}
        unlisted_references = [
            reference
            for reference in focus.references.runs[:MAX_FOLLOWED_RUNS]
            if reference.id not in listed_ids and _may_be_in_region(reference, api)
        ]
        return [*parts, *fan_out(partial(_fetch_older_run, api), unlisted_references)]


def _may_be_in_region(reference: RunReference, api: DataprocRegion) -> bool:
    return (
        reference.system in _COLLECTION_BY_SYSTEM
        and reference.project in (None, api.project)
        and reference.location in (None, api.region)
    )


def _fetch_older_run(api: DataprocRegion, reference: RunReference) -> Iterator[Run | SourceNote]:
    """Yield a run from before the search window, if the region has it.

    The runs around and after it are listed too, because one may be a successful retry.
    """
    collection = _COLLECTION_BY_SYSTEM[reference.system]
    try:
        for part in api.describe_run(collection, reference.id):
            yield part
            if isinstance(part, Run) and part.started:
                since = part.started - timedelta(days=DEFAULT_LOOKBACK_DAYS)
                yield from api.list_runs(collection, since)
    except NotFoundError:
        return


def _parse_logged_batch(entry: RawEntry) -> Run | None:
    """Return the batch that a log entry is about, if any. The entry does not show how it ended."""
    labels = get_resource_labels(entry)
    batch_id = labels.get("batch_id")
    if not batch_id:
        return None
    return Run(
        where=format_run_location(get_project(entry), labels.get("location"), batch_id),
        id=batch_id,
        system="dataproc_batch",
        job=strip_run_suffix(batch_id),
        state="running",
        started=parse_timestamp(entry.get("timestamp")),
    )


def _get_driver_output_uri(run: Run) -> str | None:
    batch_output: str | None = run.spec.get("runtimeInfo", {}).get("outputUri")
    return batch_output or run.spec.get("driverOutputResourceUri")


def _clear_spec(run: Run) -> Run:
    return run.model_copy(update={"spec": {}})
