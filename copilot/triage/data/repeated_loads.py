"""Words the loads of a day that was loaded too often, and how to load it safely."""

from collections.abc import Sequence

from tools.records import Run


def describe_repeated_loads(loads: Sequence[Run]) -> str:
    """Return the clause that counts a day's loads, which are newest first, and names the last."""
    if len(loads) == 1:
        return f"it was loaded again when {loads[0].id} was cleared after a success"
    return f"it was loaded {len(loads)} times, the extra run being {loads[0].id}"


def describe_reload(table: str, writers: Sequence[Run]) -> str:
    """Return how to load some days again. A loader may append, unless it is known not to."""
    modes = {run.write_modes.get(table, run.writing) for run in writers}
    if modes and modes <= {"replace", "merge"}:
        return "load those days again"
    return "delete those days and then load them once, since the loader may append"
