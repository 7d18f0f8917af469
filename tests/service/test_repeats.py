"""Asking again continues an open incident, and `prune` removes what old incidents read."""

import asyncio
import contextvars
from datetime import UTC, datetime, timedelta

import duckdb
import pytest
import time_machine

from copilot.config.environment import EnvironmentRef
from copilot.ledger.store import Ledger
from copilot.service.incidents import IncidentService
from copilot.workspace.workspace import Workspace
from tests.support.estates import DAY, FILLS_DAY, make_estate, runs_of
from tests.support.world import states

SCRIPT = "script.rebuild"


@pytest.fixture
def folder(estate, monkeypatch):
    folder = estate(FILLS_DAY)
    monkeypatch.chdir(folder)
    return folder


def diagnose(cli, *words, **options):
    return cli("diagnose", *words, "--json", **options).json


def list_waiting(report):
    return [fix["digest"] for fix in report["proposals"] if fix["state"] == "pending"]


def approve(cli, report):
    return cli("approve", report["incident"], "--digest", *list_waiting(report))


def test_asking_again_keeps_the_incident_its_digest_and_one_copy_of_the_evidence(cli, folder):
    first = diagnose(cli)
    calls = len(Ledger().list_tool_calls(first["incident"]))
    again = diagnose(cli, "why did build fail?")
    assert (again["incident"], list_waiting(again)) == (first["incident"], list_waiting(first))
    assert [entry["event"] for entry in again["audit"]].count("asked") == 2
    assert len(Ledger().list_tool_calls(first["incident"])) <= calls
    assert approve(cli, first).code == 0

    healthy = [diagnose(cli) for _ in range(2)]
    assert [report["status"] for report in healthy] == ["healthy", "healthy"]
    assert len(cli("history", "--json").json) == 2


def test_a_cloud_fix_keeps_its_digest(incident, ask):
    incident()
    first, again = ask(), ask()
    assert again["incident"] == first["incident"]
    assert [fix["digest"] for fix in again["proposals"]] == [first["proposals"][0]["digest"]]


def test_an_expired_fix_is_offered_again_and_runs_once(cli, folder):
    first = diagnose(cli)
    expires = datetime.fromisoformat(first["proposals"][0]["expires"])
    with time_machine.travel(expires + timedelta(minutes=1)):
        again = diagnose(cli)
        assert (again["incident"], states(again)) == (first["incident"], [(SCRIPT, "pending")])
        approve(cli, again)
    assert len(runs_of(folder)) == 1


def test_a_read_only_question_leaves_a_waiting_fix_to_be_approved(cli, folder):
    first = diagnose(cli)
    read_only = {"env": {"SRE_COPILOT_READ_ONLY": "1"}}
    again = diagnose(cli, **read_only)
    assert (again["incident"], states(again)) == (first["incident"], [(SCRIPT, "advisory")])
    cli("propose", first["incident"], SCRIPT, "memory=300", f"date={DAY}", "--read-only")
    assert cli("show", first["incident"], "--json").json["proposals"][0]["state"] == "pending"
    assert (approve(cli, first).code, len(runs_of(folder))) == (0, 1)


def test_an_answer_lists_only_its_own_fix_and_an_earlier_one_still_runs(cli, folder):
    first = diagnose(cli)
    settings = folder / "sre-copilot.toml"
    trusted = settings.read_text()
    settings.write_text(trusted.replace("max = 512", "max = 513"))
    assert diagnose(cli)["proposals"] == []

    settings.write_text(trusted)
    assert (approve(cli, first).code, len(runs_of(folder))) == (0, 1)


