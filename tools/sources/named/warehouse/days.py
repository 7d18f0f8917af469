"""Chooses the column by which a table's rows are counted, when its name does not settle that."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from statistics import median
from typing import NamedTuple

from tools.day_columns import is_later_event, rank_day_columns
from tools.records import Partition

_DAYS_IN_WEEK = 7
_LOOKBACK = timedelta(weeks=4)
_MAX_TRIED_COLUMNS = 4
_MIN_EVENTS_A_DAY = 10
"""With fewer, a day can be empty by chance, as in a table of customers."""
_MIN_STEADY_SHARE = 0.9
"""A small table with the same count on this share of its days is filled by a job, not by chance."""
_MAX_STRAY_SHARE = 0.01
_MAX_DISAGREEMENT = 0.2


class DayColumn(NamedTuple):
    """The column that dates a table's rows."""

    name: str
    rivals: tuple[str, ...] = ()
    """Columns that are as likely to be the day, and give other counts."""
    last_day: date | None = None
    """Rows after this day are strays in the future, which would hide a table that has stopped."""
    objection: str | None = None
    """Why the table is not counted by this column, although no other is likelier."""


def infer_day_column(
    types: Mapping[str, str], count_days: Callable[[str], Sequence[Partition]]
) -> DayColumn | None:
    """Return the likeliest date or time that has recent rows, if there is one."""
    today = datetime.now(UTC).date()
    dates = [name for name, kind in types.items() if kind == "DATE"]
    if len(dates) == 1:
        days = count_days(dates[0])
        if _is_loaded_daily(_select_recent(days)) and not _reaches_into_future(days):
            return DayColumn(dates[0], last_day=today)
    ranks = rank_day_columns(types)
    # Rows move from one day of `updated_at` to another, so its counts say nothing about a load.
    names = [name for name, rank in ranks.items() if not rank.is_text and not is_later_event(name)]
    counts: dict[str, dict[date, int]] = {}
    refused = []
    for name in names[:_MAX_TRIED_COLUMNS]:
        if any(ranks[found] < ranks[name] for found in counts):
            break
        days = count_days(name)
        recent = _select_recent(days)
        if len(recent) < _DAYS_IN_WEEK:
            continue
        objection = _find_objection(days)
        if objection:
            refused.append(DayColumn(name, objection=objection))
        else:
            counts[name] = recent
    if not counts:
        return next(iter(refused), None)
    chosen, *others = counts
    rivals = [name for name in others if _disagree(counts[chosen], counts[name])]
    return DayColumn(chosen, tuple(rivals), last_day=today)


def _find_objection(days: Sequence[Partition]) -> str | None:
    """Return why a day with no rows would not show that a load is missing, or None if it would."""
    recent = _select_recent(days)
    if _reaches_into_future(days):
        return "has many rows in the future"
    if not _is_loaded_daily(recent):
        return "has no rows on many days"
    usual = median(recent.values())
    steady_days = [day for day, rows in recent.items() if rows == usual]
    if usual < _MIN_EVENTS_A_DAY and len(steady_days) < _MIN_STEADY_SHARE * len(recent):
        return "has so few rows a day that a day can be empty by chance"
    return None


def _select_recent(days: Sequence[Partition]) -> dict[date, int]:
    today = datetime.now(UTC).date()
    return {part.day: part.rows for part in days if today - _LOOKBACK <= part.day <= today}


def _reaches_into_future(days: Sequence[Partition]) -> bool:
    """Return whether more than a few strays are dated ahead, as in a table of bookings."""
    # East of UTC, a local time is already tomorrow's for part of each day.
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    future_rows = sum(part.rows for part in days if part.day > tomorrow)
    recent_rows = sum(_select_recent(days).values())
    return future_rows > max(1, _MAX_STRAY_SHARE * recent_rows)


def _is_loaded_daily(recent: Mapping[date, int]) -> bool:
    """Return True if seven of eight consecutive days in the past four weeks have rows.

    Counting by any other date, such as a birthday, would make a healthy table look stale. The
    days need not be the latest, since a table must keep its days through an outage.
    """
    days = list(recent)
    weeks = zip(days, days[_DAYS_IN_WEEK - 1 :], strict=False)
    return any((last - first).days <= _DAYS_IN_WEEK for first, last in weeks)


def _disagree(chosen: Mapping[date, int], other: Mapping[date, int]) -> bool:
    """Return whether two columns differ on some day by more than the rows around midnight."""
    limit = _MAX_DISAGREEMENT * median(chosen.values())
    return any(abs(chosen.get(day, 0) - other.get(day, 0)) > limit for day in {*chosen, *other})
