"""A DAG whose last task writes a small table, and nothing says which tables that task reads."""

import json
from datetime import UTC, datetime, time, timedelta

import duckdb
import pytest
import time_machine

from tests.support.fakes.airflow import FakeAirflow2
from tests.support.repositories import commit
from tests.support.timed_runs import DAY, task

NOON = datetime.combine(datetime.now(UTC).date(), time(12), UTC)
DUE = NOON.replace(hour=2)
YESTERDAY = (NOON - DAY).date()
TASK_TABLES = {
    "load_loans": ["raw.loans"],
    "transform": ["main.dues"],
    "post_fines": ["billing.branch_fines"],
}
BUILD = """CREATE OR REPLACE TABLE main.dues AS
    SELECT day, branch, avg(pence) AS pence FROM raw.loans GROUP BY ALL"""
POST = "CREATE OR REPLACE TABLE billing.branch_fines AS FROM main.dues"
SCALE = f"UPDATE raw.loans SET pence = pence * {{}} WHERE day = '{YESTERDAY}' AND branch = 'b1'"


class Library:
    def __init__(self, folder, airflow, cli):
        self.folder = folder
        self.airflow = airflow
        self._cli = cli
        self.query(
            "CREATE SCHEMA raw; CREATE SCHEMA billing",
            f"""CREATE TABLE raw.loans AS
                SELECT DATE '{YESTERDAY}' - age::INT AS day, 'b' || n % 4 AS branch, n AS shelf,
                    (100 + hash(age, n) % 9)::DOUBLE AS pence
                FROM range(35) AS a(age), range(80) AS b(n)""",
            BUILD,
            POST,
        )
        manifest = {
            "metadata": {"dbt_schema_version": "manifest/v12.json"},
            "sources": {"source.library.raw.loans": {"relation_name": "library.raw.loans"}},
            "nodes": {
                "model.library.dues": {
                    "relation_name": "library.main.dues",
                    "depends_on": {"nodes": ["source.library.raw.loans"]},
                }
            },
        }
        (folder / "target").mkdir()
        (folder / "target/manifest.json").write_text(json.dumps(manifest))
        for age in range(3):
            for position, name in enumerate(TASK_TABLES):
                instance = task(name, DUE - age * DAY, 10 * position, 5, dag="library")
                airflow.task_instances.append(instance)
                airflow.logs["library", instance["dag_run_id"], name, 1] = "INFO - Done"
        self.declare(*TASK_TABLES)

    def query(self, *statements):
        with duckdb.connect(self.folder / "library.duckdb") as warehouse:
            for statement in statements:
                warehouse.execute(statement)

    def declare(self, *tasks, **others):
        tables = {name: TASK_TABLES[name] for name in tasks} | others
        lines = ["[estate]", f'airflow = "{self.airflow.url}"', 'warehouse = "library.duckdb"']
        lines += ['repository = "."'] if (self.folder / ".git").exists() else []
        lines += ['dbt = "."', *(f"task_tables.{name} = {tables[name]}" for name in tables)]
        (self.folder / "sre-copilot.toml").write_text("\n".join(lines))
        self._cli("trust")

    def run_again(self, name, minutes):
        """Make the task of the newest DAG run start this long after the diagnosis."""
        instance = next(item for item in self.airflow.task_instances if item["task_id"] == name)
        instance["start_date"] = (NOON + timedelta(minutes=minutes)).isoformat()
        instance["end_date"] = (NOON + timedelta(minutes=minutes + 1)).isoformat()

    def diagnose_and_correct(self):
        self.query(SCALE.format(1000), BUILD, POST)
        incident = self.run("diagnose", "main.dues looks wrong")["incident"]
        self.query(SCALE.format(0.001), BUILD)
        return incident

    def run(self, *arguments):
        return self._cli(*arguments, "--json").json


@pytest.fixture
def library(isolated, monkeypatch, cli):
    monkeypatch.setenv("SRE_COPILOT_AIRFLOW_USERNAME", "user")
    monkeypatch.setenv("SRE_COPILOT_AIRFLOW_PASSWORD", "pw")
    with time_machine.travel(NOON), FakeAirflow2() as airflow:
        yield Library(isolated, airflow, cli)


def test_wrong_data_has_not_recovered_until_a_later_tasks_table_has(library):
    library.query(SCALE.format(1000), BUILD, POST)
    report = library.run("diagnose", "billing.branch_fines looks wrong")
    assert "source" not in report["summary"]
    assert "main.dues" in report["advice"][0]

    incident = library.run("diagnose", "main.dues looks wrong")["incident"]
    library.query(SCALE.format(0.001), BUILD)
    recovery = library.run("resume", incident)["recovery"]
    assert recovery["state"] == "unfinished"
    assert "billing.branch_fines" in recovery["to_do"][0]
    library.query(POST)
    assert library.run("resume", incident)["recovery"]["state"] == "recovered"


def move_posting_to_own_dag(library, command=""):
    for instance in library.airflow.task_instances:
        if instance["task_id"] == "post_fines":
            instance.update(dag_id="billing", rendered_fields={"bash_command": command})


def test_another_dags_table_of_unknown_lineage_must_not_hold_the_fault(library):
    move_posting_to_own_dag(library)
    incident = library.diagnose_and_correct()
    recovery = library.run("resume", incident)["recovery"]
    assert recovery["state"] == "unfinished"
    assert "billing.branch_fines" in recovery["to_do"][0]
    library.query(POST)
    assert library.run("resume", incident)["recovery"]["state"] == "recovered"


