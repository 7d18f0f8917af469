"""Reads the state of Composer's scheduler from its metrics and logs, without the REST API."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import takewhile

from tools.records import Gap, format_span
from tools.records.scheduling import AnySchedulingFact, ComponentHealth, Constraint, Hold
from tools.sources.airflow.address import format_composer_site
from tools.sources.base import Focus, Source, SourceAnswer, SourceError
from tools.sources.cloud import filters
from tools.sources.cloud.activity import COMPOSER_FILTER, ActivitySearch
from tools.sources.cloud.composer import ComposerLogsSource
from tools.sources.cloud.log_entries import LogSearchResult, get_project, get_resource_labels
from tools.sources.cloud.logs import SearchKind
from tools.sources.cloud.monitoring import TimeSeries, fetch_time_series
from tools.sources.cloud.services import MONITORING
from tools.sources.parsers.scheduler_log import HOLD_PHRASES, SUSTAINED, parse_hold
from tools.sources.remote import run_concurrently, start_in_thread

_METRIC_PREFIX = "composer.googleapis.com/environment/"
_HEARTBEATS = "scheduler_heartbeat_count"
_HEARTBEAT_WINDOW = timedelta(days=1)
# A point can take about four minutes to appear.
_MAX_POINT_AGE = timedelta(minutes=10)
_LIMIT_WINDOW = timedelta(minutes=20)
_LOG_SAMPLE = timedelta(minutes=2)
_HOLD_SEARCH = SearchKind("scheduler", reserved_calls=3)


@dataclass(frozen=True)
class _Limit:
    """A metric that shows that a limit is reached."""

    metric: str
    constraint: Constraint
    aligner: str
    is_reached: Callable[[float], bool]
    meaning: str


_LIMITS = (
    _Limit("pool/open_slots", "pool", "ALIGN_MAX", lambda slots: slots == 0, "no open slots"),
    _Limit(
        "executor/open_slots", "parallelism", "ALIGN_MAX", lambda slots: slots == 0, "no open slots"
    ),
    _Limit("task_queue_length", "workers", "ALIGN_MIN", lambda tasks: tasks > 0, "queued tasks"),
)


class ComposerSchedulerSource(Source):
    """The health and the limits of each Composer environment that has logs."""

    def __init__(self, activity: ActivitySearch, composer: ComposerLogsSource) -> None:
        self._activity = activity
        self._composer = composer

    @cached_property
    def _read_time(self) -> datetime:
        """The time of the first question. Keeping it makes equal questions share their requests."""
        return self._activity.cloud.request_runner.get_read_time()

    def scheduling(self, focus: Focus, explain_waits: bool) -> SourceAnswer[AnySchedulingFact]:
        """Return the schedulers' health and, if asked, the limits that have held for a while."""
        sites = set(map(format_composer_site, self._composer.list_environments(focus)))
        projects = sorted({site.rsplit(":", 2)[0] for site in sites})
        now = self._read_time
        questions: list[Callable[[], SourceAnswer[AnySchedulingFact]]] = []
        for project in projects:
            questions.append(partial(self._read_metrics, project, now, explain_waits))
        if projects and explain_waits:
            questions.append(partial(self._read_logged_holds, projects, now))
        parts = run_concurrently(*questions)
        return [
            part for part in parts if not isinstance(part, AnySchedulingFact) or part.site in sites
        ]

    def _read_metrics(
        self, project: str, now: datetime, explain_waits: bool
    ) -> Iterator[AnySchedulingFact | Gap]:
        fetch = partial(self._start_fetch, project, until=now)
        heartbeats = fetch(_HEARTBEATS, "ALIGN_SUM", since=now - _HEARTBEAT_WINDOW)
        limits = _LIMITS if explain_waits else ()
        levels = [fetch(limit.metric, limit.aligner, since=now - _LIMIT_WINDOW) for limit in limits]
        try:
            yield from _judge_heartbeats(heartbeats.result(), now)
            for limit, level in zip(limits, levels, strict=True):
                holds = (_judge_limit(series, limit, now) for series in level.result())
                yield from filter(None, holds)
        except SourceError as error:
            text = f"Composer's scheduler was not checked. {error}"
            yield Gap(kind="note", subject=MONITORING.title, text=text)

    def _start_fetch(
        self, project: str, metric: str, aligner: str, *, since: datetime, until: datetime
    ) -> Future[list[TimeSeries]]:
        return start_in_thread(
            lambda: fetch_time_series(
                self._activity.cloud,
                project,
                _METRIC_PREFIX + metric,
                aligner=aligner,
                since=since,
                until=until,
            )
        )

    def _read_logged_holds(self, projects: list[str], now: datetime) -> Iterator[Hold]:
        """Yield what the scheduler logs now, and also logged a while ago, about a waiting task."""
        # The scheduler repeats these lines in every loop, so a short sample holds them all.
        start = now - _LOG_SAMPLE
        # With whole minutes and no end, searches that wait for quota are equal and can be shared.
        recently = filters.between(start.replace(second=0, microsecond=0))
        current = self._find_holds(projects, recently, not_before=start)
        if not current:
            return
        since = now - SUSTAINED
        start = since - _LOG_SAMPLE
        earlier = self._find_holds(projects, filters.between(start, since), not_before=start)
        for key in sorted(current.keys() & earlier.keys()):
            yield current[key].model_copy(update={"since": since})

    def _find_holds(
        self, projects: list[str], period: str, *, not_before: datetime
    ) -> dict[tuple[str, str], Hold]:
        condition = filters.all_of(
            period,
            COMPOSER_FILTER,
            filters.in_logs(projects, "airflow-scheduler"),
            filters.contains_text(*HOLD_PHRASES),
        )
        holds = {}
        for entry in self._activity.logging.find(projects, condition, kind=_HOLD_SEARCH).entries:
            site = _format_site(get_resource_labels(entry) | {"project_id": get_project(entry)})
            for message in LogSearchResult([entry]).parse_messages():
                hold = parse_hold(message.message, message.where, site)
                if hold and (message.time or not_before) >= not_before:
                    holds[site, hold.reason] = hold
        return holds


