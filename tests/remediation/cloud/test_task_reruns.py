"""Reruns of Airflow tasks that run dbt, load a table, wait for data or use their own cluster."""

import json
from datetime import UTC, datetime, time, timedelta

import duckdb
import pytest

from tests.support.fakes.airflow import FakeAirflow2
from tests.support.repositories import commit
from tests.support.world import states
from tools.sources.parsers.task_commands import find_dbt_use

pytestmark = pytest.mark.slow

DAY = timedelta(days=1)
# The run is due at midnight, and a few seconds long, so that it is always in the past.
TONIGHT = datetime.combine(datetime.now(UTC).date(), time(), UTC)
YESTERDAY = (TONIGHT - DAY).date()
RAW, STAGED, FACTS = "shop.raw.orders", "shop.mart.stg_orders", "shop.mart.fct_orders"
OUTAGE = "ConnectionResetError: [Errno 104] Connection reset by peer"
TIMED_OUT = "airflow.exceptions.AirflowSensorTimeout: Sensor has timed out; run duration of 61 s"
DBT_LOG = """\
\x1b[0m00:00:03  1 of 2 START sql view model mart.stg_orders ...... [RUN]
\x1b[0m00:00:03  1 of 2 OK created sql view model mart.stg_orders . [\x1b[32mOK\x1b[0m in 0.2s]
\x1b[0m00:00:04  2 of 2 START sql incremental model mart.fct_orders [RUN]
"""
DBT_COMMAND = """cd dbt && dbt run --vars '{"day": "DAY"}'"""


class Shop:
    """An Airflow 2 DAG of wait, load and transform, with a DuckDB warehouse and a dbt manifest."""

    def __init__(self, airflow, folder):
        self.airflow = airflow
        self.folder = folder
        self.ran = []
        self.tasks = {
            "wait": ("FileSensor", {"filepath": "/landing/DAY/_DONE"}),
            "load": ("BashOperator", {"bash_command": "python load.py DAY"}),
            "transform": ("BashOperator", {"bash_command": DBT_COMMAND}),
        }
        self.writes = {"load": RAW, "transform": FACTS}
        self.days_back = 1
        airflow.on_clear = self._run
        self.query(f"""
            CREATE SCHEMA raw;
            CREATE SCHEMA mart;
            CREATE TABLE {RAW} AS
                SELECT range AS order_id, DATE '{YESTERDAY}' - (1 + range % 11)::INT AS day, 5 cents
                FROM range(1100);
            CREATE TABLE {FACTS} AS FROM {RAW};
            CREATE VIEW {STAGED} AS SELECT order_id, day, cents FROM raw.orders;
        """)
        self.write_manifest(unique_key="order_id")

    def query(self, sql):
        with duckdb.connect(self.folder / "shop.duckdb") as warehouse:
            return warehouse.execute(sql).fetchall()

    def fill(self, table, rows=100):
        self.query(f"INSERT INTO {table} SELECT 5000 + range, '{YESTERDAY}', 5 FROM range({rows})")

    def write_manifest(self, **incremental):
        def node(table, parent, **config):
            relation = ".".join(f'"{part}"' for part in table.split("."))
            return {"relation_name": relation, "config": config, "depends_on": {"nodes": parent}}

        manifest = {
            "metadata": {"dbt_schema_version": "manifest/v12.json"},
            "sources": {"source.shop.raw.orders": node(RAW, [])},
            "nodes": {
                "model.shop.stg_orders": node(
                    STAGED, ["source.shop.raw.orders"], materialized="view"
                ),
                "model.shop.fct_orders": node(
                    FACTS, ["model.shop.stg_orders"], materialized="incremental", **incremental
                ),
            },
        }
        (self.folder / "target").mkdir(exist_ok=True)
        (self.folder / "target/manifest.json").write_text(json.dumps(manifest))

    def fail_at(self, failed, error=OUTAGE, still_run=()):
        """Add five good nights, and a night on which one task fails and blocks the later ones."""
        names = list(self.tasks)
        self.airflow.downstream["shop"] = {
            name: names[index + 1 : index + 2] for index, name in enumerate(names)
        }
        for back in range(6):
            for index, name in enumerate(names):
                state = "success"
                if back == 0 and index >= names.index(failed) and name not in still_run:
                    state = "failed" if name == failed else "upstream_failed"
                self._add_instance(name, TONIGHT - back * DAY, state, error)
        for name in names[: names.index(failed)]:
            if name in self.writes:
                self.fill(self.writes[name])

    def _add_instance(self, name, due, state, error):
        operator, _ = self.tasks[name]
        run_id = f"scheduled__{due.isoformat()}"
        started = due + timedelta(seconds=10 * list(self.tasks).index(name))
        has_run = state != "upstream_failed"
        self.airflow.task_instances.append(
            {
                "dag_id": "shop",
                "dag_run_id": run_id,
                "task_id": name,
                "operator": operator,
                "state": state,
                "try_number": int(has_run),
                "max_tries": 0,
                "execution_date": due.isoformat(),
                "start_date": started.isoformat(),
                "end_date": (started + timedelta(seconds=5)).isoformat(),
                "rendered_fields": self._render(name, due) if has_run else {},
            }
        )
        log = DBT_LOG if name == "transform" else ""
        self.airflow.logs["shop", run_id, name, 1] = log if state == "success" else error

    def _render(self, name, due):
        day = str((due - self.days_back * DAY).date())
        return {key: value.replace("DAY", day) for key, value in self.tasks[name][1].items()}

    def _run(self, cleared):
        for task in cleared:
            now = datetime.now(UTC).isoformat()
            self.ran.append(task["task_id"])
            if task["task_id"] in self.writes:
                self.fill(self.writes[task["task_id"]])
            tries = task["try_number"] + 1
            task.update(state="success", start_date=now, end_date=now, try_number=tries)
            task["rendered_fields"] = self._render(task["task_id"], TONIGHT)


