"""Commands about what may run: the policy, the registry, and trust in a checkout's settings."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from copilot.cli.options import json_option
from copilot.config.location import SETTINGS_FILE_NAME, find_settings
from copilot.domain.errors import RefusedError, UsageError

if TYPE_CHECKING:
    from policies.verdict import Verdict
    from tools.actions.base import Action
    from tools.actions.registry import ActionRegistry

_OPTION_ORDER_KEY = "order"


def _load_registry() -> ActionRegistry:
    """Return the built-in actions, and the scripts of the nearest settings if those are trusted."""
    from copilot.config.environment import EnvironmentRef
    from tools.actions.registry import ActionRegistry

    path = find_settings(Path.cwd())
    if path is None:
        return ActionRegistry()
    from copilot.ledger.store import Ledger
    from copilot.workspace.workspace import Workspace

    workspace = Workspace.from_environment(EnvironmentRef(settings_path=path), Ledger())
    if workspace.is_untrusted:
        click.echo(
            f"{path} is not trusted, so its scripts are left out. "
            "Read it, then run: sre-copilot trust",
            err=True,
        )
    return workspace.registry


@click.group()
def policy() -> None:
    """Ask the deny-policy about SQL or a command."""


class _OrderKeepingCommand(click.Command):
    """Records the order of its options, which click loses when different ones are repeated."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, options_in_order = self.make_parser(ctx).parse_args(list(args))
        ctx.meta[_OPTION_ORDER_KEY] = [option.name for option in options_in_order]
        return super().parse_args(ctx, args)


@policy.command(cls=_OrderKeepingCommand)
@click.option("--sql", multiple=True, metavar="TEXT", help="A statement. Repeatable.")
@click.option("--command", multiple=True, metavar="TEXT", help="A command line. Repeatable.")
@click.option(
    "--dialect", type=click.Choice(["bigquery", "duckdb"]), default="bigquery", show_default=True
)
@json_option
@click.pass_context
def check(
    ctx: click.Context,
    sql: tuple[str, ...],
    command: tuple[str, ...],
    dialect: Literal["bigquery", "duckdb"],
    as_json: bool,
) -> None:
    """Print a verdict for each, in order: allow, ask or deny. Exits with 4 if any is denied."""
    if not sql and not command:
        raise click.UsageError("Give at least one --sql or --command.")
    from policies.commands import check_command
    from policies.sql.guard import check_sql

    shapes = _load_registry().shapes if command else []
    statements = iter(sql)
    command_lines = iter(command)
    verdicts = []
    for option in ctx.meta[_OPTION_ORDER_KEY]:
        if option == "sql":
            verdicts.append(check_sql(next(statements), dialect))
        elif option == "command":
            verdicts.append(check_command(next(command_lines), shapes))
    _print_verdicts(verdicts, as_json=as_json)
    if any(verdict.denied for verdict in verdicts):
        ctx.exit(RefusedError.exit_code)


def _print_verdicts(verdicts: list[Verdict], *, as_json: bool) -> None:
    from copilot.cli import output
    from copilot.render import display

    if as_json:
        output.print_json([asdict(verdict) for verdict in verdicts])
        return
    for verdict in verdicts:
        label = (f"{verdict.verdict:<5}", "bold")
        output.print_unwrapped(display.render_text(label, f" [{verdict.rule}] {verdict.reason}"))


@click.command()
@json_option
def actions(as_json: bool) -> None:
    """List the registered actions. These are the only fixes that can be proposed."""
    from copilot.cli import output

    registry = _load_registry()
    if as_json:
        output.print_json([_dump_action(action) for action in registry])
        return
    from copilot.render.actions import render_actions

    output.print_renderables(render_actions(registry))


def _dump_action(action: Action) -> dict[str, Any]:
    return {
        "name": action.name,
        "summary": action.summary,
        "risk": action.risk,
        "answers": sorted(action.answers),
        "arguments": action.parameters,
    }


@click.command()
def trust() -> None:
    """Trust the nearest sre-copilot.toml.

    It may then run scripts, use a model, call Airflow and read outside its checkout. Trust ends
    when a value in the file changes. It does not cover a link that is added or changed later.
    """
    from copilot.cli import output
    from copilot.config.settings import load_settings
    from copilot.ledger.store import Ledger
    from copilot.render import display
    from copilot.workspace.trust import describe_trust, grant_trust

    path = find_settings(Path.cwd())
    if path is None:
        raise UsageError(f"There is no {SETTINGS_FILE_NAME} in this folder or above it.")
    settings = load_settings(path)
    grants = grant_trust(path, settings, Ledger())
    lines = [f"Trusted {path}.", *(f"  {line}" for line in describe_trust(settings, grants))]
    output.print_unwrapped(*map(display.render_text, lines))


COMMANDS = (policy, actions, trust)
