import asyncio
from datetime import timedelta

import pytest
import time_machine

from copilot.config.environment import EnvironmentRef
from copilot.config.location import find_settings
from copilot.ledger.store import Ledger
from copilot.workspace.workspace import Workspace
from tests.support.cloud_incidents import INCIDENTS, PROJECT
from tests.support.fakes.cloud import FakeCloud


@pytest.fixture
def cloud(monkeypatch):
    with FakeCloud() as fake:
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        fake.add_project(PROJECT)
        yield fake


@pytest.fixture
def incident(cloud):
    """Loads a recorded incident, and sets the clock to just after its last entry."""
    journeys = []

    def load(name="a01", **options):
        cloud.load(INCIDENTS[name]["path"], **options)
        journeys.append(time_machine.travel(cloud.newest + timedelta(minutes=1)))
        load.clock = journeys[-1].start()
        return cloud

    yield load
    for journey in reversed(journeys):
        journey.stop()


@pytest.fixture
def ask(cli):
    def diagnose(question="why did the orders pipeline fail?", *options, projects=(PROJECT,)):
        return cli(
            "diagnose",
            question,
            *(f"--project={project}" for project in projects),
            *options,
            "--json",
        ).json

    return diagnose


@pytest.fixture
def tools(isolated):
    """Makes tool calls within one investigation, and gives their results."""

    def call(*calls):
        async def run():
            selection = EnvironmentRef(projects=(PROJECT,), settings_path=find_settings(isolated))
            connection = await Workspace.from_environment(selection, Ledger()).connect()
            return [await connection.tool_client.call(name, arguments) for name, arguments in calls]

        return asyncio.run(run())

    return call


@pytest.fixture
def impatient(monkeypatch):
    """Shortens deadlines, and with them every wait between attempts."""
    monkeypatch.setattr("tools.sources.connect.REQUEST_TIMEOUT_SECONDS", 2.0)
