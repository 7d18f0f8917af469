"""Describes what a failed run's error is about, and decides whether two errors are one fault."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from copilot.evidence.run_history import get_end_time, get_start_time
from copilot.evidence.run_identity import get_task_name
from copilot.triage.grouping.handed_files import HandedFiles
from copilot.triage.logs.analysis import LogAnalysis
from copilot.triage.logs.multiline import strip_log_prefix
from copilot.triage.logs.ranking import find_best_match, list_supporting_matches
from policies.patterns import compile_lazily
from tools.causes import CAUSES, Cause, select_causes_fixed_by
from tools.names import slugify
from tools.records import LogLine, Run

_MAX_MESSAGE_CHARS = 600
# Failures that are further apart than this are taken for separate outages.
_MAX_OUTAGE_GAP = timedelta(hours=3)
_TEMPORARY_CAUSES = select_causes_fixed_by("rerun")
_WAITING_CAUSES = select_causes_fixed_by("rerun_when_input_arrives", "more_time")

_HOST = r"[a-z0-9][\w-]{0,62}(?:\.[\w-]{1,63}){0,8}"
_ADDRESSES = (
    # "https://crm.internal:8443/v1", "postgresql://etl:***@db:5432/shop", "gs://acme-drop/x.csv"
    compile_lazily(rf"\b[a-z][a-z0-9+]{{1,20}}://(?:[^\s/@]{{1,200}}@)?({_HOST})(?::(\d{{2,5}}))?"),
    # "host='crm.internal', port=8443", 'server at "db" (10.0.0.5), port 5432'
    compile_lazily(
        rf"(?:host|server)(?: name| at| on)?[=: ]{{1,2}}['\"]({_HOST})['\"]"
        r"(?:[^,]{0,50}, port[= ](\d{2,5}))?"
    ),
    # "10.0.0.5:5432", "Connection to db.internal:5432 refused"
    compile_lazily(r"(?<![\w.])(\d{1,3}(?:\.\d{1,3}){3}):(\d{2,5})\b"),
    compile_lazily(rf"\b(?:to|tcp|at|from|reach) ({_HOST}):(\d{{2,5}})\b"),
)
_HELP_HOST = compile_lazily(
    r"^docs\.|^(?:cloud\.google\.com|sqlalche\.me)$|\.(?:apache\.org|rtfd\.io)$"
)
_ACCOUNT = compile_lazily(
    r"[\w.-]{1,64}@[\w.-]{1,100}\.gserviceaccount\.com|\buser ['\"]([\w.@-]+)"
)
_DATASET = compile_lazily(r"\b(?:table|dataset) ([a-z][\w-]{4,40})[:.](\w+)")
# A name in quotes, or one that no ordinary word looks like: "silver.orders", "customer_id".
_NAME = compile_lazily(
    r"['\"`][a-z_][\w.$/-]{1,200}['\"`]|(?<=[:,] |\w )[a-z]\w{0,80}[._][a-z]\w+(?!\w*[:(])"
)
_FULL_DISK = compile_lazily(r"no space left on device|disk (?:is )?full")
# The first folder of a path stands for its disk: "/data" in "/data/orders/part.csv".
_PATH_BELOW_FIRST_FOLDER = compile_lazily(r"(?<![\w/])(/[\w.-]+)/\S+")
_VARYING = compile_lazily(r"\b(?:0x)?[0-9a-f-]{0,64}\d[0-9a-f-]{0,64}\b|\d+")


@dataclass(frozen=True, kw_only=True)
class Fault:
    """One failed run, its cause, and what its error says."""

    run: Run
    cause: Cause | None
    message: str
    """The error without its times, ids and numbers. It is empty if no error was found."""
    addresses: frozenset[str]
    """The servers and buckets that the error names."""
    grants: frozenset[str]
    """The accounts and datasets that the error names."""
    log_text: str
    """The run's log as a slug, if the run was waiting for something."""
    files: HandedFiles

    def is_same_as(self, other: "Fault") -> bool:
        """Return whether one fault explains both failures."""
        if self.cause != other.cause:
            return False
        if self.addresses and other.addresses and self.addresses.isdisjoint(other.addresses):
            # A job's own workers have new addresses in every run.
            return _is_same_task(self.run, other.run) and self._is_about_resources
        if _is_same_task(self.run, other.run):
            return self._repeats(other)
        return self._is_shared_with(other)

    def follows_from(self, other: "Fault") -> bool:
        """Return whether this run failed because it waited for the other run's work."""
        if self.files.waits_for(other.files):
            return True
        run = self.run
        if self.cause not in _WAITING_CAUSES or _is_same_task(run, other.run):
            return False
        if not _are_for_same_day(run, other.run):
            return False
        if set(run.inputs) & set(other.run.outputs):
            return True
        # A sensor on another DAG logs "Poking for tasks ['load'] in dag orders".
        pipeline = other.run.pipeline
        return pipeline != run.pipeline and f"_dag_{pipeline}_on_" in self.log_text

    @property
    def _is_about_resources(self) -> bool:
        return self.cause is not None and CAUSES[self.cause].kills_process

    def _repeats(self, other: "Fault") -> bool:
        """Return whether two failures of one job, with one cause, are the same fault."""
        if self.cause is not None and self.cause != "code_error":
            return True
        # These say too little by themselves: a job can have two bugs.
        return self.message.partition(": ")[0] == other.message.partition(": ")[0]

    def _is_shared_with(self, other: "Fault") -> bool:
        """Return whether two jobs, which failed with one cause, met the same fault."""
        if self.cause == "disk_full":
            return self._is_on_same_disk(other) and _are_close_in_time(self.run, other.run)
        has_same_message = bool(self.message) and self.message == other.message
        if self.cause is None or not CAUSES[self.cause].is_external:
            # Any two jobs can run out of memory or divide by zero. A shared name is no accident.
            is_specific = bool(_NAME.search(self.message) or self.addresses)
            return has_same_message and is_specific and not self._is_about_resources
        if self.cause in _TEMPORARY_CAUSES:
            is_same_service = has_same_message or bool(self.addresses & other.addresses)
            return is_same_service and _are_close_in_time(self.run, other.run)
        # Every denied request to Google names one of a few hosts, whatever was denied.
        shared = self.addresses & other.addresses
        own_addresses = [address for address in shared if ".googleapis.com" not in address]
        return has_same_message or bool(own_addresses or self.grants & other.grants)

    def _is_on_same_disk(self, other: "Fault") -> bool:
        """Return whether two jobs found one disk full, such as that of Airflow's worker."""
        runs = (self.run, other.run)
        has_own_machines = any(run.traits.is_cloud_job or run.traits.is_measured for run in runs)
        if has_own_machines or self.run.site != other.run.site:
            return False
        if not _FULL_DISK.search(self.message):
            return False
        return _shorten_paths(self.message) == _shorten_paths(other.message)


