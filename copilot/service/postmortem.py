"""Writes an incident up from its stored report: as a Markdown draft, or a few lines for chat."""

import re
import shlex
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from copilot.domain.report import Answer, Evidence, Patch, Proposal, Report
from copilot.evidence.recorded import RecordedEvidence
from copilot.render.display import SENDERS_WORD, escape_unprintable, mark_claim
from copilot.render.error import summarize_error
from policies.masking.masker import mask
from tools.actions.plan import VerificationCheck
from tools.names import list_briefly, shorten_table_name
from tools.records import Commit, format_span, gap_texts

# Characters that Markdown would read as formatting. An underscore inside a word is safe.
_MARKUP = re.compile(r"[\\`*\[\]<>|~]|(?<!\w)_|_(?!\w)|^[#+-]")
# The first character of a mention in chat: @all, <!here>, <@U123> or <#C123>.
_MENTION_START = re.compile(r"(?<!\w)@(?=\w)|<(?=[!@#])")
_CHECK_LABELS = {True: "Checked", False: "Check failed", None: "Not confirmed"}
_MIN_FENCE_LENGTH = 3
_MAX_DETAIL_LENGTH = 300
_MAX_NAMES_IN_CHAT = 4
_MAX_CHECKS_IN_CHAT = 8
_MAX_ERROR_CHARS_IN_CHAT = 300


@dataclass(frozen=True)
class _TimelineEvent:
    time: datetime
    actor: str
    text: str


def render_postmortem(
    report: Report,
    evidence: RecordedEvidence,
    patch: Patch | None = None,
    fixing_commit: Commit | None = None,
) -> str:
    """Return a postmortem draft in Markdown. Empty sections are left out.

    `patch` is the permanent fix, which the report no longer holds once it has been committed.
    """
    state = f"State: {_describe_state(report)}."
    context = f"{state} Environment: {report.estate}. Analyst: {report.analyst}."
    summary = [report.summary, context, *_list_response_times(report, evidence)]
    fixes = _format_list(_format_fix(proposal, report) for proposal in report.proposals)
    answers = [answer for answer in report.answers if not answer.is_refusal]
    follow_ups = _list_follow_ups(report, fixing_commit)
    commits = {"Guilty commit": evidence.blamed_commit, "Fixing commit": fixing_commit}
    sections = {
        "Summary": "\n\n".join(map(_format_text, summary)),
        "Timeline": _format_timeline(report, evidence, commits),
        "Cause": _format_cause(report, commits),
        "Evidence": _format_list(map(_format_citation, report.evidence)),
        "Impact": _format_impact(report),
        "Fixes and approvals": fixes or "No fix was proposed.",
        "Recovery checks": _format_list(map(_format_check, _list_recovery_checks(report))),
        "Permanent fix": _format_patch(patch) if patch else "",
        "Questions": _format_list(map(_format_answer, answers)),
        "What was not seen": _format_list(map(_format_text, gap_texts(report.gaps))),
        "Follow-ups": _format_list(f"[ ] {_format_text(task)}" for task in follow_ups),
    }
    body = "\n\n".join(f"## {title}\n\n{text}" for title, text in sections.items() if text)
    return f"# Postmortem draft: {report.incident}\n\n{body}\n"


def render_chat_summary(report: Report) -> str:
    """Return a few plain lines about the incident. Empty lines are left out."""
    tables = [shorten_table_name(table) for table in report.impact]
    lines = {
        _describe_state(report).upper(): mask(report.summary),
        "Error": _summarize_error(report),
        "Affected": mask(list_briefly(tables, _MAX_NAMES_IN_CHAT)),
        "Blocked": mask(list_briefly(report.blocked, _MAX_NAMES_IN_CHAT)),
        "Diagnosis checked": _summarize_checked(report),
        "Fix": _summarize_fix(report),
    }
    checks = _list_recovery_checks(report)
    for outcome, label in _CHECK_LABELS.items():
        texts = [check.text for check in checks if check.passed is outcome]
        lines[label] = mask(list_briefly(texts, _MAX_CHECKS_IN_CHAT, "; "))
    lines["Next"] = mask(_summarize_next_steps(report))
    lines["Incident"] = report.incident
    return "\n".join(
        f"{label}: {escape_mentions(escape_unprintable(text))}"
        for label, text in lines.items()
        if text
    )


def escape_mentions(text: str) -> str:
    """Return the text with a space in each mention, so that pasting it notifies nobody."""
    return _MENTION_START.sub(r"\g<0> ", text)


# Facts that both forms use


def _describe_state(report: Report) -> str:
    if report.unconfirmed_claims:
        return "not confirmed since the hand-over"
    if report.recovery and report.recovery.state != "open":
        return report.recovery.state
    if report.current_proposal:
        return f"{report.status}, fix {report.current_proposal.state}"
    return report.status


