"""Splits `dbt.log` into its commands, and works out which of them later ones have superseded."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from policies.patterns import compile_lazily
from tools.names import slugify
from tools.sources.logs.splitting.base import LoggedRun, Mark, Splitter
from tools.sources.parsers.times import find_log_time

# For example, "========== 19:31:20.955674 | INVOCATION_ID ==========".
_HEADING = compile_lazily(r"={10,} (?P<time>.{8,40}) \| (?P<id>[0-9a-f-]{36}) ={10,}")
_JSON_ID = compile_lazily(r'"invocation_id": ?"(?P<id>[0-9a-f-]{36})"')
_FILE_LOG_PREFIX = compile_lazily(
    r"\[(?:debug|info )\] \[(?:MainThread|Thread-)|\(MainThread\): Runn"
)
_VERSION = compile_lazily(r"Running with dbt=|\bdbt-fusion \d+\.\d")
_FUSION_BANNER = compile_lazily(r"^dbt-fusion \d+\.\d", re.MULTILINE)
_COMMAND_LINE = compile_lazily(r"""invocation_command\\?["']: ?\\?["'](?P<line>[^"']*)""")
_VERB = compile_lazily(r"(?:Command `\S+ |Finished '|which\W{1,5})(?P<verb>[a-z-]+)")
_SELECTION = compile_lazily(r" (?:-[sm]|--(?:select|model|exclude|resource-type))")
# Before 1.5, dbt logged its parsed arguments, as `models=['orders']` or `'select': ['orders']`.
_PARSED_ARGUMENTS = compile_lazily(r"running dbt with arguments .*\bwhich\W")
_PARSED_SELECTION = compile_lazily(
    r"\b(?:models|select|exclude|selector|selector_name|resource_types|data|schema)"
    r"""(?:=|["']: )(?!["']?(?:None|False|\[\]|\(\)))"""
)
_TARGET = compile_lazily(r" (?:-t|--target)[ =](?P<name>\S+)")
# dbt Fusion logs no arguments, but it logs each model and test that it parses.
_PARSED_FILE = compile_lazily(r"Finished parsing \S+\.(?:sql|py) ")
_ERROR_HEADING = compile_lazily(
    r"(?:Error|Failure) in (?P<kind>model|test|unit_test|seed|snapshot) (?P<name>\S+) \("
)
# For example, "1 of 4 ERROR creating sql table model gold.revenue .... [ERROR in 1s]".
_RESULT = compile_lazily(
    r"(?<!Batch )\b\d+ of \d+ (?P<status>OK|PASS|WARN|ERROR|FAIL|PARTIAL SUCCESS) (?!hook)"
    r"(?P<kind>[^\[]{0,80}?)(?P<name>[^\s\[]*[^\s.\[]) ?\.* ?\["
)
# dbt Fusion's form, such as "Failed [  0.01s] model gold.revenue (table)".
_FUSION_RESULT = compile_lazily(
    r"(?P<status>Succeeded|Passed|Warned|Failed) \[[^\]]*\] (?P<kind>\w+) +(?P<name>\S+)"
)
_GOOD_STATUSES = ("OK", "PASS", "WARN", "Succeeded", "Passed", "Warned")
_FAILED = compile_lazily(
    r"Encountered an error|Command `[^`]*` failed|Done\. PASS=.* ERROR=[1-9]"
    r"|Finished '[^']*' .*\b[1-9]\d* error"
)
_SUCCEEDED = compile_lazily(
    r"Command `[^`]*` succeeded|Done\. PASS=.* ERROR=0|Finished '[^']*' .*(?:successfully|warning)"
)
_NOTHING_TO_DO = "Nothing to do"
_ABORTED = "Encountered an error:"

# The word in a result that shows its kind of node, and the command that runs that kind.
_VERBS_BY_WORD = {"model": "run", "seed": "seed", "snapshot": "snapshot", "freshness": "source"}
_BUILDING_VERBS = ("build", "run", "test", "seed", "snapshot", "source", "retry", "clone")
_IDLE_VERBS = (
    *("debug", "deps", "compile", "docs", "generate", "serve"),
    *("ls", "list", "parse", "clean", "init", "show"),
)
# These do work of their own, which another command does not repeat.
_SELF_CONTAINED_VERBS = ("debug", "deps", "run-operation")


class _Stage(IntEnum):
    """How far a command got."""

    LOADING = 0
    PARSING = 1
    CONNECTING = 2
    RUNNING = 3


_STAGE_SIGNS = {
    _Stage.PARSING: compile_lazily(
        r"Registered adapter|[Pp]artial pars|^(?:Compilation|Parsing) Error|All checks passed"
    ),
    _Stage.CONNECTING: compile_lazily(r"Found \d+ (?:model|seed|snapshot|test|source|macro)"),
    _Stage.RUNNING: compile_lazily(r"\b1 of \d+ START "),
}


class _Node(NamedTuple):
    """A model, test, seed, snapshot or source. Its schema is left out, because that can change."""

    verb: str
    name: str


class _Section(NamedTuple):
    """The lines from one mark to the next."""

    position: int
    node: _Node | None
    is_error_message: bool


@dataclass
class _Command:
    """What the log says of one command."""

    run: LoggedRun
    verb: str = ""
    has_version: bool = False
    selects_all: bool = False
    has_skipped_nothing: bool = False
    was_aborted: bool = False
    target: str = ""
    stage: _Stage = _Stage.LOADING
    parsed_files: int = 0
    is_docs_server: bool = False
    passed: dict[_Node, bool] = field(default_factory=dict)
    open_failures: set[_Node] = field(default_factory=set)
    sections: list[_Section] = field(default_factory=list)

    @property
    def ran_whole_project(self) -> bool:
        """Whether it ran every node of its kind, so that a node that it lacks has been removed."""
        if self.parsed_files and self.run.ending == "succeeded":
            return self.parsed_files == sum(node.verb != "seed" for node in self.passed)
        return bool(self.passed) and self.selects_all and self.has_skipped_nothing

    def read(self, mark: Mark) -> None:
        """Learn what one of the command's lines says."""
        text = mark.text
        self.run.started = self.run.started or find_log_time(text)
        self._read_arguments(text)
        self._read_node(text, mark.position)
        stages = [stage for stage, sign in _STAGE_SIGNS.items() if sign.search(text)]
        self.stage = max([self.stage, *stages])
        self.parsed_files += bool(_PARSED_FILE.search(text))
        self.was_aborted |= _ABORTED in text
        self.has_version |= bool(_VERSION.search(text))
        self.has_skipped_nothing |= "Done. PASS=" in text and " SKIP=0" in text
        self.run.builds_nothing |= _NOTHING_TO_DO in text or self.verb in _IDLE_VERBS
        if _FAILED.search(text):
            self.run.ending = "failed"
        elif _SUCCEEDED.search(text):
            self.run.ending = "succeeded"

    def _read_node(self, text: str, position: int) -> None:
        result = _RESULT.search(text) or _FUSION_RESULT.search(text)
        if result:
            node = _parse_node(result)
            self.passed[node] = result["status"] in _GOOD_STATUSES
            self.stage = _Stage.RUNNING
            self.sections.append(_Section(position, node, is_error_message=False))
            return
        heading = _ERROR_HEADING.search(text)
        if heading:
            self.sections.append(_Section(position, _parse_node(heading), is_error_message=True))
        elif _FAILED.search(text):
            self.sections.append(_Section(position, None, is_error_message=False))

    def _read_arguments(self, text: str) -> None:
        self.is_docs_server |= "docs serve" in text
        command_line = _COMMAND_LINE.search(text)
        if command_line:
            words = command_line["line"].split()
            verbs = (word for word in words if word in (*_BUILDING_VERBS, *_IDLE_VERBS))
            self.verb = next(verbs, "")
            # When a Python program calls dbt, this is that program's command line.
            self.selects_all = bool(self.verb) and not _SELECTION.search(command_line["line"])
            target = _TARGET.search(command_line["line"])
            self.target = target["name"] if target else ""
        elif _PARSED_ARGUMENTS.search(text):
            self.selects_all = not _PARSED_SELECTION.search(text)
        verb = _VERB.search(text)
        if verb:
            self.verb = verb["verb"]


@dataclass
class _LaterWork:
    """What the commands after some point in the log have done."""

    nodes: set[_Node] = field(default_factory=set)
    built_verbs: set[str] = field(default_factory=set)
    """The commands that got as far as running nodes."""
    complete_verbs: set[str] = field(default_factory=set)
    """The commands that ran every node in the project. A node that they lack has been removed."""
    ended_verbs: set[str] = field(default_factory=set)
    stages: dict[str, _Stage] = field(default_factory=dict)
    """The furthest stage that was reached on each target."""

    def add(self, command: _Command) -> None:
        """Count the command's work."""
        verbs = {command.verb}
        if command.verb == "build":
            verbs |= {"run", "test", "seed", "snapshot"}
        if command.passed:
            self.nodes.update(command.passed)
            self.built_verbs |= verbs | {node.verb for node in command.passed}
        if command.ran_whole_project:
            self.complete_verbs |= verbs
        if command.passed or command.run.ending == "succeeded":
            furthest = self.stages.get(command.target, _Stage.LOADING)
            self.stages[command.target] = max(furthest, command.stage)
        is_empty_build = command.verb in _BUILDING_VERBS and command.run.builds_nothing
        if command.run.ending and not is_empty_build:
            self.ended_verbs.add(command.verb)

    def has_replaced(self, node: _Node) -> bool:
        """Return whether the node has a newer result, or is gone."""
        return node in self.nodes or node.verb in self.complete_verbs

    def has_got_past(self, command: _Command) -> bool:
        """Return whether a later command passed the stage at which this one was aborted."""
        if not command.was_aborted or command.verb in _SELF_CONTAINED_VERBS:
            return False
        furthest = self.stages.get(command.target, _Stage.LOADING)
        if command.verb not in _IDLE_VERBS and furthest < _Stage.RUNNING:
            # Nothing has been built since, so an older success must not pass for health.
            return False
        return furthest > command.stage

    def has_repeated(self, verb: str) -> bool:
        """Return whether a command that failed outside any node has been tried again."""
        if verb in self.built_verbs or (verb and verb in self.ended_verbs):
            return True
        if verb in ("build", "retry"):
            return "run" in self.built_verbs
        return verb in ("", *_IDLE_VERBS) and bool(self.built_verbs)


class DbtSplitter(Splitter):
    """Starts a run at each command."""

    mark_pattern = (
        rf"={{10}} .* \| [0-9a-f-]{{36}} =|{_VERSION.pattern}|running dbt with arguments"
        rf"|{_NOTHING_TO_DO}|{_PARSED_FILE.pattern}|{_ERROR_HEADING.pattern}"
        rf"|(?m:{'|'.join(sign.pattern for sign in _STAGE_SIGNS.values())})"
        rf"|\d of \d+ (?:OK|PASS|WARN|ERROR|FAIL|PARTIAL)|{_FAILED.pattern}|{_SUCCEEDED.pattern}"
        r"|(?:Succeeded|Passed|Warned|Failed)\S{0,5} \S{0,8}\["
    )

    def read_marks(self, marks: Iterable[Mark]) -> None:
        """Find the commands, and leave as current only those with the latest word on some work."""
        commands: list[_Command] = []
        for mark in marks:
            heading = _HEADING.search(mark.raw)
            named = heading or _JSON_ID.search(mark.raw)
            invocation_id = named["id"] if named else None
            if not commands or _starts_command(mark, invocation_id, commands[-1]):
                started = find_log_time(heading["time"]) if heading else None
                run = LoggedRun(mark.position, parent_run=invocation_id, started=started)
                commands.append(_Command(run))
            commands[-1].read(mark)
        later = _LaterWork()
        for command in reversed(commands):
            _describe(command, later)
            later.add(command)
        for command in commands:
            self.add_run(command.run)
            self._leave_out_fixed_errors(command)
        if self.runs and all(run.is_superseded for run in self.runs):
            self.runs[-1].is_superseded = False

    def _leave_out_fixed_errors(self, command: _Command) -> None:
        """If only some of the command's failures are open, keep only the lines about those."""
        failed = {node for node, has_passed in command.passed.items() if not has_passed}
        fixed = failed - command.open_failures
        if not fixed or not command.open_failures:
            return
        unlisted = LoggedRun(command.run.position)
        # An adapter's debug lines name no node. They can go if dbt repeats each open error, and
        # its last copy is the one that no other thread interrupts.
        messages = {part.node: part for part in command.sections if part.is_error_message}
        has_all_messages = command.open_failures <= messages.keys()
        if has_all_messages:
            self.switch_to(unlisted, command.run.position + 1)
        for section in command.sections:
            self.switch_to(unlisted if section.node in fixed else command.run, section.position)
            if has_all_messages and section.node and section != messages.get(section.node):
                self.switch_to(unlisted, section.position + 1)


def create_dbt_splitter(head: str) -> Splitter | None:
    """Return a splitter if a file's first lines are from `dbt.log`, as text or as JSON."""
    is_json = head.lstrip().startswith("{") and _JSON_ID.search(head)
    if is_json or any(sign.search(head) for sign in (_HEADING, _FILE_LOG_PREFIX, _FUSION_BANNER)):
        return DbtSplitter()
    return None


def _starts_command(mark: Mark, invocation_id: str | None, current: _Command) -> bool:
    if invocation_id:
        return invocation_id != current.run.parent_run
    # dbt wrote no headings before 1.0.
    return current.has_version and bool(_VERSION.search(mark.raw))


def _parse_node(result: re.Match[str]) -> _Node:
    verbs = (verb for word, verb in _VERBS_BY_WORD.items() if word in result["kind"])
    verb = next(verbs, "test")
    if verb == "source":
        return _Node(verb, result["name"])
    return _Node(verb, result["name"].rpartition(".")[2])


def _describe(command: _Command, later: _LaterWork) -> None:
    """Fill in the run's job and nodes, and whether it is superseded."""
    run = command.run
    failed = [node for node, has_passed in command.passed.items() if not has_passed]
    still_failed = [node for node in failed if not later.has_replaced(node)]
    command.open_failures = set(still_failed)
    run.nodes = tuple(dict.fromkeys(node.name for node in [*still_failed, *command.passed]))
    is_about_one_node = still_failed or len(run.nodes) == 1
    run.job = slugify(run.nodes[0] if is_about_one_node else f"dbt {command.verb}")
    if failed:
        run.ending = "failed"
        run.is_superseded = not still_failed
    else:
        run.is_superseded = _is_superseded(command, later)


def _is_superseded(command: _Command, later: _LaterWork) -> bool:
    """Return whether a command in which no node failed has nothing more to tell."""
    run = command.run
    # The server of the documentation ends only when it is interrupted.
    if command.is_docs_server:
        return True
    if run.ending == "failed":
        return later.has_repeated(command.verb) or later.has_got_past(command)
    if run.builds_nothing:
        return True
    if run.ending == "succeeded" and command.passed:
        return all(later.has_replaced(node) for node in command.passed)
    return bool(later.built_verbs)
