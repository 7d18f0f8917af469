"""Commands for working with other teams' agents: tokens, the gateway, and a peer's questions."""

from pathlib import Path

import click

from copilot.cli.options import (
    incident_argument,
    join_words,
    json_option,
    open_service,
    read_only_option,
)
from copilot.cli.serve import host_option
from copilot.domain.errors import UsageError

_MAX_TOKEN_MINUTES = 30 * 24 * 60


def _read_login() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError) as error:
        # A container can run as a user id that has no account.
        raise UsageError("This user has no login name. Add --name.") from error


@click.command()
@click.option("--approver", is_flag=True, help="Let the token's holder approve, as well as ask.")
@click.option(
    "--name", metavar="N", help="Who holds the token, for the audit trail. By default, your login."
)
@click.option(
    "--minutes",
    type=click.IntRange(1, _MAX_TOKEN_MINUTES),
    default=60,
    show_default=True,
    help="How long the token is valid.",
)
def token(approver: bool, name: str | None, minutes: int) -> None:
    """Print a bearer token for a server or gateway that you run on this machine."""
    from copilot.a2a.auth import create_local_token
    from copilot.ledger.database import get_state_folder

    holder = name or _read_login()
    click.echo(
        create_local_token(get_state_folder(), holder, may_approve=approver, seconds=minutes * 60)
    )


@click.command()
@click.argument(
    "registry", default="gateway.toml", type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@host_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8700,
    show_default=True,
    help="0 picks a free port.",
)
def gateway(registry: Path, host: str, port: int) -> None:
    """Serve the REGISTRY of approved agents, and five-minute tokens for calling them."""
    from copilot.a2a.gateway.main import run_gateway

    run_gateway(registry, host, port)


@click.command()
@incident_argument
@click.argument("question")
@click.argument("words", nargs=-1)
@click.option("--approve", is_flag=True, help="Approve the access request.")
@click.option("--decline", is_flag=True, help="Decline the request or the question.")
@read_only_option
@json_option
def answer(
    incident: str,
    question: str,
    words: tuple[str, ...],
    approve: bool,
    decline: bool,
    as_json: bool,
) -> None:
    """Answer a question from another team's agent. QUESTION is the question's id."""
    if [approve, decline, bool(words)].count(True) != 1:
        raise click.UsageError("Give one of --approve, --decline, or an answer in words.")
    import asyncio

    from copilot.cli import output

    reply = join_words(words) if words else approve
    report = asyncio.run(open_service().answer_peer(incident, question, reply))
    output.print_report(report, as_json=as_json)


COMMANDS = (token, gateway, answer)
