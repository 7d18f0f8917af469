"""Loads failure signatures and outcome markers, and matches them against log lines.

The built-in rules are in the TOML files beside this module, with one file for each engine.
Patterns use RE2 syntax and ignore case. RE2's run time is proportional to the length of the
line, so a badly written pattern cannot make a diagnosis hang.
"""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple

import re2

from copilot.config.settings import SettingsSection, load_toml
from copilot.domain.errors import UsageError
from copilot.triage.signatures.keywords import KeywordIndex
from tools.actions.plan import Remedy
from tools.causes import Cause

_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.case_sensitive = False
_RE2_OPTIONS.log_errors = False

# These files hold messages that many engines share. They are loaded after the others, so that
# an engine's own signature wins a tie.
_SHARED_FILE_ORDER = {"google.toml": 1, "python.toml": 2, "general.toml": 3}

PLACEHOLDER = re.compile(r"\{(\w+)\}")
"""Where a captured name goes in a summary or in advice."""

MarkerMeaning = Literal[
    "failed",
    "succeeded",
    "closing",
    "progress",
    "stopped",
    "wrapper",
    "aftermath",
    "noise",
    "aside",
]


class InvalidPatternError(ValueError):
    """A pattern does not compile, or does not match what it should."""


@cache
def compile_pattern(pattern: str) -> Any:
    """Return the compiled RE2 pattern. Raise InvalidPatternError if its syntax is wrong."""
    try:
        return re2.compile(pattern, _RE2_OPTIONS)
    except re2.error as error:
        raise InvalidPatternError(
            f"{pattern!r} is not an RE2 pattern (RE2 has no lookaround or backreferences)"
        ) from error


@dataclass(frozen=True)
class Signature:
    """A pattern for a log line that shows a known cause of failure."""

    cause: Cause
    pattern: str
    example: str
    """A line for which this must be the best signature. Put the line for `after` above it."""
    rank: Literal["specific", "general", "symptom"] = "specific"
    """How strong a match is. A symptom can have many causes, so it is the weakest."""
    after: str | None = None
    """A pattern that the line's context must match.

    The context is the innermost file of the traceback that the line ends, the lines that it is
    indented under, the line above, and then `\\n` and the name of the component that wrote it.
    """
    given: str | None = None
    """A pattern that some earlier line of the log must match."""
    unless: str | None = None
    """A pattern that the line must not match."""
    explains: Sequence[Cause] = ()
    """Causes that can result from this one. This one wins over them, wherever it is in the log."""
    summary: str | None = None
    """What went wrong. Here and in `advice`, `{name}` is the pattern's group of that name."""
    advice: str | None = None
    remedy: Remedy = "heap"
    is_from_team: bool = False
    """True if the signature comes from a team's own file."""
    is_class_only: bool = False
    """True if it recognises only an exception's class, which the frames must then bear out."""
    is_family: bool = False
    """True if it recognises only the broad kind of a fatal error."""


@dataclass(frozen=True)
class OutcomeMarker:
    """A pattern for a log line that shows how the run is going, but not why."""

    means: MarkerMeaning
    """What a matching line shows.

    - `failed`, `succeeded`: the run ended that way.
    - `closing`: a success, but only at the end of a log that has no failure.
    - `progress`: the run was still working.
    - `stopped`: the engine shut down, which it also does after a failure.
    - `wrapper`: the line only passes on another failure.
    - `aftermath`: one process found that another process was gone.
    - `noise`: the line seems alarming, but never ends a run.
    - `aside`: the line and the traceback below it are noise.
    """
    pattern: str
    example: str
    unless: str | None = None
    """A pattern that the line must not match."""


Rule = Signature | OutcomeMarker


class PatternMatch(NamedTuple):
    """The part of a line that a signature or a marker matched."""

    rule: Rule
    start: int
    end: int
    names: Mapping[str, str | None]
    """What each of the pattern's named groups captured."""

    @property
    def column(self) -> str | None:
        """The table column that the error names, if the pattern has a `column` group."""
        return self.names.get("column")