@pytest.fixture
def shop(isolated, monkeypatch):
    monkeypatch.setenv("SRE_COPILOT_AIRFLOW_USERNAME", "user")
    monkeypatch.setenv("SRE_COPILOT_AIRFLOW_PASSWORD", "pw")
    with FakeAirflow2() as airflow:
        yield Shop(airflow, isolated)


@pytest.fixture
def diagnose(shop, settings, cli):
    def run(question="", **more):
        estate = {"estate__warehouse": "shop.duckdb", "estate__dbt": "."}
        settings(estate__airflow=shop.airflow.url, **estate, **more)
        return cli("diagnose", question, "--json").json

    return run


def list_writes(report):
    """Return how each task of the first proposal writes each of its tables."""
    return {
        rerun["name"]: {write["table"]: write["how"] for write in rerun["writes"]}
        for rerun in report["proposals"][0]["reruns"]
    }


def list_checks(report):
    return " ".join(check["text"] for check in report["recovery"]["checks"])


def test_a_task_that_runs_dbt_has_its_models_reviewed_and_verified(shop, diagnose, approve):
    # The task is given the day on which it runs, and writes the day before.
    shop.days_back = 0
    shop.fail_at("transform")
    report = diagnose()
    assert list_writes(report) == {"transform": {STAGED: "replace", FACTS: "merge"}}
    assert report["impact"] == [STAGED, FACTS]

    report = approve(report).json
    assert report["recovery"]["state"] == "recovered"
    assert f"mart.fct_orders has 100 rows for {YESTERDAY}" in list_checks(report)
    assert diagnose()["status"] == "healthy"


@pytest.mark.parametrize("is_repeatable", [True, False])
def test_a_green_task_that_ran_before_its_input_is_offered_after_the_fix(
    shop, diagnose, approve, is_repeatable
):
    del shop.tasks["wait"]
    load_with_sql(shop, "INSERT INTO raw.orders FROM read_csv('/in/{{ ds }}.csv')")
    commit(
        shop.folder / "code", {"sql/sum.sql": "INSERT INTO mart.totals SELECT * FROM raw.orders"}
    )
    shop.query(f"CREATE TABLE mart.totals AS FROM {RAW}; DROP TABLE {FACTS}")
    (shop.folder / "target/manifest.json").unlink()
    shop.tasks["transform"] = ("BashOperator", {"bash_command": "python run.py sql/sum.sql DAY"})
    shop.writes["transform"] = "shop.mart.totals"
    shop.fail_at("load", still_run=["transform"])
    shop.airflow.downstream["shop"] = {"load": [], "transform": []}
    repeatable = ["load", "transform"] if is_repeatable else ["load"]
    report = approve(diagnose(estate__repository="code", estate__repeatable=repeatable)).json
    if not is_repeatable:
        assert states(report) == [("airflow.retry_task", "verified")]
        assert "repeatable" in report["recovery"]["to_do"][0]
        return
    assert states(report)[1:] == [("airflow.rerun_task", "pending")], report["recovery"]
    assert approve(report).json["recovery"]["state"] == "recovered"


