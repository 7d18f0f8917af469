"""Turns a log's raw lines or entries into masked lines for a digest."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import TypeVar, cast

from policies.masking.lines import MASK_CONTEXT_LINES, mask_lines, may_span_lines
from tools.records import time_sort_key
from tools.sources.logs.digest import DigestLine
from tools.sources.logs.frames import FrameTracker
from tools.sources.logs.keywords import is_stack_frame
from tools.sources.logs.sampling import RawLine
from tools.sources.parsers.cloud_logging import LogEntry
from tools.sources.parsers.text import split_plain_lines

_BATCH_SIZE = 2000
_MAX_BATCH_CHARS = 10**6
_MAX_ENTRIES_BETWEEN = 200
"""How many entries of other logs can stand between two entries of one log."""

T = TypeVar("T")
_PlainLine = tuple[RawLine, str]
"""A line of plain text, with the raw line that it came from."""


def mask_across_entries(records: Iterable[T]) -> Iterator[T]:
    """Mask the secrets whose name and value are in different entries of one log."""
    return _mask_in_batches(
        records, _mask_entries, overlap=_MAX_ENTRIES_BETWEEN, measure=_measure_record
    )


def read_entry_lines(entry: LogEntry, sequence: int = 0) -> Iterator[DigestLine]:
    """Yield the lines of an entry that has been through `mask_across_entries`.

    `sequence` rises with time. It orders entries that have the same timestamp, such as the lines
    of a stack trace.
    """
    lines = split_plain_lines(entry.message)
    # A message that was itself a JSON line may have become several lines.
    if len(lines) > 1:
        lines = mask_lines(lines)
    before = ""
    tracker = FrameTracker()
    for position, line in enumerate(lines):
        digest_line = DigestLine(
            where=entry.where,
            text=line,
            order=(time_sort_key(entry.time), sequence, position),
            time=entry.time,
            before=before,
            component=entry.component,
            severity=entry.severity,
        )
        tracker.read(digest_line)
        yield digest_line
        if not is_stack_frame(line):
            before = line


def read_text_lines(
    label: str, raw_lines: Iterable[RawLine], component: str | None = None
) -> Iterator[DigestLine]:
    """Yield a text log's lines, with the secrets that span lines masked."""
    last_lines: dict[str, str] = defaultdict(str)
    trackers: dict[str, FrameTracker] = defaultdict(FrameTracker)
    masked = _mask_in_batches(
        _to_plain_lines(raw_lines), _mask_text, overlap=MASK_CONTEXT_LINES, measure=_measure_line
    )
    for position, (raw, line) in enumerate(masked, 1):
        if raw.is_hidden:
            continue
        digest_line = DigestLine(
            where=f"{label}:{raw.number}",
            text=line,
            order=(0, raw.number, position),
            before=last_lines[raw.stream],
            component=raw.stream or component,
            repeats=raw.repeats,
        )
        trackers[raw.stream].read(digest_line)
        yield digest_line
        if not is_stack_frame(line):
            last_lines[raw.stream] = line


def _to_plain_lines(raw_lines: Iterable[RawLine]) -> Iterator[_PlainLine]:
    for raw in raw_lines:
        for line in split_plain_lines(raw.text):
            yield raw, line


def _mask_in_batches(
    items: Iterable[T],
    mask_batch: Callable[[list[T]], list[T]],
    *,
    overlap: int,
    measure: Callable[[T], int],
) -> Iterator[T]:
    """Mask a stream in constant memory. Each item is masked with `overlap` items on each side."""
    remaining = iter(items)
    batch: list[T] = []
    already_yielded = 0
    while True:
        try:
            is_last = _fill_batch(batch, remaining, step=2 * overlap, measure=measure)
        except Exception:
            # The part of a file before a read error is still evidence.
            yield from mask_batch(batch)[already_yielded:]
            raise
        batch = mask_batch(batch)
        if is_last:
            yield from batch[already_yielded:]
            return
        yield from batch[already_yielded:-overlap]
        # Keep the items that are not yielded yet, and as many before them for context.
        batch = batch[-2 * overlap :]
        already_yielded = overlap


def _fill_batch(
    batch: list[T], remaining: Iterator[T], *, step: int, measure: Callable[[T], int]
) -> bool:
    """Add items to the batch, fewer if they are long. Return whether they have run out."""
    added_chars = 0
    for _ in range(0, _BATCH_SIZE, step):
        start = len(batch)
        batch.extend(islice(remaining, step))
        if len(batch) < start + step:
            return True
        added_chars += sum(map(measure, batch[start:]))
        if added_chars >= _MAX_BATCH_CHARS:
            break
    return False


def _measure_line(line: _PlainLine) -> int:
    return len(line[1])


def _measure_record(record: object) -> int:
    return len(record.message) if isinstance(record, LogEntry) else 0


def _mask_text(batch: list[_PlainLine]) -> list[_PlainLine]:
    lines = [line for _, line in batch]
    masked = mask_lines(lines)
    # Most batches have no secret, and rebuilding them would be wasted time.
    if masked == lines:
        return batch
    return [(raw, line) for (raw, _), line in zip(batch, masked, strict=True)]


def _mask_entries(records: list[T]) -> list[T]:
    entries_by_log: dict[str, dict[int, LogEntry]] = defaultdict(dict)
    for position, record in enumerate(records):
        if isinstance(record, LogEntry):
            entries_by_log[record.log.id][position] = record
    masked = list(records)
    for entries in entries_by_log.values():
        for position, message in _mask_messages(entries).items():
            if message != entries[position].message:
                masked[position] = cast(T, replace(entries[position], message=message))
    return masked


def _mask_messages(entries: dict[int, LogEntry]) -> dict[int, str]:
    """Return the masked messages of one log's entries, by position."""
    messages = {position: entry.message for position, entry in entries.items()}
    if not may_span_lines("\n".join(messages.values())):
        return messages
    times = {position: time_sort_key(entry.time) for position, entry in entries.items()}
    orders = [sorted(times, key=times.__getitem__)]
    # Entries that share a time may be listed in either order.
    if len(set(times.values())) < len(times):
        orders.append(sorted(times, key=lambda position: (times[position], -position)))
    for order in orders:
        masked = mask_lines([messages[position] for position in order])
        messages.update(zip(order, masked, strict=True))
    return messages
