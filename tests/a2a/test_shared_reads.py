"""Questions that reach a server together share requests and tool results, and nothing else."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from copilot.a2a.auth import AuthenticatedUser
from copilot.a2a.server.slots import InvestigationSlots
from copilot.a2a.server.state import ApprovalResponse, TaskMetadata
from copilot.a2a.server.turn import ServerContext, Turn
from copilot.config.environment import EnvironmentRef
from copilot.domain.events import ignore_event
from copilot.domain.report import Diagnosis
from copilot.evidence.mcp_session import McpSession
from copilot.ledger.store import Ledger
from copilot.workspace.workspace import Workspace
from tests.support.cloud_incidents import PROJECT
from tools.sources import shared_reads
from tools.sources.base import NotFoundError, SourceError
from tools.sources.remote import RequestRunner, TransientError
from tools.sources.shared_reads import SharedReads

QUESTIONS = ("why did the orders pipeline fail?", "what broke orders?", "is orders ok?")


@pytest.fixture(autouse=True)
def no_pause_between_rounds(monkeypatch):
    monkeypatch.setattr(shared_reads, "MIN_SECONDS_BETWEEN_ROUNDS", 0)


@pytest.fixture
def server(incident, isolated, cli):
    """Return a function that writes settings, and returns one that starts a turn for a caller."""

    def start(settings=""):
        path = isolated / "sre-copilot.toml"
        path.write_text(settings)
        cli("trust")
        ledger = Ledger()
        environment = EnvironmentRef(projects=(PROJECT,), settings_path=path)
        context = ServerContext(ledger, Workspace.from_environment(environment, ledger), None)

        slots = InvestigationSlots(4)

        def send(question, earlier=None, *, approve=True):
            state, answer = TaskMetadata(), None
            if earlier:
                state = earlier.state
                answer = ApprovalResponse(approve=approve, digest=state.asked.digest)
            caller = AuthenticatedUser(question, may_approve=True)
            turn = Turn(context, slots, caller, state, ignore_event, time.monotonic())
            return turn.run(question, answer, "")

        return send

    incident()
    return start


def count_requests(cloud):
    return Counter(
        (sent.method, sent.path, str(sent.query), str(sent.body)) for sent in cloud.requests
    )


async def test_callers_who_ask_together_share_and_later_ones_read_again(server, cloud):
    send = server("[server]\nexecute = true")
    results = await asyncio.gather(*map(send, QUESTIONS))
    assert {(result.report.cause, *result.report.gaps) for result in results} == {("executor_oom",)}
    assert len({result.report.incident for result in results}) == len(QUESTIONS)
    assert max(count_requests(cloud).values()) == 1

    # The gate sees a change that the shared replies do not have, and so does a later question.
    cloud.missing_permissions = {"dataproc.batches.create"}
    refused = await asyncio.create_task(send(QUESTIONS[0], results[0]))
    assert "lacks dataproc.batches.create" in refused.notice
    later = await asyncio.create_task(send(QUESTIONS[1]))
    assert later.report.current_proposal.state == "advisory"


@pytest.fixture
def tools_run(monkeypatch):
    """Count the calls that reach a tool."""
    counts, call_tool = Counter(), McpSession.call_tool

    async def count_and_call(session, tool, arguments):
        counts[tool] += 1
        return await call_tool(session, tool, arguments)

    monkeypatch.setattr(McpSession, "call_tool", count_and_call)
    return counts


def describe_work(result):
    report = result.report
    finding = report.model_dump(include=set(Diagnosis.model_fields))
    calls = Ledger().list_tool_calls(report.incident)
    return finding, Counter(call["tool"] for call in calls), [entry.event for entry in report.audit]


async def test_a_shared_result_is_worked_out_once_and_changes_no_answer(server, tools_run):
    send = server()
    questions = (*QUESTIONS[:2], "gold.daily_revenue is stale, why?")
    together = await asyncio.gather(*map(send, questions))
    assert (tools_run["list_runs"], tools_run["read_log"]) == (3, 2)
    for question, shared in zip(questions[1:], together[1:], strict=True):
        alone = await asyncio.create_task(send(question))
        assert describe_work(shared) == describe_work(alone)
    # A later question has a round of its own.
    assert tools_run["read_log"] == 6


async def test_a_caller_gets_nothing_from_a_source_that_only_another_was_granted(server):
    send = server('restricted = ["logs"]')
    first, second = await asyncio.gather(*map(send, QUESTIONS[:2]))
    granted, declined = await asyncio.gather(
        send(QUESTIONS[0], first), send(QUESTIONS[1], second, approve=False)
    )
    assert any(item.where.startswith("logging:") for item in granted.report.evidence)
    assert "restricted" in {gap.kind for gap in declined.report.gaps}
    calls = Ledger().list_tool_calls(declined.report.incident)
    assert not any(call["result"]["items"] for call in calls if "log" in call["tool"])


async def test_a_cancelled_question_leaves_no_gap_in_another(server, cloud):
    send = server()
    cloud.latency = 0.02
    cancelled, other = [asyncio.create_task(send(question)) for question in QUESTIONS[:2]]
    while not cloud.requests:
        await asyncio.sleep(0.001)
    cancelled.cancel()
    report = (await other).report
    assert (report.cause, report.gaps) == ("executor_oom", [])


def call(read_round, request, **options):
    return RequestRunner(1, read_round)("A service", ("key",), lambda _: request(), **options)


def fail_with(error):
    def fail():
        raise error

    return fail


async def test_only_a_round_that_began_after_the_question_is_shared_and_only_in_its_group():
    reads, asked_at = SharedReads(), time.monotonic()
    assert call(await reads.join("group", asked_at), lambda: "first") == "first"
    assert call(await reads.join("group", asked_at), lambda: "own") == "first"
    assert call(await reads.join("other group", asked_at), lambda: "own") == "own"
    assert call(await reads.join("group", time.monotonic()), lambda: "own") == "own"


@pytest.mark.parametrize(
    ("sent", "before"),
    [
        (fail_with(TransientError("It is down.")), lambda: None),
        (fail_with(MemoryError()), lambda: None),
        (lambda: "unsent", fail_with(SourceError("This diagnosis has used up its calls."))),
    ],
)
async def test_a_failure_that_is_temporary_or_the_senders_own_is_not_shared(sent, before):
    read_round = await SharedReads().join("group", 0)
    with pytest.raises((SourceError, MemoryError)):
        call(read_round, sent, before=before)
    assert call(read_round, lambda: "own") == "own"


async def test_a_refusal_is_a_reply_and_is_shared():
    read_round = await SharedReads().join("group", 0)
    for request in (fail_with(NotFoundError("There is no such batch.")), lambda: "own"):
        with pytest.raises(NotFoundError):
            call(read_round, request)


@pytest.mark.parametrize(("before", "expected"), [(lambda: None, "first"), (None, "own")])
async def test_rounds_share_a_request_that_needs_quota_if_it_was_sent_after_they_began(
    before, expected
):
    reads = SharedReads()
    first_round = await reads.join("group", 0)
    second_round = await reads.join("group", time.monotonic())
    other_group = await reads.join("other group", 0)
    call(first_round, lambda: "first", before=before)
    late_round = await reads.join("group", time.monotonic())
    assert call(second_round, lambda: "own", before=before) == expected
    assert call(other_group, lambda: "own", before=before) == "own"
    assert call(late_round, lambda: "own", before=before) == "own"


@pytest.mark.parametrize(("is_sent", "expected"), [(False, "first"), (True, "own")])
async def test_a_later_round_takes_a_request_only_while_it_waits_for_quota(
    monkeypatch, is_sent, expected
):
    reads, is_held, may_go_on = SharedReads(), Event(), Event()

    def hold():
        is_held.set()
        may_go_on.wait(30)
        return "first"

    first_round = await reads.join("group", 0)
    before, send = (lambda: None, hold) if is_sent else (hold, lambda: "first")
    with ThreadPoolExecutor() as pool:
        pool.submit(first_round.fetch, "key", before, send)
        is_held.wait(30)
        later_round = await reads.join("group", time.monotonic())
        find_or_claim = later_round._find_or_claim

        def find_and_let_go(key, **options):
            found = find_or_claim(key, **options)
            may_go_on.set()
            return found

        monkeypatch.setattr(later_round, "_find_or_claim", find_and_let_go)
        assert later_round.fetch("key", lambda: None, lambda: "own") == expected
