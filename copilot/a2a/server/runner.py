"""Runs turns, and writes their progress and results to their tasks."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from a2a.helpers import get_text_parts
from a2a.server.cluster.task_store import ConcurrentTaskModificationError
from a2a.types import Part, TaskState
from anyio import to_thread

from copilot.a2a.auth import AuthenticatedUser
from copilot.a2a.server.inbound import extract_question
from copilot.a2a.server.outbound import ResponseBuilder
from copilot.a2a.server.record import TaskRecord
from copilot.a2a.server.slots import InvestigationSlots
from copilot.a2a.server.state import ApprovalResponse
from copilot.a2a.server.store import DATABASE_ERRORS
from copilot.a2a.server.turn import ServerContext, Turn, TurnResult
from copilot.domain.errors import CopilotError, explain_memory_errors
from copilot.domain.events import Event, StepEvent
from copilot.ledger.database import LedgerUnavailableError
from copilot.peers.protocol import format_task_state
from copilot.service import postmortem
from policies.masking.masker import mask

_THREADS_PER_INVESTIGATION = 40
_HEARTBEATS_PER_LEASE = 5
_log = logging.getLogger(__name__)


class TurnRunner:
    """Runs turns on a separate thread and event loop, so a blocking call cannot delay requests.

    Each turn also has a job on the server's own event loop, which writes to the turn's task.
    """

    def __init__(
        self,
        context: ServerContext,
        responses: ResponseBuilder,
        post_to_team: Callable[[str, object], None],
    ) -> None:
        """Start the thread. `post_to_team` posts a body about a task id to the team's webhook."""
        self._context = context
        self._responses = responses
        self._post_to_team = post_to_team
        self._settings = context.workspace.settings.server
        self._investigation_slots = InvestigationSlots(self._settings.max_investigations)
        self._worker_loop = asyncio.new_event_loop()
        threading.Thread(target=self._worker_loop.run_forever, name="core", daemon=True).start()
        self.jobs: dict[str, asyncio.Task[None]] = {}
        """The running jobs, by task id."""
        self.job_count_by_caller = Counter[str]()

    def start(
        self,
        record: TaskRecord,
        caller: AuthenticatedUser,
        *,
        answer: ApprovalResponse | None = None,
        notice: str = "",
        asked_at: float | None = None,
    ) -> None:
        """Start a turn in the background. The record must already be claimed.

        `asked_at` is when its message arrived, on the monotonic clock. By default, that is now.
        """
        asked_at = asked_at or time.monotonic()
        job = asyncio.create_task(
            self._run_job(record, caller, answer=answer, notice=notice, asked_at=asked_at)
        )
        self.jobs[record.task.id] = job
        self.job_count_by_caller += Counter([caller.name])
        job.add_done_callback(partial(self._remove_job, record, caller))

    async def close(self, seconds: float) -> None:
        """Wait up to `seconds` for the running jobs, and then cancel the rest.

        Another replica takes over their tasks. The command of a fix keeps running by itself.
        """
        if self.jobs:
            await asyncio.wait(self.jobs.values(), timeout=seconds)
        for job in self.jobs.values():
            job.cancel()

    async def fail(self, record: TaskRecord, reason: str) -> None:
        """Mark the task as failed, and tell the team if a page started it."""
        await record.set_status(TaskState.TASK_STATE_FAILED, [Part(text=reason)])
        if record.state.is_page:
            self._notify_team(record)

    def _remove_job(
        self, record: TaskRecord, caller: AuthenticatedUser, job: asyncio.Task[None]
    ) -> None:
        self.job_count_by_caller -= Counter([caller.name])
        record.end_updates()
        # The task's next turn may already have replaced this job.
        if self.jobs.get(record.task.id) is job:
            del self.jobs[record.task.id]

    async def _run_job(
        self,
        record: TaskRecord,
        caller: AuthenticatedUser,
        *,
        answer: ApprovalResponse | None,
        notice: str,
        asked_at: float,
    ) -> None:
        # The turn puts the text of each step here. None marks the end of the turn.
        steps = asyncio.Queue[str | None]()
        turn = Turn(
            context=self._context,
            investigation_slots=self._investigation_slots,
            caller=caller,
            state=record.state,
            emit=partial(_queue_step, asyncio.get_running_loop(), steps),
            asked_at=asked_at,
        )
        question = extract_question(record.task.history[0])

        async def run_turn() -> TurnResult:
            self._raise_thread_limit()
            with explain_memory_errors():
                return await turn.run(question, answer, notice)

        outcome = asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(run_turn(), self._worker_loop)
        )
        outcome.add_done_callback(lambda _: steps.put_nowait(None))
        try:
            await record.set_status(TaskState.TASK_STATE_WORKING)
            await self._publish_steps(record, steps)
            await self._publish_outcome(record, outcome)
        except ConcurrentTaskModificationError:
            _log.info("Task %s was cancelled, or taken over.", record.task.id)
        except (*DATABASE_ERRORS, LedgerUnavailableError) as error:
            _log.warning(
                "Task %s will continue when the database is available. %s", record.task.id, error
            )
        finally:
            # An approved fix runs to its end, whatever happens to its task.
            may_be_running_fix = record.state.has_concluded and answer is not None
            if not may_be_running_fix:
                outcome.cancel()

    def _raise_thread_limit(self) -> None:
        """Give the current event loop enough threads for all investigations.

        They share the worker loop's threads, and one that waits for quota must not block the rest.
        """
        limiter = to_thread.current_default_thread_limiter()
        limiter.total_tokens = _THREADS_PER_INVESTIGATION * self._settings.max_investigations

    async def _publish_steps(self, record: TaskRecord, steps: asyncio.Queue[str | None]) -> None:
        """Publish each step until the turn ends, and save heartbeats while there is no step."""
        heartbeat_seconds = self._settings.takeover_seconds / _HEARTBEATS_PER_LEASE
        while True:
            try:
                step = await asyncio.wait_for(steps.get(), heartbeat_seconds)
            except TimeoutError:
                await record.save_heartbeat()
                continue
            if step is None:
                return
            text = self._responses.redact_paths(step)
            await record.set_status(TaskState.TASK_STATE_WORKING, [Part(text=text)])

    async def _publish_outcome(
        self, record: TaskRecord, outcome: asyncio.Future[TurnResult]
    ) -> None:
        """Publish a finished turn's result, or fail the task if the turn raised an error."""
        error = outcome.exception()
        if error is None:
            await self._publish_result(record, outcome.result())
        elif isinstance(error, LedgerUnavailableError):
            # This is temporary, so the task stays working and is taken over later.
            raise error
        elif isinstance(error, CopilotError):
            await self.fail(record, self._responses.redact_paths(mask(str(error))))
        else:
            _log.error("Task %s failed.", record.task.id, exc_info=error)
            await self.fail(record, "The server had an internal error. Its log has the details.")

    async def _publish_result(self, record: TaskRecord, result: TurnResult) -> None:
        previous_state = record.state
        artifact = self._responses.build_artifact(result)
        if artifact is not None and artifact not in record.task.artifacts:
            await record.set_artifact(artifact)
        record.state = result.state.with_takeovers(0)
        task_state, parts = self._responses.build_status(result)
        await record.set_status(task_state, parts)

        if not previous_state.is_page:
            return
        if previous_state.asked and previous_state.asked.is_same_request(result.state.asked):
            # The team has already been told about this pause.
            return
        if artifact is None:
            self._notify_team(record)
            return
        summary = postmortem.render_chat_summary(self._responses.build_shareable_report(result))
        self._notify_team(record, summary, self._responses.build_report_data(result))

    def _notify_team(self, record: TaskRecord, summary: str = "", report: object = None) -> None:
        """Post the task's status to the team's webhook, with the diagnosis if there is one."""
        task = record.task
        lines = [summary]
        for status_text in get_text_parts(task.status.message.parts):
            lines.append(postmortem.escape_mentions(status_text))
        body = {
            "text": "\n".join(line for line in lines if line),
            "task": task.id,
            "state": format_task_state(task.status.state),
            "report": report,
        }
        self._post_to_team(task.id, body)


def _queue_step(
    server_loop: asyncio.AbstractEventLoop, steps: asyncio.Queue[str | None], event: Event
) -> None:
    """Pass the text of a step from the worker thread to the server's event loop."""
    # Steps are written by this program. Other events may hold a model's reasoning, a tool's result
    # or a command's output, which callers must not get.
    if isinstance(event, StepEvent) and not server_loop.is_closed():
        server_loop.call_soon_threadsafe(steps.put_nowait, event.text)
