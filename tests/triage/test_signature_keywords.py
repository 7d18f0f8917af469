"""The keyword index never rules out a pattern that matches."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from copilot.triage.signatures.keywords import list_keywords
from copilot.triage.signatures.matching import (
    InvalidPatternError,
    OutcomeMarker,
    SignatureSet,
    compile_pattern,
    load_built_in_signatures,
)

ATOMS = ["a", "b", "ab", "B a", "2", "é", ".", r"\.", r"\|", r"\(", r"\x61", r"\x{62}", r"\141"]
ATOMS += [r"\pL", r"\p{Latin}", r"\b", r"\Qa|(\E", "[ab]", "[]|(]", "[^)]", "[[:alpha:]|]", "{b}"]
QUANTIFIERS = ["", "", "", "?", "*", "+", "*?", "{2}", "{0,2}", "{1,}"]
OPENINGS = ["(", "(?:", "(?-i:", "(?s)("]


def join_into_groups(patterns):
    sequences = st.lists(patterns, min_size=1, max_size=3).map("".join)
    alternatives = st.lists(sequences, min_size=1, max_size=3).map("|".join)
    parts = st.tuples(
        st.sampled_from(OPENINGS), alternatives, st.just(")"), st.sampled_from(QUANTIFIERS)
    )
    return parts.map("".join) | sequences | alternatives


atoms = st.tuples(st.sampled_from(ATOMS), st.sampled_from(QUANTIFIERS)).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.recursive(atoms, join_into_groups, max_leaves=6),
    st.lists(st.text("aabbAB 2é.|({}", max_size=8), min_size=15, max_size=15),
)
def test_a_rule_applies_to_just_the_lines_that_its_pattern_matches(pattern, lines):
    try:
        compiled = compile_pattern(pattern)
    except InvalidPatternError:
        assume(False)
    signatures = SignatureSet([OutcomeMarker("failed", pattern, example="")])
    for line in lines:
        assert any(signatures.find_matches(line)) == bool(compiled.search(line)), line


@pytest.mark.parametrize(
    ("pattern", "keywords"),
    [
        (r"disk \d+ is full|no space", [" is full", "no space"]),
        (r"(?:quota|rate limit)s? hit", ["quota", "rate limit"]),
        (r"(?:definitely )?colou?r", ["colo"]),
        (r"(?P<column>\w+)", [""]),
    ],
)
def test_the_keywords_are_the_longest_text_that_each_alternative_needs(pattern, keywords):
    assert list_keywords(pattern) == keywords


def test_every_built_in_pattern_compiles():
    for rule in load_built_in_signatures():
        assert compile_pattern(rule.pattern).pattern == rule.pattern
