"""Decides whether a daily figure has left its usual range, and finds the day on which it left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from math import copysign, log, sqrt
from statistics import median

from tools.analysis.contents.baseline import WEEK, Baseline
from tools.analysis.contents.metrics import MEAN, TYPICAL, Metric, RatioScale, ShareScale
from tools.analysis.contents.totals import History

MAX_ONSET_AGE = timedelta(days=14)
"""A level that has held for longer is the new normal, unless it is a gross change in values."""
_MAX_GROSS_ONSET_AGE = timedelta(days=28)
_GROSS_DISTANCE = log(8)
_GROSS_SHARE_DISTANCE = 0.6
_MIN_SPREAD = 0.002
_PART_OF_SHIFT = 0.5
"""An earlier day belongs to a shift if it has moved at least this part of the way."""
SUSTAINED_DAYS = 3
_SUSTAINED_PROOF = 0.55
"""Each of several days in a row needs only this part of the deviations that one day needs."""
_SUSTAINED_DISTANCE = log(1.4)
_RANGE_DEVIATIONS = 3
_RATIO_WITHOUT_WEEKDAY = 3
"""With under a week of history, a smaller change in a total may be the weekly rhythm."""
_MIN_DAYS_WITHOUT_ANY = 7
_STEADY_SAMPLE_CHANGE = 0.02
_MAX_UNSEEN_NOISE = 2
"""A few weeks that happen to be calm may understate the noise by this factor."""


@dataclass(frozen=True)
class Threshold:
    """How far a figure must move. It must pass both limits."""

    deviations: float
    distance: float
    """On the figure's scale. For a ratio, that is its logarithm."""

    def tighten(self, factor: float, min_distance: float = 0) -> "Threshold":
        """Return a threshold that is harder to pass."""
        return replace(
            self, deviations=self.deviations * factor, distance=max(self.distance, min_distance)
        )


@dataclass(frozen=True)
class Departure:
    """How a figure on one day differs from the days before `since`."""

    day: date
    since: date
    distance: float
    """It is negative for a fall."""
    noise: float
    baseline: Baseline

    @property
    def deviations(self) -> float:
        """The distance in standard deviations."""
        return abs(self.distance) / self.noise

    def passes(self, *thresholds: Threshold) -> bool:
        """Return whether it is beyond any of the thresholds."""
        return any(
            self.deviations >= threshold.deviations and abs(self.distance) >= threshold.distance
            for threshold in thresholds
        )


