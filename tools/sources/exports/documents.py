"""Streams the objects in a JSON export. `ObjectReader` is also the base of the other formats."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from tools.records import Gap, GapKind
from tools.sources.exports.files import ExportFile, InputLimitError, build_unread_gap
from tools.sources.exports.pages import ListPage

MAX_DOCUMENT_SIZE = 10**9

_LIST_KEYS = {
    "entries",
    "batches",
    "jobs",
    "links",
    "task_instances",
    "import_errors",
    "content",
    "dags",
    "dag_runs",
    "pools",
    "queued_events",
}
# For example, `"kind": "list", `.
_SCALAR_FIELD = r'"\w+"\s*:\s*(?:"(?:[^"\\]|\\.)*"|\d+|null)\s*,\s*'
# An API's list reply, up to the list. For example, `{"kind": "list", "entries": `.
_LIST_REPLY = re.compile(
    rf'\{{\s*(?:{_SCALAR_FIELD})*"(?P<key>{"|".join(_LIST_KEYS)})"\s*:\s*(?=\[)'
)
_BEFORE_NEXT_OBJECT = re.compile(r"[\s,]*+(?=\{)")
_NEXT_PAGE_TOKEN = re.compile(r'"nextPageToken"\s*:\s*"[^"]')
_TOTAL_ENTRIES = re.compile(r'"total_entries"\s*:\s*(\d{1,12})')
# What is left between objects where one was lost: a crash's NULs, a viewer's note, or its text.
_LOST_OBJECT = re.compile(
    r"[\x00\ufffd]|truncated|omitted|\bsnip|^\s*(?:\.\.\.|\u2026)\s*,?\s*$"
    r'|^[\s,]*"[^"\n]*fail[^:\n]*$',
    re.IGNORECASE | re.MULTILINE,
)
# A line that starts with `{"` or `[{"`, or an empty list or object that ends the text.
_JSON_START = re.compile(r'^\s*(?:(?:\[\s*)?\{\s*"|(?:\[\s*\]|\{\s*\})\s*\Z)', re.MULTILINE)
_MAX_PREAMBLE_LINES = 8
_LOOKAHEAD = 4096
# Matching takes far more memory than the text that it passes over.
_MAX_REPLY_PREFIX_LENGTH = 1 << 16
# A JSON error this near the end of the buffer may only mean that the rest is not read yet.
_BUFFER_END_MARGIN = 16

NumberedObject = tuple[int, dict[str, Any]]
"""An object, and the number of the line that it starts on."""


def find_json_start(head: str) -> int | None:
    """Return the offset at which a JSON export starts, if it is near the top of the file."""
    return find_near_top(_JSON_START, head)


def find_near_top(pattern: re.Pattern[str], head: str) -> int | None:
    """Return the start of the first line that matches, unless too many lines are above it."""
    position = len(head) - len(head.lstrip("\n"))
    # People paste their prompt and command above the output.
    preamble_lines = 0
    while preamble_lines <= _MAX_PREAMBLE_LINES:
        if pattern.match(head, position):
            return position
        end = head.find("\n", position)
        if end < 0:
            return None
        line = head[position:end]
        if line.strip() and not line.startswith("#"):
            preamble_lines += 1
        position = end + 1
    return None


class ObjectReader(ABC):
    """Yields the objects in one file, and collects the problems that it finds on the way."""

    def __init__(self, file: ExportFile) -> None:
        self._file = file
        self.problems: dict[Gap, None] = {}
        """The distinct problems, in the order in which they were found."""
        self.cut_objects: list[NumberedObject] = []
        """What could be read of the objects that are cut short. These are not yielded."""
        self.pages: list[ListPage] = []

    @abstractmethod
    def __iter__(self) -> Iterator[NumberedObject]: ...

    def _report(self, kind: GapKind, predicate: str) -> None:
        """Record a problem. `predicate` completes a sentence that starts with the file's label."""
        label = self._file.label
        self.problems[build_unread_gap(kind, label, f"{label} {predicate}.")] = None


