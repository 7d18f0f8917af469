"""Secrets in text whose spaces and punctuation a chat, a ticket or an encoder has changed."""

import pytest

from policies.masking.lines import mask_lines
from policies.masking.masker import mask
from tests.policies import test_masking, test_masking_kinds
from tests.support.copied_text import RESPELLINGS, SECRET_RESPELLINGS

SECRET = "Zx9" + "qLmWv42"
FORMS = [*test_masking.FORMS, *test_masking_kinds.COMMANDS, *test_masking_kinds.FORMS]


@pytest.mark.parametrize("respelling", SECRET_RESPELLINGS)
def test_every_form_of_secret_is_masked(respelling):
    texts = [SECRET_RESPELLINGS[respelling](test_masking_kinds.fill(form)) for form in FORMS]
    masked = [mask(text) for text in texts]
    assert [text for text in masked if "Zx9q" in text or "Wv42" in text] == []
    assert [text for text in masked if mask(text) != text] == []


@pytest.mark.parametrize("respelling", RESPELLINGS)
def test_a_secret_below_its_name_is_masked(respelling):
    lines = [RESPELLINGS[respelling](line) for line in ('"db_password": ', f'  "{SECRET}",', "x")]
    masked = mask_lines(lines)
    assert (masked[0], masked[2]) == (lines[0], "x")
    assert SECRET not in masked[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("it\u2019s &lt;down&gt;: token&#61;§ now", "it\u2019s &lt;down&gt;: token&#61;¶ now"),
        ("{\u201ctoken\u201d:\xa0\u201ca §\u201d}", "{\u201ctoken\u201d:\xa0\u201c¶\u201d}"),
        ('token="a\u201d! §" kept', 'token="¶" kept'),
        ('<db token="a&quot;! §"/>', '<db token="¶"/>'),
        ("the \u201ctoken\u201d has expired &amp; &notes;", None),
    ],
)
def test_only_the_secret_changes(text, expected):
    assert mask(text.replace("§", SECRET)) == (expected or text).replace("¶", "[masked:token]")
