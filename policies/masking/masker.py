"""Replaces secrets and personal data with `[masked:<kind>]`, and keeps diagnostics readable."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar, cast

from policies.masking.assignments import mask_assignments
from policies.masking.colours import strip_colours
from policies.masking.commands import find_command_secrets, mask_argv
from policies.masking.credentials import find_call_secrets
from policies.masking.formats import mask_formats, mask_private_keys
from policies.masking.lines import mask_across_lines
from policies.masking.names import MARKER, classify_secret_name, format_marker, is_harmless
from policies.masking.pairs import NAME_KEY, VALUE_KEY, find_pair_secrets
from policies.masking.personal import ID_NAME, mask_personal_data
from policies.masking.respelling import mask_both_spellings, respell_plainly
from policies.masking.rows import find_row_values
from policies.masking.spans import replace_secrets

T = TypeVar("T")

CUT_MARGIN = 4000
"""How far past a cut the rest of a secret, or what shows it to be one, is looked for."""

_FLAG = re.compile(r"-{1,2}[\w.-]+")
_MAX_PASSES = 5
_MAX_REMEMBERED_LENGTH = 400
_MAX_REMEMBERED_TEXTS = 20_000

# Results repeat the same keys, names and times. Text that held a secret is never kept here.
_clean_texts: set[str] = set()


def mask(text: str) -> str:
    """Return the text with its secrets masked. Text that held a secret loses its colour codes."""
    if text in _clean_texts:
        return text
    plain = strip_colours(text)
    masked = plain
    # A marker makes new word boundaries, which can uncover a neighbouring secret.
    for _ in range(_MAX_PASSES):
        before = masked
        masked = _mask_once(before)
        if masked == before:
            break
    if masked != plain:
        return masked
    _remember_clean(text)
    return text


def _remember_clean(text: str) -> None:
    if len(text) > _MAX_REMEMBERED_LENGTH:
        return
    if len(_clean_texts) >= _MAX_REMEMBERED_TEXTS:
        _clean_texts.clear()
    _clean_texts.add(text)


def _mask_once(text: str) -> str:
    plain = respell_plainly(text)
    if plain == text:
        return _mask_as_spelt(text)
    return mask_both_spellings(text, plain, _mask_as_spelt)


def _mask_as_spelt(text: str) -> str:
    text = mask_private_keys(text)
    text = mask_across_lines(text)
    for find in (find_row_values, find_command_secrets, find_pair_secrets, find_call_secrets):
        text = replace_secrets(text, find(text))
    text = mask_assignments(text)
    text = mask_formats(text)
    return mask_personal_data(text)


def mask_and_cut(text: str, max_length: int) -> str:
    """Return the masked start of the text. Cutting first could leave half of a secret unknown."""
    return mask(text[: max_length + CUT_MARGIN])[:max_length]


def is_masked(text: str) -> bool:
    """Return whether the text holds a `[masked:<kind>]` marker."""
    return MARKER.search(text) is not None


def mask_data(value: T) -> T:
    """Return a masked copy of JSON-like data. A key or a flag can also mark a value as secret."""
    return cast(T, _mask_value(value, name=""))


def _mask_value(value: object, name: str) -> object:
    """Mask any value. `name` is the key or flag that the value is given under."""
    if isinstance(value, dict):
        return _mask_dict(value, name)
    if isinstance(value, list):
        return _mask_items(value, name)
    if isinstance(value, tuple):
        return tuple(_mask_items(value, name))
    if isinstance(value, str | int):
        return _mask_scalar(value, name)
    return value


def _mask_scalar(value: str | int, name: str) -> str | int:
    kind = classify_secret_name(name)
    if kind and not is_harmless(name, str(value)):
        return format_marker(kind)
    if isinstance(value, int):
        return value
    # A long id could be taken for a card number.
    if value.isdigit() and ID_NAME.search(name):
        return value
    # JSON can spell half of a surrogate pair, which could be neither sent nor stored.
    return mask(value if value.isascii() else value.encode(errors="replace").decode())


def _mask_items(items: Sequence[object], name: str) -> list[object]:
    if classify_secret_name(name) == "secret":
        # One word under `auth` is a mechanism, but a list of words is a user and a password.
        name = "secret"
    strings = [item for item in items if isinstance(item, str)]
    if len(items) > 1 and len(strings) == len(items):
        items = mask_argv(strings)
    return [_mask_item(item, previous, name) for previous, item in pairwise([None, *items])]


def _mask_item(item: object, previous: object, name: str) -> object:
    """Mask one item of a list, which may be an argv.

    In an argv, a secret is the item after its flag, or all the rest of `--flag=...`.
    """
    if isinstance(item, str) and item.startswith("--"):
        flag, equals, value = item.partition("=")
        if equals and _is_secret_flag(flag):
            return f"{flag}={_mask_value(value, flag)}"
    elif isinstance(previous, str) and _is_secret_flag(previous):
        return _mask_value(item, previous)
    return _mask_value(item, name)


def _is_secret_flag(text: str) -> bool:
    return _FLAG.fullmatch(text) is not None and classify_secret_name(text) is not None


def _mask_dict(data: dict[object, object], outer_name: str) -> dict[object, object]:
    masked: dict[object, object] = {}
    for key, value in data.items():
        name = str(key)
        if VALUE_KEY.fullmatch(name):
            name = _find_record_name(data, default=outer_name)
        masked_key = mask(key) if isinstance(key, str) else key
        # Two people's addresses must not merge into one entry.
        while masked_key in masked:
            masked_key = f"{masked_key}#{len(masked)}"
        masked[masked_key] = _mask_value(value, name)
    return masked


def _find_record_name(record: dict[object, object], default: str) -> str:
    """Return the name in a record such as `{"name": "DB_PASSWORD", "value": ...}`."""
    for key, value in record.items():
        if NAME_KEY.fullmatch(str(key)) and value:
            return str(value)
    return default
