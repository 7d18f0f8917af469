"""Tests searching for tickets through the MCP tool, and filing one through the command line."""

import json
import time
from contextlib import closing

import pytest

from copilot.config.environment import EnvironmentRef
from copilot.domain.report import Proposal
from copilot.ledger.store import Ledger
from copilot.remediation import watching
from copilot.remediation.proposer import Proposer
from copilot.triage.diagnose import run_triage
from copilot.workspace.workspace import Workspace
from tests.support.estates import FAILED_AT, event
from tests.support.fakes.trackers import TOKEN, FakeGitHub, FakeJira, reply
from tests.support.tool_clients import tools_of
from tools.actions.registry import Fix
from tools.scope import Scope

TRACKERS = {
    "cloud": lambda: FakeJira(is_cloud=True),
    "center": lambda: FakeJira(is_cloud=False),
    "github": FakeGitHub,
}
UNKNOWN_ERROR = "shop.OddityError: the books do not balance"
every_tracker = pytest.mark.parametrize("tracker", TRACKERS, indirect=True)
on_github = pytest.mark.parametrize("tracker", ["github"], indirect=True)


@pytest.fixture
def tracker(request, monkeypatch):
    monkeypatch.setattr(watching, "FIRST_POLL_SECONDS", 0.01)
    with closing(TRACKERS[getattr(request, "param", "cloud")]()) as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        yield fake


@pytest.fixture
def search(tracker, tmp_path):
    async def run(text, settings=None, seconds=None):
        tool_client = await tools_of(tmp_path, settings or tracker.settings, seconds=seconds)
        return await tool_client.call("search_tickets", {"text": text})

    return run


@pytest.fixture
def failing(tracker, tmp_path, cli):
    """Return a function that builds a trusted environment with one failed run."""

    def build(error=UNKNOWN_ERROR):
        (tmp_path / "events.jsonl").write_text(
            json.dumps(event("FAIL", "run-failed-1", FAILED_AT, error))
        )
        (tmp_path / "sre-copilot.toml").write_text(
            f'[estate]\nlineage = "events.jsonl"\n{tracker.settings}'
        )
        cli("trust", cwd=tmp_path)
        return tmp_path

    return build


@pytest.fixture
def incident(failing, cli):
    return lambda *error: cli("diagnose", "--json", cwd=failing(*error)).json["incident"]


def quota_used_up():
    return reply(403, X_RateLimit_Remaining="0", X_RateLimit_Reset=str(int(time.time()) + 60))


def file_ticket(cli, incident, *arguments):
    report = cli("propose", incident, "ticket.file", *arguments, "--json").json
    [digest] = [
        proposal["digest"] for proposal in report["proposals"] if proposal["state"] == "pending"
    ]
    return cli("approve", incident, "--digest", digest, "--json")


@every_tracker
async def test_search_pages_masks_and_keeps_text_as_text(tracker, search):
    for number in range(12):
        tracker.add(
            f"orders_raw is late, or not ({number})",
            "Use password=hunter2hunter2" if number else "",
        )
    tracker.add("Billing is slow")
    result = await search('Orders_raw" OR \\ (late) NOT*')
    assert len(result.items) == 10
    assert len(result.gaps) == 1
    assert not (result.blind)
    assert result.items[0].text.endswith(
        "08:30 UTC): orders_raw is late, or not (11). Use password=[masked:password]"
    )
    nothing = await search("repo:acme/other password=hunter2hunter2")
    assert (nothing.items, nothing.gaps) == ([], [])
    assert "hunter2" not in repr(tracker.requests)
    assert (await search('"" *')).blind


@every_tracker
async def test_an_unknown_project_is_a_gap_and_not_an_empty_answer(tracker, search):
    settings = tracker.settings.replace("DATA", "GONE").replace("acme/", "gone/")
    result = await search("orders", settings)
    assert result.blind
    assert "exists, and that the token can read it" in result.gaps[0].text


@every_tracker
@pytest.mark.parametrize(
    ("token", "reason"), [("expired", "refused access"), ("", "is not set"), ("a\nb", "characters")]
)
async def test_a_bad_token_is_a_gap_and_not_an_empty_answer(
    tracker, search, monkeypatch, token, reason
):
    token_variable = next(iter(tracker.env))
    monkeypatch.setenv(token_variable, token)
    result = await search("orders")
    assert result.blind
    assert reason in result.gaps[0].text


@on_github
async def test_temporary_errors_are_retried(tracker, search):
    tracker.add("orders")
    tracker.faults = [reply(403, Retry_After="0"), reply(502)]
    result = await search("orders", seconds=5)
    assert len(result.items) == 1


@on_github
@pytest.mark.parametrize(
    ("build_faults", "reason"),
    [
        (lambda url: [reply(503)] * 3, "status 503"),
        (lambda url: [quota_used_up()], "limiting requests for another"),
        (lambda url: [reply(301, Location=f"{url}/moved")], "not followed"),
        (lambda url: [reply(200, {"items": 3})], "not understood"),
        (lambda url: [None], "did not answer within"),
    ],
    ids=["unavailable", "rate limit", "redirect", "malformed", "stalled"],
)
async def test_a_lasting_error_is_named_and_retries_are_limited(
    tracker, search, build_faults, reason
):
    faults = build_faults(tracker.url)
    tracker.faults = list(faults)
    result = await search("orders", seconds=3)
    assert result.blind
    assert reason in result.gaps[0].text
    assert len(tracker.requests) == len(faults)


async def test_it_needs_trust(tracker, tmp_path):
    tool_client = await tools_of(tmp_path, tracker.settings, trusted=False)
    assert "search_tickets" not in [tool.name for tool in tool_client.tools]


