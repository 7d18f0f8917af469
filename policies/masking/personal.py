"""Masks personal data: people's e-mail addresses and payment card numbers."""

import re

from policies.masking.names import format_marker

# The end of a name whose value is a number but not a card's, such as `job_id=` or `rows: `.
# An `account` is no count.
ID_NAME = re.compile(
    r"(?:(?<![a-z])(?i:id)|Id|(?i:bytes|rows|(?<!ac)count|offset|size|nanos|micros|version|seed))"
    r"s?\W{0,6}$"
)

# An address, whose `@` may be escaped as in a URL or JSON.
_EMAIL = re.compile(
    r"(?:(?<![\w.+\\-])|(?<=\\[nrt])|(?<=\\)(?![nrt]))"
    r"(?P<local>[\w.+-]++(?:(?:'|%2B)[\w.+-]++){0,2})(?:@|%40|%2540|\\u0040)"
    r"(?P<domain>(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,24}+)(?![\w-])"
)
_MACHINE_DOMAINS = (".gserviceaccount.com", ".core.windows.net")
# 14 to 16 digits, in one run or in groups: `4111 1111 1111 1111`.
_DIGITS = re.compile(
    r"(?<![\w./@-])[2-6]\d{3}(?:\d{10,12}|([ -])\d{4,6}\1\d{4,5}(?:\1\d{4})?)(?![\w/]|[.-]\w)", re.A
)
# The first digits and the lengths that card networks use.
_CARD = re.compile(r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}")
_MAX_ID_NAME_LENGTH = 20


def mask_personal_data(text: str) -> str:
    """Return the text with e-mail addresses and card numbers masked."""
    if "@" in text or "%" in text or "\\u0040" in text:
        text = _EMAIL.sub(_mask_email, text)
    return _DIGITS.sub(_mask_card, text)


def _mask_email(address: re.Match[str]) -> str:
    text = address.string
    # In scheme://name@host the name is an account or a container, unless a password follows the
    # whole address.
    follows_scheme = text.endswith("://", 0, address.start())
    if follows_scheme and not text.startswith(":[", address.end()):
        return address[0]
    if address["local"] == "git" or address["domain"].lower().endswith(_MACHINE_DOMAINS):
        return address[0]
    return format_marker("email")


def _mask_card(number: re.Match[str]) -> str:
    before = number.string[max(0, number.start() - _MAX_ID_NAME_LENGTH) : number.start()]
    if ID_NAME.search(before):
        return number[0]
    digits = re.sub(r"\D", "", number[0])
    if _CARD.fullmatch(digits) and _passes_luhn_check(digits):
        return format_marker("card")
    return number[0]


def _passes_luhn_check(digits: str) -> bool:
    """Return whether the last digit is the checksum that every card number has."""
    total = 0
    for place, digit in enumerate(reversed(digits)):
        value = int(digit)
        if place % 2 == 1:
            value *= 2
        tens, ones = divmod(value, 10)
        total += tens + ones
    return total % 10 == 0
