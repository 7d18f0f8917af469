"""Finds the hours of the day in which a table has lost its rows."""

from datetime import date
from itertools import groupby

from policies.sql.aggregates import MIN_GROUP_SIZE
from tools.analysis.contents.baseline import WEEK
from tools.analysis.contents.columns import is_hour, is_time, list_day_columns
from tools.analysis.contents.profile import TableProfile
from tools.analysis.contents.queries import read_number
from tools.records import Segment
from tools.sources.base import SourceError

_COMPARED_WEEKS = 2
_MAX_KEPT_SHARE = 0.1
_MIN_EXPLAINED = 0.7
_MAX_PERIODS = 3
"""Empty hours that are scattered more widely are what a thin day has by chance."""


def find_missing_hours(
    profile: TableProfile, *, day: date, since: date, usual_rows: float, actual_rows: float
) -> Segment | None:
    """Return the hours that are empty or nearly so, if they hold most of the day's lost rows."""
    kept_share = actual_rows / usual_rows if usual_rows else 0
    if not _MAX_KEPT_SHARE < kept_share < 1:
        return None
    counts = _count_rows_by_hour(profile, day, since)
    earlier_rows = sum(earlier for earlier, _ in counts.values())
    if not earlier_rows:
        return None
    usual = {hour: usual_rows * earlier / earlier_rows for hour, (earlier, _) in counts.items()}
    actual = {hour: rows for hour, (_, rows) in counts.items()}
    hours = sorted(hour for hour in counts if actual[hour] < _MAX_KEPT_SHARE * usual[hour])
    usual_in_hours = sum(usual[hour] for hour in hours)
    actual_in_hours = sum(actual[hour] for hour in hours)
    explained = (usual_in_hours - actual_in_hours) / (usual_rows - actual_rows)
    periods = _describe_periods(hours)
    if explained < _MIN_EXPLAINED or len(periods) > _MAX_PERIODS:
        return None
    return Segment(
        label=f"{'hour' if len(hours) == 1 else 'hours'} {', '.join(periods)}",
        columns=(),
        actual=actual_in_hours,
        usual=usual_in_hours,
        explained=min(explained, 1),
    )


def _count_rows_by_hour(
    profile: TableProfile, day: date, since: date
) -> dict[int, tuple[float, float]]:
    """Return each hour's rows in the weeks before the fault, and on the day."""
    hour = _build_hour_sql(profile)
    if hour is None:
        return {}
    sql = profile.sql
    earlier = [other for other in profile.days if since - _COMPARED_WEEKS * WEEK <= other < since]
    source = sql.select_days([*earlier, day])
    try:
        rows = profile.queries.run(
            "SELECT day_hour, COUNTIF(age > 0) AS earlier_rows, COUNTIF(age = 0) AS day_rows "
            f"FROM (SELECT {hour} AS day_hour, {sql.build_age(day)} AS age FROM {source}) "
            f"GROUP BY day_hour HAVING COUNT(*) >= {MIN_GROUP_SIZE}"
        )
    except SourceError:
        return {}
    return {
        int(row["day_hour"]): (read_number(row, "earlier_rows"), read_number(row, "day_rows"))
        for row in rows
        if row["day_hour"].isdigit()
    }


def _build_hour_sql(profile: TableProfile) -> str | None:
    """Return SQL for the hour of a row's event, if a column gives it."""
    table = profile.table
    sql = profile.sql
    for column in profile.columns:
        if is_hour(table, column):
            return sql.quote_column(column)
    for column in [sql.day_column or "", *list_day_columns(table)]:
        if is_time(table, column):
            return f"EXTRACT(HOUR FROM {sql.quote_column(column)})"
    return None


def _describe_periods(hours: list[int]) -> list[str]:
    """Return each run of consecutive hours, such as "16 to 23"."""
    periods = []
    for _, group in groupby(hours, key=lambda hour: hour - hours.index(hour)):
        first, *rest = group
        periods.append(f"{first} to {rest[-1]}" if rest else str(first))
    return periods
