"""Writes the sentence that says which job failed, and why."""

import re
from pathlib import PurePosixPath

from copilot.domain.summary import MAX_SUMMARY_CHARS, add_clause, write_summary
from copilot.triage.failed_attempt import FailedAttempt
from copilot.triage.logs.analysis import SignatureMatch
from copilot.triage.logs.error_text import condense, extract_message
from copilot.triage.logs.fatal_error import LoggedError
from copilot.triage.origin.changes import OriginEvidence
from copilot.triage.scope.log_jobs import find_declared_job
from copilot.triage.scope.log_names import has_job_name
from copilot.triage.wording.fault import FaultWording
from copilot.triage.wording.own_words import shorten_error
from tools.causes import CAUSES, Cause
from tools.names import list_in_words, slugify

# A file's name is worth showing only if it has a word, and not one for the paste itself.
_WORD_OF_NAME = re.compile(
    r"(?<![a-z])(?!(?:stdin|paste[sd]?|input|trace(?:back)?|stack(?:trace)?|fail(?:ed|ure)|case"
    r"|fragment|snippet|untitled|sample|file|download(?:ed)?)(?![a-z]))[a-z]{3}"
)
# dbt's line of progress for a test, and the heading in its summary.
_TEST_PROGRESS = re.compile(r"\d+ of \d+ FAIL (?P<count>\d+) (?P<test>[\w-]+)(?![\w:-])")
_TEST_HEADING = re.compile(r"Failure in test (?P<test>[\w.-]+)(?: \([^)]*\))?: (?=\S)")
_MAX_KEY_CHARS = 60
_MAX_OTHER_NODES = 3
_UNNAMED_JOB = "The job"
# The error says more than these changes do. After a change in the data, it is only an effect.
_CHANGES_AFTER_ERROR = ("code_change", "config_change", "schema_change")


def summarize_failure(
    attempt: FailedAttempt, cause: Cause | None, change: OriginEvidence | None, fault: FaultWording
) -> str:
    """Return the summary of a failed run. `change` is what led to it, if that is known."""
    name = name_failed_job(attempt)
    outcome = "was cancelled" if attempt.run.state == "cancelled" else "failed"
    if cause and change and not _leads_with_error(cause, change):
        return write_summary(f"{name} {CAUSES[cause].description}: {change.description}")
    if cause and CAUSES[cause].kills_process:
        # A kill's own words do not say which process it was, or what it lacked.
        outcome = CAUSES[cause].description
    start = f"{name} {outcome}{_describe_place(attempt.error)}: "
    words = fault.summary or _quote_error(attempt, MAX_SUMMARY_CHARS - len(start))
    failed_test = _describe_failed_test(name, attempt.error.headline) if attempt.error else None
    if failed_test:
        summary = write_summary(failed_test)
    elif words:
        summary = write_summary(start + words)
    elif cause:
        summary = write_summary(f"{name} {CAUSES[cause].description}")
    else:
        summary = write_summary(f"{name} {outcome}, and no known cause fits its logs")
    is_change_told = fault.rename and change and change.origin.change == "schema_change"
    if change and not is_change_told:
        summary = add_clause(summary, change.description)
    return _add_other_nodes(summary, attempt)


def _describe_failed_test(job: str, words: str) -> str | None:
    """Return the sentence for dbt's report of a failed test, which names the test only once."""
    progress = _TEST_PROGRESS.match(words)
    found = progress or _TEST_HEADING.match(words)
    if found is None:
        return None
    result = f"Got {progress['count']} results" if progress else words[found.end() :]
    test = found["test"]
    if test in job:
        return f"{job} failed: {result}"
    if job == _UNNAMED_JOB or slugify(test) == slugify(job):
        return f"{test} failed: {result}"
    return f"{test} in {job} failed: {result}"


def _add_other_nodes(summary: str, attempt: FailedAttempt) -> str:
    """Return the summary with the other dbt nodes that failed, unless that would cut it short."""
    nodes = list_in_words(attempt.other_failed_nodes, _MAX_OTHER_NODES)
    if nodes is None:
        return summary
    clause = f"{nodes} failed too"
    has_room = len(f"{summary}; {clause}") <= MAX_SUMMARY_CHARS
    return add_clause(summary, clause) if has_room else summary


def _leads_with_error(cause: Cause, change: OriginEvidence) -> bool:
    return change.origin.change in _CHANGES_AFTER_ERROR and not CAUSES[cause].kills_process


def _quote_error(attempt: FailedAttempt, max_chars: int) -> str | None:
    """Return the error's own words. They include what a signature recognised, where it can."""
    error = attempt.error
    match = attempt.match
    if error is None or not (error.says_why or match):
        return None
    headline = error.headline
    key_words = ""
    if match:
        key_words = match.matched_text.strip()
        recognised_line = condense(extract_message(match.line.line))
        is_shown = key_words[-_MAX_KEY_CHARS:] in headline
        if not is_shown and key_words in recognised_line and _says_more(match, error):
            headline = recognised_line
    return shorten_error(headline, key_words=key_words[-_MAX_KEY_CHARS:], max_chars=max_chars)


def _says_more(match: SignatureMatch, error: LoggedError) -> bool:
    """Return whether the matched line is more than a heading or a wrapper above the error."""
    if match.signature.rank == "specific":
        return True
    return not error.node and match.line in error.lines[error.lines.index(error.line) + 1 :]


def name_failed_job(attempt: FailedAttempt) -> str:
    """Return the failed task, model or job, as its own system spells it."""
    job = _find_job_name(attempt)
    error = attempt.error
    if error and error.node:
        is_in_task = attempt.run.title and error.node not in attempt.run.title
        if is_in_task:
            return f"{error.node} in {job}"
        if attempt.run.traits.is_inferred:
            return error.node
    return job or _UNNAMED_JOB


def _find_job_name(attempt: FailedAttempt) -> str | None:
    """Return the run's name. That of its log file is the last choice."""
    run = attempt.run
    if run.title or not run.traits.is_inferred or not attempt.logs:
        return run.title or run.job
    log = attempt.logs[0]
    if log.job:
        return run.job
    declared_job = find_declared_job(log, attempt.analyses[0])
    if declared_job:
        return declared_job
    return run.job if has_job_name(log) and _WORD_OF_NAME.search(run.job) else None


def _describe_place(error: LoggedError | None) -> str:
    """Return text such as " at load.py:12". A model's name already says where its error is."""
    if error is None or error.node or not error.code_location:
        return ""
    path = PurePosixPath(error.code_location.replace("\\", "/"))
    return f" at {path.name}"
