"""The Python API: `build` and `Report`."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any, Self

import pandas as pd
lazy import altair as alt

from reportgen.delivery.channel import Channel, DeliveryCallback, DeliveryStatus
from reportgen.delivery.registry import create_channels
from reportgen.document.blocks import Document
from reportgen.document.builder import build_result_text
from reportgen.environment import Environment
from reportgen.errors import OptionError, SendError
from reportgen.evaluation.requirements import parse_requirements
from reportgen.evaluation.result import ErrorType
from reportgen.filesystem import expand_home_directory, validate_no_overwrite, write_files_atomically
from reportgen.ingestion.arrays import attach_array_arguments
from reportgen.ingestion.sources.downloads import find_local_files, open_download_cache, validate_database_option
from reportgen.pipeline import PipelineResult, run_pipeline
from reportgen.recommendation.result import Action
from reportgen.renderers.html import render_page
from reportgen.renderers.message import Message, parse_addresses
from reportgen.renderers.registry import get_output_format
from reportgen.settings import Settings
lazy from reportgen.charts.vega_lite import build_altair_chart
lazy from reportgen.delivery.smtp import EmailChannel
lazy from reportgen.history.entry import save_entry

_EXAMPLE_KINDS = {
    ErrorType.FALSE_NEGATIVE: "miss",
    ErrorType.FALSE_POSITIVE: "false_alarm",
    ErrorType.MISCLASSIFICATION: "mix_up",
}


def build(data: Any = None, /, **options: Any) -> Report:
    """Evaluate the predictions in `data`. `options` are the command's, with underscores.

    `data` is a path, glob, query or list of them, or a pandas, Polars, Arrow or Spark table. An option that names a
    column also takes the values themselves: `build(truth=y, score=model.predict_proba(X))`.
    """
    data, settings = attach_array_arguments(data, options)
    validate_database_option(data, settings)
    report = Report.from_source(data, settings)
    report.record_history()
    return report


@dataclass(frozen=True)
class RecommendationSummary:
    """What to do. `model` and `threshold` are those to use, changed or not; None if there is none."""

    action: Action
    model: str | None
    threshold: float | None
    title: str
    text: str


class Report:
    """An evaluation that can be saved in any format. It holds no rows, except any `examples`."""

    def __init__(self, result: PipelineResult, input_paths: Sequence[Path]) -> None:
        self.content, self._history_entry, self._input_paths = result.content, result.history_entry, input_paths
        self.analysis, self.settings = result.content.analysis, result.content.settings

    @classmethod
    def from_source(cls, data: Any, settings: Settings) -> Self:
        """Return the report on `data`, after downloading any remote file or running any query."""
        # A mistyped rule should fail before a long download.
        parse_requirements(settings)
        with open_download_cache(settings) as downloads:
            local_data, local_settings = downloads.localize_data(data), downloads.localize_settings()
            return cls.from_local_data(local_data, local_settings, list_input_files(data, settings))

    @classmethod
    def from_local_data(cls, data: Any, settings: Settings, input_paths: Sequence[Path]) -> Self:
        """Return the report on `data`, a table or local files. It will never overwrite `input_paths`."""
        return cls(run_pipeline(data, settings), [path.absolute() for path in input_paths])

    def record_history(self) -> None:
        """Add this run to the `history` directory. The command does so only once the report is written."""
        if self._history_entry and self.settings.history:
            save_entry(self.settings.history, self._history_entry)
            self._history_entry = None

    @property
    def verdict(self) -> str:
        return self.content.verdict

    @property
    def recommendation(self) -> RecommendationSummary:
        """What to do: its `action`, `model`, `threshold`, `title` and `text`."""
        result, text = self.analysis.recommendation, self.content.recommendation_text
        return RecommendationSummary(result.action, result.model_name, result.threshold, text.title, text.text)

    @property
    def targets_met(self) -> bool:
        """False if any `require` rule was not met or could not be checked."""
        return self.analysis.requirements_met

    @property
    def document(self) -> Document:
        return self.content.document

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON result as a dict."""
        return self.content.to_json_result()

    def to_json(self) -> str:
        """Return the JSON result as text."""
        return self.content.to_json_text()

    def to_html(self) -> str:
        """Return the report as one HTML page."""
        return render_page(self.content, self.settings.interactive)

    def metrics(self) -> pd.DataFrame:
        """Return a row for each model and metric, with its value and 95% confidence interval."""
        describe_reason = build_result_text(self.content.context, self.content.layout).describe_reason
        rows = [
            (model.name, name, item.value, item.low, item.high, item.reason and describe_reason(item.reason))
            for model in self.analysis.evaluation.models
            for name, item in model.metrics.items()
        ]
        return pd.DataFrame(rows, columns=["model", "metric", "value", "low", "high", "reason"])

    def mistakes(self) -> pd.DataFrame:
        """Return the rows that `examples` selected: kind, truth, predicted and score, then the `show` columns."""
        examples, rows = self.analysis.examples, []
        if examples is None:
            raise OptionError("A report holds rows only with the examples option. Pass it to build, as in examples=5.")
        text = build_result_text(self.content.context, self.content.layout)
        for example in examples:
            is_multiclass = example.error_type is ErrorType.MISCLASSIFICATION
            default_label = text.no_prediction_label if is_multiclass else text.negative_label
            labels = (
                default_label if label is None else label for label in (example.true_label, example.predicted_label)
            )
            rows.append((_EXAMPLE_KINDS[example.error_type], *labels, example.score, *example.cells.values()))
        cell_columns = examples[0].cells if examples else self.settings.show
        return pd.DataFrame(rows, columns=["kind", "truth", "predicted", "score", *cell_columns])

    def charts(self) -> dict[str, alt.LayerChart]:
        """Return the report's Altair charts, by name."""
        interactive = self.settings.interactive
        return {figure.name: build_altair_chart(figure.chart, interactive) for figure in self.document.figures}

    def save(self, *paths: str | os.PathLike[str]) -> None:
        """Write each of `paths` in the format that its extension names. If one fails, none is changed."""
        if not paths:
            raise OptionError("save needs at least one path, such as 'report.html'.")
        self.save_with_pages({}, list(map(expand_home_directory, paths)))

    def save_with_pages(self, pages: Mapping[Path, bytes], paths: Sequence[Path]) -> None:
        """Write `paths` as `save` does, together with the already rendered `pages`."""
        outputs = [get_output_format(path).render_output(self.content, path) for path in paths]
        files = {**pages, **{path: content for output in outputs for path, content in output.files.items()}}
        validate_no_overwrite(files, self._input_paths)
        write_files_atomically(files)
        for path in {path for output in outputs for path in output.stale_files} - set(files):
            path.unlink(missing_ok=True)
        self._emit_warnings()

    def send(self, to: Iterable[str] | None = None, on_delivery: Callable[[list[str]], None] | None = None) -> None:
        """Mail the report to `to`, or else to `email_to`. `on_delivery` is called with the addresses reached."""
        channel = EmailChannel(self.settings.email_to, Environment(self.settings.variables))
        recipients = channel.recipients if to is None else parse_addresses([to] if isinstance(to, str) else list(to))
        if not recipients:
            raise OptionError("send has no recipient. Pass email_to to build.")

        def report_delivery(addresses: Sequence[str], status: DeliveryStatus) -> None:
            if on_delivery and status == "delivered":
                on_delivery(list(addresses))

        self._send_to_channel(channel, recipients, report_delivery)

    def publish(self, *targets: str) -> None:
        """Publish the report to the wikis and chats in `targets`, or else to those of the `publish` option."""
        channels = create_channels(replace(self.settings, publish=targets or self.settings.publish, email_to=()))
        if not channels:
            raise OptionError("publish has no target. Name one, such as 'slack'.")
        for channel in channels:
            channel.validate_configuration()
        self.send_to_channels(channels)

    def send_to_channels(self, channels: Iterable[Channel]) -> None:
        """Send the report through each of `channels`. One that fails does not stop the others."""
        errors = []
        for channel in channels:
            try:
                self._send_to_channel(channel, channel.recipients, lambda recipients, status: None)
            except SendError as error:
                errors.append(str(error))
        if errors:
            raise SendError(" ".join(errors))

    def _send_to_channel(self, channel: Channel, recipients: Sequence[str], on_delivery: DeliveryCallback) -> None:
        channel.send(Message.from_content(self.content), recipients, on_delivery)
        self._emit_warnings()

    def _emit_warnings(self) -> None:
        pending_warnings = self.content.assets.warnings
        for warning in dict.fromkeys(pending_warnings):
            warnings.warn(warning, stacklevel=4)
        pending_warnings.clear()

    def __repr__(self) -> str:
        return f"<Report: {self.verdict}>"

    def _repr_html_(self) -> str:
        # An iframe isolates the styles from the notebook's. Without the base, its anchors would load the notebook.
        page = self.to_html().replace("<head>", '<head><base href="about:srcdoc">', 1)
        attributes = f'srcdoc="{escape(page)}" title="{escape(self.document.title)}"'
        return (
            f'<iframe {attributes} style="width:100%;height:80vh;min-height:500px;border:0;background:#fff"></iframe>'
        )


def list_input_files(data: Any, settings: Settings) -> list[Path]:
    """Return every local file that a report on `data` reads, and so must never overwrite."""
    return [*find_local_files(data), *find_local_files(settings.truth_file), *filter(None, [settings.logo])]
