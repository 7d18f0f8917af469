"""The rows that fail a dbt test, and the exposures that an incident affects."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from copilot.triage.diagnose import run_triage
from tests.support.airflow_replies import Replies, minutes
from tests.support.repositories import commit
from tests.support.tool_clients import tools_of
from tools.records import Row
from tools.records.data_tests import FailingRows
from tools.scope import parse_scope

YESTERDAY = datetime.now(UTC).date() - timedelta(days=1)
SETTINGS = '[estate]\nwarehouse = "shop.duckdb"\ndbt = "."\n'
SECRET = "zq-secret-value"
RELATIONS = {name: f'"shop"."main"."{name}"' for name in ("raw", "people", "stg", "orders")}
MODELS = {
    "stg": f"select id as order_id, dt, city, buyer as person_id, state as status, cents "
    f"from {RELATIONS['raw']}",
    "orders": f"select o.*, p.tier from {RELATIONS['stg']} o "
    f"left join {RELATIONS['people']} p on o.person_id = p.id",
}
BAD_ROWS = f"dt = DATE '{YESTERDAY}' AND city = 'york'"


def generic(kind, column, **arguments):
    metadata = {"name": kind, "kwargs": {"column_name": column, **arguments}}
    return f"{kind}_orders_{column}", {"test_metadata": metadata}


def singular(sql):
    return "assert_sane", {"compiled_code": sql.format(RELATIONS["orders"])}


def build_project(folder, fault, name, test):
    with duckdb.connect(folder / "shop.duckdb") as shop:
        shop.execute(f"""
            CREATE TABLE people AS SELECT i AS id, 'gold' AS tier FROM range(20) AS t(i);
            CREATE TABLE raw AS SELECT i AS id, DATE '{YESTERDAY}' - (i // 120)::INT AS dt,
                ['york', 'bath', 'hull'][1 + i % 3] AS city, i % 20 AS buyer, 'paid' AS state,
                100 + i % 7 AS cents
            FROM range(360) AS t(i);
            {fault};
            CREATE TABLE stg AS {MODELS["stg"]};
            CREATE TABLE orders AS {MODELS["orders"]};
        """)
    ids = {name: f"model.shop.{name}" for name in RELATIONS}
    parents = {"stg": [ids["raw"]], "orders": [ids["stg"], ids["people"]]}
    nodes = {
        ids[model]: {
            "relation_name": relation,
            "compiled_code": MODELS.get(model),
            "depends_on": {"nodes": parents.get(model, [])},
        }
        for model, relation in RELATIONS.items()
    }
    test_id = f"test.shop.{name}.0a1b2c"
    read = {"nodes": [ids["people"], ids["orders"]]}
    nodes[test_id] = {"attached_node": ids["orders"], "depends_on": read, **test}
    exposures = {
        f"exposure.shop.{exposure}": {
            "type": "dashboard",
            "owner": {"name": "Finance", "email": "finance@example.com"},
            "depends_on": {"nodes": [ids[model]]},
        }
        for exposure, model in (("takings", "orders"), ("members", "people"))
    }
    now = datetime.now(UTC).isoformat()
    metadata = {"dbt_schema_version": "v12", "invocation_id": "i-1", "generated_at": now}
    message = "Got 40 results, configured to fail if != 0"
    results = [{"unique_id": test_id, "status": "fail", "message": message}]
    (folder / "target").mkdir()
    for file, body in (
        ("manifest", {"nodes": nodes, "exposures": exposures}),
        ("run_results", {"results": results}),
    ):
        (folder / "target" / f"{file}.json").write_text(json.dumps({"metadata": metadata, **body}))


async def ask(folder, settings=SETTINGS):
    tool_client = await tools_of(folder, settings)
    return (await run_triage(parse_scope(""), tool_client)).diagnosis, tool_client


def list_rows(tool_client):
    return [fact for fact in tool_client.facts if isinstance(fact, FailingRows)]


@pytest.mark.parametrize(
    ("change", "test", "count", "column"),
    [
        ("buyer = NULL", generic("not_null", "person_id"), 40, "buyer"),
        (f"state = '{SECRET}'", generic("accepted_values", "status", values=["paid"]), 40, "state"),
        ("buyer = 99", generic("relationships", "person_id", field="id"), 40, "buyer"),
        ("id = id - id % 6", generic("unique", "order_id"), 40, "id"),
        ("cents = -1", singular("select o.dt from {} o -- why\nwhere o.cents < 0"), 40, "cents"),
    ],
)
async def test_failing_rows_are_counted_and_traced(tmp_path, change, test, count, column):
    build_project(tmp_path, f"UPDATE raw SET {change} WHERE {BAD_ROWS}", *test)
    diagnosis, tool_client = await ask(tmp_path)
    tested, _, first = list_rows(tool_client)
    assert (tested.count, tested.rows, tested.days) == (count, 360, {YESTERDAY: count})
    origin = diagnosis.origin
    assert (origin.asset, origin.column, origin.segment) == ("shop.main.raw", column, "city = york")
    assert "first seen in main.raw" in diagnosis.summary
    assert any(tested.query in advice for advice in diagnosis.advice)
    with duckdb.connect(tmp_path / "shop.duckdb") as shop:
        assert len(shop.sql(tested.query).fetchall()) == count
    assert first.is_first
    assert "takings (dashboard, owned by Finance)" in diagnosis.exposures
    assert not any(SECRET in fact.model_dump_json() for fact in list_rows(tool_client))


async def test_nulls_that_a_join_made_first_appear_in_the_model(tmp_path):
    build_project(tmp_path, "DELETE FROM people WHERE id = 3", *generic("not_null", "tier"))
    diagnosis, _ = await ask(tmp_path)
    assert (diagnosis.origin.asset, diagnosis.origin.segment) == (
        "shop.main.orders",
        "person_id = 3",
    )
    assert diagnosis.exposures == ["takings (dashboard, owned by Finance)"]


@pytest.mark.parametrize("allow_rows", [False, True])
async def test_the_listing_runs_only_where_rows_are_allowed(tmp_path, allow_rows):
    build_project(
        tmp_path, "UPDATE raw SET buyer = NULL WHERE id < 2", *generic("not_null", "person_id")
    )
    settings = f"allow_rows = {str(allow_rows).lower()}\n{SETTINGS}"
    diagnosis, tool_client = await ask(tmp_path, settings)
    assert diagnosis.origin.segment is None
    assert not any(isinstance(fact, Row) for fact in tool_client.facts)
    listed = await tool_client.fetch(Row, "query", sql=list_rows(tool_client)[0].query)
    assert len(listed) == (2 if allow_rows else 0)


async def test_a_test_that_is_no_rule_on_rows_is_counted_by_its_own_sql(tmp_path):
    test = singular("with d as (select dt, sum(cents) c from {} group by 1) select * from d")
    build_project(tmp_path, "", *test)
    diagnosis, _ = await ask(tmp_path)
    assert "3 rows fail" in diagnosis.summary
    assert "first seen" not in diagnosis.summary


async def test_a_failed_test_of_a_total_is_explained_by_the_history(tmp_path):
    fault = f"""
        INSERT INTO raw SELECT raw.* REPLACE (id + 1000 * n AS id, dt - 3 * n::INT AS dt)
        FROM raw, range(1, 7) AS copies(n);
        UPDATE raw SET cents = cents * 100 WHERE {BAD_ROWS}
    """
    test = singular("select dt, sum(cents) c from {} group by 1 having sum(cents) > 50000")
    build_project(tmp_path, fault, *test)
    diagnosis, _ = await ask(tmp_path)
    origin = diagnosis.origin
    assert (origin.asset, origin.column, origin.segment) == (
        "shop.main.raw",
        "cents",
        "city = york",
    )
    assert "cents is 100 times its usual size" in diagnosis.summary


async def test_sql_that_the_guard_denies_is_neither_run_nor_printed(tmp_path):
    test = singular("select * from {} where city in (select * from read_csv('cities.csv'))")
    build_project(tmp_path, "", *test)
    diagnosis, _ = await ask(tmp_path)
    assert any("were not counted" in gap.text for gap in diagnosis.gaps)
    assert "read_csv" not in " ".join(diagnosis.advice).lower()


@pytest.mark.parametrize("has_manifest", [True, False])
async def test_a_failed_test_is_found_in_a_task_log(tmp_path, has_manifest):
    name, test = generic("not_null", "person_id")
    build_project(tmp_path, f"UPDATE raw SET buyer = NULL WHERE {BAD_ROWS}", name, test)
    logs = tmp_path / "logs/dag_id=shop/run_id=manual/task_id=dbt_test"
    logs.mkdir(parents=True)
    if has_manifest:
        shutil.move(tmp_path / "target/manifest.json", tmp_path / "logs")
    lines = [
        "{subprocess.py:93} INFO - 02:00:01  Running with dbt=1.9.0",
        f"{{subprocess.py:93}} INFO - 02:00:02  1 of 1 FAIL 40 {name} ... [FAIL 40 in 0.1s]",
        "{taskinstance.py:1225} INFO - Marking task as FAILED. dag_id=shop, task_id=dbt_test",
    ]
    text = "".join(f"[{YESTERDAY}T23:00:00.000+0000] {line}\n" for line in lines)
    (logs / "attempt=1.log").write_text(text)
    diagnosis, _ = await ask(tmp_path, '[estate]\nwarehouse = "shop.duckdb"\nlogs = "logs"\n')
    assert f"40 rows fail on {YESTERDAY}, mostly for city = york" in diagnosis.summary
    assert ("first seen in main.raw" in diagnosis.summary) == has_manifest


def test_a_capture_replays_the_rows_and_the_exposures(cli, tmp_path):
    folder = tmp_path / "shop"
    folder.mkdir()
    fault = f"UPDATE raw SET buyer = NULL WHERE {BAD_ROWS}"
    build_project(folder, fault, *generic("not_null", "person_id"))
    (folder / "sre-copilot.toml").write_text(SETTINGS)
    report = cli("diagnose", "--json", cwd=folder).json
    assert cli("capture", report["incident"], tmp_path / "saved").code == 0
    replayed = cli("diagnose", "--from", tmp_path / "saved", "--json").json
    assert report["exposures"]
    assert all(replayed[name] == report[name] for name in ("summary", "origin", "exposures"))


def test_a_corrected_test_gets_a_build_of_the_models_that_lead_to_it(tmp_path, cli):
    build_project(tmp_path, "UPDATE raw SET buyer = NULL", *generic("not_null", "person_id"))
    path = tmp_path / "target/run_results.json"
    artifact = json.loads(path.read_text())
    artifact["results"] += [
        {
            "unique_id": f"model.shop.{name}",
            "status": "success",
            "relation_name": RELATIONS[name],
            "compiled_code": sql,
        }
        for name, sql in MODELS.items()
    ]
    path.write_text(json.dumps(artifact))
    settings = f'{SETTINGS}replaced = ["main.stg", "main.orders"]\n'
    (tmp_path / "sre-copilot.toml").write_text(f'{settings}[dbt]\ntarget = "a"\nprogram = "true"\n')
    cli("trust", cwd=tmp_path)
    report = cli("diagnose", "--json", cwd=tmp_path).json
    assert report["proposals"] == []
    report = cli("ask", report["incident"], "I fixed it", "--json", cwd=tmp_path).json
    assert [proposal["argv"][2] for proposal in report["proposals"]] == ["--select=stg orders"]


@pytest.mark.parametrize("values", [1, 16], ids=["short name", "long name"])
async def test_a_summary_names_its_test_once_and_is_whole(tmp_path, values):
    name, test = generic("accepted_values", "status", values=["paid"])
    name += "__awaiting" * values
    build_project(tmp_path, f"UPDATE raw SET state = 'x' WHERE {BAD_ROWS}", name, test)
    diagnosis, _ = await ask(tmp_path)
    assert diagnosis.summary.count(name) == 1
    assert "…" not in diagnosis.summary
    assert diagnosis.summary.endswith("mostly for city = york, first seen in main.raw.")


@pytest.mark.parametrize(
    "text",
    [
        "02:00:02  3 of 4 FAIL 14 unique_tides_id ............ [FAIL 14 in 0.04s]",
        "02:00:02  Failure in test unique_tides_id (models/schema.yml)\n"
        "02:00:02    Got 14 results, configured to fail if != 0",
    ],
)
def test_a_summary_from_a_log_names_its_test_once(cli, text):
    summary = cli("diagnose", "--from", "-", "--json", stdin=f"{text}\n").json["summary"]
    assert summary.startswith("unique_tides_id failed: Got 14 results")
    assert summary.count("unique_tides_id") == 1


def test_a_seed_that_fans_out_is_named_and_its_revert_offers_the_rerun(tmp_path, cli):
    build_project(tmp_path, "INSERT INTO people VALUES (3, 'tin')", *generic("unique", "order_id"))
    now = datetime.now(UTC)
    manifest = tmp_path / "target" / "manifest.json"
    content = json.loads(manifest.read_text().replace("model.shop.people", "seed.shop.people"))
    content["nodes"]["model.shop.orders"]["config"] = {"materialized": "table"}
    content["nodes"]["seed.shop.people"]["config"] = {"materialized": "seed"}
    manifest.write_text(json.dumps(content))
    results = tmp_path / "target" / "run_results.json"
    content = json.loads(results.read_text()) | {"args": {"which": "build"}}
    timing = [{"started_at": (now - timedelta(minutes=9)).isoformat()}]
    timing[0]["completed_at"] = timing[0]["started_at"]
    for node, sql in (("model.shop.orders", MODELS["orders"]), ("seed.shop.people", None)):
        content["results"].insert(0, {"unique_id": node, "status": "success", "compiled_code": sql})
    for result in content["results"]:
        result["timing"] = timing
    results.write_text(json.dumps(content))
    settings = f'{SETTINGS}repository = "."\n[dbt]\ntarget = "prod"\nprogram = "true"\n'
    (tmp_path / "sre-copilot.toml").write_text(settings)
    seed = {"seeds/people.csv": "id,tier\n3,gold\n"}
    commit(tmp_path, seed | {".gitignore": "*.duckdb\ntarget\n"}, when=now - timedelta(days=20))
    repeated = {"seeds/people.csv": "id,tier\n3,gold\n3,tin\n"}
    guilty = commit(tmp_path, repeated, when=now - timedelta(hours=1))
    cli("trust", cwd=tmp_path)
    report = cli("diagnose", "--json", cwd=tmp_path).json
    assert f"commit {guilty[:7]} changed the seed seeds/people.csv" in report["summary"]
    assert (report["origin"]["asset"], report["proposals"]) == ("shop.main.people", [])

    commit(tmp_path, seed, when=now - timedelta(minutes=1))
    report = cli("resume", report["incident"], "--json", cwd=tmp_path).json
    assert report["proposals"], report["recovery"]
    [proposal] = report["proposals"]
    assert proposal["argv"][2] == "--select=people orders"


@pytest.mark.parametrize(("passed_hours_ago", "is_blamed"), [(5, True), (1, False)])
async def test_a_seed_is_innocent_if_the_test_has_passed_since(
    tmp_path, passed_hours_ago, is_blamed
):
    name, test = generic("not_null", "tier")
    build_project(tmp_path, "DELETE FROM people WHERE id = 3", name, test)
    now = datetime.now(UTC)
    manifest = tmp_path / "target" / "manifest.json"
    manifest.write_text(manifest.read_text().replace("model.shop.people", "seed.shop.people"))
    seed = {"seeds/people.csv": "id,tier\n3,gold\n4,gold\n", ".gitignore": "*.duckdb\ntarget\n"}
    commit(tmp_path, seed, when=now - timedelta(days=20))
    commit(tmp_path, {"seeds/people.csv": "id,tier\n4,gold\n"}, when=now - timedelta(hours=3))
    airflow = Replies(3)
    airflow.add_dag("shop", None, next_due=None)
    for state, ago in (("success", minutes(60 * passed_hours_ago)), ("failed", minutes(7))):
        airflow.add_run("shop", now - ago, state)
        airflow.add_task("shop", now - ago, "dbt_build", state)
    airflow.write(tmp_path / "airflow")
    tables = 'task_tables = { "shop/dbt_build" = ["shop.main.orders"] }\n'
    diagnosis, _ = await ask(tmp_path, f'{SETTINGS}repository = "."\nlogs = "airflow"\n{tables}')
    assert name in diagnosis.summary
    assert (diagnosis.origin.change == "code_change") == is_blamed


@pytest.mark.parametrize(("is_corrected", "state"), [(True, "recovered"), (False, "unfinished")])
def test_an_incident_outlives_the_results_that_it_came_from(tmp_path, cli, is_corrected, state):
    fault = f"UPDATE raw SET buyer = NULL WHERE {BAD_ROWS}"
    build_project(tmp_path, fault, *generic("not_null", "person_id"))
    (tmp_path / "sre-copilot.toml").write_text(SETTINGS)
    cli("trust", cwd=tmp_path)
    incident = cli("diagnose", "--json", cwd=tmp_path).json["incident"]
    if is_corrected:
        with duckdb.connect(tmp_path / "shop.duckdb") as shop:
            shop.execute("UPDATE raw SET buyer = id % 20")
            for model, sql in MODELS.items():
                shop.execute(f"CREATE OR REPLACE TABLE {model} AS {sql}")
    results = tmp_path / "target" / "run_results.json"
    content = json.loads(results.read_text())
    content["metadata"] |= {"invocation_id": "i-2", "generated_at": datetime.now(UTC).isoformat()}
    content["results"] = [{"unique_id": "model.shop.orders", "status": "success"}]
    results.write_text(json.dumps(content))
    recovery = cli("resume", incident, "--json", cwd=tmp_path).json["recovery"]
    assert recovery["state"] == state, recovery
    assert "Nothing here matches" not in str(recovery)
