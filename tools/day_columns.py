"""Ranks the columns that could say which day a row belongs to, by their names and types."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tools.names import split_words

TEXT_TYPE = re.compile(r"VARCHAR|STRING")
TIME_TYPE = re.compile(r"DATETIME|TIMESTAMP[\w ]*")
# Two copies of a row differ in the columns that say when and from where each was loaded.
LOAD_METADATA = re.compile(
    r"^_|(?:^|_)(?:load|loaded|ingest|ingested|inserted|etl|batch|file)(?:_|$)", re.IGNORECASE
)
DAY_WORDS = frozenset(split_words("date day dt ds"))
# These dates are not the day that a row belongs to.
OTHER_DATE_WORDS = frozenset(
    split_words("birth dob due expiry expires valid end until first last next")
)
_LATER_DATE_WORDS = frozenset(
    split_words("""
        updated modified shipped ship delivered delivery paid cancelled refunded closed signup
    """)
)


class DayColumnRank(NamedTuple):
    """How unlikely a column is to be the day. The lowest is the best."""

    is_secondary: bool
    """It dates the row's load, or something that happened to the row later."""
    is_text: bool
    has_time: bool


def rank_day_columns(types: Mapping[str, str]) -> dict[str, DayColumnRank]:
    """Return the columns that could date a row, the likeliest first."""
    ranks = {}
    for column, kind in types.items():
        words = set(split_words(column))
        is_date = kind == "DATE"
        is_text = bool(TEXT_TYPE.fullmatch(kind) and words & {*DAY_WORDS, "at"})
        if words & OTHER_DATE_WORDS or not (is_date or is_text or TIME_TYPE.fullmatch(kind)):
            continue
        is_secondary = is_later_event(column) or bool(LOAD_METADATA.search(column))
        ranks[column] = DayColumnRank(is_secondary, is_text, has_time=not is_date)
    return dict(sorted(ranks.items(), key=lambda item: item[1]))


def is_later_event(column: str) -> bool:
    """Return whether the name is that of a time which is set or changed after the row is made."""
    return not _LATER_DATE_WORDS.isdisjoint(split_words(column))
