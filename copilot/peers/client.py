"""Makes A2A calls to one registered URL.

No agent card is read and no redirect is followed, so the token is never sent anywhere else.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import httpx
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.helpers import new_message
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    Task,
    TaskState,
)
from a2a.utils.errors import A2AError
from google.protobuf.json_format import ParseError

from copilot.peers.errors import MalformedReplyError, PeerError
from copilot.peers.protocol import A2UI_EXTENSION_URI

MAX_REPLY_BYTES = 2_000_000
_POLL_SECONDS = 0.5
_MAX_ERROR_BODY_LENGTH = 200
_RUNNING_STATES = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)


@dataclass(frozen=True)
class PeerClient:
    """A client for one agent. It has no time limit of its own, so the caller must set one."""

    url: str
    token: str = field(repr=False)

    async def send(
        self,
        part: Part,
        metadata: Mapping[str, Any] | None = None,
        *,
        task_id: str = "",
        context_id: str = "",
    ) -> Task | Message:
        """Send a message, and return the reply once the agent has finished or paused."""
        message = new_message(
            [part], context_id=context_id or None, task_id=task_id or None, role=Role.ROLE_USER
        )
        message.metadata.update(metadata or {})
        async with self._open_transport() as transport:
            reply = await transport.send_message(SendMessageRequest(message=message))
            if not reply.HasField("task"):
                return reply.message
            task = reply.task
            while task.status.state in _RUNNING_STATES:
                await asyncio.sleep(_POLL_SECONDS)
                task = await transport.get_task(GetTaskRequest(id=task.id))
            return task

    async def cancel(self, task_id: str) -> Task:
        """Cancel a task, and return its final state."""
        async with self._open_transport() as transport:
            return await transport.cancel_task(CancelTaskRequest(id=task_id))

    @asynccontextmanager
    async def _open_transport(self) -> AsyncIterator[JsonRpcTransport]:
        """Yield a transport, and raise `PeerError` in place of any error from its calls."""
        client = httpx.AsyncClient(
            headers={
                "Authorization": f"Bearer {self.token}",
                "A2A-Version": "1.0",
                "A2A-Extensions": A2UI_EXTENSION_URI,
                "Accept-Encoding": "identity",
            },
            timeout=None,
            follow_redirects=False,
            # A proxy could read a token that is sent without TLS.
            trust_env=self.url.startswith("https:"),
            event_hooks={"response": [_limit_reply_size]},
        )
        try:
            async with client:
                yield JsonRpcTransport(client, AgentCard(), self.url)
        except A2AError as error:
            raise _translate_error(error) from error
        except (ParseError, ValueError, RecursionError) as error:
            raise MalformedReplyError from error


def _translate_error(error: A2AError) -> PeerError:
    cause = error.__cause__
    if cause is None:
        return PeerError(f"refused: {error}")
    if isinstance(cause, httpx.HTTPStatusError):
        return PeerError(_describe_status(cause.response))
    if isinstance(cause, httpx.RequestError):
        return PeerError("could not be reached")
    return MalformedReplyError()


def _describe_status(response: httpx.Response) -> str:
    if response.is_redirect:
        return "redirected the call, which is never followed"
    verb = "refused" if response.is_client_error else "failed"
    description = f"{verb} with status {response.status_code}"
    if "json" in response.headers.get("content-type", ""):
        description += f": {response.text[:_MAX_ERROR_BODY_LENGTH]}"
    return description


async def _limit_reply_size(response: httpx.Response) -> None:
    if response.headers.get("content-encoding", "identity") != "identity":
        raise PeerError("sent a compressed reply, whose size cannot be limited")
    assert isinstance(response.stream, httpx.AsyncByteStream)
    response.stream = _SizeLimitedStream(response.stream)


@dataclass
class _SizeLimitedStream(httpx.AsyncByteStream):
    """The body of a reply, which raises `PeerError` once it is too large."""

    stream: httpx.AsyncByteStream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self.stream:
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise PeerError(f"sent more than {MAX_REPLY_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        """Close the underlying stream."""
        await self.stream.aclose()
