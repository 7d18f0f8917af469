"""Collapses the repeats among a large log's entries, before the costly work on each line.

A digest shows the first and the last of each line's repeats, so those two entries stand for all
the others. Different entries are dropped only if there are too many for a digest, and by its rule.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress, count
from operator import itemgetter
from typing import Final

from tools.records import Log
from tools.sources.logs.digest import MAX_LINE_LENGTH, DigestLine
from tools.sources.logs.keywords import (
    ERROR_WORDS,
    STATUS_CODE_PATTERN,
    WARNING_WORDS,
    LineKind,
    classify_line,
    is_stack_frame,
)
from tools.sources.logs.lines import mask_across_entries, read_entry_lines
from tools.sources.logs.sampling import HEX_DIGITS, merge_windows
from tools.sources.logs.thinning import MAX_DISTINCT_LINES, thin_out
from tools.sources.parsers.cloud_logging import LogEntry
from tools.sources.parsers.text import split_plain_lines

PackedEntry = tuple[float, int, str, str | None, str | None, str]
"""An entry's time in seconds or 0, its sequence number, message, component, severity and place.

It is a plain tuple so that it is quick to store, and sorts in the order of time.
"""
_OneOff = tuple[PackedEntry, int, bytes]
"""An entry that no other in its batch is like, with its position and its shape."""

_MESSAGE: Final = 2
_MIN_ENTRIES_TO_COLLAPSE = 500
_MAX_NAMES = 100
_DECIMAL_DIGITS = b"0123456789"
_STATUS_WORDS = ("code", "status", "signal")


@dataclass(slots=True)
class _NumberedEntry(LogEntry):
    sequence: int = 0
    repeats: int = 1
    """How many entries it stands for. This is 0 if it is there only for masking."""


def read_all_lines(log: Log, batches: Iterable[list[PackedEntry]]) -> Iterator[DigestLine]:
    """Yield every line of a log's entries."""
    return _read_lines(_unpack(log, packed, 1) for batch in batches for packed in batch)


def read_distinct_lines(log: Log, batches: Iterable[list[PackedEntry]]) -> Iterator[DigestLine]:
    """Yield the lines that a digest needs, each with the number of lines that it stands for."""
    return _read_lines(entry for batch in batches for entry in _collapse(log, batch))


def _unpack(log: Log, packed: PackedEntry, repeats: int) -> _NumberedEntry:
    seconds, sequence, message, component, severity, where = packed
    time = datetime.fromtimestamp(seconds, UTC) if seconds else None
    # Hot loop: keyword arguments make it much slower to create.
    return _NumberedEntry(log, where, message, time, component, severity, sequence, repeats)


def _read_lines(entries: Iterable[_NumberedEntry]) -> Iterator[DigestLine]:
    for entry in mask_across_entries(entries):
        if entry.repeats:
            for line in read_entry_lines(entry, entry.sequence):
                line.repeats = entry.repeats
                yield line


def _collapse(log: Log, batch: list[PackedEntry]) -> Iterator[_NumberedEntry]:
    """Yield the first and last of each entry's repeats, and the neighbours that masking needs."""
    if len(batch) < _MIN_ENTRIES_TO_COLLAPSE:
        yield from (_unpack(log, packed, 1) for packed in batch)
        return
    picks: dict[int, int] = {}
    for positions in _group_repeats(batch):
        # For an entry with no repeats, the second line replaces the first.
        picks[max(positions, key=batch.__getitem__)] = len(positions) - 1
        picks[min(positions, key=batch.__getitem__)] = 1
    for position in sorted(_find_masking_context(batch, picks)):
        yield _unpack(log, batch[position], picks.get(position, 0))


def _group_repeats(batch: list[PackedEntry]) -> Iterator[list[int]]:
    """Yield the positions of the entries that differ only in their numbers."""
    by_shape: dict[tuple[str | None, bytes], list[int]] = defaultdict(list)
    for position, (_, _, message, component, _, _) in enumerate(batch):
        shape = message.encode(errors="replace").translate(None, HEX_DIGITS)
        by_shape[component, shape].append(position)
    one_offs = []
    for (_, shape), positions in by_shape.items():
        if len(positions) == 1:
            one_offs.append((batch[positions[0]], positions[0], shape))
        elif _is_routine(batch[positions[0]][_MESSAGE]):
            yield from _group_by_name(batch, positions)
        else:
            yield from _group_exactly(batch, positions)
    for position in _choose_one_offs(one_offs):
        yield [position]


def _choose_one_offs(one_offs: list[_OneOff]) -> Iterator[int]:
    """Yield the positions of the one-off entries that a digest has room for."""
    by_kind: dict[LineKind, list[_OneOff]] = defaultdict(list)
    for one_off in one_offs:
        packed, position, _ = one_off
        lines = split_plain_lines(packed[_MESSAGE])
        if len(lines) == 1 and len(lines[0]) <= MAX_LINE_LENGTH and not is_stack_frame(lines[0]):
            by_kind[classify_line(lines[0])].append(one_off)
        else:
            # A digest takes such an entry apart, so it has no one kind.
            yield position
    for alike in by_kind.values():
        if len(alike) > MAX_DISTINCT_LINES:
            alike = thin_out(sorted(alike, key=itemgetter(0)), get_shape=itemgetter(2))
        yield from map(itemgetter(1), alike)


def _group_by_name(batch: list[PackedEntry], positions: list[int]) -> Iterable[list[int]]:
    """Tell `table_a` from `table_b`. Very many such names can only be hexadecimal ids."""
    groups: dict[bytes, list[int]] = defaultdict(list)
    for position in positions:
        message = batch[position][_MESSAGE]
        groups[message.encode(errors="replace").translate(None, _DECIMAL_DIGITS)].append(position)
        if len(groups) > _MAX_NAMES:
            return [positions]
    return groups.values()


def _is_routine(message: str) -> bool:
    lowered = message.lower()
    if ERROR_WORDS.occur_in(lowered) or WARNING_WORDS.occur_in(lowered):
        return False
    return not any(word in lowered for word in _STATUS_WORDS)


def _group_exactly(batch: list[PackedEntry], positions: list[int]) -> Iterable[list[int]]:
    """Group entries in which an exit code, or a letter from a to f, may tell two failures apart."""
    groups: dict[object, list[int]] = defaultdict(list)
    for position in positions:
        text = "\n".join(split_plain_lines(batch[position][_MESSAGE]))
        codes = STATUS_CODE_PATTERN.findall(text.lower())
        groups[text.encode().translate(None, _DECIMAL_DIGITS), *codes].append(position)
    return groups.values()


def _find_masking_context(batch: list[PackedEntry], picks: dict[int, int]) -> set[int]:
    """Return the picked positions, and all that are near one in any order that masking tries."""
    in_file_order = range(len(batch))
    times = [packed[0] for packed in batch]
    # Entries that share a time may be listed in either order.
    orders: list[Sequence[int]] = [
        sorted(positions, key=times.__getitem__)
        for positions in (in_file_order, reversed(in_file_order))
    ]
    needed: set[int] = set()
    for order in (in_file_order, *orders):
        ranks = compress(count(), map(picks.__contains__, order))
        # The batches on each side may need the first and last entries.
        for window in merge_windows([0, *ranks, len(batch) - 1], len(batch)):
            needed.update(order[window.start : window.stop])
    return needed
