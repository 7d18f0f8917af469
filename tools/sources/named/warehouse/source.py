"""Reads a local DuckDB warehouse. No lock is taken, so a pipeline can always write it."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from duckdb import DuckDBPyConnection, StatementType

from tools.names import ends_with_name, guess_day_column, shorten_table_name
from tools.records import ExecutedQuery, Gap, Partition, Row, SqlDefinition, Table
from tools.sources.base import Source, SourceAnswer, SourceError
from tools.sources.named import Place
from tools.sources.named.warehouse.days import DayColumn, infer_day_column
from tools.sources.named.warehouse.reader import SnapshotResult, read_without_lock
from tools.sources.named.warehouse.sessions import quote_name
from tools.sources.named.warehouse.snapshot import read_settled_version

QUERY_SECONDS = 20
_SECONDS_REMEMBERED = 60
_LIST_COLUMNS_SQL = """
    SELECT database_name, schema_name, table_name, column_name, data_type
    FROM duckdb_columns()
    WHERE NOT internal AND database_name = current_database()
    ORDER BY 1, 2, 3, column_index
"""
_FIND_VIEW_SQL = "SELECT sql FROM duckdb_views() WHERE [database_name, schema_name, view_name] = ?"
_FIND_KEY_SQL = """
    SELECT constraint_column_names FROM duckdb_constraints()
    WHERE [database_name, schema_name, table_name] = ?
        AND constraint_type IN ('PRIMARY KEY', 'UNIQUE')
    ORDER BY constraint_type
"""

T = TypeVar("T")


class _CatalogTable(NamedTuple):
    """A table or a view in DuckDB's catalog."""

    name_parts: tuple[str, ...]
    """The names of the database, the schema and the table."""
    column_types: dict[str, str]

    @property
    def name(self) -> str:
        """Return the full name, with dots."""
        return ".".join(self.name_parts)

    @property
    def quoted_name(self) -> str:
        """Return the full name, quoted for SQL."""
        return quote_name(*self.name_parts)


