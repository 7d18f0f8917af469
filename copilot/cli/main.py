"""The root command. Each command imports what it needs when it runs, to keep `--help` fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from copilot.cli import (
    diagnose,
    evaluate,
    fixes,
    incidents,
    peers,
    policy,
    prune,
    serve,
    setup,
    status,
)
from copilot.cli.loading import with_deferred_class_builds
from copilot.cli.options import TargetOptions, complete_incident_id, model_option, target_options
from copilot.domain.errors import CopilotError, describe_os_error, explain_memory_errors

_EXIT_INTERRUPTED = 130
_MAX_SHORT_HELP_LENGTH = 130
_HELP_SECTIONS = {
    "Find the cause": ("status", "diagnose", "ask", "answer", "show", "history"),
    "Fix it": ("approve", "reject", "propose", "resume", "actions", "policy"),
    "Afterwards": ("patch", "note", "report", "handover", "learn", "capture", "prune", "eval"),
    "Set up": ("demo", "init", "doctor", "trust", "completion"),
    "Serve others": ("mcp", "serve", "gateway", "token"),
}


class _RootGroup(click.Group):
    """Lists its commands in sections, and prints expected errors without a traceback."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write one section of the help for each group of commands."""
        for title, names in _HELP_SECTIONS.items():
            # The padding aligns the sections with each other.
            rows = [
                (f"{name:<10}", self.commands[name].get_short_help_str(_MAX_SHORT_HELP_LENGTH))
                for name in names
            ]
            with formatter.section(title):
                formatter.write_dl(rows)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _exit_on_expected_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_on_expected_errors():
            return super().invoke(ctx)


@contextmanager
def _exit_on_expected_errors() -> Iterator[None]:
    try:
        with explain_memory_errors():
            yield
    except CopilotError as error:
        _exit_with_error(error, str(error), error.exit_code)
    except OSError as error:
        _exit_with_error(error, describe_os_error(error))
    except KeyboardInterrupt as error:
        _exit_with_error(error, "interrupted.", _EXIT_INTERRUPTED)


def _exit_with_error(
    error: BaseException, message: str, exit_code: int = CopilotError.exit_code
) -> NoReturn:
    """Print the message and the error's notes on one line, and exit."""
    from copilot.render.display import escape_unprintable

    notes = getattr(error, "__notes__", ())
    click.echo(escape_unprintable(" ".join(["sre-copilot:", message, *notes])), err=True)
    raise click.exceptions.Exit(exit_code)


@click.group(
    cls=_RootGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@target_options()
@model_option
@click.option(
    "--incident",
    metavar="ID",
    shell_complete=complete_incident_id,
    help="Open the TUI on an earlier incident, and resume it.",
)
@click.version_option(package_name="sre-copilot")
@click.pass_context
def cli(ctx: click.Context, target: TargetOptions, model: str | None, incident: str | None) -> None:
    """Find out why a data pipeline failed, then run one vetted fix that you approve.

    With no command, opens the TUI. To see it work, run: sre-copilot demo
    """
    if ctx.invoked_subcommand is None:
        diagnose.open_tui(target, model, incident)
    elif not target.is_empty or model or incident:
        raise click.UsageError(f"Put the options after '{ctx.invoked_subcommand}'.")


for _module in (status, diagnose, fixes, incidents, prune, policy, setup, serve, peers, evaluate):
    for _command in _module.COMMANDS:
        cli.add_command(with_deferred_class_builds(_command))
