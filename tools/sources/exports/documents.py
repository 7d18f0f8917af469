"""Streams the objects in a JSON or YAML export, each with the line that it starts on."""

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
# The first key of a resource that gcloud prints. For example, `insertId: ` or `- name: projects/`.
_YAML_START = re.compile(
    r"^(?:---\s*\n)?(?:- )?"
    r"(?:(?:createTime|insertId|done|driverControlFilesUri|clientRequestId|creationTime): "
    r"""|currentState: ['"]?JOB_STATE_|name: ['"]?projects/|id: ['"]?\d{4}-\d\d-\d\d_)""",
    re.MULTILINE,
)
_YAML_KEY = re.compile(r"[a-z]\w*:(?:\s|$)")
_MESSAGE_FIELD = re.compile(r"( *(?:\w*[mM]essage|details|textPayload): +)([^\s|>{].*?)\s*")
# `---`, or the prompt of the next command, such as `$ ` or `ann@host:~$ `.
_YAML_END = re.compile(r"---\s*$|(?:\[?[\w.-]+@[^$]*)?\$(?: |\s*$)")
_MAX_PREAMBLE_LINES = 8
_MAX_YAML_DEPTH = 300
_LOOKAHEAD = 4096
# Matching takes far more memory than the text that it passes over.
_MAX_REPLY_PREFIX_LENGTH = 1 << 16
# A JSON error this near the end of the buffer may only mean that the rest is not read yet.
_BUFFER_END_MARGIN = 16

NumberedObject = tuple[int, dict[str, Any]]
"""An object, and the number of the line that it starts on."""


def find_json_start(head: str) -> int | None:
    """Return the offset at which a JSON export starts, if it is near the top of the file."""
    return _find_near_top(_JSON_START, head)


def find_yaml_start(head: str) -> int | None:
    """Return the offset at which a YAML export starts, if it is near the top of the file."""
    start = _find_near_top(_YAML_START, head)
    if start is None or head.startswith("-", start):
        return start
    # Other tools, and people, put the keys in another order than gcloud does.
    position = start
    for line in reversed(head[:start].splitlines(keepends=True)):
        position -= len(line)
        if _YAML_KEY.match(line):
            start = position
        elif not line.startswith((" ", "- ")):
            break
    return start


def _find_near_top(pattern: re.Pattern[str], head: str) -> int | None:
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


class YamlObjectReader(ObjectReader):
    """Reads gcloud's default output, which is YAML documents separated by `---`."""

    def __init__(self, file: ExportFile, skip_lines: int) -> None:
        super().__init__(file)
        self._skip_lines = skip_lines

    def __iter__(self) -> Iterator[NumberedObject]:
        lines: list[str] = []
        first_line = self._skip_lines + 1
        size = 0
        for number, line in enumerate(self._file.read_lines(), 1):
            if _YAML_END.match(line):
                yield from self._parse_document(first_line, lines)
                lines = []
                first_line = number + 1
                size = 0
            elif number > self._skip_lines:
                lines.append(line)
                size += len(line)
                if size > MAX_DOCUMENT_SIZE:
                    raise InputLimitError(
                        f"{self._file.label} holds a YAML document over the limit of 1 GB."
                    )
        yield from self._parse_document(first_line, lines)

    def _parse_document(self, first_line: int, lines: list[str]) -> Iterator[NumberedObject]:
        """Yield the document if it is an object, or its objects if it is a list."""
        try:
            document = _load_pasted_yaml(lines)
        except ValueError:
            self._report(
                "not_understood", f"has broken YAML at line {first_line}, which was skipped"
            )
            self._keep_cut_document(first_line, lines)
            return
        if isinstance(document, dict):
            yield first_line, document
        elif isinstance(document, list):
            numbered = enumerate(lines, first_line)
            item_lines = (number for number, line in numbered if line.startswith("- "))
            for item in document:
                if isinstance(item, dict):
                    yield next(item_lines, first_line), item
        elif isinstance(document, str) and document.isalnum() and first_line > self._skip_lines + 1:
            self._report("truncated", f"is cut short at line {first_line}")

    def _keep_cut_document(self, first_line: int, lines: list[str]) -> None:
        """Keep the document if closing a quote, or dropping its last line, makes it whole."""
        for repaired in ([*lines, "  '"], [*lines, '  "'], lines[:-1]):
            with suppress(ValueError):
                document = _load_yaml(repaired)
                if isinstance(document, dict):
                    self.cut_objects.append((first_line, document))
                    return


def _load_pasted_yaml(lines: list[str]) -> object:
    """Return the document, even if a message in it has quotes or colons that are not escaped."""
    try:
        return _load_yaml(lines)
    except ValueError:
        return _load_yaml([_quote_message(line) for line in lines])


def _quote_message(line: str) -> str:
    match = _MESSAGE_FIELD.fullmatch(line)
    if match is None:
        return line
    key, message = match.groups()
    if message[0] not in "'\"":
        return key + json.dumps(message, ensure_ascii=False)
    if len(message) > 1 and message[-1] == message[0]:
        return key + json.dumps(message[1:-1], ensure_ascii=False)
    # The message goes on in the next line, or is cut short.
    return line


def _load_yaml(lines: list[str]) -> object:
    """Return the document, or raise `ValueError`."""
    import yaml

    # libyaml is many times faster. PyYAML's wheels have it, but a build from source may not.
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    text = "\n".join(lines)
    try:
        _check_yaml_depth(text, loader)
        # Convert through JSON, so that times are strings as they are in every other export.
        return json.loads(json.dumps(yaml.load(text, loader), default=str))
    except (yaml.YAMLError, TypeError, RecursionError) as error:
        raise ValueError("The YAML is broken.") from error


def _check_yaml_depth(text: str, loader: Any) -> None:
    """Raise `RecursionError` for nesting that would overflow the stack in libyaml's loader."""
    import yaml

    # Each level needs one of these characters, so most documents cannot be too deep.
    if sum(map(text.count, "[{-:?")) <= _MAX_YAML_DEPTH:
        return
    depth = 0
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _MAX_YAML_DEPTH:
            raise RecursionError
