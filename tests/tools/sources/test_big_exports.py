"""Exports whose repeats are collapsed. Their speed is measured in `benchmarks/exports.py`."""

import errno
import json
import random

import pytest
from mcp import Client

from tools.analysis.task_tables.linker import TaskLinker
from tools.servers import runs
from tools.sources.base import SourceSet
from tools.sources.exports import entry_store
from tools.sources.exports.files import ExportFile
from tools.sources.exports.source import ExportsSource
from tools.sources.exports.spool import Spool
from tools.sources.logs import repeats

COMMON_MESSAGES = (
    "Finished task {n}.0 in stage 3.0",
    "Added block {n:016x} in memory",
    "WARN Retrying request {n}",
    "ERROR Command failed with exit code 255 after {n} ms",
    "Request {n} returned status 200",
)
RARE_MESSAGES = (
    "ERROR Command failed with exit code 137 after {n} ms",
    "Request {n} returned status 503",
    "ERROR Table sales_a not found",
    "ERROR Table sales_b not found",
    "Wrote sales_a",
    "Wrote sales_b",
    "The lease went to another owner",
    '{{"event": "Task ended", "exit_code": 0}}',
    '{{"event": "Task ended", "exit_code": 9}}',
    'Traceback (most recent call last):\n  File "job.py", line {n}, in main\nKeyError: {n}',
)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(entry_store, "_MAX_HELD_BYTES", 500_000)
    monkeypatch.setattr(entry_store, "_MIN_BATCH_BYTES", 100_000)


def open_export(folder, messages, *, entries_per_second=1, order=1):
    entries = [
        {
            "logName": "job",
            "textPayload": message,
            "timestamp": 1773712800 + number // entries_per_second,
        }
        for number, message in enumerate(messages)
    ]
    path = folder / "logs.json"
    path.write_text(json.dumps(entries[::order], indent=1))
    return ExportsSource([ExportFile(path, path.name)])


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("entries_per_second", [1, 100])
def test_collapsing_repeats_does_not_change_a_digest(
    tmp_path, monkeypatch, order, entries_per_second
):
    chance = random.Random(entries_per_second + order)
    templates = chance.choices(COMMON_MESSAGES, k=3000) + [*RARE_MESSAGES] * 2
    chance.shuffle(templates)
    messages = [template.format(n=chance.getrandbits(60)) for template in templates]
    source = open_export(tmp_path, messages, entries_per_second=entries_per_second, order=order)
    collapsed = source.read_log("job")
    monkeypatch.setattr(repeats, "_MIN_ENTRIES_TO_COLLAPSE", len(messages) + 1)
    assert collapsed == source.read_log("job")
    assert sum("not found" in line.line for line in collapsed) == 2


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("entries_per_second", [1, 100])
def test_a_secret_stays_masked_when_its_name_is_a_repeat(tmp_path, order, entries_per_second):
    messages = []
    for value in ("MadeUpOne9x", "MadeUpTwo8y", "MadeUpSix7z", "MadeUpTen6w"):
        messages += [*["read block 1"] * 710, "api_key:", f"  {value}"]
    source = open_export(tmp_path, messages, entries_per_second=entries_per_second, order=order)
    shown = repr(source.read_log("job"))
    assert "[masked:" in shown
    assert "MadeUp" not in shown


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_rare_entries_are_kept_among_entries_that_all_differ(tmp_path, monkeypatch, order):
    monkeypatch.setattr(entry_store, "_MAX_HELD_BYTES", 10**7)
    chance = random.Random(0)
    names = ["".join(chance.choices("ghijklmn", k=12)) for _ in range(3000)]
    messages = [f"read {name} with 0 failures" for name in names]
    rare = ["Upload failed: the lease went to another owner", "read ValueError with 0 failures"]
    messages[1500:1500] = [*rare, "read x with 0 failures\nretrying"]
    source = open_export(tmp_path, messages, order=order)
    shown = {line.line for line in source.read_log("job")}
    assert {*rare, "retrying", *messages[:50], *messages[-250:]} <= shown


def test_a_search_finds_an_entry_that_a_digest_collapses(tmp_path):
    source = open_export(tmp_path, [f"read block {number}." for number in range(3000)])
    assert [line.line for line in source.search_logs("block 777.", None)] == ["read block 777."]


def test_among_many_task_logs_only_those_that_end_well_are_left_out(cli, tmp_path):
    def list_entries(task, day, last_messages):
        labels = {"workflow": "sales", "task-id": task, "run-id": f"run_{day}"}
        for second, message in enumerate(["Starting attempt 1 of 1", *last_messages]):
            time = 1773712800 + day * 86400 + second
            yield {"logName": "worker", "labels": labels, "textPayload": message, "timestamp": time}

    entries = list(list_entries("export", 0, ["Marking task as SUCCESS.", "MemoryError"]))
    for day in range(210):
        entries += list_entries("load", day, ["Marking task as SUCCESS."])
    path = tmp_path / "logs.json"
    path.write_text(json.dumps(entries[::-1]))
    logs = ExportsSource([ExportFile(path, path.name)]).logs()
    assert {(log.job, log.ending) for log in logs} == {("load", "succeeded"), ("export", None)}
    gaps = cli("diagnose", "--from", path, "--json").json["gaps"]
    assert any(gap.startswith("Only 4 of 211 logs") for gap in gaps)


@pytest.mark.parametrize(
    ("runtime", "expected"),
    [({}, {"arguments": '["--password", "[masked:password]"]'}), ("not an object", {})],
)
async def test_a_batch_gets_its_details_when_it_is_described(tmp_path, runtime, expected):
    batch = {
        "name": "projects/acme/locations/us-central1/batches/orders",
        "state": "FAILED",
        "createTime": "2026-03-17T02:00:00Z",
        "runtimeInfo": runtime,
        "pysparkBatch": {"args": ["--password", "MadeUpOne9x"]},
    }
    path = tmp_path / "batches.json"
    path.write_text(json.dumps(batch))
    sources = SourceSet([ExportsSource([ExportFile(path, path.name)])], is_live=False)
    async with Client(runs.build_server(sources, TaskLinker(sources))) as client:
        reply = await client.call_tool("describe_run", {"run": "orders"})
    (run,) = reply.structured_content["items"]
    assert (run["state"], run["details"]) == ("failed", expected)


def test_a_full_disk_is_a_gap_and_the_entries_before_it_are_used(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Spool, "append", fail)
    source = open_export(tmp_path, ["MemoryError", *["read block 1"] * 3000])
    assert source.read_log("job")[0].line == "MemoryError"
    (gap,) = source.problems()
    assert gap.could_hide_problem
    assert "TMPDIR" in gap.text


@pytest.mark.parametrize("level", ["[", "{a: "])
def test_yaml_that_is_nested_too_deeply_is_a_gap(tmp_path, level):
    path = tmp_path / "logs.yaml"
    path.write_text(
        f"insertId: a\nlogName: job\ntextPayload: MemoryError\n---\ninsertId: {level * 200_000}\n"
    )
    source = ExportsSource([ExportFile(path, path.name)])
    assert [gap.kind for gap in source.problems()] == ["not_understood"]
    assert source.read_log("job")[0].line == "MemoryError"
