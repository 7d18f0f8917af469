"""One approval backfills several days with a team's script, oldest first and each only once."""

import asyncio
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
import time_machine

from copilot.domain.events import StepEvent
from copilot.service.incidents import IncidentService
from tests.support.estates import DAY, FILLS_DAY, runs_of
from tests.support.world import states
from tools.actions.registry import Fix

DAYS = [str(DAY - timedelta(days=ago)) for ago in (2, 1, 0)]
COMMANDS = [f"--date={day} --memory=128" for day in DAYS]
SCRIPT = "script.rebuild"


@pytest.fixture
def approve(cli):
    def run(report, *options):
        [fix] = [fix for fix in report["proposals"] if fix["state"] == "pending"]
        return cli("approve", report["incident"], "--digest", fix["digest"], *options, "--json")

    return run


def list_item_states(report):
    return [item["state"] for item in report["proposals"][0]["items"]]


def add_row(folder, day):
    with duckdb.connect(folder / "lake.duckdb") as lake:
        lake.execute("INSERT INTO clean.visits VALUES (1, ?)", [day])


def test_one_review_and_one_approval_cover_every_red_day(cli, estate, approve):
    folder = estate(FILLS_DAY, red_days=3)
    report = cli("diagnose", "--json", cwd=folder).json
    assert report["failed_runs"] == ["run-failed-3", "run-failed-2", "run-failed-1"]
    review = cli("show", report["incident"]).out
    places = [review.index(f"--date={day}") for day in DAYS]
    assert places == sorted(places)
    assert review.count("sre-copilot approve") == 1

    item_digest = report["proposals"][0]["items"][1]["digest"]
    assert cli("approve", report["incident"], "--digest", item_digest).code == 4
    done = approve(report)
    assert (done.code, runs_of(folder)) == (0, COMMANDS)
    assert states(done.json) == [(SCRIPT, "verified")]
    assert done.json["recovery"]["state"] == "recovered"
    assert (approve(report).code, runs_of(folder)) == (4, COMMANDS)


def test_a_failure_stops_the_plan_and_nothing_more_is_offered(cli, estate, approve):
    folder = estate(f"if day == '{DAYS[1]}': sys.exit(1)\n{FILLS_DAY}", red_days=3)
    stopped = approve(cli("diagnose", "--json", cwd=folder).json)
    assert (stopped.code, runs_of(folder)) == (5, COMMANDS[:2])
    assert states(stopped.json) == [(SCRIPT, "failed")]
    assert list_item_states(stopped.json) == ["verified", "failed", "expired"]
    assert stopped.json["recovery"]["state"] == "unfinished"


def test_fixing_only_the_newest_day_is_not_a_recovery(cli, estate, approve):
    folder = estate(FILLS_DAY, red_days=3)
    incident = cli("diagnose", "--json", cwd=folder).json["incident"]
    single = cli("propose", incident, SCRIPT, f"date={DAY}", "memory=256", "--json").json
    recovery = approve(single).json["recovery"]
    assert recovery["state"] == "unfinished"
    assert {"passed": False, "text": "run-failed-3 is still failed"}.items() <= next(
        check for check in recovery["checks"] if not check["passed"]
    ).items()

    rest = cli("propose", incident, SCRIPT, "memory=256", "--all", "--json").json
    assert approve(rest, "--confirm", "build").json["recovery"]["state"] == "recovered"
    assert runs_of(folder) == [f"--date={day} --memory=256" for day in (DAY, *DAYS[:2])]


def test_an_unsafe_day_is_left_out_and_named(cli, estate, approve):
    folder = estate(FILLS_DAY, red_days=3)
    add_row(folder, DAYS[0])
    report = cli("diagnose", "--json", cwd=folder).json
    assert report["proposals"][0]["cautions"][0].startswith("run-failed-3 is left out.")
    assert approve(report).json["recovery"]["state"] == "unfinished"
    assert runs_of(folder) == COMMANDS[1:]


def test_rows_that_arrive_after_the_review_stop_the_plan_before_that_day(cli, estate, approve):
    folder = estate(f"{FILLS_DAY}day = '{DAYS[1]}'; write_data()", red_days=3)
    stopped = approve(cli("diagnose", "--json", cwd=folder).json)
    assert (stopped.code, runs_of(folder)) == (5, COMMANDS[:1])
    # What is still safe needs a new approval.
    assert states(stopped.json) == [(SCRIPT, "expired"), (SCRIPT, "pending")]
    assert stopped.json["proposals"][1]["arguments"]["date"] == DAYS[2]


def test_a_plan_that_lost_an_item_or_was_rejected_runs_nothing(cli, estate, approve, isolated):
    folder = estate(FILLS_DAY, red_days=3)
    rejected = cli("diagnose", "--json", cwd=folder).json
    cli("reject", rejected["incident"])
    edited = cli("diagnose", "--json", cwd=folder).json
    with closing(sqlite3.connect(isolated / "state/ledger.sqlite")) as ledger, ledger:
        ledger.execute("DELETE FROM proposals WHERE id = (SELECT max(id) FROM proposals)")
    assert (approve(rejected).code, approve(edited).code, runs_of(folder)) == (4, 4, [])


@pytest.mark.usefixtures("separate_incidents")
def test_a_fix_in_another_incident_ends_a_waiting_plan(cli, estate, approve):
    folder = estate(FILLS_DAY, red_days=2)
    first, second = (cli("diagnose", "--json", cwd=folder).json for _ in range(2))
    assert (approve(first).code, approve(second).code) == (0, 4)
    assert cli("resume", second["incident"], "--json").json["recovery"]["state"] == "recovered"
    assert runs_of(folder) == COMMANDS[1:]


