"""Reads through the spellings that chats, tickets and encoders give to spaces and punctuation.

Patterns for secrets know `password="x"`. A person may send it with curly quotes, with no-break
spaces, or as `password&#61;&quot;x&quot;`.
"""

import html
import math
import re
from bisect import bisect_right
from collections.abc import Callable

from policies.masking.names import MARKER
from policies.masking.spans import SecretSpan, replace_secrets

SPACES = "\xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
INVISIBLE_CHARACTERS = "\xad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
SINGLE_QUOTES = "\u2018\u2019\u201a\u201b\u2032\u2039\u203a"
DOUBLE_QUOTES = "\u201c\u201d\u201e\u201f\u2033\xab\xbb"

# Text that went through two systems is escaped twice.
_HTML_ESCAPE = r"&(?:amp;){0,3}(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z]{2,14});"

_MAX_BACKSLASHES = 8
_FULL_WIDTH_OFFSET = 0xFEE0
_PLAIN_CHARACTERS = {
    **dict.fromkeys(SPACES, " "),
    **dict.fromkeys(INVISIBLE_CHARACTERS, ""),
    **dict.fromkeys(SINGLE_QUOTES, "'"),
    **dict.fromkeys(DOUBLE_QUOTES, '"'),
    **dict.fromkeys("\u2010\u2011\u2212", "-"),
    **{chr(ord(sign) + _FULL_WIDTH_OFFSET): sign for sign in "\"'(),/:;=@"},
}
_LONG_DASHES = "\u2013\u2014"
# The masker reads an escaped line break as it does a real one, and the count of lines is kept.
_ESCAPED_BREAKS = {"\n": "\\n", "\r": "\\r", "\u2028": "\\n", "\u2029": "\\n"}
_RESPELLING = re.compile(
    rf"[{re.escape(''.join(_PLAIN_CHARACTERS))}{_LONG_DASHES}\u2028\u2029]|{_HTML_ESCAPE}"
    rf"|\\{{1,{_MAX_BACKSLASHES}}}+(?:u[0-9a-fA-F]{{4}}|xa0)"
)
# What follows the dash of `--token`, and not that of `-p secret` or `-pSecret`.
_LONG_FLAG_NAME = re.compile(r"[a-z][a-z_.-]{2,80}+(?![A-Z\d])")


def respell_plainly(text: str) -> str:
    """Return the text with ordinary spaces and punctuation."""
    if text.isascii() and "&" not in text and "\\" not in text:
        return text
    return _RESPELLING.sub(_spell_plainly, text)


def _decode_html_escape(escape: str) -> str:
    """Return the character that an HTML escape stands for, or the escape if it is unknown."""
    once = "&" + escape[1:].replace("amp;", "")
    character = html.unescape(once)
    # `html` also reads the start of an unknown name, such as the `&not` of `&notes;`.
    return character if len(character) == 1 else escape


def mask_both_spellings(text: str, plain: str, mask_text: Callable[[str], str]) -> str:
    """Mask what is secret in the text as it is, or in `plain`, its plain spelling.

    Both are needed, since a curly quote may surround a password or be a part of it. The text
    around the secrets keeps its own spelling.
    """
    masked_text = mask_text(text)
    masked_plain = mask_text(plain)
    if masked_plain == plain:
        return masked_text
    secrets = _locate_markers(text, masked_text)
    plain_secrets = _locate_markers(plain, masked_plain)
    if secrets is None or plain_secrets is None:
        return mask_text(respell_plainly(masked_text))
    offsets = _Offsets(text)
    for start, end, kind in plain_secrets:
        secrets.append(SecretSpan(offsets.find_original(start), offsets.find_original(end), kind))
    return replace_secrets(text, secrets)


def _spell_plainly(match: re.Match[str]) -> str:
    spelling = match[0]
    if spelling.startswith("&"):
        return _choose_spelling(_decode_html_escape(spelling), match)
    if not spelling.startswith("\\"):
        return _choose_spelling(spelling, match)
    code = spelling.lstrip("\\")
    plain = _choose_spelling(chr(int(code[1:], 16)), match)
    if plain == spelling:
        return spelling
    # Each round of escaping doubles the escape's own backslash. Any others belong to the text.
    backslashes = len(spelling) - len(code)
    return "\\" * (backslashes - math.gcd(backslashes, _MAX_BACKSLASHES)) + plain


def _choose_spelling(character: str, match: re.Match[str]) -> str:
    """Return the plain spelling of the character that a match stands for, or else the match."""
    if character in _LONG_DASHES:
        return "--" if _LONG_FLAG_NAME.match(match.string, match.end()) else "-"
    if character in _ESCAPED_BREAKS:
        return _ESCAPED_BREAKS[character]
    if character == "\t" or (character.isascii() and character.isprintable()):
        return character
    return _PLAIN_CHARACTERS.get(character, match[0])


def _locate_markers(text: str, masked: str) -> list[SecretSpan] | None:
    """Return the parts of the text that became markers, or None if more than that has changed."""
    if masked == text:
        return []
    first, *rest = MARKER.split(masked)
    kinds = rest[::2]
    kept_parts = rest[1::2]
    if not kinds or not text.startswith(first):
        return None
    secrets = []
    start = len(first)
    for number, (kind, kept) in enumerate(zip(kinds, kept_parts, strict=True), 1):
        old_marker = MARKER.match(text, start)
        earliest_end = old_marker.end() if old_marker else start
        is_last = number == len(kinds)
        end = text.rfind(kept, earliest_end) if is_last else text.find(kept, earliest_end)
        if end < 0:
            return None
        secrets.append(SecretSpan(start, end, kind))
        start = end + len(kept)
    return secrets if start == len(text) else None


class _Offsets:
    """Translates offsets in a text's plain spelling to offsets in the text."""

    def __init__(self, text: str) -> None:
        self._plain_ends = [0]
        self._shifts = [0]
        for match in _RESPELLING.finditer(text):
            shift = self._shifts[-1] + len(match[0]) - len(_spell_plainly(match))
            self._plain_ends.append(match.end() - shift)
            self._shifts.append(shift)

    def find_original(self, offset: int) -> int:
        """Return the offset in the text."""
        return offset + self._shifts[bisect_right(self._plain_ends, offset) - 1]
