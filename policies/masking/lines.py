"""Masks secrets that only a neighbouring line shows to be secret, such as a value below a name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from policies.masking.blocks import find_group_members, find_rest_of_value, find_variable_default
from policies.masking.colours import strip_colours
from policies.masking.commands import PROGRAM_HINT
from policies.masking.continuations import find_in_brackets, find_in_command, find_rest_of_row
from policies.masking.credentials import CALL_HINTS
from policies.masking.hints import HintSearch, build_hint_pattern, encode_for_search
from policies.masking.named_lines import find_below_name, find_key_body, find_paired_value
from policies.masking.names import NAME_HINTS
from policies.masking.neighbours import MASK_CONTEXT_LINES as MASK_CONTEXT_LINES
from policies.masking.neighbours import LineSecret
from policies.masking.pairs import VALUE_FIELD
from policies.masking.prefixes import find_message
from policies.masking.respelling import mask_both_spellings, respell_plainly
from policies.masking.rows import ROW_HINTS
from policies.masking.spans import SecretSpan, replace_secrets

_Finder = Callable[[list[str], int], Iterator[LineSecret]]
"""Takes all lines and the number of one. Yields the secrets that this line reveals in others."""

# A line break, which may be escaped. One that only ends a JSON string is left with its line.
_BREAK = re.compile(r"""(\n|(?<!\\)\\++n(?!"[,}]))""")
_PLAIN_BREAK = re.compile(r"(\n)")

# Each group of finders runs only on the lines that hold one of its hints.
_FINDERS: dict[HintSearch, tuple[_Finder, ...]] = {
    HintSearch(build_hint_pattern([*NAME_HINTS, *CALL_HINTS])): (
        find_below_name,
        find_paired_value,
        find_key_body,
        find_in_brackets,
        find_rest_of_value,
        find_group_members,
        find_variable_default,
    ),
    HintSearch(PROGRAM_HINT): (find_in_command,),
    HintSearch(build_hint_pattern(ROW_HINTS)): (find_rest_of_row,),
}


def may_span_lines(text: str) -> bool:
    """Return whether `mask_lines` could find anything. This is quick, and may wrongly say yes."""
    data = encode_for_search(strip_colours(text))
    return any(search.matches(data) for search in _FINDERS)


def mask_lines(messages: Sequence[str]) -> list[str]:
    """Mask what only neighbouring lines show to be secret. A message can hold several lines.

    What one line shows by itself is left for `mask`.
    """
    text = "\n".join(messages)
    masked = _mask_in_any_spelling(text)
    if masked == text:
        return list(messages)
    lines = iter(masked.split("\n"))
    return ["\n".join(islice(lines, message.count("\n") + 1)) for message in messages]


def _mask_in_any_spelling(text: str) -> str:
    if respell_plainly(text) == text:
        return mask_across_lines(text)
    uncoloured = strip_colours(text)
    masked = mask_both_spellings(uncoloured, respell_plainly(uncoloured), mask_across_lines)
    return text if masked == uncoloured else masked


def mask_across_lines(text: str) -> str:
    """Mask one text, as it is spelt, by what neighbouring lines show. Every line is kept."""
    if "\\n" in text:
        pieces = _BREAK.split(text)
    elif "\n" in text:
        pieces = _PLAIN_BREAK.split(text)
    else:
        return text
    # The pieces alternate between a line and the break that follows it.
    plain = strip_colours("\n".join(pieces[::2]))
    lines = plain.split("\n")
    secrets_by_line: dict[int, list[SecretSpan]] = defaultdict(list)
    for number, secret in _find_secrets(lines, encode_for_search(plain)):
        secrets_by_line[number].append(secret)
    if not secrets_by_line:
        return text
    for number, secrets in secrets_by_line.items():
        pieces[2 * number] = replace_secrets(lines[number], secrets)
    return "".join(pieces)


def may_be_secret_value(line: str) -> bool:
    """Return whether only its neighbours can tell if this line is a secret."""
    is_one_word = len(_extract_message(line).split(maxsplit=1)) == 1
    return is_one_word or is_value_field(line)


def is_value_field(line: str) -> bool:
    """Return whether the line is a record's value field, whose name field may be the next line."""
    return VALUE_FIELD.match(_extract_message(line).lstrip("<{\"'")) is not None


def _find_secrets(lines: list[str], data: bytes) -> Iterator[LineSecret]:
    for search, finders in _FINDERS.items():
        for number in search.list_lines(data):
            for find in finders:
                yield from find(lines, number)


def _extract_message(line: str) -> str:
    """Return the line without its colours, prefix, list dash and continuation mark."""
    line = respell_plainly(strip_colours(line))
    start, end = find_message(line)
    return line[start:end].removeprefix("- ").rstrip("\\ ")