def test_a_green_retry_that_wrote_nothing_is_no_recovery(shop, diagnose, approve, monkeypatch):
    shop.fail_at("transform")
    del shop.writes["transform"]
    monkeypatch.setattr("copilot.remediation.watching._MAX_ERRORS_IN_A_ROW", 1)
    report = approve(diagnose()).json
    assert (states(report)[0][1], report["recovery"]["state"]) == ("failed", "unfinished")


def test_a_model_that_appends_is_not_run_over_its_rows(shop, diagnose):
    shop.write_manifest(incremental_strategy="append")
    shop.fail_at("transform")
    shop.fill(FACTS, rows=40)
    report = diagnose()
    assert report["proposals"] == []
    assert "transform appends to mart.fct_orders" in report["denied"][0]["reason"]


def load_with_sql(shop, sql):
    """Make the load task run a committed SQL file, from the folder where it is deployed."""
    shop.tasks["load"] = ("BashOperator", {"bash_command": "python run.py /srv/sql/load.sql DAY"})
    commit(shop.folder / "code", {"sql/load.sql": sql})


def test_a_sql_file_that_appends_is_not_run_over_its_rows(shop, diagnose):
    load_with_sql(shop, "INSERT INTO raw.orders FROM read_csv('/in/{{ ds }}.csv')")
    shop.fail_at("load")
    shop.fill(RAW, rows=40)
    report = diagnose(estate__repository="code")
    assert (report["impact"][0], report["proposals"]) == (RAW, [])
    assert "load appends to raw.orders" in report["denied"][0]["reason"]


def test_the_impact_follows_the_sql_of_blocked_tasks(shop, diagnose):
    load_with_sql(shop, "INSERT INTO raw.orders FROM read_csv('/in/{{ ds }}.csv')")
    shop.query("CREATE TABLE mart.totals (day DATE, cents INT)")
    totals = "INSERT INTO mart.totals SELECT day, sum(cents) FROM raw.orders GROUP BY day"
    commit(shop.folder / "code", {"sql/sum.sql": totals})
    shop.tasks["transform"] = ("BashOperator", {"bash_command": "duckdb shop.duckdb < sql/sum.sql"})
    shop.fail_at("load")
    assert "shop.mart.totals" in diagnose(estate__repository="code")["impact"]


def test_the_program_that_runs_a_sql_file_may_write_more(shop, diagnose):
    load_with_sql(shop, "INSERT INTO raw.orders FROM read_csv('/in/{{ ds }}.csv')")
    shop.fail_at("load")
    assert diagnose(estate__repository="code")["proposals"] == []


def test_a_rerun_of_an_old_day_does_not_hide_the_newest_day(shop, diagnose):
    del shop.tasks["transform"]
    load_with_sql(shop, "INSERT INTO raw.orders FROM read_csv('/in/{{ ds }}.csv')")
    shop.fail_at("load", still_run=["load"])
    shop.fill(RAW, rows=20)
    now = datetime.now(UTC).isoformat()
    shop.airflow.task_instances[3].update(start_date=now, end_date=now, try_number=2)
    report = diagnose(estate__repository="code")
    assert (report["status"], report["day"]) == ("diagnosed", str(YESTERDAY))


def test_health_says_so_if_no_table_could_be_checked(shop, diagnose):
    del shop.tasks["transform"]
    shop.fail_at("load", still_run=["load"])
    report = diagnose()
    assert (report["status"], "No data was checked" in report["advice"][0]) == ("healthy", True)


