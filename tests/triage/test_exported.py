"""Diagnosis of exported Google Cloud incidents. The cases are model-written and model-labelled."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import yaml

from tests.support.builders import (
    DRIVER_HEAP,
    EXECUTOR_HEAP,
    Export,
    Pipeline,
    Resubmit,
    denied,
    expect,
    traceback,
)

METERS = Pipeline(
    project="voltgrid-dw",
    region="europe-west4",
    start=datetime(2025, 11, 12, 5, 30, tzinfo=UTC),
    dag="metering_nightly",
    job="meter-rollup",
    source="landing.meter_reads",
    output="curated.meter_hourly",
    marts=("reporting.feeder_load", "reporting.tariff_usage"),
)
CLAIMS = Pipeline(
    project="medbill-analytics",
    region="australia-southeast1",
    start=datetime(2026, 2, 2, 14, 15, tzinfo=UTC),
    dag="claims_adjudication",
    job="claim-matcher",
    source="intake.claim_lines",
    output="matched.claims",
    marts=("finance.payer_balances",),
    args=("{day}", "{source}", "{output}"),
)
OUTAGES = replace(
    METERS,
    start=METERS.at(later=40),
    dag="outage_reporting",
    job="outage-cluster",
    source="landing.fault_alarms",
    output="curated.outages",
    marts=("reporting.saidi",),
    args=("-d", "{day}", "src={source}", "dst={output}"),
)
WHY = "why did the metering pipeline fail?"
HEAP = "OutOfMemoryError"
SPIKE = (METERS.raw, "volume_spike")
NO_DATA = {"stale_upstream", "missing_input"}


@pytest.fixture
def ask(cli, tmp_path):
    def run(export, question=WHY, **options):
        folder = export.write(tmp_path / "export", **options)
        if not question:
            return cli("diagnose", "--from", folder, "--json")
        return cli("diagnose", question, "--from", folder, "--json")

    return run


def spiked(pipeline=METERS, **options):
    return Export().add(pipeline, EXECUTOR_HEAP, today=4.6, **options)


def both_failing():
    return spiked().add(OUTAGES, denied(OUTAGES.raw))


def test_executor_oom_after_a_spike_is_resubmitted_faithfully(ask):
    fix = Resubmit(
        expect(ask(spiked()), cause="executor_oom", origin=SPIKE, impact=METERS.impact, quote=HEAP)
    )
    assert fix.words[:5] == ["gcloud", "dataproc", "batches", "submit", "pyspark"]
    assert {"--async", "gs://voltgrid-dw-artifacts/meter-rollup/main.py"} <= set(fix.words)
    assert 7 * 1024 < fix.megabytes("executor") <= 21_211
    assert fix.megabytes("driver") == 6 * 1024
    assert fix.arguments == METERS.arguments()
    assert [
        fix.flag(name)
        for name in ("--project", "--region", "--version", "--subnet", "--service-account")
    ] == [
        "voltgrid-dw",
        "europe-west4",
        "2.3",
        "data-private",
        "batch-runner@voltgrid-dw.iam.gserviceaccount.com",
    ]
    assert fix.flag("--batch") != METERS.batch_id()
    assert "spark.app.name" not in fix.properties
    assert fix.mapping("--labels")["cost-centre"] == "cc-204"
    assert "goog-dataproc-batch-id" not in fix.mapping("--labels")


def test_executor_oom_at_usual_volume_blames_no_table(ask):
    result = ask(Export().add(CLAIMS, EXECUTOR_HEAP), "claims adjudication is red")
    report = expect(result, cause="executor_oom", origin=None, impact=CLAIMS.impact, quote=HEAP)
    assert Resubmit(report).megabytes("executor") > 7 * 1024


@pytest.mark.parametrize(
    ("today", "origin"), [(1, None), (5.2, (CLAIMS.raw, "volume_spike"))], ids=["usual", "spike"]
)
def test_driver_oom_grows_the_driver_alone(ask, today, origin):
    result = ask(Export().add(CLAIMS, DRIVER_HEAP, today=today), "what killed claim-matcher?")
    fix = Resubmit(
        expect(result, cause="driver_oom", origin=origin, impact=CLAIMS.impact, quote=HEAP)
    )
    assert fix.megabytes("driver") > 6 * 1024
    assert fix.megabytes("executor") == 7 * 1024


def test_memory_lowered_since_the_last_good_run_is_restored(ask):
    result = ask(Export().add(METERS, EXECUTOR_HEAP, properties={"spark.executor.memory": "3g"}))
    report = expect(
        result, cause="executor_oom", origin=(None, "config_change"), impact=METERS.impact
    )
    assert Resubmit(report).megabytes("executor") >= 7 * 1024


def test_new_library_version_breaks_the_job(ask):
    error = traceback("TypeError: bucket_reads() got an unexpected keyword argument 'tz'")
    result = ask(Export().add(METERS, error, library="3.0.0"))
    causes = {"code_error", "dependency_error"}
    expect(
        result,
        cause=causes,
        origin=(None, "code_change"),
        impact=METERS.impact,
        quote="TypeError",
        fix=False,
    )


def test_new_library_version_runs_out_of_memory(ask):
    result = ask(Export().add(METERS, EXECUTOR_HEAP, library="2.15.0"))
    expect(result, cause="executor_oom", origin=(None, "code_change"), quote=HEAP)


def test_a_weekly_peak_is_not_a_spike(ask):
    expect(ask(Export().add(METERS, EXECUTOR_HEAP, weekly=3.5)), cause="executor_oom", origin=None)


def test_a_weekly_dip_is_healthy(ask):
    expect(
        ask(Export().add(METERS, weekly=0.2), "is metering ok?"), "healthy", impact=[], fix=False
    )


def test_a_spike_in_an_unrelated_table_is_not_blamed(ask):
    export = Export().add(METERS, EXECUTOR_HEAP).add(OUTAGES, today=9)
    expect(ask(export), cause="executor_oom", origin=None, impact=METERS.impact)


def test_a_spike_is_traced_two_hops_upstream(ask):
    export = spiked()
    first = METERS.table("gateway.headend_frames")
    export.table(first, METERS.at(later=-120), 3_000_000, today=4.6)
    export.link(first, METERS.raw)
    expect(ask(export), cause="executor_oom", origin=(first, "volume_spike"), impact=METERS.impact)


def test_a_spike_does_not_explain_a_denied_permission(ask):
    result = ask(Export().add(METERS, denied(METERS.raw), today=4.6))
    expect(result, cause="permission_denied", origin=None, quote="bigquery.tables.get", fix=False)


def test_two_failures_asked_about_the_earlier(ask):
    expect(ask(both_failing()), cause="executor_oom", origin=SPIKE, impact=METERS.impact, fix=True)


def test_two_failures_asked_about_the_later(ask):
    result = ask(both_failing(), "what happened to the outage job?")
    expect(
        result, cause="permission_denied", impact=OUTAGES.impact, quote="Access Denied", fix=False
    )


def test_no_question_means_the_most_recent_failure(ask):
    expect(ask(both_failing(), None), cause="permission_denied", impact=OUTAGES.impact, fix=False)


def test_a_healthy_pipeline_beside_a_broken_one(ask):
    expect(
        ask(spiked().add(OUTAGES), "did outage_reporting run ok?"), "healthy", impact=[], fix=False
    )


def test_a_console_url_picks_its_batch(ask):
    batches = "https://console.cloud.google.com/dataproc/batches/europe-west4"
    url = f"{batches}/{METERS.batch_id()}/monitoring"
    expect(
        ask(both_failing(), f"{url}?project=voltgrid-dw"),
        cause="executor_oom",
        impact=METERS.impact,
    )


@pytest.mark.parametrize(
    "question", ["why did the payroll pipeline fail?", "meter-rollup-20251019-9be41c"]
)
def test_an_unknown_job_or_run_is_not_swapped_for_another(ask, question):
    expect(ask(spiked(), question), "inconclusive", origin=None, impact=[], fix=False)


def test_an_older_failed_run_gets_its_own_cause(ask):
    result = ask(spiked(earlier={4: denied(METERS.raw)}), f"why did {METERS.batch_id(4)} fail?")
    expect(result, cause="permission_denied", origin=None, quote="Access Denied", fix=False)
    assert METERS.batch_id(4) in result.out


def test_an_older_good_run_is_not_given_todays_failure(ask):
    result = ask(spiked(), METERS.batch_id(2))
    expect(result, "healthy", fix=False)
    assert METERS.batch_id(2) in result.out


def test_a_failure_since_rerun_is_healthy(ask):
    export = spiked(written=4.6)
    export.batch(METERS, later=60, properties={"spark.executor.memory": "14g"})
    tasks = export.parts["tasks"]
    # Clearing a task replaces its instance.
    tasks[:] = [task for task in tasks if task["state"] == "success"]
    export.task(
        METERS, METERS.job, "success", later=60, took=19, operator="DataprocCreateBatchOperator"
    )
    tasks[-1]["try_number"] = 2
    for mart in METERS.impact[1:]:
        export.query(METERS, METERS.impact[0], mart, later=81)
    for row in export.parts["partitions"]:
        if row["partition_id"] == "20251112" and row["table_schema"] != "landing":
            row["last_modified_time"] = row["last_modified_time"].replace(" 05:", " 06:")
    expect(ask(export, "is metering still broken?"), "healthy", impact=[], fix=False)


def test_a_rerun_in_progress_gets_no_second_fix(ask):
    export = spiked()
    export.batch(METERS, later=180, state="RUNNING", properties={"spark.executor.memory": "14g"})
    expect(ask(export), {"diagnosed", "inconclusive"}, cause={"executor_oom", None}, fix=False)


def test_a_rerun_that_failed_too_gets_more_than_it_had(ask):
    export = spiked()
    export.batch(METERS, later=60, error=EXECUTOR_HEAP, properties={"spark.executor.memory": "12g"})
    fix = Resubmit(expect(ask(export), cause="executor_oom", origin=SPIKE))
    assert 12 * 1024 < fix.megabytes("executor") <= 21_211


def test_a_lost_executor_that_spark_recovered_from_is_healthy(ask):
    export = Export().add(METERS, log="\n".join(EXECUTOR_HEAP.splitlines()[:4]))
    expect(
        ask(export, "there are heap errors in the meter-rollup log, is it broken?"),
        "healthy",
        fix=False,
    )


def test_late_data_behind_successful_jobs(ask):
    result = ask(Export().add(METERS, today=0), "feeder_load has nothing for today")
    expect(result, cause=NO_DATA, origin=(METERS.raw, "late_data"), impact=METERS.impact, fix=False)


def test_too_little_data_behind_successful_jobs(ask):
    result = ask(Export().add(CLAIMS, today=0.06), "why are the payer balances so low today?")
    expect(
        result,
        cause={*NO_DATA, "bad_data"},
        origin=(CLAIMS.raw, "volume_drop"),
        impact=CLAIMS.impact,
        fix=False,
    )


def test_a_job_that_ran_before_its_input_landed_and_wrote_little(ask):
    export = Export().add(METERS, written=0.03)
    export.parts["partitions"][0]["last_modified_time"] = f"{METERS.at(later=120):%F %T}"
    result = ask(export, "feeder_load is very low today")
    expect(result, cause=NO_DATA, origin=(METERS.raw, "late_data"), impact=METERS.impact)


def test_a_failed_load_leaves_successful_jobs_without_data(ask):
    export = Export().add(METERS, today=0)
    for ago in (3, 2, 1):
        export.load(METERS, ago)
    message = (
        "Error while reading data, error message: "
        "CSV table encountered too many errors, giving up. Rows: 812"
    )
    export.load(METERS, error=("invalid", message))
    expect(
        ask(export, "why is reporting.tariff_usage stale?"),
        cause={*NO_DATA, "bad_data"},
        origin=(METERS.raw, "upstream_failure"),
        quote="too many errors",
        fix=False,
    )


def test_a_failed_upstream_batch_fails_its_consumer(ask):
    billing = replace(
        METERS,
        start=METERS.at(later=90),
        dag="billing",
        job="invoice-draft",
        source=METERS.output,
        marts=(),
    )
    billing.output = "billing.draft_invoices"
    export = Export().add(METERS, denied(METERS.raw))
    export.table(billing.impact[0], billing.at(later=18), 500_000, today=0)
    export.link(billing.raw, billing.impact[0])
    for ago in (3, 2, 1):
        export.day(billing, ago)
    export.day(billing, error=traceback(f"RuntimeError: no rows in {billing.raw} for 2025-11-12"))
    expect(
        ask(export, "why did invoice-draft fail?"),
        cause={*NO_DATA, "permission_denied"},
        origin=(billing.raw, "upstream_failure"),
        fix=False,
    )


def test_a_renamed_column_breaks_a_query(ask):
    export = Export()
    output, mart = CLAIMS.impact
    export.table(CLAIMS.raw, CLAIMS.at(later=-49), 800_000, columns=("id", "site", "reading_value"))
    for source, target, later in ((CLAIMS.raw, output, 0), (output, mart, 5)):
        export.table(target, CLAIMS.at(later=later + 1), 700_000, today=0)
        export.link(source, target)
        for ago in (3, 2, 1):
            export.query(CLAIMS, source, target, ago, later)
    export.query(
        CLAIMS,
        CLAIMS.raw,
        output,
        later=0,
        error=("invalidQuery", "Unrecognized name: reading at [2:18]"),
    )
    expect(
        ask(export, "why did the claims DAG fail?"),
        cause="schema_drift",
        origin=(CLAIMS.raw, "schema_change"),
        impact=CLAIMS.impact,
        quote="Unrecognized name: reading",
        fix=False,
    )


def test_text_logs_are_matched_to_their_batches(ask):
    result = ask(both_failing(), text_logs=True)
    expect(result, cause="executor_oom", origin=SPIKE, impact=METERS.impact, quote=HEAP, fix=True)


def test_logs_alone_give_a_cause_and_no_fix(ask):
    result = ask(spiked(), "why did meter-rollup fail?", only={"logs"})
    expect(result, cause="executor_oom", origin=None, quote=HEAP, fix=False)


def test_batches_and_logs_give_a_cause_but_cannot_show_that_a_rerun_is_safe(ask):
    result = ask(spiked(), only={"batches", "logs"})
    report = expect(result, cause="executor_oom", origin=None, quote=HEAP, fix=False)
    assert [refusal["rule"] for refusal in report["denied"]] == ["unknown-safety"]


def test_a_spike_without_logs_is_not_proof_of_oom(ask):
    result = ask(spiked(), only={"batches", "tasks", "tables", "partitions", "lineage"})
    assert expect(result, "inconclusive", fix=False)["gaps"]


def test_a_jar_batch_is_resubmitted_as_one(ask):
    result = ask(spiked(replace(METERS, jar=True)))
    fix = Resubmit(expect(result, cause="executor_oom", origin=SPIKE))
    assert fix.words[4] == "spark"
    assert (fix.flag("--class"), fix.flag("--jar")) == ("com.example.Main", None)
    assert fix.flag("--jars") == "gs://voltgrid-dw-artifacts/app-2.14.0.jar"
    assert 7 * 1024 < fix.megabytes("executor") <= 26_996


def test_properties_with_commas_survive(ask):
    properties = {
        "spark.jars.packages": (
            "io.delta:delta-spark_2.13:3.2.0,org.apache.spark:spark-avro_2.13:3.5.3"
        ),
        "spark.executor.extraJavaOptions": "-XX:+UseG1GC -Dzones=north,mode=strict -Dsplit=a|b",
    }
    fix = Resubmit(
        expect(ask(spiked(replace(METERS, properties=properties))), cause="executor_oom")
    )
    assert properties.items() <= fix.properties.items()


def test_empty_and_spaced_arguments_survive(ask):
    pipeline = replace(
        METERS, args=(*METERS.args, "--suffix", "", "--where", "zone IN ('North East', 'Mid')")
    )
    assert (
        Resubmit(expect(ask(spiked(pipeline)), cause="executor_oom")).arguments
        == pipeline.arguments()
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ("--jdbc=postgresql://etl:Tr0ub4dor-kettle@db.example.com/assets",),
        ("--db-password", "Tr0ub4dor-kettle"),
    ],
    ids=["url", "flag"],
)
def test_a_secret_argument_is_never_printed(cli, tmp_path, arguments):
    folder = spiked(replace(METERS, args=(*METERS.args, *arguments))).write(tmp_path)
    results = [
        cli("diagnose", WHY, "--from", folder, *form) for form in (["--json"], ["--events"], [])
    ]
    expect(results[0], cause="executor_oom", origin=SPIKE)
    for result in results:
        assert "Tr0ub4dor" not in result.out + result.err


def test_a_batch_that_gcloud_cannot_reproduce_gets_no_proposal(ask):
    export = spiked()
    for batch in export.parts["batches"]:
        batch["runtimeConfig"]["repositoryConfig"] = {
            "pypiRepositoryConfig": {"pypiRepository": "internal-pypi"}
        }
    expect(ask(export), cause="executor_oom", origin=SPIKE, impact=METERS.impact, fix=False)


@pytest.mark.parametrize(
    "question",
    [
        "metering_weekly failed",
        "[FIRING:1] shipments_daily has failed (page)",
        "why did run 12345 fail?",
        "run_id=r7",
    ],
)
def test_a_name_that_is_nearly_known_is_not_given_another_runs_failure(ask, question):
    assert ask(spiked(), question).json["summary"].startswith("Nothing here matches")


@pytest.mark.parametrize(
    "question",
    [
        "why did metering fail on Nov 10?",
        "did metering fail on Monday?",
        "was metering ok 2 days ago?",
        "DAG: metering_nightly Task: meter_rollup Execution date: 2025-11-09",
    ],
)
def test_an_earlier_day_is_answered_for_itself(ask, question):
    report = ask(spiked(), question).json
    assert report["status"] == "healthy"
    assert "that you asked about succeeded;" in report["summary"]


def test_successful_runs_do_not_answer_a_question_about_data_that_was_not_seen(ask):
    result = ask(
        Export().add(METERS, today=0),
        "feeder_load is stale",
        only=("batches", "jobs", "tasks", "lineage"),
    )
    assert result.json["status"] == "inconclusive"


def as_csv(rows):
    names = (
        "table_catalog",
        "table_schema",
        "table_name",
        "partition_id",
        "last_modified_time",
        "total_rows",
    )
    lines = [",".join(names)]
    for row in rows:
        lines.append(",".join(row[name] for name in names))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("cut", "reason"),
    [
        (lambda rows: as_csv(rows[:100]), "--max_rows"),
        (lambda rows: as_csv(rows)[:-3], "may be cut short"),
    ],
    ids=["at bq's default limit", "within its last number"],
)
def test_an_export_of_partitions_that_was_cut_blames_no_table(cli, tmp_path, cut, reason):
    export = Export().add(METERS)
    rows = sorted(
        export.parts.pop("partitions"),
        key=lambda row: (row["partition_id"], row["table_name"] == "meter_reads"),
    )
    (export.write(tmp_path) / "partitions.csv").write_text(cut(rows))
    report = cli("diagnose", "--from", tmp_path, "--json").json
    assert report["origin"] is None
    assert "truncated" in [gap["kind"] for gap in report["gap_details"]]
    assert reason in str(report["gaps"])
    assert "up to date" not in report["summary"]


@pytest.mark.parametrize(
    "saved",
    [
        yaml.safe_dump,
        lambda batches: yaml.safe_dump_all(batches, sort_keys=False),
        lambda batches: "# a note\n" * 12 + json.dumps(batches, indent=1),
        lambda batches: json.dumps(
            [batch | {"state": batch["state"].title()} for batch in batches]
        ),
    ],
    ids=["a YAML list", "YAML with the name first", "below comments", "states in another case"],
)
def test_batches_saved_another_way_still_give_a_fix(cli, tmp_path, saved):
    export = spiked()
    (export.write(tmp_path) / "batches.json").write_text(saved(export.parts["batches"]))
    assert (
        cli("diagnose", "--from", tmp_path, "--json").json["proposals"][0]["action"]
        == "dataproc.resubmit_batch"
    )


def test_a_state_that_is_a_number_is_named_and_not_taken_for_running(ask):
    export = Export().add(METERS)
    export.parts["batches"][-1]["state"] = 5
    assert "is not the name of a state" in str(ask(export).json["gaps"])


def test_a_good_table_upstream_of_a_failure_is_not_called_up_to_date(ask):
    report = ask(
        Export().add(METERS, denied(METERS.raw)), f"What is wrong with {METERS.raw} for 2025-11-12?"
    ).json
    assert "up to date" not in report["summary"]


@pytest.mark.parametrize("count_format", ['"{:,}"', "{:.5E}"])
def test_counts_and_times_as_a_spreadsheet_writes_them(cli, tmp_path, count_format):
    export = spiked()
    rows = export.parts.pop("partitions")
    for row in rows:
        row["total_rows"] = count_format.format(int(row["total_rows"]))
        row["last_modified_time"] = row["last_modified_time"].replace("-", "/")
    (export.write(tmp_path) / "partitions.csv").write_text(as_csv(rows))
    report = cli("diagnose", "--from", tmp_path, "--json").json
    assert (report["origin"]["asset"], report["origin"]["change"]) == SPIKE
    assert report["gaps"] == []
