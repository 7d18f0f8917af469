import json
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from copilot.domain.report import Answer
from copilot.ledger.contributions import Contribution
from copilot.ledger.store import Ledger
from copilot.peers.protocol import A2UI_EXTENSION_URI
from copilot.surfaces import Canvas
from tests.support.a2a_harness import (
    HTTP,
    QUESTION,
    answer_to,
    message,
    pause,
    report,
    state,
    status_text,
)
from tests.support.estates import DAY, FILLS_DAY, MENDS, runs_of, wait_until

pytestmark = pytest.mark.xdist_group("serving")


def trail(task):
    return [
        (entry.event, entry.actor)
        for entry in Ledger().read_report(task["metadata"]["incident"]).audit
    ]


def tools_that_answered(task):
    return {
        call["tool"]
        for call in Ledger().list_tool_calls(task["metadata"]["incident"])
        if call["result"]["items"]
    }


def test_only_the_card_and_health_are_open(serve):
    served = serve()
    card = HTTP.get(f"{served.url}/.well-known/agent-card.json")
    assert [skill["id"] for skill in card.json()["skills"]] == [
        "diagnose",
        "follow-up",
        "propose-fix",
    ]
    assert (card.json()["supportedInterfaces"][0]["url"], card.headers["Last-Modified"][-3:]) == (
        served.url,
        "GMT",
    )
    assert [HTTP.get(served.url + path).status_code for path in ("/livez", "/readyz")] == [200, 200]
    assert [HTTP.post(served.url + path, json={}).status_code for path in ("/", "/page")] == [
        401,
        401,
    ]


def test_a_stream_brings_the_report_and_nothing_internal(serve):
    served = serve(log="ERROR MemoryError: no room, password=hunter2hunter2")
    (served.estate / "GEMINI.md").write_text("The team's own notes.")
    (served.estate / "logs" / "broken.log.gz").write_bytes(b"\x1f\x8b\x08 cut short")
    question = message(f"{QUESTION} token=hunter2hunter2", extensions=[A2UI_EXTENSION_URI])
    first, *_, artifact, last = updates = list(
        served.client().stream("SendStreamingMessage", message=question)
    )
    assert state(first["task"]) == "submitted"
    summary, data, surface = artifact["artifactUpdate"]["artifact"]["parts"]
    assert (data["data"]["cause"], data["data"]["summary"]) == ("worker_oom", summary["text"])
    checks = {check["name"]: check["result"] for check in data["data"]["checked"]}
    assert checks["failed_run"] == "failed"
    assert not {"audit", "knowledge", "denied", "usage", "scope"} & set(data["data"])
    assert not {"script", "folder", "identity", "environment"} & set(data["data"]["proposals"][0])
    assert set(pause(last["statusUpdate"])) == {
        "kind",
        "name",
        "digest",
        "argv",
        "changes",
        "risk",
        "target",
    }
    assert surface["metadata"] == {"mimeType": "application/a2ui+json"}
    assert Canvas().apply(surface["data"]) == []
    everything = json.dumps([updates, served.client().call("GetTask", id=first["task"]["id"])])
    assert "hunter2" not in everything
    assert str(served.estate.parent) not in everything


def test_both_pauses_and_a_fix_that_runs_once(serve):
    served = serve(restricted=["logs"], execute=True, log="ERROR MemoryError: no room", risk="high")
    lead = served.client("lead", approver=True)
    task = lead.ask()
    assert (pause(task)["kind"], pause(task)["name"], task.get("artifacts")) == (
        "source",
        "logs",
        None,
    )
    assert not {"list_logs", "read_log"} & tools_that_answered(task)
    task = lead.answer(task)
    assert (pause(task)["kind"], report(task)["cause"]) == ("fix", "worker_oom")
    assert "read_log" in tools_that_answered(task)
    assert "confirm it with that name" in status_text(lead.answer(task))
    done = lead.answer(task, confirm=pause(task)["target"])
    assert (state(done), report(done)["proposals"][0]["state"]) == ("completed", "verified")
    assert {("asked", "local:lead"), ("granted", "local:lead"), ("approved", "local:lead")} <= set(
        trail(done)
    )
    assert lead.error("SendMessage", message=message(answer_to(task), taskId=task["id"])) == -32004
    assert len(runs_of(served.estate)) == 1


