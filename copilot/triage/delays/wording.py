"""Puts a delay and its figures into words."""

from collections.abc import Sequence
from datetime import timedelta

from copilot.evidence.run_schedule import Phase, TimeShare
from copilot.triage.delays.search import Delay, DelaySearch
from tools.analysis.baseline import (
    Baseline,
    build_baseline,
    collect_samples,
    drop_slow_streak,
    get_schedule_time,
    measure_elapsed,
    measure_wait,
)
from tools.records import Run, format_span

_PHASES: tuple[Phase, ...] = ("started late", "waited", "retried", "ran longer")
_MIN_LISTED_SHARE = 0.05
_SYSTEM_NOUNS = {
    "dataproc_batch": "Dataproc batch",
    "dataproc_job": "Dataproc job",
    "dataflow": "Dataflow job",
    "bigquery": "BigQuery job",
    "dbt": "dbt model",
}


def name_job(run: Run) -> str:
    """Return the job's name, with its pipeline's if it has one."""
    if run.pipeline and run.pipeline != run.job:
        return f"{run.job} in {run.pipeline}"
    return run.job


def describe_delay(delay: Delay, search: DelaySearch) -> str:
    """Return what the run did, with the figures. The words follow the job's name."""
    run = delay.run
    time = format_span(delay.time)
    usual = _describe_usual(delay.baseline)
    if delay.phase == "started late":
        return f"started {format_span(delay.excess)} later than usual"
    if delay.phase == "retried" and _is_counted_from_due_time(run, search):
        return f"began its last try {time} after it was due"
    if delay.phase == "retried":
        return f"lost {time} to failed tries before its last one"
    if delay.phase == "waited" and run.is_sensor:
        verb = "has waited" if run.state == "running" else "waited"
        return f"{verb} {time} for its condition, {usual}"
    if delay.phase == "waited" and measure_wait(run) < delay.time / 2:
        return f"waited {time} after the task before it had ended, {usual}"
    if delay.phase == "waited":
        return f"waited {time} {_describe_queue(run)}, {usual}"
    return describe_elapsed(run, search)


def _is_counted_from_due_time(run: Run, search: DelaySearch) -> bool:
    """Return whether the first try is not on record, and may itself have started late."""
    is_first_task = search.schedule.get_group(run).find_predecessor(run) is None
    return is_first_task and run.traits.overwrites_attempts


def describe_elapsed(run: Run, search: DelaySearch) -> str:
    """Return how long the run took as its service shows it, and what is usual if that is known."""
    elapsed = measure_elapsed(run, search.inventory.now) or timedelta(0)
    verb = "has been running for" if run.state == "running" else "took"
    if run.state == "running" and run.traits.is_inferred:
        # A process that was killed leaves the same log as one that hangs.
        verb = "has logged no end after"
    text = f"{verb} {format_span(elapsed)}"
    timing = search.measure(run)
    if timing is None:
        return text
    samples = collect_samples(timing.earlier_runs, measure_elapsed)
    samples_before = drop_slow_streak(samples, elapsed, timing.sensitivity.max_streak)
    baseline = build_baseline(samples_before, get_schedule_time(run))
    return f"{text}, {_describe_usual(baseline)}" if baseline else text


def _describe_usual(baseline: Baseline) -> str:
    text = f"usually {format_span(baseline.usual)}"
    return f"{text} on this {baseline.rhythm}" if baseline.rhythm else text


def _describe_queue(run: Run) -> str:
    if run.traits.runs_queries:
        return "in the queue for slots"
    if not run.traits.is_orchestrator:
        return "in the queue for machines"
    if run.pool and run.ready and run.queued and run.queued - run.ready > measure_wait(run) / 2:
        return f"for a slot in pool {run.pool}"
    return "in the queue before it started"


def name_engine_run(run: Run) -> str:
    """Return a job that a task started, with its kind."""
    name = run.job if run.traits.runs_models else run.native_id
    return f"{_SYSTEM_NOUNS.get(run.system, 'job')} {name}"


def explain_no_rerun(run: Run) -> str:
    """Return why a delayed run must not be run again."""
    state = "is still running" if run.state == "running" else "has succeeded"
    return f"{run.job} {state}, as {run.id}."


def describe_split(shares: Sequence[TimeShare]) -> str | None:
    """Return how the extra time on a critical path divides into phases, if there is any."""
    excesses: dict[Phase, timedelta] = dict.fromkeys(_PHASES, timedelta(0))
    for share in shares:
        # A task in progress has not used its usual time yet, which is no saving.
        if share.run.state != "running" or share.excess > timedelta(0):
            excesses[share.phase] += share.excess
    total = sum((excess for excess in excesses.values() if excess > timedelta(0)), timedelta(0))
    if not total:
        return None
    parts = []
    for phase, excess in excesses.items():
        if excess >= _MIN_LISTED_SHARE * total:
            parts.append(f"{phase} {format_span(excess)}")
    return f"Where the extra {format_span(total)} went: {', '.join(parts)}"