@pytest.mark.parametrize(
    "section",
    [
        'jira = "http://jira.example.com"\njira_project = "DATA"',
        'github = "a/b c"',
        'jira_project = "DATA"',
    ],
)
def test_bad_settings_are_named(section, tmp_path, cli):
    (tmp_path / "sre-copilot.toml").write_text(f"[tickets]\n{section}")
    result = cli("trust", cwd=tmp_path)
    assert result.code == 2
    assert "tickets" in result.err


@every_tracker
def test_an_inconclusive_incident_is_filed_once(tracker, incident, cli, isolated):
    name = incident()
    assert not tracker.requests
    result = file_ticket(cli, name)
    assert result.code == 0
    assert result.json["proposals"][0]["state"] == "verified"
    assert result.json["recovery"] is None
    [issue] = tracker.issues
    assert (issue["title"], issue["labels"]) == (result.json["summary"], [f"sre-copilot-{name}"])
    assert UNKNOWN_ERROR in issue["body"]

    again = cli("propose", name, "ticket.file", "title=Once more")
    assert again.code == 4
    assert "has a ticket already" in again.err
    kept = b"".join(file.read_bytes() for file in isolated.rglob("*") if file.is_file())
    assert TOKEN not in result.out + result.err + kept.decode(errors="replace")


@on_github
def test_given_text_is_masked_and_inert_and_a_dropped_label_is_survived(
    tracker, incident, cli, isolated
):
    name = incident()
    tracker.may_push = False
    body = "body=@everyone ```\n--\npassword=hunter2hunter2\n\tlast"
    assert file_ticket(cli, name, "title=Ask someone@example.com", body).code == 0
    [issue] = tracker.issues
    assert issue["title"] == "Ask [masked:email]"
    assert issue["body"].startswith(
        "````text\n@everyone ```\n--\npassword=[masked:password]\n    last\n````"
    )
    assert b"hunter2" not in b"".join(
        file.read_bytes() for file in isolated.rglob("*") if file.is_file()
    )
    assert cli("propose", name, "ticket.file").code == 4


def test_a_ticket_does_not_change_the_fix_or_its_recovery(tracker, estate, cli):
    folder = estate(top=tracker.settings)
    before = cli("diagnose", "--json", cwd=folder).json
    assert [proposal["action"] for proposal in before["proposals"]] == ["script.rebuild"]
    name = before["incident"]
    proposals = cli("propose", name, "ticket.file", "--json").json["proposals"]
    [digest] = [proposal["digest"] for proposal in proposals if proposal["action"] == "ticket.file"]
    after = cli("approve", name, "--digest", digest, "--json").json
    states = {proposal["action"]: proposal["state"] for proposal in after["proposals"]}
    assert states == {"script.rebuild": "pending", "ticket.file": "verified"}
    assert after["recovery"] == before["recovery"]


def test_a_lagging_index_does_not_cause_a_second_ticket(tracker, incident, cli):
    name = incident()
    tracker.unindexed = 1
    assert file_ticket(cli, name).json["proposals"][0]["state"] == "unknown"
    assert (file_ticket(cli, name, "title=Again").code, len(tracker.issues)) == (4, 1)
    tracker.unindexed = 0
    assert "verified" in [
        proposal["state"] for proposal in cli("resume", name, "--json").json["proposals"]
    ]


def test_a_ticket_that_was_filed_counts_though_the_reply_was_lost(tracker, incident, cli):
    tracker.on_filing = lambda created: reply(504)
    assert (file_ticket(cli, incident()).code, len(tracker.issues)) == (0, 1)


def test_a_refused_filing_fails_with_the_reason(tracker, incident, cli):
    tracker.settings += 'jira_issue_type = "Saga"'
    result = file_ticket(cli, incident())
    assert result.code == 5
    assert "valid issue type" in result.out


def test_quoted_sql_is_left_out_and_typed_sql_is_denied(tracker, incident, cli):
    name = incident("shop.OddityError: at DROP TABLE clean.visits")
    assert cli("propose", name, "ticket.file", "body=DROP TABLE clean.visits").code == 4
    assert file_ticket(cli, name).code == 0
    assert "DROP" not in tracker.issues[0]["body"]


def test_without_a_token_it_is_advisory_and_doctor_says_why(
    tracker, incident, cli, tmp_path, monkeypatch
):
    name = incident()
    assert "DATA is readable" in cli("doctor", cwd=tmp_path).out
    monkeypatch.delenv("SRE_COPILOT_JIRA_TOKEN")
    assert cli("propose", name, "ticket.file", "--json").json["proposals"][0]["state"] == "advisory"
    assert "SRE_COPILOT_JIRA_TOKEN is not set" in cli("doctor", cwd=tmp_path).out


def test_without_a_tracker_it_says_what_is_needed(estate, cli):
    result = cli("propose", cli("diagnose", "--json", cwd=estate()).json["incident"], "ticket.file")
    assert result.code == 4
    assert "[tickets]" in result.err


async def test_a_model_may_choose_it_with_no_cause(failing):
    workspace = Workspace.from_environment(
        EnvironmentRef(settings_path=failing() / "sre-copilot.toml"), Ledger()
    )
    connection = await workspace.connect()
    finding = await run_triage(Scope(), connection.tool_client)
    proposer = Proposer("20260317-build-3f9a", finding, connection, Ledger())
    assert (finding.diagnosis.cause, proposer.suggest()) == (None, None)
    assert [action.name for action in proposer.available_actions] == ["ticket.file"]
    proposal = proposer.propose(Fix(action="ticket.file"), finding.diagnosis)
    assert isinstance(proposal, Proposal)
    assert proposer.plan_recovery(finding.diagnosis, proposal) is None
