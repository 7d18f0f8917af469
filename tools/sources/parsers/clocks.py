"""Recognises the ways to read the clock in BigQuery, Spark, DuckDB and similar dialects."""

import re
from collections.abc import Sequence

from policies.patterns import compile_lazily
from policies.sql_scanner import SqlPiece
from tools.sources.parsers.sql_text import join_pieces

TODAY_PLACEHOLDER = "__clock_date"
NOW_PLACEHOLDER = "__clock_time"

# For example, "CURRENT_DATE" or "today()".
_DATE_FORMS = r"""
    (?:current_date|utc_date)\b (?:\s*\(\s*\))?
    | (?:today|curdate) \s*\(\s*\)
"""
# For example, "CURRENT_TIMESTAMP", "now()", or "age(x)", which measures from the present.
_TIME_FORMS = r"""
    (?:current_(?:timestamp|datetime|time) | localtimestamp | localtime | sysdate | systimestamp
        | utc_timestamp)\b
        (?:\s*\(\s*\))?
    | (?:now | getdate | getutcdate | sysdatetime | sysutcdatetime | unix_timestamp
        | get_current_time(?:stamp)? | current_localtime(?:stamp)?
        | (?:transaction|statement|clock)_timestamp)
        \s*\(\s*\d?\s*\)
    | @@script\.creation_time\b
    | age (?=\s*\([^(),]*\))
"""
# Spark reads typed literals such as DATE 'yesterday' from the clock.
_RELATIVE_LITERAL = r"(?:date|timestamp)\s*'(?:today|yesterday|tomorrow|now)'"
_CLOCK = compile_lazily(
    rf"(?<![\w.@$]) (?: (?P<date>{_DATE_FORMS} | {_RELATIVE_LITERAL}) | {_TIME_FORMS} )",
    re.IGNORECASE | re.VERBOSE,
)


def mentions_clock(text: str) -> bool:
    """Return whether the text has a clock expression anywhere, even in a string."""
    return _CLOCK.search(text) is not None


def mark_clocks(pieces: Sequence[SqlPiece]) -> list[SqlPiece]:
    """Replace each clock expression with a placeholder, which every dialect parses as a name."""
    text = join_pieces(pieces)
    marked: list[SqlPiece] = []
    offset = 0
    clock_end = 0
    previous_word = ""
    for piece in pieces:
        start = offset
        offset += len(piece.text)
        if start < clock_end:
            # This piece is part of the clock expression that was just replaced.
            continue
        # A word after AS is an alias.
        may_be_clock = piece.kind in ("word", "symbol") and previous_word != "AS"
        clock = _CLOCK.match(text, start) if may_be_clock else None
        if clock:
            clock_end = clock.end()
            marked.append(SqlPiece("word", TODAY_PLACEHOLDER if clock["date"] else NOW_PLACEHOLDER))
        else:
            marked.append(piece)
        if piece.kind != "space":
            previous_word = piece.text.upper()
    return marked
