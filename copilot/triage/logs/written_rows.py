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
_TABLE_WITH_SCHEMA = rf"""(?=["'`]?[\w-]+[.:]\w){_TABLE}"""
# Unlike "to", these show a write with any verb, or with none.
_INTO = r"(?:into|[-=]>|→)"
# For example, "597 rows into raw.trips". After "loading" or "could not load", none is written yet.
_BARE_COUNT = rf"(?<![a-z] ){_ROWS}(?= {_INTO} \w+\.\w)"
# For example, "Wrote 597 rows" or "1,204 records inserted".
_SENTENCE = rf"\b(?:{_VERB} {_ROWS}|{_ROWS} {_VERB}\b|(?-i:{_BARE_COUNT}))"
# Jobs count things by their own names, as in "597 trips".
_THINGS = rf"{_NUMBER}(?: [a-z]+){{1,3}}"
# For example, "rows=597" or "rows_written: 597".
_FIELD = rf"\b(?:(?:n_?|num_)?(?:rows|records)(?:_{_VERB})?|row_?count|{_VERB})[=:] ?{_NUMBER}"
_COUNT_IN_SENTENCE = compile_lazily(_SENTENCE, re.IGNORECASE)
_COUNT_IN_FIELD = compile_lazily(_FIELD, re.IGNORECASE)
_TABLES_IN_SENTENCE = (
    compile_lazily(rf"{_SENTENCE} (?:to|{_INTO}) (?:table )?{_TABLE}", re.IGNORECASE),
    # For example, "597 trips into raw.trips" or "saved 597 trips to raw.trips".
    compile_lazily(
        rf"(?:{_THINGS} {_INTO}|\b{_VERB} {_THINGS} to) {_TABLE_WITH_SCHEMA}", re.IGNORECASE
    ),
    # For example, "raw.trips: 597 rows written" or "raw.trips <- 597 rows".
    compile_lazily(
        rf"(?<![\w.:/-]){_TABLE_WITH_SCHEMA}(?:: {_SENTENCE}(?! (?:to|{_INTO}) )| <- {_THINGS})",
        re.IGNORECASE,
    ),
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
    names = (match["table"] for pattern in patterns for match in pattern.finditer(line))
    return list(dict.fromkeys(names))


def list_written_counts(line: str) -> list[int]:
    """Return the numbers of rows that the line says were written."""
    pattern = _COUNT_IN_FIELD if _has_write_fields(line) else _COUNT_IN_SENTENCE
    numbers = [re.findall(_NUMBER, match[0])[0] for match in pattern.finditer(line)]
    return [int(number.replace(",", "")) for number in numbers]


def _has_write_fields(line: str) -> bool:
    has_fields = _TABLE_IN_FIELD.search(line) and _COUNT_IN_FIELD.search(line)
    return bool(has_fields) and not _READS.search(line)