def test_a_task_that_logged_no_error_is_named_by_its_own_day(shop, diagnose):
    shop.fail_at("load", still_run=list(shop.tasks))
    [old, *_] = [task for task in shop.airflow.task_instances[3:] if task["task_id"] == "load"]
    now = datetime.now(UTC).isoformat()
    old.update(state="failed", start_date=None, end_date=now, rendered_fields={})
    shop.airflow.logs["shop", old["dag_run_id"], "load", 1] = "INFO - Pre task execution"
    report = diagnose(f"why did load fail on {YESTERDAY}?")
    assert str(TONIGHT.date()) not in report["summary"]
    assert "logged no error" in report["advice"][0]


def test_a_corrected_cause_says_why_it_brings_no_rerun(shop, diagnose, cli):
    load_with_sql(shop, "SELECT 1 / 0")
    shop.fail_at("load", error="ZeroDivisionError: division by zero")
    incident = diagnose(estate__repository="code")["incident"]
    commit(shop.folder / "code", {"sql/load.sql": "SELECT 1"}, when=datetime.now(UTC))
    report = cli("show", incident, "--json").json
    assert "code has changed" in report["recovery"]["to_do"][-1]
    assert f"propose {incident} airflow.retry_task" in list_checks(report)


def test_a_task_that_does_more_than_run_dbt_is_not_safe_because_its_models_are(shop, diagnose):
    shop.tasks["transform"] = ("BashOperator", {"bash_command": f"python x.py && {DBT_COMMAND}"})
    shop.fail_at("transform")
    assert [refusal["rule"] for refusal in diagnose()["denied"]] == ["unknown-safety"]
    report = diagnose(estate__task_tables__transform=["mart.fct_orders"])
    assert states(report) == [("airflow.retry_task", "pending")]


def test_each_task_of_cosmos_is_linked_to_its_model(shop, diagnose):
    del shop.tasks["transform"]
    shop.tasks["marts.stg_orders_run"] = ("DbtRunLocalOperator", {"vars": "{'day': 'DAY'}"})
    shop.tasks["marts.fct_orders.run"] = ("DbtRunLocalOperator", {"vars": "{'day': 'DAY'}"})
    shop.tasks["marts.fct_orders.test"] = ("DbtTestLocalOperator", {})
    shop.fail_at("marts.stg_orders_run")
    assert list_writes(diagnose()) == {
        "marts.stg_orders_run": {STAGED: "replace"},
        "marts.fct_orders.run": {FACTS: "merge"},
        "marts.fct_orders.test": {},
    }


def test_an_outlet_names_the_table_of_a_loader(shop, diagnose, approve):
    shop.fail_at("load")
    shop.airflow.outlets["shop", "load"] = ["postgres://db:5432/other.raw.orders"]
    report = diagnose()
    assert report["impact"] == [RAW, STAGED, FACTS]
    assert report["proposals"][0]["reruns"][0]["safety"] == "empty"

    report = approve(report).json
    assert report["recovery"]["state"] == "recovered"
    assert f"mart.fct_orders has 100 rows for {YESTERDAY}" in list_checks(report)


def test_a_run_that_the_fix_triggered_is_waited_for(shop, diagnose, approve, cli):
    def run_and_trigger(cleared, run=shop.airflow.on_clear):
        run(cleared)
        shop.airflow.task_instances.append(consumer)

    del shop.tasks["transform"]
    shop.fail_at("load")
    asset = "postgres://db:5432/other.raw.orders"
    shop.airflow.outlets["shop", "load"] = [asset]
    shop.airflow.consumers[asset] = ["marts"]
    consumer = shop.airflow.task_instances[-1] | {
        "dag_id": "marts",
        "dag_run_id": "dataset_triggered__1",
        "task_id": "build",
        "state": "running",
        "end_date": None,
    }
    shop.airflow.on_clear = run_and_trigger
    report = approve(diagnose()).json
    assert report["recovery"]["state"] == "waiting"
    assert "marts/dataset_triggered__1 is still running" in report["recovery"]["to_do"][0]

    shop.fill(FACTS)
    consumer["state"] = "success"
    assert cli("resume", report["incident"], "--json").json["recovery"]["state"] == "recovered"


def test_a_broken_view_does_not_block_the_rerun_that_rebuilds_it(shop, diagnose, approve):
    def rebuild_and_run(cleared, run=shop.airflow.on_clear):
        shop.query(f"CREATE OR REPLACE VIEW {STAGED} AS FROM raw.orders")
        run(cleared)

    shop.fail_at("transform")
    shop.query(f"ALTER TABLE {RAW} RENAME cents TO total_cents")
    shop.airflow.on_clear = rebuild_and_run
    assert approve(diagnose()).json["recovery"]["state"] == "recovered"