class JsonObjectReader(ObjectReader):
    """Reads one object, an array, JSON Lines or an API's list reply.

    Only one object is held in memory at a time.
    """

    def __init__(self, file: ExportFile, start: int) -> None:
        super().__init__(file)
        self._chunks = file.read_chunks()
        self._buffer = ""
        self._offset = 0
        self._line = 1
        self._open_brackets = 0
        self._open_page: ListPage | None = None
        self._read_more(start + 1)
        self._advance_to(start)

    def __iter__(self) -> Iterator[NumberedObject]:
        decoder = json.JSONDecoder()
        while self._seek_object():
            prefix_limit = self._offset + _MAX_REPLY_PREFIX_LENGTH
            reply = _LIST_REPLY.match(self._buffer, self._offset, prefix_limit)
            if reply:
                self._open_page = ListPage(self._file.label, reply["key"])
                self.pages.append(self._open_page)
                self._skip_to(reply.end())
                continue
            try:
                item, end = decoder.raw_decode(self._buffer, self._offset)
            except RecursionError:
                self._report(
                    "not_understood",
                    f"is nested too deeply at line {self._line}; the rest was not read",
                )
                return
            except ValueError as error:
                if not self._recover(error):
                    return
                continue
            yield self._line, item
            count = 1 + (yield from self._read_following_objects(decoder, end))
            if self._open_page:
                self._open_page.count += count
        if self._open_brackets > 0:
            self._report_cut_short()

    def _read_following_objects(
        self, decoder: json.JSONDecoder, end: int
    ) -> Generator[NumberedObject, None, int]:
        """Yield the whole objects that directly follow `end` in the buffer, and return how many.

        Nearly all of a large export is read here, without the checks that the rest needs.
        """
        count = 0
        buffer = self._buffer
        # An object that the buffer cuts short is slow to fail on, so the last ones are left.
        limit = len(buffer) - _LOOKAHEAD
        while separator := _BEFORE_NEXT_OBJECT.match(buffer, end, limit):
            self._advance_to(separator.end())
            try:
                item, end = decoder.raw_decode(buffer, self._offset)
            except (ValueError, RecursionError):
                return count
            if not _LIST_KEYS.isdisjoint(item):
                return count
            count += 1
            yield self._line, item
        self._advance_to(end)
        return count

    def _recover(self, error: ValueError) -> bool:
        """Read more text or skip the broken part. Return whether reading can go on."""
        position = getattr(error, "pos", self._offset)
        if position >= len(self._buffer) - _BUFFER_END_MARGIN or "Unterminated" in str(error):
            return self._read_more_of_object()
        if not self.problems:
            self._report_broken()
        self._advance_to(max(position, self._offset + 1))
        return True

    def _read_more_of_object(self) -> bool:
        """Double the text that is held of an unfinished object. Return whether there was more."""
        held = len(self._buffer) - self._offset
        if held > MAX_DOCUMENT_SIZE:
            raise InputLimitError(
                f"{self._file.label} holds a JSON document over the limit of 1 GB."
            )
        if self._read_more(min(held, MAX_DOCUMENT_SIZE - held)):
            return True
        self._report_cut_short()
        with suppress(ValueError):
            cut = from_json(self._buffer[self._offset :].rstrip(), allow_partial="trailing-strings")
            self.cut_objects.append((self._line, cut))
        return False

    def _seek_object(self) -> bool:
        """Move to the next `{`. Return whether there is one."""
        start = self._buffer.find("{", self._offset)
        while start < 0:
            self._skip_to(len(self._buffer))
            if not self._read_more(1):
                return False
            start = self._buffer.find("{", self._offset)
        self._skip_to(start)
        if len(self._buffer) - self._offset < _LOOKAHEAD:
            self._read_more(_LOOKAHEAD)
        return True

    def _skip_to(self, end: int) -> None:
        """Skip what stands between objects: commas, brackets and a reply's other fields."""
        skipped = self._buffer[self._offset : end]
        self._open_brackets += skipped.count("[") - skipped.count("]")
        if _NEXT_PAGE_TOKEN.search(skipped):
            self._report("truncated", "is one page of a longer list")
        total = _TOTAL_ENTRIES.search(skipped)
        if total and self._open_page:
            self._open_page.total = int(total[1])
        has_stray_field = self._open_page is None and '":' in skipped
        has_lost_object = has_stray_field or _LOST_OBJECT.search(skipped)
        if "}" in skipped:
            self._open_page = None
        if has_lost_object and not self.problems:
            self._report_broken()
        self._advance_to(end)

    def _advance_to(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._offset, end)
        self._offset = end

    def _read_more(self, at_least: int) -> bool:
        """Add text to the buffer, and drop what has been used. Return whether there was any."""
        chunks = []
        size = 0
        for chunk in self._chunks:
            chunks.append(chunk)
            size += len(chunk)
            if size >= at_least:
                break
        if size == 0:
            return False
        self._buffer = self._buffer[self._offset :] + "".join(chunks)
        self._offset = 0
        return True

    def _report_broken(self) -> None:
        self._report("not_understood", f"has broken JSON at line {self._line}, which was skipped")

    def _report_cut_short(self) -> None:
        self._report("truncated", f"is cut short at line {self._line}")
