"""Implements the A2A methods."""

import asyncio
import math
import time
import uuid
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import cast

from a2a.server.agent_execution import AgentExecutor
from a2a.server.cluster.task_store import ConcurrentTaskModificationError, StoredTask
from a2a.server.cluster.version import TaskVersion
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import DefaultRequestHandler, validate_request_params
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    ListTasksRequest,
    Message,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
    TaskPushNotificationConfig,
    TaskState,
)
from a2a.utils.errors import (
    InvalidParamsError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a.utils.task import apply_history_length, validate_history_length
from starlette.exceptions import HTTPException

from copilot.a2a.auth import AuthenticatedUser
from copilot.a2a.server import inbound
from copilot.a2a.server.protobuf import protobuf_to_python
from copilot.a2a.server.record import TaskRecord
from copilot.a2a.server.runner import TurnRunner
from copilot.a2a.server.state import TaskMetadata
from copilot.a2a.server.store import TaskDatabase, build_call_context
from copilot.a2a.server.webhooks import WebhookSender

_MAX_PUSH_CONFIGS = 5
_MAX_PUSH_CONFIG_ID_LENGTH = 255
# Paused tasks and subscriptions are limited because the server polls for each one while it lasts.
_MAX_PAUSED_TASKS_PER_CALLER = 1000
_MAX_SUBSCRIPTIONS_PER_CALLER = 100
# A flood of pages from one pipeline must leave room for other callers.
_MAX_CAPACITY_SHARE_PER_CALLER = 3 / 4
_RETRY_AFTER_SECONDS = 10
_TASKS_SEARCHED_FOR_INCIDENT = 10
_MALFORMED_ANSWER_NOTICE = (
    'That was not an answer. Send one data part: {"approve": true or false, "digest": "..."}.'
)


class A2ARequestHandler(DefaultRequestHandler):
    """Starts a turn from the stored task for each message.

    The SDK's base class still reads tasks and manages push configs.
    """

    def __init__(
        self,
        *,
        card: AgentCard,
        database: TaskDatabase,
        webhooks: WebhookSender,
        runner: TurnRunner,
        capacity: int,
    ) -> None:
        """Create the handler. `capacity` is how many investigations may run or wait at once."""
        # There is no executor. The SDK would keep a task in one replica's memory, and would accept
        # two answers to the same pause.
        super().__init__(
            cast(AgentExecutor, None),
            database.tasks,
            card,
            push_config_store=database.push_configs,
            push_url_validator=webhooks.is_url_allowed,
            event_stream=database.events,
        )
        self._database = database
        self._webhooks = webhooks
        self._runner = runner
        self._capacity = capacity
        self._tasks_being_created = Counter[str]()
        self._open_subscriptions = Counter[str]()

    @validate_request_params
    async def on_message_send(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> Message | Task:
        """Start a turn and return the task, by default after the turn has ended."""
        record = await self._accept_message(params, context)
        if not params.configuration.return_immediately:
            async for _update in record.stream_updates():
                pass
        stored = await self._load_stored_task(record.task.id, context)
        return apply_history_length(stored.task, params.configuration)

    @validate_request_params
    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        """Start a turn and yield its updates until it ends."""
        record = await self._accept_message(params, context)
        async for update in record.stream_updates():
            if isinstance(update, Task):
                yield apply_history_length(update, params.configuration)
            else:
                yield update
        # A cancellation is written by another request, so it is not among the turn's updates.
        latest = await self.load_record(record.task.id, context.user.user_name)
        if latest.task.status.state == TaskState.TASK_STATE_CANCELED:
            yield latest.build_status_update()

    async def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        """Yield a task's events, unless the caller has too many subscriptions open."""
        caller_name = context.user.user_name
        if self._open_subscriptions[caller_name] >= _MAX_SUBSCRIPTIONS_PER_CALLER:
            raise _build_limit_error(
                f"You have the limit of {_MAX_SUBSCRIPTIONS_PER_CALLER} subscriptions open."
            )
        # Arithmetic on whole counters also removes the callers whose count reaches zero.
        self._open_subscriptions += Counter([caller_name])
        try:
            async with aclosing(super().on_subscribe_to_task(params, context)) as events:
                async for event in events:
                    yield event
        finally:
            self._open_subscriptions -= Counter([caller_name])

    async def on_cancel_task(
        self, params: CancelTaskRequest, context: ServerCallContext
    ) -> Task | None:
        """Cancel a task, unless its fix may already be running."""
        record = await self.load_record(params.id, context.user.user_name)
        await _claim_for_cancellation(record)
        task: Task | None = await super().on_cancel_task(params, context)
        job = self._runner.jobs.get(params.id)
        if job is not None:
            job.cancel()
        cancelled = await self.load_record(params.id, context.user.user_name)
        await cancelled.send_push_notifications(cancelled.build_status_update())
        return task

    async def on_create_task_push_notification_config(
        self, params: TaskPushNotificationConfig, context: ServerCallContext
    ) -> TaskPushNotificationConfig:
        """Store a push config, if it is within the limits."""
        await self._check_push_config_limits(params.task_id, params, context)
        config = await super().on_create_task_push_notification_config(params, context)
        return cast(TaskPushNotificationConfig, config)

    async def load_record(self, task_id: str, owner: str) -> TaskRecord:
        """Return the owner's task. Raise `TaskNotFoundError` if they have none with this id."""
        stored = await self._load_stored_task(task_id, build_call_context(owner))
        return self._build_record(owner, stored)

    async def create_task(
        self, *, task_id: str, message: Message, state: TaskMetadata, caller: AuthenticatedUser
    ) -> TaskRecord:
        """Store a new task, ready for `TurnRunner.start`.

        Raise `ConcurrentTaskModificationError` if the task already exists.
        """
        await self._check_paused_task_limit(caller.name)
        # Do not await between this check and the count below, or concurrent requests could all
        # pass the check.
        self._check_capacity(caller.name)
        task = Task(id=task_id, context_id=message.context_id or str(uuid.uuid4()))
        record = self._build_record(caller.name, StoredTask(task, TaskVersion.MISSING))
        record.state = state
        self._tasks_being_created += Counter([caller.name])
        try:
            await record.claim(inbound.build_history_message(message, task.id, task.context_id))
        finally:
            self._tasks_being_created -= Counter([caller.name])
        return record

    async def _check_paused_task_limit(self, caller_name: str) -> None:
        if await self._database.count_paused_tasks(caller_name) >= _MAX_PAUSED_TASKS_PER_CALLER:
            raise _build_limit_error(
                f"You have the limit of {_MAX_PAUSED_TASKS_PER_CALLER:,} paused tasks. "
                "Answer or cancel some."
            )

    def _check_capacity(self, caller_name: str) -> None:
        active_by_caller = self._runner.job_count_by_caller + self._tasks_being_created
        if active_by_caller.total() >= self._capacity:
            raise _build_limit_error(
                f"This server has its limit of {self._capacity} investigations running or waiting."
            )
        caller_limit = math.ceil(self._capacity * _MAX_CAPACITY_SHARE_PER_CALLER)
        if active_by_caller[caller_name] >= caller_limit:
            raise _build_limit_error(
                f"You have the limit of {caller_limit} investigations running or waiting."
            )

    async def _accept_message(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> TaskRecord:
        """Validate the request, start a turn for its message, and return the turn's task."""
        validate_history_length(params.configuration)
        task_id = params.message.task_id or str(uuid.uuid4())
        push_config = None
        if params.configuration.HasField("task_push_notification_config"):
            push_config = params.configuration.task_push_notification_config
            await self._check_push_config_limits(task_id, push_config, context)
            await self._reject_unsafe_push_url(push_config.url)

        # A caller who disconnects must not leave a task that is claimed but not started.
        return await asyncio.shield(
            self._claim_and_start(
                task_id=task_id, message=params.message, push_config=push_config, context=context
            )
        )

    async def _claim_and_start(
        self,
        *,
        task_id: str,
        message: Message,
        push_config: TaskPushNotificationConfig | None,
        context: ServerCallContext,
    ) -> TaskRecord:
        # Storing the task takes a while in a burst. The earlier time lets more reads be shared.
        asked_at = time.monotonic()
        caller = context.state["caller"]
        is_reply_to_pause = bool(message.task_id)
        if is_reply_to_pause:
            record = await self._claim_paused_task(message, caller)
        else:
            record = await self._create_task_for_question(task_id, message, context)

        if push_config is not None:
            await self._database.push_configs.set_info(task_id, push_config, context)

        answer = inbound.extract_answer(message)
        notice = ""
        if is_reply_to_pause and answer is None:
            notice = _MALFORMED_ANSWER_NOTICE
        self._runner.start(record, caller, answer=answer, notice=notice, asked_at=asked_at)
        return record

    async def _create_task_for_question(
        self, task_id: str, message: Message, context: ServerCallContext
    ) -> TaskRecord:
        state = inbound.build_initial_state(message, context.requested_extensions)
        if message.context_id:
            earlier_incident = await self._find_latest_incident(message.context_id, context)
            state = state.with_earlier_incident(earlier_incident)
        return await self.create_task(
            task_id=task_id, message=message, state=state, caller=context.state["caller"]
        )

    async def _find_latest_incident(
        self, context_id: str, call_context: ServerCallContext
    ) -> str | None:
        """Return the incident of the caller's newest task in this context that has one."""
        query = ListTasksRequest(context_id=context_id, page_size=_TASKS_SEARCHED_FOR_INCIDENT)
        listing = await self._database.tasks.list(query, call_context)
        for task in listing.tasks:
            incident: str | None = protobuf_to_python(task.metadata).get("incident")
            if incident:
                return incident
        return None

    async def _claim_paused_task(self, message: Message, caller: AuthenticatedUser) -> TaskRecord:
        """Claim the task that the message answers. Of two concurrent answers, only one succeeds."""
        record = await self.load_record(message.task_id, caller.name)
        task = record.task
        if message.context_id and message.context_id != task.context_id:
            raise InvalidParamsError("The task belongs to another context.")
        if task.status.state != TaskState.TASK_STATE_INPUT_REQUIRED:
            raise UnsupportedOperationError(
                f"The task is not waiting for an answer: {TaskState.Name(task.status.state)}."
            )
        try:
            await record.claim(inbound.build_history_message(message, task.id, task.context_id))
        except ConcurrentTaskModificationError:
            raise UnsupportedOperationError(
                "The task is not waiting for an answer: another answer arrived first."
            ) from None
        return record

    def _build_record(self, owner: str, stored: StoredTask) -> TaskRecord:
        return TaskRecord(
            database=self._database, webhooks=self._webhooks, owner=owner, stored=stored
        )

    async def _load_stored_task(self, task_id: str, context: ServerCallContext) -> StoredTask:
        stored = await self._database.tasks.get(task_id, context)
        if stored is None:
            raise TaskNotFoundError
        return stored

    async def _check_push_config_limits(
        self, task_id: str, push_config: TaskPushNotificationConfig, context: ServerCallContext
    ) -> None:
        existing_configs = await self._database.push_configs.get_info(task_id, context)
        # A config replaces the one that has the same id. The default id is the task's id.
        replaced_id = push_config.id or task_id
        other_ids = {config.id for config in existing_configs} - {replaced_id}
        if len(other_ids) >= _MAX_PUSH_CONFIGS or len(push_config.id) > _MAX_PUSH_CONFIG_ID_LENGTH:
            raise InvalidParamsError(
                f"A task can have up to {_MAX_PUSH_CONFIGS} push configs, "
                f"with ids of up to {_MAX_PUSH_CONFIG_ID_LENGTH} characters."
            )


async def _claim_for_cancellation(record: TaskRecord) -> None:
    """Make sure that no fix is running or can start. Raise `TaskNotCancelableError` if one may."""
    if not record.state.has_concluded:
        return
    task_state = record.task.status.state
    if task_state == TaskState.TASK_STATE_WORKING:
        raise TaskNotCancelableError("The task's fix may be running, and cannot be interrupted.")
    if task_state == TaskState.TASK_STATE_INPUT_REQUIRED:
        # The database lets a cancellation overwrite any state. Claiming the task first means that
        # either the cancellation or a concurrent answer succeeds, and never both.
        try:
            await record.claim(None)
        except ConcurrentTaskModificationError:
            raise TaskNotCancelableError("An answer arrived before the cancellation.") from None


def _build_limit_error(message: str) -> HTTPException:
    return HTTPException(429, message, headers={"Retry-After": str(_RETRY_AFTER_SECONDS)})
