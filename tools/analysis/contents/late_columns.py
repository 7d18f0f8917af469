"""Tells a column that is filled in days later, such as `shipped_at`, from one that has broken.

Both are null on the newest days. But a time says when it was filled, so the older rows show how
full the column was at each age. It is sound if every recent day is as full as that.
"""

from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, timedelta
from math import sqrt

from tools.analysis.contents.columns import may_be_filled_later
from tools.analysis.contents.metrics import NULLS, ROWS, SUM
from tools.analysis.contents.profile import TableProfile
from tools.analysis.contents.series import MAX_ONSET_AGE, DailySeries, Threshold
from tools.analysis.contents.shift import Shift
from tools.analysis.contents.totals import Breakdown, History, name_filled_within

_MAX_DELAY = MAX_ONSET_AGE.days
_BEHIND = Threshold(5.5, 0.1)
_BEHIND_IN_SEGMENT = Threshold(6, 0.25)
_STRAY_SHARE = 0.02
_MAX_TIMED_COLUMNS = 4
"""Each costs a query."""


@dataclass(frozen=True)
class LateColumns:
    """Judges the shifts of one table by when its columns are usually filled."""

    profile: TableProfile
    _delays: dict[str, Breakdown | None] = field(default_factory=dict)

    def explains(self, shift: Shift, *, needs_proof: bool) -> bool:
        """Return whether the shift is only the wait for values that are not due yet.

        Without `needs_proof`, it is enough that the evidence fits.
        """
        if shift.metric not in (NULLS, ROWS, SUM):
            return False
        for column in self._list_timed_columns(shift.day):
            if self._is_state_of(shift, column):
                segment = None
            elif self._is_filled_with(shift, column, needs_proof=needs_proof):
                segment = shift.segment
            else:
                continue
            if self._is_on_time(column, segment, shift):
                return True
        return False

    def narrow(self, shift: Shift) -> Shift:
        """Return a rise in a late column's nulls, dated and measured by what was due by now.

        Its newest days are always emptier than the older ones, so that is no part of the fault.
        """
        column = shift.column
        if shift.metric is not NULLS or column not in self._list_timed_columns(shift.day):
            return shift
        assert column is not None
        delays = self._read_delays(column)
        if delays is None or self._holds_future_times(delays.whole, column):
            return shift
        history = delays.segments.get(shift.segment) if shift.segment else delays.whole
        if history is None or shift.since is None or not _is_often_late(history, column):
            return shift
        last_filled = self._find_last_filled_day(history, column)
        if last_filled and last_filled < shift.day:
            since = last_filled + timedelta(days=1)
            return replace(shift, since=since, last_filled=last_filled)
        behind = [
            day
            for day in history
            if shift.since <= day <= shift.day and self._is_behind(history, column, day, _BEHIND)
        ]
        if not behind:
            return shift
        day = max(behind)
        usual = self._build_series_at_age(history, column, day).predict(day, day)
        return replace(shift, day=day, since=min(behind), usual_at_age=usual)

    def _find_last_filled_day(self, history: History, column: str) -> date | None:
        """Return the newest day in the column, if it is before the table's own newest day."""
        days = []
        for day, totals in history.items():
            before = totals.get_column(name_filled_within(column, -1)).filled
            for delay in range(_MAX_DELAY + 1):
                filled = totals.get_column(name_filled_within(column, delay)).filled
                if filled > before:
                    days.append(day + timedelta(days=delay))
                before = filled
        last = max(days, default=None)
        return last if last and last < self.profile.newest else None

    def _list_timed_columns(self, day: date) -> list[str]:
        """Return the times that are emptier on the day than they were at first."""
        whole = self.profile.totals.whole
        if self.profile.is_summary or day not in whole:
            return []
        columns = []
        for column in self.profile.columns:
            if may_be_filled_later(self.profile.table, column):
                shares = self.profile.build_series(NULLS, column).values
                if shares.get(day, 0) > min(shares.values(), default=1):
                    columns.append(column)
        return columns[:_MAX_TIMED_COLUMNS]

    def _is_state_of(self, shift: Shift, column: str) -> bool:
        """Return whether the shift is in a dimension, such as `status`, that the time follows."""
        if shift.segment is None or shift.metric is not ROWS:
            return False
        are_filled = set()
        for (dimension, _), history in self.profile.break_down(column).segments.items():
            if dimension == shift.segment[0]:
                rows = sum(day.rows for day in history.values())
                filled = sum(day.get_column(column).filled for day in history.values())
                if min(filled, rows - filled) > _STRAY_SHARE * rows:
                    return False
                are_filled.add(2 * filled > rows)
        # A value that loses its rows is a state only if others, with no time yet, gain them.
        return are_filled == {True, False}

    def _is_filled_with(self, shift: Shift, column: str, *, needs_proof: bool) -> bool:
        """Return whether the shift's column is the time, or is filled as often on every day."""
        if shift.metric not in (NULLS, SUM) or shift.column is None:
            return False
        if shift.metric is SUM and shift.distance > 0:
            return False
        if shift.column == column:
            return True
        partly_filled_days = 0
        for day in self.profile.totals.whole.values():
            filled = day.get_column(column).filled
            if abs(day.get_column(shift.column).filled - filled) > _STRAY_SHARE * day.rows:
                return False
            partly_filled_days += _STRAY_SHARE < filled / (day.rows or 1) < 1 - _STRAY_SHARE
        # Two columns that are both all full, and then both all null, may agree by accident.
        return partly_filled_days > 0 or not needs_proof

    def _is_on_time(self, column: str, segment: tuple[str, str] | None, shift: Shift) -> bool:
        delays = self._read_delays(column)
        if delays is None or self._holds_future_times(delays.whole, column):
            return False
        history = delays.segments.get(segment) if segment else delays.whole
        if history is None:
            return False
        threshold = _BEHIND_IN_SEGMENT if segment else _BEHIND
        days = [day for day in history if (shift.since or shift.day) <= day <= shift.day]
        return not any(self._is_behind(history, column, day, threshold) for day in days)

    def _read_delays(self, column: str) -> Breakdown | None:
        if column not in self._delays:
            within = [name_filled_within(column, days) for days in range(-1, _MAX_DELAY + 1)]
            self._delays[column] = self.profile.read_made_up_columns([column, *within])
        return self._delays[column]

    def _holds_future_times(self, history: History, column: str) -> bool:
        """Return whether the column holds plans, which are written before their time."""
        today = datetime.now(UTC).date()
        for day, totals in history.items():
            age = (today - day).days
            if 0 <= age <= _MAX_DELAY:
                past = totals.get_column(name_filled_within(column, age)).filled
                if totals.get_column(column).filled - past > sqrt(totals.rows):
                    return True
        return False

    def _is_behind(self, history: History, column: str, day: date, threshold: Threshold) -> bool:
        """Return whether the day has more nulls than the earlier days had at its age."""
        if not history[day].rows:
            return False
        departure = self._build_series_at_age(history, column, day).compare(day)
        return departure is None or (departure.distance > 0 and departure.passes(threshold))

    def _build_series_at_age(self, history: History, column: str, day: date) -> DailySeries:
        """Return the day's share of nulls, after the share that each earlier day had at its age."""
        age = (self.profile.newest - day).days
        if self.profile.newest >= datetime.now(UTC).date():
            # What is due today may still come.
            age -= 1
        at_that_age = name_filled_within(column, min(age, _MAX_DELAY))
        samples = {other: totals.rows for other, totals in history.items() if totals.rows}
        shares = {
            other: 1 - history[other].get_column(at_that_age).filled / rows
            for other, rows in samples.items()
            if other < day
        }
        shares[day] = 1 - history[day].get_column(column).filled / samples[day]
        return DailySeries(NULLS, shares, samples)


def _is_often_late(history: History, column: str) -> bool:
    """Return whether many of the column's times are on a later day than their rows."""
    filled = sum(day.get_column(column).filled for day in history.values())
    at_once = sum(day.get_column(name_filled_within(column, 0)).filled for day in history.values())
    return filled - at_once > _STRAY_SHARE * filled
