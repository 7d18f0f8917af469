"""The base class of all sources, and the set that queries all of them at once."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain
from typing import Concatenate, Literal, ParamSpec, TypeAlias, TypeGuard, TypeVar

from anyio import to_thread

from tools.alert_references import AlertReferences, RunReference
from tools.records import (
    CodeEdit,
    CodeLine,
    Commit,
    DeniedRequest,
    Diff,
    Direction,
    DuplicateCount,
    EngineMetrics,
    ExecutedQuery,
    FactT,
    FileListing,
    Gap,
    GapKind,
    GlossaryTerm,
    Hunk,
    LineageLink,
    Log,
    LogLine,
    Partition,
    QuerySpend,
    Result,
    Row,
    Run,
    SchemaChange,
    SqlDefinition,
    Table,
    Ticket,
    distinct_gaps,
)
from tools.records.data_tests import DataTest, FailingRowsFact, FailingRowsRequest
from tools.records.exposures import Exposure
from tools.records.measures import ContentsFact, ContentsRequest, DeclaredKey
from tools.records.scheduling import AnySchedulingFact, Outage
from tools.scope import Scope, parse_scope
from tools.sources.logs.digest import DigestLine
from tools.sources.parsers.dbt import DbtAlias

DEFAULT_LOOKBACK_DAYS = 8
"""How far back a live source searches. It is far enough to find a weekly job's last good run."""
MAX_LOOKBACK_DAYS = 400
TOO_COSTLY = "too-costly"
"""The rule that denies a query because of the bytes that it would bill."""

T = TypeVar("T")
P = ParamSpec("P")


class SourceError(Exception):
    """A source could not be read. The message becomes a gap."""

    kind: GapKind = "unreadable"
    could_hide_problem = True
    is_temporary = False
    """Whether another attempt may succeed."""

    def __init__(self, *args: object, kind: GapKind | None = None, subject: str = "") -> None:
        super().__init__(*args)
        self.kind = kind or self.kind
        self.subject = subject

    @property
    def gap(self) -> Gap:
        """The error as a gap."""
        return Gap(
            kind=self.kind,
            subject=self.subject,
            text=str(self),
            could_hide_problem=self.could_hide_problem,
        )


class NotFoundError(SourceError):
    """What was asked for is not there, so nothing was missed."""

    kind: GapKind = "not_found"
    could_hide_problem = False


def is_failed_request(part: object) -> TypeGuard[Gap]:
    """Return whether part of an answer says that a request failed, not only that it is partial."""
    if not isinstance(part, Gap):
        return False
    if part.kind == "not_understood":
        return part.could_hide_problem
    return part.kind in ("unreadable", "forbidden", "timed_out", "not_found")


@dataclass(frozen=True)
class SearchedLocation:
    """A place that a source searched, as it is shown to the reader."""

    text: str


SourceNote: TypeAlias = Gap | SearchedLocation | DeniedRequest
SourceAnswer: TypeAlias = Iterable[T | SourceNote]
"""Facts, mixed with any notes about the search. An empty answer means "nothing here"."""


@dataclass(frozen=True)
class Focus:
    """Where to search for runs, for a source that is too large to list whole."""

    references: AlertReferences
    since: datetime


@dataclass(frozen=True)
class Outlet:
    """An asset that an Airflow task declares that it writes, or with `is_inlet`, reads."""

    dag: str
    task: str
    uri: str
    is_inlet: bool = False


def catch_source_errors(question: Callable[[], SourceAnswer[T]]) -> Iterator[T | SourceNote]:
    """Yield a source's answer. If the source fails part way, yield the failure as a gap."""
    try:
        yield from question()
    except SourceError as error:
        yield error.gap


