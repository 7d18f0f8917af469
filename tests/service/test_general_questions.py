"""A general question or `status` compares the values of a DuckDB warehouse. A refresh does not."""

import pytest

from tests.triage.test_wrong_data import IN_POUNDS, build_sales


@pytest.fixture
def run(cli, tmp_path):
    return lambda *arguments: cli(*arguments, "--json", cwd=tmp_path).json


@pytest.mark.parametrize("question", ["is everything ok?", "anything broken today?"])
def test_wrong_values_behind_usual_counts_are_found(tmp_path, run, question):
    build_sales(tmp_path, IN_POUNDS)
    report = run("diagnose", question)
    assert (report["cause"], report["origin"]["column"]) == ("value_shift", "fare_pence")


def test_status_and_a_diagnosis_with_no_question_find_them_too(tmp_path, run):
    build_sales(tmp_path, IN_POUNDS)
    [problem] = run("status")["problems"]
    assert (problem["cause"], run("diagnose")["cause"]) == ("value_shift", "value_shift")


def test_a_follow_up_compares_values_again_and_a_refresh_does_not(tmp_path, run):
    build_sales(tmp_path)
    report = run("diagnose")
    for database in tmp_path.glob("*.duckdb"):
        database.unlink()
    build_sales(tmp_path, IN_POUNDS)
    assert run("show", report["incident"])["status"] == "healthy"
    [answer] = run("ask", report["incident"], "is everything ok now?")["answers"]
    assert "fare_pence is 100 times its usual size" in answer["text"]


@pytest.mark.parametrize(
    ("sales", "clause"),
    [
        ({}, "values are within their usual range"),
        ({"where": "age < 3"}, "too few days to compare"),
        ({"where": "age != 3 OR n < 110"}, "it may be chance, but"),
    ],
)
def test_anything_short_of_a_fault_stays_healthy(tmp_path, run, sales, clause):
    build_sales(tmp_path, **sales)
    report = run("diagnose", "is everything ok?")
    assert report["status"] == "healthy"
    assert clause in report["summary"]


def test_a_follow_up_is_not_healthy_while_its_own_incident_is_open(tmp_path, run, monkeypatch):
    monkeypatch.setattr("copilot.triage.data.general_check._MAX_ROWS", 1)
    build_sales(tmp_path, IN_POUNDS)
    incident = run("diagnose", "the fares look wrong")["incident"]
    answer = run("ask", incident, "is everything ok now?")["answers"][-1]
    assert answer["text"].startswith(f"Incident {incident} is still open")


def test_a_table_that_is_too_large_is_named(tmp_path, run, monkeypatch):
    monkeypatch.setattr("copilot.triage.data.general_check._MAX_ROWS", 1000)
    build_sales(tmp_path)
    report = run("diagnose", "is everything ok?")
    assert report["status"] == "healthy"
    assert "values were not compared in main.trips: it is too large" in report["summary"]
