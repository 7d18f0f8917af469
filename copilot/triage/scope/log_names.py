"""Guesses from a log's path which job wrote it."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from policies.patterns import compile_lazily
from tools.names import slugify, split_words
from tools.records import Log

# A word in a log's path that is not part of a job's name: "20260317", "97a599", "stderr".
_NOT_A_NAME = compile_lazily(
    r"\d.*|[0-9a-f]*\d[0-9a-f]{4,}"
    r"|logs?|txt|jsonl?|gz|bz2|xz|zst|out|err|std\w+|attempt\d*|driver\w*|executors?|output"
)
# For example "2026-03-17", "20260317_0200" or "2026-03-17T02:00:00".
_DATE_AND_TIME = compile_lazily(r"20\d\d[-_/.]?\d\d[-_/.]?\d\d(?:[-_T ]\d\d(?:[-_:.]?\d\d){1,2})?")
# For example "shard-3" or "load_2026_11", which are different work from "shard-4".
_NUMBERED_WORD = compile_lazily(r"\b(?P<word>[a-z]+)(?P<numbers>(?: \d{1,4}\b)+)")
# After these words, a number counts the runs of one job.
_COUNTED_WORDS = ("run", "try", "retry", "build", "job", "day")
# For example "orders_rerun" or "orders_manual_retry2", which are attempts at "orders".
_ATTEMPT_WORDS = compile_lazily(r"^rerun_|(?:_(?:re_?run|retry|redo|again|manual)\d*)+$")
# These say what kind of program wrote a log, and not which job.
_GENERAL_WORD = compile_lazily(
    r"(?:app|application|main|run|rerun|retry|manual|job|task|cron|nohup|console|debug|error|old"
    r"|archive|var|tmp|worker|server|service|daemon|agent|system|syslog|messages|kern|auth|api|web"
    r"|db|database|postgres(?:ql)?|mysqld?|mariadb|redis|nginx|httpd|apache|kafka|zookeeper|celery"
    r"|dockerd?|containerd|kubelet|gunicorn|uvicorn|supervisord?|statsd|metrics|exporter|proxy"
    r"|prometheus|grafana|marquez|monitor(?:ing)?|other|program)s?\d*"
)
# For example "var/log/" or "ops/cron-logs/".
_LOG_FOLDER = compile_lazily(r"(?:[^/]*/)*?(?:[^/]*[-_.]|cron|job)?logs?/")
_SERVICE_LOG = compile_lazily(
    r"(?:^|_)(?:scheduler|dag_processor|webserver|api_?server|triggerer|trigger_\d+|flower"
    r"|airflow_worker|access|audit|gc|query_log)(?:_|$)"
)
_NOT_A_LOG_SUFFIX = compile_lazily(
    r"\.(?:md|rst|html?|py|sql|sh|scala|java|ipynb|ya?ml|toml|ini|cfg|conf|properties|xml|tf)$"
    r"|(?:^|/)(?:readme|notes?|license|changelog|requirements)[^/]*$",
    re.IGNORECASE,
)


def extract_name(log: Log) -> str:
    """Return the words in the log's path that may be a job's name."""
    words = [word for word in split_words(log.part_of or log.id) if not _NOT_A_NAME.fullmatch(word)]
    return "_".join(dict.fromkeys(words))


def guess_job(log: Log) -> str:
    """Return the log's job, or else a name from its path that is the same for each of its runs."""
    if log.job:
        return log.job
    name = extract_name(log)
    if not name:
        return slugify(PurePosixPath(log.part_of or log.id).stem)
    return "_".join([_ATTEMPT_WORDS.sub("", name), *_list_job_numbers(log)])


def name_jobs_within_folder(logs: Sequence[Log]) -> list[Log]:
    """Return the logs with jobs that are not named after the log folder which holds them all."""
    paths = [log.part_of or log.id for log in logs if not log.job and not log.shared]
    match = _LOG_FOLDER.match(paths[0]) if paths else None
    if match is None or not all(path.startswith(match[0]) for path in paths):
        return list(logs)
    if all(map(_NOT_A_NAME.fullmatch, split_words(match[0]))):
        # Such a folder is left out of every name anyway.
        return list(logs)
    return [_name_job_without(match[0], log) for log in logs]


def _name_job_without(folder: str, log: Log) -> Log:
    if log.job or log.shared or is_service_log(log) or is_document(log):
        return log
    inner_path = (log.part_of or log.id).removeprefix(folder)
    inner = log.model_copy(update={"id": inner_path, "part_of": None})
    return log.model_copy(update={"job": guess_job(inner)}) if has_job_name(inner) else log


def has_job_name(log: Log) -> bool:
    """Return whether the log's name says more than `stderr`, `worker` or `postgres` does."""
    return bool(_list_specific_words(log.job or extract_name(log)))


def is_named_after(log: Log, job: str) -> bool:
    """Return whether the log's file or one of its folders has the job's name, and no other."""
    job_words = _list_specific_words(job)
    if not job_words or _list_job_numbers(log):
        return False
    return any(_list_specific_words(part) == job_words for part in log.id.split("/"))


def _list_specific_words(name: str) -> list[str]:
    words = [word for word in split_words(name) if not _NOT_A_NAME.fullmatch(word)]
    return [word for word in words if not _GENERAL_WORD.fullmatch(word)]


def _list_job_numbers(log: Log) -> list[str]:
    undated = _DATE_AND_TIME.sub(" log ", log.part_of or log.id)
    numbers: list[str] = []
    for match in _NUMBERED_WORD.finditer(" ".join(split_words(undated))):
        if match["word"] not in _COUNTED_WORDS and not _NOT_A_NAME.fullmatch(match["word"]):
            numbers += match["numbers"].split()
    return numbers


def is_service_log(log: Log) -> bool:
    """Return whether the path is that of a log that never ends, such as a scheduler's."""
    return not log.parent_run and _SERVICE_LOG.search(slugify(log.id)) is not None


def is_document(log: Log) -> bool:
    """Return whether the path is that of notes, source code or settings."""
    return _NOT_A_LOG_SUFFIX.search(log.id) is not None
