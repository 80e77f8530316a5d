"""The command `reportgen build`, whose options are generated from `Settings`. Its docstring is its --help text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, override

import click

from reportgen.cli import terminal
from reportgen.delivery.channel import Channel, should_send
from reportgen.delivery.registry import create_channels
from reportgen.environment import get_current_time
from reportgen.errors import EXIT_REQUIREMENT_NOT_MET, ReportgenError, SendError
from reportgen.filesystem import get_input_stem, validate_no_overwrite
from reportgen.renderers.registry import get_output_format
from reportgen.settings import OPTIONS, Settings, format_flag
lazy from reportgen.api import Report, list_input_files
lazy from reportgen.charts.worker_pool import get_worker_pool
lazy from reportgen.ingestion.sources.downloads import validate_database_option
lazy from reportgen.recommendation.status import get_attention_reasons
lazy from reportgen.renderers.message import Message, Notification

_HELP_EPILOG = """\b
Examples:
  reportgen build predictions.csv
  reportgen build p.csv --truth churned --score p_churn --event churner
  reportgen build p.csv --cost-miss 500 --cost-false-alarm 20 --currency EUR
  reportgen build p.csv --score old --score new --by region --date day
  reportgen build p.csv --require "recall>=0.8" -o q1.html -o q1.pdf

\b
Exit codes: 0 done; 1 could not write or send; 2 bad options or input;
3 written, but a --require was not met.
"""


class _GroupedOptionsCommand(click.Command):
    """A command whose help lists its options under the heading of their group."""

    @override
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        def get_group(option: click.Parameter) -> str:
            return OPTIONS[option.name].group if option.name in OPTIONS else "Output"

        group_order = list(dict.fromkeys(option.group for option in OPTIONS.values()))
        options = [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]
        options.sort(key=lambda option: group_order.index(get_group(option)))
        for group, group_options in groupby(options, get_group):
            help_records = [record for option in group_options if (record := option.get_help_record(ctx))]
            with formatter.section(group):
                formatter.write_dl(help_records, col_max=26)


def _add_settings_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add a Click option to `command` for each setting. Values stay unparsed until `Settings.from_options`."""
    for name, option in reversed(OPTIONS.items()):
        attributes: dict[str, Any] = (
            {"metavar": option.metavar, "multiple": option.is_repeatable} if option.metavar else {"is_flag": True}
        )
        command = click.option(format_flag(name), name, help=option.help, **attributes)(command)
    return command


@click.command(cls=_GroupedOptionsCommand, epilog=_HELP_EPILOG, short_help="Make a report from a file of predictions.")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    metavar="FILE",
    help="Where to write: .html, .json, .pdf, .md, .eml, .docx, .pptx or .png, or - to print JSON. Repeats. "
    "Default: NAME-report.html.",
)
@_add_settings_options
@click.pass_context
def build(ctx: click.Context, /, files: tuple[str, ...], outputs: tuple[str, ...], **options: Any) -> None:
    """Make a report from predictions: CSV, Parquet, JSON or Excel files, a glob, a folder, or - for standard input.

    Paths may start with s3:// or gs://, and a .sql file is run on --database. Columns with usual names
    are found without options.
    """
    settings = Settings.from_options(options)
    input_stem = get_input_stem(Path(files[0]))
    output_paths = [Path(output) for output in outputs or [f"{input_stem}-report.html"] if output != "-"]
    output_formats = list(map(get_output_format, output_paths))
    if any(output_format.has_charts for output_format in output_formats):
        # The chart workers start up while this process imports modules and reads the input.
        get_worker_pool()
    channels = create_channels(settings)
    for channel in channels:
        channel.validate_configuration()

    def build_report() -> Report:
        with terminal.show_progress("Reading and adding up the rows", settings.quiet):
            # A prompt may have added to `options`.
            return Report.from_source(files, Settings.from_options(options))

    with _notify_on_failure(channels, settings, input_stem):
        validate_database_option(files, settings)
        validate_no_overwrite(output_paths, list_input_files(files, settings))
        report = terminal.retry_with_prompts(build_report, options, can_prompt=not settings.quiet and "-" not in files)
        if output_paths:
            with terminal.show_progress("Writing the report", settings.quiet):
                report.save(*output_paths)
        report.record_history()
    if "-" in outputs:
        click.echo(report.to_json(), nl=False)
    if not settings.quiet:
        terminal.print_summary(report)
        for path in output_paths:
            terminal.print_message(f"Wrote {click.format_filename(path)}")
    terminal.print_unmet_requirements(report)
    _send_report(report, channels, settings)
    ctx.exit(0 if report.targets_met else EXIT_REQUIREMENT_NOT_MET)


def _send_report(report: Report, channels: list[Channel], settings: Settings) -> None:
    """Send `report` to those `channels` that --email-when selects."""
    has_problem = bool(get_attention_reasons(report.analysis))
    selected_channels = [channel for channel in channels if should_send(channel, settings, has_problem)]
    if not selected_channels:
        return
    with terminal.show_progress("Sending", settings.quiet):
        report.send_to_channels(selected_channels)
    if not settings.quiet:
        recipients = [recipient for channel in selected_channels for recipient in channel.recipients]
        terminal.print_message(f"Sent to {', '.join(recipients)}")


@contextmanager
def _notify_on_failure(channels: list[Channel], settings: Settings, default_title: str) -> Iterator[None]:
    """With --email-when problem, send the kind of any ReportgenError to `channels`, and then re-raise it."""
    try:
        yield
    except ReportgenError as error:
        notification = Notification("failure", get_current_time().date(), error.kind)
        message = Message(settings.title or default_title, (notification,))
        for channel in channels:
            if channel.sends_notifications and settings.email_when == "problem":
                try:
                    channel.send(message, channel.recipients, lambda recipients, status: None)
                except SendError as send_error:
                    terminal.print_message(f"Error: {send_error}")
        raise
