"""Tells an unusual row count that an operator has accepted from a new one."""

from datetime import date

from copilot.evidence.client import ToolClient
from copilot.evidence.table_history import TableState

_MAX_FURTHER_RATIO = 1.3


def is_accepted_volume(state: TableState, day: date, tool_client: ToolClient) -> bool:
    """Return whether the day is one of an accepted change, or has stayed at its level since."""
    for change in tool_client.list_accepted_changes():
        if state.name not in change.tables or change.measure not in ("rows", "duplicates"):
            continue
        if change.since is None or change.day is None or day < change.since:
            continue
        if day <= change.day or _has_same_level(state, change.day, day):
            return True
    return False


def _has_same_level(state: TableState, earlier: date, later: date) -> bool:
    then = state.measure_volume(earlier)
    now = state.measure_volume(later)
    if then is None or now is None:
        return False
    ratio = (now.rows / now.usual_rows) / (then.rows / then.usual_rows)
    return 1 / _MAX_FURTHER_RATIO <= ratio <= _MAX_FURTHER_RATIO
