"""Finds the reruns in a job's dated or rotated files, such as `load/2026-03-17.log`.

One such file is too short to show how a run begins, but the job's other files show it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from tools.records import time_sort_key
from tools.sources.exports.split_logs import TextLog
from tools.sources.logs.splitting.openings import Opening
from tools.sources.parsers.line_shapes import find_shape

_COMPRESSION_SUFFIXES = ("gz", "bz", "xz", "zst")
_MIN_FILES_WITH_ONE_OPENING = 2
# Searching a whole file takes time, so an older one is searched only if its head shows a rerun.
_NEWEST_FILES = 3


def find_possible_reruns(text_logs: Iterable[TextLog]) -> Iterator[tuple[TextLog, Opening]]:
    """Yield each file that may hold several runs, and the line that opens its job's runs."""
    files_by_job = defaultdict(list)
    for text_log in text_logs:
        if text_log.has_own_layout:
            files_by_job[_name_series(text_log.file.label)].append(text_log)
    for files in files_by_job.values():
        opening = _find_usual_opening(files)
        if opening is None:
            continue
        files.sort(key=lambda file: time_sort_key(file.logs[0].started), reverse=True)
        for age, file in enumerate(files):
            if age < _NEWEST_FILES or (file.first_line and file.first_line.is_repeated):
                yield file, opening


def _name_series(label: str) -> tuple[str, ...]:
    """Return what a job's files have in common, whether they are dated or rotated."""
    words = re.findall(r"[^\W\d_]+", find_shape(label))
    return tuple(word for word in words if word not in _COMPRESSION_SUFFIXES)


def _find_usual_opening(files: Sequence[TextLog]) -> Opening | None:
    """Return the line that begins most of the files, and does not come again in them."""
    first_lines = filter(None, (file.first_line for file in files))
    openings = Counter(line.opening for line in first_lines if not line.is_repeated)
    for opening, count in openings.most_common(1):
        if count >= _MIN_FILES_WITH_ONE_OPENING and 2 * count > len(files):
            return opening
    return None
