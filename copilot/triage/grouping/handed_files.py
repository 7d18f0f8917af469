"""Ties a script that lacks a file to the failed script that should have delivered it.

Scripts declare no order. But a script that fetches or makes a file names it in its good runs' logs.
"""

import asyncio
import re
from collections.abc import Iterable
from dataclasses import dataclass

from copilot.evidence.client import ToolClient
from copilot.evidence.run_identity import get_end_time, get_start_time
from copilot.triage.logs.ranking import find_best_match
from copilot.triage.scope.inventory import Inventory, analyze_log
from policies.patterns import compile_lazily
from tools.actions.base import MISSING_INPUT_CAUSES
from tools.records import LogLine, Run

# The name of a data file, without its folder and its extensions.
_FILE_STEM = compile_lazily(
    r"(?i)(?<![\w-])([\w-]{1,120})\.(?:[ct]sv|txt|dat|jsonl?|ndjson|xml|parquet|avro|orc|xlsx?|zip"
    r"|tar|gz|dump)\b"
)
_DATE = re.compile(r"20\d\d[-_]?\d\d[-_]?\d\d(?:[-_t]?\d{4,6})?")


@dataclass(frozen=True)
class HandedFiles:
    """The files of one failed script, by their names without dates."""

    run: Run
    lacked: frozenset[str] = frozenset()
    """Those that its error says are missing."""
    handled: frozenset[str] = frozenset()
    """Those that its log or its last good run's log names."""

    def waits_for(self, other: "HandedFiles") -> bool:
        """Return whether this run lacks a file that the other, which failed before it, handles."""
        if self.run.job == other.run.job or self.lacked.isdisjoint(other.handled):
            return False
        if get_start_time(self.run) <= get_start_time(other.run):
            return False
        if self.run.partition and other.run.partition:
            return self.run.partition == other.run.partition
        return (get_start_time(self.run) - get_end_time(other.run)).days < 1


async def read_handed_files(run: Run, inventory: Inventory, tool_client: ToolClient) -> HandedFiles:
    """Return the files of a failed run. A run that a scheduler knows has none."""
    if not run.traits.is_inferred or run.pipeline:
        return HandedFiles(run)
    own_logs = inventory.logs.get(run.id, [])
    good_run = inventory.history.find_last_good_run(run)
    good_logs = inventory.logs.get(good_run.id, []) if good_run else []
    analyses = await asyncio.gather(
        *(analyze_log(tool_client, log) for log in [*own_logs, *good_logs])
    )
    match = find_best_match(analyses[: len(own_logs)])
    errors = []
    if match and match.signature.cause in MISSING_INPUT_CAUSES:
        errors = [match.line, *match.continuation_lines]
    return HandedFiles(
        run,
        lacked=_find_file_names(errors),
        handled=_find_file_names(line for analysis in analyses for line in analysis.lines),
    )


def _find_file_names(lines: Iterable[LogLine]) -> frozenset[str]:
    stems = {stem.lower() for line in lines for stem in _FILE_STEM.findall(line.line)}
    # Any job can have a file that is named only after its day.
    return frozenset(_DATE.sub("#", stem) for stem in stems) - {"#"}
