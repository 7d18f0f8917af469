"""Does what the list of pipelines asks for: diagnoses, actions, logs and links."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from textual.widget import Widget

from copilot.domain.errors import CopilotError
from copilot.domain.events import ProgressEvent
from copilot.domain.report import Evidence
from copilot.service.overview import find_link, read_log_patterns
from copilot.service.results import Overview
from copilot.tui import clipboard
from copilot.tui.job_runner import JobRunner
from copilot.tui.jobs import Job
from copilot.tui.notices import show_notice
from copilot.tui.overview.entries import Entry
from copilot.tui.overview.pane import OverviewPane
from copilot.tui.panes.switcher import PaneSwitcher
from copilot.tui.poller import OverviewUpdated
from copilot.tui.session import TuiSession
from tools.records import LogLine, Run
from tools.sources.logs.pager import has_error

_MAX_RUNS_TRIED_FOR_LINK = 3
_MAX_PIPELINES_IN_QUESTION = 50
_MAX_DRAWING_PAUSE_SECONDS = 0.4


class OverviewFlow:
    """Connects the list to the poller, the jobs and the other panes."""

    def __init__(
        self,
        screen: Widget,
        session: TuiSession,
        *,
        panes: PaneSwitcher,
        job_runner: JobRunner,
        investigate: Callable[..., bool],
        list_actions: Callable[[Sequence[str]], None],
    ) -> None:
        self._screen = screen
        self._session = session
        self._panes = panes
        self._pane = panes.overview
        self._job_runner = job_runner
        self._investigate = investigate
        self._list_actions = list_actions
        self._has_checked = False
        self._drawing_pause = ExitStack()
        self._runs_to_act_on: dict[Job | None, list[str]] = {}
        """The selected runs, by the diagnosis that must end before their actions are known."""

    def show_update(self, message: OverviewUpdated) -> None:
        """Show the poller's overview, error or progress."""
        match message.payload:
            case Overview() as overview:
                new_count = self._pane.show_overview(overview)
                if new_count and self._panes.current is not self._pane:
                    self._screen.notify(f"{new_count} new in the list of pipelines: press 0.")
                self._start_first_investigation(
                    len(overview.status.problems) if overview.status else None
                )
            case CopilotError() as error:
                self._pane.show_error(str(error))
                self._start_first_investigation(problem_count=0)
            case ProgressEvent() as progress if self._pane.listing.overview is None:
                self._pane.show_activity(f"reading {progress.file}: {progress.percent}%")

    def _start_first_investigation(self, problem_count: int | None) -> None:
        """Investigate at the start, unless the user has problems to choose from or is busy."""
        if self._has_checked or self._job_runner.has_started:
            return
        question = self._session.launch_options.question
        if not question and problem_count is None:
            return
        self._has_checked = True
        is_busy = self._pane.listing.is_touched
        if question or (problem_count in (0, 1) and not is_busy):
            self._pause_drawing()
            self._investigate(question, is_first=True)

    def _pause_drawing(self) -> None:
        """Skip the frames before a quick first finding, which would flicker and delay it."""
        self._drawing_pause.enter_context(self._screen.app.batch_update())
        self._drawing_pause.callback(self._screen.refresh)
        self._screen.set_timer(_MAX_DRAWING_PAUSE_SECONDS, self.resume_drawing)

    def resume_drawing(self) -> None:
        """Let the screen be drawn again, if it was paused for the first finding."""
        self._drawing_pause.close()

    def handle_request(self, message: OverviewPane.Requested) -> None:
        """Investigate an entry, open its log, or copy its link."""
        match message.request:
            case "investigate":
                self._investigate(message.entry.question)
            case "investigate_problem":
                alike = self._pane.listing.list_same_problem(message.entry)
                self._investigate(_join_questions(alike[:_MAX_PIPELINES_IN_QUESTION]))
            case "log":
                self._screen.run_worker(self._open_log(message.entry), group="log", exclusive=True)
            case "link":
                self._screen.run_worker(self._copy_link(message.entry))

    def act_on_selection(self) -> None:
        """List the actions for the selected rows. An incident for their problem comes first."""
        listing = self._pane.listing
        entries = [entry for entry in listing.selected if _list_problem_runs(entry)]
        if not entries:
            self._screen.notify("Actions are for the runs of a problem. Press ! to investigate.")
            return
        if not self._job_runner.check_can_start():
            return
        # One plan has one cause, so the rows of other causes wait for their turn.
        alike = [entry for entry in entries if entry.problem is entries[0].problem]
        listing.selected_keys -= {entry.key for entry in alike}
        self._pane.redraw()
        if len(alike) < len(entries):
            left = len(entries) - len(alike)
            self._screen.notify(f"{left} row(s) have another cause, and stay selected for later.")
        runs = [run.id for entry in alike for run in _list_problem_runs(entry)]
        report = self._session.report
        if report and set(runs) <= {*report.failed_runs, report.run}:
            self._panes.switch_to(self._panes.finding)
            self._list_actions(runs)
        elif self._investigate(_join_questions(alike)):
            self._runs_to_act_on = {self._job_runner.current_job: runs}

    def continue_after(self, job: Job) -> None:
        """List the actions that were waiting for this diagnosis, unless the user has moved on."""
        runs = self._runs_to_act_on.pop(job, None)
        if runs and self._session.report and self._panes.finding.has_focus:
            self._list_actions(runs)

    async def _open_log(self, entry: Entry) -> None:
        overview = self._pane.listing.overview
        connection = self._session.listing_connection
        if overview is None or connection is None or entry.task is None:
            return
        read = partial(read_log_patterns, overview.logs.get(entry.task.id, []), connection)
        self._pane.show_activity("reading the log…")
        try:
            patterns = await self._session.worker_loop.run(read)
        except CopilotError as error:
            show_notice(self._screen, str(error), "error")
            return
        finally:
            self._pane.show_activity("")
        if not patterns:
            show_notice(self._screen, f"No log of {entry.name} could be read.")
        elif self._pane.has_focus and self._pane.listing.level.current is entry:
            self._panes.task_log.draw(patterns, _cite_last_errors(patterns))
            self._panes.switch_to(self._panes.task_log)

    async def _copy_link(self, entry: Entry) -> None:
        connection = self._session.listing_connection
        link = None
        if connection:
            tried = _list_runs_with_pages(entry)[:_MAX_RUNS_TRIED_FOR_LINK]
            find = partial(find_link, tried, connection, to_parent=entry.task is None)
            try:
                link = await self._session.worker_loop.run(find)
            except CopilotError as error:
                show_notice(self._screen, str(error), "error")
                return
        if link:
            await clipboard.copy_link(self._screen.app, link)
        else:
            self._screen.notify("Its records name no page in Airflow or the console.")


