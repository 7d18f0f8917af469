"""Finds secrets whose name is on another line."""

import re
from collections.abc import Iterator

from policies.masking.names import (
    classify_secret_name,
    format_marker,
    is_harmless,
    may_name_a_secret,
)
from policies.masking.neighbours import LineSecret, Message, read_above, read_below
from policies.masking.pairs import NAME_FIELD, VALUE_FIELD, find_field_value
from policies.masking.prefixes import find_content, find_message
from policies.masking.spans import QUOTE, SecretSpan, Span, find_argument
from policies.patterns import compile_lazily

_MAX_RECORD_FIELDS = 5
_MAX_KEY_LINES = 120
_MAX_TAIL_LENGTH = 200
_MAX_TAIL_WORDS = 5
_MAX_FIELD_KEY_LENGTH = 20

# For example, `|`, `>-`, `|2` or `!vault |`.
_BLOCK_HEADER = r"(?:[!&]\S*+\ ++){0,2}[|>][+\-1-9]{0,2}"
# A name at the end of a line: `db_password:`, `The password is:`, `secret: |` or `--token \`.
_DANGLING_NAME = compile_lazily(
    rf"""(?<![\w.-])(?<!</)(?P<name>[\w.-]++)
    (?:\ (?:is|was|follows|for\ (?:user\ )?\S{{1,60}}?))?
    (?:{QUOTE})?\ *+
    (?P<sign>=>|[:=>])?
    (?:\ *+(?P<block>{_BLOCK_HEADER})|\ (?:Bearer|Basic)|\ *+\(|,)?\ *+\\*+$""",
    re.VERBOSE,
)
_YAML_BLOCK_MARK = compile_lazily(_BLOCK_HEADER)
_COMMENT_AFTER_NAME = compile_lazily(rf":(?: ++{_BLOCK_HEADER})?(?= ++# )")
# What can follow a value on its line: punctuation, then a quote, a flag, a comment or a tag.
_AFTER_VALUE = compile_lazily(r"""[\s\\,;)\]}]*+(?:$|["']|--?[A-Za-z]|\#|</)""")
# Text that is not a value: `user: etl`, `--day`, `<name>` or only punctuation.
_STARTS_STRUCTURE = compile_lazily(
    rf"""(?:{QUOTE})?(?:[A-Za-z_][\w.-]*+(?:{QUOTE})?:(?:\s|$)|--[a-z])|</?\w+>|\W*+$"""
)
# Two to eight plain words.
_PASSPHRASE = compile_lazily(r"(?:[^\s:=(),]++ ){1,7}[^\s:=(),]++")
_UNLIKE_A_WORD = compile_lazily(r"[a-z][A-Z]|[A-Za-z][\d!#$%]|\d[A-Za-z]")
_STARTS_RECORD = compile_lazily(r"- |[\[{]|<(?:property|entry)\b")
_ENDS_RECORD = compile_lazily(r"[})\]],?$|</(?:property|entry)>")
# Any field of a record: `type: text`, `"type": "text"` or `<type>`.
_RECORD_FIELD = compile_lazily(rf"(?:- |[\[{{]*+)(?:{QUOTE})?\w++(?:{QUOTE})?\s?[:=]\s?\S|<\w++>")
_KEY_BODY = compile_lazily(r"[A-Za-z0-9+/]++={0,2}")
_KEY_EDGES = ("PRIVATE KEY-----", "PRIVATE KEY BLOCK-----", format_marker("private-key"))


def find_below_name(lines: list[str], number: int) -> Iterator[LineSecret]:
    """Yield the value below this line, if the line ends with a secret's name or flag."""
    name = _find_dangling_name(lines[number])
    if not name:
        return
    kind = classify_secret_name(name["name"])
    if not kind or _is_in_name_field(name):
        return
    if name["block"] and name["sign"]:
        yield from _find_yaml_block(lines, number, key_column=name.start(), kind=kind)
        return
    if name["sign"] == ":":
        yield from _find_yaml_items(lines, number, kind)
    yield from _find_next_line_value(lines, number, name=name, kind=kind)


def _find_dangling_name(line: str) -> re.Match[str] | None:
    start, end = find_content(line)
    before_comment = _COMMENT_AFTER_NAME.search(line, start, end) if " # " in line else None
    if before_comment:
        end = before_comment.end()
    # Trying the pattern on a whole line is slow, and the name is among the last few words.
    last_words = line[max(start, end - _MAX_TAIL_LENGTH) : end].rsplit(" ", _MAX_TAIL_WORDS)
    tail = " ".join(last_words[-_MAX_TAIL_WORDS:])
    if not may_name_a_secret(tail):
        return None
    return _DANGLING_NAME.search(line, end - len(tail), end)


def _is_in_name_field(name: re.Match[str]) -> bool:
    """Return whether the line is like `name: DB_PASSWORD`, which `find_paired_value` handles."""
    start, end = find_content(name.string)
    search_start = max(start, name.start() - _MAX_FIELD_KEY_LENGTH)
    return NAME_FIELD.search(name.string, search_start, end) is not None


def _find_next_line_value(
    lines: list[str], number: int, name: re.Match[str], kind: str
) -> Iterator[LineSecret]:
    messages = read_below(lines, number)
    message = next((below for below in messages if not below.text.startswith("# ")), None)
    if not message:
        return
    span = _find_lone_value(message, name)
    if not span:
        return
    # A name with no sign may be one in a list of names, or the last word of a sentence.
    is_certain = bool(name["sign"]) or name["name"].startswith("-")
    if is_certain or _UNLIKE_A_WORD.search(message.line, *span):
        yield LineSecret(message.number, SecretSpan(*span, kind))


