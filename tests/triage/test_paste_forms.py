"""An error gives the same answer, wherever it was copied from."""

import html
import json

import pytest

from tests.support.copied_text import RESPELLINGS, curl_quotes, flatten
from tests.support.estates import CASES

PYTHON = """Traceback (most recent call last):
  File "/srv/dags/tides.py", line 12, in load
    station = reading["station"]
KeyError: 'station'"""
JAVA = """Exception in thread "main" java.lang.ArrayIndexOutOfBoundsException: 7
\tat example.tides.Phase.fromCode(Phase.java:22)"""
FORMS = {
    "markdown": lambda text: f"It broke last night:\n\n```\n{text}\n```\n\nAny ideas? Thanks",
    "jira": lambda text: f"{{code:java}}\n{text}\n{{code}}\nAny ideas? Thanks",
    "one line": flatten,
    "html breaks": lambda text: html.escape(text).replace("\n", "<br>"),
    **RESPELLINGS,
    "json string": lambda text: json.dumps(text)[1:-1],
}


@pytest.mark.parametrize("error", [PYTHON, JAVA], ids=["python", "java"])
@pytest.mark.parametrize("form", FORMS)
def test_a_copied_error_reads_as_the_original(cli, error, form):
    def diagnose(text):
        report = cli("diagnose", "--from", "-", "--json", stdin=text + "\n").json
        return report["cause"], report["summary"], report["error"]

    original = diagnose(error)
    assert original[0] == "code_error"
    assert diagnose(FORMS[form](error)) == original


@pytest.mark.parametrize("form", FORMS)
def test_a_copied_errors_secret_is_not_stored(cli, isolated, form):
    error = PYTHON + '\nRuntimeError: bad settings {"password": "Tr0ub4dorHorse77"}'
    printed = cli("diagnose", "--from", "-", "--json", stdin=FORMS[form](error) + "\n").out
    stored = b"".join(path.read_bytes() for path in (isolated / "state").glob("ledger*"))
    assert b"bad settings" in stored
    assert b"Tr0ub4dor" not in stored + printed.encode()


def test_pasted_cases_keep_their_cause_through_a_chat(cli, tmp_path):
    lines = (CASES / "pasted/cases.jsonl").read_text().splitlines()
    cases = [case for case in map(json.loads, lines) if case["status"] == "diagnosed"]
    # Once its indent is gone, a line of code under a logger's prefix looks like a message.
    cases = [case for case in cases if case["id"] != "v039"]
    for case in cases:
        text = (CASES / "pasted" / case["file"]).read_text()
        (tmp_path / case["file"]).write_text(html.escape(curl_quotes(flatten(text))))
        del case["key"]
    (tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
    results = cli("eval", tmp_path / "cases.jsonl", "--json").json["cases"]
    assert [result["id"] for result in results if result["verdict"] != "right"] == []


def test_a_flattened_paste_is_cited_by_its_own_line(cli):
    report = cli("diagnose", "--from", "-", "--json", stdin=f"Hello\n{flatten(PYTHON)}\n").json
    assert {evidence["where"].rpartition(":")[2] for evidence in report["evidence"]} == {"2"}


def test_a_log_that_only_quotes_html_is_left_as_it_is(cli):
    error = 'ValueError: cannot parse <a title="x &amp; y">'
    report = cli("diagnose", "--from", "-", "--json", stdin=f"{error}\n").json
    assert report["error"]["message"] == error
