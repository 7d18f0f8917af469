"""Searches Cloud Logging, whose quota of 60 list calls a minute is shared by a whole project."""

import hashlib
import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from threading import Lock
from time import sleep
from typing import Any, NamedTuple

from policies.masking.lines import MASK_CONTEXT_LINES, may_be_secret_value
from tools.records import Gap, LogLine, Run, format_time
from tools.sources.base import (
    DEFAULT_LOOKBACK_DAYS,
    NotFoundError,
    Source,
    SourceAnswer,
    SourceError,
)
from tools.sources.cloud import filters
from tools.sources.cloud.client import GoogleClient
from tools.sources.cloud.errors import ApiDisabledError, PermissionDeniedError
from tools.sources.cloud.log_entries import LogSearchResult, RawEntry
from tools.sources.cloud.rate_limiter import RateLimiter
from tools.sources.cloud.services import LOG_VIEWS, LOGGING, GoogleService
from tools.sources.logs.digest import find_matching_lines
from tools.sources.logs.keywords import SEVERE_PATTERN

_MAX_CALLS_PER_DIAGNOSIS = 10
_PAGE_SIZE = 1000
_MAX_PAGES = 5
_MAX_PAGES_WITH_ENTRIES = 3
# No minute can have more calls than the sum of these two. That leaves a third of the quota free.
_BURST_CALLS = 20
_CALLS_PER_MINUTE = 20
_QUOTA_ID_LENGTH = 16

# These three multiply the time limit of a request.
_SEARCH_TIMEOUT_FACTOR = 1.5
_QUOTA_WAIT_FACTOR = 2
_REFRESH_PAUSE_FACTOR = 0.25

_RUN_TIME_MARGIN = timedelta(minutes=1)
_ASSUMED_RUN_DURATION = timedelta(days=1)
_MAX_DELIVERY_DELAY = timedelta(minutes=2)
# A log counts as complete once it has an entry this close to the end of the run.
_FINAL_ENTRY_WINDOW = timedelta(seconds=20)
_MAX_REFRESHES = 2

_PROBLEM_FILTER = filters.any_of(
    "severity>=WARNING", filters.contains_text("error", "exception", "killed")
)
PIPELINE_RESOURCES_FILTER = filters.equals(
    "resource.type",
    "dataflow_step",
    "cloud_dataproc_batch",
    "cloud_dataproc_job",
    "cloud_dataproc_cluster",
    "cloud_composer_environment",
)


class SearchKind(NamedTuple):
    """A kind of search. After one has stalled, only others of its kind fail immediately."""

    name: str
    reserved_calls: int = 0
    """How many of the diagnosis's calls must remain for other kinds."""


_LOG_SEARCH = SearchKind("lines")


