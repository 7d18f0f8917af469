"""Standard streams for which a closed pipe neither stops the work nor changes the exit status."""

import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDOUT_DESCRIPTOR = 1


class _SafeOutput(io.FileIO):
    """An output that discards everything after its first failed write."""

    def write(self, data: "ReadableBuffer", /) -> int:
        """Write the data. Raise only if stdout fails for a reason other than a closed pipe."""
        try:
            return super().write(data)
        except OSError as error:
            # Otherwise, what is still buffered would fail again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if self.fileno() == _STDOUT_DESCRIPTOR and not isinstance(error, BrokenPipeError):
                raise OSError(error.errno, error.strerror, "stdout") from error
            return super().write(data)


def install_safe_streams() -> None:
    """Replace the standard streams. Python gives None for one that was closed at the start."""
    if sys.stdin is None:
        sys.stdin = open(os.devnull)  # noqa: PTH123, SIM115
    sys.stdout = _make_safe(sys.stdout)
    sys.stderr = _make_safe(sys.stderr)


def _make_safe(stream: TextIO | None) -> TextIO:
    if stream is None:
        return open(os.devnull, "w")  # noqa: PTH123
    buffer = io.BufferedWriter(_SafeOutput(stream.fileno(), "w", closefd=False))
    # A report has marks and quotes that a locale such as Latin-1 cannot encode.
    errors = stream.errors if stream.encoding == "utf-8" else "replace"
    return io.TextIOWrapper(buffer, stream.encoding, errors, line_buffering=True)
