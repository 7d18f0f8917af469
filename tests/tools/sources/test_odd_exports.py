"""Unusual files give an answer or a gap, in little time and memory."""

import json

from tools.sources.base import build_focus
from tools.sources.exports.files import ExportFile
from tools.sources.exports.source import ExportsSource
from tools.sources.named.dbt import DbtSource


def open_export(path, text):
    path.write_text(text)
    return ExportsSource([ExportFile(path, path.name)])


def test_yaml_aliases_that_multiply_are_not_expanded(tmp_path):
    lines = ["insertId: a", "textPayload: hello", "---", "level0: &level0 [x, x]"]
    for level in range(1, 7):
        lines.append(f"level{level}: &level{level} [{f'*level{level - 1}, ' * 9}]")
    source = open_export(tmp_path / "entries.yaml", "\n".join(lines))
    assert [(gap.kind, gap.could_hide_problem) for gap in source.problems()] == [
        ("not_understood", True)
    ]


def test_a_yaml_alias_of_ordinary_size_is_read(tmp_path):
    text = "insertId: a\nlabels: &same {job_id: load}\nresource: {labels: *same}\ntextPayload: hi"
    assert [log.id for log in open_export(tmp_path / "entries.yaml", text).logs()] == ["load"]


def test_a_very_long_number_in_a_task_s_line_is_not_an_error(tmp_path):
    line = f"Marking task as FAILED. dag_id=orders, task_id=load, try_number={'9' * 5000}\n"
    assert list(open_export(tmp_path / "worker.log", line).logs())


def test_a_dry_run_changes_no_schema(tmp_path):
    job = {
        "jobReference": {"projectId": "shop", "location": "US"},
        "configuration": {"dryRun": True, "query": {"query": "ALTER TABLE raw.t DROP COLUMN c"}},
        "status": {"state": "DONE"},
    }
    source = open_export(tmp_path / "job.json", json.dumps(job))
    assert (list(source.schema_changes("shop.raw.t")), source.runs(build_focus())) == ([], [])


def test_a_dbt_project_with_text_for_results_and_no_log_is_read(tmp_path):
    (tmp_path / "target").mkdir()
    (tmp_path / "target" / "run_results.json").write_text("AccessDenied: could not download\n")
    assert [log.job for log in DbtSource(tmp_path, ".").logs()] == ["dbt"]
