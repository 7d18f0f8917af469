"""A DAG that assets start: its producer fails, it misses an update, or it leaves runs red."""

from types import SimpleNamespace

import pytest
import time_machine

from tests.support.airflow_replies import DAY, NOW, TODAY, Replies, minutes, stamp
from tests.support.fakes.airflow_scheduler import FakeScheduler
from tools.records.scheduling import AssetUpdate
from tools.sources.airflow.scheduling import SchedulingReader

YESTERDAY = TODAY - DAY
ASSET = "gs://lake/samples"


def build(version, **fields):
    """Return a daily producer and its consumer, which both last ran yesterday."""
    airflow = Replies(version)
    airflow.add_dag("ingest", YESTERDAY, next_due=TODAY + DAY)
    fields["asset_expression"] = {"all": [{"asset": {"uri": ASSET, "id": 7}}]}
    airflow.add_dag("letters", YESTERDAY, task="send", next_due=None, cron="Asset", **fields)
    return airflow


def end_run(airflow, dag, due, state, task="load", **fields):
    airflow.add_run(dag, due, state)
    airflow.add_task(dag, due, task, state, **fields)


@pytest.fixture
def ask_live(cli):
    def run(airflow, question):
        with time_machine.travel(NOW), FakeScheduler(airflow) as server:
            server.outlets["ingest", "load"] = [ASSET]
            server.consumers[ASSET] = ["letters"]
            return cli("diagnose", question, "--airflow", server.url, "--json").json

    return run


def test_a_failed_producer_is_the_answer_for_its_consumer(ask_live):
    airflow = build(2)
    end_run(airflow, "ingest", TODAY, "failed")
    report = ask_live(airflow, "is letters ok?")
    assert report["run"] == f"ingest/{airflow.run_id(TODAY)}/load"
    assert report["blocked"] == ["letters"]


def test_old_and_unrelated_failures_leave_a_consumer_healthy(ask_live):
    airflow = build(2)
    end_run(airflow, "ingest", TODAY - 6 * DAY, "failed")
    airflow.add_dag("billing", YESTERDAY, next_due=TODAY + DAY)
    end_run(airflow, "billing", TODAY, "failed")
    assert ask_live(airflow, "is letters ok?")["status"] == "healthy"


@pytest.mark.parametrize(("is_paused", "cause"), [(True, "paused"), (False, "blocked")])
def test_status_lists_a_dag_that_missed_an_update(cli, tmp_path, is_paused, cause):
    airflow = build(3, is_paused=is_paused)
    end_run(airflow, "ingest", TODAY, "success")
    event = {"asset_id": 7, "dag_id": "letters", "created_at": stamp(TODAY + minutes(9))}
    airflow.others["events"] = {"queued_events": [event], "total_entries": 1}
    [problem] = cli("status", "--from", airflow.write(tmp_path / "x"), "--json").json["problems"]
    assert problem["cause"] == cause
    assert "update of its assets at 2026-03-17 02:09" in problem["summary"]


@pytest.mark.parametrize(("updated", "missed"), [(TODAY, [TODAY]), (YESTERDAY - minutes(1), [])])
def test_an_update_that_airflow_3_did_not_queue_is_read_from_the_asset(updated, missed):
    airflow = build(3)
    replies = {
        "details": airflow.dags["letters"],
        "dagRuns": {"dag_runs": [run for run in airflow.runs if run["dag_id"] == "letters"]},
        "queuedEvents": {"queued_events": []},
    }
    asset = {
        "id": 7,
        "scheduled_dags": [{"dag_id": "letters"}, {"dag_id": "archive"}],
        "last_asset_event": {"id": 1, "timestamp": stamp(updated)},
    }
    server = SimpleNamespace(
        is_airflow_3=True,
        site=None,
        address={},
        get=lambda route, **_: replies[route.rpartition("/")[2]],
        list_items=lambda *_: ([asset], False),
    )
    facts = SchedulingReader(server).read_dag("letters")
    assert [fact.time for fact in facts if isinstance(fact, AssetUpdate)] == missed


def test_a_healthy_answer_names_the_runs_that_were_left_red(cli, tmp_path):
    airflow = build(3)
    for due, state in ((TODAY, "failed"), (TODAY + minutes(60), "success")):
        names = {"dag_run_id": f"asset_triggered__{stamp(due)}_x", "logical_date": None}
        end_run(airflow, "letters", due, state, task="send", **names)
        airflow.runs[-1] |= names | {"run_type": "asset_triggered"}
    folder = airflow.write(tmp_path / "x")
    report = cli("diagnose", "is letters ok?", "--from", folder, "--json").json
    assert report["status"] == "healthy"
    assert f"letters/asset_triggered__{stamp(TODAY)}_x/send" in " ".join(report["advice"])