def test_what_is_not_an_answer_is_asked_for_again(serve):
    served = serve(execute=True)
    lead = served.client("lead", approver=True)
    task = lead.ask()
    good = answer_to(task)
    wrong = [
        good | {"approve": "true"},
        good | {"approve": 1},
        good | {"digest": "0" * 32},
        {"approve": True},
        [good],
    ]
    for attempt in ("yes, I approve", json.dumps(good), *wrong, good | {"always": True}):
        assert pause(lead.ask(attempt, taskId=task["id"])) == pause(task)
    assert state(declined := lead.answer(task, False, because="not in office hours")) == "completed"
    assert (
        Ledger().read_report(report(declined)["incident"]).rejection_reason == "not in office hours"
    )
    assert runs_of(served.estate) == []


def test_an_asker_cannot_grant_and_can_go_on_without(serve):
    served = serve(restricted=["tables"], execute=True)
    asker = served.client()
    task = asker.answer(asker.ask())
    assert "may not approve" in status_text(task)
    assert pause(task)["name"] == "tables"
    task = asker.answer(task, False)
    assert any("Access to tables is restricted" in gap for gap in report(task)["gaps"])
    # With its tables unread, nothing shows that a rerun is safe.
    assert (state(task), report(task)["proposals"]) == ("completed", [])
    follow_up = asker.ask("which tables are affected?", contextId=task["contextId"])
    assert (state(follow_up), report(follow_up)["incident"]) == (
        "completed",
        report(task)["incident"],
    )
    assert "lake.clean.visits" in follow_up["artifacts"][0]["parts"][0]["text"]
    assert not {"list_tables", "partition_volumes", "describe_table"} & tools_that_answered(task)
    assert runs_of(served.estate) == []


def test_an_error_in_a_declined_log_does_not_reach_the_caller(serve):
    asker = serve(restricted=["logs"], error="", log="ERROR Clash: payroll row 7 is odd").client()
    task = asker.ask()
    while state(task) == "input_required":
        task = asker.answer(task, False)
    assert "payroll" not in json.dumps(task)
    granted = serve(restricted=["logs"], error="", log="ERROR Clash: payroll row 7 is odd")
    lead = granted.client("lead", approver=True)
    assert "payroll row 7" in report(lead.answer(lead.ask()))["error"]["message"]


def test_with_everything_declined_nothing_is_read(serve):
    asker = serve(restricted=["logs", "runs", "tables", "lineage"]).client()
    task = asker.ask()
    while state(task) == "input_required":
        task = asker.answer(task, False)
    assert (state(task), report(task)["status"], tools_that_answered(task)) == (
        "completed",
        "inconclusive",
        set(),
    )


def test_by_default_a_person_takes_the_waiting_task(serve, cli, monkeypatch):
    served = serve(restricted=["logs"])
    lead = served.client("lead", approver=True)
    task = lead.ask()
    incident = task["metadata"]["incident"]
    monkeypatch.setattr(socket, "gethostname", lambda: "laptop")
    assert f"approve {incident} --digest {pause(task)['digest']}" in cli("show", incident).out
    assert cli("approve", incident, "--digest", pause(task)["digest"]).code == 0
    wait_until(lambda: lead.call("GetTask", id=task["id"]).get("artifacts"))
    task = lead.answer(lead.when(task, "input_required"))
    assert "only proposes" in status_text(task)

    watching = lead.stream("SubscribeToTask", id=task["id"])
    assert state(next(watching)["task"]) == "input_required"
    refused = cli("approve", incident, "--digest", pause(task)["digest"])
    assert (refused.code, "To review your own" in refused.err, runs_of(served.estate)) == (
        4,
        True,
        [],
    )
    own = cli("show", incident, "--json").json["proposals"][0]
    assert own["identity"].endswith("@laptop")
    assert own["digest"] != pause(task)["digest"]
    assert cli("approve", incident, "--digest", own["digest"]).code == 0
    assert state(list(watching)[-1]["statusUpdate"]) == "completed"
    done = lead.call("GetTask", id=task["id"])
    assert report(done)["proposals"][0]["state"] == "verified"
    assert {
        ("asked", "local:lead"),
        ("granted", own["identity"]),
        ("approved", own["identity"]),
    } <= set(trail(done))


