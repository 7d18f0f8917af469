"""Splits Airflow's output into the attempts of tasks, and the DAG runs that a scheduler ended."""

from collections.abc import Iterable

from policies.patterns import compile_lazily
from tools.names import slugify
from tools.sources.logs.splitting.base import Ending, LoggedRun, Mark, Splitter
from tools.sources.parsers.airflow import NOT_MAPPED, format_task_title, parse_logged_retries
from tools.sources.parsers.times import find_log_time

# These four patterns are also given to RE2.
_START = compile_lazily(
    r"Dependencies all met for .*\[queued\]|Starting attempt \d|Executing <(?:Task|Mapped)\("
    r"|Running <TaskInstance: .*\[running\]|DAG bundles loaded|Executing workload"
    r"|task_id=[^/\s]+/(?:map_index=\d+/)?attempt=\d+\.log"
)
_TASK_END = compile_lazily(
    r"Marking task as [A-Z]|Task instance in (?:success|failure) state|Done\. Returned value was"
    r"|(?:Task|Workload) finished.*final_state"
)
_EXCEPTION = compile_lazily(r"Task failed with exception")
_SCHEDULER = compile_lazily(
    r"Marking run <?DagRun |DagRun Finished: |TaskInstance Finished: .* state=failed"
    r"|Detected zombie job|Detected a task instance without a heartbeat"
    r"|[Ee]xecutor .*task instance <TaskInstance.* finished"
)
_SIGNS = compile_lazily(
    r"\.py:\d+\} |airflow|dag_id|DagRun|TaskInstance|Marking task as|DAG bundles"
)
_SUCCESS = compile_lazily(
    r"as (?:SUCCESS|SKIPPED)|success state|Returned value|state\W+(?:\w+\.)?(?:success|SUCCESS)"
    r"|> successful"
)
_PAUSE = compile_lazily(r"(?i)(?:as |final_state\W+(?:\w+\.)?)(?:up_for_reschedule|deferred)")

_NAME_PATTERNS = (
    compile_lazily(
        r"<TaskInstance: (?P<instance>[\w.-]+) (?P<run>\S+)"
        r"(?: map_index=(?P<index>\d{1,9}))? \["
    ),
    compile_lazily(r"DagRun (?P<dag>[\w.-]+) @ .{10,40}?: (?P<run>[^\s,>]+)"),
    compile_lazily(r"Executing <\w+\(\w+\): (?P<task>[\w.-]+)>"),
    compile_lazily(r"""(?:\bdag_id|DAG Id)["']?(?:=|: ?)["']?(?P<dag>[\w.-]+)"""),
    compile_lazily(r"""\btask_id["']?(?:=|: ?)["']?(?P<task>[\w.-]+)"""),
    compile_lazily(r"""(?:\brun_id|Run Id)["']?(?:=|: ?)["']?(?P<run>[\w.:+-]+)"""),
    compile_lazily(r"""\bmap_index["']?(?:=|: ?)(?P<index>\d{1,9})"""),
    compile_lazily(
        r"""(?:Starting attempt |/attempt=|\btry_number["']?(?:=|: ?))(?P<attempt>\d{1,9})"""
    ),
    compile_lazily(r"\bexecution_date=(?P<date>\d{8}T\d{6})"),
)
# How far back a line looks for the task that it names, among tasks that run at the same time.
_MAX_PARALLEL_RUNS = 64

_Names = dict[str, str]
"""What a line or a run is known by: the groups of `_NAME_PATTERNS`. A DAG run's task is "".

An `instance` is "DAG.TASK", and both of its parts can have dots.
"""