def test_a_sensor_is_run_again_when_the_table_that_it_waited_for_has_landed(shop, diagnose, cli):
    del shop.tasks["load"]
    shop.fail_at("wait", TIMED_OUT)
    incident = diagnose()["incident"]
    report = cli("resume", incident, "--json").json
    assert (report["proposals"], report["recovery"]["state"]) == ([], "waiting")
    assert "resume" not in str(report["recovery"]["to_do"])

    shop.fill(RAW)
    assert states(cli("show", incident, "--json").json) == [("airflow.retry_task", "pending")]


def test_resuming_runs_a_sensor_whose_file_cannot_be_seen(shop, diagnose, cli):
    shop.fail_at("wait", TIMED_OUT)
    report = diagnose()
    assert (report["origin"], report["recovery"]["state"]) == (None, "waiting")
    assert cli("show", report["incident"], "--json").json["proposals"] == []
    [proposal] = cli("resume", report["incident"], "--json").json["proposals"]
    assert (proposal["action"], proposal["state"]) == ("airflow.retry_task", "pending")
    assert "cannot be seen from here" in proposal["cautions"][0]


@pytest.fixture
def own_cluster(shop):
    """The DAG makes a cluster, runs two jobs on it, and deletes it whatever they did."""
    shop.tasks = {
        "up": ("DataprocCreateClusterOperator", {}),
        "clean": ("DataprocSubmitJobOperator", {}),
        "enrich": ("DataprocSubmitJobOperator", {}),
        "down": ("DataprocDeleteClusterOperator", {}),
    }
    shop.fail_at("enrich", still_run=["down"])


def test_a_retry_makes_the_deleted_cluster_again(shop, own_cluster, diagnose, approve):
    report = diagnose(estate__repeatable=["enrich"])
    assert "The tables that clean writes are not known" in report["denied"][0]["reason"]
    report = approve(diagnose(estate__repeatable=["clean", "enrich"])).json
    assert shop.ran == ["up", "clean", "enrich", "down"]
    assert report["recovery"]["state"] == "recovered"


@pytest.mark.parametrize(
    ("task", "refusals"),
    [
        ("create_etl_cluster", []),
        ("create_cluster_table", ["unknown-safety"]),
        ("create_customer_cluster", ["unknown-safety"]),
        ("load_and_stop_cluster", ["unknown-safety"]),
    ],
)
def test_a_task_that_only_mentions_a_cluster_may_write(shop, diagnose, task, refusals):
    shop.tasks = {task: ("BashOperator", {"bash_command": "./run.sh DAY"})}
    shop.fail_at(task)
    assert [refusal["rule"] for refusal in diagnose()["denied"]] == refusals


def test_a_green_dag_run_with_a_failed_task_is_no_recovery(shop, own_cluster, diagnose, approve):
    def fail_again(cleared, run=shop.airflow.on_clear):
        run(cleared)
        for task in cleared:
            task["state"] = "failed" if task["task_id"] == "enrich" else "success"

    shop.airflow.on_clear = fail_again
    report = approve(diagnose(estate__repeatable=["clean", "enrich"])).json
    assert report["recovery"]["state"] == "unfinished"
    assert "is green, but enrich has failed" in list_checks(report)


@pytest.mark.parametrize(
    ("command", "use"),
    [
        ("source /venv/bin/activate; cd /dbt && DAY=1 /venv/bin/dbt build -s 'a;b'", "builds"),
        ('"$VENV/bin/dbt" deps && dbt --no-use-colors run \\\n  --select tag:daily', "builds"),
        ("dbt source freshness && dbt test | tee out.log", "reads"),
        ("dbt run && dbt run-operation add_rows", "among_other_work"),
        ('dbt run --vars "{day: $(./load.sh)}"', "among_other_work"),
        ("./load.sh & dbt run", "among_other_work"),
        ("cd /opt/dbt && python load.py", None),
    ],
)
def test_a_command_is_only_dbt_if_nothing_else_in_it_can_write(command, use):
    assert find_dbt_use("BashOperator", {"bash_command": command}) == use