def _find_lone_value(message: Message, name: re.Match[str]) -> Span | None:
    """Return the value that is all of a message, apart from punctuation or further flags."""
    item = message.without_list_dash()
    span = _find_first_value(item, name["name"])
    if not span:
        return None
    if _AFTER_VALUE.match(item.line, span[1], item.end):
        return span
    name_starts_line = not name.string[: name.start()].strip("- ")
    is_indented = item.start > name.start()
    if name_starts_line and is_indented and _PASSPHRASE.fullmatch(message.text):
        return item.start, item.end
    return None


def _find_first_value(message: Message, name: str) -> Span | None:
    """Return the value that starts a message, unless it is harmless under this name."""
    if _STARTS_STRUCTURE.match(message.line, message.start, message.end):
        return None
    span = find_argument(message.line[: message.end], message.start)
    if not span or is_harmless(name, message.line[span[0] : span[1]]):
        return None
    return span


def _find_yaml_items(lines: list[str], number: int, kind: str) -> Iterator[LineSecret]:
    """Yield the items of the YAML list below a line, as far as each is a single value."""
    for message in read_below(lines, number):
        item = message.without_list_dash()
        if item == message or _STARTS_STRUCTURE.match(item.line, item.start, item.end):
            return
        span = find_argument(item.line[: item.end], item.start)
        if not span or not _AFTER_VALUE.match(item.line, span[1], item.end):
            return
        if not is_harmless("password", item.line[span[0] : span[1]]):
            yield LineSecret(item.number, SecretSpan(*span, kind))


def _find_yaml_block(
    lines: list[str], number: int, key_column: int, kind: str
) -> Iterator[LineSecret]:
    """Yield the lines of a YAML block, which are indented beyond the column of its key."""
    messages = read_below(lines, number)
    first = next(messages, None)
    if not first:
        return
    is_indented = first.start > key_column or first.line.endswith("  ", 0, first.start)
    if is_indented or " " not in first.text:
        yield first.as_secret(kind)
    if not is_indented:
        return
    for message in messages:
        if message.start < first.start:
            return
        yield message.as_secret(kind)


def find_paired_value(lines: list[str], number: int) -> Iterator[LineSecret]:
    """Yield the value of a record whose name field, on this line, names a secret."""
    name = _find_name_without_value(lines[number])
    kind = classify_secret_name(name)
    if not kind:
        return
    message = _find_value_below(lines, number) or _find_value_above(lines, number)
    if not message:
        return
    field = VALUE_FIELD.search(message.line[: message.end], message.start)
    if not field:
        return
    span = find_field_value(field)
    value = message.line[span[0] : span[1]] if span else ""
    if field.end() == message.end or _YAML_BLOCK_MARK.fullmatch(value):
        yield from _find_yaml_block(lines, message.number, key_column=field.start(), kind=kind)
    elif span and not is_harmless(name, value):
        yield LineSecret(message.number, SecretSpan(*span, kind))


def _find_name_without_value(line: str) -> str:
    """Return the name in the line's last name field, or "" if a value field follows that."""
    lowered = line.lower()
    if "name" not in lowered and "key" not in lowered:
        return ""
    fields = list(NAME_FIELD.finditer(line))
    if not fields or VALUE_FIELD.search(line, fields[-1].end()):
        return ""
    return fields[-1]["name"]


def _find_value_below(lines: list[str], number: int) -> Message | None:
    if _ENDS_RECORD.search(lines[number], *find_content(lines[number])):
        return None
    for message in read_below(lines, number, _MAX_RECORD_FIELDS):
        if not _is_inner_field(message):
            return None
        if _starts_with_field(message, VALUE_FIELD):
            return message
        if _starts_with_field(message, NAME_FIELD) or _ENDS_RECORD.search(message.text):
            return None
    return None


def _find_value_above(lines: list[str], number: int) -> Message | None:
    start, _ = find_message(lines[number], lines[number - 1])
    if _STARTS_RECORD.match(lines[number], start):
        return None
    for message in read_above(lines, number, _MAX_RECORD_FIELDS):
        if _starts_with_field(message, NAME_FIELD):
            return None
        if VALUE_FIELD.search(message.text) and not NAME_FIELD.search(message.text):
            return message
        if not _is_inner_field(message):
            return None
    return None


def _is_inner_field(message: Message) -> bool:
    """Return whether the message is a field of a record, other than the record's first."""
    if _STARTS_RECORD.match(message.text):
        return False
    return _RECORD_FIELD.match(message.text) is not None


def _starts_with_field(message: Message, field: re.Pattern[str]) -> bool:
    return field.match(message.text.lstrip("-<[{\\\"' ")) is not None


def find_key_body(lines: list[str], number: int) -> Iterator[LineSecret]:
    """Yield the lines of the private key that starts or ends on this line.

    They can be too short to be recognised by themselves.
    """
    line = lines[number]
    if not line.endswith(_KEY_EDGES, *find_content(line)):
        return
    read_neighbours = read_above if "-----END" in line else read_below
    for message in read_neighbours(lines, number, _MAX_KEY_LINES):
        if not _KEY_BODY.fullmatch(message.text):
            return
        yield message.as_secret("private-key")
