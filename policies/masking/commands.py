"""Finds passwords on the command lines of known clients, in shell text or in a printed argv."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache

from policies.masking.clients import CLIENTS, Client
from policies.masking.names import is_harmless
from policies.masking.spans import (
    OPENING_QUOTE,
    WORD_START,
    SecretSpan,
    Span,
    find_argument,
    find_quoted,
    replace_secrets,
)

_PROGRAMS = "|".join(client.programs for client in CLIENTS)
_PROGRAM_WORDS = frozenset(_PROGRAMS.encode().split(b"|"))
# A program's name ends a path, and has no extension but these.
_EXTENSIONS = (b".exe", b".sh", b".cmd", b".bat")
_EXTENSION = "|".join(re.escape(extension.decode()) for extension in _EXTENSIONS)
_PROGRAM_END = rf"""(?i:{_EXTENSION})?(?=[\s"',\\]|$)"""
_PUNCTUATION = b"\"'`,;=()[]{}\\|&$"
_PUNCTUATION_TO_SPACES = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))

PROGRAM_HINT = rf"(?m:^|[^a-z\n]|\\[nt]|{_EXTENSION})(?:{_PROGRAMS})(?m:$|[^\w\n:/.-]|{_EXTENSION})"
"""Matches each lower-case line in which `list_programs` finds a client, and a few other lines."""

_QUOTE_OR_END = re.compile(r"""["']|\n|\s(?:&&|\|\|?)\s|;\s""")
# Another flag, a pair of ports, a variable or a shell operator.
_NOT_A_PASSWORD = re.compile(r"--?[A-Za-z][a-z-]*(?:=.*)?|\d+:\d+|\$[A-Z_]+|[<>|&]+")
_FILE_NAME = re.compile(r"[\w/-]+\.(?:sql|ctl|log|dmp|par|csv|dat|bad|txt)|\w+(?:/\w+)+/?")
_MAX_BACKSLASHES = 32


def list_programs(text: str) -> set[str]:
    """Return the known clients that the text names, in lower case."""
    # Splitting bytes is many times quicker than a `re` pattern that holds every name.
    data = text.encode(errors="replace").lower()
    if b"\\" in data:
        data += b" " + data.replace(b"\\n", b" ").replace(b"\\t", b" ")
    for extension in _EXTENSIONS:
        data = data.replace(extension, b" ")
    data = data.replace(b"/", b"/ ").replace(b":", b": ")
    words = data.translate(_PUNCTUATION_TO_SPACES).split()
    return {word.decode() for word in _PROGRAM_WORDS.intersection(words)}


def find_command_secrets(text: str) -> Iterator[SecretSpan]:
    """Yield the passwords on each command line in the text."""
    programs = list_programs(text)
    if not programs:
        return
    for client in CLIENTS:
        if not programs.isdisjoint(client.programs.split("|")):
            yield from _find_for_client(client, text)


@cache
def _compile_patterns(client: Client) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Return the patterns of a call to the client, and of what comes before its password."""
    call = rf"(?:{WORD_START}|(?<=\\))(?i:{client.programs}){_PROGRAM_END}{client.subcommand}"
    return re.compile(call), re.compile(client.lead)


def _find_for_client(client: Client, text: str) -> Iterator[SecretSpan]:
    last_value_end = 0
    for lead, offset in _find_leads(client, text):
        if offset + lead.end() < last_value_end:
            continue
        span = _find_value(text, lead, offset)
        if not span:
            continue
        last_value_end = span[1]
        if client.has_oracle_login:
            span = _trim_oracle_login(text, span)
        value = text[span[0] : span[1]]
        if not is_harmless("password", value) and not _NOT_A_PASSWORD.fullmatch(value):
            yield SecretSpan(*span, "password")


def _find_leads(client: Client, text: str) -> Iterator[tuple[re.Match[str], int]]:
    """Yield each match of the client's lead, with the offset of the arguments that it is in."""
    call_pattern, lead_pattern = _compile_patterns(client)
    calls = list(call_pattern.finditer(text))
    # Each call is read only as far as the next, so that no text is read twice.
    limits = [call.start() for call in calls[1:]] + [len(text)]
    for call, limit in zip(calls, limits, strict=False):
        end = _find_command_end(text, call.end(), limit)
        # The start of the next call comes too: it may be this call's password.
        arguments = text[call.end() : min(limit + 1, end)]
        for lead in lead_pattern.finditer(arguments):
            yield lead, call.end()


def _find_command_end(text: str, start: int, limit: int) -> int:
    """Return the end of the line, or the first shell operator that is outside quotes."""
    # In an argv, the first quote closes the program's name.
    closing_quote = OPENING_QUOTE.match(text, start)
    if closing_quote:
        start = closing_quote.end()
    open_quote = ""
    for match in _QUOTE_OR_END.finditer(text, start, limit):
        symbol = match[0]
        if symbol == "\n":
            return match.start()
        if symbol == open_quote:
            open_quote = ""
        elif open_quote:
            continue
        elif symbol in ("'", '"'):
            open_quote = symbol
        else:
            return match.start()
    return len(text)


def _find_value(text: str, lead: re.Match[str], offset: int) -> Span | None:
    """Return the password after `lead`, which was matched in the text from `offset` on."""
    start = offset + lead.end()
    opening = None
    if lead.groupdict().get("quote"):
        opening = OPENING_QUOTE.match(text, offset + lead.start("quote"))
    elif lead.start() > 0:
        opening = _find_quote_before(text, offset + lead.start())
    if opening:
        # The quotes hold more than the password, as in "-pa b" or "user:a b".
        _, end = find_quoted(opening)
        if end > start:
            return start, end
    return find_argument(text, start)


def _find_quote_before(text: str, position: int) -> re.Match[str] | None:
    quote_position = position - 1
    if text[quote_position] not in "'\"":
        return None
    before = text[max(0, quote_position - _MAX_BACKSLASHES) : quote_position]
    backslashes = len(before) - len(before.rstrip("\\"))
    return OPENING_QUOTE.match(text, quote_position - backslashes)


def _trim_oracle_login(text: str, span: Span) -> Span:
    """Return the password in `password@database`, or an empty span for a file's path."""
    start, end = span
    value = text[start:end]
    if _FILE_NAME.fullmatch(value):
        return start, start
    if "@" in value and text[start - 1] == "/":
        return start, start + value.rindex("@")
    return span


def mask_argv(argv: Sequence[str]) -> list[str]:
    """Return the arguments with the passwords masked, if they are those of a known client."""
    text = json.dumps(argv, ensure_ascii=False)
    secrets = list(find_command_secrets(text))
    if not secrets:
        return list(argv)
    # Each argument is masked by itself, since a match in the whole list may run across its quotes.
    masked = []
    start = len('["')
    for argument in argv:
        escaped = json.dumps(argument, ensure_ascii=False)[1:-1]
        end = start + len(escaped)
        inside = [
            SecretSpan(secret.start - start, secret.end - start, secret.kind)
            for secret in secrets
            if start <= secret.start < end
        ]
        masked.append(replace_secrets(escaped, inside) if inside else argument)
        start = end + len('", "')
    return masked