class DailySeries:
    """One figure on each day, with the number of rows that it rests on."""

    def __init__(
        self,
        metric: Metric,
        values: Mapping[date, float],
        samples: Mapping[date, float],
        *,
        row_spread: float = 0,
    ) -> None:
        """Create a series. `samples` is empty for summary rows, which have no sampling noise.

        `row_spread` is how much single rows differ on the figure's scale, if that is known.
        """
        self._row_spread = row_spread
        self.metric = metric
        self.values = values
        self._samples = samples
        self._scale = ShareScale() if metric.is_share else RatioScale(values.values())
        self._scaled = {day: self._scale.apply(value) for day, value in values.items()}
        self._baselines: dict[date, Baseline | None] = {}
        self._departures: dict[tuple[date, date], Departure | None] = {}

    @classmethod
    def from_history(
        cls, metric: Metric, history: History, column: str | None, *, is_summary: bool = False
    ) -> "DailySeries":
        """Return a metric's series for one column of a table or a segment."""
        values = {}
        samples = {}
        for day, totals in history.items():
            aggregates = totals.get_column(column)
            value = metric.read(totals.rows, aggregates)
            if value is not None:
                values[day] = value
                samples[day] = metric.count_sample(totals.rows, aggregates)
        if is_summary and not metric.is_share:
            return cls(metric, values, {})
        row_spread = _estimate_log_spread(history, column) if metric.is_logarithm else 0
        return cls(metric, values, samples, row_spread=row_spread)

    def _find_baseline(self, since: date) -> Baseline | None:
        """Return the baseline of the days before one. Each judged day tries the same starts."""
        if since not in self._baselines:
            self._baselines[since] = Baseline.from_days_before(self._scaled, since)
        return self._baselines[since]

    def compare(self, day: date, since: date | None = None) -> Departure | None:
        """Compare the day with those before `since`. Return None if there is too little history."""
        # Each day is judged once for faults, and again for near misses.
        key = (day, since or day)
        if key not in self._departures:
            self._departures[key] = self._measure_departure(*key)
        return self._departures[key]

    def _measure_departure(self, day: date, since: date) -> Departure | None:
        baseline = self._find_baseline(since)
        if baseline is None or day not in self._scaled:
            return None
        distance = baseline.measure_deviation(day, self._scaled[day])
        is_total = self.metric.count is None or not self._samples
        is_small = abs(distance) < log(_RATIO_WITHOUT_WEEKDAY)
        is_new_weekday = is_total and not baseline.knows_weekday(day)
        if is_new_weekday and (is_small or self._recurs_next_week(day, distance)):
            distance = 0
        return Departure(day, since, distance, self._estimate_noise(baseline, day), baseline)

    def _recurs_next_week(self, day: date, distance: float) -> bool:
        """Return whether the figure came back from a move, and then made it again a week later."""

        def is_near(other: date) -> bool:
            return abs(self._scaled[other] - self._scaled[day]) < _PART_OF_SHIFT * abs(distance)

        next_week = day + WEEK
        if next_week not in self._scaled or not is_near(next_week):
            return False
        between = [is_near(other) for other in self._scaled if day < other < next_week]
        return between.count(False) > between.count(True)

    def find_shift(self, day: date, *thresholds: Threshold) -> Departure | None:
        """Return the day's departure from the days before the shift began, if there is a shift."""
        if not self._could_have_moved(day, min(threshold.distance for threshold in thresholds)):
            return None
        # The earliest start is tried first, since a later one has bad days in its baseline.
        starts = [other for other in self._scaled if day - _MAX_GROSS_ONSET_AGE <= other <= day]
        first_day = min(self._scaled)
        for since in sorted(starts):
            if since < day and since - first_day < WEEK:
                continue
            is_long_ago = day - since > MAX_ONSET_AGE
            if is_long_ago and not self._is_gross_step(since):
                continue
            departure = self.compare(day, since)
            if departure is None:
                continue
            if departure.passes(*thresholds) and self._has_held(departure):
                return departure
            if self._is_sustained(departure, thresholds):
                return departure
        return None

    def _is_gross_step(self, day: date) -> bool:
        """Return whether the values on a day are nothing like those of a week before."""
        if self.metric.measure == "rows" or day - WEEK not in self._scaled:
            return False
        least = _GROSS_SHARE_DISTANCE if self.metric.is_share else _GROSS_DISTANCE
        return abs(self._scaled[day] - self._scaled[day - WEEK]) >= least

    def _could_have_moved(self, day: date, distance: float) -> bool:
        """Return False, quickly, for a day that is near most days of its weekday."""
        if day not in self._scaled:
            return False
        weeks = range(1, len(self._scaled) // WEEK.days + 1)
        earlier = [self._scaled.get(day - week * WEEK) for week in weeks]
        changes = sorted(abs(self._scaled[day] - value) for value in earlier if value is not None)
        return not changes or changes[len(changes) * 2 // 3] >= _PART_OF_SHIFT * distance

    def _has_held(self, departure: Departure) -> bool:
        """Return whether the shift shows on every day since its first."""
        return min(self._list_moves(departure)) >= _PART_OF_SHIFT * abs(departure.distance)

    def _is_sustained(self, departure: Departure, thresholds: Sequence[Threshold]) -> bool:
        """Return whether a mean has moved for days on end, though no one day proves it."""
        if self.metric not in (TYPICAL, MEAN) or not self._samples or not departure.distance:
            return False
        if abs(departure.distance) < _PART_OF_SHIFT * _SUSTAINED_DISTANCE:
            return False
        moves = self._list_moves(departure)
        if len(moves) < SUSTAINED_DAYS or min(moves) <= 0 or not self._has_held(departure):
            return False
        weakest = replace(departure, distance=min(moves))
        return weakest.passes(
            *(threshold.tighten(_SUSTAINED_PROOF, _SUSTAINED_DISTANCE) for threshold in thresholds)
        )

    def _list_moves(self, departure: Departure) -> list[float]:
        """Return how far each day since the shift's first has moved in the shift's direction."""
        direction = copysign(1, departure.distance)
        return [
            direction * (value - departure.baseline.predict(day))
            for day, value in self._scaled.items()
            if departure.since <= day <= departure.day
        ]

    def _estimate_noise(self, baseline: Baseline, day: date) -> float:
        """Return the day's standard deviation: that of its history, or what chance alone gives."""
        spread = max(baseline.spread, _MIN_SPREAD)
        if not self._samples:
            return spread
        if self.metric.count is None:
            return max(spread, self._estimate_count_noise(baseline, day))
        sample = self._samples[day]
        by_history = spread * sqrt(max(1, self._usual_sample / sample))
        by_rows = self._row_spread / sqrt(sample)
        # A snapshot has the same rows every day, so it is far steadier than its rows suggest.
        # In a few days of any other table, such calm is only chance.
        if baseline.has_rhythm or self._has_steady_sample:
            by_rows = min(by_rows, _MAX_UNSEEN_NOISE * by_history)
        return max(by_history, by_rows, self.metric.row_spread / sqrt(sample))

    def _estimate_count_noise(self, baseline: Baseline, day: date) -> float:
        """Return the noise that a total has because rows arrive by chance."""
        samples = [self._samples[other] for other in baseline.history]
        if min(samples) == max(samples) > 0:
            # The same number every day is no matter of chance.
            return 0
        same_weekdays = [
            self._samples[other] for other in baseline.history if not (day - other) % WEEK
        ]
        return self.metric.row_spread / sqrt(max(median(same_weekdays or samples), 1))

    @cached_property
    def _usual_sample(self) -> float:
        return median(self._samples.values())

    @cached_property
    def _has_steady_sample(self) -> bool:
        """Whether most days have about the same number of rows, which chance would not give."""
        usual = self._usual_sample
        typical_change = median(abs(sample - usual) for sample in self._samples.values())
        return typical_change <= _STEADY_SAMPLE_CHANGE * usual

    def find_first_of_any(self, day: date) -> Departure | None:
        """Return a departure if the figure was always zero, until a run of days up to this one."""
        nonzero_days = [other for other, value in self.values.items() if value and other <= day]
        if day not in nonzero_days:
            return None
        since = nonzero_days[0]
        days_since = [other for other in self.values if since <= other <= day]
        earlier_count = len([other for other in self.values if other < since])
        is_long_clean = earlier_count >= min(_MIN_DAYS_WITHOUT_ANY, len(self.values) - 1)
        if days_since != nonzero_days or day - since > MAX_ONSET_AGE or not is_long_clean:
            return None
        return self.compare(day, since)

    def predict(self, day: date, since: date) -> float | None:
        """Return the usual value on a day, going by the days before `since`."""
        baseline = self._find_baseline(since)
        return self._invert(baseline.predict(day)) if baseline else None

    def _invert(self, scaled: float) -> float:
        """Return the value at a place on the scale. A trend does not take a count below zero."""
        value = self._scale.invert(scaled)
        return max(value, 0) if self._is_never_negative else value

    @cached_property
    def _is_never_negative(self) -> bool:
        return min(self.values.values()) >= 0

    def list_usual_ranges(self, since: date) -> dict[date, tuple[float, float]]:
        """Return the lowest and the highest usual value on each day."""
        baseline = self._find_baseline(since)
        if baseline is None:
            return {}
        ranges = {}
        for day in self._scaled:
            expected = baseline.predict(day)
            margin = _RANGE_DEVIATIONS * self._estimate_noise(baseline, day)
            ranges[day] = (
                self._invert(expected - margin),
                self._invert(expected + margin),
            )
        return ranges


def _estimate_log_spread(history: History, column: str | None) -> float:
    """Return the standard deviation of the logarithms of a measure's values.

    For log-normal values, it follows from how far the mean is above the geometric mean.
    """
    days = [totals.get_column(column) for totals in history.values()]
    gaps = [
        log(day.total / day.positives) - day.log_total / day.positives
        for day in days
        if day.total > 0 and day.positives
    ]
    return sqrt(2 * max(median(gaps), 0)) if gaps else 0
