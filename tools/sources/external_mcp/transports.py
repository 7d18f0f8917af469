"""Reaches an MCP server over stdio or HTTP, with a limit on how much it can send.

The SDK's own transports have no such limit, and would read until memory ran out.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast

import anyio
import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from tools.sources.base import SourceError
from tools.sources.external_mcp.settings import McpServerSettings
from tools.sources.http_auth import is_valid_token

MAX_BYTES = 8_000_000
_MAX_LINES = 20_000
_SECONDS_TO_EXIT = 0.5
_STDIN = 0
_STDOUT = 1


class TrafficMeter:
    """Counts everything that one server sends while it is connected."""

    def __init__(self) -> None:
        self._byte_count = 0
        self._line_count = 0
        self.limit_exceeded = asyncio.Event()

    def try_consume(self, data: bytes) -> bool:
        """Count the data, and return True if the server is still within its limits."""
        self._byte_count += len(data)
        self._line_count += data.count(b"\n")
        if self._byte_count > MAX_BYTES or self._line_count > _MAX_LINES:
            self.limit_exceeded.set()
        return not self.limit_exceeded.is_set()


class _ServerProtocol(asyncio.SubprocessProtocol):
    """Receives the output of a server's process, and notices when the process exits."""

    def __init__(self, meter: TrafficMeter) -> None:
        self._meter = meter
        self._output = asyncio.StreamReader(limit=MAX_BYTES)
        self._exited = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        """Buffer the output, unless the server has sent too much."""
        if self._meter.try_consume(data):
            self._output.feed_data(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        """End the output when the server closes stdout."""
        if fd == _STDOUT:
            self._output.feed_eof()

    def process_exited(self) -> None:
        """Record that the process has exited."""
        self._exited.set()

    async def forward_messages(self, messages: MemoryObjectSendStream[SessionMessage]) -> None:
        """Send each JSON-RPC line of the output to `messages`, until the output ends."""
        with messages, suppress(anyio.BrokenResourceError):
            async for line in self._output:
                # Many servers print a banner, so a line that is not JSON-RPC is skipped.
                with suppress(ValueError):
                    message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                    await messages.send(SessionMessage(message))

    async def wait_for_exit(self) -> None:
        """Wait a short time for the process to exit, even if the caller is being cancelled."""
        with anyio.move_on_after(_SECONDS_TO_EXIT, shield=True):
            await self._exited.wait()


@asynccontextmanager
async def open_stdio_transport(
    settings: McpServerSettings, folder: Path, meter: TrafficMeter
) -> AsyncIterator[Any]:
    """Start the server, and yield the streams that read from it and write to it."""
    process, protocol = await _start_process(settings, folder, meter)
    stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(_STDIN))
    incoming_writer, incoming_reader = anyio.create_memory_object_stream[SessionMessage]()
    outgoing_writer, outgoing_reader = anyio.create_memory_object_stream[SessionMessage]()
    with incoming_writer, incoming_reader, outgoing_writer, outgoing_reader:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(protocol.forward_messages, incoming_writer)
                tasks.start_soon(_write_messages, outgoing_reader, stdin)
                yield incoming_reader, outgoing_writer
                tasks.cancel_scope.cancel()
        finally:
            await _stop_process(process, protocol, stdin)


async def _start_process(
    settings: McpServerSettings, folder: Path, meter: TrafficMeter
) -> tuple[asyncio.SubprocessTransport, _ServerProtocol]:
    variables = {name: os.environ[name] for name in settings.environment if name in os.environ}
    try:
        return await asyncio.get_running_loop().subprocess_exec(
            lambda: _ServerProtocol(meter),
            settings.command or "",
            *settings.args,
            stderr=asyncio.subprocess.DEVNULL,
            cwd=folder,
            env=get_default_environment() | variables,
            # The server gets no terminal, and the processes that it starts can be ended with it.
            start_new_session=True,
        )
    except OSError as error:
        raise SourceError(f"could not be started ({settings.command}: {error.strerror})") from error


async def _write_messages(
    messages: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport
) -> None:
    async for outgoing in messages:
        if not stdin.is_closing():
            line = outgoing.message.model_dump_json(by_alias=True, exclude_unset=True)
            stdin.write(line.encode() + b"\n")


async def _stop_process(
    process: asyncio.SubprocessTransport, protocol: _ServerProtocol, stdin: asyncio.WriteTransport
) -> None:
    """Close the server's input, and then terminate and kill its whole process group."""
    try:
        stdin.close()
        for signal_number in (signal.SIGTERM, signal.SIGKILL):
            await protocol.wait_for_exit()
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal_number)
        await protocol.wait_for_exit()
    finally:
        process.close()


class _MeteredStream(httpx2.AsyncByteStream):
    """The body of a reply, which ends early if the server has sent too much."""

    def __init__(self, stream: httpx2.AsyncByteStream, meter: TrafficMeter) -> None:
        self._stream = stream
        self._meter = meter

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for data in self._stream:
            if not self._meter.try_consume(data):
                return
            yield data

    async def aclose(self) -> None:
        """Close the underlying stream."""
        await self._stream.aclose()


@asynccontextmanager
async def open_http_transport(
    settings: McpServerSettings, meter: TrafficMeter
) -> AsyncIterator[Any]:
    """Connect to the server's URL, and yield the streams that read from it and write to it."""
    # A compressed reply could pass the meter and then expand to any size.
    headers = {"Accept-Encoding": "identity"}
    if settings.token_variable:
        headers["Authorization"] = f"Bearer {_read_token(settings.token_variable)}"

    async def check_and_meter(response: httpx2.Response) -> None:
        _check_response(response)
        response.stream = _MeteredStream(cast(httpx2.AsyncByteStream, response.stream), meter)

    async with (
        httpx2.AsyncClient(
            headers=headers, timeout=None, event_hooks={"response": [check_and_meter]}
        ) as client,
        streamable_http_client(
            settings.url or "", http_client=client, max_sse_event_size=None
        ) as streams,
    ):
        yield streams


def _read_token(variable: str) -> str:
    token = os.environ.get(variable, "").strip()
    if not token or not is_valid_token(token):
        raise SourceError(f"needs a token in {variable}")
    return token


def _check_response(response: httpx2.Response) -> None:
    is_refused = response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    if is_refused and response.request.method == "POST":
        raise SourceError(f"refused access ({response.status_code}). Check its token_variable")
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise SourceError("compressed its reply, though it was asked not to")
