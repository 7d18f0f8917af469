"""Finds the YAML settings that one block of a commit changed, in block or in flow style.

The block is only a part of its file, so a YAML parser could not read it.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tools.records import Hunk

_COMMENT = re.compile(r"(?:^|\s)#.*")
_KEY = re.compile(r"""(?:^|[{,])[ \t]*["']?(\w{2,})["']?:(?=\s|$)""", re.MULTILINE)
_SCALAR = re.compile(r""""([^"\n]*)"|'([^'\n]*)'|([^\s\[{|>"'].*)""")
_FLOW_TOKEN = re.compile(r""""[^"]*"|'[^']*'|.""", re.DOTALL)


class ChangedSetting(NamedTuple):
    """A setting's values. A value is None if it is absent, or is a list or a mapping."""

    name: str
    old: str | None
    new: str | None


def list_changed_settings(hunk: Hunk, file_lines: Sequence[str]) -> list[ChangedSetting]:
    """Return each setting whose value changed. A mapping changes with anything that is in it."""
    new_lines = hunk.list_lines_marked("+ ")
    # The name of a long list is above the lines that the block shows.
    above = _list_lines_above(new_lines, file_lines)
    before = _read_values([*above, *hunk.list_lines_marked("- ")])
    after = _read_values([*above, *new_lines])
    return [
        ChangedSetting(name, _read_scalar(before.get(name, [])), _read_scalar(after.get(name, [])))
        for name in {**before, **after}
        if _normalize(before.get(name, [])) != _normalize(after.get(name, []))
    ]


def _list_lines_above(block: Sequence[str], file_lines: Sequence[str]) -> Sequence[str]:
    """Return the file's lines before the block, or none if the block is no longer in it."""
    wanted = [line.strip() for line in block if line.strip()]
    filled = [line for line in file_lines if line.strip()]
    stripped = [line.strip() for line in filled]
    for start in range(len(filled)):
        if stripped[start : start + len(wanted)] == wanted:
            return filled[:start]
    return []


def _read_values(lines: Sequence[str]) -> dict[str, list[str]]:
    """Return the text of each key's value. A key may be set once for each package."""
    text = "\n".join(_COMMENT.sub("", line) for line in lines)
    values: dict[str, list[str]] = {}
    for key in _KEY.finditer(text):
        earlier = text[: key.start(1)]
        rest = text[key.end() :]
        if earlier.count("{") > earlier.count("}"):
            value = _cut_flow_value(rest)
        else:
            value = _cut_block_value(rest, _measure_indent(key[0]))
        values.setdefault(key[1], []).append(value.strip())
    return values


def _cut_flow_value(text: str) -> str:
    """Return the text up to the comma or the bracket that ends its first value."""
    depth = 0
    for token in _FLOW_TOKEN.finditer(text):
        if depth == 0 and token[0] in (",", "}"):
            return text[: token.start()]
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
    return text


def _cut_block_value(text: str, key_indent: int) -> str:
    """Return the rest of a key's line, and the lines that are nested under it."""
    first, *others = text.split("\n")
    lines = [first]
    for line in filter(str.strip, others):
        indent = _measure_indent(line)
        is_item = indent == key_indent and line.lstrip().startswith("- ")
        if indent <= key_indent and not is_item:
            break
        lines.append(line)
    return "\n".join(lines)


def _measure_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _read_scalar(values: Sequence[str]) -> str | None:
    """Return the one plain value without its quotes, or None if there is no such value."""
    match = _SCALAR.fullmatch(values[0]) if len(values) == 1 else None
    if match is None or (match[3] and (match[3].startswith("- ") or _KEY.match(match[3]))):
        return None
    return match[1] or match[2] or match[3]


def _normalize(values: Sequence[str]) -> list[str]:
    """Return the values without the quotes and the spacing that a formatter may change."""
    return [" ".join(re.sub(r"""["']""", "", value).split()) for value in values]
