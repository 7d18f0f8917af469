"""The base class of the services that run jobs, such as Airflow and Dataproc."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Lock

from tools.alert_references import AlertReferences
from tools.records import Gap, Log, LogLine, Run, time_sort_key
from tools.sources.base import (
    Focus,
    Source,
    SourceAnswer,
    build_focus,
    catch_source_errors,
    is_failed_request,
)
from tools.sources.logs.digest import DigestLine, digest_lines, find_matching_lines

# This holds 20 runs of a daily job, and the same day of the month before.
_HISTORY_LENGTH = timedelta(days=32)


class RunSource(Source):
    """A service that runs jobs. It remembers the runs that it has found, and offers their logs."""

    def __init__(self) -> None:
        self._runs_by_id_and_site: dict[tuple[str, str | None], Run] = {}
        self._runs_by_unique_id: dict[str, Run] = {}
        self._has_searched = False
        self._remembering = Lock()

    def search_runs(self, focus: Focus) -> SourceAnswer[Run]:
        """Ask the service for the runs in the focus."""
        raise NotImplementedError

    def fetch_log_lines(self, run: Run) -> SourceAnswer[DigestLine]:
        """Fetch the useful part of a run's log."""
        raise NotImplementedError

    def runs(self, focus: Focus) -> SourceAnswer[Run]:
        """Search for runs, and return them with the runs that earlier searches found."""
        parts = list(catch_source_errors(partial(self.search_runs, focus)))
        self._remember(part for part in parts if isinstance(part, Run))
        self._has_searched = True
        notes = [part for part in parts if not isinstance(part, Run)]
        return [*self._runs_by_unique_id.values(), *notes]

    def search_earlier_runs(self, run: Run) -> SourceAnswer[Run]:
        """Ask the service for enough runs to hold this one's history. Others may come with them."""
        return self.search_runs(build_history_focus(run))

    def earlier_runs(self, run: str) -> SourceAnswer[Run]:
        """Search further back for the good runs of this run's pipeline, and return them."""
        known_run = self.known_runs.get(run)
        if known_run is None:
            return ()
        parts = list(catch_source_errors(partial(self.search_earlier_runs, known_run)))
        runs = [part for part in parts if isinstance(part, Run)]
        self._remember(select_good_runs_of_pipeline(known_run, runs))
        # Only successes are looked for, so what could not be read hides no failure.
        gaps = [
            Gap(kind="not_checked", subject=run, text=f"Older runs were not read. {part.text}")
            for part in parts
            if is_failed_request(part)
        ]
        return [*select_good_runs_of_pipeline(known_run, self._runs_by_unique_id.values()), *gaps]

    def _remember(self, runs: Iterable[Run]) -> None:
        new_runs = {(run.id, run.site): run for run in runs}
        # The dictionaries are replaced and not changed, because other threads may be reading them.
        with self._remembering:
            self._runs_by_id_and_site = self._runs_by_id_and_site | new_runs
            self._runs_by_unique_id = _index_by_unique_id(list(self._runs_by_id_and_site.values()))

    def ensure_searched(self) -> None:
        """Search with the default focus, unless a search has already been made."""
        if not self._has_searched:
            self.runs(build_focus())

    @property
    def known_runs(self) -> dict[str, Run]:
        """The runs found so far, by id. Reading this makes a search if there has been none."""
        self.ensure_searched()
        return self._runs_by_unique_id

    def run(self, run: str) -> SourceAnswer[Run]:
        """Return the known run that has this id."""
        known_run = self.known_runs.get(run)
        return [known_run] if known_run else ()

    def has_log(self, run: Run) -> bool:
        """Return whether the run can have a log."""
        return run.state != "blocked"

    def logs(self) -> SourceAnswer[Log]:
        """List the logs of the known runs.

        Only the latest successful run of each job is listed, but any run's log can be read by id.
        """
        runs = [run for run in self.known_runs.values() if self.has_log(run)]
        runs.sort(key=lambda run: time_sort_key(run.started))
        listed: dict[Hashable, Run] = {}
        for run in runs:
            if run.state == "succeeded":
                listed[run.site, run.pipeline, run.job] = run
            else:
                listed[run.id] = run
        return [
            Log(where=run.where, id=run.id, run=run.id, started=run.started)
            for run in listed.values()
        ]

    def find_run_for_log(self, log: str) -> Run | None:
        """Return the run that wrote the log, or None if the log is not from this service."""
        run = self.known_runs.get(log)
        if run and self.has_log(run):
            return run
        return None

    def read_log(self, log: str) -> SourceAnswer[LogLine]:
        """Return the log's important lines and its last lines."""
        return self._select_log_lines(log, digest_lines)

    def search_logs(self, text: str, log: str | None) -> SourceAnswer[LogLine]:
        """Return the lines of one log that contain the text. Without a log, return nothing."""
        if not log:
            return ()
        return self._select_log_lines(log, lambda lines: find_matching_lines(lines, text))

    def whole_log(self, log: str) -> SourceAnswer[DigestLine]:
        """Return every line that is fetched for the log."""
        run = self.find_run_for_log(log)
        return self.fetch_log_lines(run) if run else ()

    def _select_log_lines(
        self, log: str, select: Callable[[Iterable[DigestLine]], list[LogLine]]
    ) -> SourceAnswer[LogLine]:
        """Fetch a log, and return the lines that `select` keeps, followed by any notes."""
        run = self.find_run_for_log(log)
        if not run:
            return ()
        parts = list(catch_source_errors(partial(self.fetch_log_lines, run)))
        lines = select(part for part in parts if isinstance(part, DigestLine))
        notes = [part for part in parts if not isinstance(part, DigestLine)]
        return [*lines, *notes]


def build_history_focus(run: Run) -> Focus:
    """Return where to search for the runs before this one."""
    references = AlertReferences(projects=(run.project,) if run.project else ())
    start = run.started or datetime.now(UTC)
    midnight = start.replace(hour=0, minute=0, second=0, microsecond=0)
    return Focus(references, midnight - _HISTORY_LENGTH)


def select_good_runs_of_pipeline(run: Run, others: Iterable[Run]) -> list[Run]:
    """Return the successful runs of the run's pipeline, or of its job if it has no pipeline."""
    name = run.pipeline or run.job
    return [
        other
        for other in others
        if other.state == "succeeded" and (other.pipeline or other.job) == name
    ]


def copy_run_with_id(run: Run, run_id: str) -> Run:
    """Return a copy of the run that has another id."""
    return run.model_copy(update={"id": run_id})


def _index_by_unique_id(runs: list[Run]) -> dict[str, Run]:
    """Index runs by id. An id that is used at several sites becomes `id@site`."""
    site_counts = Counter(run.id for run in runs)
    indexed = {}
    for run in runs:
        if site_counts[run.id] == 1:
            indexed[run.id] = run
        else:
            unique_id = f"{run.id}@{run.site}"
            indexed[unique_id] = copy_run_with_id(run, unique_id)
    return indexed
