"""Reads what a log line says about the rows that a job wrote."""

import re

from policies.patterns import compile_lazily

_VERB = (
    r"(?:wrote|written|loaded|inserted|appended|merged|upserted|copied|saved|exported|imported"
    r"|added|stored|ingested|synced)"
)
_NUMBER = r"(?<![\w.,])\d[\d,]{0,18}"
_ROWS = rf"{_NUMBER} (?:[a-z]+ )?(?:rows?|records?|lines?)\b"
_TABLE = r"""["'`]?(?P<table>[\w.:-]*\w)(?![\w/])"""
# For example, "Wrote 597 rows" or "1,204 records inserted".
_SENTENCE = rf"\b(?:{_VERB} {_ROWS}|{_ROWS} {_VERB}\b)"
# For example, "rows=597" or "rows_written: 597".
_FIELD = rf"\b(?:(?:n_?|num_)?(?:rows|records)(?:_{_VERB})?|row_?count|{_VERB})[=:] ?{_NUMBER}"
_COUNT_IN_SENTENCE = compile_lazily(_SENTENCE, re.IGNORECASE)
_COUNT_IN_FIELD = compile_lazily(_FIELD, re.IGNORECASE)
_TABLES_IN_SENTENCE = (
    compile_lazily(rf"{_SENTENCE} (?:(?:in)?to|->) (?:table )?{_TABLE}", re.IGNORECASE),
    # For example, "loaded into raw.trips (597 rows)" or "wrote table raw.trips: 597 rows".
    compile_lazily(rf"\b{_VERB} (?:(?:in)?to |table )+{_TABLE}\W{{1,4}}{_ROWS}", re.IGNORECASE),
)
_TABLE_IN_FIELD = compile_lazily(
    rf"\b(?:(?:target|dest|destination|output)(?:_table)?|table)[=:] ?{_TABLE}", re.IGNORECASE
)
# Fields name a table and count its rows when it is only read, too.
_READS = compile_lazily(
    r"\b(?:read|select|fetch|extract|export|scan|check|count(?:ed|ing)|quer|valid|dump|delet)",
    re.IGNORECASE,
)


def list_written_tables(line: str) -> list[str]:
    """Return the names of the tables to which the line says that rows were written."""
    patterns = [_TABLE_IN_FIELD] if _has_write_fields(line) else _TABLES_IN_SENTENCE
    return [match["table"] for pattern in patterns for match in pattern.finditer(line)]


def list_written_counts(line: str) -> list[int]:
    """Return the numbers of rows that the line says were written."""
    pattern = _COUNT_IN_FIELD if _has_write_fields(line) else _COUNT_IN_SENTENCE
    numbers = [re.findall(_NUMBER, match[0])[0] for match in pattern.finditer(line)]
    return [int(number.replace(",", "")) for number in numbers]


def _has_write_fields(line: str) -> bool:
    has_fields = _TABLE_IN_FIELD.search(line) and _COUNT_IN_FIELD.search(line)
    return bool(has_fields) and not _READS.search(line)