COPY = "INSERT INTO billing.branch_fines SELECT * FROM main.dues WHERE day ="


@pytest.mark.parametrize(
    ("command", "code", "is_linked"),
    [
        ("python /opt/jobs/post.py", f"db.execute(f\"{COPY} '{{days[0]}}'\")", True),
        ("python3 -m jobs.post", f'SQL = """\n  {COPY} %(day)s\n"""', True),
        ("python /opt/jobs/post.py", f'"""{COPY} 1"""\n# {COPY} 1', False),
    ],
)
def test_the_sql_in_a_tasks_program_is_lineage(library, command, code, is_linked):
    commit(library.folder, {"jobs/post.py": code}, when=NOON - 60 * DAY)
    library.declare("load_loans", "transform")
    move_posting_to_own_dag(library, command)
    library.query(SCALE.format(1000), BUILD, POST)
    report = library.run("diagnose", "main.dues looks wrong")
    assert ("library.billing.branch_fines" in report["impact"]) == is_linked
    if is_linked:
        report = library.run("diagnose", "billing.branch_fines looks wrong")
        assert report["origin"]["asset"] == "library.raw.loans"


@pytest.mark.parametrize("tables", [{}, {"post_fines": ["ledger.elsewhere"]}])
def test_a_later_task_that_cannot_be_checked_has_to_run_again(library, tables):
    library.declare("load_loans", "transform", **tables)
    incident = library.diagnose_and_correct()
    # It ran again too early: before its input was rebuilt.
    library.run_again("post_fines", 5)
    library.run_again("transform", 10)
    recovery = library.run("resume", incident)["recovery"]
    assert recovery["state"] == "unfinished"
    assert "post_fines" in recovery["to_do"][0]
    library.run_again("post_fines", 15)
    assert library.run("resume", incident)["recovery"]["state"] == "recovered"


def test_a_later_task_that_writes_no_table_holds_nothing_up(library):
    library.declare("load_loans", "transform")
    incident = library.diagnose_and_correct()
    # The next night's run does not redo the bad day.
    for position, name in enumerate(TASK_TABLES):
        library.airflow.task_instances.append(task(name, DUE + DAY, position, 1, dag="library"))
    assert library.run("resume", incident)["recovery"]["state"] == "unfinished"
    library.declare("load_loans", "transform", post_fines=[])
    assert library.run("resume", incident)["recovery"]["state"] == "recovered"


@pytest.mark.parametrize("question", ["the fines are enormous", "anything wrong with the data?"])
def test_a_loose_doubt_reaches_the_tables(library, question):
    library.declare("load_loans", "transform")
    library.query(SCALE.format(1000), BUILD, POST)
    assert library.run("diagnose", question)["cause"] == "value_shift"


def test_a_table_with_no_known_writer_is_told_apart_from_no_runs(library):
    library.declare()
    report = library.run("diagnose", "is billing.branch_fines up to date?")
    assert report["status"] == "inconclusive"
    assert f"newest day is {YESTERDAY}" in report["summary"]


def test_status_finds_a_doubled_day_in_a_small_table(library):
    assert library.run("status")["problems"] == []
    library.query(f"INSERT INTO raw.loans FROM raw.loans WHERE day = '{YESTERDAY}'", BUILD)
    assert [problem["cause"] for problem in library.run("status")["problems"]] == ["duplicate_keys"]


def test_a_catch_up_does_not_excuse_a_table_that_was_built_before_its_input(library):
    loads = [item for item in library.airflow.task_instances if item["task_id"] == "load_loans"]
    for age, load in enumerate(loads):
        started = NOON - timedelta(minutes=10 + 10 * age)
        load["start_date"] = started.isoformat()
        load["end_date"] = (started + timedelta(minutes=5)).isoformat()
        load["rendered_fields"] = {"bash_command": f"load.py {YESTERDAY - age * DAY}"}
    library.airflow.task_instances[1].update(task("transform", DUE, 120, 5, dag="library"))
    library.query(f"DELETE FROM main.dues WHERE day = '{YESTERDAY}'")
    assert library.run("diagnose", "is main.dues ok?")["cause"] == "stale_upstream"


@pytest.mark.parametrize(
    ("sql", "state"),
    [("SELECT least(pence, 108) FROM loans", "recovered"), ("SELECT 2 FROM loans", "waiting")],
)
def test_a_model_may_be_adapted_to_a_source_that_stays_changed(library, sql, state):
    commit(library.folder, {"README": ""}, when=NOON - 70 * DAY)
    commit(library.folder, {"models/dues.sql": "SELECT 1 FROM loans"}, when=NOON - 60 * DAY)
    library.declare("load_loans", "transform", post_fines=[])
    library.query(SCALE.format(1000), BUILD)
    incident = library.run("diagnose", "main.dues looks wrong")["incident"]
    commit(library.folder, {"models/dues.sql": sql}, when=datetime.now(UTC))
    library.query(BUILD.replace("avg(pence)", "avg(if(pence > 999, pence / 1000, pence))"))
    assert library.run("resume", incident)["recovery"]["state"] != "recovered"
    library.run_again("transform", 5)
    assert library.run("resume", incident)["recovery"]["state"] == state