def describe_fault(run: Run, analyses: Sequence[LogAnalysis], files: HandedFiles) -> Fault:
    """Return the fault that a failed run's logs and stated errors show."""
    match = find_best_match(analyses)
    lines: list[LogLine]
    if match:
        supporting = list_supporting_matches(match, analyses)
        lines = [match.line, *match.continuation_lines, *(other.line for other in supporting)]
    else:
        lines = [analysis.last_error for analysis in analyses if analysis.last_error][:1]
    texts = [strip_log_prefix(line.line)[:_MAX_MESSAGE_CHARS].lower() for line in lines]
    text = "\n".join(texts)
    cause = match.signature.cause if match else None
    return Fault(
        run=run,
        cause=cause,
        message=_remove_varying_parts(texts[0], run) if texts else "",
        addresses=_find_addresses(text),
        grants=_find_grants(text),
        log_text=_slugify_logs(analyses) if cause in _WAITING_CAUSES else "",
        files=files,
    )


def _remove_varying_parts(message: str, run: Run) -> str:
    """Return the message without what differs between runs that meet the same fault."""
    for name in filter(None, (run.job, run.pipeline)):
        message = re.sub(rf"(?<![\w.]){re.escape(name)}(?![\w.])", "#", message)
    return _VARYING.sub("#", message).strip()


def _shorten_paths(message: str) -> str:
    return _PATH_BELOW_FIRST_FOLDER.sub(r"\1", message)


def _find_addresses(text: str) -> frozenset[str]:
    """Return each host, with its port unless that is a default one."""
    addresses = set()
    for pattern in _ADDRESSES:
        for host, port in pattern.findall(text):
            if not _HELP_HOST.search(host):
                addresses.add(host if port in ("", "80", "443") else f"{host}:{port}")
    return frozenset(addresses)


def _find_grants(text: str) -> frozenset[str]:
    accounts = [match[1] or match[0] for match in _ACCOUNT.finditer(text)]
    datasets = [f"{project}.{dataset}" for project, dataset in _DATASET.findall(text)]
    return frozenset([*accounts, *datasets])


def _slugify_logs(analyses: Sequence[LogAnalysis]) -> str:
    return "_".join(slugify(line.line) for analysis in analyses for line in analysis.lines)


def _is_same_task(first: Run, second: Run) -> bool:
    """Return whether the runs are of one job. The instances of a mapped task count as one."""
    if first.pipeline and second.pipeline and first.pipeline != second.pipeline:
        return False
    return get_task_name(first) == get_task_name(second)


def _are_close_in_time(first: Run, second: Run) -> bool:
    later_start = max(get_start_time(first), get_start_time(second))
    earlier_end = min(get_end_time(first), get_end_time(second))
    return later_start - earlier_end <= _MAX_OUTAGE_GAP


def _are_for_same_day(first: Run, second: Run) -> bool:
    if first.partition and second.partition:
        return first.partition == second.partition
    if first.logical and second.logical:
        return first.logical.date() == second.logical.date()
    return _are_close_in_time(first, second)
