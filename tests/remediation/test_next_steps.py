"""An incident that is not over offers its next step, or says what a person must do."""

from datetime import timedelta

import duckdb
import pytest

from tests.support.estates import DAY, make_estate, runs_of
from tests.support.world import states


def diagnose(cli, folder, question=""):
    cli("trust", cwd=folder)
    return cli("diagnose", question, "--json", cwd=folder).json


@pytest.mark.parametrize("error", ["MemoryError: no room", "ZeroDivisionError: division by zero"])
def test_a_question_about_safety_gets_the_verdict_and_offers_nothing(cli, tmp_path, error):
    report = diagnose(cli, make_estate(tmp_path / "estate", error=error))
    asked = cli("ask", report["incident"], "is it safe to rerun?", "--json").json
    assert asked["answers"][-1]["text"].startswith("Yes, script.rebuild cannot double rows.")
    assert states(asked) == states(report)


def test_a_first_question_about_safety_gets_the_verdict(cli, tmp_path):
    folder = make_estate(tmp_path / "estate", error="ZeroDivisionError: division by zero")
    report = diagnose(cli, folder, "it broke, can i just rerun it?")
    assert report["answers"][0]["text"].startswith("Yes, script.rebuild cannot double rows.")
    assert report["proposals"] == []


def test_resuming_an_uncorrected_failure_says_how_to_get_the_rerun(cli, tmp_path):
    folder = make_estate(tmp_path / "estate", error="ZeroDivisionError: division by zero")
    incident = diagnose(cli, folder)["incident"]
    report = cli("resume", incident, "--json").json
    assert report["recovery"]["to_do"][-1].endswith(f'ask {incident} "I fixed it"')
    assert states(cli("ask", incident, "I fixed it", "--json").json) == [
        ("script.rebuild", "pending")
    ]


RELOAD = """\
import duckdb
with duckdb.connect("lake.duckdb") as lake:
    lake.execute("UPDATE clean.visits SET seconds = 30 + id % 9 WHERE dt = ?", [day])
record()
"""


def test_a_script_loads_a_wrong_table_again_though_no_run_failed(cli, tmp_path):
    folder = make_estate(tmp_path / "estate", RELOAD, red_days=0, extra="repeatable = true")
    settings = folder / "sre-copilot.toml"
    declared = '["value_shift"]\nwrites = ["clean.visits"]'
    text = settings.read_text().replace('["worker_oom"]', declared)
    settings.write_text(text[: text.index("memory = ")])
    day = DAY - timedelta(days=1)
    with duckdb.connect(folder / "lake.duckdb") as lake:
        lake.execute("INSERT INTO clean.visits SELECT id, dt - 5 FROM clean.visits")
        lake.execute("ALTER TABLE clean.visits ADD COLUMN seconds INT")
        lake.execute("UPDATE clean.visits SET seconds = (30 + id % 9) * IF(dt = ?, 100, 1)", [day])
    report = diagnose(cli, folder, f"seconds in clean.visits is too high on {day}")
    incident = report["incident"]
    assert report["recovery"]["to_do"][-1].endswith(f"propose {incident} script.rebuild")

    [proposal] = cli("ask", incident, "they resent the file, reload it", "--json").json["proposals"]
    report = cli("approve", incident, "--digest", proposal["digest"], "--json").json
    assert (runs_of(folder), report["recovery"]["state"]) == ([f"--date={day}"], "recovered")
