"""One plan for several DAGs, several Dataproc days, or several dbt models."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from tests.engines import engine
from tests.support.builders import EXECUTOR_HEAP, Export, Pipeline
from tests.support.cloud_incidents import PROJECT
from tests.support.fakes.airflow import FakeAirflow2
from tests.support.world import states

RETRY, RESUBMIT, MARK = "airflow.retry_task", "dataproc.resubmit_batch", "airflow.mark_succeeded"
DAGS = ["crm_accounts", "crm_deals", "crm_leads"]
REFUSED = "ConnectionRefusedError: [Errno 111] Connection refused: https://crm.internal/v1"


def turn_green(tasks):
    now = datetime.now(UTC).isoformat()
    for task in tasks:
        task.update(state="success", start_date=now, end_date=now, try_number=2)


@pytest.fixture
def outage(monkeypatch):
    """An Airflow in which each DAG's `copy` has failed, and has blocked its `publish`."""
    monkeypatch.setenv("SRE_COPILOT_AIRFLOW_USERNAME", "user")
    monkeypatch.setenv("SRE_COPILOT_AIRFLOW_PASSWORD", "pw")
    start = datetime.now(UTC) - timedelta(minutes=9)
    export = Export()
    for dag in DAGS:
        pipeline = Pipeline(PROJECT, "", start, dag, "copy", "", "", ())
        export.task(pipeline, "copy", "failed", operator="PythonOperator")
        export.task(pipeline, "publish", "upstream_failed", later=1, took=0)
    with FakeAirflow2(export.parts["tasks"]) as airflow:
        for task in airflow.task_instances:
            airflow.logs[task["dag_id"], task["dag_run_id"], "copy", 1] = f"ERROR - {REFUSED}"
            airflow.downstream[task["dag_id"]] = {"copy": ["publish"]}
        airflow.on_clear = turn_green
        yield airflow


def test_retry_all_of_them_runs_one_dag_alone_and_then_the_others(outage, cli, approve):
    outage.outlets = {(DAGS[0], "publish"): ["s3://lake/a"], ("scores", "fit"): ["s3://lake/b"]}
    outage.consumers = {"s3://lake/a": ["scores"], "s3://lake/b": ["mailing"]}
    report = cli("diagnose", "--airflow", outage.url, "--json").json
    assert set(report["blocked"]) == {*(f"{dag}/publish" for dag in DAGS), "scores", "mailing"}
    # Nothing says that `copy` is safe to run twice, so only an operator may choose it.
    assert report["proposals"] == []
    [refusal] = report["denied"]
    assert refusal["reason"].endswith(f"{RETRY} --all")

    report = cli("ask", report["incident"], "retry all of them", "--json").json
    [plan] = report["proposals"]
    assert (plan["risk"], [item["position"]["stage"] for item in plan["items"]]) == (
        "high",
        [1, 2, 2],
    )
    assert cli("approve", report["incident"], "--digest", plan["digest"]).code == 4
    done = approve(report).json
    assert (states(done), done["recovery"]["state"]) == ([(RETRY, "verified")], "recovered")
    assert {task["state"] for task in outage.task_instances} == {"success"}


def test_runs_that_someone_else_retries_count_only_when_all_are_green(outage, cli):
    outage.retries = {(dag, "copy"): 2 for dag in DAGS}
    report = cli("diagnose", "--airflow", outage.url, "--json").json
    assert len(report["proposals"][0]["items"]) == len(DAGS)
    incident = report["incident"]
    turn_green(task for task in outage.task_instances if task["dag_id"] != DAGS[1])
    assert cli("approve", incident, "--digest", report["proposals"][0]["digest"]).code == 4
    [rest, *_] = cli("resume", incident, "--json").json["proposals"]
    assert (rest["state"], rest["target"]) == ("pending", f"{DAGS[1]}/copy")


def test_tasks_that_are_still_red_are_offered_again_after_their_plan_has_expired(outage, cli):
    outage.retries = {(dag, "copy"): 2 for dag in DAGS}
    incident = cli("diagnose", "--airflow", outage.url, "--json").json["incident"]
    turn_green(task for task in outage.task_instances if task["dag_id"] == DAGS[0])
    with time_machine.travel(datetime.now(UTC) + timedelta(hours=2)):
        [plan, *_] = cli("resume", incident, "--json").json["proposals"]
    assert plan["state"] == "pending"
    assert {item["target"] for item in plan["items"]} == {f"{dag}/copy" for dag in DAGS[1:]}


def test_dataproc_days_are_resubmitted_and_then_marked(gcloud, cloud, ask, approve, tmp_path):
    start = datetime.now(UTC) - timedelta(hours=4)
    pipeline = Pipeline(PROJECT, "us-central1", start, "orders", "enrich", "raw.a", "silver.b", ())
    export = Export().add(pipeline, EXECUTOR_HEAP, earlier={1: EXECUTOR_HEAP})
    days = [f"{pipeline.at(ago):%Y%m%d}" for ago in (1, 0)]
    export.parts["partitions"] = [
        row
        for row in export.parts["partitions"]
        if row["table_name"] != "b" or row["partition_id"] not in days
    ]
    for ago in (1, 0):
        export.task(pipeline, "notify", "upstream_failed", ago, later=20, took=0)
    cloud.load(export.write(tmp_path / "export"))
    filled = []

    def run_batch(batch):
        filled.append(batch["pysparkBatch"]["args"][1].replace("-", ""))
        cloud.set_partition(pipeline.impact[0], filled[-1], 2_400_000)
        cloud.finish_batch(batch["name"], "SUCCEEDED")

    cloud.on_batch = run_batch
    with FakeAirflow2(cloud.task_instances, token="test-token") as airflow:
        airflow.downstream = {"orders": {"enrich": ["notify"]}}
        airflow.on_clear = turn_green
        cloud.add_environment(PROJECT, "us-central1", "acme-composer", airflow.url)
        composer = f"projects/{PROJECT}/locations/us-central1/environments/acme-composer"
        report = approve(ask("orders", f"--airflow={composer}")).json
        assert (states(report), filled) == ([(RESUBMIT, "verified"), (MARK, "pending")], days)
        assert len(report["proposals"][1]["items"]) == len(days)
        recovery = approve(report).json["recovery"]
        assert recovery["state"] == "recovered", recovery["checks"]


def test_dbt_models_with_one_cause_are_built_by_one_command(
    cli, isolated, settings, approve, monkeypatch
):
    dbt = engine("dbt") / "dbt"
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    (isolated / "models").mkdir()
    for name in ("orders", "refunds"):
        sql = "{{ config(materialized='table') }} select * from read_csv('shop.csv')"
        (isolated / "models" / f"{name}.sql").write_text(sql)
    (isolated / "dbt_project.yml").write_text("name: shop\nprofile: shop")
    outputs = {"prod": {"type": "duckdb", "path": "prod.duckdb"}}
    (isolated / "profiles.yml").write_text(str({"shop": {"target": "prod", "outputs": outputs}}))
    subprocess.run([dbt, "build"], capture_output=True, check=False)
    settings(
        estate__dbt=".", estate__warehouse="prod.duckdb", dbt__program=str(dbt), dbt__target="prod"
    )
    report = cli("diagnose", "--json").json
    assert len(report["failed_runs"]) == 2

    (isolated / "shop.csv").write_text("amount\n3\n")
    report = cli("ask", report["incident"], "the file has landed, rerun", "--json").json
    assert "--select=orders refunds" in report["proposals"][0]["argv"]
    assert approve(report).json["recovery"]["state"] == "recovered"
