"""Logs large enough to be sampled. Their speed is measured in `benchmarks/logs.py`."""

import gzip
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tools.sources.exports import files
from tools.sources.exports.source import ExportsSource
from tools.sources.logs.lines import read_text_lines
from tools.sources.logs.sampling import RawLine, sample_lines

WORDS = [
    "read",
    "wrote",
    "block",
    "shuffle",
    "fetch",
    "stage",
    "index",
    "commit",
    "plan",
    "scan",
    "merge",
    "spill",
]


def build_routine_lines(count, *, varied):
    generator = random.Random(1)
    lines = []
    for number in range(count):
        message = " ".join(generator.choices(WORDS, k=8)) if varied else "read block"
        lines.append(f"2026-01-05 02:00:00 INFO {message} {number}\n")
    return "".join(lines)


@pytest.mark.parametrize("varied", [False, True])
def test_one_error_in_the_middle_is_found_on_its_line(cli, tmp_path, varied):
    half = build_routine_lines(60_000, varied=varied)
    (tmp_path / "job.log").write_text(
        f"{half}ERROR java.io.IOException: No space left on device\n{half}Workflow failed.\n"
    )
    report = cli("diagnose", "--from", tmp_path, "--json").json
    assert (report["cause"], report["evidence"][0]["where"]) == ("disk_full", "job.log:60001")


@pytest.mark.parametrize(
    "fatal",
    [
        "./load.sh: line 4: 911 Segmentation fault (core dumped) ./convert",
        "worker: Out of memory",
        "CRITICAL the licence has run out",
        "panic: assignment to entry in nil map",
    ],
)
def test_a_fatal_line_with_no_word_of_error_is_kept_among_routine_lines(tmp_path, fatal):
    half = build_routine_lines(3000, varied=True).replace("commit", "stage").replace("wrote", "ran")
    path = tmp_path / "job.log"
    path.write_text(f"{half}{fatal}\n{half}")
    lines = ExportsSource([files.ExportFile(path, path.name)]).read_log(path.name)
    assert fatal in [line.line for line in lines]


def test_a_rare_exit_code_is_not_lost_among_common_ones(cli, tmp_path):
    common = "ERROR Bash command failed. The command returned a non-zero exit code 255.\n" * 30_000
    (tmp_path / "job.log").write_text(
        "Task failed with exception\n" + common + common.replace("255", "137", 1) + common
    )
    assert (
        "exit code 137"
        in cli("diagnose", "--from", tmp_path, "--json").json["evidence"][0]["quote"]
    )


def test_a_secret_on_the_line_below_its_name_stays_masked(cli, tmp_path, isolated):
    half = build_routine_lines(60_000, varied=False)
    (tmp_path / "job.log").write_text(f"{half}api_key:\n  OnTheNextLine9\n{half}")
    cli("diagnose", "--from", tmp_path)
    assert b"OnTheNextLine9" not in (isolated / "state" / "ledger.sqlite").read_bytes()


@pytest.mark.parametrize("line_count", [10, 60_000])
def test_the_last_lines_of_a_download_that_is_cut_short_are_read(cli, tmp_path, line_count):
    failure = "ERROR java.io.IOException: No space left on device\nWorkflow failed.\n"
    text = build_routine_lines(line_count, varied=False) + failure
    (tmp_path / "job.log.gz").write_bytes(gzip.compress(text.encode())[:-4])
    report = cli("diagnose", "--from", tmp_path, "--json").json
    assert report["cause"] == "disk_full"
    assert "job.log.gz is cut short." in report["gaps"]


def test_a_rare_cause_is_kept_among_tracebacks_that_all_differ(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK", 1 << 17)
    chance = random.Random(0)
    errors = [f"KeyError: {''.join(chance.choices('ghijklmn', k=12))}" for _ in range(6000)]
    errors[2250] = "OSError: [Errno 28] No space left on device"
    trace = 'Traceback (most recent call last):\n  File "job.py", line 1, in main\n'
    path = tmp_path / "job.log"
    path.write_text("".join(f"{trace}{error}\n" for error in errors))
    lines = ExportsSource([files.ExportFile(path, path.name)]).read_log(path.name)
    assert {errors[0], errors[2250], errors[-1]} <= {line.line for line in lines}


def test_very_long_lines_are_read_a_few_at_a_time():
    raw_lines = (RawLine(number, "x " * 25_000) for number in range(200))
    next(read_text_lines("job.log", raw_lines))
    assert next(raw_lines).number < 100


def test_progress_is_reported(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_MIN_BYTES_FOR_PROGRESS", 1000)
    (tmp_path / "job.log").write_text(build_routine_lines(60_000, varied=False))
    events = map(json.loads, cli("diagnose", "--from", tmp_path, "--events").out.splitlines())
    percentages = [event["percent"] for event in events if event["type"] == "progress"]
    assert len(percentages) > 2
    assert percentages[-1] == 100


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["a 1", "a 2", "ERROR b", "", "  at x(y)", "é"]), min_size=1),
        max_size=8,
    )
)
def test_a_sampled_line_keeps_its_number_and_every_line_is_counted(blocks):
    texts = ["\n".join(block) for block in blocks]
    lines = "\n".join(texts).split("\n")
    sample = list(sample_lines(texts))
    assert all(lines[line.number - 1] == line.text for line in sample)
    assert sum(line.repeats for line in sample) == len(lines)
