"""The fault that is found is not the one that the question speaks of."""

from tests.triage.test_wrong_data import IN_POUNDS, ask, build_sales


async def test_a_failure_that_did_not_happen_is_denied(tmp_path):
    build_sales(tmp_path, where="age > 0 OR n < 10")
    diagnosis, _ = await ask(tmp_path, "why did build fail?")
    assert diagnosis.status == "diagnosed"
    assert "no run that you asked about has failed" in diagnosis.summary


async def test_a_question_about_the_fault_itself_gets_no_aside(tmp_path):
    build_sales(tmp_path, IN_POUNDS)
    diagnosis, _ = await ask(tmp_path, "did we get all the trips yesterday?")
    assert diagnosis.status == "diagnosed"
    assert "not affected" not in diagnosis.summary
