"""Reads and saves the rules that were learned from corrections.

Each rule is one line of `GEMINI.md`, which people, models and code all read.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast, get_args

from copilot.domain.errors import UsageError
from copilot.knowledge.notes import CODE_FENCE_PATTERN, TeamNotes
from policies.masking.masker import mask
from tools.causes import Cause
from tools.names import slugify
from tools.records import Run

RULES_HEADING = "## Learned rules"
MAX_RULE_LENGTH = 600

# Matches the "## Learned rules" heading and everything up to the next heading.
_RULES_SECTION = re.compile(
    rb"^#{1,6} +Learned rules *\r?$.*?(?=^#{1,6} |\Z)", re.IGNORECASE | re.MULTILINE | re.DOTALL
)
# A comment's search stops at the next one, so that unclosed comments do not each read the file.
_COMMENT_PATTERN = r"^<!--(?:(?!^<!--).)*?-->"
_CODE_OR_COMMENT = re.compile(f"{CODE_FENCE_PATTERN}|{_COMMENT_PATTERN}", re.MULTILINE | re.DOTALL)
# Matches "## Title", "- item" or "1. item". An item includes the indented lines that follow it,
# because a formatter may have wrapped it.
_HEADING_OR_ITEM = re.compile(
    r"^(?:(?P<heading>#{1,6} .*)|(?:[-*+]|\d+[.)]) (?P<item>.*(?:\n[ \t]+\S.*)*))", re.MULTILINE
)
# Matches the `@` that starts an import, as in "see @notes.md".
_IMPORT_SIGN = re.compile(r"(?<!\S)@")

# The phrases that code acts on. Teams have them in their files, so the wording must not change.
_JOB_PHRASE = r"for job `([^`]+)`"
_LOG_TEXT_PHRASE = r"when its log says `([^`]+)`"
_WHEN_CAUSE_PHRASE = r"when the cause is `(\w+)`"
_CORRECTED_CAUSE_PHRASE = r"the real cause is `(\w+)`"
_ANY_CAUSE_PHRASE = r"cause is `(\w+)`"
_FORBIDDEN_ACTION_PHRASE = r"never propose `([\w.-]+)`"
_ARGUMENT_PHRASE = r"\buse `(\w+)=([^`]+)`"


@dataclass(frozen=True)
class TeamRule:
    """One learned rule: its text, and the parts of it that code can act on."""

    text: str
    where: str = ""
    """The file and line of the rule."""
    job: str | None = None
    log_text: str | None = None
    when_cause: str | None = None
    corrected_cause: Cause | None = None
    forbidden_action: str | None = None
    arguments: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, text: str, where: str = "") -> Self:
        """Build a rule from its text. Each part that the text does not have is None."""
        job = _find_value(_JOB_PHRASE, text)
        cause = _find_value(_CORRECTED_CAUSE_PHRASE, text)
        return cls(
            text=text,
            where=where,
            job=slugify(job) if job else None,
            log_text=_find_value(_LOG_TEXT_PHRASE, text),
            when_cause=_find_value(_WHEN_CAUSE_PHRASE, text),
            corrected_cause=cast(Cause, cause) if cause in get_args(Cause) else None,
            forbidden_action=_find_value(_FORBIDDEN_ACTION_PHRASE, text),
            arguments=tuple(re.findall(_ARGUMENT_PHRASE, text, re.IGNORECASE)),
        )

    @property
    def unknown_cause(self) -> str | None:
        """The first cause in the rule that does not exist, such as a misspelt one."""
        causes: list[str] = re.findall(_ANY_CAUSE_PHRASE, self.text, re.IGNORECASE)
        for cause in causes:
            if cause not in get_args(Cause):
                return cause
        return None

    def applies_to_run(self, run: Run) -> bool:
        """Return whether the rule is about this run's job.

        Without `For job`, a rule that code can act on is about every job. Any other rule is about
        the jobs that its text mentions.
        """
        if self.job:
            return self.job in (slugify(run.job), slugify(run.pipeline or ""))
        if self.log_text or self.when_cause or self.forbidden_action:
            return True
        words = re.findall(r"[\w-]+", self.text)
        return run.job in map(slugify, words)

    def applies_to_cause(self, cause: Cause | None) -> bool:
        """Return whether the rule is about this cause, or about every cause."""
        return self.when_cause in (None, cause)

    def find_log_text(self, text: str) -> int | None:
        """Return the position of the rule's log text in `text`, ignoring case and spacing."""
        if not self.log_text:
            return None
        pattern = r"\s+".join(re.escape(word) for word in self.log_text.split())
        match = re.search(pattern, text, re.IGNORECASE)
        return match.start() if match else None


