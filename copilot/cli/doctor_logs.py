"""Shows which jobs are recognised in a folder of logs, and which are not."""

import asyncio
from collections.abc import Iterator

from copilot.service.logged_jobs import list_logged_jobs
from copilot.workspace.workspace import Workspace
from tools.sources.diagnostics import DoctorResult


def check_logged_jobs(workspace: Workspace) -> Iterator[DoctorResult]:
    """Yield the jobs that have runs, and a warning for those whose logs show no outcome."""
    known_jobs, unknown_jobs = asyncio.run(list_logged_jobs(workspace))
    if known_jobs:
        yield DoctorResult("Jobs", passed=True, text=f"runs of {', '.join(known_jobs)}")
    if unknown_jobs:
        text = (
            f"The logs of {', '.join(unknown_jobs)} do not show how a run ended, so these jobs "
            'are not checked. End each good run with a line such as "finished successfully".'
        )
        yield DoctorResult("Jobs", passed=None, text=text)
