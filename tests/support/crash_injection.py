"""Injects a fault at a chosen line of `diagnose` or `approve`, then checks what a user finds.

It forks from one warm process, so it runs as a program of its own:

    python -m tests.support.crash_injection [--plan] FAULT=COUNT...

With `--plan`, the approval is for a backfill of several days.
"""

import gc
import json
import os
import random
import re
import resource
import shutil
import signal
import sqlite3
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner
from sqlalchemy import Engine, event

import copilot
from copilot.cli.main import cli
from copilot.remediation.locks import is_lock_held
from tests.conftest import AMBIENT
from tests.support.estates import FILLS_DAY, make_estate, runs_of, wait_until
from tools.sources.named.warehouse.sessions import idle_sessions

PHASES = ("diagnose", "approve", "execute", "verify")
FAULTS = {
    "kill": lambda: signal.raise_signal(signal.SIGKILL),
    "ctrl-c": lambda: signal.raise_signal(signal.SIGINT),
    "full-disk": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
}
PACKAGE_FOLDER = f"{Path(copilot.__file__).parent}/"
PHASE_STARTED_BY = {
    ("remediation/process.py", "start_command"): "execute",
    ("remediation/watching.py", "FixWatcher.watch"): "verify",
}
AUDIT_FUNCTION = ("ledger/rows.py", "add_audit_entry")
TRACED_FILES = (
    "ledger/",
    "remediation/",
    "cli/",
    "service/investigation.py",
    "service/recording.py",
)
# Later visits to a line depend on how long the script takes.
MAX_VISITS = 2
PLAN_DAYS = 3
MESSAGE_KINDS = ("passed", "injected", "committed", "crashed", "output")


class Point(NamedTuple):
    """One visit to a line of the product."""

    phase: str
    line: str
    visit: int
    transaction: str
    """`writing` if a transaction has uncommitted changes, `open` if it has none, or `none`."""
    commands: int
    """How many commands have been reached."""


class Tracer:
    """Follows the main thread line by line, and reports each audit entry when it is committed."""

    def __init__(self, phase, target, fault, send):
        self.phase = phase
        self.target = target
        self.fault = fault
        self.send = send
        self.visits = Counter()
        self.commands = 0
        self.connection = None
        self.uncommitted_events = []
        event.listen(Engine, "begin", self.on_begin)
        event.listen(Engine, "commit", self.on_commit)
        event.listen(Engine, "rollback", self.on_end)
        sys.settrace(self.on_call)

    def on_begin(self, connection):
        self.connection = connection.connection.driver_connection

    def on_commit(self, connection):
        for audit_event in self.uncommitted_events:
            self.send("committed", audit_event)
        self.on_end(connection)

    def on_end(self, _):
        self.connection = None
        self.uncommitted_events = []

    def on_call(self, frame, *_):
        file = frame.f_code.co_filename.removeprefix(PACKAGE_FOLDER)
        function = (file, frame.f_code.co_qualname)
        self.phase = PHASE_STARTED_BY.get(function, self.phase)
        if PHASE_STARTED_BY.get(function) == "execute":
            self.commands += 1
        if function == AUDIT_FUNCTION:
            self.uncommitted_events.append(frame.f_locals["event"])
        if not file.startswith(TRACED_FILES) or is_importing(frame):
            return None
        return self.on_step

    def on_step(self, frame, kind, _):
        if kind != "line":
            return self.on_step
        line = f"{frame.f_code.co_filename.removeprefix(PACKAGE_FOLDER)}:{frame.f_lineno}"
        transaction = self.describe_transaction()
        key = (self.phase, line, transaction, self.commands)
        self.visits[key] += 1
        point = Point(
            phase=self.phase,
            line=line,
            visit=self.visits[key],
            transaction=transaction,
            commands=self.commands,
        )
        if self.target is None and point.visit <= MAX_VISITS:
            self.send("passed", point)
        elif point == self.target:
            self.send("injected", point)
            FAULTS[self.fault]()
        return self.on_step

    def describe_transaction(self):
        if not self.connection:
            return "none"
        return "writing" if self.connection.total_changes else "open"


