"""A loose question is answered about what it asks, or says that it could not be."""

import json

import pytest

from tests.support.timed_runs import task
from tests.triage.test_scope import diagnose, make_run
from tests.triage.test_unknown_lineage import BUILD, DUE, POST, SCALE, library

__all__ = ["library"]

NO_TABLE = "ERROR - CatalogException: Catalog Error: Table with name {} does not exist!"
NO_SPACE = "ERROR - OSError: [Errno 28] No space left on device"


def add_task(library, dag, name, minute, error=None):
    instance = task(name, DUE, minute, 1, dag=dag)
    if error:
        instance["state"] = "failed"
    library.airflow.task_instances.append(instance)
    library.airflow.logs[dag, instance["dag_run_id"], name, 1] = error or "INFO - Done"


@pytest.mark.parametrize(
    ("question", "status"),
    [
        ("is the leaflet job ok?", "healthy"),
        ("did the leaflets go out?", "healthy"),
        ("marketing says the leaflets look bananas", "inconclusive"),
        ("the leaflet job produced gibberish", "inconclusive"),
        ("nothing failed and the leaflets look bananas", "inconclusive"),
        ("leaflets look bananas https://bi.example.org/d/7", "inconclusive"),
        ("the leaflets look broken", "inconclusive"),
        ("the leaflets are not right", "inconclusive"),
    ],
)
async def test_a_good_run_answers_only_a_plain_question(question, status):
    diagnosis = await diagnose(question, [make_run("r1", job="print_leaflet", state="succeeded")])
    assert diagnosis.status == status, diagnosis.summary


def test_a_doubt_about_a_job_with_no_tables_searches_the_other_jobs_tables(library):
    add_task(library, "leaflets", "print_leaflet", 60)
    assert library.run("diagnose", "the leaflets look bananas")["status"] == "inconclusive"
    library.query(SCALE.format(1000), BUILD, POST)
    report = library.run("diagnose", "the leaflets look bananas")
    assert report["cause"] == "value_shift"
    assert "whether print_leaflet uses this data is not known" in report["summary"]
    assert report["job"] == "load_loans"
    assert library.run("resume", report["incident"])["status"] == "diagnosed"


def test_anything_off_asks_for_a_comparison(library):
    assert library.run("diagnose", "anything off in main.dues?")["status"] == "healthy"


@pytest.mark.parametrize(
    ("question", "error", "job"),
    [
        ("why is dbt red", NO_SPACE, "dbt_build"),
        ("what broke?", NO_TABLE.format("top_titles"), "dbt_build"),
        ("what broke?", NO_TABLE.format("raw.loans"), "print_leaflet"),
        ("what broke?", NO_SPACE, "print_leaflet"),
    ],
)
def test_a_later_failure_gives_way_to_its_cause_or_to_the_named_tool(library, question, error, job):
    add_task(library, "marts", "dbt_build", 50, "ERROR - PermissionError: [Errno 13] denied")
    add_task(library, "leaflets", "print_leaflet", 60, error)
    assert library.run("diagnose", question)["job"] == job


def test_a_model_is_not_answered_with_the_fault_of_another_in_its_task(library):
    library.query("CREATE TABLE main.visits AS SELECT day, branch, shelf FROM raw.loans")
    manifest_path = library.folder / "target/manifest.json"
    manifest = json.loads(manifest_path.read_text())
    manifest["nodes"]["model.library.visits"] = {"relation_name": "library.main.visits"}
    manifest_path.write_text(json.dumps(manifest))
    transform = library.airflow.task_instances[1]
    transform["rendered_fields"] = {"bash_command": "dbt build"}
    timing = {
        "name": "execute",
        "started_at": transform["start_date"],
        "completed_at": transform["end_date"],
    }
    results = {
        "metadata": {"dbt_schema_version": "run-results/v6.json", "invocation_id": "night"},
        "results": [
            {"unique_id": node, "status": "success", "timing": [timing]}
            for node in manifest["nodes"]
        ],
    }
    (library.folder / "target/run_results.json").write_text(json.dumps(results))
    library.declare("load_loans", transform=["main.dues", "main.visits"])
    library.query(SCALE.format(1000), BUILD)
    assert library.run("diagnose", "are the visit numbers ok?")["status"] == "healthy"
    report = library.run("diagnose", "are the numbers ok?")
    assert report["cause"] == "value_shift"
    assert report["job"] != "visits"


def test_a_part_of_its_name_singles_out_a_paused_dag(library):
    add_task(library, "leaflets_print", "layout", 60)
    add_task(library, "mailing", "send_leaflets", 70)
    library.airflow.paused.add("leaflets_print")
    assert library.run("diagnose", "will leaflets run tonight")["cause"] == "paused"


@pytest.mark.parametrize(
    ("question", "state", "status", "words"),
    [
        ("is the supplier login dead?", "failed", "diagnosed", "not known to be about “supplier"),
        ("is the supplier login dead?", "succeeded", "inconclusive", "“supplier login”"),
        ("is supplier_login dead?", "failed", "inconclusive", "Nothing here matches"),
        ("is the supplier job dead?", "failed", "inconclusive", "Nothing here matches"),
        ("customers are grumbling", "failed", "diagnosed", "not known to be what you asked"),
        ("did my commit break anything", "succeeded", "healthy", "succeeded"),
    ],
)
async def test_words_that_match_nothing(question, state, status, words):
    error = NO_SPACE if state == "failed" else ""
    runs = [make_run("r1", job="print_leaflet", pipeline="leaflets", state=state, error=error)]
    diagnosis = await diagnose(question, runs)
    assert diagnosis.status == status
    assert words in diagnosis.summary


@pytest.mark.parametrize(
    ("question", "is_doubted"),
    [
        ("what's borked?", False),
        ("yo, did anything blow up overnight?", False),
        ("what the hell is going on", False),
        ("the pipeline is toast", False),
        ("checkout is on fire", True),
        ("wtf, customers are grumbling", True),
        ("what ate the invoices?", True),
        ("everything looks doubled", True),
    ],
)
async def test_a_failure_answers_a_general_question_in_slang(question, is_doubted):
    run = make_run("r1", job="print_leaflet", pipeline="leaflets", state="failed", error=NO_SPACE)
    diagnosis = await diagnose(question, [run])
    assert diagnosis.status == "diagnosed"
    assert ("not known to be what you asked about" in diagnosis.summary) == is_doubted
