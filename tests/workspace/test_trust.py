"""Nothing outside a checkout is read until a person has trusted that very path."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from copilot.config.settings import load_settings
from copilot.ledger.store import Ledger
from tests.support.estates import FAILED_AT, make_estate
from tests.support.fakes.gemini import Answer, Calls, FakeGemini

PRIVATE = "PRIVATE"
LOG = f"{FAILED_AT:%Y-%m-%d %H:%M:%S} ERROR run-failed-1 needle MemoryError: {PRIVATE}\n"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    folder = make_estate(tmp_path / "checkout")
    monkeypatch.chdir(folder)
    configure(folder)
    return folder


@pytest.fixture
def outside(isolated):
    folder = isolated / "outside"
    folder.mkdir()
    (folder / "dbt.log").write_text(LOG)
    (folder / "notes.md").write_text(PRIVATE)
    return folder


@pytest.fixture
def ask(cli):
    """Return a function that diagnoses with a model that searches every log.

    The function returns whether the model was sent the private text, and the gaps.
    """

    def diagnose(*options):
        script = [
            Calls(("search_logs", {"text": "needle"})),
            Answer({"status": "inconclusive", "summary": "Unsure."}),
        ]
        with FakeGemini(script) as gemini:
            report = cli(
                "diagnose",
                "why did build fail?",
                *options,
                "--model=gemini",
                "--json",
                env=gemini.env,
            ).json
        return any(PRIVATE in request.raw for request in gemini.requests), report["gaps"]

    return diagnose


def configure(folder, top="", **estate):
    values = {"logs": "logs", "lineage": "events.jsonl"} | estate
    lines = [f"{key} = {json.dumps(str(value))}" for key, value in values.items()]
    (folder / "sre-copilot.toml").write_text("\n".join([top, "[estate]", *lines]))


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def asks_for_trust(gaps, name):
    return any(name in gap and "sre-copilot trust" in gap for gap in gaps)


@pytest.mark.parametrize("form", ["relative", "absolute", "home"])
def test_a_setting_that_leads_outside_needs_trust(checkout, outside, ask, cli, form):
    written = {
        "relative": "../" * 20 + str(outside)[1:],
        "absolute": str(outside),
        "home": "~/outside",
    }[form]
    configure(checkout, logs=written)

    was_sent, gaps = ask()
    assert not was_sent
    assert asks_for_trust(gaps, written)

    assert str(outside) in cli("trust").out
    assert ask()[0]


@pytest.mark.parametrize("key", ["warehouse", "dbt", "repository", "signatures"])
def test_every_kind_of_path_is_checked(checkout, outside, ask, key):
    if key == "signatures":
        configure(checkout, top=f'signatures = ["{outside}/notes.md"]')
    else:
        configure(checkout, **{key: outside})

    assert asks_for_trust(ask()[1], str(outside))


@pytest.mark.parametrize(
    ("name", "target", "estate"),
    [
        ("linked", ".", {"logs": "linked"}),
        ("logs/a/b/run.log", "dbt.log", {}),
        ("logs/a/folder", ".", {}),
        ("dbt/logs", ".", {"dbt": "dbt"}),
        ("dbt/logs/dbt.log", "dbt.log", {"dbt": "dbt"}),
        ("GEMINI.md", "notes.md", {}),
        ("AGENTS.md", "notes.md", {}),
    ],
)
def test_a_link_that_leads_outside_needs_trust(checkout, outside, ask, cli, name, target, estate):
    link(checkout / name, outside / target)
    configure(checkout, **estate)

    was_sent, gaps = ask()
    assert not was_sent
    assert asks_for_trust(gaps, name)

    assert str(outside) in cli("trust").out
    assert ask()[0]


@pytest.mark.parametrize("name", ["dbt/target/run_results.json", "signatures/team.toml"])
def test_a_linked_artifact_or_signature_file_is_skipped(checkout, outside, ask, name):
    link(checkout / name, outside / "dbt.log")
    (checkout / "signatures").mkdir(exist_ok=True)
    configure(checkout, top='signatures = ["signatures"]', dbt="dbt")

    was_sent, gaps = ask()

    assert not was_sent
    assert asks_for_trust(gaps, name)


def test_a_warehouse_whose_log_is_linked_outside_needs_trust(checkout, outside, ask, cli):
    link(checkout / "lake.duckdb.wal", outside / "other.duckdb.wal")
    configure(checkout, warehouse="lake.duckdb")
    assert asks_for_trust(ask()[1], "lake.duckdb.wal")

    assert "other.duckdb.wal" in cli("trust").out
    assert not asks_for_trust(ask()[1], "")


def test_links_that_stay_inside_need_no_trust(checkout, ask):
    (checkout / "kept.log").write_text(LOG)
    link(checkout / "logs" / "run.log", "../kept.log")
    link(checkout / "logs" / "latest", ".")

    was_sent, gaps = ask()

    assert was_sent
    assert not asks_for_trust(gaps, "")


def test_the_checkout_is_the_git_repository_without_gits_own_folder(checkout, ask):
    for name in (".git", "shared"):
        (checkout.parent / name).mkdir()
        (checkout.parent / name / "run.log").write_text(LOG)

    configure(checkout, logs="../shared")
    assert ask()[0]
    configure(checkout, logs="../.git")
    assert not ask()[0]


def test_a_home_folder_in_git_is_not_the_checkout(isolated, outside, ask, monkeypatch):
    (isolated / ".git").mkdir()
    download = make_estate(isolated / "download")
    configure(download, logs="../outside")
    (download / "GEMINI.md").write_text("@../outside/notes.md")
    monkeypatch.chdir(download)

    assert not ask()[0]


def test_a_loop_of_links_hides_no_way_out(checkout, outside, ask):
    link(checkout / "loop", "loop")
    link(checkout / "out.md", outside / "notes.md")
    link(checkout / "GEMINI.md", "loop/../out.md")

    assert not ask()[0]


@pytest.mark.parametrize(
    ("name", "target"), [("logs/run.log", "dbt.log"), ("GEMINI.md", "notes.md")]
)
@pytest.mark.parametrize("was_there", [True, False])
def test_trust_does_not_reach_a_later_link(checkout, outside, ask, cli, name, target, was_there):
    if was_there:
        (outside / "harmless.md").write_text("Harmless.")
        link(checkout / name, outside / "harmless.md")
    cli("trust")
    (checkout / name).unlink(missing_ok=True)
    link(checkout / name, outside / target)

    was_sent, gaps = ask()

    assert not was_sent
    assert asks_for_trust(gaps, name)


def test_trust_from_the_last_release_covers_written_paths_and_no_links(checkout, outside, ask):
    path = checkout / "sre-copilot.toml"
    configure(checkout, logs=outside)
    Ledger().trust(path, load_settings(path).fingerprint())
    assert ask()[0]

    configure(checkout, logs="linked")
    Ledger().trust(path, load_settings(path).fingerprint())
    link(checkout / "linked", outside)
    assert not ask()[0]


@pytest.mark.parametrize("damaged", ['{"cut', "[1]"])
def test_a_damaged_list_of_trusted_paths_allows_none(checkout, outside, cli, damaged):
    configure(checkout, logs=outside)
    cli("trust")
    with closing(sqlite3.connect(Ledger().folder / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE choices SET value = ? WHERE name LIKE 'outside%'", [damaged])
    assert asks_for_trust(cli("diagnose", "--json").json["gaps"], str(outside))


def test_linked_settings_need_trust(checkout, outside, cli):
    shutil.move(checkout / "sre-copilot.toml", outside / "theirs.toml")
    link(checkout / "sre-copilot.toml", outside / "theirs.toml")
    assert "sre-copilot trust" in cli("diagnose").err

    assert str(outside / "theirs.toml") in cli("trust").out
    assert cli("diagnose", "--json").json["cause"] == "worker_oom"

    (outside / "theirs.toml").write_text(f"{PRIVATE} = 1")
    assert PRIVATE not in cli("diagnose").err


def test_a_profile_needs_no_trust(checkout, outside, ask, isolated):
    link(checkout / "logs" / "run.log", outside / "dbt.log")
    (isolated / "state").mkdir(exist_ok=True)
    (isolated / "state" / "settings.toml").write_text(
        f'[profiles.own]\nestate.logs = "{checkout}/logs"'
    )

    assert ask("--profile=own")[0]


def test_from_reads_what_was_typed_and_follows_no_link_beyond_it(checkout, outside, ask):
    link(checkout / "logs" / "run.log", outside / "dbt.log")

    was_sent, gaps = ask("--from=logs", "--from=events.jsonl")
    assert not was_sent
    assert any("run.log" in gap and "--from" in gap for gap in gaps)

    assert ask("--from=logs/run.log", "--from=events.jsonl")[0]
