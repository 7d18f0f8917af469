"""Finds the column that dates a table's rows, and the rows on each recent day."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from policies.sql.aggregates import MIN_GROUP_SIZE
from tools.analysis.contents.baseline import MIN_HISTORY_DAYS
from tools.analysis.contents.columns import is_text, list_day_columns
from tools.analysis.contents.queries import BudgetedQueries, read_number
from tools.analysis.table_sql import TableSql
from tools.dates import list_days
from tools.records import Partition, Table
from tools.sources.base import MAX_LOOKBACK_DAYS, SourceError, catch_source_errors

WINDOW_DAYS = 49
_AFTER_ASKED_DAY = timedelta(days=7)
"""The days after an asked one show whether its fault has lasted. Each costs a day of history."""
_MAX_TRIED_COLUMNS = 2
_MIN_FILLED_SHARE = 0.6
"""A guessed day column must have rows on this share of its days. A birthday does not."""


@dataclass(frozen=True)
class DatedRows:
    """A table's day column, and its rows on each day from the first to the last that has any."""

    sql: TableSql
    rows_by_day: dict[date, int]
    """Oldest first."""


def find_dated_rows(
    table: Table, queries: BudgetedQueries, *, today: date, last_asked: date | None
) -> DatedRows | None:
    """Return the weeks up to the newest day, or None if no column dates the table's rows."""
    declared = queries.source.day_column(table)
    last = min(today, last_asked + _AFTER_ASKED_DAY) if last_asked else today
    candidates = [declared] if declared else list_day_columns(table)[:_MAX_TRIED_COLUMNS]
    for column in candidates:
        sql = TableSql(table.name, queries.dialect, column, is_day_text=is_text(table, column))
        counts = _read_partitions(table, queries) if declared else {}
        rows_by_day = _select_window(counts or _count_days(sql, queries, last), last)
        if rows_by_day and (declared or _is_daily(rows_by_day)):
            return DatedRows(sql, rows_by_day)
    return None


def find_end_of_events(sql: TableSql, queries: BudgetedQueries, day: date) -> datetime | None:
    """Return the end of the day's last hour that has rows. The day column must be a time."""
    hour = f"EXTRACT(HOUR FROM {sql.quote_column(sql.day_column or '')})"
    try:
        rows = queries.run(
            f"SELECT MAX({hour}) AS last_hour FROM {sql.select_days([day])} "
            f"HAVING COUNT(*) >= {MIN_GROUP_SIZE}"
        )
    except SourceError:
        return None
    if not rows:
        return None
    hours = read_number(rows[0], "last_hour") + 1
    return datetime.combine(day, time(), UTC) + timedelta(hours=hours)


def _read_partitions(table: Table, queries: BudgetedQueries) -> dict[date, int]:
    if table.buffered:
        # Streamed rows are in no partition yet.
        return {}
    counts: dict[date, int] = {}
    for part in catch_source_errors(lambda: queries.source.partitions(table.name)):
        if isinstance(part, Partition) and part.is_within_day:
            counts[part.day] = counts.get(part.day, 0) + part.rows
    return counts


def _count_days(sql: TableSql, queries: BudgetedQueries, last: date) -> dict[date, int]:
    """Count the rows on each day of a table that has no partitions to list, such as a view."""
    newest = _find_newest_day(sql, queries, last)
    if newest is None:
        return {}
    counts = ", ".join(f"COUNTIF(age = {age}) AS rows_{age}" for age in range(WINDOW_DAYS))
    window = sql.select_period(newest - timedelta(days=WINDOW_DAYS - 1), newest)
    [row] = queries.run(
        f"SELECT {counts} FROM (SELECT {sql.build_age(newest)} AS age FROM {window})"
    )
    return {
        newest - timedelta(days=age): int(read_number(row, f"rows_{age}"))
        for age in range(WINDOW_DAYS)
    }


def _find_newest_day(sql: TableSql, queries: BudgetedQueries, last: date) -> date | None:
    # One window back is enough for a table that is up to date, and reads far less.
    for lookback in (WINDOW_DAYS, MAX_LOOKBACK_DAYS):
        rows = queries.run(sql.build_newest_day_sql(last, lookback))
        if rows:
            return date.fromisoformat(rows[0]["newest"])
    return None


def _select_window(counts: dict[date, int], last: date) -> dict[date, int]:
    filled = [day for day, rows in counts.items() if rows and day <= last]
    if not filled:
        return {}
    newest = max(filled)
    first = min(day for day in filled if (newest - day).days < WINDOW_DAYS)
    return {day: counts.get(day, 0) for day in list_days(first, newest)}


def _is_daily(rows_by_day: dict[date, int]) -> bool:
    filled_count = len([rows for rows in rows_by_day.values() if rows])
    return filled_count > MIN_HISTORY_DAYS and filled_count >= _MIN_FILLED_SHARE * len(rows_by_day)
