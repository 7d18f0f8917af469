"""An open incident about data is checked again before anything is called healthy."""

from tests.triage.test_unknown_lineage import BUILD, POST, SCALE, library

__all__ = ["library"]


def test_status_lists_an_open_fault_until_its_tables_are_corrected(library):
    library.query(SCALE.format(1000), BUILD, POST)
    incident = library.run("diagnose", "main.dues looks wrong")["incident"]

    (problem,) = library.run("status")["problems"]
    assert problem["cause"] == "value_shift"
    assert incident in problem["summary"]
    assert library.run("status", "--read-only")["problems"] == [problem]

    library.query(SCALE.format(0.001), BUILD, POST)
    status = library.run("status")
    assert status["status"] == "healthy"
    assert not any(incident in gap for gap in status["gaps"])
