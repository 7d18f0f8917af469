"""Loading GEMINI.md, and writing a rule into it."""

import time

import pytest

from copilot.domain.errors import UsageError
from copilot.knowledge.notes import load_notes
from copilot.knowledge.rules import parse_rules, save_rule
from tests.support.fakes.gemini import Say


@pytest.fixture
def write(isolated):
    """Return a function that writes files in the home folder, and returns a git checkout."""

    def run(files):
        (isolated / "project" / ".git").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (isolated / name).parent.mkdir(parents=True, exist_ok=True)
            (isolated / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return isolated / "project"

    return run


def test_home_comes_first_and_then_the_project_from_its_root_down(write):
    names = [
        ".gemini/GEMINI.md",
        "project/GEMINI.md",
        "project/AGENTS.md",
        "project/a/GEMINI.md",
        "project/a/b/AGENTS.md",
    ]
    project = write({name: name for name in [*names, "GEMINI.md", "project/other/GEMINI.md"]})
    assert load_notes(project / "a", project / "a" / "b").text.split() == names


def test_comments_that_are_never_closed_do_not_make_rules_slow_to_read(write):
    project = write({"project/GEMINI.md": "<!--\n" * 20_000 + "## Learned rules\n- Wait for it."})
    notes = load_notes(project)
    started = time.process_time()
    assert [rule.text for rule in parse_rules(notes)] == ["Wait for it."]
    assert time.process_time() - started < 1


def test_without_git_the_environment_s_folder_is_the_root(write, isolated):
    write(
        {
            "e/GEMINI.md": "one",
            "e/x.md": "three",
            "e/a/GEMINI.md": "two",
            "e/a/b/GEMINI.md": "@../../x.md",
        }
    )
    assert load_notes(isolated / "e", isolated / "e/a/b").text.split() == ["one", "two", "three"]


def test_imports_nest_are_read_once_and_go_five_deep(write):
    chain = {f"project/docs/{n}.md": f"{n} @../GEMINI.md @{n + 1}.md" for n in range(1, 8)}
    notes = load_notes(write({"project/GEMINI.md": "top @docs/1.md, @./docs/1.md end", **chain}))
    assert notes.text.split() == ["top", "1", "2", "3", "4", "5", ",", "end"]
    assert ["5 deep" in gap.text for gap in notes.gaps] == [True]


@pytest.mark.parametrize(
    ("written", "why"),
    [
        ("@../outside.md", "outside the project"),
        ("@{home}/outside.md", "outside the project"),
        ("@link.md", "outside the project"),
        ("@./prod.env", "only Markdown"),
        ("@loop.md", "not there"),
        ("@gone.md", "not there"),
        ("@" + "n" * 300 + ".md", "too long"),
    ],
)
def test_an_import_that_may_not_or_cannot_be_read_is_a_gap(write, isolated, written, why):
    project = write(
        {
            "project/GEMINI.md": written.format(home=isolated),
            "outside.md": "hid",
            "project/prod.env": "hid",
        }
    )
    (project / "link.md").symlink_to(isolated / "outside.md")
    (project / "loop.md").symlink_to("loop.md")
    notes = load_notes(project)
    assert notes.text == ""
    assert [why in gap.text for gap in notes.gaps] == [True]


@pytest.mark.parametrize(
    "text",
    [
        *(
            "```\n@x.md\n```",
            "~~~md\n@x.md\n~~~",
            "````\n```\n@x.md\n```\n````",
            "```\n@x.md",
            "`see @x.md`",
        ),
        *("``a ` @x.md``", "Ask @data.team about @acme/etl.js", "@a\0.md"),
    ],
)
def test_code_and_handles_are_not_imports(write, text):
    notes = load_notes(write({"project/GEMINI.md": text, "project/x.md": "imported"}))
    assert notes.text == text
    assert notes.gaps == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_rules_are_read_in_any_encoding_wrapped_or_not_but_not_from_examples(write, encoding):
    text = "# Learned rules\n- For job `a`: never\n  propose `x`, olé\n"
    text += "```\n# a\n- b\n```\n<!--\n- c\n-->\n* d\n# Other\n- e\n"
    rules = parse_rules(
        load_notes(write({"project/GEMINI.md": text.replace("\n", "\r\n").encode(encoding)}))
    )
    assert [(rule.where, rule.job, rule.forbidden_action) for rule in rules] == [
        ("GEMINI.md:2", "a", "x"),
        ("GEMINI.md:11", None, None),
    ]


def test_the_user_s_own_file_may_be_a_link(write, isolated):
    project = write({"dotfiles/ai.md": "mine @more.md", ".gemini/more.md": "too"})
    (isolated / ".gemini" / "GEMINI.md").symlink_to(isolated / "dotfiles" / "ai.md")
    assert load_notes(project).text == "mine too"


def test_what_was_loaded_is_shown_and_a_model_gets_only_so_much(here, cli, scripted):
    notes = here() / "AGENTS.md"
    notes.write_text("First. " + "Words. " * 3000 + "Last.")
    report, [request, *_] = scripted([Say("no")], "diagnose")
    assert "First." not in request.instruction
    assert "Last." in request.instruction
    assert report["knowledge"] == [str(notes)]
    assert any("last 16,000" in gap for gap in report["gaps"])
    assert "AGENTS.md" in "".join(cli("show", report["incident"]).out.split())


@pytest.mark.parametrize(
    ("was", "now"),
    [
        (b"", b"## Learned rules\n\n- new\n"),
        (b"caf\xe9", b"caf\xe9\n\n## Learned rules\n\n- new\n"),
        (
            b"## Learned rules\r\n- old\r\n\r\n# Z\r\n",
            b"## Learned rules\r\n- old\r\n- new\r\n\r\n# Z\r\n",
        ),
        (b"## Learned rules\n- new\n", b"## Learned rules\n- new\n"),
    ],
)
def test_keeping_a_rule_changes_nothing_else(tmp_path, was, now):
    path = tmp_path / "GEMINI.md"
    path.write_bytes(was)
    path.chmod(0o640)
    save_rule("new", path)
    assert path.read_bytes() == now
    assert path.stat().st_mode & 0o777 == 0o640
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("target", ["../outside.md", "run.sh", "wide.md"])
def test_a_rule_is_not_written_where_it_would_do_harm(write, target):
    was = "kept".encode("utf-16" if target == "wide.md" else "utf-8")
    project = write({f"project/{target}": was})
    (project / "GEMINI.md").symlink_to(target)
    with pytest.raises(UsageError):
        save_rule("new", project / "GEMINI.md")
    assert (project / target).read_bytes() == was
