"""What the splitters of all layouts share.

A "mark" is a line that starts, names or ends a run. Marks are found with RE2, so Python code runs
for few lines. A "position" is a line's number, negated if the newest line comes first.
"""

from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from operator import itemgetter
from typing import Literal, NamedTuple

from tools.sources.logs.digest import DigestLine
from tools.sources.logs.line_search import compile_with_re2
from tools.sources.logs.sampling import RawLine
from tools.sources.parsers.text import split_plain_lines

Ending = Literal["succeeded", "failed", "unknown"]

_MAX_MARK_BYTES = 8000
_BYTES_ABOVE_MARK = 600
_BYTES_BELOW_MARK = 2000


@dataclass(eq=False, slots=True)
class LoggedRun:
    """One of the runs in a file. `Log` describes the fields that the two share."""

    position: int
    job: str | None = None
    title: str = ""
    pipeline: str | None = None
    parent_run: str | None = None
    attempt: int | None = None
    retries: int = 0
    started: datetime | None = None
    ending: Ending | None = None
    """A hint for splitting only. Triage judges the run from its lines."""
    nodes: tuple[str, ...] = ()
    is_superseded: bool = False
    builds_nothing: bool = False

    @property
    def work(self) -> tuple[str | None, ...]:
        """What its attempts have in common."""
        return self.pipeline, self.parent_run, self.job


class Mark(NamedTuple):
    """A line that matches a splitter's pattern."""

    position: int
    raw: str
    above: str
    """The end of the text before the line."""
    below: str = ""
    """The start of the text after the line."""

    @property
    def text(self) -> str:
        """The line without colour codes, and as text if it was JSON."""
        return " ".join(split_plain_lines(self.raw))


class Splitter:
    """Reads the marks of one file, and then tells which run wrote each line."""

    mark_pattern = ""

    def __init__(self) -> None:
        self.runs: list[LoggedRun] = []
        """The runs, oldest first."""
        self.switches: list[tuple[int, LoggedRun]] = []
        """Each position where the lines of a different run begin, in order."""

    def scan(self, blocks: Iterable[str], *, is_newest_first: bool) -> None:
        """Find the runs in the file."""
        marks: Iterable[Mark] = find_marks(blocks, self.mark_pattern)
        if is_newest_first:
            marks = [Mark(-mark.position, mark.raw, "") for mark in marks][::-1]
        self.read_marks(marks)

    def read_marks(self, marks: Iterable[Mark]) -> None:
        """Fill in `runs` and `switches` from the marks, which come oldest first."""
        raise NotImplementedError

    def add_run(self, run: LoggedRun) -> None:
        """Add a run, and give it the lines from its position onwards."""
        self.runs.append(run)
        self.switch_to(run, run.position)

    def switch_to(self, run: LoggedRun, position: int) -> None:
        """Give the lines from this position onwards to the run."""
        while self.switches and self.switches[-1][0] >= position:
            self.switches.pop()
        if not self.switches or self.switches[-1][1] is not run:
            self.switches.append((position, run))

    def supersede_undated_attempts(self) -> None:
        """Mark each run that a later attempt replaces, if it has no time to order the two by."""
        later_work = set()
        for run in reversed(self.runs):
            run.is_superseded = run.work in later_work and not run.started
            if run.ending:
                later_work.add(run.work)

    def list_cuts(self, runs: Container[LoggedRun]) -> list[int]:
        """Return the numbers of the lines at which the file enters or leaves any of these runs."""
        return sorted(
            position if position > 0 else 1 - position
            for (_, previous), (position, run) in pairwise(self.switches)
            if previous in runs or run in runs
        )

    def prepare(self, lines: Iterable[RawLine]) -> Iterable[RawLine]:
        """Return the lines without any prefix that the layout adds."""
        return lines

    def find_run(self, line: DigestLine) -> LoggedRun:
        """Return the run that wrote the line. The lines before any mark are the first run's."""
        _, position, _ = line.order
        index = bisect_right(self.switches, position, key=itemgetter(0))
        return self.switches[max(0, index - 1)][1]


def find_marks(blocks: Iterable[str], pattern: str) -> Iterator[Mark]:
    """Yield each line that matches an RE2 pattern."""
    search = compile_with_re2(pattern)
    number = 1
    for block in blocks:
        data = block.encode(errors="replace") + b"\n"
        offset = 0
        match = search(data, offset)
        while match:
            start = data.rfind(b"\n", 0, match.start()) + 1
            end = data.index(b"\n", match.start())
            number += data.count(b"\n", offset, start)
            line = data[start : min(end, start + _MAX_MARK_BYTES)]
            above = data[max(0, start - _BYTES_ABOVE_MARK) : start]
            below = data[end + 1 : end + _BYTES_BELOW_MARK]
            yield Mark(number, *(text.decode(errors="replace") for text in (line, above, below)))
            number += 1
            offset = end + 1
            match = search(data, offset)
        number += data.count(b"\n", offset)
