"""Regular expressions that cost nothing until they are used."""

import re
from functools import cached_property
from typing import Any, cast


def compile_lazily(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Return a pattern that is compiled at its first use.

    A module with long patterns uses this, so that commands which never use them start sooner.
    Call the pattern's own methods: the functions of `re` do not accept it, and it is not the
    same object as a match's `re`.
    """
    return cast(re.Pattern[str], _LazyPattern(pattern, flags))


class _LazyPattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern = pattern
        self._flags = flags

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern, self._flags)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._compiled, name)
        # The next use finds it directly.
        setattr(self, name, value)
        return value
