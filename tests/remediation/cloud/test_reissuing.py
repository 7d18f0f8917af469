"""A fix that a server proposed for a remote caller, on Google Cloud."""

import asyncio

from copilot.a2a.auth import AuthenticatedUser
from copilot.a2a.server.alerts import AlertRequest
from copilot.a2a.server.slots import InvestigationSlots
from copilot.a2a.server.state import TaskMetadata
from copilot.a2a.server.turn import ServerContext, Turn
from copilot.config.environment import EnvironmentRef
from copilot.domain.events import ignore_event
from copilot.ledger.store import Ledger
from copilot.workspace.workspace import Workspace
from tests.support.cloud_incidents import PROJECT


def test_a_page_waits_for_a_person_who_has_the_permission_that_the_server_lacks(world, cli):
    cloud, ledger = world().cloud, Ledger()
    failed = next(task for task in cloud.task_instances if task["state"] == "failed")
    page = AlertRequest(pipeline=failed["dag_id"], run=failed["dag_run_id"], task=failed["task_id"])
    core = ServerContext(
        ledger, Workspace.from_environment(EnvironmentRef(projects=(PROJECT,)), ledger), None
    )
    cloud.missing_permissions = {"dataproc.batches.create"}
    standing = asyncio.run(
        Turn(
            core,
            InvestigationSlots(1),
            AuthenticatedUser("airflow"),
            TaskMetadata(),
            ignore_event,
            asked_at=0,
        ).run(page.full_question, None, "")
    )
    report, asked = standing.report, standing.state.asked
    assert (report.cause, report.current_proposal.state, asked.kind) == (
        "executor_oom",
        "advisory",
        "fix",
    )
    assert report.needs_refresh

    cloud.missing_permissions, cloud.tokens["test-token"] = set(), "lead@example.com"
    taken = cli("resume", report.incident, "--json").json["proposals"][0]
    assert (taken["state"], taken["principal"]) == ("pending", "lead@example.com")
    assert taken["digest"] != asked.digest
    assert asked.is_same_request(
        standing.state.find_pending_approval(ledger.read_report(report.incident))
    )
