"""Decides whether a run whose log has stopped may be run again on an operator's word.

No scheduler reports the end of such a run, so a process that was killed looks like one that hangs.
"""

from datetime import timedelta

from copilot.triage.scope.inventory import Inventory
from tools.records import Run

_MIN_SILENCE = timedelta(minutes=1)


def may_have_died(run: Run) -> bool:
    """Return whether the run counts as running only because its log has no ending."""
    return run.state == "running" and run.traits.is_inferred and not run.pipeline


def find_running_blocker(run: Run, inventory: Inventory) -> str | None:
    """Return why a run that has not ended must not be run again, even if an operator asks."""
    write_times = [log.ended for log in inventory.logs.get(run.id, []) if log.ended]
    if not may_have_died(run) or not write_times or inventory.now is None:
        return f"{run.id} is still running."
    if inventory.now - max(write_times) < _MIN_SILENCE:
        return f"{run.id} was written in the last minute, so {run.job} may still be running."
    return inventory.history.find_no_rerun_reason(run)


def describe_unseen_process(run: Run) -> str:
    """Return the caution for a rerun of a run that may have died."""
    return (
        f"The log of {run.job} has no ending, and its process cannot be seen from here. Make sure "
        "that it is gone, or two copies will run at once. It may have written part of its data."
    )
