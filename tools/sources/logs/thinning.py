"""Chooses which of too many distinct lines to keep: those at each end, and the most unusual."""

from collections.abc import Callable, Iterable, Sequence
from heapq import nlargest
from itertools import filterfalse
from string import ascii_letters
from typing import TypeVar

_KEEP_FIRST = 50
_KEEP_LAST = 250
_KEEP_UNUSUAL = 30
MAX_DISTINCT_LINES = 2 * (_KEEP_FIRST + _KEEP_LAST)
"""Lines are thinned only when there are more than this, so that it is seldom done."""

_LETTERS_AND_SPACES = "".join(
    character.lower() if character in ascii_letters else " " for character in map(chr, range(256))
).encode()

T = TypeVar("T")


def thin_out(oldest_first: Sequence[T], get_shape: Callable[[T], bytes]) -> list[T]:
    """Return the first and last lines, and the lines between them with the most words of their own.

    A cause is rare, but its effects repeat. A shape is a line's text without its numbers.
    """
    middle = oldest_first[_KEEP_FIRST:-_KEEP_LAST]
    own_word_counts = _count_own_words(map(get_shape, middle))
    unusual = nlargest(_KEEP_UNUSUAL, range(len(middle)), key=own_word_counts.__getitem__)
    return [
        *oldest_first[:_KEEP_FIRST],
        *(middle[position] for position in unusual),
        *oldest_first[-_KEEP_LAST:],
    ]


def _count_own_words(shapes: Iterable[bytes]) -> list[int]:
    """Return, for each shape, how many of its words are in no other shape."""
    seen: set[bytes] = set()
    shared: set[bytes] = set()
    new_words_by_shape = []
    for shape in shapes:
        # `translate` and `split` find the words twice as fast as a pattern does.
        all_words = shape.translate(_LETTERS_AND_SPACES).split()
        words = set(filterfalse(shared.__contains__, all_words))
        new_words = words - seen
        shared |= words & seen
        seen |= new_words
        new_words_by_shape.append(new_words)
    return [len(new_words - shared) for new_words in new_words_by_shape]
