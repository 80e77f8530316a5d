"""The command line's entry point. The commands are thin wrappers around the library."""

import gc
import os
import signal
import sys
from collections import Counter
from typing import Any, override

import click

from reportgen import __version__
from reportgen.cli.batch import batch, init
from reportgen.cli.build import build
from reportgen.cli.terminal import redirect_warnings
from reportgen.errors import OptionError, ReportgenError

EXIT_INTERRUPTED = 130


def _validate_no_repeated_options(command: click.Command, ctx: click.Context, arguments: list[str]) -> None:
    """Raise OptionError if `arguments` repeat a single-valued option, of which Click would keep the last value."""
    _, _, given_parameters = command.make_parser(ctx).parse_args(list(arguments))
    for parameter, count in Counter(given_parameters).items():
        if count > 1 and isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag):
            raise OptionError(f"{parameter.opts[-1]} takes one value, but is given {count} times. Give it once.")


class _ErrorHandlingGroup(click.Group):
    """A command group that converts each expected exception to a message and an exit code."""

    @override
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command is not None:
            _validate_no_repeated_options(command, click.Context(command, ctx, name, resilient_parsing=True), arguments)
        return name, command, arguments

    @override
    def invoke(self, ctx: click.Context) -> Any:
        try:
            with redirect_warnings():
                return super().invoke(ctx)
        except ReportgenError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(error.exit_code)
        except OSError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(1)
        except MemoryError:
            click.echo("Error: out of memory. Try --engine duckdb.", err=True)
            ctx.exit(1)
        except KeyboardInterrupt:
            click.echo("Stopped. Earlier reports are untouched.", err=True)
            ctx.exit(EXIT_INTERRUPTED)


@click.group(
    cls=_ErrorHandlingGroup, commands=[build, init, batch], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="reportgen")
def main() -> None:
    """Turn classifier predictions into a report that a manager understands.

    \b
    Start with:
      reportgen build predictions.csv
    """


def run() -> None:
    """Configure the process, and run `main` with its arguments. This is the console script."""
    # Imports allocate millions of objects and no garbage, so collecting less often saves 10% of a small run.
    gc.set_threshold(1_000_000, 50)
    # No code multiplies matrices, and idle BLAS threads would spin on the core that renders the charts.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Raise KeyboardInterrupt on termination, so that temporary copies of the data are deleted.
    for signal_number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        # Under nohup, SIGHUP must stay ignored.
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, signal.default_int_handler)
    try:
        main(sys.argv[1:], prog_name="reportgen")
    finally:
        # Skip the garbage collection at exit.
        gc.freeze()
