"""The static site's pages: the index, and each report's page and list of dates."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from urllib.parse import quote

from reportgen.batch.config import DATES_PAGE, INDEX_PAGE, LATEST_PAGE, BatchConfig, Job
from reportgen.batch.state import UNFINISHED_FAILURE, BuildRecord, ReportState, ReportStatus
from reportgen.environment import get_current_time
from reportgen.errors import OptionError, WriteError
from reportgen.evaluation.requirements import STEADY
from reportgen.filesystem import write_files_atomically
from reportgen.i18n.formatter import MessageFormatter
from reportgen.i18n.names import to_single_line
from reportgen.i18n.numbers import format_day
from reportgen.renderers.content import ReportContent
from reportgen.renderers.html import Link, SiteBar, load_stylesheet, render_page, replace_notice
from reportgen.settings import Settings

_INDEX_HREF = f"../{INDEX_PAGE}"
_SERIOUS_REASONS = ("failed", "worse", "missed", "serious", "rejected", "unchecked")
_SPARKLINE_WIDTH, _SPARKLINE_HEIGHT, _SPARKLINE_MARGIN = 120, 36, 4
# The y axis spans at least this much, so that noise does not look like a change.
_MIN_SPARKLINE_RANGE = 0.3


# Overrides of templates/html/site.html rely on the attribute names of Badge, Sparkline and Card.
@dataclass(frozen=True)
class Badge:
    """A status label. `tone` is its CSS class."""

    text: str
    tone: str


@dataclass(frozen=True)
class Sparkline:
    """A metric over time, in pixels. `target` is the y coordinate of the required value."""

    points: list[tuple[float, float]]
    target: float | None
    alt: str


@dataclass
class Card:
    """One report's entry on the index page."""

    title: str
    badges: list[Badge]
    lines: list[str] = field(default_factory=list)
    small: list[str] = field(default_factory=list)
    trend: Sparkline | None = None
    latest: Link | None = None
    dates: Link | None = None
    earlier: list[Link] = field(default_factory=list)

    @property
    def status(self) -> str:
        """The text of the most severe badge."""
        return self.badges[0].text

    @property
    def tone(self) -> str:
        """The tone of the most severe badge."""
        return self.badges[0].tone


def render_report_page(content: ReportContent, build_day: str) -> bytes:
    """Render `content` as HTML, with `build_day` and the site's navigation links at the top."""
    messages = content.context.messages.bind_namespace("site", day=date.fromisoformat(build_day))
    links = (
        Link(messages.format("all"), _INDEX_HREF),
        Link(messages.format("dates"), DATES_PAGE),
        Link(messages.format("to_latest"), LATEST_PAGE),
    )
    return render_page(content, content.settings.interactive, SiteBar(messages.format("made"), links)).encode()


def render_dates_page(job: Job, builds: Sequence[BuildRecord]) -> bytes:
    """Render the page that links to all `builds` of `job`, newest first."""
    messages = MessageFormatter(job.settings).bind_namespace("site")
    return messages.templates.render_template(
        "html/dates.html",
        title=to_single_line(job.title),
        heading=messages.format("dates_heading"),
        index=Link(messages.format("all"), _INDEX_HREF),
        editions=[(_create_build_link(build), build.verdict) for build in reversed(builds)],
        style=load_stylesheet(messages.templates),
    ).encode()


def list_attention_reasons(job: Job, state: ReportState, is_building: bool = False) -> list[str]:
    """Return every reason why `job` needs attention, from its result and its `state`, most severe first."""
    applies_by_reason = {
        "failed": bool(state.failure_kind and job.inputs) and not is_building,
        **dict.fromkeys(state.latest_status.attention_reasons if state.builds else (), True),
        "gone": not job.inputs,
        "stale": state.is_stale(job.stale_after_days) and bool(job.inputs),
        "unsent": any(pending.unsent_recipients for pending in state.outbox),
        "waiting": not (state.builds or state.failure_kind),
    }
    return [reason for reason, applies in applies_by_reason.items() if applies]


def build_notice(job: Job, state: ReportState) -> str:
    """Return the notice for the top of the latest report of `job`, or "" if that is current and complete."""
    result_notice = (state.status and state.status.notice) or ""
    reasons = [reason for reason in list_attention_reasons(job, state) if reason in ("failed", "gone", "stale")]
    if not reasons:
        return result_notice

    def format_notice(settings: Settings) -> str:
        messages = MessageFormatter(settings).bind_namespace("site")
        if state.failure_kind == UNFINISHED_FAILURE:
            sentences = [messages.format("notice", "unfinished", day=date.fromisoformat(state.failure_day))]
        else:
            sentences = _describe_run_problems(state, reasons, messages)
        return " ".join([messages.format("notice", "outdated"), *sentences, result_notice]).strip()

    try:
        return format_notice(job.settings)
    except OptionError:
        # An invalid override may be the cause of the failure.
        return format_notice(Settings())


def update_latest_page(site_directory: Path, job: Job, state: ReportState) -> None:
    """Add, replace or remove the notice on the latest page of `job`, if it has one, according to `state`."""
    path = site_directory / job.name / LATEST_PAGE
    try:
        page = path.read_bytes()
    except FileNotFoundError, NotADirectoryError:
        return
    except OSError as error:
        raise WriteError(f"Could not read {path}: {error.strerror}.") from None
    updated_page = replace_notice(page, build_notice(job, state))
    if updated_page != page:
        write_files_atomically({path: updated_page})


