"""Finds the pipelines that a question is about, including those that have no runs."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from copilot.evidence.client import ToolClient
from copilot.evidence.scheduling import SchedulerState, fetch_schedulers
from copilot.triage.scope.inventory import Inventory
from copilot.triage.scope.named_jobs import select_by_name
from copilot.triage.scope.question import resolve_question
from copilot.triage.scope.subject import QuestionSubject
from tools.names import contains_slug
from tools.records import Run
from tools.records.scheduling import Schedule, UnstartedTask
from tools.scope import Scope

LONG_AGO = timedelta(days=7)
"""A DAG that has been off for longer than this is taken to be off on purpose."""
_MAX_NAMED_DAGS = 5
_NOT_STARTED = re.compile(
    r"\b(?:not|never|no|none|nothing|\w+n['\N{RIGHT SINGLE QUOTATION MARK}]?t)\b"
    r"(?: [\w.'-]+){0,5}? (?<!the )(?<!last )"
    r"(?:start|run\b|running|ran\b|schedul|trigger|kick|fir(?:e|ing)|mov(?:e|ing)|pick|progress)"
    r"|\bnothing(?: \w+){0,3}? happen(?:s|ing)\b|\bdoing nothing\b|(?:not|n\Wt) doing anything"
    r"|\b(?:queued?|missed|no runs?|stopped running)\b",
    re.IGNORECASE,
)
_WAITING = re.compile(
    r"\b(?:stuck|stalled|waiting|pending|sit(?:s|ting)|blocked|(?:un)?paused|scheduler|pool)\b",
    re.IGNORECASE,
)


def says_not_started(scope: Scope) -> bool:
    """Return whether the question says that something has not started."""
    return _NOT_STARTED.search(scope.prose) is not None


def asks_why_not_running(scope: Scope) -> bool:
    """Return whether the question says that something has not started, or is waiting."""
    if "failed" in scope.complaints:
        return False
    return says_not_started(scope) or _WAITING.search(scope.prose) is not None


def is_named(pipeline: str, scope: Scope) -> bool:
    """Return whether the question has the pipeline's whole name."""
    return contains_slug(scope.references.text, pipeline)


async def include_schedulers(
    inventory: Inventory, subject: QuestionSubject, tool_client: ToolClient
) -> Inventory:
    """Return the inventory with what the schedulers say, as far as the question needs it."""
    scope = inventory.scope
    is_asked = asks_why_not_running(scope)
    if subject.is_exact and not is_asked and all(run.state != "running" for run in subject.runs):
        return inventory
    is_about_failure = "failed" in scope.complaints and inventory.list_open_failures(subject.runs)
    schedulers = await fetch_schedulers(
        scope, inventory.history.runs, tool_client, explain_waits=not is_about_failure
    )
    return replace(inventory, schedulers=schedulers)


def add_pipelines(subject: QuestionSubject, scope: Scope, inventory: Inventory) -> QuestionSubject:
    """Return the subject with its pipelines, and without the DAGs that were retired long ago."""
    stand_ins = _build_stand_ins(inventory)
    widened = subject
    if stand_ins and not subject.is_exact:
        widened = resolve_question(scope, [*inventory.history.runs, *stand_ins], inventory.tables)
        names_idle_dag = any(is_named(run.job, scope) for run in stand_ins)
        if names_idle_dag or subject.unmatched_name or subject.missing:
            stand_in_ids = {run.id for run in stand_ins}
            real_runs = [run for run in widened.runs if run.id not in stand_in_ids]
            subject = replace(widened, runs=real_runs)
    subject = replace(subject, pipelines=_list_pipelines([*subject.runs, *widened.runs]))
    return subject if subject.is_exact else _drop_retired(subject, scope, inventory)


def find_pipelines_without_run(scope: Scope, inventory: Inventory) -> list[str]:
    """Return the pipelines that the question names, when it asks for a day that has no run."""
    if not scope.dates:
        return []
    runs = [*inventory.history.runs, *_build_stand_ins(inventory)]
    return _list_pipelines(select_by_name(scope, runs, inventory.tables).runs)


def _list_pipelines(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(run.pipeline for run in runs if run.pipeline))


def _build_stand_ins(inventory: Inventory) -> list[Run]:
    """Return a made-up run for each DAG and task that has none, so that its name can match."""
    known = {(run.pipeline, run.job) for run in inventory.history.runs}
    with_runs = {pipeline for pipeline, _ in known}
    names: dict[tuple[str, str], None] = {}
    for scheduler in inventory.schedulers:
        for fact in scheduler.facts:
            if isinstance(fact, UnstartedTask) and (fact.pipeline, fact.job) not in known:
                names[fact.pipeline, fact.job] = None
            elif fact.pipeline and fact.pipeline not in with_runs:
                names[fact.pipeline, fact.pipeline] = None
    return [
        Run(
            where="",
            id=f"{pipeline}/(no run)/{job}",
            system="airflow",
            job=job,
            pipeline=pipeline,
            state="blocked",
        )
        for pipeline, job in names
    ]


def _drop_retired(subject: QuestionSubject, scope: Scope, inventory: Inventory) -> QuestionSubject:
    """Leave out the DAGs that have long been off, unless they are named or there is no other."""
    now = inventory.now
    if now is None:
        return subject
    is_retired_everywhere: dict[str, bool] = {}
    for scheduler in inventory.schedulers:
        for pipeline, schedule in scheduler.schedules.items():
            is_retired_so_far = is_retired_everywhere.get(pipeline, True)
            is_retired_here = is_retired(schedule, scheduler, now)
            is_retired_everywhere[pipeline] = is_retired_so_far and is_retired_here
    unnamed = [name for name in subject.pipelines if not is_named(name, scope)]
    retired = [name for name in unnamed if is_retired_everywhere.get(name)]
    runs = [run for run in subject.runs if run.pipeline not in retired]
    pipelines = [name for name in subject.pipelines if name not in retired]
    if not retired or not (runs or pipelines):
        return subject
    names = ", ".join(retired[:_MAX_NAMED_DAGS])
    note = (
        f"{len(retired)} DAG(s) that are paused or removed, and show no recent run, "
        f"were left out: {names}. Name one to check it."
    )
    return replace(subject, runs=runs, pipelines=pipelines, left_out=note)


def is_retired(schedule: Schedule, scheduler: SchedulerState, now: datetime) -> bool:
    """Return whether a DAG is paused or removed, and nothing shows that this happened lately."""
    is_removed = schedule.is_stale and not schedule.has_import_errors
    if not schedule.is_paused and not is_removed:
        return False
    last_run = scheduler.find_last_run_time(schedule.pipeline)
    if last_run:
        later_times = schedule.list_due_times(last_run + timedelta(seconds=1), now)
        if later_times is None:
            return now - last_run > LONG_AGO
        return bool(later_times) and now - later_times[0] > LONG_AGO
    if schedule.next_due is None or now - schedule.next_due > LONG_AGO:
        return True
    # Without catchup, Airflow keeps moving a paused DAG's next run up to the latest one due.
    # So only a next run that is further behind than that says when the DAG stopped.
    return len(schedule.list_due_times(schedule.next_due, now) or []) <= 1