def is_importing(frame):
    """Return whether a module is being loaded, which a later fork of this process does not redo."""
    callers = traceback.walk_stack(frame)
    return any(caller.f_code.co_name == "_find_and_load" for caller, _ in callers)


def run_traced(arguments, target=None, fault=None):
    """Run the command in a child process, and return the child's messages by kind."""
    reader, writer = os.pipe()

    def send(kind, value):
        os.write(writer, f"{json.dumps([kind, value])}\n".encode())

    # A fork would not have their threads.
    idle_sessions.close_all()
    child = os.fork()
    if child == 0:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        Tracer(phase=arguments[0], target=target, fault=fault, send=send)
        try:
            result = run(*arguments)
            if not isinstance(result.exception, SystemExit | None):
                send("crashed", "".join(traceback.format_exception(result.exception)))
            send("output", result.output)
        finally:
            os._exit(0)
    os.close(writer)
    messages = {kind: [] for kind in MESSAGE_KINDS}
    with os.fdopen(reader) as lines:
        for kind, value in map(json.loads, lines):
            messages[kind].append(value)
    os.waitpid(child, 0)
    return messages


def run(*arguments):
    """Run a command in this process."""
    return CliRunner().invoke(cli, arguments)


def run_json(*arguments):
    """Run a command, and return its JSON output."""
    result = run(*arguments, "--json")
    assert result.stdout, f"{arguments[0]}: {result.stderr or repr(result.exception)}"
    return json.loads(result.stdout)


def approval(report):
    """Return the arguments that approve the report's first proposal."""
    return "approve", report["incident"], "--digest", report["proposals"][0]["digest"]


class Scenario:
    """An environment, and a ledger that holds one rejected proposal and one pending proposal."""

    def __init__(self, folder):
        self.live = folder / "live"
        self.saved = folder / "saved"
        self.checkout = self.build_estate(self.live / "estate")
        self.state = self.live / "state"
        os.environ["SRE_COPILOT_HOME"] = str(self.state)
        os.chdir(self.checkout)
        run("trust")
        self.rejected = run_json("reject", run_json("diagnose")["incident"])
        self.pending = run_json("diagnose")
        self.initial_trail = self.read_audit_trail()
        shutil.copytree(self.live, self.saved)

    def build_estate(self, folder):
        return make_estate(folder)

    def read_audit_trail(self):
        """Check the ledger's integrity, and return its audit events."""
        with closing(sqlite3.connect(self.state / "ledger.sqlite")) as ledger:
            assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return [name for (name,) in ledger.execute("SELECT event FROM audit ORDER BY id")]

    def replay(self, phase, target=None, fault=None):
        """Restore the saved state, run the phase's command, and return the tracer's messages."""
        shutil.rmtree(self.live)
        shutil.copytree(self.saved, self.live)
        os.chdir(self.checkout)
        arguments = ("diagnose",) if phase == "diagnose" else approval(self.pending)
        messages = run_traced(arguments, target, fault)
        wait_until(lambda: not any(map(is_lock_held, self.state.glob("runs/*/command.lock"))))
        return messages

    def choose_points(self, count, seed):
        """Return random points, spread evenly over the phases and the transaction states."""
        passed = set()
        for command in ("diagnose", "approve"):
            passed.update(Point(*fields) for fields in self.replay(command)["passed"])
        shuffled = random.Random(seed).sample(sorted(passed), len(passed))
        group_sizes = Counter()

        def take_turn(point):
            group = (point.phase, point.transaction)
            group_sizes[group] += 1
            return group_sizes[group], point.transaction != "writing"

        points_by_phase = {phase: [] for phase in PHASES}
        for point in sorted(shuffled, key=take_turn):
            points_by_phase[point.phase].append(point)
        rounds = zip(*points_by_phase.values(), strict=False)
        return list(chain.from_iterable(rounds))[:count]

    def inject(self, point, fault):
        """Inject a fault, and return the fix's state after a user has resumed and approved it."""
        messages = self.replay(point.phase, point, fault)
        assert messages["injected"], "the point was never reached"
        assert not messages["crashed"], messages["crashed"][0]
        assert bool(messages["output"]) == (fault != "kill")
        self.check_audit_trail(messages, fault)

        for report in run_json("history"):
            run_json("resume", report["incident"])
        for report in run_json("history"):
            # A plan that was cut off is followed by a new one for the rest.
            for proposal in report["proposals"]:
                run("approve", report["incident"], "--digest", proposal["digest"])
        return self.check_final_state()

    def check_audit_trail(self, messages, fault):
        """Check that the ledger holds what was committed, and that no run was kept secret."""
        trail = self.read_audit_trail()
        expected = self.initial_trail + messages["committed"]
        if fault == "full-disk":
            # On a full disk a commit can fail, and the user is then told so.
            expected = expected[: max(len(trail), len(self.initial_trail))]
        assert trail == expected
        if not runs_of(self.checkout):
            return
        assert {"approved", "started"} <= set(trail), "it ran, and the ledger does not say so"
        if fault != "kill":
            output = messages["output"][0]
            assert re.search("FIX (?!PENDING)|resume", output), "nobody was told that it ran"

    def check_final_state(self):
        """Check that the rejection stands and the fix ran at most once. Return the fix's state."""
        rejected = run_json("show", self.rejected["incident"])
        assert rejected["proposals"] == self.rejected["proposals"]
        states = []
        for report in run_json("history"):
            states.extend(proposal["state"] for proposal in report["proposals"])
        run_count = len(runs_of(self.checkout))
        assert run_count <= 1, "the fix ran twice"
        assert states.count("verified") == run_count, states
        if run_count:
            return "verified"
        return run_json("show", self.pending["incident"])["proposals"][0]["state"]


