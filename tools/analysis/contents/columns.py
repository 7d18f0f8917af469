"""Tells from a column's type and name what it is for: a day, a measure, a key or a dimension."""

import re
from collections.abc import Collection, Iterable

from tools.analysis.duplicates import KEY_NAME
from tools.analysis.health import list_plain_columns
from tools.day_columns import (
    DAY_WORDS,
    LOAD_METADATA,
    OTHER_DATE_WORDS,
    TEXT_TYPE,
    TIME_TYPE,
    rank_day_columns,
)
from tools.names import split_words
from tools.records import Table

_INTEGER_TYPE = re.compile(r"U?(?:TINY|SMALL|BIG|HUGE)?INT(?:EGER|64)?")
_FLOAT_TYPE = re.compile(r"FLOAT(?:64)?|DOUBLE|REAL")
_DECIMAL_TYPE = re.compile(r"(?:DECIMAL|(?:BIG)?NUMERIC)(?:\(.*\))?")
_OTHER_LABEL_TYPE = re.compile(r"BOOL(?:EAN)?|UUID|ENUM\(.*\)")


def _list_words(text: str) -> frozenset[str]:
    return frozenset(split_words(text))


# A number whose name ends with one of these labels a row, so its sum means nothing.
_LABEL_WORDS = _list_words("""
    code type kind status tier level zone region store shop site branch channel category class
    group segment version zip postcode sk pk fk hash checksum seq sequence index rank lat lon lng
    latitude longitude epoch timestamp ts at time date
""")
_AMOUNT_WORDS = _list_words("amount price cost total revenue fare fee cents pence quantity qty")
_CALENDAR_WORDS = _list_words("year quarter month week weekday weekend dow day hour holiday date")
# The mix of these is expected to change, as a release rolls out or a campaign ends.
_SHORT_LIVED_WORDS = _list_words("version release build campaign promo promotion experiment run")
_PLAN_WORDS = _list_words("expected estimated eta promised planned scheduled deadline target")


def is_float(table: Table, column: str) -> bool:
    """Return whether the column can hold NaN and infinity."""
    return _has_type(table, column, _FLOAT_TYPE)


def is_text(table: Table, column: str) -> bool:
    """Return whether the column holds text."""
    return _has_type(table, column, TEXT_TYPE)


def is_time(table: Table, column: str) -> bool:
    """Return whether the column holds a time of day as well as a date."""
    return _has_type(table, column, TIME_TYPE)


def is_hour(table: Table, column: str) -> bool:
    """Return whether the column holds the hour of the day as a number."""
    words = [word for word in split_words(column) if word not in ("of", "day", "utc", "local")]
    is_named_hour = words[-1:] in (["hour"], ["hr"]) and "per" not in words
    return is_named_hour and _has_type(table, column, _INTEGER_TYPE)


def _has_type(table: Table, column: str, pattern: re.Pattern[str]) -> bool:
    return pattern.fullmatch(table.columns.get(column, "")) is not None


def list_scalar_columns(table: Table) -> list[str]:
    """Return the columns that hold one value in each row."""
    return [column for column in list_plain_columns(table) if column not in table.repeated]


def is_measure(table: Table, column: str) -> bool:
    """Return whether the column holds numbers that can be added up."""
    if is_text(table, column):
        # A landing table often holds every field as text.
        return not _AMOUNT_WORDS.isdisjoint(split_words(column)[-1:])
    is_integer = _has_type(table, column, _INTEGER_TYPE)
    if not (is_integer or is_float(table, column) or _has_type(table, column, _DECIMAL_TYPE)):
        return False
    words = split_words(column)
    if not words or KEY_NAME.search(column) or _CALENDAR_WORDS.issuperset(set(words) - {"of"}):
        return False
    if is_integer and LOAD_METADATA.search(column):
        return False
    is_named_as_label = words[-1] in _LABEL_WORDS or words[-1] in _CALENDAR_WORDS
    # `revenue_per_store` and `wait_time` are measures, although they end as labels do.
    return not is_named_as_label or "per" in words or (words[-1] == "time" and len(words) > 1)


def is_label(table: Table, column: str) -> bool:
    """Return whether the column could be a key or a dimension."""
    types = (TEXT_TYPE, _OTHER_LABEL_TYPE, _INTEGER_TYPE)
    return any(_has_type(table, column, kind) for kind in types) and not is_measure(table, column)


def can_name_segment(column: str) -> bool:
    """Return False for a column such as `month`, which selects days and not a kind of row."""
    words = split_words(column)
    return bool(words) and words[-1] not in _CALENDAR_WORDS | DAY_WORDS


def has_steady_mix(column: str) -> bool:
    """Return whether a change in the shares of the column's values is a sign of a fault."""
    return not LOAD_METADATA.search(column) and _SHORT_LIVED_WORDS.isdisjoint(split_words(column))


def list_day_columns(table: Table) -> list[str]:
    """Return the columns that could say which day a row belongs to, the likeliest first."""
    types = {column: table.columns[column] for column in list_scalar_columns(table)}
    return list(rank_day_columns(types))


def may_be_filled_later(table: Table, column: str) -> bool:
    """Return whether the column could hold the time of a later event, and not a plan or a load."""
    if table.columns.get(column) != "DATE" and not is_time(table, column):
        return False
    is_plan = not _PLAN_WORDS.union(OTHER_DATE_WORDS - {"end"}).isdisjoint(split_words(column))
    return not is_plan and not LOAD_METADATA.search(column)


def match_columns(columns: Iterable[str], names: Collection[str]) -> list[str]:
    """Return the columns that have one of the names, or else those that contain one as a word."""
    columns = list(columns)
    exact = [column for column in columns if column.lower() in names]
    stems = {name.removesuffix("s") for name in names}
    return exact or [
        column
        for column in columns
        if any(word.removesuffix("s") in stems for word in split_words(column))
    ]
