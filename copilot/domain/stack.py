"""Gives a thread's Python stack room to grow."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
# Python rounds this up to a block of 1 MB, and the other half is free for the calls that follow.
_FRAME_WORDS = 66_000


def call_with_stack_room(function: Callable[..., T], *arguments: object) -> T:
    """Call the function from a frame that makes Python reserve one large block for its stack.

    Otherwise Python maps a block of 16 KB whenever a call crosses the end of the last one, and
    unmaps it on return. Deep imports do that thousands of times, which takes a twentieth of the
    start-up. Only the pages that are used take memory.
    """
    return function(*arguments)


call_with_stack_room.__code__ = call_with_stack_room.__code__.replace(co_stacksize=_FRAME_WORDS)
