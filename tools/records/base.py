"""The base classes of all records, and the formatting that they share."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cache

from pydantic import BaseModel, ConfigDict, computed_field

_SIZE_UNITS = ((10**12, "TB"), (10**9, "GB"), (10**6, "MB"), (10**3, "kB"))


def format_span(span: timedelta) -> str:
    """Return a length of time as a person would say it, such as "45 s", "190 min" or "7.5 h"."""
    seconds = span.total_seconds()
    if span < timedelta(minutes=2):
        return f"{seconds:.0f} s"
    if span < timedelta(hours=6):
        return f"{seconds / 60:.0f} min"
    if span < timedelta(days=3):
        return f"{round(seconds / 3600, 1):g} h"
    return f"{span.days} days"


def format_time(time: datetime | None) -> str:
    """Return a UTC time as messages show it."""
    return f"{time:%Y-%m-%d %H:%M} UTC" if time else "an unknown time"


def format_size(byte_count: int) -> str:
    """Return a number of bytes as messages show it, such as `1.5 GB`."""
    for unit_bytes, unit in _SIZE_UNITS:
        if byte_count >= unit_bytes:
            return f"{byte_count / unit_bytes:,.1f} {unit}"
    return f"{byte_count} bytes"


def time_sort_key(time: datetime | None) -> float:
    """Return a sort key that puts an unknown time first."""
    return time.timestamp() if time else 0


def format_details(headline: str, details: Mapping[str, object]) -> str:
    """Return `headline; name: value; ...`, without the details that are empty."""
    parts = [f"{name}: {value}" for name, value in details.items() if value]
    return "; ".join([headline, *parts])


class Record(BaseModel):
    """A validated value that cannot be changed."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def share_field_names(self) -> None:
        """Save memory in a record that is kept with very many others. Its value does not change.

        Pydantic gives each record its own set of the fields that were given, which can be half of
        the record's size. The record is frozen, so that set never changes and can be shared.
        """
        names = _get_shared_set(frozenset(self.model_fields_set))
        object.__setattr__(self, "__pydantic_fields_set__", names)


@cache
def _get_shared_set(names: frozenset[str]) -> set[str]:
    return set(names)


class Fact(Record):
    """One piece of evidence. `where` is the place that it came from."""

    where: str

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        """The words that a claim may quote."""
        return self.describe()

    def describe(self) -> str:
        """Return the fact in words."""
        raise NotImplementedError
