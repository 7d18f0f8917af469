"""Reads in a commit's message whether it was meant to change a table's figures."""

import re

from policies.patterns import compile_lazily
from tools.records import Commit, MeasureShift

_FEWER = compile_lazily(
    r"\b(?:exclud(?:e[sd]?|ing)|filter(?:s|ed|ing)? out|leav(?:es?|ing) out|omit(?:s|ted|ting)?"
    r"|(?:stop(?:s|ped)?|no longer|do(?:es)? ?n[o']t) (?:count|includ|report)\w*"
    r"|only (?:count|include)s?|(?:count|include)s? only|net of"
    r"|(?:will|should|expect(?:ed)? to) (?:fall|drop|shrink|decrease|go down|be lower))\b",
    re.IGNORECASE,
)
_MORE = compile_lazily(
    r"\b(?:includ(?:e[sd]?|ing)|also counts?|starts? counting"
    r"|(?:will|should|expect(?:ed)? to) (?:rise|grow|increase|go up|be higher))\b",
    re.IGNORECASE,
)
_EITHER_WAY = compile_lazily(
    r"\b(?:redefin\w+|new definition|(?:chang|updat)\w+ (?:the )?definition|restate[sd]?"
    r"|(?:figures|totals|numbers) will change)\b",
    re.IGNORECASE,
)
_PERCENT = compile_lazily(r"(\d{1,4}(?:\.\d+)?) ?(?:%|percent)")
_MAX_UNSTATED_CHANGE = 0.35
"""A filter that was meant for a few rows, and took more than this, has probably gone wrong."""
_STATED_MARGIN = 1.5


def may_be_deliberate(commit: Commit) -> bool:
    """Return whether the message says that the commit changes what is counted."""
    return any(pattern.search(commit.subject) for pattern in (_FEWER, _MORE, _EITHER_WAY))


def is_announced(commit: Commit, shift: MeasureShift) -> bool:
    """Return whether the message foretells a move in this direction, and of about this size."""
    if shift.measure in ("nulls", "duplicates") or not shift.usual:
        return False
    subject = commit.subject
    # "Only include" and "do not include" are ways to say fewer.
    is_foretold = _MORE.search(_FEWER.sub("", subject)) if shift.is_rise else _FEWER.search(subject)
    if not is_foretold and not _EITHER_WAY.search(subject):
        return False
    stated = [float(figure) / 100 for figure in _PERCENT.findall(subject)]
    limit = _STATED_MARGIN * max(stated) if stated else _MAX_UNSTATED_CHANGE
    return abs(shift.actual / shift.usual - 1) <= limit
