"""Searches a checkout for the files that say where things are, and reads them leniently."""

import configparser
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import webencodings
import yaml

_MAX_FOLDERS = 5000
_MAX_FILE_BYTES = 1_000_000
# These hold other people's code, or copies of the project's own.
_SKIPPED_FOLDERS = (
    "node_modules",
    "dbt_packages",
    "dbt_modules",
    "dbt_internal_packages",
    "target",
    "site-packages",
    "__pycache__",
)


@dataclass(frozen=True)
class FileTree:
    """The files and folders near the top of a checkout, shallowest first."""

    paths: list[Path]

    def find(self, *patterns: str) -> list[Path]:
        """Return the paths whose end matches any of the glob patterns."""
        return [path for path in self.paths if any(map(path.match, patterns))]


def scan_tree(root: Path, max_depth: int) -> FileTree:
    """List what is in the folder, down to a depth. Links to folders are not followed."""
    paths: list[Path] = []
    folders = [root]
    # The list grows while it is read, which makes this a breadth-first search.
    for folder in islice(folders, _MAX_FOLDERS):
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError:
            continue
        if any(entry.name == "pyvenv.cfg" for entry in entries):
            continue
        paths += [Path(entry.path) for entry in entries]
        if len(folder.relative_to(root).parts) < max_depth:
            folders += [Path(entry.path) for entry in entries if _is_worth_entering(entry)]
    return FileTree(paths)


def _is_worth_entering(entry: os.DirEntry[str]) -> bool:
    if entry.name.startswith((".", "dag_id=")) or entry.name in _SKIPPED_FOLDERS:
        return False
    return entry.is_dir(follow_symlinks=False)


def read_text(path: Path) -> str:
    """Return a small file's text, or an empty string if it cannot be read."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            return ""
        text: str = webencodings.decode(path.read_bytes(), "utf-8")[0]
    except OSError:
        return ""
    return text


def read_yaml(path: Path) -> dict[Any, Any]:
    """Return a YAML file's top mapping. Errors are dropped, because they could quote a secret."""
    try:
        return as_mapping(yaml.safe_load(read_text(path)))
    except (yaml.YAMLError, RecursionError, ValueError, LookupError, AttributeError):
        # PyYAML raises the last three for a value that does not fit its tag, as in `!!bool maybe`.
        return {}


def read_ini(path: Path) -> configparser.ConfigParser:
    """Return an INI file's sections, as far as they can be parsed."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error):
        parser.read_string(read_text(path))
    return parser


def as_mapping(value: object) -> dict[Any, Any]:
    """Return the value if it is a mapping, and otherwise an empty one."""
    return value if isinstance(value, dict) else {}
