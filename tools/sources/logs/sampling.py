"""Picks the lines of a huge log that are worth reading.

The log comes in blocks of whole lines. For speed, each block is examined with built-in string
operations and Hyperscan, and Python code runs only for the few lines that are picked. A "position"
is a line's index in its block. A "shape" is a line without its decimal and hexadecimal digits.
"""

import io
import re
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, islice, pairwise
from typing import NamedTuple

from policies.masking.lines import MASK_CONTEXT_LINES, may_span_lines
from tools.sources.logs.digest import MAX_LINE_LENGTH
from tools.sources.logs.keywords import (
    FATAL_PATTERN,
    NOTABLE_PATTERN,
    SEVERE_PATTERN,
    STATUS_CODE_PATTERN,
    is_stack_frame,
)
from tools.sources.logs.line_search import find_lines
from tools.sources.logs.thinning import MAX_DISTINCT_LINES, thin_out

HEX_DIGITS = b"0123456789abcdefABCDEF"
_WHOLE_BLOCKS_AT_END = 2
_LINES_AT_RUN_END = 8
_MAX_SHAPES = 60
_MAX_MATCHES_PER_PATTERN = 12
_MAX_EXIT_CODES = 10
_MAX_TRACE_LINES = 200
_MIN_KEY_LINE_LENGTH = 40
# Grouping by shape is not tried if nearly all of a block's first lines have different shapes.
_PROBE_LINES = 100
_MAX_PROBE_SHAPES = 90
_ANY_ALARM_PATTERN = f"(?i:{NOTABLE_PATTERN.pattern})|{FATAL_PATTERN.pattern}"
# In a block with many alarming lines, each of these kinds has its own limit.
_ALARM_PATTERNS = (f"{SEVERE_PATTERN.pattern}|WARN", SEVERE_PATTERN.pattern)
_ERROR_LEVEL_PATTERN = "ERROR|SEVERE"
_ERROR_OR_FATAL_PATTERN = f"{_ERROR_LEVEL_PATTERN}|{FATAL_PATTERN.pattern}"
_ANY_LEVEL_PATTERN = f"{_ALARM_PATTERNS[0]}|{_ERROR_OR_FATAL_PATTERN}"
_TRACEBACK_START = "Traceback (most"
# A frame of a Python traceback or its line of code, after any prefix.
_TRACEBACK_BODY = re.compile(r'^\s|  File "|    \S')
_LINE = re.compile(r"^.*", re.MULTILINE)

_Picks = dict[int, int]
"""The position of each picked line, and how many lines it stands for."""


class RawLine(NamedTuple):
    """A line as it is in the file, with its line number."""

    number: int
    text: str
    repeats: int = 1
    """How many lines it stands for. This is 0 if it only gives context to another line."""
    is_hidden: bool = False
    """Whether it is there only for masking, since it may show that a line near it is a secret."""
    stream: str = ""
    """The container that wrote it, if the file mixes the lines of several."""


class _Ties(NamedTuple):
    """Whether masking needs the lines on both sides of a block's first edge, and of its last."""

    above: bool
    below: bool


class _Block:
    """Whole lines as bytes. Only the few lines that are looked at become text."""

    def __init__(self, text: str) -> None:
        self.data = text.encode(errors="replace") + b"\n"
        self._lines = _split_lines(self.data)

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, position: int) -> str:
        return self._lines[position][:-1].decode()

    def join(self, start: int, stop: int) -> str:
        """Return the text of a range of lines."""
        return b"".join(self._lines[start:stop])[:-1].decode()


def _split_lines(data: bytes) -> list[bytes]:
    """Return the lines with their newlines. This is several times faster than `split`."""
    return io.BytesIO(data).readlines()


def number_lines(lines: Iterable[str], start: int = 1) -> Iterator[RawLine]:
    """Yield every line with its number."""
    return (RawLine(number, line) for number, line in enumerate(lines, start))


