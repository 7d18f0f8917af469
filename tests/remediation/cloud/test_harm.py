"""Nothing that could double a row, or repeat what is running or done, is offered or run."""

import copy
from datetime import date, timedelta

import pytest

from tests.support.cloud_incidents import BATCH_NAME, PROJECT, ago, stamp
from tests.support.world import SILVER, states

PAYMENTS, SETTLEMENT = f"{PROJECT}.silver.payments", f"{PROJECT}.gold.settlement_summary"


def reasons(report):
    return " ".join([*(refusal["reason"] for refusal in report["denied"]), *report["advice"]])


def test_a_populated_partition_is_refused_at_review_and_again_at_approval(world, ask, approve):
    world = world()
    report = ask()
    world.fill(SILVER, 0.3)
    refused = approve(report)
    assert (refused.code, world.submitted) == (4, [])
    assert "could double them" in refused.err
    assert "silver.orders_enriched has 3,864,261 rows for 2026-03-17" in reasons(ask())


@pytest.mark.parametrize("how", ["argument", "settings"])
def test_a_job_that_replaces_its_partition_may_run_over_it(world, ask, settings, how):
    world = world()
    world.fill(SILVER, 0.3)
    if how == "argument":
        world.cloud.batches[BATCH_NAME]["pysparkBatch"]["args"].append("--write-mode=overwrite")
    else:
        settings(estate__replaced=["silver.orders_enriched"])
    assert ask()["proposals"][0]["reruns"][0]["writes"][0]["how"] == "replace"


@pytest.mark.parametrize("table", [PAYMENTS, SETTLEMENT])
def test_an_insert_is_not_retried_over_its_own_rows_or_those_downstream(world, ask, table):
    world("a08").fill(table)
    report = ask("payments")
    assert report["proposals"] == []
    assert "could double them" in reasons(report)


@pytest.mark.parametrize(
    ("sql", "how"),
    [
        (f"DELETE FROM `{PAYMENTS}` WHERE ingest_date = '2026-08-19'; {{}}", "replace"),
        (f"BEGIN DELETE `{PAYMENTS}` WHERE ingest_date = DATE '2026-08-19'; {{}}; END", "replace"),
        (
            f"DELETE `{PAYMENTS}` WHERE id IN "
            f"(SELECT id FROM `{PROJECT}.bronze.payments_raw`); {{}}",
            "replace",
        ),
        (
            f"MERGE `{PAYMENTS}` USING bronze.payments_raw ON ingest_date = '2026-08-19' "
            "WHEN MATCHED THEN DELETE",
            "merge",
        ),
    ],
)
def test_sql_that_is_safe_to_repeat_is_retried(world, ask, sql, how):
    world = world("a08")
    world.fill(PAYMENTS)
    [query] = [
        job["configuration"]["query"]
        for job in world.cloud.jobs.values()
        if "errorResult" in job["status"]
    ]
    query["query"] = sql.format(query["query"])
    assert ask("payments")["proposals"][0]["reruns"][0]["writes"][0]["how"] == how


def rewrite(world, sql):
    [job] = [job for job in world.cloud.jobs.values() if "errorResult" in job["status"]]
    query = job["configuration"]["query"]
    query["query"] = sql.format(query["query"])
    query.pop("destinationTable", None)
    return job


@pytest.mark.parametrize(
    "sql",
    [
        "BEGIN {}; UPDATE ops.watermarks SET d = 1 WHERE TRUE; END",
        "DECLARE x INT64 DEFAULT 1; IF x > 0 THEN {}; END IF",
        'EXECUTE IMMEDIATE """{}"""',
        f"DELETE FROM `{PAYMENTS}` WHERE DATE_DIFF(CURRENT_DATE(), ingest_date, DAY) > 90; {{}}",
        f"DELETE FROM `{PAYMENTS}` "
        "WHERE ingest_date = DATE_SUB('2026-08-19', INTERVAL 30 DAY); {}",
        f"DELETE FROM `{PAYMENTS}` WHERE ingest_date = '2026-08-19' AND is_test = 'yes'; {{}}",
        f"DELETE FROM `{PAYMENTS}` WHERE id IN (SELECT id FROM bronze.erasures); {{}}",
        f"MERGE `{PAYMENTS}` t USING bronze.payments_raw s ON s.ingest_date = '2026-08-19' "
        "WHEN MATCHED THEN UPDATE SET amount = t.amount + s.amount",
    ],
)
def test_sql_that_only_looks_safe_to_repeat_is_not_retried(world, ask, sql):
    rewrite(world := world("a08"), sql)
    world.fill(PAYMENTS)
    report = ask("payments")
    assert (report["proposals"], "could double them" in reasons(report)) == ([], True)


