"""Finds the temporary errors that a good run got past, when the question mentions them."""

from dataclasses import dataclass

from copilot.evidence.run_history import list_latest_runs
from copilot.triage.data.request import list_known_names
from copilot.triage.detectors.context import HealthContext
from copilot.triage.scope.inventory import analyze_log
from tools.records import LogLine, Run
from tools.table_claims import is_about_logged_error

_MAX_RUNS = 5


@dataclass(frozen=True)
class SurvivedError:
    """A temporary error in the log of a run that then succeeded."""

    run: Run
    lines: list[LogLine]

    @property
    def clause(self) -> str:
        """What happened, as a part of a summary."""
        count = sum(max(line.repeats, 1) for line in self.lines)
        return f"{self.run.job} logged {count} temporary error(s), and then succeeded"


async def find_survived_error(health: HealthContext, claim: str | None) -> SurvivedError | None:
    """Return the error that the claim reports, if the claim says nothing else."""
    if claim is None:
        return None
    names = list_known_names(health)
    latest_writers = [state.writers[0] for state in health.table_states if state.writers]
    runs = {run.id: run for run in [*list_latest_runs(health.runs), *latest_writers]}
    good_runs = [run for run in runs.values() if run.state == "succeeded"]
    for run in good_runs[:_MAX_RUNS]:
        for log in health.inventory.logs.get(run.id, [])[:1]:
            analysis = await analyze_log(health.tool_client, log)
            lines = [
                match.line
                for match in analysis.matches
                if match.signature.cause == "transient_service"
                and is_about_logged_error(claim, names, match.line.line)
            ]
            if lines:
                return SurvivedError(run, lines)
    return None