def write_index(config: BatchConfig, reports: Sequence[tuple[Job, ReportState]], building_name: str | None) -> None:
    """Write the index page of `reports`. `building_name` is the report that is being built, if any."""
    try:
        page = _render_index(config.site_settings, reports, building_name)
    except OptionError:
        # An invalid override fails the reports too, and the index must show that.
        page = _render_index(replace(config.site_settings, templates=None), reports, building_name)
        warnings.warn("The index page was written without the template overrides, which are invalid.", stacklevel=1)
    write_files_atomically({config.site_directory / INDEX_PAGE: page.encode()})


def _render_index(settings: Settings, reports: Sequence[tuple[Job, ReportState]], building_name: str | None) -> str:
    """Render the index page, with the `reports` that need attention first."""
    messages = MessageFormatter(settings).bind_namespace("site", today=get_current_time().date())
    cards = [_build_card(job, state, job.name == building_name, messages) for job, state in reports]
    cards.sort(key=lambda card: (card.tone != "serious", card.tone != "warning"))
    attention_count = sum(card.tone not in ("good", "note") for card in cards)
    heading_variant = "troubled" if attention_count else "fine"
    return messages.templates.render_template(
        "html/site.html",
        title=to_single_line(settings.title or messages.format("title")),
        scope=messages.format("scope"),
        heading=messages.format("heading", heading_variant, troubled=attention_count, total=len(cards)),
        earlier=messages.format("earlier"),
        key=messages.format_parts("key", trends=any(card.trend for card in cards), date=True),
        cards=cards,
        style=load_stylesheet(messages.templates),
    )


def _build_card(job: Job, state: ReportState, is_building: bool, messages: MessageFormatter) -> Card:
    reasons = list_attention_reasons(job, state, is_building)
    status = state.latest_status if state.builds else None
    messages = messages.bind_values(since=status.changed_since if status else None)
    badges = _build_badges(state, reasons, is_building, messages)
    card = Card(to_single_line(job.title), badges, _describe_run_problems(state, reasons, messages))
    if is_building:
        card.small.append(messages.format("building", day=date.fromisoformat(state.failure_day)))
    if any(pending.unconfirmed_recipients for pending in state.outbox):
        card.small.append(messages.format("unconfirmed"))
    if status is None:
        return card

    *earlier_builds, last_build = state.builds
    if {"failed", "gone", "old_input"} & set(reasons):
        card.lines.append(messages.format("last_result", text=" ".join(status.summary_lines)))
    else:
        card.lines += status.summary_lines
    if len(status.metric_values) > 1:
        alt_text = messages.format("trend", last_build.metric_name, values=status.metric_values)
        card.trend = _build_sparkline(status, alt_text)
    latest_text = messages.format("latest", day=date.fromisoformat(last_build.day))
    card.latest = Link(latest_text, quote(f"{job.name}/{LATEST_PAGE}"))
    card.earlier = [_create_build_link(build, f"{job.name}/") for build in reversed(earlier_builds)]
    card.dates = Link(messages.format("earlier"), quote(f"{job.name}/{DATES_PAGE}")) if earlier_builds else None
    return card


def _build_badges(
    state: ReportState, reasons: Sequence[str], is_building: bool, messages: MessageFormatter
) -> list[Badge]:
    """Return a badge for each of the attention `reasons`, or else one that says that the report is healthy."""
    badges = [
        Badge(messages.format("badge", reason), "serious" if reason in _SERIOUS_REASONS else "warning")
        for reason in reasons
    ]
    if is_building:
        return [*badges, Badge(messages.format("badge", "building"), "note")]
    if badges or not state.builds:
        return badges
    if improvement := state.latest_status.improvement:
        return [Badge(messages.format("badge", improvement), "good" if improvement == "better" else "note")]
    if state.latest_status.is_steady:
        return [Badge(messages.format("badge", "steady"), "good")]
    # With no trend, the rule "steady" has passed on a first run, which checks nothing.
    if state.builds[-1].requirements.keys() - {STEADY}:
        return [Badge(messages.format("badge", "met"), "good")]
    return [Badge(messages.format("badge", "fresh"), "note")]


def _describe_run_problems(state: ReportState, reasons: Sequence[str], messages: MessageFormatter) -> list[str]:
    """Return a sentence for each of the `reasons` that concerns the runs rather than the model."""
    first_unsent_day = next((pending.day for pending in state.outbox if pending.unsent_recipients), "")
    days_by_reason = {"failed": state.failure_day, "stale": state.input_changed_at[:10], "unsent": first_unsent_day}
    sentences = []
    for reason in reasons:
        if reason in (*days_by_reason, "gone", "old_input", "unclear"):
            day = date.fromisoformat(days_by_reason[reason]) if reason in days_by_reason else None
            sentences.append(messages.format("trouble", reason, day=day, kind=state.failure_kind))
    return sentences


def _build_sparkline(status: ReportStatus, alt_text: str) -> Sparkline:
    values, required_value = status.metric_values, status.required_value
    plotted_values = values if required_value is None else [*values, required_value]
    midpoint = (min(plotted_values) + max(plotted_values)) / 2
    value_range = max(max(plotted_values) - min(plotted_values), _MIN_SPARKLINE_RANGE)

    def compute_y(value: float) -> float:
        plot_height = _SPARKLINE_HEIGHT - 2 * _SPARKLINE_MARGIN
        return round(_SPARKLINE_HEIGHT / 2 - (value - midpoint) / value_range * plot_height, 1)

    x_step = (_SPARKLINE_WIDTH - 2 * _SPARKLINE_MARGIN) / (len(values) - 1)
    points = [(round(_SPARKLINE_MARGIN + index * x_step, 1), compute_y(value)) for index, value in enumerate(values)]
    return Sparkline(points, None if required_value is None else compute_y(required_value), alt_text)


def _create_build_link(build: BuildRecord, path_prefix: str = "") -> Link:
    return Link(format_day(date.fromisoformat(build.day)), quote(path_prefix + build.page_name))