def _format_site(labels: dict[str, str]) -> str:
    return ":".join(labels.get(key, "") for key in ("project_id", "location", "environment_name"))


def _judge_heartbeats(found: list[TimeSeries], now: datetime) -> Iterator[ComponentHealth]:
    """Yield each environment's health. An upgrade starts a new series, so there may be several."""
    beats: dict[str, list[datetime]] = {}
    for series in found:
        times = [time for time, count in series.points if count > 0]
        beats.setdefault(_format_site(series.resource), []).extend(times)
    for site, times in beats.items():
        latest = max(times, default=None)
        yield ComponentHealth(
            where=f"monitoring:{_METRIC_PREFIX}{_HEARTBEATS}",
            site=site,
            component="scheduler",
            is_healthy=latest is not None and now - latest <= _MAX_POINT_AGE,
            heartbeat=latest,
        )


def _judge_limit(series: TimeSeries, limit: _Limit, now: datetime) -> Hold | None:
    """Return a hold if the limit is reached now, and has been without a break for a while."""
    times = [time for time, _ in takewhile(lambda point: limit.is_reached(point[1]), series.points)]
    if not times or now - times[0] > _MAX_POINT_AGE or times[0] - times[-1] < SUSTAINED:
        return None
    name = f"{limit.metric} {series.labels.get('pool_name', '')}".rstrip()
    return Hold(
        where=f"monitoring:{_METRIC_PREFIX}{limit.metric}",
        site=_format_site(series.resource),
        constraint=limit.constraint,
        reason=f"{name} has shown {limit.meaning} for {format_span(times[0] - times[-1])}.",
        since=times[-1],
    )
