"""Which tool results the questions of one round share."""

import asyncio

import pytest

from copilot.evidence.client import AnyResult
from copilot.evidence.shared_results import SharedResults
from tools.records import Run

FAILURE = AnyResult.from_failure("unreadable", "It is down.", "A service")


class Question:
    """A question whose tools record their calls, and put its name in their results."""

    def __init__(self, name, round_results):
        self.name = name
        self.shared = SharedResults(round_results)
        self.calls = []
        self.may_answer = asyncio.Event()
        self.may_answer.set()

    async def call(self, tool, result=None, **arguments):
        async def handler(_):
            self.calls.append(tool)
            await self.may_answer.wait()
            return result or AnyResult(scope=[self.name])

        return await self.shared.call(tool, handler, arguments)

    async def ask_who_answers(self, tool, **arguments):
        return (await self.call(tool, **arguments)).scope[0]


@pytest.fixture
def pair():
    round_results = {}
    return Question("first", round_results), Question("second", round_results)


def list_run_in(project):
    run = Run(where=f"dataproc:{project}/b", id="b", system="log", job="load", state="failed")
    return AnyResult(items=[run])


@pytest.mark.parametrize(
    ("listings", "search", "expected"),
    [
        ((list_run_in("a"), list_run_in("a")), {}, "first"),
        ((list_run_in("a"), list_run_in("other")), {}, "second"),
        ((list_run_in("a"), list_run_in("a")), {"job": "load"}, "second"),
        ((FAILURE, FAILURE), {}, "second"),
    ],
)
async def test_only_questions_that_know_the_same_runs_share(pair, listings, search, expected):
    for question, listing in zip(pair, listings, strict=True):
        await question.call("list_runs", listing, **search)
    await pair[0].call("read_log", log="b")
    assert await pair[1].ask_who_answers("read_log", log="b") == expected


async def test_a_failure_is_not_shared(pair):
    first, second = pair
    await first.call("read_log", FAILURE)
    assert await second.ask_who_answers("read_log") == "second"


@pytest.mark.parametrize("cancelled", [0, 1])
async def test_a_cancelled_question_does_not_cancel_the_call(pair, cancelled):
    pair[0].may_answer.clear()
    tasks = [asyncio.create_task(question.ask_who_answers("read_log")) for question in pair]
    await asyncio.sleep(0)
    tasks.pop(cancelled).cancel()
    await asyncio.sleep(0)
    pair[0].may_answer.set()
    assert await tasks[0] == "first"


async def test_a_question_spends_its_own_budget_before_it_goes_its_own_way(pair):
    first, second = pair
    await first.call("count_duplicates")
    await first.call("check_contents", table="a")
    assert await second.ask_who_answers("count_duplicates") == "first"
    assert await second.ask_who_answers("check_contents", table="b") == "second"
    assert second.calls == ["count_duplicates", "check_contents"]
    # Less of its budget is left than the first question had for this call.
    assert await second.ask_who_answers("check_contents", table="a") == "second"