class PlanScenario(Scenario):
    """The same, but each proposal is a plan for several days."""

    def build_estate(self, folder):
        return make_estate(folder, FILLS_DAY, red_days=PLAN_DAYS)

    def check_final_state(self):
        """Check that the days ran in order, each at most once. Return how the plan ended."""
        rejected = run_json("show", self.rejected["incident"])
        assert rejected["proposals"] == self.rejected["proposals"]
        planned = [" ".join(item["argv"][2:]) for item in self.pending["proposals"][0]["items"]]
        ran = runs_of(self.checkout)
        assert ran == planned[: len(ran)], f"a day ran twice or out of order: {ran}"

        reports = run_json("history")
        fixes = []
        for proposal in chain.from_iterable(report["proposals"] for report in reports):
            fixes += proposal["items"] or [proposal]
        states = [fix["state"] for fix in fixes]
        assert states.count("verified") == len(ran), states
        recoveries = [report["recovery"]["state"] for report in reports if report["recovery"]]
        if ran == planned:
            assert "recovered" in recoveries, recoveries
            return "recovered"
        # Only a command that may have started stops the rest, until a person has checked it.
        assert "unknown" in states, states
        assert "recovered" not in recoveries
        return "unknown"


def inject_faults(faults, seed=0, scenario_class=Scenario):
    """Inject each fault at a point of its own. Yield the fault, the point and the outcome."""
    for name in list(os.environ):
        if name.startswith(AMBIENT):
            del os.environ[name]
    with tempfile.TemporaryDirectory() as folder:
        scenario = scenario_class(Path(folder).resolve())
        # Without this, each child copies every page of the heap when it collects garbage.
        gc.freeze()
        gc.set_threshold(200_000)
        for fault, point in zip(faults, scenario.choose_points(len(faults), seed), strict=True):
            try:
                yield fault, point, scenario.inject(point, fault)
            except AssertionError as error:
                yield fault, point, f"FAULT: {error}"
        os.chdir("/")


def main(arguments):
    """Print one line of JSON for each fault in arguments such as `kill=8`."""
    faults = []
    scenario_class = PlanScenario if "--plan" in arguments else Scenario
    for argument in filter(lambda argument: "=" in argument, arguments):
        fault, count = argument.split("=")
        faults.extend([fault] * int(count))
    for result in inject_faults(faults, scenario_class=scenario_class):
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
