"""The tool that searches a team's tickets."""

import re

from mcp.server import MCPServer

from policies.masking.masker import mask
from policies.masking.names import MARKER
from tools.records import Result, Ticket
from tools.servers.registration import create_mcp_server
from tools.sources.base import Source, SourceSet

NAME = "tickets"
# Between quotes, none of these characters is special in Jira's or GitHub's query language.
_WORD = re.compile(r"\w+(?:[.-]\w+)*")
# GitHub refuses a query of over 256 characters.
_MAX_WORDS = 8
_MAX_LETTERS = 120


def build_server(sources: SourceSet) -> MCPServer:
    """Return the `tickets` server."""

    async def search_tickets(text: str) -> Result[Ticket]:
        """Tickets that hold every word of `text`, latest first. Give a few plain words, such as a
        job's name."""
        safe_text = MARKER.sub(" ", mask(text)).lower()
        words = list(dict.fromkeys(_WORD.findall(safe_text)))
        if not words or len(words) > _MAX_WORDS or len("".join(words)) > _MAX_LETTERS:
            message = f"Search for 1 to {_MAX_WORDS} words, with at most {_MAX_LETTERS} letters."
            return Result.from_failure("not_supported", message)
        return await sources.ask(Source.search_tickets, words)

    return create_mcp_server(NAME, search_tickets)
