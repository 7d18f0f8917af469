"""Looks for the reasons why the pipelines and runs of a question are not running."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from copilot.evidence.citations import cite
from copilot.evidence.client import ToolClient
from copilot.evidence.scheduling import SchedulerState
from copilot.triage.detectors.failed_run import explain_failure
from copilot.triage.finding import Finding
from copilot.triage.scope.inventory import Inventory
from copilot.triage.scope.name_matching import count_matching_terms
from copilot.triage.scope.pipelines import asks_why_not_running, is_named
from copilot.triage.scope.situation import build_situation
from copilot.triage.waiting.wait import Wait, WaitScope
from tools.names import contains_slug
from tools.records import LogLine, Run
from tools.servers.limits import MAX_ITEMS

WaitFinder = Callable[[SchedulerState, WaitScope], Iterator[Wait]]

_COMPLAINTS_ABOUT_TIME = ("late", "slow", "stale", "missing")
# Each provider's sensors say what they look for in their own words.
_SENSOR_CHECK = re.compile(
    r"\b(?:Poking\b|Sensor checks|Checking (?:for|if|whether)|Waiting for).{3,}", re.IGNORECASE
)
_MAX_QUOTED_CHECK = 150
# Files can have no time at all. A pause or a full pool still shows, and nothing is overdue.
_NO_TIME = datetime.fromtimestamp(0, UTC)


def build_wait_scope(
    pipelines: Sequence[str], runs: Sequence[Run], inventory: Inventory, *, is_exact: bool = False
) -> WaitScope:
    """Return where to look for a wait."""
    scope = inventory.scope
    named = [pipeline for pipeline in pipelines if is_named(pipeline, scope)]
    if not named:
        # "Will ads run tonight?" singles out `ads_ingest`, though other DAGs use its tables.
        named = [pipeline for pipeline in pipelines if count_matching_terms(scope.terms, pipeline)]
    is_alone = len(pipelines) == 1 and all(run.pipeline for run in runs)
    complains_of_time = any(complaint in _COMPLAINTS_ABOUT_TIME for complaint in scope.complaints)
    return WaitScope(
        pipelines=pipelines,
        singled_out=frozenset(pipelines if is_alone else named),
        runs=runs,
        dag_runs=frozenset(filter(None, (run.parent_run for run in runs))) if is_exact else None,
        days=scope.dates,
        history=inventory.history,
        now=inventory.now or _NO_TIME,
        is_asked=complains_of_time or asks_why_not_running(scope),
    )


def list_waits(finders: Iterable[WaitFinder], scope: WaitScope, inventory: Inventory) -> list[Wait]:
    """Return what the finders find, in their order."""
    return [
        wait
        for find in finders
        for scheduler in inventory.schedulers
        for wait in find(scheduler, scope)
    ]


async def explain_wait(wait: Wait, inventory: Inventory, tool_client: ToolClient) -> Finding:
    """Return the finding for a wait, with what it waits for if a log or a failure says."""
    if wait.run and wait.run.is_sensor and wait.run.dequeued:
        wait = await _add_sensor_target(wait, wait.run, inventory, tool_client)
    if wait.blocker and wait.blocker.broke:
        wait = await _add_failure(wait, wait.blocker, inventory, tool_client)
    situation = wait.situation
    if situation:
        situation = situation.model_copy(update={"scope": inventory.scope})
    elif wait.run:
        situation = await build_situation(wait.run, inventory, tool_client)
    no_rerun_reason = f"{wait.run.id} has not ended." if wait.run else None
    return Finding(wait.to_diagnosis(), situation, no_rerun_reason)


async def _add_sensor_target(
    wait: Wait, sensor: Run, inventory: Inventory, tool_client: ToolClient
) -> Wait:
    """Add the sensor's last check from its log, and say if it waits for a paused DAG."""
    logs = inventory.logs.get(sensor.id)
    if not logs:
        return wait
    lines = await tool_client.fetch(LogLine, "read_log", log=logs[0].id, limit=MAX_ITEMS)
    checks = [(line, match) for line in lines if (match := _SENSOR_CHECK.search(line.line))]
    if not checks:
        return wait
    line, match = checks[-1]
    target = match[0][:_MAX_QUOTED_CHECK].rstrip(" .")
    evidence = [*wait.evidence, cite(line, "What it waits for", match.start())]
    advice = list(wait.advice)
    for scheduler in inventory.schedulers:
        for schedule in scheduler.schedules.values():
            if schedule.is_paused and contains_slug(match[0], schedule.pipeline):
                evidence.append(cite(schedule, "The DAG that it waits for is paused"))
                advice.insert(0, f"{schedule.name} is paused; ask about it by name.")
    summary = f"{wait.summary.removesuffix('.')}: {target}."
    return replace(wait, summary=summary, evidence=evidence, advice=advice)


async def _add_failure(
    wait: Wait, failed: Run, inventory: Inventory, tool_client: ToolClient
) -> Wait:
    """Add why the run that it waits for has failed."""
    engine_run = inventory.history.find_engine_run(failed)
    failure = (await explain_failure(engine_run, inventory, tool_client)).diagnosis
    advice = [f"{failure.summary} To fix that, ask about {failed.id}.", *wait.advice]
    return replace(wait, evidence=[*wait.evidence, *failure.evidence[:1]], advice=advice)
