"""Searches large blocks of a log for a list of words, which `re` does very slowly."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import re2


def find_lines(pattern: str, data: bytes, limit: int = sys.maxsize) -> list[int]:
    """Return the indexes of the first lines that match. Each line must end with a newline.

    Hyperscan searches five times as fast as RE2, but takes milliseconds to compile a pattern. So
    this is for logs of many megabytes.
    """
    import hyperscan

    indexes: list[int] = []
    next_index = 0
    next_start = 0

    def add_line(_id: int, _start: int, end: int, _flags: int, _context: object) -> bool:
        nonlocal next_index, next_start
        if end > next_start:
            indexes.append(next_index + data.count(b"\n", next_start, end))
            next_index = indexes[-1] + 1
            next_start = data.index(b"\n", end) + 1
        return len(indexes) >= limit

    database = _compile_with_hyperscan(pattern)
    with suppress(hyperscan.ScanTerminated):
        # Threads may share a database, but not its scratch space.
        database.scan(data, add_line, scratch=hyperscan.Scratch(database))
    return indexes


@cache
def _compile_with_hyperscan(pattern: str) -> Any:
    import hyperscan

    database = hyperscan.Database()
    database.compile([pattern.encode()])
    return database


@cache
def compile_with_re2(pattern: str) -> Callable[[bytes, int], Any]:
    """Return the pattern's search function. It is quick to compile, so it suits any log."""
    search: Callable[[bytes, int], Any] = re2.compile(pattern.encode()).search
    return search
