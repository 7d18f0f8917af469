"""Keeps a good run from answering a question about data, when no table could be checked."""

from copilot.triage.detectors.base import Detector
from copilot.triage.detectors.context import DetectionContext
from copilot.triage.finding import CheckResult


class DataQuestionDetector(Detector):
    """Says that no data was checked."""

    name = "data_question"
    rank = 96

    def applies_to(self, context: DetectionContext) -> bool:
        """Return whether the question is about data, and no run has failed."""
        return context.mentions_data and not context.failures

    async def detect(self, context: DetectionContext) -> CheckResult | None:
        """Report the check as not made, if no table of the question could be counted."""
        health = await context.load_health()
        if any(state.is_counted or state.rows_by_day for state in health.table_states):
            return None
        if health.table_states:
            reason = "no source has the rows of its tables"
            advice = "Look at the tables' newest rows, or name the warehouse in settings."
        else:
            reason = f"nothing says which tables {health.job_names or 'its jobs'} read or write"
            advice = "Ask about a table by name, or list each task's tables in task_tables."
        return self.unproven(health.job_names, f"No data was checked: {reason}.", advice)
