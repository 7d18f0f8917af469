"""Tells the rows that only have a new label from those that a renamed value has made wrong."""

from collections.abc import Collection, Sequence

from tools.analysis.contents.explain import ShiftExplainer
from tools.analysis.contents.metrics import ROWS, SUM
from tools.analysis.contents.profile import TableProfile
from tools.analysis.contents.shift import Shift

_MAX_COMPARED_TOTALS = 4
_MAX_CHANGE_PER_ROW = 0.2


def drop_relabelled(
    shifts: Sequence[Shift], profile: TableProfile | None, renames: Collection[tuple[str, str]]
) -> list[Shift]:
    """Return the shifts, except those of a segment whose rows are intact under a new value.

    `renames` are the columns and new values that the code allows for. This may run queries.
    """
    if profile is None or not renames:
        return list(shifts)
    relabelled = set()
    for shift in shifts:
        if shift.segment is None:
            continue
        new_segment = (shift.segment[0], ShiftExplainer(profile, shift, 0).find_new_value() or "")
        if new_segment in renames and _has_same_totals(profile, shift, new_segment):
            relabelled.add(shift.segment)
    # The rows that kept the old value are still judged by their own means and nulls.
    return [
        shift
        for shift in shifts
        if shift.segment not in relabelled or shift.metric not in (ROWS, SUM)
    ]


def _has_same_totals(profile: TableProfile, shift: Shift, new_segment: tuple[str, str]) -> bool:
    """Return whether a row with the new value is worth what one with the old value used to be."""
    assert shift.segment is not None
    since = shift.since or shift.day
    for column in profile.measures[:_MAX_COMPARED_TOTALS]:
        segments = profile.break_down(column).segments
        if shift.segment not in segments or new_segment not in segments:
            return False
        means = []
        for segment, is_before in ((shift.segment, True), (new_segment, False)):
            history = segments[segment]
            days = [day for day in history if (day < since) == is_before]
            totals = profile.build_series(SUM, column, history).values
            rows = sum(history[day].rows for day in days)
            means.append(sum(totals.get(day, 0) for day in days) / max(rows, 1))
        usual, actual = means
        if abs(actual - usual) > _MAX_CHANGE_PER_ROW * abs(usual):
            return False
    return True
