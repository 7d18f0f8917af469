"""Fixtures for every test."""

import contextlib
import gc
import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from copilot.cli.loading import defer_class_builds
from copilot.cli.main import cli as commands
from tests.support.estates import make_estate

pytest_plugins = ["tests.engines", "tests.support.cloud_fixtures", "tests.support.ledger_template"]

COMMAND = str(Path(sys.executable).with_name("sre-copilot"))
AMBIENT = (
    "CLOUDSDK_",
    "FORCE_COLOR",
    "GCLOUD_",
    "GEMINI_",
    "GOOGLE_",
    "NO_COLOR",
    "OLLAMA_",
    "OPENAI_",
    "OTEL_",
    "SRE_COPILOT_",
    "TMUX",
    "XDG_",
)
CLOUD_SERVICES = (
    "BIGQUERY",
    "CLOUDRESOURCEMANAGER",
    "COMPOSER",
    "DATALINEAGE",
    "DATAPLEX",
    "DATAPROC",
    "DLP",
    "IAM",
    "IAMCREDENTIALS",
    "LOGGING",
    "MODELARMOR",
    "STORAGE",
)

# The entry point does the same, and tests in this process bypass it.
gc.set_threshold(200_000)
defer_class_builds()


def pytest_collection_finish():
    """Stop the garbage collector from scanning the imported modules and collected tests."""
    gc.freeze()


def pytest_sessionfinish():
    """Skip the slow collections at exit, as the entry point does."""
    gc.freeze()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Use one more worker than cores, because many tests wait for a server or a process."""
    return (os.cpu_count() or 1) + 1


SLOW_FIXTURES = {"spawn", "cloud", "serve"}
SLOW_FOLDERS = {"tui", "surfaces", "e2e"}


def pytest_itemcollected(item):
    """Mark the tests that drive the whole product through processes, screens or sockets."""
    if SLOW_FIXTURES & set(item.fixturenames) or item.path.parent.name in SLOW_FOLDERS:
        item.add_marker("slow")


@dataclass
class Finished:
    """The exit code and output of one command."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        """The standard output, parsed."""
        assert self.out, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """Hide the developer's state, settings and credentials, and keep requests on this host."""
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(AMBIENT) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("SRE_COPILOT_HOME", str(home / "state"))
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.chdir(home)
    with socket.socket() as nobody:
        # Bound and not listening: a Google that refuses every connection.
        nobody.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", f"http://127.0.0.1:{nobody.getsockname()[1]}")
        monkeypatch.setenv("OLLAMA_HOST", os.environ["GOOGLE_GEMINI_BASE_URL"])
        for service in CLOUD_SERVICES:
            monkeypatch.setenv(
                f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{service}", os.environ["GOOGLE_GEMINI_BASE_URL"]
            )
        yield home


@pytest.fixture
def cli():
    """Return a function that runs a command in this process."""

    def run(*arguments, cwd=None, env=None, stdin=None):
        with contextlib.chdir(cwd or Path.cwd()):
            result = CliRunner().invoke(
                commands, list(map(str, arguments)), stdin, env, catch_exceptions=False
            )
        return Finished(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture
def spawn():
    """Return a function that starts the installed command as a process of its own."""
    started = []

    def hear_signals():
        # Under nohup or in the background, these are inherited as ignored.
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    def start(*arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(
            subprocess.Popen(
                [COMMAND, *map(str, arguments)],
                text=True,
                preexec_fn=hear_signals,
                **pipes | options,
            )
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def estate(tmp_path, cli):
    """Return a function that builds a small trusted environment. See `make_estate`."""

    def build(*arguments, **options):
        folder = make_estate(tmp_path / "estate", *arguments, **options)
        assert cli("trust", cwd=folder).code == 0
        return folder

    return build
