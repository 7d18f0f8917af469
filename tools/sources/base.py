"""The questions that a source can be asked, and the estate that asks all of its sources at once."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from anyio import to_thread

from tools.records import Direction, FactT, Link, Log, LogLine, Partition, Result, Row, Run, SchemaChange, Table


class SourceError(Exception):
    """A source could not look. The message becomes a gap."""


class Source:
    """Methods block and run on worker threads. An empty answer means "nothing here"."""

    sql_dialect: Literal["bigquery", "duckdb"] | None = None

    def problems(self) -> Iterable[str]:
        """What it skipped or did not understand."""
        return ()

    def newest(self) -> datetime | None:
        """The latest time that it has seen, which is the present for a recording."""
        return None

    def logs(self) -> Iterable[Log]:
        return ()

    def read_log(self, log: str) -> Iterable[LogLine]:
        """The log's distinct lines that matter and its last lines, oldest first."""
        return ()

    def search_logs(self, text: str, log: str | None) -> Iterable[LogLine]:
        return ()

    def runs(self) -> Iterable[Run]:
        return ()

    def tables(self) -> Iterable[Table]:
        """Every table, without detail."""
        return ()

    def table_versions(self, table: str) -> Iterable[Table]:
        """Each description of the table that it holds, oldest first."""
        return ()

    def partitions(self, table: str) -> Iterable[Partition]:
        return ()

    def schema_changes(self, table: str) -> Iterable[SchemaChange]:
        return ()

    def query(self, sql: str, max_rows: int) -> Iterable[Row]:
        return ()

    def links(self, table: str, direction: Direction) -> Iterable[Link]:
        """One hop."""
        return ()


@dataclass(frozen=True)
class Estate:
    """The sources for one investigation. Where two describe the same table, the later one is the more current."""

    sources: Sequence[Source]
    live: bool
    dead_runs: frozenset[str] = frozenset()
    """Runs that never reported an end, and that a person has said are over."""

    async def ask(self, question: Callable[[Source], Iterable[FactT]]) -> Result[FactT]:
        def answer(source: Source) -> tuple[list[FactT], list[str]]:
            try:
                return list(question(source)), []
            except SourceError as error:
                return [], [str(error)]

        answers = await asyncio.gather(
            *(to_thread.run_sync(answer, source, abandon_on_cancel=True) for source in self.sources)
        )
        return Result(
            items=[item for items, _ in answers for item in items], gaps=[gap for _, gaps in answers for gap in gaps]
        )

    def problems(self) -> list[str]:
        return [problem for source in self.sources for problem in source.problems()]

    def now(self) -> datetime | None:
        if self.live:
            return datetime.now(UTC)
        return max(filter(None, (source.newest() for source in self.sources)), default=None)