def test_a_script_that_got_part_of_the_way_into_an_unpartitioned_table_is_not_retried(world, ask):
    job, cloud = rewrite(world := world("a08"), "{}; CALL ops.notify()"), world.cloud
    del cloud.tables[PAYMENTS]["timePartitioning"]
    cloud.partitions[:] = [row for row in cloud.partitions if row["table_name"] != "payments"]
    cloud.tables[PAYMENTS]["lastModifiedTime"] = str(
        int(job["statistics"]["creationTime"]) + 10_000
    )
    report = ask("payments")
    assert (report["proposals"], "could double them" in reasons(report)) == ([], True)


def test_sql_that_takes_its_day_from_the_clock_is_retried_only_that_day(world, ask, incident):
    rewrite(
        world("a08"),
        f"INSERT `{PAYMENTS}` SELECT * FROM bronze.payments_raw WHERE ingest_date = CURRENT_DATE()",
    )
    assert states(ask("payments")) == [("airflow.retry_task", "pending")]
    incident.clock.shift(timedelta(days=1))
    assert "takes its day from the clock" in reasons(ask("payments"))


def test_a_date_in_a_comment_is_no_backfill(world, ask):
    rewrite(world("a08"), "-- written 2024-05-02\n{}")
    [write] = ask("payments")["proposals"][0]["reruns"][0]["writes"]
    assert (write["partition"], write["until"], write["rows"]) == ("20260819", None, 0)


def test_a_job_that_writes_the_day_before_its_argument_is_judged_on_that_day(world, ask):
    world = world()
    for arguments in (batch["pysparkBatch"]["args"] for batch in world.cloud.batches.values()):
        arguments[0] = f"--run-date={date.fromisoformat(arguments[0][-10:]) + timedelta(days=1)}"
    world.fill(SILVER, 0.3)
    report = ask()
    assert (report["origin"]["change"], report["proposals"]) == ("volume_spike", [])
    assert "rows for 2026-03-17, and nothing says that orders_enrich replaces them" in reasons(
        report
    )


def test_a_job_whose_tables_could_not_be_learned_is_left_to_the_operator(world, ask, propose):
    cloud = world().cloud
    for batch in cloud.batches.values():
        batch["pysparkBatch"]["args"][1:] = ["--config=gs://acme-prod-code/orders.yaml"]
    cloud.deny("bigquery")
    report = ask()
    assert (report["proposals"], "propose it yourself" in reasons(report)) == ([], True)
    assert (
        propose(report, "dataproc.resubmit_batch", "executor_memory=16g").json["proposals"][0][
            "risk"
        ]
        == "high"
    )


def test_an_hourly_job_is_judged_by_its_own_hour(world, ask):
    world = world()
    cloud, failed = world.cloud, world.cloud.batches[BATCH_NAME]
    cloud.partitions[:] = [
        row for row in cloud.partitions if row["table_name"] != "orders_enriched"
    ]
    cloud.batches.clear()
    cloud.add(failed)
    for day, hour in (("16", 22), ("16", 23), ("17", 0), ("17", 1)):
        times = {
            "createTime": f"2026-03-{day}T{hour:02}:00:20Z",
            "stateTime": f"2026-03-{day}T{hour:02}:14:00Z",
        }
        good = (
            copy.deepcopy(failed) | times | {"name": f"{BATCH_NAME}-{hour}", "state": "SUCCEEDED"}
        )
        good["pysparkBatch"]["args"][0] = f"--date=2026-03-{day}"
        cloud.add(good)
        cloud.set_partition(SILVER, f"202603{day}{hour:02}", 500)
        cloud.partitions[-1]["last_modified_time"] = times["stateTime"]
    [write] = ask()["proposals"][0]["reruns"][0]["writes"]
    assert (write["partition"], write["rows"]) == ("2026031702", 0)


