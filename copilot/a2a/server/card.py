"""Describes the server in its agent card, which anyone may read without a token."""

from a2a.types import AgentCapabilities, AgentCard, AgentExtension, AgentSkill

from copilot.a2a import protocol
from copilot.peers.protocol import A2UI_EXTENSION_URI
from copilot.surfaces import BASIC_CATALOG_ID, CATALOG_ID

_SKILLS = (
    AgentSkill(
        id="diagnose",
        name="Diagnose a pipeline failure",
        description=(
            "Finds the cause of a failed run or a bad table, its origin and its impact, "
            "with evidence."
        ),
        tags=["data pipelines", "root cause", "lineage"],
        examples=["Why did the orders pipeline fail?", "Why is bronze.orders_raw late?"],
    ),
    AgentSkill(
        id="follow-up",
        name="Answer a follow-up",
        description="Answers more questions about the latest diagnosis in the same context.",
        tags=["data pipelines", "impact"],
        examples=["Which tables are affected?"],
    ),
    AgentSkill(
        id="propose-fix",
        name="Propose a fix",
        description=(
            "Pauses with one checked command and its digest. "
            'Answer with the data {"approve": …, "digest": …}.'
        ),
        tags=["data pipelines", "recovery", "approval"],
    ),
)


def build_server_card(url: str) -> AgentCard:
    """Return the agent card of the server at this URL."""
    a2ui = AgentExtension(uri=A2UI_EXTENSION_URI, description="The report as an A2UI surface.")
    a2ui.params.update({"supportedCatalogIds": [BASIC_CATALOG_ID, CATALOG_ID]})
    return protocol.build_agent_card(
        name="sre-copilot",
        description=(
            "Finds out why a data pipeline failed, "
            "and proposes a fix that runs only after it is approved."
        ),
        url=url,
        capabilities=AgentCapabilities(streaming=True, push_notifications=True, extensions=[a2ui]),
        skills=_SKILLS,
    )
