"""Defines the errors that a person can act on. Front ends show the message, not a traceback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tools.memory import is_out_of_memory


class CopilotError(Exception):
    """The copilot could not do its work."""

    exit_code = 1


class UsageError(CopilotError):
    """The command, the settings or the input are invalid."""

    exit_code = 2


class RefusedError(CopilotError):
    """The gate refused the request, and nothing ran."""

    exit_code = 4


class NotEnoughMemoryError(CopilotError):
    """The process ran out of memory, so the work was not finished."""

    def __init__(self) -> None:
        super().__init__(
            "There is not enough memory. Give the copilot more, or give it less to read."
        )


@contextmanager
def explain_memory_errors() -> Iterator[None]:
    """Raise `NotEnoughMemoryError` in place of any error that a lack of memory caused."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise NotEnoughMemoryError from error
        raise


@contextmanager
def explain_system_errors() -> Iterator[None]:
    """Raise `CopilotError` in place of a lack of memory, or an error from the operating system."""
    try:
        with explain_memory_errors():
            yield
    except OSError as error:
        raise CopilotError(describe_os_error(error)) from error


def describe_os_error(error: OSError) -> str:
    """Return a sentence that says what went wrong."""
    try:
        os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return "The current folder has been deleted. Change to another, and try again."
    if error.filename:
        return f"Cannot use {error.filename}: {error.strerror}."
    return f"{error.strerror or error}."
