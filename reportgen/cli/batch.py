"""The commands `reportgen batch` and `reportgen init`. Their docstrings are their --help text."""

from pathlib import Path

import click

from reportgen.cli.terminal import print_message
from reportgen.errors import quote_shell_argument
lazy from reportgen.batch.config import INDEX_PAGE, find_config, read_config
lazy from reportgen.batch.runner import get_worst_exit_code, run_batch
lazy from reportgen.batch.starter import write_starter_config


@click.command(short_help="Build every report in a config file, and their index page.")
@click.argument("config", required=False, type=click.Path(path_type=Path))
@click.option("--only", multiple=True, metavar="NAME", help="Build just this report. Repeats.")
@click.option("--dry-run", is_flag=True, help="Check the config and say what would be done. Writes and sends nothing.")
@click.option("--force", is_flag=True, help="Build and mail even if nothing has changed.")
@click.option("--quiet", is_flag=True, help="Print nothing on success.")
@click.pass_context
def batch(
    ctx: click.Context, /, config: Path | None, only: tuple[str, ...], dry_run: bool, force: bool, quiet: bool
) -> None:
    """Build the reports in CONFIG whose input or settings have changed, mail them, and write an index page.

    Without CONFIG, it takes reports.toml from this folder or the nearest one above.

    \b
    Examples:
      reportgen batch --quiet
      reportgen batch reports.toml --only fraud --force
    """
    batch_config = read_config(config or find_config())
    results = []
    for result in run_batch(batch_config, only, dry_run, force):
        results.append(result)
        if result.exit_code or not (quiet or result.is_quiet):
            print_message(f"{result.name}: {result.summary}", fg="red" if result.needs_attention else None)
    exit_code = get_worst_exit_code(results)
    if exit_code or not (quiet or all(result.is_quiet for result in results)):
        attention_count = sum(result.needs_attention for result in results)
        print_message(f"{len(results) - attention_count} fine, {attention_count} needing attention.", bold=True)
        if not dry_run:
            print_message(f"The index is {click.format_filename(batch_config.site_directory / INDEX_PAGE)}")
    ctx.exit(exit_code)


@click.command(short_help="Write a commented config for a file.")
@click.argument("file")
@click.option("-o", "--output", default="reports.toml", type=click.Path(path_type=Path), help="Default: reports.toml.")
def init(file: str, output: Path) -> None:
    """Write a commented reports.toml from what FILE holds. An existing config is never overwritten."""
    if input_error := write_starter_config(file, output):
        print_message(f"Wrote {output}. It needs one more setting: {input_error}")
    else:
        print_message(f"Wrote {output}. Next: reportgen batch {quote_shell_argument(str(output))}")
