"""Unpausing a DAG, triggering a missed run and failing a hung task, on the fake Airflow 2."""

import pytest
import time_machine

from tests.support.airflow_replies import DAY, NOW, TODAY, Replies, minutes, stamp
from tests.support.fakes.airflow_scheduler import FakeScheduler


@pytest.fixture
def server():
    with time_machine.travel(NOW), FakeScheduler(Replies(2)) as fake:
        yield fake


@pytest.fixture
def diagnose(cli, server):
    return lambda: cli("diagnose", "is orders ok?", "--airflow", server.url, "--json").json


def list_changes(server):
    return [call for call in server.requests if call.method != "GET" and "~" not in call.path]


@pytest.mark.parametrize(
    ("days", "fields", "words", "risk"),
    [
        (3, {}, "3 catch-up run(s) will start, at most 16", "medium"),
        (40, {}, "40 catch-up run(s)", "high"),
        (3, {"catchup": False}, "1 catch-up run will start", "medium"),
        (0, {}, "0 catch-up runs", "medium"),
        (3, {"cron": "After each workday"}, "could not be counted", "high"),
    ],
)
def test_the_review_counts_the_catch_up_runs(server, diagnose, days, fields, words, risk):
    server.replies.add_dag("orders", TODAY - days * DAY, is_paused=True, **fields)
    [proposal] = diagnose()["proposals"]
    assert (proposal["action"], proposal["risk"]) == ("airflow.unpause_dag", risk)
    assert words in " ".join(proposal["changes"])
    assert not list_changes(server)


def test_resume_sees_that_a_stopped_scheduler_is_back(cli, server, diagnose):
    airflow = server.replies
    airflow.add_dag("orders")
    airflow.set_health("scheduler", "unhealthy", NOW - DAY / 24)
    report = diagnose()
    assert report["cause"] == "scheduler_down"
    resume = ["resume", report["incident"], "--json"]
    assert cli(*resume).json["recovery"]["state"] == "unfinished"
    airflow.set_health("scheduler", "healthy", NOW)
    assert cli(*resume).json["recovery"]["state"] == "recovered"


@pytest.mark.parametrize("question", ["why is orders not starting?", ""])
def test_a_hold_up_is_over_when_the_released_run_has_succeeded(cli, server, question):
    airflow = server.replies
    due = NOW - minutes(30)
    airflow.add_dag("orders", due - DAY, next_due=due + DAY, cron="30 5 * * *")
    airflow.add_pool("warehouse", 0, 0)
    airflow.start("orders", "scheduled", due, pool="warehouse")
    report = cli("diagnose", question, "--airflow", server.url, "--json").json
    assert report["cause"] == "no_capacity"

    def resume():
        return cli("resume", report["incident"], "--json").json["recovery"]

    airflow.pools[-1] |= {"slots": 2, "open_slots": 1}
    airflow.tasks[-1] |= {"state": "running", "start_date": stamp(NOW), "queued_when": stamp(NOW)}
    assert resume()["state"] != "recovered"
    airflow.tasks[-1] |= {"state": "success", "end_date": stamp(NOW)}
    assert resume()["state"] == "waiting"
    airflow.runs[-1] |= {"state": "success", "end_date": stamp(NOW)}
    assert resume()["state"] == "recovered"


def test_an_unpaused_dag_has_to_run_for_an_update_that_has_just_come(
    cli, server, diagnose, approve
):
    airflow = server.replies
    asset = "gs://lake/samples"
    fields = {"dataset_expression": {"all": [asset]}, "is_paused": True}
    airflow.add_dag("orders", TODAY, next_due=None, cron="Dataset", **fields)
    server.queued_events = [{"uri": asset, "dag_id": "orders", "created_at": stamp(NOW)}]
    report = approve(diagnose()).json
    assert (report["proposals"][0]["state"], report["recovery"]["state"]) == ("verified", "waiting")
    server.queued_events = []
    airflow.add_run("orders", NOW, "success")
    airflow.add_task("orders", NOW, "load", "success")
    assert cli("resume", report["incident"], "--json").json["recovery"]["state"] == "recovered"


