"""Tests that a caller never sees what other callers or operators said or did."""

import json

import pytest

from copilot.ledger.store import Ledger
from copilot.peers.protocol import A2UI_EXTENSION_URI
from tests.support.a2a_harness import (
    QUESTION,
    Served,
    answer_to,
    break_again,
    message,
    report,
    state,
    status_text,
)
from tests.support.estates import MENDS, runs_of, wait_until
from tests.support.fakes.gemini import Answer, Calls, FakeGemini

pytestmark = pytest.mark.xdist_group("serving")

REASON = "PRIVATE merger freeze"


def everything_streamed_to(client):
    question = message(QUESTION, extensions=[A2UI_EXTENSION_URI])
    return json.dumps(list(client.stream("SendStreamingMessage", message=question)))


def test_a_reason_for_declining_reaches_only_its_author_and_operators(serve, cli, monkeypatch):
    served = serve()
    alice = served.client("alice", approver=True)
    declined = alice.answer(alice.ask(), False, because=REASON)

    told_to_bob = everything_streamed_to(served.client("bob", approver=True))

    assert "A fix for this run was rejected" in told_to_bob
    assert REASON not in told_to_bob
    assert report(declined)["incident"] not in told_to_bob
    assert REASON in everything_streamed_to(alice)
    monkeypatch.chdir(served.estate)
    assert REASON in cli("diagnose", QUESTION, "--json").out


def test_an_operators_reason_does_not_reach_the_caller_whose_fix_it_was(serve, cli):
    asker = serve().client()
    task = asker.ask()
    assert cli("reject", report(task)["incident"], "--because", REASON).code == 0

    told = json.dumps(asker.when(task, "completed")) + everything_streamed_to(asker)

    assert "A fix for this run was rejected" in told
    assert REASON not in told


def test_an_operators_follow_up_brings_nothing_private_into_a_callers_report(serve, cli):
    served = serve()
    alice = served.client("alice", approver=True)
    bob = served.client("bob")
    task = bob.ask()
    alice.answer(alice.ask(), False, because=REASON)
    assert cli("reject", report(task)["incident"], "--because", "not now").code == 0

    follow_up = bob.ask("what should I do next?", contextId=task["contextId"])

    assert REASON not in json.dumps([bob.when(task, "completed"), follow_up])


def test_an_attempt_is_stated_without_its_incident(serve):
    served = serve(execute=True)
    alice = served.client("alice", approver=True)
    done = alice.answer(alice.ask())
    assert state(done) == "completed"

    task = served.client("bob").ask(f"why did {served.run} fail?")

    assert "A fix for this run has been tried, and is verified." in report(task)["advice"]
    assert report(done)["incident"] not in json.dumps(
        task["artifacts"][0]["parts"][1]["data"]["advice"]
    )


def test_an_operator_who_takes_a_callers_fix_sees_the_reason(serve, cli):
    served = serve()
    alice = served.client("alice", approver=True)
    alice.answer(alice.ask(), False, because=REASON)

    incident = report(served.client("bob").ask())["incident"]

    assert REASON in " ".join(cli("show", incident).out.split())


def test_a_refusal_does_not_name_the_incident_whose_fix_is_running(serve):
    served = serve(f"wait_for_release(); {MENDS}", execute=True)
    alice = served.client("alice", approver=True)
    bob = served.client("bob", approver=True)
    hers = alice.ask()
    his = bob.ask()
    alice.ask(answer_to(hers), {"returnImmediately": True}, taskId=hers["id"])
    wait_until(lambda: runs_of(served.estate))

    refused = bob.answer(his)
    (served.estate / "release").touch()
    alice.when(hers, "completed")

    assert "has another fix that is running" in status_text(refused)
    assert report(hers)["incident"] not in json.dumps(refused)


def test_a_model_recalls_only_what_its_asker_may_read(tmp_path, cli, monkeypatch):
    def recall_and_repeat(request):
        if not request.results:
            return Calls(("similar_incidents", {"about": "build"}))
        return Answer({"status": "inconclusive", "summary": "Unsure."})

    break_again(tmp_path / "estate")
    monkeypatch.setenv("SRE_COPILOT_HOME", str(tmp_path / "home"))
    with (
        FakeGemini([recall_and_repeat]) as gemini,
        Served(tmp_path / "estate", tmp_path / "home", "--model=gemini", **gemini.env) as served,
    ):
        operators = cli("diagnose", QUESTION, "--json", cwd=served.estate).json["incident"]
        assert cli("reject", operators, "--because", REASON).code == 0
        bob = served.client("bob")
        task = bob.ask()
        incident = report(task)["incident"]
        assert cli("ask", incident, "is the PRIVATE fix safe?").code == 0
        bob.ask("is the fix safe?", contextId=task["contextId"])

        sent_for_bob = " ".join(request.raw for request in gemini.requests)
        assert "similar_incidents" in {call["tool"] for call in Ledger().list_tool_calls(incident)}
        assert "A fix for this run was rejected" in sent_for_bob
        assert "PRIVATE" not in sent_for_bob
        assert operators not in sent_for_bob

        cli("ask", incident, "has this happened before?", "--model=gemini", env=gemini.env)
        assert REASON in gemini.requests[-1].raw
        assert "new context" in status_text(bob.ask("explain", contextId=task["contextId"]))
