"""Tables whose last build is not on record, because a later dbt command replaced its results."""

import json
import uuid
from datetime import UTC, datetime, time, timedelta

import duckdb
import pytest
import time_machine

NOON = datetime.combine(datetime.now(UTC).date(), time(12), UTC)
SCHEMAS = "https://schemas.getdbt.com/dbt"
PARENTS = {"stg_tides": "tides", "tides_daily": "stg_tides", "winds_daily": "winds"}


def name_node(table):
    return f"model.coast.{table}" if table in PARENTS else f"source.coast.main.{table}"


def describe_node(table):
    return {
        "unique_id": name_node(table),
        "resource_type": "model" if table in PARENTS else "source",
        "name": table,
        "database": "coast",
        "schema": "main",
        "relation_name": f'"coast"."main"."{table}"',
        "config": {"materialized": "table"},
        "depends_on": {"nodes": [name_node(PARENTS[table])] if table in PARENTS else []},
    }


def write_partial_build(target):
    target.mkdir(parents=True)
    manifest = {
        "metadata": {"dbt_schema_version": f"{SCHEMAS}/manifest/v12.json"},
        "nodes": {name_node(table): describe_node(table) for table in PARENTS},
        "sources": {name_node(table): describe_node(table) for table in ("tides", "winds")},
    }
    at = (NOON - timedelta(hours=1)).isoformat()
    timing = [{"name": "execute", "started_at": at, "completed_at": at}]
    results = {
        "metadata": {
            "dbt_schema_version": f"{SCHEMAS}/run-results/v6.json",
            "invocation_id": str(uuid.uuid4()),
            "generated_at": at,
        },
        "results": [{"unique_id": name_node("stg_tides"), "status": "success", "timing": timing}],
    }
    (target / "manifest.json").write_text(json.dumps(manifest))
    (target / "run_results.json").write_text(json.dumps(results))


@pytest.fixture
def ask(tmp_path, cli):
    def ask(*arguments, behind=(), nightly_ages=()):
        write_partial_build(tmp_path / "dbt/target")
        with duckdb.connect(tmp_path / "coast.duckdb") as database:
            for table in ("tides", "winds", *PARENTS):
                database.execute(
                    f"create table {table} as select date '{NOON.date()}' - age::int as day, n "
                    f"from range({2 if table in behind else 1}, 30) a(age), range(50) b(n)"
                )
        (tmp_path / "logs").mkdir()
        for age in nightly_ages:
            at = NOON - timedelta(days=age, hours=-2 if 0 not in nightly_ages else 5)
            (tmp_path / f"logs/nightly-{at:%F}.log").write_text(
                f"{at:%F %T} INFO Starting nightly\n{at:%F %T} INFO nightly finished successfully\n"
            )
        settings = 'estate = { logs = "logs", dbt = "dbt", warehouse = "coast.duckdb" }'
        (tmp_path / "sre-copilot.toml").write_text(settings)
        with time_machine.travel(NOON):
            return cli(*arguments, "--json", cwd=tmp_path).json

    return ask


@pytest.mark.parametrize("command", [["status"], ["diagnose", "is everything ok now?"]])
@pytest.mark.parametrize("table", ["tides_daily", "winds_daily"])
def test_a_model_behind_its_input_is_not_healthy(ask, command, table):
    report = ask(*command, behind=[table])
    assert report["status"] == "inconclusive"
    assert f"main.{table} has no rows for" in json.dumps(report)


@pytest.mark.parametrize(
    ("ages", "status"), [((0, 1, 2), "diagnosed"), ((1, 2, 3), "inconclusive")]
)
def test_it_is_late_once_every_daily_job_has_run(ask, ages, status):
    assert ask("diagnose", behind=["tides_daily"], nightly_ages=ages)["status"] == status


def test_a_partial_build_of_full_tables_is_healthy(ask):
    assert ask("status")["status"] == "healthy"


def test_a_table_that_its_job_has_left_out_is_missing_its_day(tmp_path, cli):
    with duckdb.connect(tmp_path / "coast.duckdb") as database:
        for table, first_age in (("tides", 1), ("tides_daily", 2)):
            database.execute(
                f"create table {table} as select date '{NOON.date()}' - age::int as day, n "
                f"from range({first_age}, 30) a(age), range(50) b(n)"
            )

    def describe_run(age, job, inputs, outputs):
        datasets = {
            side: [{"namespace": "duckdb", "name": f"coast.main.{table}"} for table in tables]
            for side, tables in (("inputs", inputs), ("outputs", outputs))
        }
        at = (NOON - timedelta(days=age, hours=5)).isoformat()
        run = {"run": {"runId": f"{job}-{age}"}, "job": {"name": job}}
        return json.dumps({"eventType": "COMPLETE", "eventTime": at, **run, **datasets})

    events = [
        describe_run(1, "marts", ["tides"], ["tides_daily", "tides_copy"]),
        describe_run(0, "marts", ["tides"], ["tides_copy"]),
    ]
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/events.jsonl").write_text("\n".join(events))
    settings = 'estate = { logs = "logs", warehouse = "coast.duckdb" }'
    (tmp_path / "sre-copilot.toml").write_text(settings)
    with time_machine.travel(NOON):
        report = cli("diagnose", "is main.tides_daily ok?", "--json", cwd=tmp_path).json
    assert "has succeeded since without writing it" in report["summary"]
