"""A reply or a setting that is not as expected gives a message, and never a false `healthy`."""

import json

import pytest

from tests.support.fakes.airflow import ApiProblemError, FakeAirflow2
from tests.tools.sources.test_airflow_caps import instance, search
from tools.sources.airflow import server as airflow_server
from tools.sources.airflow.address import validate_airflow_address


def answer_with(server, path_ending, status, body):
    """Make the server give this reply to the requests for one route."""

    def replace(request):
        if request.path.endswith(path_ending):
            problem = ApiProblemError(500)
            problem.reply = status, "text/html", body
            raise problem

    server.on_request = replace


def diagnose(cli, server, **env):
    return cli("diagnose", "--airflow", server.url, "--json", env=env)


@pytest.mark.parametrize("route", ["/importErrors", "/stock/dagRuns/r2/taskInstances"])
@pytest.mark.parametrize("body", ["<html>Sign in</html>", '{"task_instances": [{"dag', "[]", "{}"])
def test_a_reply_that_is_not_the_api_s_could_hide_a_failure(cli, route, body):
    rows = [instance("orders", 1, "success"), instance("stock", 2, "failed")]
    if route == "/importErrors":
        rows.pop()
    with FakeAirflow2(rows, basic=None) as server:
        answer_with(server, route, 200, body)
        assert diagnose(cli, server).json["status"] == "inconclusive"
        states, is_blind = search(server)
    assert states == {"orders/r1/load": "succeeded"}
    assert is_blind


@pytest.mark.parametrize("route", ["/importErrors", "/stock/dagRuns/r2/taskInstances"])
def test_a_list_that_a_proxy_does_not_pass_on_could_hide_a_failure(cli, route):
    rows = [instance("orders", 1, "success"), instance("stock", 2, "failed")]
    if route == "/importErrors":
        rows.pop()
    with FakeAirflow2(rows, basic=None) as server:
        answer_with(server, route, 404, "<html>Not found</html>")
        assert diagnose(cli, server).json["status"] == "inconclusive"


def test_a_page_in_place_of_the_version_says_to_check_the_url(cli):
    with FakeAirflow2(basic=None) as server:
        answer_with(server, "/version", 200, "<html>Welcome</html>")
        assert "has no REST API" in diagnose(cli, server).err


def test_a_task_that_is_not_understood_could_hide_a_failure():
    odd = instance("orders", 1, "success") | {"task_id": "check", "map_index": "first"}
    page = {"task_instances": [instance("orders", 1, "success"), odd], "total_entries": 2}
    with FakeAirflow2([instance("orders", 1, "success")], basic=None) as server:
        answer_with(server, "/taskInstances", 200, json.dumps(page))
        assert search(server) == ({"orders/r1/load": "succeeded"}, True)


def test_a_token_with_a_curly_quote_is_named(cli):
    with FakeAirflow2(basic=None) as server:
        result = diagnose(cli, server, SRE_COPILOT_AIRFLOW_TOKEN="\u201cabc123\u201d")
    assert "SRE_COPILOT_AIRFLOW_TOKEN has characters that are not valid" in result.err


def test_the_end_of_a_long_log_keeps_its_line_numbers(cli, monkeypatch):
    monkeypatch.setattr(airflow_server, "_MAX_LOG_LINES", 10)
    with FakeAirflow2([instance("orders", 1, "failed")], basic=None) as server:
        error = "ModuleNotFoundError: No module named 'acme_etl'"
        server.logs["orders", "r1", "load", 1] = "working\n" * 99 + error
        report = diagnose(cli, server).json
    [line_number] = {
        int(evidence["where"].rpartition(":")[2])
        for evidence in report["evidence"]
        if error in evidence["quote"]
    }
    assert line_number >= 100
    assert "truncated" in [gap["kind"] for gap in report["gap_details"]]


@pytest.mark.parametrize("address", ["http://localhost:80800", "http://[abc]"])
def test_an_address_that_cannot_be_reached_is_refused(address):
    with pytest.raises(ValueError, match="base URL"):
        validate_airflow_address(address)


@pytest.mark.parametrize("host", ["dags", "home"])
def test_a_host_may_have_the_name_of_a_page(host):
    assert validate_airflow_address(f"http://{host}/dags/orders/grid") == f"http://{host}"
