"""A server whose model holds each investigation until the test lets it go."""

import json
import threading

import pytest
from a2a.server.cluster.version import TaskVersion
from a2a.types import Task, TaskState, TaskStatus

from copilot.a2a.server.store import TaskDatabase, build_call_context
from copilot.ledger.store import Ledger
from tests.support.a2a_harness import (
    HTTP,
    QUESTION,
    Served,
    break_again,
    message,
    pause,
    report,
    state,
)
from tests.support.estates import wait_until
from tests.support.fakes.gemini import Answer, Calls, FakeGemini

SETTINGS = """restricted = ["queries"]
[server]
max_investigations = 1
max_waiting = 3
requests_per_minute = 30
shutdown_seconds = 60
"""
AT_ONCE = {"returnImmediately": True}


def test_a_model_needs_permission_and_a_full_server_refuses_and_then_stops_gracefully(tmp_path):
    release, unsure = (
        threading.Event(),
        Answer({"status": "inconclusive", "summary": "Unsure."}, thought="A thought."),
    )
    query = Calls(
        ("query", {"sql": "SELECT count(*) AS n FROM raw.visits"}),
        ("similar_incidents", {"about": "build"}),
        thought="A thought.",
    )

    def held(_):
        release.wait(60)
        return unsure

    break_again(tmp_path / "estate", top=SETTINGS)
    with (
        FakeGemini([query, unsure, query, unsure, held]) as gemini,
        Served(tmp_path / "estate", tmp_path / "home", "--model=gemini", **gemini.env) as served,
    ):
        lead = served.client("lead", approver=True)
        updates = list(lead.stream("SendStreamingMessage", message=message(QUESTION)))
        assert pause(updates[-1]["statusUpdate"])["name"] == "queries"
        task = lead.answer(lead.call("GetTask", id=updates[0]["task"]["id"]))
        assert pause(task)["name"] == "incidents"
        updates.append(task := lead.answer(task, False))
        without, granted = (str(gemini.requests[number].results) for number in (1, 3))
        assert "is restricted" in without
        assert "1200" not in without
        assert "1200" in granted
        assert report(task)["incident"] == task["metadata"]["incident"]
        assert not any(fragment in json.dumps(updates) for fragment in ("A thought", "SELECT"))

        stream = lead.stream("SendStreamingMessage", message=message(QUESTION))
        next(stream)
        wait_until(lambda: len(gemini.requests) == 5)
        queued = []
        for caller, room, limit_text in (
            (lead, 2, "You have the limit of 3"),
            (served.client("late"), 1, "its limit of 4"),
        ):
            queued += [(caller, caller.ask(configuration=AT_ONCE)) for _ in range(room)]
            full = caller.post("SendMessage", message=message(QUESTION))
            assert (full.status_code, limit_text in full.json()["error"]) == (429, True)
        assert {state(caller.call("CancelTask", id=task["id"])) for caller, task in queued} == {
            "canceled"
        }

        hasty = served.client("hasty")
        refusal = next(
            reply for _ in range(100) if (reply := hasty.post("ListTasks")).status_code == 429
        )
        assert (
            "30 requests a minute" in refusal.json()["error"],
            "Retry-After" in refusal.headers,
        ) == (True, True)
        assert (
            lead.post("ListTasks").status_code,
            HTTP.get(f"{served.url}/readyz").status_code,
        ) == (200, 200)

        served.process.terminate()
        release.set()
        assert "artifactUpdate" in list(stream)[-2]
        assert (served.process.wait(60), len(gemini.requests)) == (0, 5)
        assert "Traceback" not in served.log.read_text()


@pytest.mark.parametrize(
    ("settings", "flag", "fragment"),
    [
        ('restricted = ["log"]', "--port=0", "restricted.0"),
        ("[server]\nexecute = true", "--port=0", "sre-copilot trust"),
        ("", "--host=0.0.0.0", "Add --url"),
    ],
)
def test_it_does_not_start_on_doubtful_settings(cli, isolated, settings, flag, fragment):
    (isolated / "sre-copilot.toml").write_text(settings)
    refused = cli("serve", flag)
    assert (refused.code, fragment in refused.err) == (2, True)


async def test_only_a_callers_own_paused_tasks_count_toward_their_limit(isolated):
    database = TaskDatabase(Ledger())
    await database.open()
    paused, working = TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_WORKING
    for number, (owner, task_state) in enumerate([("a", paused), ("a", working), ("b", paused)]):
        task = Task(id=str(number), context_id="context", status=TaskStatus(state=task_state))
        context = build_call_context(owner)
        await database.tasks.save(task, prev_version=TaskVersion.MISSING, context=context)
    counts = [await database.count_paused_tasks(owner) for owner in "abc"]
    await database.close()
    assert counts == [1, 1, 0]
