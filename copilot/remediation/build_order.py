"""Tells from the order of builds and commits whether a table still holds what faulty code wrote.

Queries cannot always tell: a table that is rebuilt whole agrees with its own past.
"""

from dataclasses import dataclass
from datetime import datetime

from copilot.evidence.run_history import RunHistory, get_start_time


@dataclass(frozen=True, kw_only=True)
class FaultyPeriod:
    """The time during which a table's code was wrong."""

    table: str
    began: datetime
    corrected: datetime | None
    """The time of the first commit after the faulty one, if there is one."""
    history: RunHistory

    def find_corrected_build(self) -> datetime | None:
        """Return the start of the table's first known build after the correction."""
        if self.corrected is None:
            return None
        later = [start for start in self._list_builds(self.table) if start >= self.corrected]
        return min(later, default=None)

    def has_last_build_of(self, table: str) -> bool:
        """Return whether this table, or one built from it, was last built with the fault."""
        last_build = max(self._list_builds(table), default=None)
        if last_build is None or last_build < self.began:
            return False
        ended = self.find_corrected_build()
        return last_build < ended if ended else table == self.table

    def _list_builds(self, table: str) -> list[datetime]:
        writers = self.history.list_writers(table)
        return [get_start_time(run) for run in writers if run.state == "succeeded"]
