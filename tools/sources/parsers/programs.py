"""Names the program that a Spark job runs, in a way that stays the same from version to version."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tools.names import split_words

# For example, "1.4.2", "v2", "rc1", "2026-03-17", a commit or a UUID.
_VERSION = re.compile(
    r"(?<![a-z0-9])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|v?\d+(?:\.\d+)+(?:[a-z]+\d*)?|(?:v|rc)\d+|\d{4}-\d\d-\d\d|\d{8}t\d+z?"
    r"|(?=[a-f]*\d)[0-9a-f]{6,})(?![a-z0-9])"
)
_RELEASE_WORDS = frozenset(
    {"build", "builds", "release", "releases", "latest", "current", "snapshot", "hotfix", "fixed"}
)
# These say nothing about what a program does.
_GENERIC_NAMES = frozenset(
    {"main", "app", "application", "run", "runner", "job", "jobs", "driver", "entrypoint", "src"}
)
# gcloud uploads a local file to a new folder under this one for each job.
_UPLOAD_FOLDER = "/google-cloud-dataproc-metainfo/"
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
# Many runs have the same program.
_CACHED_NAMES = 1024


@lru_cache(_CACHED_NAMES)
def identify_file(uri: str) -> str:
    """Return a file's path without versions: `gs://code/v2/orders.py` gives `code/orders`."""
    *folders, file_name = uri.rpartition("://")[2].split("/")
    if _UPLOAD_FOLDER in uri:
        folders = []
    # A folder with only a number for a name is a build.
    parts = [_drop_versions(folder) for folder in folders]
    parts = [part for part in parts if not part.isdecimal()]
    parts.append(_drop_versions(file_name.rsplit(".", 1)[0]))
    return "/".join(filter(None, parts))


def identify_class(main_class: str, jars: Sequence[str]) -> str:
    """Return a class's name as a path. Many jars have a `Main`, so its jar is part of the path."""
    names = _CAMEL_CASE_BOUNDARY.sub("_", main_class).split(".")
    parts = list(filter(None, map(_drop_versions, names)))
    if jars and _GENERIC_NAMES.issuperset(parts[-1:]):
        parts.insert(0, identify_file(jars[0]).rpartition("/")[2])
    return "/".join(parts)


def name_program(program: str) -> str:
    """Return the last part of a program's path that says what it does."""
    parts = program.split("/")
    return next((part for part in reversed(parts) if part not in _GENERIC_NAMES), parts[-1])


@lru_cache(_CACHED_NAMES)
def _drop_versions(name: str) -> str:
    words = split_words(_VERSION.sub("", name.lower()))
    return "_".join(word for word in words if word not in _RELEASE_WORDS)
