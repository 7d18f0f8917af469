"""A task's present try: it hangs after an earlier try's error, or no worker ever starts it."""

import pytest
import time_machine

from tests.support.airflow_replies import DAY, NOW, TODAY, Replies, minutes, stamp
from tests.support.fakes.airflow_scheduler import FakeScheduler

TASK = "<TaskInstance: orders.load scheduled__2026-03-16T02:00:00+00:00 [queued]>"


def write_line(time, level, text):
    return f"[{time:%Y-%m-%dT%H:%M:%S}.000+0000] {{taskinstance.py:1}} {level} - {text}\n"


@pytest.fixture
def airflow():
    replies = Replies(2)
    replies.add_dag("orders", TODAY - DAY, next_due=TODAY + DAY)
    return replies


@pytest.mark.parametrize("names", [[1], [1, 2], [2, 2]])
def test_a_hung_task_does_not_cite_an_earlier_tries_error(cli, tmp_path, airflow, names):
    airflow.start("orders", "running", wait=minutes(2), try_number=2, max_tries=1)
    folder = airflow.write(tmp_path / "x")
    logs = folder / f"dag_id=orders/run_id={airflow.run_id(TODAY)}/task_id=load"
    logs.mkdir(parents=True)
    lines = [
        write_line(TODAY + minutes(1), "ERROR", "ConnectionResetError: reset by peer"),
        write_line(TODAY + minutes(3), "INFO", "Copying page 4"),
    ]
    for attempt, line in zip(names, lines, strict=False):
        with (logs / f"attempt={attempt}.log").open("a") as log:
            log.write(line)
    report = cli("diagnose", "is orders stuck?", "--from", folder, "--json").json
    assert report["cause"] == "hung"
    assert "reset by peer" not in str(report["evidence"])
    assert ("Copying page 4" in str(report["evidence"])) == (len(names) == 2)


@pytest.mark.parametrize(
    ("waited", "fields", "cause"),
    [
        (30, {"start_date": None}, "no_capacity"),
        # Airflow's scheduler sets the start when it fails the task.
        (30, {"start_date": stamp(TODAY + minutes(30))}, "no_capacity"),
        # A deferred task is queued again after its start.
        (30, {"hostname": "worker-1", "start_date": stamp(TODAY - minutes(9))}, None),
        (0.2, {"start_date": None}, "other"),
        (30, {"hostname": "worker-1"}, None),
        (30, {"start_date": None, "queued_when": None}, None),
    ],
)
def test_a_task_that_died_in_the_queue_is_told_by_its_record(cli, airflow, waited, fields, cause):
    airflow.add_run("orders", TODAY, "failed")
    fields = {"hostname": "", "end_date": stamp(TODAY + minutes(waited))} | fields
    airflow.add_task("orders", TODAY, "load", "failed", **fields)
    with time_machine.travel(NOW), FakeScheduler(airflow) as server:
        report = cli("diagnose", "orders failed", "--airflow", server.url, "--json").json
    assert report["cause"] == cause
    assert ("queue" in report["summary"]) == bool(cause)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (
            f"Task requeue attempts exceeded max; marking failed. task_instance={TASK}",
            "no_capacity",
        ),
        (
            f"Executor CeleryExecutor(parallelism=32) reported that the task instance {TASK} "
            "finished with state failed, but the task instance's state attribute is queued.",
            "other",
        ),
        (
            f"Executor reports task instance {TASK} finished (failed) although the task says it's "
            "queued. (Info: None) Was the task killed externally?",
            "other",
        ),
        (
            f"Executor reports task instance {TASK} finished (failed) although the task says it's "
            "running. (Info: None) Was the task killed externally?",
            None,
        ),
    ],
)
def test_the_schedulers_message_says_that_a_task_died_in_the_queue(cli, tmp_path, message, cause):
    (tmp_path / "load.log").write_text(write_line(TODAY, "ERROR", message))
    report = cli("diagnose", "--from", tmp_path / "load.log", "--json").json
    assert report["cause"] == cause