class Source:
    """A provider of evidence. A subclass overrides the methods that it can answer.

    The methods may block, because they run on worker threads.
    """

    sql_dialect: Literal["bigquery", "duckdb"] | None = None
    byte_budget: int | None = None
    """What the queries of one diagnosis may be billed for together. None if queries are free."""
    serves: frozenset[str] = frozenset()
    """The optional servers (`code`, `tickets`) that it answers for. Only those are offered."""

    def can_answer(self, question: str) -> bool:
        """Return whether the method with this name can return anything from this source."""
        return getattr(type(self), question) is not getattr(Source, question)

    def problems(self) -> Iterable[Gap]:
        """Return what the source skipped or did not understand."""
        return ()

    def newest(self) -> datetime | None:
        """Return the latest time in the source. For exported files, that is the current time."""
        return None

    def logs(self) -> SourceAnswer[Log]:
        """Return the logs that can be read."""
        return ()

    def read_log(self, log: str) -> SourceAnswer[LogLine]:
        """Return the log's distinct important lines and its last lines, oldest first."""
        return ()

    def search_logs(self, text: str, log: str | None) -> SourceAnswer[LogLine]:
        """Return the lines that contain the text, in one log or in all."""
        return ()

    def whole_log(self, log: str) -> SourceAnswer[DigestLine | str]:
        """Return a whole log for a person to read. It is not masked yet.

        The answer is the lines in any order, or a file's text in blocks of lines.
        """
        return ()

    def runs(self, focus: Focus) -> SourceAnswer[Run]:
        """Return the runs. A large source returns only those within the focus."""
        return ()

    def run(self, run: str) -> SourceAnswer[Run]:
        """Return the run with this id, with all of its details."""
        return ()

    def earlier_runs(self, run: str) -> SourceAnswer[Run]:
        """Return the good runs of this run's pipeline, from further back than `runs` searches."""
        return ()

    def metrics(self, run: str) -> SourceAnswer[EngineMetrics]:
        """Return what Spark or BigQuery measured about the run with this id."""
        return ()

    def status(self, run: RunReference) -> SourceAnswer[Run]:
        """Return one batch or job as it is now, without a search."""
        return ()

    def dag_run(self, server: str, dag: str, dag_run: str) -> SourceAnswer[Run]:
        """Return the DAG run as it is now, and then its tasks."""
        return ()

    def dag(self, server: str, dag: str) -> SourceAnswer[AnySchedulingFact | Run]:
        """Return the scheduler's health, and a DAG with its latest runs, as they are now."""
        return ()

    def scheduling(
        self, focus: Focus, explain_waits: bool
    ) -> SourceAnswer[AnySchedulingFact | Run]:
        """Return a scheduler's health and DAGs, and if asked, what holds its work back."""
        return ()

    def outages(self, project: str, since: datetime) -> SourceAnswer[Outage]:
        """Return the cloud's own incidents that may have touched the project since then."""
        return ()

    def clearing(
        self, server: str, dag: str, dag_run: str, task: str, only_failed: bool
    ) -> SourceAnswer[Run]:
        """Return the tasks that would run if this task and its downstream tasks were cleared."""
        return ()

    def outlets(self) -> SourceAnswer[Outlet]:
        """Return the outlets and inlets of every task."""
        return ()

    def dbt_models(self) -> SourceAnswer[DbtAlias]:
        """Return the models, seeds and snapshots in dbt's manifest."""
        return ()

    def tables(self) -> SourceAnswer[Table]:
        """Return every table, without details."""
        return ()

    def table_versions(self, table: str) -> SourceAnswer[Table]:
        """Return each description of the table, oldest first."""
        return ()

    def partitions(self, table: str) -> SourceAnswer[Partition]:
        """Return the row count of each day or hour of the table."""
        return ()

    def schema_changes(self, table: str) -> SourceAnswer[SchemaChange]:
        """Return the schema changes that the source has a record of."""
        return ()

    def terms(self, table: str) -> SourceAnswer[GlossaryTerm]:
        """Return the glossary terms of the table's columns."""
        return ()

    def day_column(self, table: Table) -> str | None:
        """Return the column that says which day a row belongs to."""
        return None

    def query(self, sql: str, max_rows: int) -> SourceAnswer[ExecutedQuery | Row]:
        """Run the SQL. Return what it cost, and then its rows."""
        return ()

    def find_denial(self, sql: str) -> DeniedRequest | None:
        """Return why `query` would refuse the SQL, if it would. Nothing is run."""
        return None

    def estimate_bytes(self, sql: str) -> int:
        """Return what the SQL would be billed for, without running it."""
        return 0

    def keys(self, table: str) -> SourceAnswer[DeclaredKey]:
        """Return the sets of columns that tests or settings say are unique in the table."""
        return ()

    def data_tests(self, name: str) -> Iterable[DataTest]:
        """Return what is known of the dbt test with this name."""
        return ()

    def failed_rules(self, table: str) -> SourceAnswer[DataTest]:
        """Return the quality rules that the table failed when it was last scanned."""
        return ()

    def exposures(self, table: str) -> SourceAnswer[Exposure]:
        """Return the dashboards and applications that read the table directly."""
        return ()

    def recorded_failing_rows(self, request: FailingRowsRequest) -> SourceAnswer[FailingRowsFact]:
        """Return counts of failing rows that were made earlier, for a source that runs no SQL."""
        return ()

    def recorded_contents(self, request: ContentsRequest) -> SourceAnswer[ContentsFact]:
        """Return a check of tables that was made earlier, for a source that runs no SQL."""
        return ()

    def recorded_duplicates(
        self, table: str, day: date
    ) -> SourceAnswer[DuplicateCount | QuerySpend]:
        """Return a count of duplicates that was made earlier, for a source that runs no SQL."""
        return ()

    def definitions(self, table: str) -> SourceAnswer[SqlDefinition]:
        """Return the SQL that writes or defines the table."""
        return ()

    def files(self, uri: str) -> SourceAnswer[FileListing]:
        """Return a summary of the files that match a Cloud Storage path."""
        return ()

    def links(self, table: str, direction: Direction) -> SourceAnswer[LineageLink]:
        """Return the table's direct lineage links in one direction."""
        return ()

    def commits(self, path: str, since: datetime, until: datetime) -> SourceAnswer[Commit]:
        """Return the commits to the path in that period, newest first."""
        return ()

    def diff(self, commit: str, path: str) -> SourceAnswer[Commit | Hunk]:
        """Return the commit, and then its changes within the path."""
        return ()

    def read_code(self, path: str, start: int, count: int) -> SourceAnswer[CodeLine]:
        """Return lines of a committed file, or the entries of a folder."""
        return ()

    def search_code(self, text: str) -> SourceAnswer[CodeLine]:
        """Return the committed lines and file names that contain the text."""
        return ()

    def draft_patch(self, edits: Sequence[CodeEdit]) -> SourceAnswer[Diff]:
        """Return the edits as one diff for each file. Nothing is written."""
        return ()

    def draft_revert(self, commit: str, path: str) -> SourceAnswer[Diff]:
        """Return the diff that undoes a commit's change to a file. Nothing is written."""
        return ()

    def search_tickets(self, words: Sequence[str]) -> SourceAnswer[Ticket]:
        """Return the tickets that contain all of the words."""
        return ()

    def filed(self, tracker: str, label: str) -> SourceAnswer[Ticket]:
        """Return the tickets in the tracker that were filed under this label."""
        return ()


