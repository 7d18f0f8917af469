"""Describes a log from its two ends, so that failures can be found among thousands of logs."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime

from tools.records import Log
from tools.sources.exports.files import ExportFile
from tools.sources.logs.repeats import PackedEntry
from tools.sources.parsers.task_logs import describe_ending, find_task_ending, identify_task

# A head that is shorter than this is the whole file.
FULL_HEAD_CHARS = 1 << 16
_TAIL_BYTES = 1 << 14
_TAIL_ENTRIES = 200
_COMPARED_BYTES = 64


def describe_log_edges(log: Log, file: ExportFile, head: str) -> Log:
    """Return the log of a whole file with its task and its ending, where they are known."""
    log = identify_task(log, head)
    if len(head) < FULL_HEAD_CHARS:
        return describe_ending(log, head, is_whole_log=True)
    return describe_ending(log, _read_tail(file, head), is_whole_log=False)


def describe_entries_ending(log: Log, batches: Iterable[list[PackedEntry]]) -> Log:
    """Return a task's log with its ending, if its last entries say that it succeeded."""
    tail: list[PackedEntry] = []
    for batch in batches:
        tail = sorted(tail + batch)[-_TAIL_ENTRIES:]
    if find_task_ending("\n".join([message for _, _, message, _, _, _ in tail])) != "succeeded":
        return log
    seconds = tail[-1][0]
    ended = datetime.fromtimestamp(seconds, UTC) if seconds else None
    return log.model_copy(update={"ending": "succeeded", "ended": ended})


def _read_tail(file: ExportFile, head: str) -> str:
    """Return the end of a plain file, or "" for a compressed one, whose end is slow to reach."""
    with file.open_bytes() as raw:
        if raw.read(_COMPARED_BYTES) != head[:_COMPARED_BYTES].encode()[:_COMPARED_BYTES]:
            return ""
        size = raw.seek(0, os.SEEK_END)
        raw.seek(max(0, size - _TAIL_BYTES))
        return raw.read(_TAIL_BYTES).decode(errors="replace")
