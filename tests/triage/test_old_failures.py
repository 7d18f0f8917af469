"""A failure that was never rerun must not hide or distort what its job is doing now."""

import pytest
import time_machine

from tests.support.airflow_replies import DAY, NOW, TODAY, Replies, minutes
from tests.support.fakes.airflow_scheduler import FakeScheduler


def build_with_old_failure():
    """Return a DAG whose oldest run failed, and whose five runs since then succeeded."""
    airflow = Replies(2)
    airflow.add_dag("probes", TODAY - DAY, next_due=TODAY + DAY)
    airflow.add_run("probes", TODAY - 6 * DAY, "failed")
    airflow.add_task("probes", TODAY - 6 * DAY, "load", "failed")
    return airflow


def test_a_hung_task_is_found_behind_an_old_failure(cli):
    airflow = build_with_old_failure()
    airflow.start("probes", "running")
    with time_machine.travel(NOW), FakeScheduler(airflow) as server:
        live = ("--airflow", server.url, "--json")
        status = cli("status", *live).json
        report = cli("diagnose", "anything wrong with probes?", *live).json
        about_failure = cli("diagnose", "why did probes fail?", *live).json
    assert [problem["cause"] for problem in status["problems"]] == [None, "hung"]
    assert report["cause"] == "hung"
    assert about_failure["failed_runs"] == [f"probes/{airflow.run_id(TODAY - 6 * DAY)}/load"]


def test_a_run_that_is_on_time_does_not_hide_an_old_failure(cli, tmp_path):
    airflow = build_with_old_failure()
    airflow.start("probes", "running", NOW - minutes(2))
    folder = airflow.write(tmp_path / "x")
    assert cli("diagnose", "is probes ok?", "--from", folder, "--json").json["failed_runs"]


def test_an_older_day_that_was_retried_is_not_the_latest_run(cli, tmp_path):
    airflow = Replies(3)
    airflow.add_dag("probes", TODAY - 2 * DAY, next_due=TODAY + DAY)
    airflow.add_run("probes", TODAY, "failed")
    airflow.add_task("probes", TODAY, "load", "failed")
    airflow.add_run("probes", TODAY - DAY, "success")
    airflow.add_task("probes", TODAY - DAY, "load", "success", wait=DAY + minutes(60), try_number=2)
    report = cli(
        "diagnose", "is probes ok?", "--from", airflow.write(tmp_path / "x"), "--json"
    ).json
    assert report["run"] == f"probes/{airflow.run_id(TODAY)}/load"
    assert "succeeded" not in report["summary"]


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("is anything stuck", "hung"),
        ("tide pull has been going forever", "hung"),
        ("kicked off charts and nothing is happening", "no_capacity"),
        ("what failed?", None),
    ],
)
def test_a_question_about_stuck_work_is_not_answered_with_a_failure(cli, question, cause):
    airflow = Replies(3)
    airflow.add_pool("single", 1, 1)
    for dag in ("tide_pull", "tide_report", "charts"):
        airflow.add_dag(dag, TODAY - DAY, next_due=TODAY + DAY)
    airflow.start("tide_pull", "running", pool="single")
    for dag in ("tide_report", "charts"):
        airflow.add_run(dag, TODAY, "failed")
        airflow.add_task(dag, TODAY, "load", "failed")
    airflow.start("charts", "scheduled", NOW - minutes(3), pool="single")
    with time_machine.travel(NOW), FakeScheduler(airflow) as server:
        report = cli("diagnose", question, "--airflow", server.url, "--json").json
    assert report["cause"] == cause, report["summary"]
