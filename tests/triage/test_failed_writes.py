"""A file that cannot be written is no missing input, though Python words the two alike."""

import pytest

from copilot.triage.diagnose import run_triage
from tests.support.tool_clients import tools_of
from tools.scope import parse_scope

ERROR = "FileNotFoundError: [Errno 2] No such file or directory: 'spool/kiln/day.csv'"
PATHLIB = ("/usr/lib/python3.11/pathlib.py", "return io.open(self, mode, buffering)")
SHUTIL = ("/usr/lib/python3.11/shutil.py", "with open(dst, 'wb') as fdst:")


async def diagnose(folder, lines):
    (folder / "logs").mkdir()
    (folder / "logs/kiln.log").write_text("\n".join(lines) + "\n")
    tool_client = await tools_of(folder, '[estate]\nlogs = "logs"\n')
    return (await run_triage(parse_scope("why did kiln fail?"), tool_client)).diagnosis


@pytest.mark.parametrize(
    ("statement", "library_frames", "is_write"),
    [
        ('with open(os.path.join(out, name), mode="a") as f:', [], True),
        ("target.write_text(body)", [PATHLIB], True),
        ("shutil.copy(report, target)", [SHUTIL], True),
        ("with open(path) as f:", [], False),
        ("body = source.read_text()", [PATHLIB], False),
        ("target.write_text(source.read_text())", [PATHLIB], False),
        ("with open(path) as f, open(out, 'w') as g:", [], False),
    ],
)
async def test_the_statement_tells_a_write_from_a_read(
    tmp_path, statement, library_frames, is_write
):
    lines = ["Traceback (most recent call last):"]
    for path, code in [("/srv/kiln.py", statement), *library_frames]:
        lines += [f'  File "{path}", line 9, in run', f"    {code}", "    ^^^^^^^^"]
    diagnosis = await diagnose(tmp_path, [*lines, ERROR])
    assert diagnosis.cause == ("config_error" if is_write else "missing_input")
    assert ("could not write spool/kiln/day.csv" in diagnosis.advice[0]) == is_write


@pytest.mark.parametrize(
    "line",
    [
        "cp: cannot create regular file 'spool/day.csv': No such file or directory",
        "kiln.sh: 4: cannot create spool/day.csv: Directory nonexistent",
    ],
)
async def test_a_command_that_cannot_write_awaits_no_input(tmp_path, line):
    diagnosis = await diagnose(tmp_path, [line, "ERROR kiln failed with exit code 1"])
    assert "could not write spool/day.csv" in diagnosis.advice[0]