def sample_lines(blocks: Iterable[str], cuts: Sequence[int] = ()) -> Iterator[RawLine]:
    """Yield the first and last blocks whole, and a sample of each block between them.

    A log of ordinary size is therefore yielded whole. `cuts` are the numbers of the lines where
    another run begins, in order. Each run is sampled by itself.
    """
    pending: deque[str] = deque()
    first_number = 1
    is_tied_above = False
    for block in blocks:
        pending.append(block)
        if len(pending) <= _WHOLE_BLOCKS_AT_END:
            continue
        oldest = pending.popleft()
        lines = _Block(oldest)
        is_tied_below = _may_secret_cross(lines, pending[0])
        if first_number == 1:
            yield from number_lines(oldest.split("\n"))
        else:
            picks = _pick_from_each_run(lines, _find_cuts(cuts, first_number, len(lines)))
            ties = _Ties(above=is_tied_above, below=is_tied_below)
            yield from _add_context(lines, first_number, picks, ties)
        first_number += len(lines)
        is_tied_above = is_tied_below
    yield from number_lines("\n".join(pending).split("\n"), first_number)


def _may_secret_cross(lines: _Block, next_block: str) -> bool:
    """Return whether the lines where two blocks meet may show that one of them is a secret."""
    tail = lines.join(-MASK_CONTEXT_LINES, len(lines))
    head = islice(_LINE.finditer(next_block), MASK_CONTEXT_LINES)
    return may_span_lines("\n".join([tail, *(line[0] for line in head)]))


def _find_cuts(cuts: Sequence[int], first_number: int, line_count: int) -> list[int]:
    """Return the positions in one block before which a run ends."""
    start = bisect_right(cuts, first_number)
    stop = bisect_right(cuts, first_number + line_count)
    return [number - first_number for number in cuts[start:stop]]


def _pick_from_each_run(lines: _Block, cuts: list[int]) -> _Picks:
    if not cuts:
        return _pick_lines(lines)
    picks: _Picks = {}
    for start, stop in pairwise(sorted({0, *cuts, len(lines)})):
        picks |= dict.fromkeys(range(max(start, stop - _LINES_AT_RUN_END), stop), 1)
        for position, repeats in _pick_lines(_Block(lines.join(start, stop))).items():
            picks[start + position] = repeats
    return picks


def sample_lines_containing(blocks: Iterable[str], text: str) -> Iterator[RawLine]:
    """Yield every line that may contain the text, in any case, with its context."""
    # JSON may have escaped any other word, so only plain words can rule a line out.
    words = [word for word in text.lower().split() if word.isascii() and word.isalnum()]
    first_number = 1
    for block in blocks:
        lowered = block.lower()
        if _contains_all(lowered, words):
            lowered_lines = enumerate(lowered.split("\n"))
            picks = {position: 1 for position, line in lowered_lines if _contains_all(line, words)}
            ties = _Ties(above=True, below=True)
            yield from _add_context(_Block(block), first_number, picks, ties)
        else:
            yield from _list_edge_lines(block, first_number)
        first_number += block.count("\n") + 1


def _contains_all(text: str, words: list[str]) -> bool:
    return all(word in text for word in words)


def _list_edge_lines(block: str, first_number: int) -> list[RawLine]:
    """Return a block's first and last lines, hidden, for masking the blocks on each side."""
    line_count = block.count("\n") + 1
    head = block.split("\n", MASK_CONTEXT_LINES)[:MASK_CONTEXT_LINES]
    tail = block.rsplit("\n", MASK_CONTEXT_LINES)[-MASK_CONTEXT_LINES:]
    edges = dict(enumerate(head)) | dict(enumerate(tail, line_count - len(tail)))
    return [
        RawLine(first_number + position, line, repeats=0, is_hidden=True)
        for position, line in edges.items()
    ]