def _join_questions(entries: Sequence[Entry]) -> str:
    """Return one question about all of the entries."""
    return " ".join(dict.fromkeys(entry.question for entry in entries))


def _list_problem_runs(entry: Entry) -> list[Run]:
    """Return the runs of the entry's problem that the entry stands for."""
    if entry.problem is None:
        return []
    if entry.is_pipeline or entry.execution is None:
        return list(entry.row.problem_runs)
    own_ids = {run.id for run in entry.execution.records}
    runs = [run for run in entry.row.problem_runs if run.id in own_ids]
    # A task may only report the failure of the job that it started.
    return [run for run in runs if run is entry.task] or runs


def _list_runs_with_pages(entry: Entry) -> list[Run]:
    """Return the runs whose page can stand for the entry. An exported task names no server."""
    if entry.execution is None:
        return []
    jobs = sorted(entry.execution.jobs, key=lambda job: not job.broke)
    if entry.task:
        return [entry.task, *(job for job in jobs if job.job == entry.task.job)]
    return [entry.execution.tasks[0], *jobs]


def _cite_last_errors(patterns: dict[str, list[LogLine]]) -> list[Evidence]:
    """Return the place at which each log opens."""
    citations = []
    for lines in patterns.values():
        errors = [line for line in lines if has_error(line.line)]
        citations += [Evidence(claim="", where=line.where, quote=line.line) for line in errors[-1:]]
    return citations
