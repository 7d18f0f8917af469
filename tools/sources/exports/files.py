"""Finds exported files and streams their text."""

import io
import lzma
import os
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path

import webencodings

from tools.records import Gap, GapKind
from tools.sources.boundary import PathBoundary
from tools.sources.exports import compression, container_logs, margins
from tools.sources.exports.file_kinds import has_harmless_name, is_hidden
from tools.sources.exports.spool import SpooledBytes
from tools.sources.logs.keywords import FAILURE_PATTERN
from tools.sources.logs.line_search import compile_with_re2

MAX_FILES = 100_000
MAX_FILE_BYTES = 20 * 10**9
# The size of one read, and the size of a block of whole lines that is gathered from several reads.
_CHUNK = 1 << 16
_BLOCK = 1 << 19
_MAX_LINE_LENGTH = 1 << 22
_MIN_BYTES_FOR_PROGRESS = 50 * 10**6
_NON_ASCII_BYTES = bytes(range(128, 256))

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, MemoryError)


class InputLimitError(Exception):
    """The input is over a documented limit."""


@dataclass(frozen=True)
class ExportFile:
    """A file or folder to read, and the label that citations use for it."""

    path: Path
    label: str
    progress: Callable[[str, float], None] | None = field(default=None, compare=False)
    """Called with the label and the fraction that has been read, while a large file is read."""
    boundary: PathBoundary | None = field(default=None, compare=False)
    """Where the path, and any link under it, is allowed to lead."""
    is_alone: bool = field(default=False, compare=False)
    """Whether it is the only file that was named, so that it is meant to be read."""
    spooled: SpooledBytes | None = None
    """The content of an archive's member. `path` is then the path of the archive."""

    def __post_init__(self) -> None:
        # A file's name need not be valid text.
        object.__setattr__(self, "label", self.label.encode(errors="replace").decode())

    def open_bytes(self) -> io.BufferedReader:
        """Open the file as it is stored."""
        if self.spooled:
            return self.spooled.open()
        if self.boundary:
            self.boundary.check(self.path)
        return self.path.open("rb")

    def read_bytes(self, piece_size: int | None = None) -> Generator[bytes]:
        """Yield the file's bytes in pieces, decompressed if they are compressed."""
        with self.open_bytes() as raw:
            size = self.spooled.size if self.spooled else os.fstat(raw.fileno()).st_size
            for piece in compression.read_pieces(raw, piece_size or _CHUNK, MAX_FILE_BYTES):
                if self.progress and size >= _MIN_BYTES_FOR_PROGRESS:
                    self.progress(self.label, raw.tell() / size)
                yield piece

    def read_chunks(self) -> Iterator[str]:
        """Yield the file's text in pieces. Of a container's log, yield the program's output."""
        chunks = self._decode()
        start = next(chunks, "")
        whole_text = chain([start], chunks)
        margin = margins.find_margin(start)
        if margin:
            yield from margins.remove_margin(_gather_blocks(whole_text), margin)
        elif container_logs.is_container_log(start):
            yield from container_logs.unwrap_blocks(_gather_blocks(whole_text))
        else:
            yield from whole_text

    def _decode(self) -> Iterator[str]:
        """Yield the text. A byte-order mark decides the encoding, or else the first bytes do."""
        pieces = self.read_bytes()
        start = next(pieces, b"")
        # Excel's "CSV (Macintosh)" format ends its lines like this.
        lines_end_in_cr = b"\r" in start and b"\n" not in start
        encoding = _guess_encoding(start)
        chunks, _ = webencodings.iter_decode(chain([start], pieces), encoding, "replace")
        for chunk in chunks:
            yield chunk.replace("\r", "\n") if lines_end_in_cr else chunk

    def read_blocks(self) -> Iterator[str]:
        """Yield many whole lines at a time. An extremely long line loses its harmless parts."""
        return _gather_blocks(self.read_chunks())

    def read_lines(self) -> Iterator[str]:
        """Yield each line, without its newline."""
        for block in self.read_blocks():
            yield from block.split("\n")

    def read_head(self, errors: list[Exception] | None = None) -> str:
        """Return enough of the file's start to tell what kind of file it is.

        An error after the first text is not raised, but is added to `errors`.
        """
        head = ""
        try:
            for chunk in self.read_chunks():
                head += chunk
                if len(head) >= _CHUNK:
                    break
        except READ_ERRORS as error:
            if not head:
                raise
            if errors is not None:
                errors.append(error)
        return head


def _gather_blocks(chunks: Iterable[str]) -> Iterator[str]:
    """Yield blocks of whole lines. The text before a read error is yielded before it is raised."""
    parts: list[str] = []
    size = 0
    previous = ""
    try:
        for chunk in chunks:
            size += len(chunk)
            if size >= _BLOCK and "\n" in chunk:
                whole_lines, _, rest = chunk.rpartition("\n")
                yield "".join([*parts, whole_lines])
                parts = [rest]
                size = len(rest)
            elif size < _MAX_LINE_LENGTH:
                parts.append(chunk)
            elif _shows_failure(previous + chunk) and sum(map(len, parts)) < 2 * _MAX_LINE_LENGTH:
                # The piece before it may have the start of the message, or the name of a secret.
                parts += [" ", previous, chunk]
            previous = chunk
    except READ_ERRORS:
        yield from _join_last_block(parts)
        raise
    yield from _join_last_block(parts)


