"""Measures a table's freshness, rows, duplicate keys and nulls, against the week before."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from statistics import median
from typing import Literal

from policies.sql.lexer import Dialect
from tools.analysis.byte_budget import ByteBudget
from tools.analysis.guarded_query import run_guarded_query
from tools.analysis.health_sql import HealthCounts, HealthSqlBuilder
from tools.day_columns import LOAD_METADATA
from tools.names import split_words
from tools.records import (
    DeniedRequest,
    ExecutedQuery,
    Gap,
    HealthMeasure,
    Partition,
    Row,
    Table,
    format_time,
)
from tools.records.measures import format_percent
from tools.sources.base import (
    TOO_COSTLY,
    NotFoundError,
    SourceAnswer,
    SourceNote,
    catch_source_errors,
)

MAX_COLUMNS = 100
_SEARCHED_DAYS = 35
_SUPPORTED_YEARS = range(1900, 9999)

_HealthItem = HealthMeasure | ExecutedQuery | SourceNote


def measure_table_health(
    budget: ByteBudget, name: str, day: str, key: Sequence[str]
) -> Iterator[_HealthItem]:
    """Yield the findings about a table, and then the queries that they cost.

    Yield nothing if the source is not a warehouse or does not have the table.
    """
    source = budget.source
    dialect = source.sql_dialect
    if not dialect:
        return
    for version in list(source.table_versions(name)):
        if isinstance(version, Table):
            yield from _measure_version(budget, version, dialect=dialect, day=day, key=key)
        else:
            yield version


def _measure_version(
    budget: ByteBudget, table: Table, dialect: Dialect, day: str, key: Sequence[str]
) -> Iterator[_HealthItem]:
    columns = list_plain_columns(table)
    key_columns = _resolve_key(key, table, columns) or guess_key(table.name, columns)
    builder = HealthSqlBuilder(
        table=table.name,
        dialect=dialect,
        day_column=budget.source.day_column(table),
        key=key_columns,
        columns=columns[:MAX_COLUMNS],
    )
    if table.partition_column and not table.partitioned:
        raise NotFoundError(
            f"{table.name} is partitioned by a range of {table.partition_column}, "
            "so it has no days.",
            kind="not_supported",
            subject=table.name,
        )
    check = _HealthCheck(budget, table, builder=builder, is_key_guessed=not key)
    items = list(check.run(_parse_day(day)))
    yield from (item for item in items if not isinstance(item, ExecutedQuery))
    yield from (item for item in items if isinstance(item, ExecutedQuery))
    if not key_columns:
        yield Gap(
            kind="not_checked",
            subject=table.name,
            text=f"No column of {table.name} looks like a key. To count duplicates, name one.",
        )
    if len(columns) > MAX_COLUMNS:
        yield Gap(
            kind="truncated",
            subject=table.name,
            text=(
                f"Nulls were counted in the first {MAX_COLUMNS} of "
                f"{table.name}'s {len(columns)} columns."
            ),
        )


class _HealthCheck:
    """Runs the queries for one table, and describes their results."""

    def __init__(
        self, budget: ByteBudget, table: Table, builder: HealthSqlBuilder, is_key_guessed: bool
    ) -> None:
        self._budget = budget
        self._source = budget.source
        self._table = table
        self._builder = builder
        self._is_key_guessed = is_key_guessed
        self._today = datetime.now(UTC).date()

    def run(self, day: date | None) -> Iterator[_HealthItem]:
        """Yield the findings for a day. With no day, use the newest day that has rows."""
        if not self._builder.day_column:
            yield from self._describe_freshness(newest=None)
            yield self._build_unchecked_gap(
                f"{self._table.name} has no column that dates its rows, "
                "so it was measured whole, with no comparison."
            )
            yield from self._count(day=None)
            return
        past_days = []
        for item in self._find_days_with_rows():
            if not isinstance(item, date):
                yield item
            elif item <= self._today:
                past_days.append(item)
        newest = max(past_days, default=None)
        yield from self._describe_freshness(newest)
        yield from self._count(day or newest or self._today)

    def _find_days_with_rows(self) -> Iterator[date | ExecutedQuery | SourceNote]:
        has_days = False
        for item in catch_source_errors(lambda: self._source.partitions(self._table.name)):
            if not isinstance(item, Partition):
                yield item
            elif item.rows and item.is_within_day:
                has_days = True
                yield item.day
        if has_days:
            return
        # A view has no partitions, so its last weeks are searched.
        for result in self._query(self._builder.build_newest_day_sql(self._today, _SEARCHED_DAYS)):
            if isinstance(result, Row):
                yield date.fromisoformat(result.values["newest"])
            else:
                yield result

    def _describe_freshness(self, newest: date | None) -> Iterator[HealthMeasure]:
        table = self._table
        facts = []
        if newest == self._today:
            facts.append(f"has rows up to {newest} (today)")
        elif newest:
            facts.append(f"has rows up to {newest} ({(self._today - newest).days} day(s) ago)")
        if table.modified:
            facts.append(f"was last written at {format_time(table.modified)}")
        if table.buffered:
            facts.append(f"has about {table.buffered:,} rows in its streaming buffer")
        if facts:
            yield self._build_measure("freshness", f"{table.name} {' and '.join(facts)}.")

    def _count(self, day: date | None) -> Iterator[_HealthItem]:
        """Yield the counts. If they cost too much, try again without counting nulls."""
        builder = self._builder
        results = list(self._query(builder.build_counts_sql(day)))
        denial = _find_cost_denial(results)
        if denial:
            yield self._build_unchecked_gap(
                f"Nulls were not counted in {self._table.name}. {denial.reason}"
            )
            builder = replace(builder, columns=())
            results = list(self._query(builder.build_counts_sql(day)))
        for result in results:
            if not isinstance(result, Row):
                yield result
                continue
            current, baseline, daily_rows = builder.parse_counts(result)
            yield self._build_measure("rows", self._describe_rows(current.rows, day, daily_rows))
            if current.rows:
                yield from self._describe_rates(current, baseline)

    def _describe_rows(self, rows: int, day: date | None, daily_rows: list[int]) -> str:
        opening = f"{self._table.name} has {rows:,} rows"
        if day is None:
            return f"{opening} in all."
        period = f"for {day} so far" if day == self._today else f"for {day}"
        if not daily_rows:
            return f"{opening} {period}, and none for the week before."
        return (
            f"{opening} {period}, against a median of {median(daily_rows):,.0f} "
            f"on {len(daily_rows)} day(s) of the week before."
        )

    def _describe_rates(
        self, current: HealthCounts, baseline: HealthCounts
    ) -> Iterator[HealthMeasure]:
        if self._builder.key:
            label = "the likely key" if self._is_key_guessed else "the key"
            columns = ", ".join(self._builder.key)
            share = _describe_share(current.duplicates, current.rows)
            usual = _describe_usual_share(baseline.duplicates, baseline.rows)
            finding = f"Duplicates of {label} ({columns}) make up {share}{usual}."
            measure = self._build_measure("duplicates", finding)
            yield _add_shares(
                measure,
                self._builder.key,
                share=_divide(current.duplicates, current.rows),
                usual_share=_divide(baseline.duplicates, baseline.rows),
            )
        for column, finding in _describe_nulls(current, baseline):
            measure = self._build_measure("nulls", finding)
            if column:
                measure = _add_shares(
                    measure,
                    [column],
                    share=_divide(current.nulls[column], current.rows),
                    usual_share=_divide(baseline.nulls[column], baseline.rows),
                )
            yield measure

    def _query(self, sql: str) -> SourceAnswer[ExecutedQuery | Row]:
        return catch_source_errors(lambda: run_guarded_query(self._budget, sql))

    def _build_measure(
        self, measure: Literal["freshness", "rows", "duplicates", "nulls"], finding: str
    ) -> HealthMeasure:
        return HealthMeasure(
            where=self._table.where, table=self._table.name, measure=measure, finding=finding
        )

    def _build_unchecked_gap(self, text: str) -> Gap:
        return Gap(kind="not_checked", subject=self._table.name, text=text)


def _divide(count: int, rows: int) -> float | None:
    return count / rows if rows else None


def _add_shares(
    measure: HealthMeasure,
    columns: Sequence[str],
    *,
    share: float | None,
    usual_share: float | None,
) -> HealthMeasure:
    return measure.model_copy(
        update={"columns": tuple(columns), "share": share, "usual_share": usual_share}
    )


def _find_cost_denial(results: Sequence[object]) -> DeniedRequest | None:
    for result in results:
        if isinstance(result, DeniedRequest) and result.rule == TOO_COSTLY:
            return result
    return None


def _describe_nulls(
    current: HealthCounts, baseline: HealthCounts
) -> Iterator[tuple[str | None, str]]:
    """Yield each column with nulls and its finding, greatest change first, and then the rest."""
    without_nulls = []
    changes = {}
    for name, nulls in current.nulls.items():
        if nulls or baseline.nulls[name]:
            usual_share = baseline.nulls[name] / max(baseline.rows, 1)
            changes[name] = abs(nulls / current.rows - usual_share)
        else:
            without_nulls.append(name)
    for name in sorted(changes, key=lambda name: -changes[name]):
        share = _describe_share(current.nulls[name], current.rows)
        usual = _describe_usual_share(baseline.nulls[name], baseline.rows)
        yield name, f"Nulls in {name} make up {share}{usual}."
    if without_nulls:
        yield None, f"There are no nulls in {', '.join(without_nulls)}."


def _describe_share(count: int, rows: int) -> str:
    return f"{count:,} of {rows:,} rows ({format_percent(count / rows)})"


def _describe_usual_share(count: int, rows: int) -> str:
    if not rows:
        return ""
    return f", against {format_percent(count / rows)} in the week before"


def _parse_day(text: str) -> date | None:
    """Return the date, or None for empty text. Raise `NotFoundError` if it cannot be used."""
    if not text:
        return None
    try:
        day = date.fromisoformat(text)
    except ValueError as error:
        message = f"{text} is not a date."
        raise NotFoundError(message, kind="not_understood", subject=text) from error
    if day.year not in _SUPPORTED_YEARS:
        message = f"{text} is too far off to be a day of data."
        raise NotFoundError(message, kind="not_supported", subject=text)
    return day


def _resolve_key(key: Sequence[str], table: Table, columns: Sequence[str]) -> list[str]:
    """Return the key's columns as the table spells them. Raise `NotFoundError` if it lacks one."""
    if list(key) == ["*"]:
        return list(list_content_columns(table))
    spellings = {name.lower(): name for name in columns}
    for name in key:
        if name.lower() not in spellings:
            raise NotFoundError(
                f"{table.name} has no column {name} to use as a key.", subject=table.name
            )
    return list(dict.fromkeys(spellings[name.lower()] for name in key))