def _list_recovery_checks(report: Report) -> Sequence[VerificationCheck]:
    """Return the checks behind the recovery's state, unless only a hand-over file claims them."""
    if report.recovery is None or report.recovery.claimed_state:
        return ()
    return report.recovery.checks


def _list_remaining_work(report: Report) -> Sequence[str]:
    return report.recovery.to_do if report.recovery else ()


def _describe_approval(proposal: Proposal, report: Report) -> str | None:
    """Return who approved the proposal and when, or None if nobody has."""
    for entry in report.audit:
        if entry.event != "approved" or entry.digest != proposal.digest:
            continue
        approver = f"{entry.actor} as {entry.principal}" if entry.principal else entry.actor
        if entry.is_claimed:
            return f"the hand-over file says that {approver} approved it at {entry.time:%H:%M} UTC"
        return f"approved by {approver} at {entry.time:%H:%M} UTC"
    return None


# Chat


def _summarize_error(report: Report) -> str:
    if report.error is None:
        return ""
    message = summarize_error(mask(report.error.message), _MAX_ERROR_CHARS_IN_CHAT)
    return f"{message} ({mask(report.error.where)})"


def _summarize_checked(report: Report) -> str:
    """Return the names of the diagnosis's checks, grouped by result."""
    groups = []
    for result in ("failed", "passed", "skipped"):
        names = [check.name for check in report.checked if check.result == result]
        if names:
            groups.append(f"{', '.join(names)} ({result})")
    return mask("; ".join(groups))


def _summarize_fix(report: Report) -> str:
    proposal = report.current_proposal
    if proposal is None:
        return ""
    fix = mask(f"{proposal.action} {'; '.join(proposal.changes)}".strip())
    approval = _describe_approval(proposal, report)
    return f"{fix} ({approval})" if approval else fix


def _summarize_next_steps(report: Report) -> str:
    remaining_work = _list_remaining_work(report)
    if remaining_work:
        return " ".join(remaining_work)
    is_over = report.recovered_at is not None
    return report.advice[0] if report.advice and not is_over else ""


# Markdown


def _format_text(text: str) -> str:
    """Mask and escape text from a log or a model, so it cannot become a link, image or mention."""
    return _format_unmasked(mask(text))


def _format_unmasked(text: str) -> str:
    """Escape text without masking it. An audit trail must show who did what."""
    return escape_mentions(_MARKUP.sub(r"\\\g<0>", escape_unprintable(text)))


def _format_code(text: str) -> str:
    """Mask text, and fence it with more backticks than it contains in a row."""
    text = escape_unprintable(mask(text))
    if "`" not in text:
        return f"`{text}`"
    fence = "`" * (_count_backticks_in_a_row(text) + 1)
    return f"{fence} {text} {fence}"


def _count_backticks_in_a_row(text: str) -> int:
    return max((len(backticks) for backticks in re.findall("`+", text)), default=0)


def _format_patch(patch: Patch) -> str:
    diff = "\n".join(escape_unprintable(line.expandtabs()) for line in patch.diff.splitlines())
    fence = "`" * max(_MIN_FENCE_LENGTH, _count_backticks_in_a_row(diff) + 1)
    return f"{_format_text(patch.reason)}\n\n{fence}diff\n{diff}\n{fence}"


def _list_response_times(report: Report, evidence: RecordedEvidence) -> list[str]:
    """Return how long it took to notice the problem and to end it, as far as that is known."""
    began = evidence.failed_at
    if report.status == "healthy":
        return []
    run = "the first failed run" if len(report.failed_runs) > 1 else "the run"
    lines = []
    if began and began <= report.created:
        duration = format_span(report.created - began)
        lines.append(f"Time to detect: {duration}, from {run} to the first diagnosis.")
    if report.recovered_at:
        start = min(began or report.created, report.created)
        duration = format_span(report.recovered_at - start)
        since = "the first diagnosis" if start == report.created else run
        lines.append(f"Time to recover: {duration}, from {since} to the verified recovery.")
    return lines


def _list_follow_ups(report: Report, fixing_commit: Commit | None) -> list[str]:
    """Return the work that is left. The diagnosis's advice is spent once the incident is over."""
    tasks = list(_list_remaining_work(report))
    if report.recovered_at is None:
        tasks += report.advice
    if report.patch and fixing_commit is None:
        tasks.append(f"Review and commit the permanent fix: sre-copilot patch {report.incident}")
    return list(dict.fromkeys(tasks))