def _shows_failure(text: str) -> bool:
    search = compile_with_re2(FAILURE_PATTERN.pattern)
    return search(text.encode(errors="replace"), 0) is not None


def _join_last_block(parts: list[str]) -> Iterator[str]:
    block = "".join(parts)
    if block:
        yield block.removesuffix("\n")


def _guess_encoding(start: bytes) -> str:
    """Return UTF-8, unless there are non-ASCII bytes and none of them is valid UTF-8."""
    # The last bytes may be half of a character.
    complete = start.rstrip(_NON_ASCII_BYTES)
    if not complete.isascii() and complete.decode(errors="ignore").isascii():
        return "cp1252"
    return "utf-8"


def build_unread_gap(kind: GapKind, label: str, text: str) -> Gap:
    """Return the gap for a file, or a part of one, that may hold a failure and was not read."""
    could_hide_problem = not has_harmless_name(label)
    return Gap(kind=kind, subject=label, text=text, could_hide_problem=could_hide_problem)


def describe_read_error(file: ExportFile, error: Exception) -> Gap:
    """Return the gap that reports an error in reading the file."""
    label = file.label
    if isinstance(error, EOFError):
        return build_unread_gap("truncated", label, f"{label} is cut short.")
    if isinstance(error, InputLimitError):
        return build_unread_gap("truncated", label, str(error))
    if isinstance(error, MemoryError):
        reason = "there is not enough memory"
    else:
        reason = getattr(error, "strerror", None) or str(error)
    return build_unread_gap("unreadable", label, f"Could not read {label}: {reason}.")


def find_files(roots: Sequence[ExportFile], problems: list[Gap]) -> list[ExportFile]:
    """Return the files at or under each root, and add what was skipped to `problems`.

    Raise `InputLimitError` if there are too many files, or if one is too large.
    """
    files: dict[str, ExportFile] = {}
    for root in roots:
        if not _check_boundary(root, problems):
            continue
        real_root = os.path.realpath(root.path)
        named_file = (replace(root, is_alone=len(roots) == 1), real_root)
        under_root = _walk(root, real_root, problems) if root.path.is_dir() else [named_file]
        for file, real_path in under_root:
            files.setdefault(real_path, file)
            if len(files) > MAX_FILES:
                raise InputLimitError(
                    f"{root.path} holds more than the limit of {MAX_FILES:,} files."
                )
            if file.path.is_file() and file.path.stat().st_size > MAX_FILE_BYTES:
                raise InputLimitError(f"{file.label} is over the limit of 20 GB for one file.")
    return list(files.values())


def _check_boundary(file: ExportFile, problems: list[Gap]) -> bool:
    """Return whether the file is inside its boundary. If it is not, add that to `problems`."""
    if file.boundary is None or file.boundary.is_allowed(file.path):
        return True
    text = file.boundary.describe_skipped(file.label)
    problems.append(_describe_skipped_path("not_trusted", file, text))
    return False


def _describe_skipped_path(kind: GapKind, file: ExportFile, text: str) -> Gap:
    if _is_alias_of_neighbour(file.path):
        return Gap(kind=kind, subject=file.label, text=text)
    return build_unread_gap(kind, file.label, text)


def _is_alias_of_neighbour(path: Path) -> bool:
    """Return whether a link, such as Airflow's `latest`, led to a neighbour before a move."""
    try:
        neighbour = path.parent / path.readlink().name
        return neighbour.exists() and not neighbour.is_symlink()
    except OSError:
        return False


def _walk(
    root: ExportFile, real_root: str, problems: list[Gap]
) -> Iterator[tuple[ExportFile, str]]:
    """Yield the regular files under a folder, each with the path that it really has.

    Only links are resolved and checked, because doing that for thousands of files is slow.
    """
    # For example, "logs/" for the label "./logs", and nothing for an empty label.
    label_prefix = str(Path(root.label, "_")).removesuffix("_")
    for entry, relative_path in _list_visible_entries(root.path, problems):
        is_link = entry.is_symlink()
        boundary = root.boundary if is_link else None
        path = Path(entry.path)
        file = ExportFile(path, label_prefix + relative_path, root.progress, boundary)
        if not _check_boundary(file, problems):
            continue
        real_path = os.path.realpath(path) if is_link else f"{real_root}/{relative_path}"
        if path.is_file():
            yield file, real_path
        elif not path.is_dir():
            text = f"Skipped {file.label}: it is not a regular file."
            problems.append(_describe_skipped_path("not_supported", file, text))
        elif boundary and boundary.is_granted_link(path):
            # A linked folder is entered only if it was trusted.
            yield from _walk(file, real_path, problems)


def _list_visible_entries(
    root: Path, problems: list[Gap]
) -> Iterator[tuple[os.DirEntry[str], str]]:
    """Yield the files and links under `root`, with their paths from it. Hidden ones are skipped."""
    folders = [(str(root), "")]
    while folders:
        folder, prefix = folders.pop()
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except OSError as error:
            text = f"Could not read {folder}: {error.strerror}."
            problems.append(build_unread_gap("unreadable", folder, text))
            continue
        subfolders = []
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                subfolders.append((entry.path, f"{prefix}{entry.name}/"))
            else:
                yield entry, prefix + entry.name
        folders += reversed(subfolders)