class DuckDbSource(Source):
    """Serves the tables of one DuckDB file. Each call reads one committed state of the file."""

    sql_dialect = "duckdb"

    def __init__(self, path: Path, partition_columns: Mapping[str, str]) -> None:
        self._path = path
        self._partition_columns = partition_columns
        self._descriptions: dict[tuple[str, str], tuple[Hashable, Any]] = {}

    def _read(self, read: Callable[[DuckDBPyConnection], T]) -> SnapshotResult[T]:
        return read_without_lock(self._path, read, QUERY_SECONDS)

    def _describe(self, table: str, read: Callable[[DuckDBPyConnection], T]) -> T:
        """Return what `read` says of a table. Opening the file is slow, so the answer is kept."""
        files = read_settled_version(self._path)
        # A view may depend on the clock.
        version = (files, time.time() // _SECONDS_REMEMBERED)
        key = (read.__name__, table)
        known_version, value = self._descriptions.get(key, (None, None))
        if files is None or known_version != version:
            value = self._read(read).value
            self._descriptions[key] = (version, value)
        return cast(T, value)

    def tables(self) -> Iterable[Table]:
        """Return the name of every table and view."""
        catalog = self._read(_read_catalog).value
        return [Table(where=self._path.name, name=table.name, system="duckdb") for table in catalog]

    def table_versions(self, table: str) -> list[Table]:
        """Return the table with its columns and row count. DuckDB has only the current version."""

        def describe(connection: DuckDBPyConnection) -> list[Table]:
            """Read the columns and the count from the same snapshot."""
            match = _find_table(_read_catalog(connection), table)
            if match is None:
                return []
            [(rows,)] = connection.execute(f"SELECT count(*) FROM {match.quoted_name}").fetchall()
            keys = connection.execute(_FIND_KEY_SQL, [list(match.name_parts)]).fetchall()
            version = Table(
                where=self._path.name,
                name=match.name,
                system="duckdb",
                columns=match.column_types,
                rows=rows,
                primary_key=keys[0][0] if keys else (),
            )
            return [version]

        return list(self._describe(table, describe))

    def partitions(self, table: str) -> SourceAnswer[Partition]:
        """Count the rows for each day of the table's date column, as DuckDB has no partitions."""

        def count_days(connection: DuckDBPyConnection) -> list[Partition | Gap]:
            """Choose the column and count its days in the same snapshot."""
            match = _find_table(_read_catalog(connection), table)
            if match is None:
                return []
            count = cache(partial(self._count_rows_by_day, connection, match))
            column = self._choose_day_column(match, count)
            if column is None:
                return []
            if column.objection:
                return [_describe_uncounted(match.name, column)]
            gaps = [_describe_rivals(match.name, column)] if column.rivals else []
            days = [
                part for part in count(column.name) if part.day <= (column.last_day or date.max)
            ]
            return [*days, *gaps]

        result = self._read(count_days)
        if not result.has_writer:
            return result.value
        # A day that looks empty may be loading now, and a rerun would double its rows.
        warning = (
            f"The counts in {self._path.name} may not be final: another process is writing it."
            " Only committed rows were counted."
        )
        gap = Gap(kind="note", subject=self._path.name, text=warning, could_hide_problem=True)
        return [*result.value, gap]

    def day_column(self, table: Table) -> str | None:
        """Return the column that says which day each row belongs to, if there is one."""

        def find_column(connection: DuckDBPyConnection) -> str | None:
            match = _find_table(_read_catalog(connection), table.name)
            if match is None:
                return None
            count = partial(self._count_rows_by_day, connection, match)
            column = self._choose_day_column(match, count)
            return column.name if column and not column.objection else None

        return self._describe(table.name, find_column)

    def _choose_day_column(
        self, table: _CatalogTable, count_days: Callable[[str], list[Partition]]
    ) -> DayColumn | None:
        column = self._get_configured_column(table) or guess_day_column(table.column_types)
        if column:
            return DayColumn(column)
        return infer_day_column(table.column_types, count_days)

    def _get_configured_column(self, table: _CatalogTable) -> str | None:
        name_without_database = ".".join(table.name_parts[1:])
        configured = self._partition_columns
        return configured.get(table.name) or configured.get(name_without_database)

    def _count_rows_by_day(
        self, connection: DuckDBPyConnection, table: _CatalogTable, column: str
    ) -> list[Partition]:
        counts = connection.execute(f"""
            SELECT strftime(day, '%Y%m%d'), n
            FROM (
                SELECT CAST({quote_name(column)} AS DATE) AS day, count(*) AS n
                FROM {table.quoted_name}
                GROUP BY 1
            )
            WHERE year(day) BETWEEN 2000 AND 2099
            ORDER BY day
        """).fetchall()
        return [
            Partition(where=self._path.name, table=table.name, id=day, rows=rows)
            for day, rows in counts
        ]

    def definitions(self, table: str) -> list[SqlDefinition]:
        """Return the SQL of the table, if it is a view."""

        def find_views(connection: DuckDBPyConnection) -> list[SqlDefinition]:
            """Read the view's SQL and the tables that it could read."""
            catalog = _read_catalog(connection)
            match = _find_table(catalog, table)
            if match is None:
                return []
            all_names = tuple(other.name for other in catalog)
            views = connection.execute(_FIND_VIEW_SQL, [list(match.name_parts)]).fetchall()
            return [
                SqlDefinition(
                    where=self._path.name,
                    table=match.name,
                    sql=sql,
                    dialect="duckdb",
                    reads=all_names,
                )
                for (sql,) in views
            ]

        return list(self._describe(table, find_views))

    def query(self, sql: str, max_rows: int) -> Iterable[ExecutedQuery | Row]:
        """Run one SELECT, and return a record of it followed by its rows as text."""

        def select(connection: DuckDBPyConnection) -> list[Row]:
            """Check the statement and run it."""
            statement_types = [statement.type for statement in connection.extract_statements(sql)]
            if statement_types != [StatementType.SELECT]:
                raise SourceError(
                    "DuckDB does not read this as one SELECT, so it was not run.",
                    kind="restricted",
                    subject=self._path.name,
                )
            relation = connection.sql(sql)
            as_text = relation.limit(max_rows).project("CAST(COLUMNS(*) AS VARCHAR)")
            columns = relation.columns
            return [self._build_row(columns, values) for values in as_text.fetchall()]

        rows = self._read(select).value
        executed = ExecutedQuery(
            where=self._path.name, sql=sql, cost="The query was free: DuckDB ran it locally."
        )
        return [executed, *rows]

    def _build_row(self, columns: list[str], values: tuple[str | None, ...]) -> Row:
        texts = ["NULL" if value is None else value for value in values]
        return Row(where=self._path.name, values=dict(zip(columns, texts, strict=True)))


def _read_catalog(connection: DuckDBPyConnection) -> list[_CatalogTable]:
    columns_by_table: dict[tuple[str, ...], dict[str, str]] = {}
    for *name_parts, column, column_type in connection.execute(_LIST_COLUMNS_SQL).fetchall():
        columns_by_table.setdefault(tuple(name_parts), {})[column] = column_type
    return [_CatalogTable(name_parts, columns) for name_parts, columns in columns_by_table.items()]


def _find_table(catalog: list[_CatalogTable], name: str) -> _CatalogTable | None:
    """Return the table whose full name ends with this name, unless none or several do."""
    matches = [table for table in catalog if ends_with_name(table.name, name)]
    if len(matches) != 1:
        return None
    return matches[0]


def _describe_uncounted(table: str, column: DayColumn) -> Gap:
    name = shorten_table_name(table)
    text = (
        f"{name} is not counted by day, so a missing day would not be seen: {column.name} "
        f"{column.objection}. If every day should have rows, say so in the settings, under "
        f'[estate.partition_columns]: "{name}" = "{column.name}".'
    )
    return Gap(kind="note", subject=table, text=text)


def _describe_rivals(table: str, column: DayColumn) -> Gap:
    name = shorten_table_name(table)
    text = (
        f"{name} is counted by the day of {column.name}, but {' or '.join(column.rivals)} would "
        "give other counts. Name its day in the settings, under [estate.partition_columns]: "
        f'"{name}" = "{column.name}".'
    )
    return Gap(kind="note", subject=table, text=text)


def opened(place: Place) -> DuckDbSource:
    """Return the source for the DuckDB file at this place."""
    return DuckDbSource(place.path, place.partition_columns)