def _format_list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _format_cause(report: Report, commits: Mapping[str, Commit | None]) -> str:
    cause = _format_code(report.cause) if report.cause else "not found"
    lines = [f"Cause: {cause}"]
    if report.error:
        message = _format_code(" ".join(report.error.message.split()))
        lines.append(f"Error, at {_format_code(report.error.where)}: {message}")
    if report.origin:
        asset = _format_code(report.origin.asset) if report.origin.asset else "the job itself"
        lines.append(f"Began with: {_format_code(report.origin.change)} in {asset}")
    if report.run:
        lines.append(f"Run: {_format_code(report.run)}")
    other_runs = [run for run in report.failed_runs if run != report.run]
    if other_runs:
        lines.append(f"Also failed: {', '.join(map(_format_code, other_runs))}")
    for label, commit in commits.items():
        if commit:
            lines.append(f"{label}: {_format_text(commit.headline)}")
    if report.runner_up:
        lines.append(f"It could also be: {_format_code(report.runner_up.cause)}")
    if report.disagreement:
        lines.append(_format_text(report.disagreement))
    return _format_list(lines)


def _format_impact(report: Report) -> str:
    """Return the affected tables and their readers, and then the work that could not run."""
    tables = _format_list(map(_format_code, [*report.impact, *report.exposures]))
    paragraphs = [tables or "No table is known to be affected."]
    if report.blocked:
        paragraphs += ["Blocked tasks and DAGs:", _format_list(map(_format_code, report.blocked))]
    return "\n\n".join(paragraphs)


def _format_citation(evidence: Evidence) -> str:
    claim = _format_text(evidence.claim)
    return f"{claim} ({_format_code(evidence.where)}): {_format_code(evidence.quote)}"


def _format_answer(answer: Answer) -> str:
    return f"{_format_text(answer.question)}\n  {_format_text(answer.text)}"


def _format_check(check: VerificationCheck) -> str:
    return f"{_CHECK_LABELS[check.passed]}: {_format_text(check.text)}"


def _format_fix(proposal: Proposal, report: Report) -> str:
    fix = ", ".join([_format_code(proposal.action), *map(_format_text, proposal.changes)])
    heading = f"{fix}: **{proposal.state}**{mark_claim(proposal.claimed_state)}"
    approval = _describe_approval(proposal, report)
    if approval:
        heading += f", {_format_unmasked(approval)}"
    lines = [heading, *(f"Command: {_format_code(shlex.join(argv))}" for argv in proposal.commands)]
    if proposal.has_run:
        lines.extend(map(_format_check, proposal.checks))
    return "\n  - ".join(lines)


def _format_timeline(
    report: Report, evidence: RecordedEvidence, commits: Mapping[str, Commit | None]
) -> str:
    events = [*_list_run_events(evidence), *_list_audit_events(report)]
    for label, commit in commits.items():
        if commit:
            events.append(_TimelineEvent(commit.time, commit.author, f"{label}: {commit.subject}"))
    rows = ["| UTC | Who | What |", "|---|---|---|"]
    for event in sorted(events, key=lambda event: event.time.timestamp()):
        actor = _format_unmasked(event.actor)
        rows.append(f"| {event.time:%Y-%m-%d %H:%M:%S} | {actor} | {_format_text(event.text)} |")
    return "\n".join(rows)


def _list_run_events(evidence: RecordedEvidence) -> list[_TimelineEvent]:
    events = []
    last_good = evidence.last_good
    if last_good and last_good.ended:
        text = f"The last good run, {last_good.id}, ended"
        events.append(_TimelineEvent(last_good.ended, last_good.job, text))
    run = evidence.run
    failed_runs = evidence.diagnosis.failed_runs
    if evidence.first_failure and failed_runs:
        run_id, time = evidence.first_failure
        if run is None or run.id != run_id:
            text = f"{run_id} failed"
            if len(failed_runs) > 1:
                text += f", the first of {len(failed_runs)} runs"
            first_run = evidence.history.find_by_id(run_id)
            job = first_run.job if first_run else evidence.job
            events.append(_TimelineEvent(time, job or "", text))
    if run and run.started:
        events.append(_TimelineEvent(run.started, run.job, f"{run.id} started"))
    if run and run.ended:
        events.append(_TimelineEvent(run.ended, run.job, f"{run.id} {run.state}"))
    return events


def _list_audit_events(report: Report) -> list[_TimelineEvent]:
    actions_by_digest = {}
    for proposal in report.proposals:
        actions_by_digest[proposal.digest] = proposal.action
        for item in proposal.items:
            actions_by_digest[item.digest] = f"{item.action} for {item.run_id}"
    events = []
    for entry in report.audit:
        if entry.event == "answered":
            # The answers that said something have a section of their own.
            continue
        detail = actions_by_digest.get(entry.digest or "", entry.detail)
        detail = textwrap.shorten(detail, _MAX_DETAIL_LENGTH, placeholder="…")
        text = f"{entry.event.capitalize()}: {detail}"
        if entry.is_claimed:
            text += f" {SENDERS_WORD}"
        events.append(_TimelineEvent(entry.time, entry.actor, text))
    return events
