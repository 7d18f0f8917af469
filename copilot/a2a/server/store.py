"""Stores tasks, their events and their push configs, with the A2A SDK's database stores."""

import base64
import fcntl
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from a2a.server.cluster.database_event_stream import DatabaseTaskEventStream
from a2a.server.cluster.database_task_store import VersionedDatabaseTaskStore
from a2a.server.context import ServerCallContext
from a2a.server.models import (
    Base,
    PushNotificationConfigModel,
    TaskEventModel,
    TaskModel,
    TaskVersionModel,
)
from a2a.server.routes.common import StarletteUser
from a2a.server.tasks.database_push_notification_config_store import (
    DatabasePushNotificationConfigStore,
)
from a2a.utils.errors import InternalError
from sqlalchemy import URL, Index, delete, event, func, select, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from copilot.a2a.auth import AuthenticatedUser
from copilot.a2a.keys import SigningKey
from copilot.a2a.server.state import TaskMetadata
from copilot.domain.errors import UsageError
from copilot.ledger import postgres
from copilot.ledger.store import Ledger

DATABASE_ERRORS = (SQLAlchemyError, InternalError)
"""The errors that a call raises when the database cannot be used."""
DATABASE_UNAVAILABLE_MESSAGE = "The server cannot reach its database. Try again."

_PUSH_KEY_VARIABLE = "SRE_COPILOT_PUSH_KEY"
_MIN_PUSH_KEY_LENGTH = 32
_TASK_RETENTION = timedelta(days=30)
_SQLITE_QUEUE_TIMEOUT_SECONDS = 120
_PAUSED_STATE = "TASK_STATE_INPUT_REQUIRED"
_UNFINISHED_STATES = (_PAUSED_STATE, "TASK_STATE_SUBMITTED", "TASK_STATE_WORKING")
_STATE_COLUMN = TaskModel.__table__.c.status["state"].as_string()

# Creating the object adds the index to the SDK's table.
Index("tasks_by_time", TaskModel.last_updated)


def build_call_context(owner: str) -> ServerCallContext:
    """Return the context with which the SDK's stores read and write this owner's tasks."""
    return ServerCallContext(user=StarletteUser(AuthenticatedUser(owner)))


@dataclass(frozen=True)
class UnfinishedTask:
    """A summary of a task that is submitted, working or paused."""

    id: str
    owner: str
    is_paused: bool
    updated: datetime
    state: TaskMetadata

    @property
    def idle_time(self) -> timedelta:
        """Return the time since the task was last written."""
        return _get_naive_utc_now() - self.updated


class TaskDatabase:
    """The task stores: in PostgreSQL if the ledger is shared, or else in a SQLite file."""

    def __init__(self, ledger: Ledger) -> None:
        self._engine = _build_engine(ledger)
        self._is_postgres = bool(ledger.shared_url)
        self._lock_path = ledger.folder / "tasks.lock"
        self.tasks = VersionedDatabaseTaskStore(self._engine, create_table=False)
        self.events = DatabaseTaskEventStream(self._engine, create_table=False)
        self.push_configs = DatabasePushNotificationConfigStore(
            self._engine, create_table=False, encryption_key=_derive_push_key(ledger)
        )

    async def open(self) -> None:
        """Create the tables that do not exist yet."""
        with self._lock_path.open("a") as lock_file:
            # Without this lock, two servers on SQLite could both try to create the same table.
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            async with self._engine.begin() as connection:
                if self._is_postgres:
                    await connection.exec_driver_sql(postgres.LOCK_SQL)
                else:
                    await connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                await connection.run_sync(Base.metadata.create_all)

    async def close(self) -> None:
        """Close all connections."""
        await self._engine.dispose()

    async def ping(self) -> None:
        """Raise one of `DATABASE_ERRORS` if the database does not answer."""
        async with self._engine.connect() as connection:
            await connection.execute(text("SELECT 1"))

    async def count_paused_tasks(self, owner: str) -> int:
        """Return how many of one caller's tasks wait for an answer."""
        query = select(func.count()).where(TaskModel.owner == owner, _STATE_COLUMN == _PAUSED_STATE)
        async with self._engine.connect() as connection:
            return await connection.scalar(query) or 0

    async def list_unfinished_tasks(self) -> Sequence[UnfinishedTask]:
        """Return the unfinished tasks of all callers."""
        query = select(
            TaskModel.id,
            TaskModel.owner,
            _STATE_COLUMN,
            TaskModel.last_updated,
            TaskModel.task_metadata,
        ).where(_STATE_COLUMN.in_(_UNFINISHED_STATES))
        async with self._engine.connect() as connection:
            result = await connection.execute(query)
            rows: Sequence[Any] = result.all()
        return [
            UnfinishedTask(
                id=task_id,
                owner=owner,
                is_paused=task_state == _PAUSED_STATE,
                updated=updated,
                state=TaskMetadata.model_validate(metadata or {}),
            )
            for task_id, owner, task_state, updated, metadata in rows
        ]

    async def delete_old_tasks(self) -> None:
        """Delete the tasks that are past their retention. Their incidents stay in the ledger."""
        is_old = TaskModel.last_updated < _get_naive_utc_now() - _TASK_RETENTION
        old_task_ids = select(TaskModel.id).where(is_old)
        async with self._engine.begin() as connection:
            for model in (TaskEventModel, TaskVersionModel, PushNotificationConfigModel):
                await connection.execute(delete(model).where(model.task_id.in_(old_task_ids)))
            await connection.execute(delete(TaskModel).where(is_old))


def _get_naive_utc_now() -> datetime:
    """Return the current time as the SDK stores times: in UTC, without a time zone."""
    return datetime.now(UTC).replace(tzinfo=None)


def _build_engine(ledger: Ledger) -> AsyncEngine:
    if ledger.shared_url:
        engine = postgres.build_engine(create_async_engine, ledger.shared_url)
        event.listen(engine.sync_engine, "handle_error", _hide_connection_details)
        return engine

    path = ledger.folder / "tasks.sqlite"
    path.touch(mode=0o600)
    # With only one connection, writers wait in the pool and never find the file busy.
    return create_async_engine(
        URL.create("sqlite+aiosqlite", database=str(path)),
        pool_size=1,
        max_overflow=0,
        pool_timeout=_SQLITE_QUEUE_TIMEOUT_SECONDS,
        hide_parameters=True,
    )


def _hide_connection_details(context: ExceptionContext) -> None:
    """Replace an error that may name the database's address, because the SDK sends it on."""
    if isinstance(context.sqlalchemy_exception, OperationalError) and not context.is_pre_ping:
        raise InternalError(DATABASE_UNAVAILABLE_MESSAGE)


def _derive_push_key(ledger: Ledger) -> bytes:
    """Return the key that encrypts stored push configs."""
    secret = os.environ.get(_PUSH_KEY_VARIABLE, "").encode()
    if not secret and not ledger.shared_url:
        key_path = ledger.folder / "push.pem"
        # Nothing is signed with this key. Loading it creates the file and checks its permissions.
        SigningKey(key_path)
        secret = key_path.read_bytes()
    if len(secret) < _MIN_PUSH_KEY_LENGTH:
        raise UsageError(
            f"{_PUSH_KEY_VARIABLE} encrypts callers' push credentials, and replicas must share it. "
            f"Set it to {_MIN_PUSH_KEY_LENGTH} characters or more, "
            "such as from: openssl rand -hex 32"
        )
    return base64.urlsafe_b64encode(hashlib.sha256(secret).digest())
