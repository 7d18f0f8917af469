"""The A2A names that both the client of a peer and the server use."""

from a2a.types import TaskState

A2UI_EXTENSION_URI = "https://a2ui.org/a2a-extension/a2ui/v1.0"
A2UI_MEDIA_TYPE = "application/a2ui+json"


def format_task_state(task_state: TaskState) -> str:
    """Return the state's short name, such as `input-required`."""
    name: str = TaskState.Name(task_state)
    return name.removeprefix("TASK_STATE_").lower().replace("_", "-")
