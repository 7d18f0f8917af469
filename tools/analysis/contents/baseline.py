"""Says what a daily series should be on a day, from earlier days alone.

The series must be on a scale where its noise is about even, such as logarithms.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from itertools import combinations
from math import sqrt
from statistics import median
from typing import Self

from tools.dates import subtract_month

MIN_HISTORY_DAYS = 3
WEEK = timedelta(days=7)
_MIN_WEEKLY_CHANGES = 7
_WEEKS_IN_LEVEL = 5
_MIN_WEEKS_TO_OUTVOTE = 3
_MIN_VALUES_FOR_UPPER_QUANTILE = 14
# For normal noise, half of the errors are within 0.67 standard deviations, and 80% within 1.28.
_DEVIATIONS_BY_QUANTILE = {0.5: 0.6745, 0.8: 1.2816}
_ERROR_OF_LEVEL = 1.15
"""The expected value is itself an estimate, which widens the error by this factor."""
_DOUBT_OF_SHORT_HISTORY = 6
"""A spread that comes from this many values is doubled, and one from more is widened less."""

Series = Mapping[date, float]


@dataclass(frozen=True)
class Baseline:
    """The weekly rhythm, trend and noise of a series."""

    history: Series
    daily_trend: float
    spread: float
    """The standard deviation of a day's error. It is zero for a series that never varies."""
    has_rhythm: bool
    """There are enough weeks to compare a day with the same weekday."""

    @classmethod
    def from_days_before(cls, series: Series, first_judged: date) -> Self | None:
        """Return the baseline of the days before one, or None if there are too few."""
        history = {day: value for day, value in series.items() if day < first_judged}
        if len(history) < MIN_HISTORY_DAYS:
            return None
        changes = [
            value - history[day - WEEK] for day, value in history.items() if day - WEEK in history
        ]
        if len(changes) < _MIN_WEEKLY_CHANGES:
            spread = _estimate_spread(list(history.values()))
            return cls(history, daily_trend=0, spread=spread, has_rhythm=False)
        # A change from one week to the next has the noise of two days.
        spread = _estimate_spread(changes) / sqrt(2) * _ERROR_OF_LEVEL
        # Weekly changes are noisy, and longer ones mistake a step for a trend. Both must show it.
        trend = median([0, median(changes) / WEEK.days, _estimate_long_trend(history)])
        return cls(history, daily_trend=trend, spread=spread, has_rhythm=True)

    def predict(self, day: date) -> float:
        """Return the usual value on the day."""
        # A search for a shift's first day asks this for the same days many times.
        if day not in self._predictions:
            same_weekdays = self._list_same_weekdays(day) if self.has_rhythm else []
            self._predictions[day] = median(same_weekdays or self.history.values())
        return self._predictions[day]

    def knows_weekday(self, day: date) -> bool:
        """Return whether the history has a day of the same weekday."""
        return any(other != day for other in self._days_by_weekday[day.weekday()])

    def measure_deviation(self, day: date, value: float) -> float:
        """Return how far the value is above the nearest value that is usual on the day."""
        expected = self.predict(day)
        # A trend may have ended with the history, and a short one may be chance.
        usual_values = [expected, expected - self.daily_trend * (day - self._last_day).days]
        same_weekdays = [other for other in self._days_by_weekday[day.weekday()] if other != day]
        if len(same_weekdays) < _MIN_WEEKS_TO_OUTVOTE or not self.has_rhythm:
            usual_values += self._list_same_weekdays(day)
        # A month's last day, or its pay day, stands out as it did a month before.
        month_before = subtract_month(day)
        if month_before in self.history:
            usual_values.append(expected + self.history[month_before] - self.predict(month_before))
        if min(usual_values) <= value <= max(usual_values):
            return 0
        return min((value - usual for usual in usual_values), key=abs)

    @cached_property
    def _predictions(self) -> dict[date, float]:
        return {}

    @cached_property
    def _last_day(self) -> date:
        return max(self.history)

    @cached_property
    def _days_by_weekday(self) -> dict[int, list[date]]:
        days = defaultdict(list)
        for day in self.history:
            days[day.weekday()].append(day)
        return days

    def _list_same_weekdays(self, day: date) -> list[float]:
        """Return the values on the nearest days of the same weekday, moved along the trend."""
        others = [other for other in self._days_by_weekday[day.weekday()] if other != day]
        others.sort(key=lambda other: abs(day - other))
        return [
            self.history[other] + self.daily_trend * (day - other).days
            for other in others[:_WEEKS_IN_LEVEL]
        ]


def _estimate_long_trend(history: Series) -> float:
    """Return the median change a day between any two days of the same weekday."""
    by_weekday = defaultdict(list)
    for day, value in history.items():
        by_weekday[day.weekday()].append((day.toordinal(), value))
    return median(
        (later - earlier) / (later_day - earlier_day)
        for points in by_weekday.values()
        for (earlier_day, earlier), (later_day, later) in combinations(points, 2)
    )


def _estimate_spread(values: Sequence[float]) -> float:
    """Return a standard deviation that a few odd days do not inflate."""
    middle = median(values)
    errors = sorted(abs(value - middle) for value in values)
    quantile = 0.8 if len(errors) >= _MIN_VALUES_FOR_UPPER_QUANTILE else 0.5
    spread = errors[int(quantile * len(errors))] / _DEVIATIONS_BY_QUANTILE[quantile]
    shortness = _DOUBT_OF_SHORT_HISTORY / len(errors)
    return spread * (1 + shortness * sqrt(shortness))
