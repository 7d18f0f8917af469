"""Masks secrets known by their names, in key=value, JSON, YAML, flags, headers, XML and SQL."""

import re

from policies.masking.credentials import find_list_value
from policies.masking.names import (
    classify_secret_name,
    format_marker,
    is_harmless,
    may_name_a_secret,
)
from policies.masking.spans import (
    OPENING_QUOTE,
    Span,
    find_argument,
    find_in_quotes,
    match_span,
    trim_closing_brackets,
)
from policies.patterns import compile_lazily

_MAX_TEXT_BEFORE = 40
_MAX_COOKIE_NAME = 80

# A name and what parts it from its value: a sign (`a=`), the gap in a pair (`"a", `), the end of
# a tag (`<a>`), or a space or comma.
_NAME = compile_lazily(
    r"""(?:(?<![\w.\\-])|(?<=\\[nrt])|(?<=\\)(?![nrt]))(?P<name>[\w.-]++)
    (?: (?:\\*+["']\]?)?(?:[ \t]|\\++t)*+(?P<sign>=>|:=|=(?!=)|:(?!:))(?:[ \t]|\\++t)*+
      | (?P<pair>\\*+["'](?:,[ \t]*+|[ ]))(?=[(\[]?u?\\*+["'])
      | (?P<tag>>|</name>\s*+<value>)
      | (?P<space>[ \t]++|,) )""",
    re.VERBOSE,
)
# A value with no quotes. Passwords hold punctuation too, so a separator ends the value only where
# something else clearly starts, as in `a;b&user=etl`.
_BARE_VALUE = compile_lazily(
    r"""\{[^{}\s"']*+\}(?=;|$)
      | (?:[^\s"'\\,;&|]|[,;&|](?![\w.:\ -]{1,80}=|[\s"']|$)|\\(?![\\nr"'])|["'](?=\w))++""",
    re.VERBOSE,
)
# ODBC puts a value in braces, where `}}` is one brace. Without them it may still hold spaces.
_ODBC_VALUE = compile_lazily(
    r"""\{(?:[^}\r\n]|\}\}(?=[^\s"'])){1,256}+\}"""
    r"""|(?:[^\s;="']{1,64}+ ){1,7}+[^\s;="']{1,64}+(?=;\w)"""
)
_REST_OF_HEADER = compile_lazily(r"""(?:[^\r\n"\\]|(?<==)"[^"\r\n]*+"|\\(?![\\nr"]))++""")
_YAML_SCALAR = compile_lazily(r"(?:[^\r\n ]|[ ](?![\w.-]{1,80}[=:]|\#))++")
_YAML_BLOCK = compile_lazily(r"[|>][+-]?\r?\n([ \t]++).*(?:\n\1.*)*")
# The text of an XML element. Each `>` may start another search, so only a few are skipped.
_ELEMENT_TEXT = compile_lazily(r"(?!<)[^<>\r\n]*+(?:>[^<>\r\n]*+){0,8}+(?=</)")
# The first word of an Authorization header: `Bearer ` or `AWS4-HMAC-SHA256 `.
_AUTH_SCHEME = compile_lazily(
    r"(?:Bearer|Basic|Digest|Token|OAuth|Negotiate|NTLM|ApiKey|[A-Z0-9]{4,5}-[A-Z0-9-]+) +", re.I
)
# A word of an error message: `connection`, `RefreshError:`, `PERMISSION_DENIED`, `}` or `403`.
_PROSE_WORD = compile_lazily(
    r"[A-Za-z][a-z]{0,19}(?:[_.A-Z][a-z]{1,19}){0,6}[.:]?|[A-Z_]{1,24}:?|\W{1,3}|\d{3}"
)
_NEXT_PROSE_WORD = compile_lazily(r" [a-z]{2}")
# Brackets whose first item holds a space: `[Errno 111]` or `('invalid_grant: Bad JWT', {})`.
_ERROR_DETAILS = compile_lazily(r"[\w.]*+[(\[][^\s,()\[\]]++ ")
_STARTS_LINE = compile_lazily(r"(?:^|\n)[ \t]*(?:- )?\Z")
_FOLLOWS_WORD = compile_lazily(r"[A-Za-z] \Z")
# A command that takes a name and then its value, such as `aws configure set`.
_SETTING_COMMAND = compile_lazily(r"\b(?:configure|config|variables) set \Z")
# What stands before the value in SQL's `SET name TO 'value'`.
_SQL_TO = compile_lazily(r"(?i)to (?=')")
_JSON_STRING_ENDS = ('", "', '","', '"}')
_NESTED_OBJECT_STARTS = ('{"', "{'", "{\\", "{ ", "{\n", "[\n", "[{", "[]")


def mask_assignments(text: str) -> str:
    """Return the text with the value of each secret-looking name masked."""
    if not may_name_a_secret(text):
        return text
    pieces = []
    copied_to = 0
    position = 0
    while match := _NAME.search(text, position):
        position = match.end()
        kind = classify_secret_name(match["name"])
        if not kind:
            continue
        span = _Assignment(match, kind).find_value()
        if not span:
            continue
        start, position = span
        if not is_harmless(match["name"], text[start:position]):
            pieces += [text[copied_to:start], format_marker(kind)]
            copied_to = position
    pieces.append(text[copied_to:])
    return "".join(pieces)


