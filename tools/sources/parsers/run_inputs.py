"""Reads what a DAG run or a task was told to work on, so that two runs can be compared.

Each input is kept only as a short digest, because a `conf` can hold secrets.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from policies.patterns import compile_lazily
from tools.names import slugify
from tools.records import Run
from tools.sources.parsers.fields import get_object

_DIGEST_LENGTH = 6
# These say how or why to run, and do not choose the data.
_TUNING_NAME = compile_lazily(
    r"(?:^|_)(?:mode|debug|verbose|log_level|memory|cores|executors|workers|threads|parallelism"
    r"|retries|timeout|queue|pool|priority|reason|note|comment|triggered_by|requested_by)(?:_|$)"
)
_DATA_FILE = compile_lazily(
    r"(?<![\w.:/=+-])[\w.:/=+-]{1,300}\.(?:[ct]sv|(?:nd)?jsonl?|parquet|avro|orc|xlsx?|xml|zip|gz)\b"
)
# A file that is named after the run's own time is an output, which no other run will name.
_TIME_OF_RUN = compile_lazily(r"\dT\d\d:?\d\d:?\d\d")


def digest_conf(dag_run: Mapping[str, Any]) -> tuple[str, ...]:
    """Return a digest of each entry of a DAG run's `conf` that may choose its data."""
    digests = []
    for name, value in get_object(dag_run, "conf").items():
        if isinstance(value, bool) or value in (None, "") or _TUNING_NAME.search(slugify(name)):
            continue
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
        digests.append(_digest(f"{name}={text}"))
    return tuple(sorted(digests))


def digest_data_files(arguments: Iterable[str]) -> tuple[str, ...]:
    """Return a digest of each data file that a task's arguments name."""
    paths = set(_DATA_FILE.findall(" ".join(arguments)))
    return tuple(sorted(_digest(path) for path in paths if not _TIME_OF_RUN.search(path)))


def with_conf(task: Run, conf: tuple[str, ...]) -> Run:
    """Return the task with the inputs that its DAG run was given."""
    if not conf:
        return task
    return task.model_copy(update={"given_inputs": tuple(sorted({*task.given_inputs, *conf}))})


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]
