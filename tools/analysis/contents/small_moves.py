"""Finds segments whose values have moved too little, or on too few rows, to prove a fault.

A segment is compared with the table's other rows on the same day. That takes out weekdays, month
ends and trends, so all of its history can be pooled, and so can its last few days.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from math import comb, log, sqrt
from statistics import NormalDist, fmean, median
from typing import NamedTuple

from policies.sql.aggregates import MIN_GROUP_SIZE
from tools.analysis.contents.metrics import TYPICAL
from tools.analysis.contents.profile import TableProfile
from tools.analysis.contents.shift import Shift
from tools.analysis.contents.totals import Breakdown, History

_WINDOW_LENGTHS = (1, 2, 3, 5, 7)
_MIN_EARLIER_DAYS = 14
_MIN_MOVE = log(1.22)
"""Less than the 30% that matters, since a few rows can understate a move."""
_FALSE_ALARM_RATE = 0.01
"""How often chance may raise a doubt about a table's ordinary day."""
_INDEPENDENT_WINDOWS = 2
_MIN_DEVIATIONS_IN_GROUP = 2.3
_CHANCE_OF_GROUP_MEMBER = 0.015
_MIN_GROUP = 3
_MAX_MOVES = 4
_MARGIN_OVER_RECORD = 1.1


class _Gap(NamedTuple):
    """How far a segment's logarithms are above those of the other rows."""

    size: float
    weight: float


_Gaps = dict[date, _Gap]


@dataclass(frozen=True)
class _Move:
    """How one segment's values in a window of days differ from those before it."""

    segment: tuple[str, str]
    since: date
    distance: float
    deviations: float
    is_record: bool
    """No earlier window was nearly as far out, as a segment's own weekend or pay day would be."""


def list_small_moves(profile: TableProfile, day: date) -> list[Shift]:
    """Return the moves that are unlikely to be chance, the clearest first."""
    breakdown = profile.break_down()
    columns = [column for column in breakdown.columns if column in profile.measures]
    if profile.is_summary or not columns or not breakdown.segments:
        return []
    test_count = len(columns) * len(breakdown.segments) * _INDEPENDENT_WINDOWS
    min_deviations = NormalDist().inv_cdf(1 - _FALSE_ALARM_RATE / test_count / 2)
    group_count = len(columns) * len(profile.dimensions) * _INDEPENDENT_WINDOWS
    found: list[tuple[str, _Move]] = []
    for column in columns:
        for moves in _measure_dimensions(breakdown, column, day):
            clear = [move for move in moves if move.deviations >= min_deviations]
            clear += _find_group(moves, max_chance=_FALSE_ALARM_RATE / group_count / 2)
            found += [(column, move) for move in clear if _is_large(move) and move.is_record]
    found.sort(key=lambda pair: -pair[1].deviations)
    return [
        Shift(
            metric=TYPICAL,
            column=column,
            day=day,
            since=move.since,
            distance=move.distance,
            series=profile.build_series(TYPICAL, column, breakdown.segments[move.segment]),
            segment=move.segment,
        )
        for column, move in found[:_MAX_MOVES]
    ]


def _is_large(move: _Move) -> bool:
    return abs(move.distance) >= _MIN_MOVE


def _measure_dimensions(breakdown: Breakdown, column: str, day: date) -> Iterator[list[_Move]]:
    """Yield the moves of all of a dimension's segments, for each dimension and window."""
    gaps_by_dimension: dict[str, dict[tuple[str, str], _Gaps]] = {}
    for segment, history in breakdown.segments.items():
        gaps = _list_gaps(history, breakdown.whole, column, last_day=day)
        if day in gaps:
            gaps_by_dimension.setdefault(segment[0], {})[segment] = gaps
    for length in _WINDOW_LENGTHS:
        since = day - timedelta(days=length - 1)
        for gaps_by_segment in gaps_by_dimension.values():
            yield list(_measure_moves(gaps_by_segment, since=since))


def _list_gaps(history: History, whole: History, column: str, *, last_day: date) -> _Gaps:
    gaps = {}
    for day, totals in history.items():
        own = totals.get_column(column)
        everything = whole[day].get_column(column)
        other_count = everything.positives - own.positives
        if day <= last_day and min(own.positives, other_count) >= MIN_GROUP_SIZE:
            other_mean = (everything.log_total - own.log_total) / other_count
            weight = own.positives * other_count / everything.positives
            gaps[day] = _Gap(own.log_total / own.positives - other_mean, weight)
    return gaps


def _measure_moves(
    gaps_by_segment: Mapping[tuple[str, str], _Gaps], *, since: date
) -> Iterator[_Move]:
    earlier_by_segment = {}
    for segment, gaps in gaps_by_segment.items():
        earlier = [gap for day, gap in gaps.items() if day < since]
        if len(earlier) >= _MIN_EARLIER_DAYS:
            earlier_by_segment[segment] = earlier
    variances = {name: _estimate_variance(earlier) for name, earlier in earlier_by_segment.items()}
    usual_variance = median(variances.values()) if variances else 0
    for segment, earlier in earlier_by_segment.items():
        recent = [gap for day, gap in gaps_by_segment[segment].items() if day >= since]
        usual, earlier_weight = _pool(earlier)
        actual, weight = _pool(recent)
        if abs(actual - usual) < _MIN_MOVE / 2:
            yield _Move(segment, since, actual - usual, deviations=0, is_record=False)
            continue
        # A segment's own history may happen to be calm.
        variance = max(variances[segment], (variances[segment] + usual_variance) / 2)
        noise = sqrt(variance * (1 / weight + 1 / earlier_weight))
        size = abs(actual - usual) * sqrt(weight)
        yield _Move(
            segment,
            since,
            distance=actual - usual,
            deviations=abs(actual - usual) / noise if noise else float("inf"),
            is_record=size >= _MARGIN_OVER_RECORD * _find_record(earlier, usual, len(recent)),
        )


def _pool(gaps: Sequence[_Gap]) -> _Gap:
    """Return the weighted mean of the gaps, and its weight."""
    total_weight = sum(weight for _, weight in gaps)
    return _Gap(sum(gap * weight for gap, weight in gaps) / total_weight, total_weight)


def _estimate_variance(gaps: Sequence[_Gap]) -> float:
    """Return the variance of a gap that has a weight of one."""
    usual = _pool(gaps).size
    return fmean(weight * (gap - usual) ** 2 for gap, weight in gaps) * len(gaps) / (len(gaps) - 1)


def _find_record(gaps: Sequence[_Gap], usual: float, length: int) -> float:
    """Return the largest earlier move over as many days, scaled by the root of its weight."""
    windows = (_pool(gaps[start : start + length]) for start in range(len(gaps) - length + 1))
    return max(abs(gap - usual) * sqrt(weight) for gap, weight in windows)


def _find_group(moves: Sequence[_Move], *, max_chance: float) -> list[_Move]:
    """Return the segments that moved the same way, if they are too many to be chance."""
    large = filter(_is_large, moves)
    moved = [move for move in large if move.deviations >= _MIN_DEVIATIONS_IN_GROUP]
    rises = [move for move in moved if move.distance > 0]
    falls = [move for move in moved if move.distance < 0]
    group = max(rises, falls, key=len)
    chance = comb(len(moves), len(group)) * _CHANCE_OF_GROUP_MEMBER ** len(group)
    return group if len(group) >= _MIN_GROUP and chance <= max_chance else []