class _Assignment:
    """A secret-looking name in a text, which a value may follow."""

    def __init__(self, match: re.Match[str], kind: str) -> None:
        self._match = match
        self._kind = kind
        self._text = match.string
        self._name: str = match["name"]
        self._sign: str | None = match["sign"]
        self._start = match.end()
        self._before = self._text[max(0, match.start() - _MAX_TEXT_BEFORE) : match.start()]
        self._quote = OPENING_QUOTE.match(self._text, self._start)
        # An escape such as \xa0 runs into the flag that follows it.
        self._is_flag = self._name.startswith("-") or "--" in self._name

    def find_value(self) -> Span | None:
        """Return the value, if there is one. A list or a call is taken to its last bracket."""
        span = self._find_single_value()
        may_be_set = self._sign and self._is_followed_by("{")
        if not span and not may_be_set:
            return None
        whole_list = find_list_value(self._text, self._start)
        if not whole_list:
            return span
        if span and span[1] >= whole_list[1]:
            return span
        if self._is_in_sentence() and _ERROR_DETAILS.match(self._text, self._start):
            return span
        return whole_list

    def _find_single_value(self) -> Span | None:
        if self._match["tag"]:
            return self._match_value(_ELEMENT_TEXT)
        if self._match["pair"] and not self._pair_holds_value():
            return None
        if self._match["space"] == ",":
            return self._find_after_comma()
        if self._match["space"] and not self._space_precedes_value():
            return self._find_after_set()
        if self._is_followed_by(_JSON_STRING_ENDS):
            return None  # The quote ends the JSON string that holds the name.
        if not self._quote:
            return self._find_special_value()
        if self._is_flag and self._text.startswith("--", self._quote.end()):
            return None
        return find_in_quotes(self._text, self._start)

    def _pair_holds_value(self) -> bool:
        """Tell an argv or `conf.set("name", "value")` from a list of column names."""
        return self._is_flag or self._before.rstrip("\\\"'").endswith(("(", "[[", "], ["))

    def _space_precedes_value(self) -> bool:
        """Return whether the name is a flag, a Spark property or an SQL keyword with a value."""
        if self._is_followed_by("--"):
            return False
        is_property = self._name.count(".") > 1 and self._name.startswith(("spark.", "fs."))
        is_keyword = self._name.lower() == "password" or self._name.isupper()
        return self._is_flag or is_property or (is_keyword and self._quote is not None)

    def _find_after_set(self) -> Span | None:
        """Return the value in `aws configure set name value` or SQL's `SET name TO 'value'`."""
        if _SETTING_COMMAND.search(self._before) and not self._is_followed_by("--"):
            return find_argument(self._text, self._start)
        keyword = _SQL_TO.match(self._text, self._start)
        if keyword and self._before.lower().endswith("set "):
            return find_in_quotes(self._text, keyword.end())
        return None

    def _find_after_comma(self) -> Span | None:
        """Return the value in Java's `[--password, value]` or Spark's `(a.password,value)`."""
        if self._is_flag:
            is_value = self._is_followed_by(" ") and not self._is_followed_by(" -")
            if is_value and self._before.endswith(("[", ", ")):
                return find_argument(self._text, self._start + 1)
            return None
        if "." in self._name and self._before.endswith("("):
            return trim_closing_brackets(self._text, self._match_value(_BARE_VALUE))
        return None

    def _find_special_value(self) -> Span | None:
        """Return an unquoted value. In connection strings and headers it can hold spaces."""
        odbc_value = self._find_odbc_value()
        if odbc_value:
            return odbc_value
        scheme = _AUTH_SCHEME.match(self._text, self._start)
        if scheme and self._name.lower().endswith("authorization"):
            has_parameters = "-" in scheme[0] or "Digest" in scheme[0]
            pattern = _REST_OF_HEADER if has_parameters else _BARE_VALUE
            return match_span(pattern, self._text, scheme.end())
        first_word = self._text[self._start : self._start + _MAX_COOKIE_NAME].partition(" ")[0]
        if self._kind == "cookie" and "=" in first_word:
            return self._match_value(_REST_OF_HEADER)
        return self._find_plain_value()

    def _find_odbc_value(self) -> Span | None:
        if self._sign != "=":
            return None
        if self._before.rstrip().endswith(";") or self._name.lower() == "pwd":
            return self._match_value(_ODBC_VALUE)
        return None

    def _find_plain_value(self) -> Span | None:
        if self._is_followed_by(_NESTED_OBJECT_STARTS):
            return None  # The names inside the object decide.
        if self._is_yaml_key():
            return self._match_value(_YAML_BLOCK) or self._match_value(_YAML_SCALAR)
        span = self._match_value(_BARE_VALUE)
        if not span or self._is_prose(span):
            return None
        return trim_closing_brackets(self._text, span)

    def _is_yaml_key(self) -> bool:
        if self._sign != ":" or self._text[self._start - 1] != " ":
            return False
        return _STARTS_LINE.search(self._before) is not None

    def _is_in_sentence(self) -> bool:
        return self._sign == ":" and _FOLLOWS_WORD.search(self._before) is not None

    def _is_prose(self, value: Span) -> bool:
        """Tell `could not refresh token: connection refused` from a secret."""
        if not self._is_in_sentence() or not self._name.isalpha():
            return False
        if not _PROSE_WORD.fullmatch(self._text, *value):
            return False
        if self._kind != "password":
            return True
        # A password can be a plain word, so the sentence must also go on after it.
        return _NEXT_PROSE_WORD.match(self._text, value[1]) is not None

    def _is_followed_by(self, prefix: str | tuple[str, ...]) -> bool:
        return self._text.startswith(prefix, self._start)

    def _match_value(self, pattern: re.Pattern[str]) -> Span | None:
        return match_span(pattern, self._text, self._start)