class AirflowSplitter(Splitter):
    """Gives each line to the task or DAG run that was named last."""

    mark_pattern = "|".join(part.pattern for part in (_START, _TASK_END, _EXCEPTION, _SCHEDULER))

    def __init__(self) -> None:
        super().__init__()
        self._recent: dict[LoggedRun, _Names] = {}
        self._last_position = 0
        self._exception_position: int | None = None

    def read_marks(self, marks: Iterable[Mark]) -> None:
        """Find the runs. If none of them ends, this is a service's log, and it stays whole."""
        for mark in marks:
            self._read_mark(mark)
            self._last_position = mark.position
        if not any(run.ending for run in self.runs):
            self.runs.clear()
        for run in self.runs:
            # Runs with one name would close each other's failures.
            run.job = run.job or f"task_at_line_{abs(run.position)}"
        self.supersede_undated_attempts()

    def _read_mark(self, mark: Mark) -> None:
        names = _find_names(mark.raw)
        if _SCHEDULER.search(mark.raw):
            self._read_scheduler_line(mark, names)
        elif _START.search(mark.raw):
            run = self._claim(mark, names, self._find_unfinished(names), mark.position)
            run.retries = max(run.retries, parse_logged_retries(mark.raw))
            self._exception_position = None
        elif _EXCEPTION.search(mark.raw):
            self._claim(mark, names, self._find_named(names), mark.position).ending = "failed"
            self._exception_position = mark.position
        else:
            self._read_task_end(mark, names)

    def _read_task_end(self, mark: Mark, names: _Names) -> None:
        ending = _find_ending(mark.raw)
        position = mark.position
        if ending == "failed" and self._exception_position:
            # A traceback names no task, so it belongs to the next one that fails.
            position = self._exception_position
        run = self._claim(mark, names, self._find_named(names), position)
        if not _PAUSE.search(mark.raw):
            run.ending = ending
        self._exception_position = None

    def _read_scheduler_line(self, mark: Mark, names: _Names) -> None:
        """Give the line, and those since the last mark, to its DAG run."""
        names = _split_instance(names)
        if "dag" not in names:
            return
        ending = _find_ending(mark.raw)
        dag_run: _Names = {key: names[key] for key in ("dag", "run") if key in names}
        # If the file has the task that decided the ending, that task has the cause.
        for run in self._list_named(dag_run):
            if run.ending == ending and not self._is_dag_run(run):
                self.switch_to(run, mark.position)
                return
        dag_run["task"] = ""
        is_after_dag_run = self.switches and self._is_dag_run(self.switches[-1][1])
        position = self._last_position + 1 if is_after_dag_run else mark.position
        self._claim(mark, dag_run, self._find_named(dag_run), position).ending = ending

    def _is_dag_run(self, run: LoggedRun) -> bool:
        return self._recent.get(run, {}).get("task") == ""

    def _list_named(self, names: _Names) -> Iterable[LoggedRun]:
        """Yield the recent runs that these names do not contradict, the last active one first."""
        for run, known in reversed(self._recent.items()):
            if _agree(known, names):
                yield run

    def _find_named(self, names: _Names) -> LoggedRun | None:
        return next(iter(self._list_named(names)), None)

    def _find_unfinished(self, names: _Names) -> LoggedRun | None:
        """Return the run that a starting line continues, or None if it starts a new one."""
        run = self._find_named(names)
        if run is None or run.ending:
            return None
        is_current = run is self.switches[-1][1]
        is_same_task = _has_task(names) and _has_task(self._recent[run])
        return run if is_current or is_same_task else None

    def _claim(self, mark: Mark, names: _Names, run: LoggedRun | None, position: int) -> LoggedRun:
        """Give the lines from the position to the run, or to a new run, and return that run."""
        if run is None:
            run = LoggedRun(position, started=find_log_time(mark.text))
            self.runs.append(run)
        self.switch_to(run, position)
        known = self._recent.pop(run, {}) | names
        self._recent[run] = known
        if len(self._recent) > _MAX_PARALLEL_RUNS:
            del self._recent[next(iter(self._recent))]
        _apply_names(run, _split_instance(known))
        return run


def create_airflow_splitter(head: str) -> Splitter | None:
    """Return a splitter if a file's first lines seem to be from Airflow."""
    return AirflowSplitter() if _SIGNS.search(head) else None


def _find_names(line: str) -> _Names:
    names: _Names = {}
    for pattern in _NAME_PATTERNS:
        match = pattern.search(line)
        if match:
            names |= {key: value for key, value in match.groupdict().items() if value}
    return names


def _has_task(names: _Names) -> bool:
    return "task" in names or "instance" in names


def _agree(known: _Names, names: _Names) -> bool:
    if any(known.get(key, value) != value for key, value in names.items()):
        return False
    both = known | names
    if "instance" not in both:
        return True
    if "dag" in both and not both["instance"].startswith(f"{both['dag']}."):
        return False
    return "task" not in both or both["instance"].endswith(f".{both['task']}")


def _split_instance(names: _Names) -> _Names:
    """Return the names with a guess at the DAG and the task, where only an instance gives them."""
    if "instance" not in names:
        return names
    dag, _, task = names["instance"].partition(".")
    return {"dag": dag, "task": task} | names


def _find_ending(line: str) -> Ending:
    return "succeeded" if _SUCCESS.search(line) else "failed"


def _apply_names(run: LoggedRun, names: _Names) -> None:
    run.pipeline = slugify(names.get("dag", "")) or None
    run.parent_run = names.get("run") or names.get("date")
    if names.get("task"):
        run.job = slugify(f"{names['task']} {names.get('index', '')}")
        map_index = int(names.get("index", NOT_MAPPED))
        run.title = format_task_title(names.get("dag", ""), names["task"], map_index)
    elif "task" in names:
        run.job = run.pipeline
    if "attempt" in names:
        run.attempt = int(names["attempt"])
