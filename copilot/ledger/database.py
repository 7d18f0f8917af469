"""Opens the ledger's database, and migrates it to the current schema.

The database is a private SQLite file, or a team's PostgreSQL.
"""

import fcntl
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError

from copilot.domain.errors import CopilotError
from copilot.ledger import postgres
from copilot.ledger.schema import REVISION, UNREADABLE, metadata

_TABLES_OF_EVERY_RELEASE = {
    "alembic_version",
    "incidents",
    "tool_calls",
    "proposals",
    "audit",
    "choices",
}
_FILE_NAME = "ledger.sqlite"
_BUSY_SECONDS = 15
# The low byte of a SQLite error code says what kind of error it is.
_PRIMARY_CODE_MASK = 0xFF
_RESTORE_ADVICE = "Restore it from a backup, or move it aside to start a new one."
_ADVICE_BY_SQLITE_CODE = {
    sqlite3.SQLITE_BUSY: "Another program holds it. Try again when that has finished.",
    sqlite3.SQLITE_FULL: "Free some space on its disk, and try again.",
    sqlite3.SQLITE_IOERR: "Check that its disk has room, and try again.",
    sqlite3.SQLITE_READONLY: (
        "Make it and its folder writable, or set SRE_COPILOT_HOME to another folder."
    ),
    sqlite3.SQLITE_CORRUPT: _RESTORE_ADVICE,
    sqlite3.SQLITE_NOTADB: _RESTORE_ADVICE,
}


class LedgerUnavailableError(CopilotError):
    """The database is unreachable or busy. This may be temporary."""


def get_state_folder() -> Path:
    """Return the folder for the ledger and other local state."""
    folder = os.environ.get("SRE_COPILOT_HOME") or user_data_path("sre-copilot")
    return Path(folder).expanduser().absolute()


def _parse_json(stored: Any) -> Any:
    try:
        return json.loads(stored)
    except (ValueError, TypeError, RecursionError):
        return UNREADABLE


def _open_sqlite(path: Path) -> Engine:
    def connect() -> sqlite3.Connection:
        """Open the file, which must already exist."""
        # mode=rw, or SQLite would put an empty file in the place of one that has just been moved.
        connection = sqlite3.connect(
            f"{path.absolute().as_uri()}?mode=rw",
            uri=True,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
        )
        # By default, one invalid byte in one row fails the whole query.
        connection.text_factory = lambda stored: stored.decode(errors="replace")
        return connection

    engine = create_engine(
        "sqlite://", creator=connect, poolclass=NullPool, json_deserializer=_parse_json
    )
    event.listen(engine, "before_cursor_execute", _escape_parameters, retval=True, named=True)
    return engine


def _escape_parameters(statement: str, parameters: Any, **_: object) -> tuple[str, Any]:
    """Escape the values of a statement, which has either one row of them or many."""
    if isinstance(parameters, tuple):
        return statement, tuple(map(_escape_surrogates, parameters))
    return statement, [tuple(map(_escape_surrogates, row)) for row in parameters]


def _escape_surrogates(value: object) -> object:
    """Spell out the bytes of an argument or a path that were not UTF-8, which SQLite refuses."""
    if isinstance(value, str) and not value.isascii():
        return value.encode(errors="backslashreplace").decode()
    return value


def _open_postgres(url: URL) -> Engine:
    engine = postgres.build_engine(create_engine, url, json_deserializer=_parse_json)
    event.listen(engine, "connect", postgres.tolerate_bad_times)
    return engine


