"""Changes text as chats, tickets and word processors do."""

import html
import json
import re


def curl_quotes(text):
    text = re.sub(r'(?<![^\s=:(\[{,])"', "\u201c", text).replace('"', "\u201d")
    return re.sub(r"(?<![^\s=:(\[{,])'", "\u2018", text).replace("'", "\u2019")


def escape_punctuation(text):
    """Escape as a strict HTML encoder does, which writes `=` as `&#61;`."""
    return re.sub(r"""[=:"'<>&/@]""", lambda match: f"&#{ord(match[0])};", text)


def flatten(text):
    return " ".join(text.split())


RESPELLINGS = {
    "no-break spaces": lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
    "narrow spaces": lambda text: text.replace(" ", "\N{NARROW NO-BREAK SPACE}"),
    "zero-width spaces": lambda text: re.sub("([=:])", "\N{ZERO WIDTH SPACE}\\1", text),
    "curly quotes": curl_quotes,
    "html": html.escape,
    "html twice": lambda text: html.escape(html.escape(text)),
    "html spaces": lambda text: html.escape(text).replace(" ", "&nbsp;"),
    "html numbers": escape_punctuation,
}
"""Changes that keep every word and line."""

SECRET_RESPELLINGS = RESPELLINGS | {
    "long dashes": lambda text: text.replace(" --", " \N{EM DASH}"),
    "full-width signs": lambda text: text.replace("=", "\uff1d").replace(":", "\uff1a"),
    "json": lambda text: json.dumps(curl_quotes(text).replace(" ", "\xa0"))[1:-1],
    "html-safe json": lambda text: json.dumps(text)[1:-1].replace("=", r"\u003d"),
}
"""Changes that could hide a secret from a pattern."""
