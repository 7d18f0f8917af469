"""Finds the lines of a log or a stack trace again, after they were joined with spaces."""

import re
from itertools import pairwise

from policies.patterns import compile_lazily

_TIME = compile_lazily(
    r"(?<!\S)(?:\x1b\[0m)?\[?(?:\d{2,4}[-/]\d\d[-/]\d\d(?:T|,? ))?"
    r"\d\d:\d\d:\d\d(?:[.,]\d++)?+(?:Z|[+-][\d:]{4,5})?"
)
# What stands before a time that is a value in a message, or that starts a relayed line.
_LEADS_TO_VALUE = compile_lazily(
    r"(?:\b(?:at|on|since|from|to|until|for|by|of|is|was|and|before|after|than|date|time)"
    r"|[,=(<>]|(?i:time|date|at):) +\Z"
)
# The end of a logger's prefix. Whatever follows it is that line's message.
_ENDS_PREFIX = compile_lazily(
    r"(?:[A-Z] -|Subtask:|\[base\]|\bb['\"]|^\W*[\d:.,TZ/ +-]{8,}+[\]|]?|\]:) *\Z"
)
_PYTHON_FRAME = r'File "[^"]{1,300}", line \d+(?:, in [\w<>.]+)?'
_JVM_FRAME = r"at [\w$/@.-]{1,300}\.[\w$<>]{1,200}+\([^()]{0,100}\)(?: ~?\[[^\]]{0,100}\])?"
_DBT_HEADING = r"(?:[A-Z][a-z]+ Error|Failure) in (?:[a-z_]+ ){1,2}[\w.-]+ \([^()\s]+\)"
_WHOLE_LINE = compile_lazily(
    rf"(?<![^\s'\"])(?:(?P<python>{_PYTHON_FRAME})|(?P<jvm>{_JVM_FRAME}|\.\.\. \d+ more)"
    rf"|{_DBT_HEADING}|Traceback \(most recent call last\):"
    r"|During handling of the above exception, another exception occurred:"
    r"|The above exception was the direct cause of the following exception:"
    r"|Encountered an error:|# There is insufficient memory for the Java[\w ]{1,60}\."
    r"|Completed with \d+ errors?[\w ,]{0,60}:|Done\. PASS=\d+(?: [A-Z-]+=\d+)+"
    r"|compiled (?:[Cc]ode|SQL) at \S+)(?!\S)"
)
_STARTS_JVM_LINE = compile_lazily(r"(?<= )(?:Caused by: |Exception in thread \")")
# The exception below a traceback's last line of code.
_RAISED = compile_lazily(
    r"(?<= )(?<!raise )(?<!except )"
    r"(?:(?:\w+\.)+[A-Z]\w+:|[\w.]*(?:Error|Exception|Exit|Interrupt|Timeout):?)(?!\S)"
)
# A person's own words may stand around the flattened text.
_MAX_LINES = 8
_LOOK_BACK = 80
_MIN_TIMED_LINES = 2


def restore_line_breaks(text: str) -> str:
    """Return the text with a carriage return wherever another line clearly started."""
    if text.strip().count("\n") >= _MAX_LINES:
        return text
    # Among other lines, one frame after some words may be a relay's prefix and its message.
    min_landmarks = 2 if "\n" in text.strip() else 1
    return "\n".join(_restore_line(line, min_landmarks) for line in text.split("\n"))


def _restore_line(line: str, min_landmarks: int) -> str:
    if "\r" in line.strip():
        return line
    timed_lines = _split_at_times(line)
    landmark_count = len(timed_lines) - 1 + len(_WHOLE_LINE.findall(line))
    if landmark_count < min_landmarks:
        return line
    return "\r".join(part for timed in timed_lines for part in _split_message(timed))


def _split_at_times(line: str) -> list[str]:
    """Split before each time that is written as the first one is."""
    times = [time for time in _TIME.finditer(line) if not _follows(_LEADS_TO_VALUE, line, time)]
    if len(times) < _MIN_TIMED_LINES:
        return [line]
    shape = _find_shape(times[0])
    starts = [
        time.start()
        for time in times
        if _find_shape(time) == shape and not line.endswith((" - ", "Subtask: "), 0, time.start())
    ]
    return _cut(line, starts)


def _find_shape(time: re.Match[str]) -> str:
    return re.sub(r"\d+", "0", time[0])


def _split_message(line: str) -> list[str]:
    """Split around stack frames and dbt's headings."""
    whole_lines = list(_WHOLE_LINE.finditer(line))
    # A trace with escaped line breaks has not lost them.
    if not whole_lines or "\\n" in line:
        return [line]
    starts = list(_STARTS_JVM_LINE.finditer(line)) + whole_lines
    cuts = [start.start() for start in starts if not _follows(_ENDS_PREFIX, line, start)]
    cuts += [whole.end() for whole in whole_lines]
    code_starts = {whole.end() for whole in whole_lines if whole["python"]}
    frame_starts = {whole.start() for whole in whole_lines if whole["python"] or whole["jvm"]}
    parts = []
    for start, end in _list_spans(line, cuts):
        part = line[start:end]
        if start in code_starts:
            parts += _split_code(part)
        elif start in frame_starts:
            parts.append(f"  {part}")
        else:
            parts.append(part.strip())
    return [part for part in parts if part.strip()]


def _split_code(text: str) -> list[str]:
    """Return the line of code that follows a frame, and the exception if one follows that."""
    raised = _RAISED.search(text)
    if raised is None:
        return [f"    {text.strip()}"]
    return [f"    {text[: raised.start()].strip()}", text[raised.start() :].strip()]


def _follows(lead: re.Pattern[str], line: str, match: re.Match[str]) -> bool:
    return lead.search(line, max(0, match.start() - _LOOK_BACK), match.start()) is not None


def _cut(line: str, cuts: list[int]) -> list[str]:
    return [line[start:end].rstrip() for start, end in _list_spans(line, cuts)]


def _list_spans(line: str, cuts: list[int]) -> list[tuple[int, int]]:
    return list(pairwise(sorted({0, *cuts, len(line)})))