def test_a_task_that_names_no_day_is_not_run_over_duplicates(shop, diagnose, cli):
    shop.tasks["transform"] = ("BashOperator", {"bash_command": "dbt build"})
    shop.fail_at("transform", error="ZeroDivisionError: division by zero")
    shop.fill(RAW, rows=35)
    report = cli("ask", diagnose()["incident"], "run it again", "--json").json
    assert report["proposals"] == []
    assert f"raw.orders has duplicates for {YESTERDAY}" in report["denied"][0]["reason"]


def test_a_task_that_is_declared_to_write_no_table_is_safe_to_retry(shop, diagnose, approve):
    shop.tasks = {"fct_orders": ("BashOperator", {"bash_command": "./mail.sh DAY"})}
    shop.fail_at("fct_orders")
    report = diagnose(estate__task_tables__fct_orders=[])
    assert list_writes(report) == {"fct_orders": {}}
    assert (report["proposals"][0]["risk"], report["impact"]) == ("medium", [])
    assert "Nothing says which tables" not in str(report["gaps"])
    recovery = approve(report).json["recovery"]
    assert (recovery["state"], recovery["to_do"]) == ("recovered", [])


def test_a_plan_goes_on_when_its_first_run_shows_which_tables_it_writes(
    shop, diagnose, approve, cli
):
    def run_and_log(cleared, run=shop.airflow.on_clear):
        run(cleared)
        for task in cleared:
            shop.airflow.logs["shop", task["dag_run_id"], "transform", 2] = DBT_LOG

    shop.tasks = {"transform": ("BashOperator", {"bash_command": "dbt build"})}
    shop.writes = {}
    shop.fail_at("transform")
    del shop.airflow.task_instances[3:]
    for task in shop.airflow.task_instances:
        task["state"] = "failed"
        shop.airflow.logs["shop", task["dag_run_id"], "transform", 1] = OUTAGE
    shop.airflow.on_clear = run_and_log
    report = cli("ask", diagnose()["incident"], "retry all of them", "--json").json
    [plan] = report["proposals"]
    assert plan["risk"] == "high"
    approval = ("--digest", plan["digest"], "--confirm", plan["target"], "--json")
    report = cli("approve", report["incident"], *approval).json
    assert shop.ran == ["transform"] * 3
    assert report["recovery"]["state"] == "recovered"
    assert "No table could be counted" not in str(report["recovery"]["to_do"])


@pytest.mark.parametrize("is_doubled", [True, False])
def test_a_retry_is_refused_if_an_earlier_tasks_table_is_doubled(shop, diagnose, is_doubled):
    shop.tasks = {
        "load": shop.tasks["load"],
        "pause": ("EmptyOperator", {}),
        "send": ("BashOperator", {"bash_command": "send DAY"}),
    }
    shop.fail_at("send")
    if is_doubled:
        shop.fill(RAW)
    report = diagnose("send", estate__task_tables__load=["raw.orders"], estate__repeatable=["send"])
    assert len(report["proposals"]) == (0 if is_doubled else 1)
    assert ("raw.orders has duplicates" in str(report["denied"])) == is_doubled


@pytest.mark.parametrize("task", ["load", "transform"])
def test_a_green_task_that_left_no_rows_is_offered_again_on_request(shop, diagnose, cli, task):
    shop.tasks = {name: shop.tasks[name] for name in ("load", "transform")}
    shop.fail_at("load", still_run=("load", "transform"))
    if task == "transform":
        shop.fill(RAW)
    question = f"{shop.writes[task]} is missing {YESTERDAY}"
    report = diagnose(question, estate__task_tables__load=["raw.orders"])
    report = cli("ask", report["incident"], "its input is there now, rerun it", "--json").json
    assert states(report) == [("airflow.rerun_task", "pending")], report["answers"]
    assert report["proposals"][0]["reruns"][0]["name"] == task


def test_clearing_a_whole_run_is_not_called_safe(shop, diagnose, cli):
    shop.fail_at("transform")
    report = cli(
        "ask", diagnose()["incident"], "should I just clear the entire DAG?", "--json"
    ).json
    text = report["answers"][-1]["text"]
    assert text.startswith("Running all of it again is not known to be safe")
    assert "cannot double rows" in text
    assert "Without a model" not in text