@pytest.mark.parametrize(
    ("state", "words"), [("RUNNING", "is running again"), ("SUCCEEDED", "has since succeeded")]
)
def test_work_that_someone_has_started_or_done_is_not_repeated(
    world, ask, approve, propose, state, words
):
    world = world()
    report = ask()
    times = {"createTime": stamp(ago(minutes=1)), "stateTime": stamp(ago(seconds=1))}
    world.cloud.add(
        world.cloud.batches[BATCH_NAME] | times | {"name": f"{BATCH_NAME}-by-hand", "state": state}
    )
    assert words in approve(report).err
    assert words in propose(report, "dataproc.resubmit_batch").err
    assert world.submitted == []


def test_a_batch_is_not_resubmitted_while_airflow_means_to_retry_it(world, ask):
    world().task("orders_enrich")["state"] = "up_for_retry"
    report = ask()
    assert (report["cause"], report["proposals"]) == ("executor_oom", [])
    assert "may run it again by itself" in reasons(report)


@pytest.mark.parametrize("is_dated", [True, False])
def test_a_double_load_gets_no_more_memory(world, ask, is_dated):
    cloud = world().cloud
    load = copy.deepcopy(
        next(job for job in cloud.jobs.values() if "orders_raw/dt=2026-03-17" in str(job))
    )
    load["jobReference"]["jobId"] = "the-same-files-again"
    if not is_dated:
        del load["configuration"]["load"]["sourceUris"]
    cloud.add(load)
    report = ask()
    assert report["proposals"] == []
    assert "was loaded 2 times" in reasons(report)


def test_a_double_load_stops_a_rerun_whatever_ended_the_last_attempt(world, ask, propose):
    cloud = world().cloud
    load = copy.deepcopy(
        next(job for job in cloud.jobs.values() if "orders_raw/dt=2026-03-17" in str(job))
    )
    load["jobReference"]["jobId"] = "the-same-files-again"
    times = {
        "createTime": stamp(ago(minutes=1)),
        "stateTime": stamp(ago(seconds=1)),
        "stateMessage": "",
    }
    cloud.add(load)
    cloud.add(
        cloud.batches[BATCH_NAME] | times | {"name": f"{BATCH_NAME}-by-hand", "state": "CANCELLED"}
    )
    report = ask()
    assert report["cause"] is None
    assert (
        "was loaded 2 times"
        in propose(report, "dataproc.resubmit_batch", "executor_memory=16g").err
    )


def test_with_no_record_of_loads_a_double_load_is_said_to_be_unchecked(world, ask):
    world().cloud.jobs.clear()
    assert "no record of its loads" in ask()["proposals"][0]["cautions"][0]


def test_a_field_that_the_client_does_not_know_is_not_lost(world, ask):
    world().cloud.batches[BATCH_NAME]["runtimeConfig"]["someNewSetting"] = "on"
    report = ask()
    assert report["proposals"] == []
    assert "no flag for runtimeConfig.someNewSetting" in reasons(report)


def test_tables_that_cannot_be_read_stop_the_fix_for_now(world, ask, approve):
    world = world()
    report = ask()
    world.cloud.deny("bigquery", path="/queries")
    refused = approve(report)
    assert ("cannot be checked" in refused.err, states(refused.json)[0][1], world.submitted) == (
        True,
        "pending",
        [],
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda world: world.airflow.paused.add("payments_daily"), "is paused"),
        (lambda world: world.task("clean_payments").update(try_number=2), "has changed since"),
        (lambda world: world.airflow.fail(403), "can no longer be seen|refused access"),
    ],
)
def test_airflow_is_asked_again_at_approval(world, ask, approve, change, words):
    world = world("a08")
    report = ask("payments")
    change(world)
    refused = approve(report)
    assert (refused.code, world.ran) == (4, [])
    assert any(text in refused.err for text in words.split("|"))


def test_a_fix_that_would_now_run_other_tasks_is_offered_again(cli, world, ask, approve):
    world = world("a08")
    report = ask("payments")
    world.airflow.downstream = {}
    refused = approve(report)
    assert (refused.code, world.ran) == (4, [])
    assert "would now run clean_payments." in refused.err

    renewed, expired = cli("resume", report["incident"], "--json").json["proposals"]
    assert (expired["state"], renewed["state"]) == ("expired", "pending")
    assert [rerun["name"] for rerun in renewed["reruns"]] == ["clean_payments"]


def test_a_task_is_not_marked_while_its_table_is_empty(world, ask, propose):
    world()
    assert "would have no input" in propose(ask(), "airflow.mark_succeeded").err
