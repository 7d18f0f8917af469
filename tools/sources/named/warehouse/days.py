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
_MAX_DISAGREEMENT = 0.2


class DayColumn(NamedTuple):
    """The column that dates a table's rows."""

    name: str
    rivals: tuple[str, ...] = ()
    """Columns that are as likely to be the day, and give other counts."""


def infer_day_column(
    types: Mapping[str, str], count_days: Callable[[str], Sequence[Partition]]
) -> DayColumn | None:
    """Return the likeliest date or time that has rows every day, if there is one."""
    dates = [name for name, kind in types.items() if kind == "DATE"]
    if len(dates) == 1 and _is_loaded_daily(count_days(dates[0])):
        return DayColumn(dates[0])
    ranks = rank_day_columns(types)
    # Rows move from one day of `updated_at` to another, so its counts say nothing about a load.
    names = [name for name, rank in ranks.items() if not rank.is_text and not is_later_event(name)]
    counts: dict[str, dict[date, int]] = {}
    for name in names[:_MAX_TRIED_COLUMNS]:
        if any(ranks[found] < ranks[name] for found in counts):
            break
        days = count_days(name)
        recent = _select_recent(days)
        if _is_loaded_daily(days) and median(recent.values()) >= _MIN_EVENTS_A_DAY:
            counts[name] = recent
    if not counts:
        return None
    chosen, *others = counts
    rivals = [name for name in others if _disagree(counts[chosen], counts[name])]
    return DayColumn(chosen, tuple(rivals))


def _select_recent(days: Sequence[Partition]) -> dict[date, int]:
    today = datetime.now(UTC).date()
    return {part.day: part.rows for part in days if today - part.day <= _LOOKBACK}


def _is_loaded_daily(days: Sequence[Partition]) -> bool:
    """Return True if seven of eight consecutive days in the past four weeks have rows.

    Counting by any other date, such as a birthday, would make a healthy table look stale. The
    days need not be the latest, since a table must keep its days through an outage.
    """
    if not days or days[-1].day > datetime.now(UTC).date():
        return False
    recent = list(_select_recent(days))
    weeks = zip(recent, recent[_DAYS_IN_WEEK - 1 :], strict=False)
    return any((last - first).days <= _DAYS_IN_WEEK for first, last in weeks)


def _disagree(chosen: Mapping[date, int], other: Mapping[date, int]) -> bool:
    """Return whether two columns differ on some day by more than the rows around midnight."""
    limit = _MAX_DISAGREEMENT * median(chosen.values())
    return any(abs(chosen.get(day, 0) - other.get(day, 0)) > limit for day in {*chosen, *other})