def _add_context(lines: _Block, first_number: int, picks: _Picks, ties: _Ties) -> Iterator[RawLine]:
    """Yield the picked lines, the lines next to them, and the hidden lines that masking needs."""
    shown = dict(picks)
    if len(picks) < len(lines):
        for position in picks:
            # The line above says whose error it is, and the line below may finish the error.
            shown.setdefault(_find_line_above(lines, position), 0)
            shown.setdefault(min(position + 1, len(lines) - 1), 0)
            if _TRACEBACK_START in lines[position]:
                shown |= {below: picks.get(below, 0) for below in _find_traceback(lines, position)}
    for position in sorted(shown.keys() | _find_masking_context(lines, shown, ties)):
        # Hot loop: keyword arguments make a named tuple much slower to create.
        if position in shown:
            yield RawLine(first_number + position, lines[position], shown[position])
        else:
            yield RawLine(first_number + position, lines[position], 0, True)


def _find_traceback(lines: _Block, start: int) -> range:
    """Return the positions of a traceback's frames and its exception, whatever that is called."""
    limit = min(len(lines), start + _MAX_TRACE_LINES)
    for position in range(start + 1, limit):
        if not _TRACEBACK_BODY.search(lines[position]):
            return range(start + 1, min(limit, position + 2))
    return range(start + 1, limit)


def _find_line_above(lines: _Block, position: int) -> int:
    """Return the nearest earlier line that is not a stack frame, or else `position` itself."""
    for above in range(position - 1, max(-1, position - _MAX_TRACE_LINES), -1):
        if not is_stack_frame(lines[above]):
            return above
    return position


def _find_masking_context(lines: _Block, shown: Iterable[int], ties: _Ties) -> set[int]:
    """Return the positions of the lines that masking needs to see."""
    positions = range(len(lines))
    needed: set[int] = set()
    if ties.above:
        needed.update(positions[:MASK_CONTEXT_LINES])
    if ties.below:
        needed.update(positions[-MASK_CONTEXT_LINES:])
    for window in merge_windows(shown, len(lines)):
        is_tied = (ties.above and window.start == 0) or (ties.below and window.stop == len(lines))
        if is_tied or may_span_lines(lines.join(window.start, window.stop)):
            needed.update(window)
    return needed


def merge_windows(positions: Iterable[int], line_count: int) -> list[range]:
    """Return the range of nearby lines around each position. Ranges that touch are joined."""
    windows: list[range] = []
    for position in sorted(positions):
        start = max(0, position - MASK_CONTEXT_LINES)
        if windows and start <= windows[-1].stop:
            start = windows.pop().start
        windows.append(range(start, min(line_count, position + MASK_CONTEXT_LINES + 1)))
    return windows


def _pick_lines(lines: _Block) -> _Picks:
    """Pick the last line of each shape. If there are too many shapes, pick only alarming lines."""
    probe_shapes = set(_list_shapes(_Block(lines.join(0, _PROBE_LINES))))
    if len(probe_shapes) > _MAX_PROBE_SHAPES:
        return dict.fromkeys(_find_alarming_lines(lines), 1)
    shapes = _list_shapes(lines)
    shape_counts, last_positions = _tally_shapes(shapes)
    positions = list(last_positions.values())
    tracebacks: list[int] = []
    if len(positions) > _MAX_SHAPES:
        # The alarms that began first are preferred.
        positions = [last_positions[shape] for shape in dict.fromkeys(shapes)]
        candidates = _Block("\n".join(lines[position] for position in positions))
        positions = [positions[index] for index in _find_alarming_lines(candidates)]
    if any(_TRACEBACK_START in lines[position] for position in positions):
        # All tracebacks start with the same shape, so only the last one has been picked.
        tracebacks = _find_fatal_lines(lines)
    picks = {position: shape_counts[shapes[position]] for position in positions}
    for position, repeats in list(picks.items()):
        # Exit codes were removed with the other numbers, but they tell two failures apart.
        if repeats > 1 and _has_exit_code(lines[position]):
            picks |= _pick_by_exit_code(lines, _find_shape(shapes, shapes[position]))
    return dict.fromkeys(tracebacks, 0) | picks


