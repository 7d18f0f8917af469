"""Words the results of triage's checks as the answer to a question, with the verdict first."""

from collections.abc import Sequence

from copilot.domain.report import Answer, Check, Diagnosis
from copilot.triage.asked_checks import AskedChecks, list_asked_detectors
from tools.scope import Scope

_MAX_CITATIONS = 5
_MAX_ADVICE = 2
_MARKS = {"failed": "✗", "passed": "✓", "skipped": "-"}
_NO_EVIDENCE = "That could not be checked: no source here holds the evidence for it."


def answer_from_checks(question: str, found: AskedChecks) -> Answer:
    """Return the problem that was found, or else what passed and what could not be checked."""
    if not found.checks:
        return Answer(question=question, text=_NO_EVIDENCE, is_refusal=True)
    problem = found.problem
    details = list(map(_describe_check, found.checks))
    if problem is None:
        lines = [_state_verdict(found.checks), "", *details]
    elif problem.error:
        # The failure explains the result, but is not what was asked.
        lines = [_state_verdict(found.checks), "", *details, "", f"The cause: {problem.summary}"]
    else:
        others = [check for check in found.checks if check.detail != problem.summary]
        lines = [problem.summary, "", *map(_describe_check, others), *problem.advice[:_MAX_ADVICE]]
    evidence = problem.evidence[:_MAX_CITATIONS] if problem else []
    return Answer(question=question, text="\n".join(lines), evidence=evidence)


def answer_from_diagnosis(question: str, diagnosis: Diagnosis) -> Answer:
    """Return a new diagnosis as the answer to a follow-up question."""
    lines = [diagnosis.summary, *diagnosis.advice[:_MAX_ADVICE]]
    evidence = diagnosis.evidence[:_MAX_CITATIONS]
    return Answer(question=question, text="\n".join(lines), evidence=evidence)


def answer_data_question(question: str, scope: Scope, diagnosis: Diagnosis) -> list[Answer]:
    """Return the answer to a first question about data, if the finding is about a failed run."""
    if diagnosis.kind != "failure" or not scope.is_about_contents or "failed" in scope.complaints:
        return []
    asked = list_asked_detectors(scope)
    checks = [check for check in diagnosis.checked if check.name in asked]
    if all(check.result == "skipped" for check in checks):
        # The failure is then the best answer that there is.
        return []
    return [answer_from_checks(question, AskedChecks(checks))]


def _state_verdict(checks: Sequence[Check]) -> str:
    results = {check.result for check in checks}
    if "failed" in results:
        return "The checks found a problem."
    if results == {"passed"}:
        return "These checks found no problem."
    if "passed" in results:
        return "That could be checked only in part."
    return "That could not be checked."


def _describe_check(check: Check) -> str:
    subject = f" ({check.subject})" if check.subject else ""
    return f"{_MARKS[check.result]} {check.name}: {check.detail}{subject}"
