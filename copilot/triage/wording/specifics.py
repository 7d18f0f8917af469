"""Finds the things that an error says are at fault, and puts their names into sentences."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

from copilot.triage.signatures.matching import PLACEHOLDER, compile_pattern
from copilot.triage.wording.permissions import choose_roles, find_permissions
from tools.causes import Cause
from tools.names import list_in_words

_MAX_NAME_CHARS = 120
_MAX_NAMED_PERMISSIONS = 3
# For example "[ on {table}]". It is left out if a name in it was not found.
_OPTIONAL_PART = re.compile(r"\[([^\[\]]*\{\w+\}[^\[\]]*)\]")
_AROUND_NAME = " \\'\"`,;:"


@dataclass(frozen=True, kw_only=True)
class Variant:
    """What to say about one form of an error."""

    causes: Sequence[Cause]
    when: str | None = None
    """A pattern that the error must match."""
    summary: str | None = None
    """What went wrong. Without it, the summary has the error's own words."""
    advice: str | None = None
    """What to change. Without it, the signature's own wording is used."""
    example: str
    """An error for which this must be the chosen variant."""
    names: Sequence[str]
    """What the summary or the advice must say for the example."""


@dataclass(frozen=True)
class Specifics:
    """The names in one error. Each is looked for only when a sentence needs it."""

    text: str
    known: Mapping[str, str | None]
    """The names that the signature itself captured. They win over those found in the text."""
    account: str | None = None
    """The account that the run used, for an error that does not name it."""

    def find(self, field: str) -> str | None:
        """Return the name for a placeholder, or None if the error does not give it."""
        name = self.known.get(field) or self._search(field)
        if not name:
            return None
        name = " ".join(name.split()).strip(_AROUND_NAME).rstrip(".")
        # Spark quotes each part of a name, as in `mart`.`orders`.
        name = name.replace("`.`", ".")
        return name if len(name) <= _MAX_NAME_CHARS else f"{name[:_MAX_NAME_CHARS]}…"

    def fill(self, template: str) -> str | None:
        """Return the template with its names put in, or None if a required name is not known."""
        required = _OPTIONAL_PART.sub(self._choose_optional_part, template)
        if not self._knows_all_in(required):
            return None
        # One pass, so that braces in a name are never read as a placeholder.
        return PLACEHOLDER.sub(lambda match: self.find(match[1]) or "", required)

    def _choose_optional_part(self, part: re.Match[str]) -> str:
        return part[1] if self._knows_all_in(part[1]) else ""

    def _knows_all_in(self, template: str) -> bool:
        return all(map(self.find, PLACEHOLDER.findall(template)))

    def _search(self, field: str) -> str | None:
        if field == "account":
            return self.find("principal") or self.account or "the job's account"
        if field == "permission":
            return list_in_words(self._permissions, _MAX_NAMED_PERMISSIONS)
        if field == "all_permissions":
            return list_in_words(self._permissions, len(self._permissions))
        if field == "role":
            roles = choose_roles(self._permissions)
            return list_in_words(roles, len(roles))
        for pattern in load_name_patterns().get(field, ()):
            match = compile_pattern(pattern).search(self.text)
            if match:
                return str(match[1])
        return None

    @cached_property
    def _permissions(self) -> list[str]:
        return find_permissions(self.text)


def choose_variant(cause: Cause, specifics: Specifics) -> Variant | None:
    """Return the first variant of the cause that fits the error, and whose names are all known."""
    for variant in load_variants():
        if cause not in variant.causes:
            continue
        if variant.when and not compile_pattern(variant.when).search(specifics.text):
            continue
        if specifics.fill(f"{variant.summary or ''} {variant.advice or ''}") is not None:
            return variant
    return None


@cache
def load_variants() -> list[Variant]:
    """Return the variants, in the order in which they are tried."""
    return [Variant(**fields) for fields in _read_toml("variants.toml")["variant"]]


@cache
def load_name_patterns() -> dict[str, list[str]]:
    """Return the patterns that find each kind of name, in the order in which they are tried."""
    return _read_toml("names.toml")


def _read_toml(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text("utf-8"))