def build_focus(about: str | Scope = "", days: int = DEFAULT_LOOKBACK_DAYS) -> Focus:
    """Return where to search. The window starts `days` before the earliest date mentioned."""
    today = datetime.now(UTC).date()
    scope = parse_scope(about) if isinstance(about, str) else about
    earliest_date = scope.with_today(today).earliest_date or today
    first_day = min(today, earliest_date) - timedelta(days=days)
    first_day = max(first_day, today - timedelta(days=MAX_LOOKBACK_DAYS))
    # The window starts at midnight, so that equal searches stay equal and can be cached.
    return Focus(scope.references, datetime.combine(first_day, time(), UTC))


@dataclass(frozen=True)
class SourceSet:
    """The sources for one investigation. If two describe one thing, the later is more current."""

    sources: Sequence[Source]
    is_live: bool
    dead_runs: frozenset[str] = frozenset()
    """Runs that never reported an end, and that a person has said are over."""
    task_tables: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The tables that the settings say a task writes, by `task` or `dag/task`."""

    async def ask(
        self,
        method: Callable[Concatenate[Source, P], SourceAnswer[FactT]],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Result[FactT]:
        """Call a method of `Source` on the sources that override it. See `query_all`."""
        name = method.__name__
        # A source's own `can_answer` may read files, so it cannot be called on the event loop.
        sources = [source for source in self.sources if Source.can_answer(source, name)]
        able = replace(self, sources=sources)
        return await able.query_all(lambda source: getattr(source, name)(*args, **kwargs))

    async def query_all(self, question: Callable[[Source], SourceAnswer[FactT]]) -> Result[FactT]:
        """Ask every source concurrently, and return their answers as one result."""

        def collect_answer(source: Source) -> list[FactT | SourceNote]:
            return list(catch_source_errors(lambda: question(source)))

        answers = await asyncio.gather(
            *(
                to_thread.run_sync(collect_answer, source, abandon_on_cancel=True)
                for source in self.sources
            )
        )
        parts = list(chain.from_iterable(answers))
        gaps = [part for part in parts if isinstance(part, Gap)]
        return Result(
            items=[part for part in parts if not isinstance(part, SourceNote)],
            gaps=distinct_gaps(gaps),
            blind=any(gap.could_hide_problem for gap in gaps),
            scope=[part.text for part in parts if isinstance(part, SearchedLocation)],
            denied=next((part for part in parts if isinstance(part, DeniedRequest)), None),
        )

    def has_server(self, server: str) -> bool:
        """Return whether any source answers for this optional server."""
        return any(server in source.serves for source in self.sources)

    def list_problems(self) -> list[Gap]:
        """Return what the sources skipped or did not understand."""
        return list(chain.from_iterable(source.problems() for source in self.sources))

    def get_current_time(self) -> datetime | None:
        """Return the time now, or for exported files their newest time."""
        if self.is_live:
            return datetime.now(UTC)
        newest_times = [source.newest() for source in self.sources]
        return max(filter(None, newest_times), default=None)
