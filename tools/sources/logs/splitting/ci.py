"""Splits a CI job's log into steps: GitHub Actions, GitLab, Cloud Build and Jenkins."""

from collections.abc import Iterable

from policies.masking.masker import mask
from policies.patterns import compile_lazily
from tools.names import split_words
from tools.sources.logs.splitting.base import LoggedRun, Mark, Splitter
from tools.sources.parsers.times import find_log_time

_SIGNS = compile_lazily(r"##\[group\]|Running with gitlab-runner|Starting Step #|\[Pipeline\] ")
_STEP = compile_lazily(
    r"(?:##\[group\]Run |^(?:\S+Z \w+\+? ?)?(?:\x1b\[0K)?\$ |\[Pipeline\] \{ \("
    r"|Starting (?=Step #))(?P<name>.+)"
)
# These three patterns are also given to RE2.
_FAILED = compile_lazily(
    r"##\[error\]|ERROR: Job failed|ERROR: build step|script returned exit code"
    r"|Finished: (?:FAILURE|ABORTED|UNSTABLE)|Done\. PASS=.* ERROR=[1-9]"
)
_SUCCEEDED = compile_lazily(
    r"Done\. PASS=.* ERROR=0|(?i:(?:job|run|pipeline) (?:\S+ )?(?:finished|completed) successfully)"
    r"|(?:Job|Batch) \[\S+\] finished|Marking task as SUCCESS"
)
_JOB_SUCCEEDED = compile_lazily(r"Job succeeded|Finished: SUCCESS|(?m:^DONE\r?$)")
_MAX_NAME_WORDS = 6


class CiSplitter(Splitter):
    """Makes a run of each step that says how it ended. The other steps join the next such step."""

    mark_pattern = (
        r"##\[group\]Run |(?m:^\$ )|;1m\$ |\[Pipeline\] \{ \(|Starting Step #"
        f"|{_FAILED.pattern}|{_SUCCEEDED.pattern}|{_JOB_SUCCEEDED.pattern}"
    )

    def read_marks(self, marks: Iterable[Mark]) -> None:
        """Find the steps. A job that passed as a whole is one run."""
        steps: list[LoggedRun] = []
        has_job_passed = False
        for mark in marks:
            text = mark.text
            step = _STEP.search(text)
            if step:
                job = "_".join(split_words(mask(step["name"]))[:_MAX_NAME_WORDS])
                steps.append(LoggedRun(mark.position, job=job, started=find_log_time(text)))
            elif _JOB_SUCCEEDED.search(text):
                has_job_passed = True
            elif steps and _FAILED.search(text):
                steps[-1].ending = "failed"
                has_job_passed = False
            elif steps and _SUCCEEDED.search(text):
                steps[-1].ending = steps[-1].ending or "succeeded"
        if not has_job_passed:
            self._join_steps(steps)
            self.supersede_undated_attempts()

    def _join_steps(self, steps: list[LoggedRun]) -> None:
        position = None
        for step in steps:
            position = position or step.position
            if not step.ending:
                continue
            # A failure after a failure is usually the CI system reporting the first one.
            is_echo = step.ending == "failed" and self.runs and self.runs[-1].ending == "failed"
            if not is_echo:
                step.position = position
                self.add_run(step)
            position = None


def create_ci_splitter(head: str) -> Splitter | None:
    """Return a splitter if a file's first lines are from a CI system."""
    return CiSplitter() if _SIGNS.search(head) else None
