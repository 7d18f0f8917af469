"""Tells a log line's message from the time, level and logger that stand before it."""

import re
from itertools import islice, pairwise

from policies.masking.spans import Span
from policies.patterns import compile_lazily

# The message of a JSON line, without a final escaped line break: `"msg": "text"`.
_JSON_MESSAGE = compile_lazily(
    r'"(?:message|msg|event|log|text|textPayload)": ?"((?:[^"\\]|\\(?!n").)*+)'
)
_LOGFMT_MESSAGE = compile_lazily(r' (?:msg|message)=(?:"((?:[^"\\]|\\.)*+)"|(\S++))')
# A word, or a bracketed group such as `[task 1]`.
_FIELD = compile_lazily(r"""\[[\w :.,+/@#=()-]{1,80}+\]:?(?=\s)|\S++""")
_LEVEL = r"(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|SEVERE|FATAL|CRITICAL)"
# A level, a date or time, glog's `I0317`, a bracketed group, or Airflow's `{file.py:93}`.
_STAMP = compile_lazily(
    rf"{_LEVEL}:?|\d{{1,4}}[:/-]\d[\d:/.,TZ+-]++|[IWEF]\d{{4}}"
    rf"|\[(?!masked:).++(?<=[\]:])|\{{[\w.]++:\d++\}}"
)
# A logger's name, such as `com.acme.Job:` or `TaskSetManager:`, but not an exception's.
_LOGGER = compile_lazily(
    r"(?![\w.]*(?:Error|Exception)\b)(?:\w++(?:[.:$]\w++)++[:\]]?|(?:[A-Z][a-z]++){2,}+:)|[|:]"
)
_RECORD_KEY = compile_lazily(r"\W*+(?:name|key|value)\W", re.IGNORECASE)
_DIGITS = compile_lazily(r"\d+")
_MAX_FIELDS = 16


def find_content(line: str) -> Span:
    """Return the message of a JSON or logfmt line, or all of any other line."""
    message = None
    if line.lstrip().startswith("{"):
        message = _JSON_MESSAGE.search(line)
    elif line.startswith(("time=", "ts=", "level=")):
        message = _LOGFMT_MESSAGE.search(line)
    if not message:
        return 0, len(line.rstrip())
    start, end = message.span(message.lastindex or 0)
    return start, start + len(line[start:end].rstrip())


def find_message(line: str, neighbour: str = "") -> Span:
    """Return the line without its prefix. The last word is never part of the prefix.

    Every logger has a format of its own, so what a neighbouring line repeats counts as prefix too.
    """
    start, end = find_content(line)
    fields = _split_fields(line, start, end)
    if not fields:
        return end, end
    neighbour_fields = _split_fields(neighbour, *find_content(neighbour))
    neighbour_words = (field[0] for field in neighbour_fields[:-1])
    is_stamped = False
    for field, next_field in pairwise(fields):
        word = field[0]
        neighbour_word = next(neighbour_words, "")
        if _STAMP.fullmatch(word):
            is_stamped = True
            continue
        if _RECORD_KEY.match(word):
            return field.start(), end
        if _DIGITS.sub("0", word) == _DIGITS.sub("0", neighbour_word):
            continue
        if not is_stamped or not _is_logger_part(word, next_field[0], neighbour):
            return field.start(), end
    return fields[-1].start(), end


def _split_fields(line: str, start: int, end: int) -> list[re.Match[str]]:
    return list(islice(_FIELD.finditer(line, start, end), _MAX_FIELDS))


def _is_logger_part(word: str, next_word: str, neighbour: str) -> bool:
    """Return whether a word that follows the time or level is a logger's name or separator."""
    # Without a neighbour to show it, a dash after the level is taken as the logger's.
    if word == "-" and not neighbour:
        return True
    has_separator = word.endswith((":", "]", "|")) or next_word in ("-", ":")
    return has_separator and _LOGGER.fullmatch(word) is not None
