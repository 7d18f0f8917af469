"""Finds nulls that come from a lookup. A rebuild puts them on every day, so they look usual."""

from tools.analysis.contents.metrics import NULLS
from tools.analysis.contents.tables import CheckedTable, TableLoader
from tools.names import shorten_table_name
from tools.records.measures import format_percent

_MAX_TRACED_COLUMNS = 12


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
        sources = await loader.list_sources(table, column)
        if sources and all(parent.is_undated for parent, _ in sources):
            lookup = shorten_table_name(sources[0][0].name)
            return (
                f"{column} is null in {format_percent(shares[column])} of its newest rows, and "
                f"comes from {lookup}, which has no history to compare"
            )
    return None
