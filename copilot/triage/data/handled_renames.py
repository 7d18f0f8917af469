"""Finds the commit with which a team has adapted its code to a value that a source renamed."""

import re
from datetime import UTC, datetime

from copilot.evidence.client import ToolClient
from copilot.evidence.lineage import fetch_lineage
from copilot.evidence.run_history import RunHistory, get_start_time
from copilot.triage.data.commits import SqlChange, list_sql_changes
from tools.records import MeasureShift

_MAX_TABLES = 30


def read_new_value(shift: MeasureShift) -> tuple[str, str] | None:
    """Return the column and the value under which the shift's lost rows now are, if any."""
    if not shift.column or not shift.replaced_by:
        return None
    return shift.column, shift.replaced_by.removeprefix(f"{shift.column} = ")


async def find_handling_change(
    shift: MeasureShift, history: RunHistory, tool_client: ToolClient
) -> SqlChange | None:
    """Return a change that names the new value in a later model or its lookup, once it is built."""
    renamed = read_new_value(shift)
    if renamed is None:
        return None
    lineage = await fetch_lineage(tool_client, downstream_of=[shift.table])
    later = lineage.traverse([shift.table], "downstream")[1:_MAX_TABLES]
    lineage = await fetch_lineage(tool_client, upstream_of=later)
    since = shift.since or shift.day or datetime.now(UTC).date()
    for table in later:
        lookups = [parent for parent in lineage.list_parents(table) if parent not in later]
        for changed in [table, *(lookup for lookup in lookups if lookup != shift.table)]:
            for change in await list_sql_changes(changed, [], since, tool_client):
                if _adds_value(change, renamed[1]) and _is_built(table, change, history):
                    return change
    return None


def _adds_value(change: SqlChange, value: str) -> bool:
    """Return whether the value is new in the code, as a string or as a field of a seed."""
    pattern = re.compile(rf"""(?:^|['",]){re.escape(value)}(?:$|['",])""")
    added, removed = (change.hunk.list_lines_marked(mark) for mark in "+-")
    return any(map(pattern.search, added)) and not any(map(pattern.search, removed))


def _is_built(table: str, change: SqlChange, history: RunHistory) -> bool:
    return any(
        run.state == "succeeded" and get_start_time(run) >= change.commit.time
        for run in history.list_writers(table)
    )
