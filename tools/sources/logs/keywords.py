"""The words and patterns that show how much a log line matters."""

import re
from collections.abc import Sequence
from typing import Literal

LineKind = Literal["severe", "error", "notice", "other", "fatal"]


class Keywords:
    """A set of lower-case words to search log lines for."""

    def __init__(self, anywhere: Sequence[str], at_word_start: Sequence[str] = ()) -> None:
        self._anywhere = anywhere
        self._at_word_start = [(word, re.compile(rf"\b{word}")) for word in at_word_start]
        alternatives = [*anywhere, *(rf"\b{word}" for word in at_word_start)]
        self.pattern = re.compile("|".join(alternatives))

    def occur_in(self, lowered: str) -> bool:
        """Return whether `pattern` would be found in the lower-case text.

        This runs for every line that is read. Testing each word with `in` is several times faster
        than searching with one pattern that lists them all.
        """
        for word in self._anywhere:
            if word in lowered:
                return True
        for word, pattern in self._at_word_start:
            if word in lowered and pattern.search(lowered):
                return True
        return False


ERROR_WORDS = Keywords(
    anywhere=(
        "error",
        "exception",
        "fatal",
        "fail",
        "kill",
        "denied",
        "exceed",
        "abort",
        "traceback",
        "not found",
        "timed out",
    ),
    at_word_start=("oom",),
)
WARNING_WORDS = Keywords(
    anywhere=(
        "warn",
        "exit",
        "unable",
        "cannot",
        "invalid",
        "expired",
        "hot key",
        "preempt",
        "evict",
        "no space",
    ),
    at_word_start=("lost",),
)
SUCCESS_WORDS = Keywords(anywhere=("succe", "finish", "complete", "commit", "done", "wrote"))

# RE2 or Hyperscan also reads each of the next four patterns, so they can have no look-around.
NOTABLE_PATTERN = re.compile(f"{ERROR_WORDS.pattern.pattern}|{WARNING_WORDS.pattern.pattern}")

# A line that may end a run or give the reason.
# Each choice starts with a plain letter, which makes `re` several times faster.
_NON_ZERO_EXIT = r" (?:code|status):? -?[1-9]"
FATAL_PATTERN = re.compile(
    r"Traceback \(most|Exception in thread|Caused by: |FATAL|Fatal |CRITICAL|panic: "
    r"|Segmentation fault|MemoryError|Out of memory|out of memory|Killed|No space left|Job aborted"
    r"|Task failed with|Marking task as FAILED|exited with (?:code|status) -?[1-9]"
    rf"|Exit{_NON_ZERO_EXIT}|exit{_NON_ZERO_EXIT}|return{_NON_ZERO_EXIT}"
)
SEVERE_PATTERN = re.compile(r"\w(?:Error|Exception)\b|FATAL|[Kk]illed|##\[error\]")
FAILURE_PATTERN = re.compile(rf"{FATAL_PATTERN.pattern}|(?:Error|Exception): ")
"""What is kept from the middle of a very long line."""

# For example, "exit code 137" or "status: -1".
STATUS_CODE_PATTERN = re.compile(r"(?:code|status|error|signal)(?: is)?[ :=]{1,3}-?\d{1,3}\b")
# For example, "  at Main.run(", "  ... 12 more", '  File "job.py", line 3' or "    ^^^^".
_STACK_FRAME = re.compile(r'\s+(?:at \S+\(|\.\.\. \d+ more|File ".{0,500}", line \d|[\^~]+$)')


def classify_line(text: str) -> LineKind:
    """Return how much the line's words suggest that it explains a failure."""
    lowered = text.lower()
    if ERROR_WORDS.occur_in(lowered):
        if FATAL_PATTERN.search(text):
            return "fatal"
        return "severe" if _is_severe(text) else "error"
    if SUCCESS_WORDS.occur_in(lowered) or WARNING_WORDS.occur_in(lowered):
        return "notice"
    return "other"


def _is_severe(text: str) -> bool:
    # Hot loop: the substring tests are much quicker than the pattern.
    has_hint = "Error" in text or "Exception" in text or "illed" in text or "##" in text
    return "FATAL" in text or (has_hint and SEVERE_PATTERN.search(text) is not None)


def is_stack_frame(text: str) -> bool:
    """Return whether the line is a frame of a Java or Python stack trace."""
    return text[:1].isspace() and _STACK_FRAME.match(text) is not None
