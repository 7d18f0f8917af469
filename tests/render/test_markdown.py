"""A model's Markdown on a terminal."""

import io
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from copilot.domain.report import Answer
from copilot.render.conversation import render_answer
from copilot.render.markdown import render_markdown

COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
PIECES = ["\n", "> ", "- ", "1. ", "```", "`", "**", "|a|b|\n|-|-|\n", "&#27;", "\x1b", "\u202e"]
PIECES += ["[a](http://b)", "<http://b>", "[link=http://b]", "\r", "\x9b", "# ", "    ", "c"]


def printed(content, width=60):
    console = Console(file=io.StringIO(), width=width, force_terminal=True)
    console.print(content)
    text = COLOUR_CODE.sub("", console.file.getvalue())
    return [line.rstrip() for line in text.split("\n")]


def test_lines_lists_code_and_tables_keep_their_shape():
    text = "**Two** stores\nrepeat.\n\n3. a\n   - b\n\n```sql\nSELECT 1\n  FROM t\n```\n"
    lines = printed(render_markdown(text + "| store | n |\n|---|--:|\n| derby | 1150 |"))
    assert [line for line in lines if line.strip(" ─")] == [
        *("Two stores", "repeat.", "3. a", "   • b", "  SELECT 1", "    FROM t"),
        *("store      n", "derby   1150"),
    ]


def test_names_links_and_tags_are_shown_as_written():
    text = "count(*) or sum(*) in __init__.py, ARRAY<STRING>, [docs](https://example.com/a)"
    assert printed(render_markdown(text), width=100)[0] == text


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join))
def test_no_text_sends_the_terminal_anything_but_colours(text):
    assert "".join(printed(render_markdown(text))).isprintable()


def test_an_answer_stored_with_only_its_query_s_text_is_shown():
    answer = Answer(question="how many?", text="Fifty.", queries=["[query:1] unit=[a] b, n=50"])
    assert "[query:1] unit=[a] b, n=50" in "".join(printed(render_answer(answer)))


def test_emphasis_that_is_nested_too_deeply_is_shown_as_written():
    text = "*" * 900 + "fifty" + "*" * 900
    assert "".join(printed(render_markdown(text))) == text
