"""Answers the question's own point, when the fault that was found is not what it asked about."""

from copilot.domain.summary import MAX_SUMMARY_CHARS
from copilot.triage.detectors.context import DetectionContext, HealthContext
from copilot.triage.finding import Finding
from copilot.triage.scope.name_matching import count_matching_terms
from tools.names import shorten_table_name

_ABOUT_ROW_COUNTS = frozenset({"missing", "too_few_rows"})


async def add_direct_answer(finding: Finding, context: DetectionContext) -> Finding:
    """Return a finding about data with what the question's own runs or table show."""
    if finding.diagnosis.status != "diagnosed" or finding.failed_run or context.failures:
        return finding
    health = await context.load_health()
    answer = _deny_failure(context) or _describe_asked_rows(finding, health)
    # The fault matters more than this, so its summary is never cut to make room.
    if answer and len(f"{finding.diagnosis.summary}; {answer}.") > MAX_SUMMARY_CHARS:
        return finding.with_advice(last=[f"As to the question: {answer}."])
    return finding.with_remark(answer)


def _deny_failure(context: DetectionContext) -> str | None:
    if context.inventory.scope.complaints != ("failed",) or context.subject.is_guess:
        return None
    if not context.runs or any(run.state != "succeeded" for run in context.runs):
        return None
    return "no run that you asked about has failed"


def _describe_asked_rows(finding: Finding, health: HealthContext) -> str | None:
    """Return the row count of a table that the question's words fit, and that the fault spares."""
    scope = health.inventory.scope
    diagnosis = finding.diagnosis
    if not _ABOUT_ROW_COUNTS.intersection(scope.complaints) or diagnosis.origin is None:
        return None
    affected = [diagnosis.origin.asset, *diagnosis.impact]
    if count_matching_terms(scope.terms, *affected):
        return None
    for table, volume in health.volumes.items():
        name = shorten_table_name(table)
        is_usual = not volume.change and not volume.is_outlier
        if is_usual and count_matching_terms(scope.terms, table.rpartition(".")[2]):
            rows = f"{volume.rows:,} rows for {volume.partition.day}"
            return f"{name} is not affected, and has {rows} (usually {volume.usual_rows:,})"
    return None
