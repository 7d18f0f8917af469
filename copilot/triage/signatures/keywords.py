"""Finds the few patterns that could match a line, without compiling the others.

Most patterns are about some other engine, and compiling them all would take a tenth of a whole
diagnosis. RE2's own `Filter` works in the same way, but must compile every pattern first.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import re2

# A longer keyword would rule out hardly any more lines, and the search would be slower to build.
_MAX_KEYWORD_LENGTH = 16
_ANY_LINE = [""]
# RE2's syntax, in only enough detail to tell plain text from everything else.
_TOKEN = re.compile(
    r"""
      (?P<text>(?:[\w ](?![?*{]))+)             # Characters that no quantifier makes optional
    | (?P<bar>\|)
    | \(\?[a-zA-Z-]*\)                          # Flags
    | (?P<open>\((?:\?[^:>]*[:>])?)
    | (?P<close_optional>\)(?=[?*{]))
    | (?P<close>\))
    | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]     # A class
    | \\Q.*?(?:\\E|\Z)                          # Quoted text
    | \\(?:[xpP]\{.*?\}|x..|[pP].|\d+|.)        # An escape
    | \{[\d,]+\}                                # A count
    | .
    """,
    re.VERBOSE | re.ASCII | re.DOTALL,
)


class KeywordIndex:
    """Searches a line for the keywords of many patterns at once."""

    def __init__(self, patterns: Sequence[str], options: re2.Options) -> None:
        patterns_by_keyword: dict[str, list[int]] = defaultdict(list)
        for index, pattern in enumerate(patterns):
            for keyword in list_keywords(pattern):
                patterns_by_keyword[keyword].append(index)
        self._patterns_of_keyword = list(patterns_by_keyword.values())
        self._keywords = re2.Set.SearchSet(options)
        for keyword in patterns_by_keyword:
            self._keywords.Add(keyword)
        self._keywords.Compile()

    def list_candidates(self, line: str) -> list[int]:
        """Return, in order, the index of each pattern that could match the line."""
        candidates: set[int] = set()
        for keyword in self._keywords.Match(line) or ():
            candidates.update(self._patterns_of_keyword[keyword])
        return sorted(candidates)


def list_keywords(pattern: str) -> list[str]:
    """Return keywords of which every line that the pattern matches has at least one.

    If the pattern needs no plain text, one of the keywords is empty.
    """
    return _read_group(_TOKEN.finditer(pattern))


def _read_group(tokens: Iterator[re.Match[str]]) -> list[str]:
    """Read to the end of a group, and return the best keywords of each of its alternatives."""
    keywords: list[str] = []
    choices = [_ANY_LINE]
    for token in tokens:
        match token.lastgroup:
            case "text":
                choices.append([token[0][:_MAX_KEYWORD_LENGTH]])
            case "open":
                choices.append(_read_group(tokens))
            case "bar":
                keywords += max(choices, key=_measure_shortest)
                choices = [_ANY_LINE]
            case "close_optional":
                return _ANY_LINE
            case "close":
                break
    return keywords + max(choices, key=_measure_shortest)


def _measure_shortest(keywords: list[str]) -> int:
    return min(map(len, keywords))
