"""The ledger is created safely, and a damaged or newer one is refused and left unchanged."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from copilot.ledger.database import Database
from copilot.ledger.schema import REVISION, metadata


def test_migrations_build_the_schema_that_the_code_uses(tmp_path):
    with Database(tmp_path).transaction() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == REVISION
        assert compare_metadata(context, metadata) == []


def test_processes_can_create_the_ledger_at_once(spawn):
    processes = [spawn("history") for _ in range(4)]
    assert [process.wait(120) for process in processes] == [0] * 4


def test_a_newer_ledger_is_left_alone(cli, isolated):
    cli("history")
    with closing(sqlite3.connect(isolated / "state" / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE alembic_version SET version_num = '9999'")
    result = cli("history")
    assert result.code == 1
    assert "newer sre-copilot" in result.err


def test_a_corrupt_ledger_is_named(cli, isolated):
    (isolated / "state").mkdir()
    (isolated / "state" / "ledger.sqlite").write_text("not a database " * 100)
    result = cli("history")
    assert result.code == 1
    assert "ledger.sqlite" in result.err


def test_a_state_folder_that_cannot_be_made_is_named(cli, isolated):
    (isolated / "state").touch()
    result = cli("history")
    assert result.code == 1
    assert "SRE_COPILOT_HOME" in result.err


@pytest.mark.parametrize(
    "lost", [None, ["proposals"], ["alembic_version"], [*metadata.tables, "alembic_version"]]
)
def test_a_ledger_that_was_emptied_or_lost_tables_is_refused_and_left_alone(cli, isolated, lost):
    cli("history")
    path = isolated / "state" / "ledger.sqlite"
    if lost:
        with closing(sqlite3.connect(path)) as ledger:
            ledger.executescript("".join(f"DROP TABLE {table};" for table in lost))
    else:
        os.truncate(path, 0)
    damaged = path.read_bytes()

    for _ in range(2):
        result = cli("history")
        assert result.code == 1
        assert "is damaged" in result.err
        assert "move it aside" in result.err
    assert path.read_bytes() == damaged
    path.rename(path.with_name("aside"))
    assert cli("history").code == 0


@pytest.mark.parametrize("moment", ["begin", "commit"])
def test_a_kill_while_the_ledger_is_created_leaves_no_damage(cli, moment):
    script = f"""
import os, sqlalchemy
from copilot.ledger.store import Ledger
sqlalchemy.event.listen(sqlalchemy.Engine, "{moment}", lambda _: os.kill(os.getpid(), 9))
Ledger()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert cli("history").code == 0


def test_an_id_that_is_not_utf_8_is_an_unknown_incident(cli):
    result = cli("show", os.fsdecode(b"caf\xe9"))
    assert (result.code, "No incident is called" in result.err) == (2, True)
