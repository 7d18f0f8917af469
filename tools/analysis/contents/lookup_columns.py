"""Finds columns that come from a lookup. A rebuild changes every day, so they look usual."""

from collections.abc import Sequence

from tools.analysis.contents.metrics import NULLS
from tools.analysis.contents.tables import CheckedTable, TableLoader
from tools.names import shorten_table_name
from tools.records.measures import format_percent

_MAX_TRACED_COLUMNS = 12
_MAX_HOPS = 6


async def describe_lookup_nulls(table: CheckedTable, loader: TableLoader) -> str | None:
    """Return a column whose nulls no history can judge, as a clause, if the table has one."""
    profile = table.profile
    if profile is None:
        return None
    shares = {
        column: profile.build_series(NULLS, column).values.get(profile.newest, 0)
        for column in profile.focus or profile.columns
    }
    with_nulls = [column for column, share in shares.items() if share]
    for column in with_nulls[:_MAX_TRACED_COLUMNS]:
        lookup = await _find_lookup(table, column, loader)
        if lookup:
            return (
                f"{column} is null in {format_percent(shares[column])} of its newest rows, and "
                f"comes from {lookup}, which has no history to compare"
            )
    return None


async def describe_named_column(
    table: CheckedTable, words: Sequence[str], loader: TableLoader
) -> str | None:
    """Return a column that the words name, and whose values no history can judge, as a clause."""
    if table.profile is None:
        return None
    for column in filter(None, map(table.spell, words)):
        lookup = await _find_lookup(table, column, loader)
        if lookup:
            return f"{column} comes from {lookup}, which has no history to compare"
    return None


async def _find_lookup(table: CheckedTable, column: str, loader: TableLoader) -> str | None:
    """Return the short name of the table with no days that alone supplies the column."""
    for _ in range(_MAX_HOPS):
        sources = await loader.list_sources(table, column)
        if sources and all(parent.is_undated for parent, _ in sources):
            return shorten_table_name(sources[0][0].name)
        if len(sources) != 1:
            break
        [(table, column)] = sources
    return None