def test_a_plan_stays_approvable_when_a_later_answer_offers_another(cli, estate, monkeypatch):
    folder = estate(FILLS_DAY, red_days=3)
    monkeypatch.chdir(folder)
    with duckdb.connect(folder / "lake.duckdb") as lake:
        lake.execute("INSERT INTO clean.visits VALUES (-1, ?)", [DAY - timedelta(days=2)])
    first = diagnose(cli)
    with duckdb.connect(folder / "lake.duckdb") as lake:
        lake.execute("DELETE FROM clean.visits WHERE id = -1")
    again = diagnose(cli)
    assert again["incident"] == first["incident"]
    assert [len(plan["items"]) for plan in first["proposals"] + again["proposals"]] == [2, 3]
    assert (len(first["denied"]), again["denied"]) == (1, [])

    assert (approve(cli, first).code, approve(cli, again).code) == (0, 4)
    assert len(runs_of(folder)) == 2


def test_an_operator_s_fix_stays(cli, folder):
    arguments = ["memory=300", f"date={DAY}", "--json"]
    chosen = cli("propose", diagnose(cli)["incident"], SCRIPT, *arguments).json
    assert list_waiting(diagnose(cli)) == list_waiting(chosen) != []


def test_a_note_reaches_the_review_of_a_fix_that_already_waits(cli, folder):
    first = diagnose(cli)
    cli("note", first["incident"], "load test, must not publish")
    [fix] = cli("show", first["incident"], "--json").json["proposals"]
    assert fix["cautions"][0].endswith("noted: load test, must not publish")
    assert approve(cli, first).code == 0


def test_report_is_about_the_incident_that_was_last_used(cli, folder, tmp_path):
    older = diagnose(cli)["incident"]
    newer = diagnose(cli, cwd=make_estate(tmp_path / "other"))["incident"]
    assert newer in cli("report", "--chat").out
    assert diagnose(cli)["incident"] == older
    assert older in cli("report", "--chat").out


@pytest.mark.parametrize("command", ["reject", "handover"])
def test_a_decided_incident_is_not_continued(cli, folder, command):
    first = diagnose(cli)["incident"]
    assert cli(command, first).code == 0
    assert diagnose(cli)["incident"] != first


def test_another_environment_and_a_remote_caller_get_their_own_incidents(cli, folder, tmp_path):
    own = diagnose(cli)["incident"]
    namesake = make_estate(tmp_path / "other" / folder.name)
    service = IncidentService()
    environment = EnvironmentRef(settings_path=folder / "sre-copilot.toml")

    def ask_remotely():
        service.callers.act_for("agent@example.com")
        workspace = Workspace.from_environment(environment, service.ledger)
        return asyncio.run(service.diagnose_for_caller(workspace, "", resuming=None, hops=()))

    remote = contextvars.copy_context().run(ask_remotely).incident
    assert len({own, remote, diagnose(cli, cwd=namesake)["incident"]}) == 3
    assert diagnose(cli)["incident"] == own


def test_prune_removes_evidence_and_keeps_the_trail(cli, folder):
    report = diagnose(cli)
    incident = report["incident"]
    assert cli("prune", "--older-than=0", "--json").json["kept"] == {
        incident: "its fix is unfinished"
    }
    approve(cli, report)
    before = cli("show", incident, "--json").json
    assert cli("prune", "--json").json["pruned"] == []

    with time_machine.travel(datetime.now(UTC) + timedelta(days=31)):
        assert cli("prune", "--dry-run", "--json").json["pruned"] == [incident]
        assert Ledger().list_tool_calls(incident)
        assert cli("prune", "--json").json["pruned"] == [incident]
        after = cli("show", incident, "--json").json
    assert Ledger().list_tool_calls(incident) == []
    assert after["audit"][:-1] == before["audit"]
    assert (after["audit"][-1]["event"], after["evidence"]) == ("pruned", before["evidence"])
    assert [cli(name, incident).code for name in ("report", "capture")] == [0, 2]


def test_prune_never_touches_a_fix_whose_outcome_is_unknown(cli, folder):
    incident = diagnose(cli)["incident"]
    ledger = Ledger()
    ledger.transition(ledger.list_proposals(incident)[0], ["pending"], "unknown", "cut off")
    with time_machine.travel(datetime.now(UTC) + timedelta(days=400)):
        assert list(cli("prune", "--json").json["kept"]) == [incident]
    assert ledger.list_tool_calls(incident)
