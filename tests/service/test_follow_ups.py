"""Follow-up questions that are answered without a model."""

import asyncio
from contextvars import copy_context

import pytest

from copilot.ledger.contributions import Contribution
from copilot.ledger.store import Ledger
from copilot.service import follow_ups
from copilot.service.incidents import IncidentService
from tests.support.estates import RECORDED
from tools.records import DeniedRequest

NO_ACTION = "No registered action"


@pytest.mark.parametrize(
    "question",
    [
        "is it a permission problem?",
        "who made the submission?",
        "what was the original value?",
        "is the startup slow?",
        "is the fixture wrong?",
        "does it use nextflow?",
        "is the asterisk a typo?",
        "is the column confidential?",
        "did sandblaster run?",
        "is it in the summarizer job?",
    ],
)
def test_a_topic_is_not_found_inside_another_word(question):
    assert not follow_ups.can_answer(question)


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("what is affected?", "In the order to rebuild"),
        ("where has this originated?", "It began with"),
        ("is it risky?", "To undo it"),
        ("can I restart it?", "To undo it"),
        ("what did you miss?", "quotes"),
        ("is anything missing?", "quotes"),
        ("how confident are you?", "quotes"),
    ],
)
def test_each_form_of_a_topic_s_word_is_answered(cli, question, expected):
    incident = cli("diagnose", "--from", RECORDED, "--json").json["incident"]
    assert expected in ask(cli, incident, question)


def ask(cli, incident, question="what should I do?"):
    return cli("ask", incident, question, "--json").json["answers"][-1]["text"]


@pytest.fixture
def refused(cli, estate):
    """Return the report of an incident whose rerun was refused by a team rule."""
    folder = estate()
    (folder / "GEMINI.md").write_text(
        "## Learned rules\n- never propose `script.rebuild`. It posts twice.\n"
    )
    report = cli("diagnose", "--json", cwd=folder).json
    assert report["proposals"] == []
    return report


def test_what_to_do_gives_the_reason_why_a_rerun_was_refused(cli, refused):
    [refusal] = refused["denied"]
    answer = ask(cli, refused["incident"])
    assert refusal["reason"] in answer
    assert NO_ACTION not in answer


def add_refusal(incident, refusal):
    report = Ledger().read_report(incident)
    Ledger().record_contribution(Contribution(report, based_on=report, additions=[refusal]))


def test_a_remote_caller_is_told_of_the_refusal_but_not_its_reason(cli, refused):
    reason = "raw.salaries has 7 duplicate rows."
    refusal = DeniedRequest(request="script.rebuild", rule="precondition", reason=reason)
    add_refusal(refused["incident"], refusal)
    assert reason in ask(cli, refused["incident"])
    service = IncidentService()

    def ask_as_caller():
        service.callers.act_for("ingest")
        return asyncio.run(service.ask(refused["incident"], "what should I do?"))

    answer = copy_context().run(ask_as_caller).answers[-1].text
    assert "refused" in answer
    assert reason not in answer


def test_what_to_do_says_when_the_run_was_already_fixed(cli, estate):
    folder = estate()
    first = cli("diagnose", "--json", cwd=folder).json
    cli("approve", first["incident"], "--digest", first["proposals"][0]["digest"])
    later = cli("diagnose", "run-failed-1", "--json", cwd=folder).json
    assert later["proposals"] == []
    assert NO_ACTION not in ask(cli, later["incident"])


def test_a_refused_query_is_not_taken_for_a_refused_fix(cli, tmp_path):
    (tmp_path / "a.log").write_text("ERROR No space left on device\n")
    incident = cli("diagnose", "--from", tmp_path / "a.log", "--json").json["incident"]
    [verdict] = cli("policy", "check", "--sql", "DROP TABLE a.b", "--json").json
    refusal = DeniedRequest(request="DROP TABLE a.b", rule=verdict["rule"], reason="Not a read.")
    add_refusal(incident, refusal)

    answer = ask(cli, incident)
    assert NO_ACTION in answer
    assert refusal.reason not in answer


def test_logs_alone_give_the_failed_days_and_the_first_failure(cli, tmp_path):
    for day in ("2026-03-14", "2026-03-15", "2026-03-17"):
        folder = tmp_path / f"x/dag_id=orders/run_id=scheduled__{day}T02:00:00+00:00/task_id=load"
        folder.mkdir(parents=True)
        (folder / "attempt=1.log").write_text(
            f"[{day}T02:00:09.000+0000] {{taskinstance.py:3311}} ERROR - Task failed "
            "with exception\nOSError: [Errno 28] No space left on device\n"
        )
    incident = cli("diagnose", "--from", tmp_path / "x", "--json").json["incident"]
    answer = ask(cli, incident, "how many days are we missing?")
    assert "3 day(s): 2026-03-14 to 2026-03-15, 2026-03-17" in answer
    assert "| 2026-03-14 02:00:09 |" in cli("report", incident).out