def test_a_fix_that_fails_fails_its_task(serve):
    lead = serve("sys.exit(3)", execute=True).client("lead", approver=True)
    task = lead.answer(lead.ask())
    assert (state(task), report(task)["proposals"][0]["state"]) == ("failed", "failed")


def test_a_pause_can_be_cancelled_and_a_running_fix_cannot(serve):
    served = serve(f"wait_for_release(); {MENDS}", execute=True)
    lead = served.client("lead", approver=True)
    task = lead.ask()
    assert state(lead.call("CancelTask", id=task["id"])) == "canceled"
    assert lead.error("SendMessage", message=message(answer_to(task), taskId=task["id"])) == -32004
    task = lead.ask()
    lead.ask(answer_to(task), {"returnImmediately": True}, taskId=task["id"])
    wait_until(lambda: runs_of(served.estate))
    assert lead.error("CancelTask", id=task["id"]) == -32002
    (served.estate / "release").touch()
    assert report(lead.when(task, "completed"))["proposals"][0]["state"] == "verified"


def test_callers_see_only_their_own_tasks_and_contexts(serve):
    served = serve(execute=True)
    task, other = served.client("first").ask(), served.client("second", approver=True)
    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert other.error(method, id=task["id"]) == -32001
    assert other.error("SendMessage", message=message(answer_to(task), taskId=task["id"])) == -32001
    assert other.call("ListTasks")["tasks"] == []
    assert [listed["id"] for listed in served.client("first").call("ListTasks")["tasks"]] == [
        task["id"]
    ]
    theirs = other.ask("what is affected?", contextId=task["contextId"])
    assert report(theirs)["incident"] != report(task)["incident"]


@pytest.mark.parametrize(
    "invalid",
    [
        message("x" * 20_001),
        message("why?", contextId="c" * 37),
        message("why?", metadata={"hops": 3}),
    ],
    ids=["long question", "long context id", "hops not a list"],
)
def test_an_invalid_question_is_refused(serve, invalid):
    assert serve().client().error("SendMessage", message=invalid) == -32602


def test_an_answer_without_a_task_and_an_oversized_request_are_refused(serve):
    asker = serve().client()
    assert asker.error("SendMessage", message=message({"approve": True, "digest": "0"})) == -32005
    large = asker.post("SendMessage", message=message("x" * 100_001))
    assert (large.status_code, large.json()) == (
        413,
        {"error": "The request is over the limit of 100,000 bytes."},
    )


def test_a_body_that_is_no_request_is_refused_without_a_traceback(serve):
    served = serve()
    asker = served.client()

    def code(body, kind="application/json"):
        reply = HTTP.post(served.url, content=body, headers=asker.headers | {"Content-Type": kind})
        return reply.json()["error"]["code"]

    assert [
        code(body) for body in ("{", '{"id": "\\ud800"}', '{"id": NaN}', "[1e400]", "[" * 50_000)
    ] == [-32700] * 5
    assert (code("why?", "text/plain"), code("[]"), asker.error("SendMessage", message=3)) == (
        -32005,
        -32600,
        -32602,
    )
    assert (
        HTTP.post(served.url, content=iter([b" " * 60_000] * 2), headers=asker.headers).status_code
        == 413
    )
    assert "Traceback" not in served.log.read_text()