def test_the_tries_of_a_run_with_no_date_are_one_failure(cli, tmp_path):
    for run, attempt, minute in ((1, 1, 1), (1, 2, 2), (5, 1, 5)):
        run_id = f"asset_triggered__2026-03-17T02:0{run}:00.123456+00:00_x"
        folder = tmp_path / f"x/dag_id=letters/run_id={run_id}/task_id=send"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"attempt={attempt}.log").write_text(
            f"[2026-03-17T02:0{minute}:09.000+0000] {{taskinstance.py:3311}} ERROR - Task failed "
            "with exception\nOSError: [Errno 28] No space left on device\n"
        )
    report = cli("diagnose", "--from", tmp_path / "x", "--json").json
    names = [run.rpartition("/")[2] for run in report["failed_runs"]]
    assert names == ["attempt=2.log", "attempt=1.log"]


def add_triggered_run(airflow, age, state, conf=None, *, kind="manual", command=None):
    due = NOW - age
    names = {"dag_run_id": f"{kind}__{stamp(due + minutes(0.1))}_x"}
    names["logical_date"] = stamp(due + minutes(0.1)) if airflow.is_2 else None
    fields = {"rendered_fields": {"bash_command": command}} if command else {}
    end_run(airflow, "letters", due, state, task="send", **names, **fields)
    airflow.runs[-1] |= names | {"run_type": kind, "conf": conf or {}}
    if airflow.is_2:
        airflow.tasks[-1]["execution_date"] = names["logical_date"]
    return f"letters/{names['dag_run_id']}/send"


@pytest.mark.parametrize(
    ("failed_conf", "later_conf", "age", "is_open"),
    [
        ({"customer": 7}, {"customer": 8}, minutes(90), True),
        ({"customer": 7}, {}, minutes(90), True),
        ({"customer": 7}, {"customer": "7", "debug": True}, minutes(90), False),
        ({"customer": 7, "memory": "1g"}, {"customer": 7, "memory": "4g"}, minutes(90), False),
        ({}, {"customer": 7}, minutes(90), False),
        ({"customer": 7}, {"customer": 8}, 3.5 * DAY, False),
    ],
)
def test_a_manual_failure_is_closed_by_a_run_with_its_conf(
    cli, tmp_path, failed_conf, later_conf, age, is_open
):
    airflow = build(3)
    failed = add_triggered_run(airflow, age, "failed", failed_conf)
    add_triggered_run(airflow, minutes(30), "success", later_conf)
    end_run(airflow, "ingest", TODAY, "success")
    folder = airflow.write(tmp_path / "x")
    report = cli("diagnose", "is letters ok?", "--from", folder, "--json").json
    status = cli("status", "--from", folder, "--json").json
    assert (report["status"] != "healthy") == is_open
    assert [problem["runs"] for problem in status["problems"]] == ([[failed]] if is_open else [])
    is_redone = bool(failed_conf) and age < DAY and not is_open
    assert (failed in str(status["gaps"])) == (not is_open and not is_redone)


@pytest.mark.parametrize(
    ("later_command", "is_open"),
    [
        ("send.py gs://lake/samples/b.csv 2026-03-16", True),
        ("send.py gs://lake/samples/a.csv 2026-03-17", True),
        ("send.py --retries 3 gs://lake/samples/a.csv 2026-03-16", False),
    ],
)
def test_an_asset_run_is_closed_by_one_that_names_its_inputs(cli, tmp_path, later_command, is_open):
    airflow = build(3)
    command = "send.py gs://lake/samples/a.csv 2026-03-16"
    add_triggered_run(airflow, minutes(90), "failed", kind="asset_triggered", command=command)
    add_triggered_run(
        airflow, minutes(30), "success", kind="asset_triggered", command=later_command
    )
    report = cli("diagnose", "is letters ok?", "--from", airflow.write(tmp_path / "x"), "--json")
    assert (report.json["status"] != "healthy") == is_open


def test_a_live_search_finds_the_run_that_repeated_a_conf(ask_live):
    airflow = build(2)
    first = add_triggered_run(airflow, minutes(200), "failed", {"customer": 1})
    add_triggered_run(airflow, minutes(150), "failed", {"customer": 2})
    add_triggered_run(airflow, minutes(100), "success", {"customer": 2})
    add_triggered_run(airflow, minutes(30), "success", {"customer": 3})
    assert ask_live(airflow, "is letters ok?")["failed_runs"] == [first]
    add_triggered_run(airflow, minutes(60), "success", {"customer": 1})
    assert ask_live(airflow, "is letters ok?")["status"] == "healthy"
