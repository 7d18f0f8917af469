"""An incident that is not over offers its next step, or says what a person must do."""

import pytest

from tests.support.estates import make_estate
from tests.support.world import states


def diagnose(cli, folder, question=""):
    cli("trust", cwd=folder)
    return cli("diagnose", question, "--json", cwd=folder).json


@pytest.mark.parametrize("error", ["MemoryError: no room", "ZeroDivisionError: division by zero"])
def test_a_question_about_safety_gets_the_verdict_and_offers_nothing(cli, tmp_path, error):
    report = diagnose(cli, make_estate(tmp_path / "estate", error=error))
    asked = cli("ask", report["incident"], "is it safe to rerun?", "--json").json
    assert asked["answers"][-1]["text"].startswith("Yes, script.rebuild cannot double rows.")
    assert states(asked) == states(report)


def test_resuming_an_uncorrected_failure_says_how_to_get_the_rerun(cli, tmp_path):
    folder = make_estate(tmp_path / "estate", error="ZeroDivisionError: division by zero")
    incident = diagnose(cli, folder)["incident"]
    report = cli("resume", incident, "--json").json
    assert report["recovery"]["to_do"][-1].endswith(f'ask {incident} "I fixed it"')
    assert states(cli("ask", incident, "I fixed it", "--json").json) == [
        ("script.rebuild", "pending")
    ]