def test_a_colleague_is_offered_the_plan_again(cli, estate, approve, tmp_path):
    folder = estate(FILLS_DAY, red_days=2)
    report = cli("diagnose", "--json", cwd=folder).json
    cli("handover", report["incident"], tmp_path / "handover.json")
    assert approve(report).code == 4
    colleague = {"cwd": folder, "env": {"SRE_COPILOT_HOME": str(tmp_path / "colleague")}}
    cli("trust", **colleague)
    resumed = cli("resume", tmp_path / "handover.json", "--json", **colleague).json
    assert (resumed["proposals"][0]["state"], list_item_states(resumed)) == (
        "pending",
        ["pending"] * 2,
    )


def test_resume_offers_the_day_that_a_kill_cut_off_and_the_later_ones(cli, estate, approve, spawn):
    dies_once = (
        f"if day == '{DAYS[1]}' and not os.path.exists('died'):\n"
        "    open('died', 'w'); os.kill(os.getppid(), 9); sys.exit(1)\n"
    )
    folder = estate(dies_once + FILLS_DAY, red_days=3)
    report = cli("diagnose", "--json", cwd=folder).json
    incident = report["incident"]
    spawn("approve", incident, "--digest", report["proposals"][0]["digest"]).wait()

    resumed = cli("resume", incident, "--mark-failed", "--json").json
    assert approve(resumed).json["recovery"]["state"] == "recovered"
    assert runs_of(folder) == [*COMMANDS[:2], *COMMANDS[1:]]


def approve_with_interruption(report, interrupt):
    """Approve the plan, and call `interrupt` once its first run has been verified."""

    def emit(event):
        if isinstance(event, StepEvent) and event.text.startswith("Run 2 of"):
            interrupt()

    approving = IncidentService(emit=emit).approve(
        report["incident"], report["proposals"][0]["digest"]
    )
    return asyncio.run(approving).model_dump(mode="json")


def test_the_rest_of_a_plan_that_a_person_stopped_is_not_offered_again(cli, estate):
    folder = estate(FILLS_DAY, red_days=3)
    report = cli("diagnose", "--json", cwd=folder).json
    incident = report["incident"]
    stopped = approve_with_interruption(
        report, lambda: IncidentService().record_rejection(incident, "wrong cluster")
    )
    assert list_item_states(stopped) == ["verified", "rejected", "rejected"]
    assert (states(stopped), stopped["recovery"]["state"]) == ([(SCRIPT, "expired")], "unfinished")
    assert states(cli("resume", incident, "--json").json) == [(SCRIPT, "expired")]


def test_no_run_starts_a_day_after_the_approval(cli, estate):
    folder = estate(FILLS_DAY, red_days=3)
    report = cli("diagnose", "--json", cwd=folder).json
    with time_machine.travel(datetime.now(UTC)) as clock:
        approve_with_interruption(report, lambda: clock.shift(timedelta(hours=25)))
    assert runs_of(folder) == COMMANDS[:1]


def test_a_handed_over_plan_without_its_runs_is_not_verified(cli, estate, tmp_path):
    folder = estate(FILLS_DAY, red_days=2)
    file = tmp_path / "handover.json"
    cli("handover", cli("diagnose", "--json", cwd=folder).json["incident"], file)
    handover = json.loads(file.read_text())
    handover["steps"] = handover["steps"][:1]
    handover["steps"][0]["proposal"]["state"] = "verified"
    file.write_text(json.dumps(handover))
    colleague = {"cwd": folder, "env": {"SRE_COPILOT_HOME": str(tmp_path / "colleague")}}
    cli("trust", **colleague)
    assert (SCRIPT, "verified") not in states(cli("resume", file, "--json", **colleague).json)


def test_an_edit_is_for_the_run_of_the_fix_that_was_edited(cli, estate):
    folder = estate(FILLS_DAY, red_days=2)
    incident = cli("diagnose", "--json", cwd=folder).json["incident"]
    arguments = [f"date={DAYS[1]}", "memory=256", "--run=run-failed-2", "--json"]
    digest = cli("propose", incident, SCRIPT, *arguments).json["proposals"][0]["digest"]
    service = IncidentService()
    fix = Fix(action=SCRIPT, arguments={"date": DAYS[1], "memory": 300})
    asyncio.run(service.propose_edit(incident, digest, fix))
    assert service.ledger.list_proposals(incident)[-1].run.id == "run-failed-2"


def test_questions_about_the_days_and_about_a_failed_fix_are_answered(cli, estate, approve):
    folder = estate(f"if day == '{DAYS[1]}': sys.exit('no room')\n{FILLS_DAY}", red_days=3)
    report = cli("diagnose", "--json", cwd=folder).json

    def ask(question):
        return cli("ask", report["incident"], question, "--json").json["answers"][-1]["text"]

    assert f"clean.visits lacks 3 day(s): {DAYS[0]} to {DAYS[2]}" in ask(
        "how many days are we missing?"
    )
    assert "No fix has run" in ask("why did the fix fail?")
    approve(report)
    assert f"lacks 2 day(s): {DAYS[1]} to {DAYS[2]}" in ask("which dates need a backfill?")
    for question in ("why did the fix fail?", "why didn't the rerun work?", "did that work?"):
        answer = ask(question)
        assert "failed for run-failed-2" in answer
        assert "no room" in answer


def test_the_postmortem_starts_from_the_first_failed_run(cli, estate):
    incident = cli("diagnose", "--json", cwd=estate(FILLS_DAY, red_days=3)).json["incident"]
    assert "run-failed-3 failed" in cli("report", incident).out
