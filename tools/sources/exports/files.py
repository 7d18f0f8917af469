"""Finding exported files and streaming their text."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import webencodings

MAX_FILES = 100_000
MAX_FILE_BYTES = 20 * 10**9
_CHUNK = 1 << 16
_MAX_LINE = 1 << 22

READ_ERRORS = (OSError, EOFError, zlib.error)


class LimitError(Exception):
    """The input is past a stated limit."""


@dataclass(frozen=True)
class File:
    path: Path
    label: str

    def __post_init__(self) -> None:
        # A file's name need not be valid text.
        object.__setattr__(self, "label", self.label.encode(errors="replace").decode())

    def chunks(self) -> Iterator[str]:
        """Text, by its byte-order mark or else as UTF-8, whether gzipped or not."""
        with self.path.open("rb") as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            yield from webencodings.iter_decode(iter(lambda: stream.read1(_CHUNK), b""), "utf-8", "replace")[0]

    def lines(self) -> Iterator[str]:
        partial = ""
        for chunk in self.chunks():
            *whole, partial = (partial + chunk).split("\n")
            yield from whole
            partial = partial[:_MAX_LINE]
        if partial:
            yield partial

    def head(self) -> str:
        head = ""
        for chunk in self.chunks():
            head += chunk
            if len(head) >= _CHUNK:
                break
        return head


def find_files(roots: Iterable[File], problems: list[str]) -> list[File]:
    """The files at or under each root. Hidden folders, such as `.git`, are not evidence."""
    found: dict[Path, File] = {}
    for root in roots:
        for file in _walk(root, problems) if root.path.is_dir() else [root]:
            found.setdefault(file.path.resolve(), file)
            if len(found) > MAX_FILES:
                raise LimitError(f"{root.path} holds more than the limit of {MAX_FILES:,} files.")
            if file.path.is_file() and file.path.stat().st_size > MAX_FILE_BYTES:
                raise LimitError(f"{file.label} is over the limit of 20 GB for one file.")
    return list(found.values())


def _walk(root: File, problems: list[str]) -> Iterator[File]:
    def unreadable(error: OSError) -> None:
        problems.append(f"Could not read {error.filename}: {error.strerror}.")

    for folder, folders, names in os.walk(root.path, onerror=unreadable):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            label = str(Path(root.label, path.relative_to(root.path)))
            if path.is_file():
                yield File(path, label)
            else:
                problems.append(f"Skipped {label}: it is not a regular file.")