class SignatureSet:
    """Rules that are matched together. If two signatures fit equally well, the earlier wins."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = list(rules)
        self._index = KeywordIndex([rule.pattern for rule in self.rules], _RE2_OPTIONS)

    def find_matches(
        self, line: str, context: str = "", read_earlier_lines: Callable[[], str] = lambda: ""
    ) -> Iterator[PatternMatch]:
        """Yield a match for each rule that applies to the line, in the order of the rules.

        `context` is the text for a signature's `after` pattern. `read_earlier_lines` returns the
        text for its `given` pattern, and is called only when that is needed.
        """
        for index in self._index.list_candidates(line):
            rule = self.rules[index]
            match = compile_pattern(rule.pattern).search(line)
            if not match:
                continue
            if rule.unless and compile_pattern(rule.unless).search(line):
                continue
            if isinstance(rule, Signature) and not _fits_context(rule, context, read_earlier_lines):
                continue
            yield PatternMatch(
                rule=rule,
                start=match.start(),
                end=match.end(),
                names=match.groupdict(),
            )


def _fits_context(
    signature: Signature, context: str, read_earlier_lines: Callable[[], str]
) -> bool:
    """Return True if the signature's `after` and `given` conditions are met."""
    if signature.after and not compile_pattern(signature.after).search(context):
        return False
    if not signature.given:
        return True
    return bool(compile_pattern(signature.given).search(read_earlier_lines() + context))


@cache
def load_built_in_signatures() -> list[Rule]:
    """Return the signatures and markers that come with the package."""
    package_files = sorted(
        files("copilot.triage.signatures").iterdir(),
        key=lambda file: (_SHARED_FILE_ORDER.get(file.name, 0), file.name),
    )
    rules: list[Rule] = []
    for file in package_files:
        if not file.name.endswith(".toml"):
            continue
        document = tomllib.loads(file.read_text("utf-8"))
        rules.extend(Signature(**fields) for fields in document.get("signature", []))
        rules.extend(OutcomeMarker(**fields) for fields in document.get("marker", []))
    return rules


@cache
def load_families() -> list[Signature]:
    """Return the broad signatures for whole families of errors, in the order to try them."""
    folder = files("copilot.triage.signatures").joinpath("families")
    families: list[Signature] = []
    for file in sorted(folder.iterdir(), key=lambda file: file.name):
        document = tomllib.loads(file.read_text("utf-8"))
        families.extend(Signature(**fields, is_family=True) for fields in document["signature"])
    return families


def find_family(message: str) -> PatternMatch | None:
    """Return the match of the first family that an error belongs to.

    The families are too broad for any line of a log. They are tried only on a fatal error.
    """
    for family in load_families():
        if family.unless and compile_pattern(family.unless).search(message):
            continue
        match = compile_pattern(family.pattern).search(message)
        if match:
            return PatternMatch(rule=family, start=match.start(), end=match.end(), names={})
    return None


@cache
def load_signature_set(team_files: tuple[Path, ...] = ()) -> SignatureSet:
    """Return the team's rules followed by the built-in rules.

    Raise UsageError if a team's file is not valid.
    """
    rules: list[Rule] = []
    for path in team_files:
        rules.extend(_load_team_rules(path))
    rules.extend(load_built_in_signatures())
    return SignatureSet(rules)


class _TeamFile(SettingsSection):
    """The contents of a team's signature file."""

    signature: list[Signature] = []
    marker: list[OutcomeMarker] = []


def _load_team_rules(path: Path) -> list[Rule]:
    team_file = load_toml(_TeamFile, path)
    signatures = [replace(signature, is_from_team=True) for signature in team_file.signature]
    rules: list[Rule] = [*signatures, *team_file.marker]
    for rule in rules:
        try:
            _validate_rule(rule)
        except InvalidPatternError as error:
            raise UsageError(f"{path}: {error}.") from error
    return rules


def _validate_rule(rule: Rule) -> None:
    """Raise InvalidPatternError if the rule matches an empty line, or misses its own example.

    Without this check, a rule with a typing mistake would never match, and nobody would be told.
    """
    if compile_pattern(rule.pattern).search(""):
        raise InvalidPatternError(f"{rule.pattern!r} matches even an empty line")
    line_above, _, line = rule.example.rpartition("\n")
    if not any(SignatureSet([rule]).find_matches(line, f"{line_above}\n")):
        raise InvalidPatternError(f"{rule.pattern!r} does not match its example")
    if isinstance(rule, Signature):
        for name in PLACEHOLDER.findall(rule.summary or ""):
            if name not in compile_pattern(rule.pattern).groupindex:
                raise InvalidPatternError(f"{rule.pattern!r} has no group {name} for its summary")