def list_plain_columns(table: Table) -> list[str]:
    """Return the columns that a query can read cheaply, which leaves out BigQuery's records."""
    if table.system == "duckdb":
        return list(table.columns)
    # A record costs all of its fields to read, and a field may be inside an array.
    return [name for name, kind in table.columns.items() if kind != "RECORD" and "." not in name]


def list_content_columns(table: Table) -> tuple[str, ...]:
    """Return the columns in which two copies of a row are the same."""
    columns = list_plain_columns(table)[:MAX_COLUMNS]
    return tuple(name for name in columns if not LOAD_METADATA.search(name))


def guess_key(table: str, columns: Sequence[str]) -> list[str]:
    """Return the one column that is most likely the table's key, or an empty list.

    That is `id`, or `order_id` in a table of orders, or a first column that is named like a key.
    """
    candidates = ["id"]
    for noun in reversed(split_words(table.rpartition(".")[2])):
        # The noun may be a plural that ends in -s, -es or -ies.
        singulars = (noun, noun[:-1], noun[:-2], f"{noun[:-3]}y")
        candidates += [f"{singular}_id" for singular in singulars]
    if columns and columns[0].lower().endswith(("_id", "_key", "uuid")):
        candidates.append(columns[0].lower())
    spellings = {name.lower(): name for name in columns}
    for candidate in candidates:
        if candidate in spellings:
            return [spellings[candidate]]
    return []
