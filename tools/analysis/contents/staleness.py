"""Tells whether a table is wrong only because it is older than its inputs."""

from collections.abc import Sequence

from sqlglot import exp

from tools.analysis.contents.committed_sql import UNKNOWN_VALUE
from tools.analysis.contents.metrics import NULLS, ROWS
from tools.analysis.contents.other_sql import measure_figures
from tools.analysis.contents.queries import BudgetedQueries
from tools.analysis.contents.shift import Shift
from tools.analysis.contents.tables import CheckedTable
from tools.analysis.writes import is_same_table
from tools.records import Measure
from tools.sources.base import SourceError

_LEAST_CHANGE = 0.01
_MIN_UNDONE_PART = 0.5


def would_rebuild_correct(
    table: CheckedTable, shift: Shift, parents: Sequence[CheckedTable], queries: BudgetedQueries
) -> bool | None:
    """Return whether the table's SQL, run on its inputs now, takes the shift back.

    Return None if the SQL cannot be run for the day, as that of an incremental model cannot.
    """
    query = build_current_query(table, parents)
    if query is None or table.profile is None:
        return None
    try:
        rebuilt = measure_figures(table.profile, [shift.day], query, queries)
        stored = measure_figures(table.profile, [shift.day], None, queries)
    except SourceError:
        return None
    figure = _choose_figure(shift)
    if figure not in rebuilt or figure not in stored:
        return None
    return _is_undone(shift, stored=stored[figure], rebuilt=rebuilt[figure])


def _choose_figure(shift: Shift) -> tuple[Measure, str | None]:
    if shift.is_about_rows:
        return "rows", None
    return "nulls" if shift.metric is NULLS else "sum", shift.column


def _is_undone(shift: Shift, *, stored: float, rebuilt: float) -> bool:
    excess = stored - rebuilt
    if abs(excess) <= _LEAST_CHANGE * abs(stored):
        return False
    if shift.segment is None and shift.metric in (ROWS, NULLS):
        usual = shift.series.predict(shift.day, shift.since or shift.day) or 0
        return abs(rebuilt - usual) <= _MIN_UNDONE_PART * abs(stored - usual)
    # More zeros or negative values lower the total, though their share has risen.
    is_share_of_values = shift.metric.is_share and not shift.is_about_rows
    return (is_share_of_values and shift.metric is not NULLS) or excess * shift.distance > 0


def build_current_query(table: CheckedTable, parents: Sequence[CheckedTable]) -> exp.Query | None:
    """Return the query that fills the table, with the table's own names for its outputs."""
    if table.table is None or not table.scripts or len(table.scripts[0].writes) != 1:
        return None
    script = table.scripts[0]
    if any(is_same_table(name, table.name) for name in script.list_input_tables()):
        return None
    [write] = script.writes
    query = _remove_day_parameters(write.query, parents)
    if UNKNOWN_VALUE in query.sql():
        return None
    if write.target_columns == "by name" or query.is_star:
        return query
    names = table.table.columns if write.target_columns == "in order" else write.target_columns
    if len(names) != len(query.selects):
        return None
    for output, name in zip(list(query.selects), names, strict=True):
        output.replace(exp.alias_(output.unalias(), name, quoted=True))
    return query


def _remove_day_parameters(query: exp.Query, parents: Sequence[CheckedTable]) -> exp.Query:
    """Return a copy that gives every day, of a query whose program picks one day of an input."""
    profiles = [parent.profile for parent in parents if parent.profile]
    day_columns = {(profile.sql.day_column or "").lower() for profile in profiles}
    query = query.copy()
    for condition in list(query.find_all(exp.Predicate)):
        is_on_day = any(
            column.name.lower() in day_columns for column in condition.find_all(exp.Column)
        )
        if is_on_day and (UNKNOWN_VALUE in condition.sql() or condition.find(exp.Placeholder)):
            condition.replace(exp.true())
    return query
