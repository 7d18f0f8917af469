"""Finds secrets in records with a name field and a value field, as in Kubernetes and Hadoop."""

import re
from collections.abc import Iterator

from policies.masking.names import classify_secret_name, is_harmless, may_name_a_secret
from policies.masking.spans import (
    QUOTE,
    WORD_START,
    SecretSpan,
    Span,
    find_in_quotes,
    match_span,
    trim_closing_brackets,
)
from policies.patterns import compile_lazily

# What can start the key of either field, as in `ParameterKey` and `ParameterValue`.
_KEY_PREFIX = r"(?:(?:parameter|param|property|option|env|header|variable|var|config|setting)_?)?"
_SIGN = rf"(?:{QUOTE})?[ \t]*+(?:=>|[:=>])[ \t]*+"
NAME_KEY = compile_lazily(rf"(?i:{_KEY_PREFIX}(?:name|key))")
VALUE_KEY = compile_lazily(rf"(?i:{_KEY_PREFIX}(?:string_?)?val(?:ue)?)")
# A whole name field, such as `"name": "DB_PASSWORD`.
NAME_FIELD = compile_lazily(
    rf"{WORD_START}(?<!</){NAME_KEY.pattern}{_SIGN}"
    rf"(?:u?{QUOTE})?(?P<name>[\w./-]++(?::[\w.-]++)?)"
)
# A value field as far as its value, such as `"value": `.
VALUE_FIELD = compile_lazily(rf"{WORD_START}(?<!</){VALUE_KEY.pattern}{_SIGN}")

_MAX_GAP = 300
_MAX_LOOK_BACK = 4 * _MAX_GAP
_MAX_ELEMENT_LENGTH = 4000
_RECORD_EDGE = compile_lazily(r"[{}()\n]|/>|</?(?:property|entry|param\w*)>|\\n\s*+- ")
_CDATA = compile_lazily(rf"<!\[CDATA\[(.{{0,{_MAX_ELEMENT_LENGTH}}}?)\]\]>")
_ELEMENT = compile_lazily(r"[^<\n]*+")
_ATTRIBUTE_END = compile_lazily(rf"{QUOTE}>(?=[^<\n]++</)")
# An unquoted value runs to the next field, or to the end of its record.
_UNQUOTED = compile_lazily(
    r"""(?:(?![,;]?\ ?(?<=[,;\ ])[A-Za-z_]{1,40}+[:=]|,?[})\]]++(?:[\s,;"'\\]|$)
          |,\s*+$|\s\#|(?<!\\)\\++[nr"])
    (?!"(?:[,}\]]|$))[^\r\n])++""",
    re.VERBOSE,
)
# Go's %v prints a struct without its field names.
_GO_STRUCT = compile_lazily(
    r"\{(?P<name>[A-Z][A-Z0-9_]{2,80}+) (?P<value>[^\s{}]++)(?: <?nil>?)?\}"
)


def find_pair_secrets(text: str) -> Iterator[SecretSpan]:
    """Yield each value whose record, on the same line, gives it a secret's name."""
    if not may_name_a_secret(text):
        return
    yield from _find_in_named_fields(text)
    yield from _find_in_go_structs(text)


def _find_in_named_fields(text: str) -> Iterator[SecretSpan]:
    last_secret_end = 0
    for field in NAME_FIELD.finditer(text):
        kind = classify_secret_name(field["name"])
        if not kind or field.start() < last_secret_end:
            continue
        span = _find_value_after(field) or _find_value_before(field)
        if span and not is_harmless(field["name"], text[span[0] : span[1]]):
            last_secret_end = span[1]
            yield SecretSpan(*span, kind)


def _find_in_go_structs(text: str) -> Iterator[SecretSpan]:
    for struct in _GO_STRUCT.finditer(text):
        kind = classify_secret_name(struct["name"])
        if kind and not is_harmless(struct["name"], struct["value"]):
            yield SecretSpan(*struct.span("value"), kind)


def find_field_value(field: re.Match[str]) -> Span | None:
    """Return the value that follows a match of `VALUE_FIELD`."""
    text = field.string
    start = field.end()
    is_xml_tag = field[0].rstrip().endswith(">") and "=>" not in field[0]
    if is_xml_tag:
        cdata = _CDATA.match(text, start)
        return cdata.span(1) if cdata else match_span(_ELEMENT, text, start)
    quoted = find_in_quotes(text, start)
    if quoted:
        return quoted
    if text.startswith("[masked:", start):
        return start, start
    span = match_span(_UNQUOTED, text, start)
    if span and span[1] == len(text):
        return span
    # The last bracket of the value may be its own.
    return trim_closing_brackets(text, span)


def _find_value_after(name: re.Match[str]) -> Span | None:
    text = name.string
    limit = name.end() + _MAX_GAP
    element = _ATTRIBUTE_END.match(text, name.end(), limit + _MAX_ELEMENT_LENGTH)
    if element:  # <entry key="password">value</entry>
        return match_span(_ELEMENT, text, element.end())
    value = VALUE_FIELD.search(text, name.end(), limit)
    if not value or _leaves_record(text, name.end(), value.start()):
        return None
    return find_field_value(value)


def _find_value_before(name: re.Match[str]) -> Span | None:
    text = name.string
    start = max(0, name.start() - _MAX_LOOK_BACK)
    nearby = text[start : name.end()]
    fields = list(VALUE_FIELD.finditer(nearby))
    if not fields:
        return None
    span = find_field_value(fields[-1])
    if not span:
        return None
    value_start = start + span[0]
    value_end = start + span[1]
    if value_end > name.start() or _leaves_record(text, value_end, name.start()):
        return None
    return value_start, value_end


def _leaves_record(text: str, start: int, end: int) -> bool:
    """Return whether one record ends, or another starts, between two offsets."""
    return bool(_RECORD_EDGE.search(text, start, end) or NAME_FIELD.search(text, start, end))