def test_what_a_person_finds_in_an_incident_stays_with_them(serve, cli):
    asker, ledger = serve(restricted=["queries"]).client(), Ledger()
    task = asker.ask()
    incident, context = report(task)["incident"], task["contextId"]
    (entry,) = ledger.list_proposals(incident)
    ledger.reissue_proposal(
        entry, entry.proposal.model_copy(update={"cautions": ("PRIVATE rows",), "digest": "0" * 32})
    )
    assert cli("ask", incident, "is the PRIVATE fix safe?").code == 0
    follow_up = asker.ask("is the fix safe?", contextId=context)
    assert [answer["question"] for answer in report(follow_up)["answers"]] == ["is the fix safe?"]

    found = Answer(question="how many?", text="PRIVATE", analyst="gemini")
    ledger.record_contribution(
        Contribution(
            ledger.read_report(incident).model_copy(update={"summary": "PRIVATE"}),
            additions=[found],
        )
    )
    refused = asker.ask("explain", contextId=context)
    assert (state(refused), "new context" in status_text(refused)) == ("failed", True)
    assert cli("reject", incident).code == 0
    assert "PRIVATE" not in json.dumps([follow_up, refused, asker.when(task, "completed")])


def test_an_answer_to_a_fix_that_was_replaced_decides_nothing(serve, cli):
    asker = serve().client()
    task = asker.ask()
    incident = report(task)["incident"]
    assert cli("propose", incident, "script.rebuild", f"date={DAY}", "memory=256").code == 0
    # It is turned away if the server has just seen the new fix for itself.
    asker.post("SendMessage", message=message(answer_to(task, False), taskId=task["id"]))
    assert Ledger().read_report(incident).current_proposal.state == "pending"


def test_a_pause_that_cannot_end_fails_and_holds_up_no_other(serve, cli):
    served = serve()
    asker = served.client()
    orphan, forgotten, sound = (asker.ask() for _ in range(3))
    then = datetime.now(UTC) - timedelta(days=8)
    lose = "UPDATE tasks SET metadata = json_set(metadata, '$.incident', 'gone') WHERE id = ?"
    age = (
        "UPDATE tasks SET last_updated = ?, "
        "status = json_set(status, '$.timestamp', ?) WHERE id = ?"
    )
    with closing(sqlite3.connect(served.home / "tasks.sqlite")) as tasks, tasks:
        tasks.execute(lose, [orphan["id"]])
        tasks.execute(age, [f"{then:%F %T}", f"{then:%FT%TZ}", forgotten["id"]])
    assert cli("reject", report(sound)["incident"]).code == 0
    assert "rejected" in status_text(asker.when(sound, "completed"))
    assert "No incident" in status_text(asker.when(orphan, "failed"))
    assert "7 days" in status_text(asker.when(forgotten, "failed"))


def test_subscriptions_are_counted_while_they_are_open(serve):
    asker = serve().client("watcher")
    request = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "SubscribeToTask",
        "params": {"id": asker.ask()["id"]},
    }
    with httpx.Client(
        trust_env=False, headers=asker.headers, limits=httpx.Limits(), timeout=60
    ) as http:

        def subscribe(_=None):
            return http.send(http.build_request("POST", asker.url, json=request), stream=True)

        with ThreadPoolExecutor(101) as pool:
            replies = sorted(pool.map(subscribe, range(101)), key=lambda reply: reply.status_code)
        assert [reply.status_code for reply in replies] == [200] * 100 + [429]
        replies[0].close()
        wait_until(lambda: subscribe().status_code == 200, 10)


def test_a_plan_shows_every_command_and_takes_one_approval(serve):
    served = serve(FILLS_DAY, execute=True, red_days=2)
    lead = served.client("lead", approver=True)
    task = lead.ask()
    commands = pause(task)["commands"]
    assert commands == [item["argv"] for item in report(task)["proposals"][0]["items"]]
    assert all(command[2] in status_text(task) for command in commands)
    done = lead.answer(task)
    assert (state(done), report(done)["recovery"]["state"]) == ("completed", "recovered")
    assert runs_of(served.estate) == [" ".join(command[2:]) for command in commands]
