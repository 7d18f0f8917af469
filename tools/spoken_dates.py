"""Reads the dates that people type in a question, such as "dec 31", "31/12" and "on Monday"."""

import re
from datetime import date, timedelta

from policies.patterns import compile_lazily

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t(?:ember)?)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = "|".join(_WEEKDAYS)
_ORDINAL = r"(?:st|nd|rd|th)"
_NO_DATE_FOLLOWS = rf"(?!,? (?:the )?\d|,? {_MONTH}\b)"
# A date is never part of a name, a path, a time or a longer number.
_START = r"(?<![\w./:=-])"
_END = r"(?![\w/%-]|[.:,]\d)"
_LEAD = rf"(?P<on>on )?(?:(?:{_WEEKDAY}|mon|tues?|wed|thu(?:rs)?|fri|sat|sun),? )?"
_YEAR = r"(?:(?:,? |-)(?P<year>20\d\d))?"
# These words can follow a date, and cannot follow a count such as "2/3" or "the 2nd".
_AFTER_DATE = (
    r"(?=\s*(?:$|[,.;:?!)]|'s\b|(?:for|at|in|and|but|so|to|is|was|looks?|looked|seems?|ok|okay"
    r"|right|correct|wrong|missing|data|numbers|figures|totals?|partition)\b))"
)
_AFTER_PREPOSITION = r"(?:(?<=\bon )|(?<=\bfor )|(?<=\bsince )|(?<=\bfrom )|(?<=\bis )|(?<=\bwas ))"
# A log's "Dec 31 02:00:00" dates one line, and is not what the question is about.
_NO_LOG_CLOCK = r"(?(on)|(?!(?: 20\d\d)? \d\d:\d\d:\d\d))"
_NUMBERS = r"(?P<first>\d\d?)[/.-](?P<second>\d\d?)(?:[/.-](?P<year>20\d\d))?"

_FORMS = (
    # "Dec 28", "on December the 28th, 2025" or "dec-28"
    rf"{_START}{_LEAD}(?P<month>{_MONTH})\.?(?: the |[ -])?(?P<day>\d\d?){_ORDINAL}?{_YEAR}{_END}"
    rf"{_NO_LOG_CLOCK}",
    # "28 Dec", "the 28th of December" or "28-Dec-2025", but not "shard 3 may be late"
    rf"{_START}{_LEAD}(?:the )?(?P<day>\d\d?){_ORDINAL}?(?: of |\.? |-)?"
    rf"(?!may (?:be|have|not|still|need|fail|also)\b)(?P<month>{_MONTH}){_YEAR}{_END}"
    rf"{_NO_LOG_CLOCK}",
    # "for 12/28", "on 28.12" or "28/12 looks low", but not "try 2/3" or "is 1.5"
    rf"{_START}(?:{_AFTER_PREPOSITION}(?=\d\d?/)|(?=\d\d/\d\d|\d\d?[/.-]\d\d?[/.-]20\d\d)"
    rf"|(?:(?<=\bon )|(?<=\bfor )|(?<=\bsince ))(?=\d\d[.-]\d\d))(?!24/7){_NUMBERS}{_END}"
    rf"(?(year)(?! \d\d:\d\d:\d\d)|{_AFTER_DATE})",
    # "3 days ago"
    r"\b(?P<days_ago>\d{1,2}) days ago\b",
    # "on the 12th" or "is the 12th ok", but not "on the 2nd try"
    rf"\b(?:(?:on|for) |(?<=\bis )|(?<=\bwas )|^)the (?P<day>\d\d?){_ORDINAL}{_AFTER_DATE}",
    # "on Monday"
    rf"\bon (?P<weekday>{_WEEKDAY})\b{_NO_DATE_FOLLOWS}",
    # "Monday is missing" or "Monday's rows", but not "since Monday's release"
    r"(?<![\w./-])(?<!since )(?<!after )(?<!until )(?<!every )(?<!next )(?<!than )(?<!like )"
    rf"(?P<weekday>{_WEEKDAY})"
    r"(?= (?:is|was|looks?|looked|seems?)\b|\Ws (?:rows|data|numbers|figures|totals?)\b)",
    # "no rows for Monday", but not "ready for Monday"
    r"(?:(?<=missing )|(?<=rows )|(?<=data )|(?<=empty )|(?<=blank )|(?<=wrong )|(?<=nothing ))"
    rf"for (?P<weekday>{_WEEKDAY})\b{_NO_DATE_FOLLOWS}",
)
_PATTERNS = [compile_lazily(form, re.IGNORECASE) for form in _FORMS]
_MAX_DATES_OF_FORM = 3
_MAX_DAYS_BACK = 1000


def replace_spoken_dates(text: str, today: date) -> str:
    """Replace each spoken date with the latest such day up to today, as YYYY-MM-DD."""

    def replace(phrase: re.Match[str]) -> str:
        parts = phrase.groupdict()
        # A calendar date keeps the word before it, since "since Dec 28" is not "on Dec 28".
        is_bare = ("month" in parts or "first" in parts) and not parts.get("on")
        for days_ago in range(_MAX_DAYS_BACK):
            day = today - timedelta(days=days_ago)
            if _fits(day, days_ago, parts):
                return str(day) if is_bare else f"on {day}"
        return phrase[0]

    for pattern in _PATTERNS:
        text = pattern.sub(replace, text, count=_MAX_DATES_OF_FORM)
    return text


def _fits(day: date, days_ago: int, parts: dict[str, str]) -> bool:
    if "days_ago" in parts:
        return days_ago == int(parts["days_ago"])
    if "weekday" in parts:
        return _WEEKDAYS[day.weekday()] == parts["weekday"].lower()
    if parts.get("year") not in (None, str(day.year)):
        return False
    if "first" in parts:
        # Countries disagree on the order, so the more recent reading is taken.
        return {int(parts["first"]), int(parts["second"])} == {day.day, day.month}
    if "month" in parts and not parts["month"].lower().startswith(_MONTHS[day.month - 1]):
        return False
    return day.day == int(parts["day"])