def _find_value(phrase: str, text: str) -> str | None:
    """Return the value between backticks in a phrase, if the text has that phrase."""
    match = re.search(phrase, text, re.IGNORECASE)
    return match[1] if match else None


def parse_rules(notes: TeamNotes) -> Iterator[TeamRule]:
    """Yield a rule for each list item under a "Learned rules" heading."""
    for path, file_text in notes.files.items():
        text = _blank_code_and_comments(file_text)
        for match in _find_rule_items(text):
            line_number = text.count("\n", 0, match.start()) + 1
            rule_text = " ".join(match["item"].split())
            yield TeamRule.parse(rule_text, where=f"{path.name}:{line_number}")


def _find_rule_items(text: str) -> Iterator[re.Match[str]]:
    """Yield the list items in each "Learned rules" section and its subsections."""
    # The level of the section's heading. It is None outside the section.
    section_level = None
    for match in _HEADING_OR_ITEM.finditer(text):
        heading = match["heading"]
        if not heading:
            if section_level:
                yield match
            continue
        level = heading.index(" ")
        if section_level and level > section_level:
            continue
        is_rules_heading = heading.strip("# \r").lower() == "learned rules"
        section_level = level if is_rules_heading else None


def _blank_code_and_comments(text: str) -> str:
    """Replace code blocks and comments with NULs, so that all other text keeps its position."""
    return _CODE_OR_COMMENT.sub(lambda match: re.sub(r"[^\r\n]", "\0", match[0]), text)


def normalize_rule(text: str) -> str:
    """Return a rule as one masked line with no imports. Raise if it is empty or too long."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    one_line = " ".join(printable.split())
    rule = _IMPORT_SIGN.sub("", mask(one_line))
    if not rule or len(rule) > MAX_RULE_LENGTH:
        raise UsageError(
            f"A rule must have 1 to {MAX_RULE_LENGTH} characters. "
            "Write longer notes directly in GEMINI.md."
        )
    return rule


def save_rule(text: str, path: Path) -> None:
    """Add a rule under the "Learned rules" heading of a file, and change no other byte."""
    item = f"- {normalize_rule(text)}".encode()
    real_path = Path(os.path.realpath(path))
    if not real_path.is_relative_to(path.parent.resolve()) or real_path.suffix.lower() != ".md":
        raise UsageError(
            f"{path} links outside its folder, or not to Markdown, so nothing was written."
        )
    try:
        real_path.touch()
        content = real_path.read_bytes()
        if b"\0" in content:
            raise UsageError(f"{path} is not UTF-8. Save it as UTF-8, and try again.")
        _replace_file(real_path, _insert_item(item, content))
    except OSError as error:
        raise UsageError(f"Cannot write to {path}: {error.strerror}.") from error


def _replace_file(path: Path, content: bytes) -> None:
    """Write a new file and move it into place, so that a full disk cannot destroy the notes."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".sre-copilot-") as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        shutil.copymode(path, draft)
        draft.replace(path)


def _insert_item(item: bytes, content: bytes) -> bytes:
    """Return a file's content with a list item at the end of its rules, unless it is there."""
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    # Latin-1 has one character for each byte, so positions stay the same in any encoding.
    blanked = _blank_code_and_comments(content.decode("latin-1")).encode("latin-1")
    section = _RULES_SECTION.search(blanked)
    if not section:
        new_section = RULES_HEADING.encode() + newline + newline + item + newline
        return _end_with_blank_line(content, newline) + new_section
    if item in section[0].splitlines():
        return content
    section_end = section.start() + len(section[0].rstrip())
    rest = content[section_end:] or newline
    return content[:section_end] + newline + item + rest


def _end_with_blank_line(content: bytes, newline: bytes) -> bytes:
    if not content.strip():
        return content
    if content.endswith(b"\n"):
        return content + newline
    return content + newline + newline
