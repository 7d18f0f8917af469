"""The fault that ranks first is not the one that the question speaks of."""

import json
from datetime import timedelta

from copilot.triage.status.survey import survey_environment
from tests.support.tool_clients import tools_of
from tests.triage.test_wrong_data import IN_POUNDS, SETTINGS, YESTERDAY, ask, build_sales


def build_late_table(folder, **changes):
    """The job also writes a table of tips, which stopped four days ago."""
    tips = f"""CREATE TABLE tips AS SELECT trip_id AS tip_id, started_at::DATE AS dt FROM trips
        WHERE started_at < DATE '{YESTERDAY - timedelta(days=3)}'"""
    build_sales(folder, after=tips, **changes)
    event = json.loads((folder / "events.jsonl").read_text())
    event["outputs"].append({"namespace": "duckdb", "name": "lake.main.tips"})
    event["inputs"] = [{"namespace": "duckdb", "name": "lake.main.trips"}]
    (folder / "events.jsonl").write_text(json.dumps(event) + "\n")


async def test_a_failure_that_did_not_happen_is_denied(tmp_path):
    build_late_table(tmp_path)
    diagnosis, _ = await ask(tmp_path, "why did build fail?")
    assert diagnosis.status == "diagnosed"
    assert "no run that you asked about has failed" in diagnosis.summary


async def test_a_delay_does_not_hide_wrong_values(tmp_path):
    build_late_table(tmp_path, fare=IN_POUNDS)
    diagnosis, _ = await ask(tmp_path, "the numbers from build look way too high")
    assert (diagnosis.cause, diagnosis.origin.column) == ("value_shift", "fare_pence")
    assert "separate problem in lake.main.tips" in " ".join(diagnosis.advice)
    status = await survey_environment(await tools_of(tmp_path, SETTINGS), is_asked_once=True)
    assert sorted(problem.kind for problem in status.problems) == ["data", "delay"]