class CloudLoggingSource(Source):
    """Searches Cloud Logging for the other sources, and limits how many calls they make."""

    def __init__(self, cloud: GoogleClient, state_folder: Path) -> None:
        self._cloud = cloud
        self._lock = Lock()
        self._call_count = 0
        self._gaps_by_refused_project: dict[str, Gap] = {}
        quota_name = f"{LOGGING.get_endpoint()} {cloud.settings.projects[0]}"
        quota_id = hashlib.sha256(quota_name.encode()).hexdigest()[:_QUOTA_ID_LENGTH]
        self._limiter = RateLimiter(
            state_folder / "limits" / quota_id, _BURST_CALLS, _CALLS_PER_MINUTE
        )

    def find(
        self,
        projects: Sequence[str],
        condition: str,
        *,
        kind: SearchKind = _LOG_SEARCH,
        refresh: int = 0,
    ) -> LogSearchResult:
        """Return the newest entries that match the condition. A failure becomes a gap.

        Args:
            projects: The projects to search. One that has refused a search is not asked again.
            condition: A Logging filter, which must include a time limit.
            kind: A search across days can stall when one of a run's few minutes would not.
            refresh: Equal searches share one result. Pass a new number to search again.
        """
        refusals = self._gaps_by_refused_project
        refused = LogSearchResult(gaps=[refusals[name] for name in projects if name in refusals])
        projects = [name for name in projects if name not in refusals]
        if not projects:
            return refused

        result = LogSearchResult()
        try:
            self._read_pages_into(result, projects, condition, kind=kind, refresh=refresh)
        except SourceError as error:
            is_refusal = isinstance(error, PermissionDeniedError | NotFoundError | ApiDisabledError)
            if is_refusal and len(projects) > 1:
                # One forbidden or unknown project fails the whole call, so search them one by one.
                combined = refused
                for project in projects:
                    combined += self.find([project], condition, kind=kind)
                return combined
            gap = Gap(
                kind=error.kind, subject=error.subject, text=str(error), could_hide_problem=True
            )
            result.gaps.append(gap)
            if is_refusal:
                refusals[projects[0]] = gap
        return refused + result

    def find_run_entries(
        self, run: Run, project: str, condition: str, *, expects_lines: bool = True
    ) -> LogSearchResult:
        """Return the end of a run's log. For a long log, add its earlier warnings and errors.

        With `expects_lines`, wait briefly for the last lines of a run that has just ended.
        """
        start = _estimate_start(run) - _RUN_TIME_MARGIN
        end = run.ended + _RUN_TIME_MARGIN if run.ended else None
        during_run = filters.all_of(condition, filters.between(start, end))
        result = self.find([project], during_run)
        if expects_lines:
            result = self._wait_for_last_lines(result, run, project=project, condition=during_run)

        cut_time = result.oldest_time
        if not result.is_truncated or not cut_time:
            return result

        before_cut = filters.all_of(condition, filters.between(start, cut_time), _PROBLEM_FILTER)
        earlier = self.find([project], before_cut)
        # A secret's name and value can be in neighbouring entries. The earlier entries come without
        # their neighbours, and the page's oldest entries have lost the ones before them.
        near_cut = result.entries[-MASK_CONTEXT_LINES:]
        result += earlier
        # The entries are hidden and not removed, because one may be the name that masks the next.
        result.hidden_locations = _locate_lone_values([*near_cut, *earlier.entries])
        if earlier.is_truncated:
            read_from = format_time(earlier.oldest_time)
            text = f"The log of {run.id} is long. Lines before {read_from} were not read."
            result.gaps.append(Gap(kind="truncated", subject=run.id, text=text))
        return result

    def search_logs(self, text: str, log: str | None) -> SourceAnswer[LogLine]:
        """Return the recent lines of all pipeline logs that contain the text."""
        if log:
            # One run's log is searched by the source of that run.
            return ()
        this_hour = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
        since = this_hour - timedelta(days=DEFAULT_LOOKBACK_DAYS)
        condition = filters.all_of(
            PIPELINE_RESOURCES_FILTER, filters.between(since), filters.contains_text(text)
        )
        result = self.find(self._cloud.settings.projects, condition)
        gaps = list(result.gaps)
        if result.is_truncated:
            message = f"Logs before {format_time(result.oldest_time)} were not searched."
            gaps.append(Gap(kind="truncated", subject=LOGGING.title, text=message))
        # Each entry comes without its neighbours, and one of them may have named it as a secret.
        lines = (
            line for line in result.read_lines() if line.before or not _is_lone_value(line.text)
        )
        return [*find_matching_lines(lines, text), *gaps]

    def _wait_for_last_lines(
        self, result: LogSearchResult, run: Run, *, project: str, condition: str
    ) -> LogSearchResult:
        """Repeat the search while lines may still be arriving. Add a gap if they do not arrive."""
        get_read_time = self._cloud.request_runner.get_read_time
        for refresh in range(1, _MAX_REFRESHES + 1):
            if result.gaps or not _may_be_arriving(run, result, get_read_time()):
                break
            sleep(self._cloud.request_runner.timeout_seconds * _REFRESH_PAUSE_FACTOR)
            result = self.find([project], condition, refresh=refresh) + result
        if _may_be_arriving(run, result, get_read_time()):
            text = f"{run.id} has only just ended, and its last lines may not have reached Logging."
            result.gaps.append(Gap(kind="truncated", subject=run.id, text=text))
        return result

    def _read_pages_into(
        self,
        result: LogSearchResult,
        projects: Sequence[str],
        condition: str,
        *,
        kind: SearchKind,
        refresh: int,
    ) -> None:
        """Add pages of entries to `result`, which keeps them even if a later page raises an error.

        A short or empty page with a token means that the search is not finished. It does not mean
        that nothing else matches.
        """
        project_list = ", ".join(projects)
        query = {
            "resourceNames": list_resource_names(self._cloud, projects),
            "filter": condition,
            "orderBy": "timestamp desc",
            "pageSize": _PAGE_SIZE,
        }
        # Signing in comes first, so that a failure to sign in does not use up a call.
        self._cloud.require_identity()
        token = None
        pages_with_entries = 0
        for _ in range(_MAX_PAGES):
            body = query | {"pageToken": token} if token else query
            page = self._cloud.call(
                choose_logging_service(self._cloud),
                project_list,
                key=(kind.name, condition, token, refresh),
                request=partial(request_entries, self._cloud, body),
                patience=_SEARCH_TIMEOUT_FACTOR,
                before=partial(self._take_call, kind.reserved_calls),
            )
            result.entries += page["entries"]
            token = page.get("nextPageToken")
            if not token:
                return
            pages_with_entries += bool(page["entries"])
            if len(result.entries) >= _PAGE_SIZE or pages_with_entries == _MAX_PAGES_WITH_ENTRIES:
                break
        if not result.entries:
            raise SourceError(
                f"Cloud Logging had not finished searching {project_list} "
                f"after {_MAX_PAGES} pages.",
                kind="timed_out",
                subject=LOGGING.title,
            )
        result.is_truncated = True

    def _take_call(self, reserved_calls: int) -> None:
        """Count one call and wait for the rate limit. Raise `SourceError` if it is not allowed."""
        with self._lock:
            if self._call_count >= _MAX_CALLS_PER_DIAGNOSIS - reserved_calls:
                raise SourceError(
                    "Some logs were not read: one diagnosis makes at most "
                    f"{_MAX_CALLS_PER_DIAGNOSIS} Logging calls.",
                    subject=LOGGING.title,
                )
            self._call_count += 1
        self._wait_for_rate_limit()

    def _wait_for_rate_limit(self) -> None:
        request_runner = self._cloud.request_runner
        longest_wait = _QUOTA_WAIT_FACTOR * request_runner.timeout_seconds
        if request_runner.waits_for_quota:
            longest_wait = math.inf
        try:
            wait = self._limiter.reserve(longest_wait)
        except OSError as error:
            raise SourceError(
                f"Cannot use the Logging rate limit file {self._limiter.path}: {error.strerror}.",
                subject=LOGGING.title,
            ) from error
        if wait is None:
            raise SourceError(
                "Some logs were not read, to keep part of Logging's quota free for other users. "
                "Try again in a minute.",
                subject=LOGGING.title,
            )
        sleep(wait)


