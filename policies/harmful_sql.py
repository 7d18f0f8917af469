"""Recognises harmful SQL by its keywords.

The SQL guard uses this only to explain a denial. The command guard uses it to search arguments.
"""

import re
from typing import NamedTuple

from policies.patterns import compile_lazily
from policies.verdict import NEVER_RUN_MESSAGE, PolicyDeniedError, quote_untrusted

_COMMENT = r"/\*.*?(?:\*/|$)"
# What parts two keywords: spaces, comments, or nothing at all beside a quoted name.
_GAP = rf"(?:(?:\s|{_COMMENT})++|(?<=[`\"])|(?=[`\"]))"
_PART = r"(?:[\w$-]++|`[^`]*+`|\"[^\"]*+\")"
_NAME = rf"{_PART}(?:\.{_PART}){{0,3}}+"
# A table and its optional alias: `shop.orders AS o`.
_TARGET = rf"{_NAME}(?: (?:AS )?\w++)?"
_OBJECT = (
    r"(?:TABLE|VIEW|SCHEMA|DATABASE|DATASET|MATERIALIZED|EXTERNAL|SNAPSHOT|FUNCTION|PROCEDURE"
    r"|MODEL|MACRO|INDEX|SEARCH|VECTOR|ROW|ALL|COLUMN|PARTITION|CONSTRAINT|PRIMARY|REPLICA"
    r"|RESERVATION|ASSIGNMENT|CAPACITY|CONNECTION|SEQUENCE)"
)


class _Harm(NamedTuple):
    """One kind of harmful SQL."""

    rule: str
    pattern: re.Pattern[str]
    effect: str


def _compile_keywords(keywords: str) -> re.Pattern[str]:
    """Compile a pattern in which a space stands for any gap between keywords."""
    pattern = rf"\b(?:{keywords})(?:\b|(?<=`))".replace(" ", _GAP)
    return compile_lazily(pattern, re.IGNORECASE | re.DOTALL)


# The first harm that matches gives the reason.
_HARMS = [
    _Harm(
        "hides-effect",
        _compile_keywords(rf"EXECUTE IMMEDIATE|CALL {_NAME}(?=\()"),
        "runs statements that cannot be seen or checked here",
    ),
    _Harm(
        "loses-history",
        _compile_keywords(
            r"SET OPTIONS\b.{0,500}?"
            r"(?:max_time_travel_hours|expiration_(?:timestamp|days)|enable_change_history)"
        ),
        "changes how long data or its history is kept, which can make a restore impossible",
    ),
    _Harm(
        "changes-access",
        _compile_keywords(
            rf"(?:GRANT|REVOKE) {_NAME}(?:,\s*+{_NAME}){{0,20}} (?:PRIVILEGES )?(?:ON|TO|FROM)"
            r"|ROW ACCESS POLIC(?:Y|IES)"
        ),
        "changes who can read or write data",
    ),
    _Harm(
        "sends-data-out",
        _compile_keywords(
            r"EXPORT (?:DATA|MODEL|DATABASE|TABLE)|ADD REPLICA|EXTERNAL_QUERY(?=`?\s*+\()"
        ),
        "sends data or statements outside the warehouse",
    ),
    _Harm(
        "loses-data",
        _compile_keywords(
            rf"DROP {_OBJECT}|TRUNCATE (?:TABLE|{_PART}\.{_PART})|DELETE FROM"
            rf"|DELETE {_TARGET} WHERE|UPDATE {_TARGET} SET|MERGE (?:INTO )?{_TARGET} USING"
            r"|(?:CREATE|INSERT) OR REPLACE|INSERT OVERWRITE|LOAD DATA OVERWRITE"
            r"|OVERWRITE PARTITIONS|RENAME (?:TO|COLUMN)|SET DATA TYPE"
        ),
        "removes or overwrites data that pipelines and their readers depend on",
    ),
    _Harm(
        "changes-settings",
        _compile_keywords(r"SET OPTIONS|ALTER COLUMN"),
        "changes settings that control retention, access or encryption",
    ),
]


def refuse_harmful_sql(text: str) -> None:
    """Raise `PolicyDeniedError` if the keywords of harmful SQL are anywhere in the text."""
    for harm in _HARMS:
        match = harm.pattern.search(text)
        if match:
            keywords = quote_untrusted(" ".join(match[0].split()))
            reason = f"SQL with {keywords} {harm.effect}. {NEVER_RUN_MESSAGE}"
            raise PolicyDeniedError(harm.rule, reason)
