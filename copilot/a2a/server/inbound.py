"""Validates and reads the messages that callers send."""

from a2a.helpers import get_text_parts
from a2a.types import Message, Part, Role
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError

from copilot.a2a.server import adk
from copilot.a2a.server.protobuf import protobuf_to_python
from copilot.a2a.server.state import ApprovalResponse, SurfaceKind, TaskMetadata
from copilot.peers.protocol import A2UI_EXTENSION_URI
from copilot.service.inputs import MAX_QUESTION_LENGTH
from copilot.surfaces import CATALOG_ID
from policies.masking.masker import mask

_MAX_CONTEXT_ID_LENGTH = 36
_MAX_HOPS = 16
_MAX_AGENT_NAME_LENGTH = 200


def extract_question(message: Message) -> str:
    """Return the message's text parts as one text."""
    return "\n".join(get_text_parts(message.parts))


def build_initial_state(message: Message, requested_extensions: set[str]) -> TaskMetadata:
    """Return the state of a new task. Raise an A2A error if the message cannot start a task."""
    _validate_question(message)
    metadata = protobuf_to_python(message.metadata)
    extensions = {*requested_extensions, *message.extensions}
    return TaskMetadata(
        hops=_parse_hops(metadata.get("hops", [])),
        is_adk=adk.is_adk_message(message),
        surface=_choose_surface(metadata.get("a2uiRendererCapabilities"), extensions),
    )


def _validate_question(message: Message) -> None:
    if not get_text_parts(message.parts):
        raise ContentTypeNotSupportedError(
            "A new task needs a text part. An answer needs its task's id."
        )
    if len(extract_question(message)) > MAX_QUESTION_LENGTH:
        raise InvalidParamsError(
            f"The question is over the limit of {MAX_QUESTION_LENGTH:,} characters."
        )
    if len(message.context_id) > _MAX_CONTEXT_ID_LENGTH or not message.context_id.isprintable():
        raise InvalidParamsError(
            f"A context id is up to {_MAX_CONTEXT_ID_LENGTH} printable characters."
        )


def _parse_hops(hops: object) -> tuple[str, ...]:
    """Return the names of the agents that the question has passed through."""
    if isinstance(hops, list) and len(hops) <= _MAX_HOPS and all(map(_is_agent_name, hops)):
        return tuple(hops)
    raise InvalidParamsError(f"hops must be a list of up to {_MAX_HOPS} agent names.")


def _is_agent_name(hop: object) -> bool:
    return isinstance(hop, str) and len(hop) <= _MAX_AGENT_NAME_LENGTH


def _choose_surface(renderer_capabilities: object, extensions: set[str]) -> SurfaceKind | None:
    """Return the A2UI catalog that the caller can render, or None if it did not ask for A2UI."""
    if renderer_capabilities is None and A2UI_EXTENSION_URI not in extensions:
        return None
    if CATALOG_ID in str(renderer_capabilities):
        return "extended"
    return "basic"


def extract_answer(message: Message) -> ApprovalResponse | None:
    """Return the message's answer to a pause, or None if it has no valid answer.

    An answer names its task and has exactly one data part. Text is never read as an answer.
    """
    if not message.task_id:
        return None
    data_parts = [part for part in message.parts if part.HasField("data")]
    if len(data_parts) != 1:
        return None
    try:
        data = protobuf_to_python(data_parts[0].data)
        return ApprovalResponse.model_validate(adk.unwrap_function_response(data))
    except ValueError:
        return None


def build_history_message(message: Message, task_id: str, context_id: str) -> Message:
    """Return a copy of the message that is safe to store: masked, and without attachments."""
    answer = extract_answer(message)
    if answer is None:
        text = extract_question(message)
    elif answer.approve:
        text = f"approve {answer.digest}"
    else:
        text = f"decline {answer.digest}"
    return Message(
        message_id=message.message_id,
        role=Role.ROLE_USER,
        task_id=task_id,
        context_id=context_id,
        parts=[Part(text=mask(text[:MAX_QUESTION_LENGTH]))],
    )
