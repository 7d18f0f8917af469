"""Finds the dbt exposures, such as dashboards, that a question names."""

from collections.abc import Sequence

from copilot.evidence.client import ToolClient
from tools.names import split_words
from tools.records.exposures import Exposure

_TOOL = "list_exposures"


async def find_named_exposures(
    names: Sequence[str], tables: Sequence[str], tool_client: ToolClient
) -> dict[str, list[Exposure]]:
    """Return the exposures that each name fits, leaving out the names that fit none."""
    if not names or not tables or not tool_client.has_tool(_TOOL):
        return {}
    exposures = await tool_client.fetch(Exposure, _TOOL, tables=sorted(tables))
    distinct = {exposure.name: exposure for exposure in exposures}.values()
    named = {name: [found for found in distinct if _fits(name, found)] for name in names}
    return {name: found for name, found in named.items() if found}


def _fits(name: str, exposure: Exposure) -> bool:
    """Return whether the name has the exposure's last word, and no word that the exposure lacks.

    The other words often say whose it is, and "ops" alone does not mean `ops_wallboard`.
    """
    words = _list_stems(name)
    kind = _list_stems(exposure.type)
    own = [word for word in _list_stems(exposure.name) if word not in kind]
    return bool(own) and own[-1] in words and set(words) <= {*own, *kind}


def _list_stems(name: str) -> list[str]:
    return [word.removesuffix("s") for word in split_words(name)]
