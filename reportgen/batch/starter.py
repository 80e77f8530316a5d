"""`reportgen init`: generating a commented reports.toml for an input file."""

import json
import os
import re
from pathlib import Path

from reportgen.errors import InputError, MissingInputError, OptionError, WriteError
from reportgen.filesystem import get_input_stem, parse_remote_url
from reportgen.ingestion.loader import load_predictions
from reportgen.ingestion.sources.downloads import open_download_cache
from reportgen.settings import OPTIONS, Settings

_CONFIG_HEADER = """\
# Run this with: reportgen batch {config}
# Paths are relative to this file. They may hold globs, {{date}}, {{yesterday}} and {{date:%Y%m}}.

[site]
folder = "site"
title = "Model reports"

# What is set here holds for every report below, unless the report sets it too.
[defaults]
# Each run is kept here, so that a report can say whether it has got worse.
history = "history"
# stale_after_days = 8

[reports.{name}]
input = {input}
# If several files match: "all" reads them as one table, "newest" takes one, "each" makes a report of each.
# match = "all"
# More files to write, beyond the site's own.
# output = ["exports/{{name}}-{{date}}.pdf"]
"""
_EXAMPLES_BY_OPTION = {"require": '["recall>=0.8"]', "email_to": '["team@example.com"]', "publish": '["slack"]'}
_EXAMPLES_BY_METAVAR = {"RATE": "0.9", "COST": "10", "SCORE": "0.5", "NUMBER": "1", "ALERTS": "500", "": "true"}
_PINNED_ROLES = ("truth", "predicted", "score", "confidence")


def write_starter_config(input_file: str, config_path: Path) -> str | None:
    """Write a new config for `input_file` to `config_path`. Return the error that reading the file raises, if any."""
    if os.path.lexists(config_path):
        raise OptionError(f"{config_path} already exists, and was not modified. Choose another name with -o.")
    inferred_options, input_error = _infer_options(input_file)
    report_name = re.sub(r"[^A-Za-z0-9_]+", "-", get_input_stem(Path(input_file))).strip("-")[:80] or "report"
    header = _CONFIG_HEADER.format(
        config=_format_toml_string(config_path.name),
        name=report_name,
        input=_format_toml_string(_make_relative_path(input_file, config_path.parent)),
    )
    lines = [header]
    if input_error:
        lines.append(f"# To settle first: {' '.join(input_error.split())}\n")
    lines += _format_option_lines(inferred_options)
    try:
        config_path.parent.mkdir(parents=True, exist_ok=True)
        with config_path.open("x", encoding="utf-8", errors="replace") as file:
            file.write("\n".join(lines) + "\n")
    except OSError as error:
        raise WriteError(f"Could not write {config_path}: {error.strerror}.") from None
    return input_error


def _format_option_lines(inferred_options: dict[str, str]) -> list[str]:
    """Return TOML lines that set `inferred_options`, and show every other option as a commented example."""
    lines = []
    current_group = None
    for name, option in OPTIONS.items():
        if name in ("quiet", "history"):
            continue
        if option.group != current_group:
            lines.append(f"\n# --- {option.group}")
            current_group = option.group
        lines.append(f"# {option.help}")
        if name in inferred_options:
            lines.append(f"{name} = {_format_toml_string(inferred_options[name])}")
        else:
            example = _EXAMPLES_BY_OPTION.get(name) or _EXAMPLES_BY_METAVAR.get(option.metavar)
            lines.append(f"# {name} = {example or _format_toml_string(option.metavar.split('|')[0])}")
    return lines


def _make_relative_path(input_file: str, directory: Path) -> str:
    """Return `input_file` relative to `directory` where possible, with forward slashes."""
    try:
        return parse_remote_url(input_file) or Path(os.path.relpath(input_file, directory)).as_posix()
    except ValueError:
        # On Windows, no relative path leads to another drive.
        return Path(input_file).absolute().as_posix()


def _infer_options(input_file: str) -> tuple[dict[str, str], str | None]:
    """Return the columns and positive class inferred from `input_file`, or else the error message.

    The config pins them, so that a later file cannot be interpreted differently.
    """
    try:
        with (
            open_download_cache(Settings()) as downloads,
            load_predictions(downloads.localize_data(input_file), Settings()) as predictions,
        ):
            columns = {**predictions.provenance.columns, **predictions.task.models[0].source_columns}
            options = {role: name for role, name in columns.items() if role in _PINNED_ROLES}
            if predictions.task.positive_class is not None:
                options["positive"] = predictions.task.positive_class
            return options, None
    except MissingInputError:
        raise
    except InputError as error:
        return {}, str(error)


def _format_toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
