"""The entries that a search of Cloud Logging returns, and functions that read their fields."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any
from urllib.parse import unquote

from tools.records import Gap, Run, SchemaChange
from tools.sources.logs.digest import DigestLine
from tools.sources.logs.lines import mask_across_entries, read_entry_lines
from tools.sources.parsers import cloud_logging
from tools.sources.parsers.cloud_logging import LogEntry
from tools.sources.parsers.times import parse_timestamp
from tools.sources.remote import parse_items

RawEntry = dict[str, Any]
"""A log entry as the API returns it."""


@dataclass
class LogSearchResult:
    """The entries that a search found, newest first, and the gaps in the search."""

    entries: list[RawEntry] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    is_truncated: bool = False
    """Older entries may also match, but they were not read."""
    hidden_locations: frozenset[str] = frozenset()
    """The `LogEntry.where` of entries that are used to mask their neighbours, but not shown."""

    @property
    def newest_time(self) -> datetime | None:
        """The time of the first entry, if there is one."""
        return parse_timestamp(self.entries[0].get("timestamp")) if self.entries else None

    @property
    def oldest_time(self) -> datetime | None:
        """The time of the last entry, if there is one."""
        return parse_timestamp(self.entries[-1].get("timestamp")) if self.entries else None

    def __add__(self, other: "LogSearchResult") -> "LogSearchResult":
        """Join two results. An entry that is in both is kept once."""
        unique = {_identify(entry): entry for entry in (*self.entries, *other.entries)}
        return LogSearchResult(
            entries=list(unique.values()),
            gaps=self.gaps + other.gaps,
            is_truncated=self.is_truncated or other.is_truncated,
            hidden_locations=self.hidden_locations | other.hidden_locations,
        )

    def filter_by_resource_type(self, prefix: str) -> "LogSearchResult":
        """Return a result with only the entries whose resource type starts with the prefix."""
        entries = [entry for entry in self.entries if _get_resource_type(entry).startswith(prefix)]
        return replace(self, entries=entries)

    def parse_runs(self) -> Iterator[Run]:
        """Yield the runs that the entries report."""
        return (record for record in self.parse() if isinstance(record, Run))

    def parse_messages(self) -> Iterator[LogEntry]:
        """Yield the parsed entries. Secrets that span several entries are not masked."""
        return (record for record in self.parse() if isinstance(record, LogEntry))

    def read_lines(self) -> Iterator[DigestLine]:
        """Yield the lines of entries that are not hidden, with multi-entry secrets masked."""
        masked = mask_across_entries(self.parse())
        messages = (record for record in masked if isinstance(record, LogEntry))
        for position, message in enumerate(messages):
            if message.where in self.hidden_locations:
                continue
            # The sequence number must rise with time, and the entries are newest first.
            yield from read_entry_lines(message, -position)

    def parse(self) -> Iterator[LogEntry | Run | SchemaChange | Gap]:
        """Yield what the entries hold, and then a gap if any of them was not understood."""
        located = ((entry, _format_location(entry)) for entry in self.entries)
        return parse_items(cloud_logging.parse_entry, located, could_hide_problem=True)


def get_resource_labels(entry: RawEntry) -> dict[str, str]:
    """Return the labels of the resource that wrote the entry."""
    resource = entry.get("resource") or {}
    return resource.get("labels") or {}


def get_project(entry: RawEntry) -> str:
    """Return the entry's project, from its labels or else from its log name."""
    return get_resource_labels(entry).get("project_id") or entry.get("logName", "/").split("/")[1]


def _get_resource_type(entry: RawEntry) -> str:
    resource = entry.get("resource") or {}
    resource_type: str = resource.get("type", "")
    return resource_type


def _identify(entry: RawEntry) -> tuple[str | None, ...]:
    """Return what tells entries apart. A writer chooses `insertId`, and may use one again."""
    return entry.get("logName"), entry.get("timestamp"), entry.get("insertId")


def _format_location(entry: RawEntry) -> str:
    """Return the location to cite. It has the `insertId`, which Logs Explorer can search for."""
    encoded_log = entry.get("logName", "").rpartition("/logs/")[2]
    log = unquote(encoded_log).replace(".googleapis.com", "")
    entry_id = entry.get("insertId") or entry.get("timestamp")
    return f"logging:{log}#{entry_id}"
