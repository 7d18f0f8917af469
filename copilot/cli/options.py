"""Options that several commands share."""

import click

export_paths = click.option(
    "--from",
    "paths",
    multiple=True,
    metavar="PATH",
    type=click.Path(exists=True, allow_dash=True),
    help="Exported logs, runs, tables or lineage: a file, a folder, or - for stdin. Repeatable.",
)
model_option = click.option("--model", metavar="M", help="gemini, a Gemini model's id, or none for rules alone.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