def choose_logging_service(cloud: GoogleClient) -> GoogleService:
    """Return the service whose roles a search needs. Log views need an extra role."""
    return LOG_VIEWS if cloud.settings.log_views else LOGGING


def list_resource_names(cloud: GoogleClient, projects: Sequence[str]) -> list[str]:
    """Return the resources to search: the projects and the configured log views."""
    project_names = [f"projects/{project}" for project in projects]
    return [*project_names, *cloud.settings.log_views]


def request_entries(cloud: GoogleClient, body: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Request one page of entries. Use it only inside `GoogleClient.call`."""
    url = f"{LOGGING.get_endpoint()}/v2/entries:list"
    return cloud.request_page("POST", url, seconds, collection="entries", json=body)


def build_missing_log_gap(run: Run) -> Gap:
    """Return the gap for a run that has no log lines."""
    return Gap(
        kind="not_found",
        subject=run.id,
        text=f"Cloud Logging has no lines for {run.id}. If its logs are routed to a separate "
        "bucket, add that bucket's view to log_views in the settings.",
    )


def _estimate_start(run: Run) -> datetime:
    if run.started:
        return run.started
    end = run.ended or datetime.now(UTC)
    return end - _ASSUMED_RUN_DURATION


def _may_be_arriving(run: Run, result: LogSearchResult, read_time: datetime) -> bool:
    """Return whether the run had just ended and the result lacks its last lines."""
    if not run.ended or read_time - run.ended > _MAX_DELIVERY_DELAY:
        return False
    newest_time = result.newest_time
    return newest_time is None or newest_time < run.ended - _FINAL_ENTRY_WINDOW


def _is_lone_value(line: str) -> bool:
    """Return whether the line could be the value of a secret that another entry names."""
    return may_be_secret_value(line) and not SEVERE_PATTERN.search(line)


def _locate_lone_values(entries: list[RawEntry]) -> frozenset[str]:
    messages = LogSearchResult(entries).parse_messages()
    return frozenset(entry.where for entry in messages if _is_lone_value(entry.message))