def _list_shapes(lines: _Block) -> list[bytes]:
    """Return each line's shape. One `bytes.translate` call is far faster than a pattern."""
    return _split_lines(lines.data.translate(None, HEX_DIGITS))


def _tally_shapes(shapes: list[bytes]) -> tuple[Counter[bytes], dict[bytes, int]]:
    """Return how many lines have each shape, and its last position. The latest shape is first."""
    backwards = shapes[::-1]
    counts = Counter(backwards)
    last_positions = {}
    from_end = 0
    # A counter keeps the order in which it met its keys, so one pass finds them all.
    for shape in counts:
        from_end = backwards.index(shape, from_end)
        last_positions[shape] = len(shapes) - 1 - from_end
    return counts, last_positions


def _find_shape(shapes: list[bytes], wanted: bytes) -> list[int]:
    """Return every position of one shape. `compress` and `map` do this with no Python loop."""
    return list(compress(count(), map(wanted.__eq__, shapes)))


def _has_exit_code(line: str) -> bool:
    lowered = line[:MAX_LINE_LENGTH].lower()
    return "exit" in lowered and STATUS_CODE_PATTERN.search(lowered) is not None


def _pick_by_exit_code(lines: _Block, positions: list[int]) -> _Picks:
    """Pick the last of these lines for each of their most common exit codes."""
    codes = [tuple(STATUS_CODE_PATTERN.findall(lines[position].lower())) for position in positions]
    last_positions = dict(zip(codes, positions, strict=True))
    most_common = Counter(codes).most_common(_MAX_EXIT_CODES)
    return {last_positions[code]: repeats for code, repeats in most_common}


def _find_alarming_lines(lines: _Block) -> list[int]:
    """Return the positions of every kind of fatal line, and of some other notable lines."""
    data = lines.data
    positions = _find_first_lines(_ANY_ALARM_PATTERN, data)
    is_full = len(positions) == _MAX_MATCHES_PER_PATTERN
    if is_full and find_lines(_ANY_LEVEL_PATTERN, data, limit=1):
        for pattern in _ALARM_PATTERNS:
            positions += _find_first_lines(pattern, data)
        # One search is usually enough for both kinds.
        errors = _find_first_lines(_ERROR_OR_FATAL_PATTERN, data)
        if len(errors) == _MAX_MATCHES_PER_PATTERN:
            errors = _find_first_lines(_ERROR_LEVEL_PATTERN, data) + _find_fatal_lines(lines)
        positions += errors
    return [position for position in positions if not _may_be_part_of_key(lines[position])]


def _find_first_lines(pattern: str, data: bytes) -> list[int]:
    return find_lines(pattern, data, limit=_MAX_MATCHES_PER_PATTERN)


def _find_fatal_lines(lines: _Block) -> list[int]:
    """Return the last fatal line of each shape. A traceback has the shape of its exception."""
    positions = find_lines(FATAL_PATTERN.pattern, lines.data)
    texts = []
    for position in positions:
        text = lines[position]
        if _TRACEBACK_START in text:
            traceback = _find_traceback(lines, position)
            text = " ".join(lines[below] for below in traceback[-2:])
        texts.append(text)
    shapes = _list_shapes(_Block("\n".join(texts))) if texts else []
    _, last_indexes = _tally_shapes(shapes)
    indexes = sorted(last_indexes.values())
    if len(indexes) > MAX_DISTINCT_LINES:
        # A digest would drop the others.
        indexes = thin_out(indexes, get_shape=shapes.__getitem__)
    return [positions[index] for index in indexes]


def _may_be_part_of_key(line: str) -> bool:
    """Return whether the line may be from a private key, which only the key's first line shows."""
    return " " not in line and len(line) >= _MIN_KEY_LINE_LENGTH
