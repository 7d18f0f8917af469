"""Turns an operator's correction into a team rule, for them to confirm."""

import re
from collections.abc import Container

from copilot.domain.report import Proposal, Report
from copilot.knowledge.rules import MAX_RULE_LENGTH, normalize_rule
from copilot.triage.logs.multiline import strip_log_prefix
from policies.patterns import compile_lazily
from tools.causes import CAUSES, Cause
from tools.names import slugify

# Words just before a phrase that negate it: "not really skew". They include "it would create
# duplicates", which is a worry about the fix and not a cause.
_NEGATION_BEFORE = compile_lazily(
    r"(?:n't|\b(?:not|no|never|instead of|rather than|would|will|creates?|risks?))"
    r"\s+(?:\w+\s+){0,2}$"
)
# Words just after a phrase that dismiss it: "the quota is fine".
_DISMISSAL_AFTER = compile_lazily(
    r" (?:\w+ )?(?:is|was|are|were|looks?)(?:n't| not| fine| ok\w*| too)\b"
)
# A size that is asked for: "use 20g", or "make it 512" at the end of a clause.
_REQUESTED_SIZE = compile_lazily(
    r"\b(?:use|try|give it|needs?|make it|to|at least)\s+(?P<number>\d+)"
    r"(?: ?(?P<unit>[gm])i?b?\b|(?=[.,;!]?$|[,;] ))"
)
# An objection to a fix's size, and not to the fix itself: "16g is not enough".
_SIZE_OBJECTION = compile_lazily(
    r"enough|too (?:small|little|low|big|large|much|high)|\b\d+ ?[gm]i?b?\b", re.IGNORECASE
)
# An order not to use the fix: "never rerun it", but not "don't page anyone".
_PROHIBITION = compile_lazily(
    r"\b(?:never|don'?t|do not)\b(?! (?:page|wake|notify|tell|call))", re.IGNORECASE
)
# For example: spark.executor.memory=20g
_ASSIGNMENT = compile_lazily(r"([\w.-]+)=([\w.:-]*\w)")
# For example: java.lang.OutOfMemoryError
_EXCEPTION_NAME = compile_lazily(r"[\w.]+(?:Error|Exception)\b")
# A part of a log line with no numbers or brackets, which change from run to run.
_STABLE_TEXT = compile_lazily(r"[^\d`\[\]]{12,}")
_MAX_LOG_PHRASE_LENGTH = 120
_MB_PER_GB = 1024


def parse_cause(correction: str) -> Cause | None:
    """Return the cause that the correction names and does not deny, if there is exactly one."""
    text = correction.lower()
    causes = [cause for cause in CAUSES if _affirms_cause(text, cause)]
    return causes[0] if len(causes) == 1 else None


def _affirms_cause(text: str, cause: Cause) -> bool:
    if cause == "other":
        return False
    name = cause.replace("_", "[_ ]")
    phrases = CAUSES[cause].operator_phrases or cause
    return any(_is_affirmed(match) for match in re.finditer(rf"\b(?:{name}|{phrases})\b", text))


def _is_affirmed(match: re.Match[str]) -> bool:
    """Return True unless the words around the match deny it."""
    if _NEGATION_BEFORE.search(match.string, 0, match.start()):
        return False
    return not _DISMISSAL_AFTER.match(match.string, match.end())


def find_last_rejected(report: Report) -> Proposal | None:
    """Return the proposal that was rejected most recently, if any."""
    return next((proposal for proposal in report.proposals if proposal.state == "rejected"), None)


def parse_fix_arguments(correction: str, proposal: Proposal) -> dict[str, str]:
    """Return the arguments that a correction gives for a fix.

    They are written as `executor_memory=20g`, or as "use 20g" if the proposal sets only one size.
    """
    assignments = _ASSIGNMENT.findall(correction)
    if assignments:
        return {slugify(name).removeprefix("spark_"): value for name, value in assignments}
    return _parse_size_argument(correction, proposal)


def _parse_size_argument(correction: str, proposal: Proposal) -> dict[str, str]:
    names = [name for name, value in proposal.arguments.items() if _is_size(name, value)]
    size = next(filter(_is_affirmed, _REQUESTED_SIZE.finditer(correction.lower())), None)
    if size is None or len(names) != 1:
        return {}
    [name] = names
    if name.endswith("_mb"):
        megabytes = int(size["number"])
        if size["unit"] == "g":
            megabytes *= _MB_PER_GB
        return {name: str(megabytes)}
    if size["unit"]:
        return {name: size["number"] + size["unit"]}
    return {}


def _is_size(name: str, value: object) -> bool:
    return name.endswith("_mb") or re.fullmatch(r"\d+[gm]", str(value)) is not None


def draft_rule(
    correction: str, report: Report, *, job: str | None, logs: Container[str], cause: Cause | None
) -> str:
    """Return a rule that is as narrow as the incident allows: for this job, and this error.

    `logs` holds the `where` of the run and of its log lines.
    """
    correction = normalize_rule(correction)
    if not job:
        return correction
    real_cause = cause or parse_cause(correction)
    log_phrase = _find_stable_log_phrase(report, logs)
    log_condition = f"when its log says `{log_phrase}`" if log_phrase else None
    cause_condition = f"when the cause is `{report.cause}`" if report.cause else None
    if real_cause and real_cause != report.cause:
        condition = log_condition or cause_condition
        effects = [f"the real cause is `{real_cause}`"]
    else:
        condition = cause_condition or log_condition
        effects = _list_effects_on_fix(correction, report)

    rule = f"For job `{job}`"
    if condition:
        rule += f", {condition}"
    rule += ": "
    if effects:
        rule += "; ".join(effects) + ". "
    rule += correction
    return normalize_rule(rule[:MAX_RULE_LENGTH])


def _list_effects_on_fix(correction: str, report: Report) -> list[str]:
    """Return the rule's clauses that change the fix's arguments, or forbid the fix."""
    rejected = find_last_rejected(report)
    proposal = rejected or report.current_proposal
    if proposal is None:
        return []
    arguments = parse_fix_arguments(correction, proposal)
    if arguments:
        return [f"use `{name}={value}`" for name, value in arguments.items()]
    if _SIZE_OBJECTION.search(correction):
        return []
    if rejected or _PROHIBITION.search(correction):
        return [f"never propose `{proposal.action}`"]
    return []


def _find_stable_log_phrase(report: Report, logs: Container[str]) -> str | None:
    """Return the part of the first quoted log line that will be the same next time."""
    quote = next((evidence.quote for evidence in report.evidence if evidence.where in logs), None)
    if quote is None:
        return None
    line = strip_log_prefix(quote)
    exceptions = list(_EXCEPTION_NAME.finditer(line))
    start = exceptions[-1].start() if exceptions else 0
    phrases: list[str] = _STABLE_TEXT.findall(line, start) or _STABLE_TEXT.findall(line)
    if not phrases:
        return None
    return max(phrases, key=len)[:_MAX_LOG_PHRASE_LENGTH].strip(" :,(")
