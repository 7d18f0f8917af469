"""Calendar arithmetic that the standard library lacks."""

from collections.abc import Iterable
from datetime import date, timedelta
from itertools import pairwise


def list_days(first: date, last: date) -> list[date]:
    """Return every day from the first to the last, both included."""
    return [first + timedelta(days=offset) for offset in range((last - first).days + 1)]


def list_intervals(times: Iterable[date]) -> list[timedelta]:
    """Return the time from each day or moment to the next, oldest first."""
    return [later - earlier for earlier, later in pairwise(sorted(times))]


def subtract_month(day: date) -> date:
    """Return the same day of the month before. A month's last day gives that month's last day."""
    end_of_last_month = day.replace(day=1) - timedelta(days=1)
    is_month_end = (day + timedelta(days=1)).day == 1
    if is_month_end:
        return end_of_last_month
    return end_of_last_month.replace(day=min(day.day, end_of_last_month.day))
