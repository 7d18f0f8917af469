"""The commands in the palette. Most of them can run while a job is running."""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from textual.app import SystemCommand
from textual.widget import Widget

from copilot.config.settings import expand_path
from copilot.domain.errors import CopilotError, explain_system_errors
from copilot.domain.report import Report
from copilot.render import display
from copilot.service.files import write_to_unused_path
from copilot.service.incidents import get_rules_path
from copilot.service.inputs import load_screenshot
from copilot.tui import clipboard, jobs
from copilot.tui.dialogs import QuestionDialog
from copilot.tui.job_runner import JobRunner
from copilot.tui.notices import show_notice
from copilot.tui.session import TuiSession
from tools.records import PeerQuestion

T = TypeVar("T")


class PaletteCommands:
    """Lists and runs the palette's commands for the incident on screen."""

    def __init__(self, screen: Widget, session: TuiSession, job_runner: JobRunner) -> None:
        self._screen = screen
        self._session = session
        self._job_runner = job_runner

    def list_commands(self) -> Iterator[SystemCommand]:
        """Yield the commands that can be used now."""
        report = self._session.report
        if report:
            yield from self._list_incident_commands(report)
        if self._session.model:
            yield SystemCommand(
                "Attach a screenshot", "To the next question", self._attach_screenshot
            )

    def _list_incident_commands(self, report: Report) -> Iterator[SystemCommand]:
        commands = (
            ("Write a postmortem", "A Markdown draft, in this folder", self._write_postmortem),
            ("Copy a summary for chat", "A few lines", self._copy_chat_summary),
            ("Add a note", "For the postmortem, and whoever takes over", self._add_note),
            ("Hand over", "A file that a colleague can resume", self._hand_over),
            ("Correct the finding", "Save a rule for next time", self._correct_finding),
            ("Resume", "Check a fix, renew it, or check for late data", self._resume),
        )
        for title, help_text, command in commands:
            yield SystemCommand(title, help_text, partial(command, report))
        for question in report.peer_questions:
            title = f"Answer {display.escape_unprintable(question.peer)}"
            answer = partial(self._answer_peer, report, question)
            yield SystemCommand(title, "A peer's question", answer)

    def run_in_thread(
        self, work: Callable[[], T], on_result: Callable[[T], object] = lambda result: None
    ) -> None:
        """Run `work` in a thread, then `on_result` on the screen's thread. Show any error."""

        async def run() -> None:
            """Wait for the thread without blocking the screen."""
            try:
                with explain_system_errors():
                    result = await asyncio.to_thread(work)
                on_result(result)
            except CopilotError as error:
                show_notice(self._screen, str(error), "error")

        self._screen.run_worker(run())

    def _notify(self, text: str) -> None:
        show_notice(self._screen, text)

    def _ask_then_run(
        self, dialog: QuestionDialog, work: Callable[[str], T], on_result: Callable[[T], object]
    ) -> None:
        """Open the dialog and, unless the user cancels it, run `work` on the answer in a thread."""

        def handle_answer(answer: str | None) -> None:
            if answer is not None:
                self.run_in_thread(partial(work, answer), on_result)

        self._screen.app.push_screen(dialog, handle_answer)

    def _resume(self, report: Report) -> None:
        self._job_runner.start(jobs.build_resume_job(report))

    def _answer_peer(self, report: Report, question: PeerQuestion) -> None:
        choices = "approve or decline" if question.digest else "your answer, or decline"
        dialog = QuestionDialog(
            "A peer asks", f"“{question.text}” Type {choices}.", "Send", requires_button=True
        )
        build_job = partial(jobs.build_answer_peer_job, report.incident, question)
        self._ask_then_run(dialog, build_job, self._job_runner.start)

    def _write_postmortem(self, report: Report) -> None:
        def write_file() -> str:
            draft = asyncio.run(self._session.create_service().write_postmortem(report.incident))
            path = write_to_unused_path(Path(f"{report.incident}.md"), draft)
            return f"Wrote {path}."

        self.run_in_thread(write_file, self._notify)

    def _copy_chat_summary(self, report: Report) -> None:
        def copy(summary: str) -> None:
            self._screen.run_worker(
                clipboard.copy_text(
                    self._screen.app, summary, label="The summary", subcommand="report --chat"
                )
            )

        service = self._session.create_service()
        self.run_in_thread(partial(service.write_chat_summary, report.incident), copy)

    def _add_note(self, report: Report) -> None:
        def show_note(latest: Report) -> None:
            if self._job_runner.current_job:
                self._notify("Noted.")
            else:
                self._job_runner.start(jobs.build_read_job(latest.incident, "Noted"))

        dialog = QuestionDialog("Add a note", "It is masked, and goes into the audit trail.", "Add")
        service = self._session.create_service()
        self._ask_then_run(dialog, partial(service.add_note, report.incident), show_note)

    def _hand_over(self, report: Report) -> None:
        def write_file(note: str) -> str:
            path = self._session.create_service().hand_over(report.incident, None, note)
            return f"Wrote {path}. Your colleague runs: sre-copilot resume {path.name}"

        def show_result(notice: str) -> None:
            self._notify(notice)
            if not self._job_runner.current_job:
                self._job_runner.start(jobs.build_read_job(report.incident, "Handed over"))

        explanation = (
            "The file holds the masked evidence, notes and steps. "
            "Your pending fixes are withdrawn. Any last note?"
        )
        dialog = QuestionDialog("Hand over", explanation, "Write the file", allows_empty=True)
        self._ask_then_run(dialog, write_file, show_result)

    def _correct_finding(self, report: Report) -> None:
        """Ask for a correction, draft a rule from it, and save the rule if the user agrees."""
        service = self._session.create_service()
        path = get_rules_path(self._session.view_state.workspace)

        def draft_rule(correction: str) -> str:
            return service.draft_rule(correction, report.incident)

        def confirm_rule(rule: str) -> None:
            explanation = f"This line goes into {path}. You can edit it first."
            dialog = QuestionDialog("Keep this rule?", explanation, "Keep it", initial_text=rule)
            self._ask_then_run(dialog, save_rule, self._notify)

        def save_rule(rule: str) -> str:
            service.save_rule(rule, path, report.incident)
            return f"Added to {path}. Commit it so that the team can review it."

        dialog = QuestionDialog(
            "Correct the finding",
            "What is wrong with the finding? For example: it is skew, not memory. Or: use 20g.",
            "Draft a rule",
            initial_text=report.rejection_reason,
        )
        self._ask_then_run(dialog, draft_rule, confirm_rule)

    def _attach_screenshot(self) -> None:
        def attach(typed_path: str) -> str:
            screenshot = load_screenshot(_parse_path(typed_path))
            self._session.screenshot = screenshot
            return f"{screenshot.name} will be sent, unmasked, with your next question."

        explanation = (
            f"A screenshot cannot be masked: all of it goes to {self._session.model}. "
            "Check it, then type its path."
        )
        dialog = QuestionDialog(
            "Attach a screenshot", explanation, "Send it unmasked", requires_button=True
        )
        self._ask_then_run(dialog, attach, self._notify)


def _parse_path(typed: str) -> Path:
    """Return the path that the user typed, with a leading `~/` expanded."""
    # A terminal puts quotes around the path of a file that is dropped on it.
    return expand_path(typed.strip(" '\""), Path())
