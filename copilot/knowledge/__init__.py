"""What the team has written down for the agent: `GEMINI.md`."""

from pathlib import Path

import webencodings

from policies.masking import mask

FILE_NAME = "GEMINI.md"
MAX_CHARACTERS = 16_000


def team_notes(folder: Path) -> tuple[str, list[str]]:
    """The user's notes, then the project's from its root down to `folder`, masked; and what could not be read."""
    above = [folder, *folder.parents]
    root = next((at for at, each in enumerate(above) if (each / ".git").exists()), 0)
    paths = [Path.home() / ".gemini" / FILE_NAME, *(each / FILE_NAME for each in reversed(above[: root + 1]))]
    notes, gaps = [], []
    for path in filter(Path.is_file, dict.fromkeys(paths)):
        # A link in a checkout could otherwise send any file of the operator's to the model.
        if path != paths[0] and not path.resolve().is_relative_to(above[root].resolve()):
            gaps.append(f"{path} was not read: it links to a file outside the project.")
            continue
        try:
            notes.append(mask(webencodings.decode(path.read_bytes(), "utf-8", "replace")[0]))
        except OSError as error:
            gaps.append(f"Could not read {path}: {error.strerror}.")
    text = "\n\n".join(notes)
    if len(text) > MAX_CHARACTERS:
        gaps.append(f"Only the last {MAX_CHARACTERS:,} characters of {FILE_NAME} went to the model.")
    return text[-MAX_CHARACTERS:], gaps
