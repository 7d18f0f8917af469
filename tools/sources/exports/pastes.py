"""Undoes what a chat or a ticket does to a paste: HTML escapes, curly quotes and lost line breaks.

Lines that are found again are parted by carriage returns. The log readers split there, and
citations keep the line numbers of the file.
"""

import html
import re
from collections.abc import Callable

from policies.masking.respelling import DOUBLE_QUOTES, INVISIBLE_CHARACTERS, SINGLE_QUOTES, SPACES
from tools.sources.exports.fences import PastedText
from tools.sources.exports.files import ExportFile
from tools.sources.exports.flattened import restore_line_breaks
from tools.sources.exports.margins import find_margin, remove_margin

_MAX_PASTE_LENGTH = 40_000
"""A head of this length is the whole file. A longer file is no paste, and costs nothing here."""
_MAX_ESCAPING_ROUNDS = 2
_ESCAPE = re.compile(r"&(?:#\d{1,6}|#[xX][0-9a-fA-F]{1,5}|amp|lt|gt|quot|apos|nbsp|[lr][sd]quo);")
_BREAKS_STRING = re.compile(r"&quot;|&#(?!0*39;|x27;)|<br|</?(?:p|div|pre|code)>")
_LAYOUT_TAG = re.compile(r"<br ?/?>|</?(?:p|div|pre|code)>")
_PLAIN_SPACES = str.maketrans(SPACES, " " * len(SPACES), INVISIBLE_CHARACTERS)
_PLAIN_QUOTES = str.maketrans(
    SINGLE_QUOTES + DOUBLE_QUOTES, "'" * len(SINGLE_QUOTES) + '"' * len(DOUBLE_QUOTES)
)


def restore_characters(file: ExportFile, head: str) -> tuple[ExportFile, str]:
    """Return the file and its head, with the characters that its program printed."""
    return _restore_if_short(file, head, _restore_characters)


def restore_lines(file: ExportFile, head: str) -> tuple[ExportFile, str]:
    """Return a text log and its head, with the line breaks that it lost."""
    return _restore_if_short(file, head, restore_line_breaks)


def _restore_if_short(
    file: ExportFile, head: str, restore: Callable[[str], str]
) -> tuple[ExportFile, str]:
    text = restore(head) if len(head) <= _MAX_PASTE_LENGTH else head
    if text == head:
        return file, head
    return PastedText(file.path, file.label, is_alone=file.is_alone, text=text), text


def _restore_characters(pasted: str) -> str:
    text = pasted
    for _ in range(_MAX_ESCAPING_ROUNDS):
        text = _unescape_html(text)
    if not text.isascii():
        text = text.translate(_PLAIN_SPACES)
        # Beside straight quotes, curly ones are the program's own or a part of its data.
        if '"' not in text:
            text = text.translate(_PLAIN_QUOTES)
    margin = find_margin(text) if text != pasted else ""
    return "".join(remove_margin([text], margin)) if margin else text


def _unescape_html(text: str) -> str:
    """Return the text unescaped if all of it is HTML, and it does not only quote some."""
    if not _ESCAPE.search(text) and "<br" not in text:
        return text
    if "<" in _LAYOUT_TAG.sub("", text):
        return text
    if '"' in text and _BREAKS_STRING.search(text):
        # Only a part was escaped, and it may be inside a string of JSON or CSV.
        return text
    return _ESCAPE.sub(_decode_escape, _LAYOUT_TAG.sub("\r", text))


def _decode_escape(escape: re.Match[str]) -> str:
    return html.unescape(escape[0]).replace("\n", "\r")
