"""Reduces a log line to what stays the same each time a program writes it."""

import re

_MAX_LENGTH = 300
# `date` prints the names of the day, the month and the zone.
_CALENDAR_NAME = (
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|[AP]M"
    r"|UTC|GMT|[A-Z]{1,3}[SD]T|[CEW]ET)\b"
)
_ID = r"\b(?=[a-f-]*\d)[0-9a-f-]{8,}\b"
_VARYING = rf"(?:{_CALENDAR_NAME}|{_ID}|\d+(?:[TZ]\b|T(?=\d))?)"
VARYING_PART = re.compile(rf"{_VARYING}(?:[ ,.:/+-]{{0,2}}{_VARYING})*+")
"""A time, a date, a count or an id."""


def find_shape(line: str) -> str:
    """Return the line with one mark in place of each time, date, count and id."""
    return VARYING_PART.sub("#", line[:_MAX_LENGTH].strip())