class Database:
    """The ledger's database: PostgreSQL if there is a `shared_url`, or else SQLite in `folder`."""

    def __init__(self, folder: Path, shared_url: URL | None = None) -> None:
        self._path: Path | None
        if shared_url:
            self._path = None
            self._name = postgres.describe_database(shared_url)
            self._lock_sql = postgres.LOCK_SQL
        else:
            self._path = folder / _FILE_NAME
            self._name = str(self._path)
            self._lock_sql = "BEGIN IMMEDIATE"
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            if not any(folder.iterdir()):
                folder.chmod(0o700)
            if self._path and not self._path.exists():
                self._create_file(self._path)
        except OSError as error:
            raise CopilotError(
                f"Cannot keep state in {folder}: {error.strerror}. "
                "Set SRE_COPILOT_HOME to a folder that you can write."
            ) from error
        self._engine = (
            _open_postgres(shared_url) if shared_url else _open_sqlite(folder / _FILE_NAME)
        )
        with self.transaction() as connection:
            self._bring_up_to_date(connection)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Open a transaction with the write lock, so that what it reads stays true."""
        try:
            with self._engine.begin() as connection:
                connection.info["ledger"] = self._name
                connection.exec_driver_sql(self._lock_sql)
                yield connection
        except DatabaseError as error:
            raise self._explain_error(error) from error

    def release_free_space(self) -> None:
        """Shrink the SQLite file after a deletion. PostgreSQL reuses its space by itself."""
        if self._path is None:
            return
        try:
            # SQLite cannot do this inside a transaction.
            with self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")
        except DatabaseError as error:
            raise self._explain_error(error) from error

    def _explain_error(self, error: DatabaseError) -> CopilotError:
        if self._path and not self._path.exists():
            return LedgerUnavailableError(
                f"The ledger, {self._name}, was moved or deleted while in use. "
                "Put it back if you can."
            )
        if self._path and self._path.stat().st_size == 0:
            return self._describe_damage("it is empty")
        primary_code = getattr(error.orig, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
        advice = _ADVICE_BY_SQLITE_CODE.get(primary_code, "")
        return LedgerUnavailableError(
            f"Cannot use the ledger, {self._name}: {error.orig}. {advice}".strip()
        )

    def _describe_damage(self, problem: str) -> CopilotError:
        advice = (
            _RESTORE_ADVICE if self._path else "Restore it from a backup, or use a new database."
        )
        return CopilotError(
            f"The ledger, {self._name}, is damaged: {problem}. {advice} "
            "A new ledger does not know which fixes have run, so check that before you approve one."
        )

    def _create_file(self, path: Path) -> None:
        """Build a ledger under another name, then move it into place.

        No process ever sees a half-built ledger, so an empty file always means damage.
        """
        draft = path.with_suffix(".new")
        with os.fdopen(os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if path.exists():
                return
            # SQLite would apply the journal of a deleted ledger to the new one.
            for leftover in (
                draft,
                Path(f"{draft}-journal"),
                Path(f"{path}-journal"),
                Path(f"{path}-wal"),
            ):
                leftover.unlink(missing_ok=True)
            draft.touch(mode=0o600)
            try:
                with _open_sqlite(draft).begin() as connection:
                    connection.exec_driver_sql(self._lock_sql)
                    self._migrate(connection)
            except DatabaseError as error:
                raise LedgerUnavailableError(
                    f"Cannot create the ledger, {self._name}: {error.orig}. "
                    "Check that its disk has room."
                ) from error
            draft.replace(path)

    def _bring_up_to_date(self, connection: Connection) -> None:
        """Create or migrate the tables. Raise if the ledger has lost any of them."""
        tables = set(inspect(connection).get_table_names())
        if not tables & _TABLES_OF_EVERY_RELEASE:
            if self._path or postgres.has_held_a_ledger(connection):
                raise self._describe_damage("it is empty")
            self._migrate(connection)
            return
        self._require_tables(_TABLES_OF_EVERY_RELEASE, tables)
        revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
        if not isinstance(revision, str) or not revision.isdecimal():
            raise self._describe_damage("it has lost its version number")
        if revision == REVISION:
            self._require_tables(set(metadata.tables), tables)
        else:
            self._migrate(connection)

    def _require_tables(self, required: set[str], present: set[str]) -> None:
        missing = sorted(required - present)
        if missing:
            raise self._describe_damage(f"it has lost tables ({', '.join(missing)})")

    def _migrate(self, connection: Connection) -> None:
        from alembic import command, config, util

        settings = config.Config(attributes={"connection": connection})
        migrations = Path(__file__).with_name("migrations")
        # Alembic's options treat a single % as the start of a placeholder.
        settings.set_main_option("script_location", str(migrations).replace("%", "%%"))
        try:
            command.upgrade(settings, "head")
        except util.CommandError as error:
            raise CopilotError(
                f"The ledger, {self._name}, is from a newer sre-copilot. Upgrade to open it."
            ) from error
