"""Learns the lines that open and end a job's runs from how they repeat, in any wording."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import NamedTuple

from tools.sources.parsers.line_shapes import VARYING_PART, find_shape
from tools.sources.parsers.text import split_plain_lines
from tools.sources.parsers.times import find_log_time

_MIN_PAUSE = timedelta(minutes=10)
_MIN_PAUSES = 2
_MAX_LINE_LENGTH = 300
_NEARBY_LINES = 4
_MAX_COMPARED_LINES = 200
# A word, or the rule of a banner.
_WORD = re.compile(r"[A-Za-z_]{3,}|[=*#-]{3,}")
_SAYS_START = re.compile(r"(?i)(?<![a-z])(?:start(?:ed|ing|s)?|begin(?:ning|s)?)(?![a-z])")
_TIME_OR_ID = re.compile(r"\d\D+\d|[A-Za-z]|\d{8}|^20\d\d$")
_BEFORE_RUN_NUMBER = re.compile(r"(?i)(?:\w\[|\b(?:pid|run|run_id)\W{1,2})$")


class Opening(NamedTuple):
    """The line with which each run in a file begins."""

    pattern: str
    keyword: str
    """Fixed text that each such line has."""


class FirstLine(NamedTuple):
    """A file's first line, which may or may not be the one that opens each run."""

    opening: Opening
    is_repeated: bool
    """Whether it comes again near the top of the file."""
    says_start: bool


def read_first_line(head: str) -> FirstLine | None:
    """Return a file's first line, if it has words and there is a time in it or just below it."""
    raw, *below = head.lstrip().split("\n", _NEARBY_LINES)[:_NEARBY_LINES]
    if len(raw) > _MAX_LINE_LENGTH or find_nearest_time([raw, *below]) is None:
        return None
    first = to_plain_text(raw)
    words = [word for word in _WORD.findall(find_shape(first)) if word in raw and word != "INFO"]
    if not words:
        return None
    opening = Opening(_build_pattern(first), max(words, key=len))
    lines = islice(_find_lines_containing(head, opening.keyword), 1, _MAX_COMPARED_LINES)
    is_repeated = any(re.search(opening.pattern, to_plain_text(line)) for line in lines)
    return FirstLine(opening, is_repeated, says_start=_SAYS_START.search(first) is not None)


def _find_lines_containing(text: str, keyword: str) -> Iterator[str]:
    position = text.find(keyword)
    while position >= 0:
        start = text.rfind("\n", 0, position) + 1
        yield text[start : start + _MAX_LINE_LENGTH].partition("\n")[0]
        end = text.find("\n", position)
        position = text.find(keyword, end) if end >= 0 else -1


def learn_opening(head: str) -> Opening | None:
    """Return the pattern of a file's first line, if that line marks the start of a run.

    It does if it says so, or if it comes again after pauses, each time after the same last line.
    """
    first = read_first_line(head)
    if first and (first.says_start or learn_last_line(head, first.opening)):
        return first.opening
    return None


def find_nearest_time(lines: Iterable[str]) -> datetime | None:
    """Return the first time in the first few of these lines. A banner often has none."""
    times = (find_log_time(to_plain_text(raw)) for raw in islice(lines, _NEARBY_LINES))
    return next(filter(None, times), None)


def to_plain_text(raw: str) -> str:
    """Return the line without colour codes, and as text if it was JSON."""
    return " ".join(split_plain_lines(raw))


def _build_pattern(line: str) -> str:
    """Return a pattern for the line at any time. A plain number stays: it may be a step's."""
    pattern = "^"
    position = 0
    for part in VARYING_PART.finditer(line):
        if _TIME_OR_ID.search(part[0]) or _BEFORE_RUN_NUMBER.search(line[: part.start()]):
            pattern += re.escape(line[position : part.start()]) + VARYING_PART.pattern
            position = part.end()
    return pattern + re.escape(line[position:]) + r"\s*$"


def learn_last_line(head: str, opening: Opening) -> str | None:
    """Return the shape of the line that usually comes before a pause and then an opening."""
    if head.count(opening.keyword) <= _MIN_PAUSES:
        return None
    pattern = re.compile(opening.pattern)
    shapes: Counter[str] = Counter()
    opening_count = 0
    lines = [line for line in head.split("\n") if line.strip()]
    for number, raw in enumerate(lines[1:], 1):
        if opening.keyword not in raw or len(raw) > _MAX_LINE_LENGTH:
            continue
        if not pattern.search(to_plain_text(raw)):
            continue
        above = to_plain_text(lines[number - 1])[:_MAX_LINE_LENGTH]
        if pattern.search(above):
            continue
        opening_count += 1
        ended = find_nearest_time(reversed(lines[max(0, number - _NEARBY_LINES) : number]))
        started = find_nearest_time(lines[number : number + _NEARBY_LINES])
        if ended and started and started - ended >= _MIN_PAUSE:
            shapes[find_shape(above)] += 1
    for shape, count in shapes.most_common(1):
        if count >= _MIN_PAUSES and 2 * count > opening_count:
            return shape
    return None