def test_an_unpaused_dag_recovers_once_it_has_run(server, diagnose, approve):
    airflow = server.replies
    airflow.add_dag("orders", TODAY - DAY, is_paused=True)

    def catch_up():
        airflow.add_run("orders", TODAY, "success")
        airflow.add_task("orders", TODAY, "load", "success")
        airflow.dags["orders"]["next_dagrun_create_after"] = stamp(TODAY + DAY)

    server.on_unpause = catch_up
    report = approve(diagnose()).json
    assert (report["proposals"][0]["state"], report["recovery"]["state"]) == (
        "verified",
        "recovered",
    )


@pytest.mark.parametrize(
    "change", [{"is_paused": False}, {"next_dagrun_create_after": stamp(TODAY - 30 * DAY)}]
)
def test_a_dag_that_changed_since_the_review_is_left_alone(server, diagnose, approve, change):
    server.replies.add_dag("orders", TODAY - DAY, is_paused=True)
    report = diagnose()
    server.replies.dags["orders"] |= change
    assert approve(report).code != 0
    assert not list_changes(server)


@pytest.mark.parametrize(("outcome", "state"), [("success", "verified"), ("failed", "failed")])
def test_a_missed_run_gets_its_own_data_interval(server, diagnose, approve, outcome, state):
    server.replies.add_dag("orders", TODAY - DAY, next_due=TODAY + DAY, catchup=False)
    server.triggered_state = outcome
    assert approve(diagnose()).json["proposals"][0]["state"] == state
    [call] = list_changes(server)
    assert call.body["logical_date"] == call.body["data_interval_start"] == stamp(TODAY - DAY)
    assert call.body["data_interval_end"] == stamp(TODAY)


def test_a_run_that_the_scheduler_still_owes_is_not_triggered(server, diagnose):
    server.replies.add_dag("orders", TODAY - DAY)
    report = diagnose()
    assert (report["cause"], report["proposals"]) == ("scheduler_down", [])


@pytest.mark.parametrize("has_ended", [False, True])
def test_a_hung_task_is_failed_unless_it_has_ended(server, diagnose, approve, has_ended):
    server.replies.add_dag("orders", TODAY - DAY, next_due=TODAY + DAY)
    server.replies.start("orders", "running")
    report = diagnose()
    assert (report["cause"], report["proposals"][0]["action"]) == ("hung", "airflow.fail_task")
    task = server.replies.tasks[-1]
    if has_ended:
        task["state"] = "success"
    result = approve(report)
    assert task["state"] == ("success" if has_ended else "failed")
    assert has_ended or result.json["proposals"][0]["state"] == "verified"


@pytest.mark.parametrize("is_ever_blocked", [True, False])
def test_a_stop_waits_for_the_scheduler_to_block_the_next_tasks(
    cli, server, diagnose, is_ever_blocked
):
    airflow = server.replies
    airflow.add_dag("orders", TODAY - DAY, next_due=TODAY + DAY)
    airflow.start("orders", "running")
    airflow.add_task("orders", TODAY, "publish", None)
    server.downstream = {"orders": {"load": ["publish"]}}
    report = diagnose()
    incident = report["incident"]
    digest = report["proposals"][0]["digest"]

    stopping = cli("approve", incident, "--digest", digest, "--timeout", "0", "--json").json
    assert [proposal["state"] for proposal in stopping["proposals"]] == ["running"]

    if is_ever_blocked:
        airflow.tasks[-1]["state"] = "upstream_failed"
    with time_machine.travel(NOW if is_ever_blocked else NOW + minutes(2)):
        stopped = cli("resume", incident, "--json").json
    assert stopped["proposals"][0]["state"] == "verified"


@pytest.mark.parametrize(
    ("depends_on_past", "previous", "is_held"),
    [(True, "failed", True), (True, "success", False), (False, "failed", False)],
)
def test_a_retry_that_depends_on_past_will_hold_has_a_caution(
    cli, server, diagnose, depends_on_past, previous, is_held
):
    airflow = server.replies
    airflow.add_dag("orders", TODAY - 2 * DAY, next_due=TODAY + DAY)
    for due, state in ((TODAY - DAY, previous), (TODAY, "failed")):
        airflow.add_run("orders", due, state)
        airflow.add_task("orders", due, "load", state)
    if depends_on_past:
        server.depends_on_past.add(("orders", "load"))
    run = f"orders/{airflow.run_id(TODAY)}/load"
    report = cli("propose", diagnose()["incident"], "airflow.retry_task", "--run", run, "--json")
    assert ("depends_on_past" in str(report.json["proposals"][-1]["cautions"])) == is_held
