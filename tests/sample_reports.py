"""Sample reports that together cover every section, and a plain-text form of a Document for snapshots."""

import os
from unittest import mock

import numpy as np
import pandas as pd
from helpers import (
    ALL_OPTIONS,
    FRAUD,
    SAMPLES,
    make_binary_predictions,
    make_clustered_predictions,
    make_multiclass_predictions,
    make_predictions_from_counts,
)

from reportgen import build
from reportgen.charts.chart_types import Heatmap, IconArray, IntervalChart, LineChart
from reportgen.document.blocks import Columns, Details, Explorer, Facts, Figure, Note, Paragraph, Table

COSTS = {"cost_miss": 200, "cost_false_alarm": 10, "currency": "$"}


def make_tickets():
    """Return 900 dated support tickets in three classes, with the predictions of two models."""
    generator = np.random.default_rng(2)
    frame = make_multiclass_predictions(900, ["billing", "delivery", "refund"], seed=2)
    predicted_labels = frame.filter(like="prob_").idxmax(axis=1).str.removeprefix("prob_")
    return pd.DataFrame(
        {
            "truth": frame.truth,
            "router": predicted_labels,
            "keywords": predicted_labels.where(generator.random(900) < 0.7, "billing"),
            "team": generator.choice(["day", "night"], 900),
            "opened": np.datetime64("2026-01-05") + np.asarray(generator.integers(0, 60, 900), "timedelta64[D]"),
        }
    )


def make_degrading_predictions():
    """Return six months of predictions whose recall falls every month."""
    months = [
        make_predictions_from_counts(160 - 12 * index, 40, 40 + 12 * index, 360, day=f"2026-{index + 1:02}-01")
        for index in range(6)
    ]
    return pd.concat(months, ignore_index=True)


def build_report_with_history():
    """Return the last of three weekly reports that share a history, in which recall drops."""
    for week, tp in enumerate([240, 236, 180]):
        with mock.patch.dict(os.environ, SOURCE_DATE_EPOCH=str(1767225600 + week * 7 * 86400)):
            report = build(make_predictions_from_counts(tp, 40, 300 - tp, 1960), history="runs")
            # The document is cached, so its footer keeps this date.
            assert report.document
    return report


def make_weighted_sample():
    """Return predictions whose negatives have a weight of 10, with every 40th score missing."""
    frame = make_binary_predictions(800, prevalence=0.4)
    return frame.assign(w=np.where(frame.actual, 1, 10), score=frame.score.where(frame.index % 40 > 0))


def make_monthly_scores(separations):
    """Return 1,500 rows for each month, whose classes are separated by that month's entry in `separations`."""
    months = [
        make_binary_predictions(1500, seed=index, separation=separation).assign(day=f"2026-{index + 1:02}-15")
        for index, separation in enumerate(separations)
    ]
    return pd.concat(months, ignore_index=True)


def make_two_models(challenger_separation):
    """Return the scores of a champion with a class separation of 1, and of a challenger in the column `new`."""
    frame, generator = make_binary_predictions(3000, separation=1), np.random.default_rng(7)
    logits = generator.normal(size=len(frame)) + challenger_separation * (frame.actual - 0.5)
    return frame.assign(new=1 / (1 + np.exp(-logits)))


def make_error_slice():
    """Return predictions in five folds, whose scores are too low where `device` is "tablet"."""
    frame, generator = make_binary_predictions(4000, separation=2.5), np.random.default_rng(3)
    frame = frame.assign(device=generator.choice(["phone", "tablet", "desktop"], 4000), fold=np.arange(4000) % 5)
    return frame.assign(score=frame.score.where(frame.device != "tablet", frame.score / 4))


# By the name of the snapshot file: a function that builds the report.
REPORTS = {
    "collapsed": lambda: build(make_monthly_scores([2, 2, 2, 2, 0.001, 0.001]), date="day", **COSTS),
    "recovered": lambda: build(make_monthly_scores([2, 2, 0.5, 2, 2]), date="day", brief=True, **COSTS),
    "challenger_leaks": lambda: build(make_two_models(9), score=["score", "new"], brief=True),
    "challenger_ties": lambda: build(make_two_models(1), score=["score", "new"], brief=True),
    "goals_conflict": lambda: build(make_binary_predictions(), min_recall=0.95, min_precision=0.9, brief=True),
    "unprofitable": lambda: build(make_binary_predictions(), cost_miss=20, cost_action=30, brief=True),
    "weak_slice": lambda: build(
        make_error_slice(), weak_spots=True, examples=2, show="device", sections=["spots", "examples", "folds"]
    ),
    "multiclass_goal": lambda: build(make_multiclass_predictions(), min_accuracy=0.95, examples=1, brief=True),
    "fraud": lambda: build(FRAUD, subject="transaction", event="fraud"),
    "every_option": lambda: build(FRAUD, **ALL_OPTIONS),
    "costs": lambda: build(FRAUD, event="fraud", **COSTS),
    "cancer": lambda: build(SAMPLES / "breast_cancer.csv", subject="tumour", require="recall>=0.99"),
    "digits": lambda: build(SAMPLES / "digits.csv", subject="image"),
    "tickets": lambda: build(make_tickets(), predicted=["keywords", "router"], by="team", date="opened"),
    "tiny": lambda: build(SAMPLES / "ninety_wide_net.csv"),
    "nothing_flagged": lambda: build(SAMPLES / "ninety_flags_nothing_rare.csv"),
    "useless": lambda: build(make_binary_predictions(separation=0.001, prevalence=0.5)),
    "reversed": lambda: build(make_binary_predictions().assign(score=lambda frame: 1 - frame.score)),
    "ranks": lambda: build(
        make_binary_predictions().assign(score=lambda frame: 850 - 500 * frame.score), lower_is_positive=True
    ),
    "one_class": lambda: build(make_binary_predictions(200).assign(actual=0)),
    "weighted": lambda: build(make_weighted_sample(), weight="w"),
    "worsening": lambda: build(make_degrading_predictions(), date="day", **COSTS),
    "history": build_report_with_history,
    "switch": lambda: build(
        FRAUD, score=["old_model", "score"], event="fraud", by="channel", date="date", capacity="50/month", **COSTS
    ),
    "campaign": lambda: build(
        make_binary_predictions(10_000, prevalence=0.15),
        cost_miss=600,
        cost_action=30,
        success_rate=0.3,
        volume="50000/month",
    ),
    "clinical": lambda: build(SAMPLES / "breast_cancer.csv", terms="clinical", prevalence=0.02, brief=True),
    "visits": lambda: build(make_clustered_predictions(0), subject="visit", min_accuracy=0.9, brief=True),
    "alerts_only": lambda: build(
        make_binary_predictions().assign(actual=lambda frame: frame.actual * (frame.score > 0.5))
    ),
    "on_duckdb": lambda: build(make_binary_predictions(), engine="duckdb"),
}


def format_document(document):
    """Return all the text and numbers of `document`, in the format of the snapshot files."""
    lines = [document.title, document.scope, f"# {document.verdict}", *_format_blocks(document.lead)]
    for section in document.sections:
        lines += [
            "",
            f"## {section.anchor}: {section.question}",
            f"### {section.answer}",
            *_format_blocks(section.blocks),
        ]
    return "\n".join(line.rstrip() for line in [*lines, "", document.footer]) + "\n"


def _format_blocks(blocks):
    for block in blocks:
        match block:
            case Paragraph():
                yield f"(small) {block.text}" if block.is_small else block.text
            case Note():
                yield f"[{block.tone}] " + " | ".join(filter(None, [block.label, block.title, block.text, block.small]))
                yield from _format_blocks(filter(None, [block.table]))
            case Facts():
                yield from (f"* {fact.figure} | {fact.text} | {fact.small}" for fact in block.facts)
                yield f"(small) {block.small}"
            case Table():
                yield f"Table: {block.title}"
                yield "  " + " | ".join(block.head)
                yield from ("  " + " | ".join(map(_format_cell, row)) for row in block.rows)
            case Figure():
                yield f"Figure {block.name}: {block.title} | {block.alt} | {block.caption}"
                yield from (f"  {line}" for line in _format_chart(block.chart))
            case Explorer():
                yield f"Picker: {block.prompt}"
                for stop in block.stops:
                    text = " ".join(filter(None, [stop.title, stop.text, stop.small]))
                    bars = ", ".join(f"{bar.label} {bar.text} ({bar.share:.2f})" for bar in stop.bars)
                    yield f"  {'>' if stop.is_chosen else '-'} {stop.label}: {text} | {bars}"
                yield from _format_blocks([block.table])
            case Columns():
                yield from _format_blocks(block.blocks)
            case Details():
                yield f"Folded: {block.summary}"
                yield from (f"  {line}" for line in _format_blocks(block.blocks))
            case _:
                raise AssertionError(f"No snapshot format is defined for {block}")


def _format_cell(cell):
    return cell.text + (f" ({cell.small})" if cell.small else "") + (f" <{cell.tone}>" if cell.tone else "")


def _format_chart(chart):
    match chart:
        case LineChart():
            axes = chart.y_axis, chart.x_axis
            yield " by ".join(f"{axis.title} [{axis.minimum:.3g}, {axis.maximum:.3g}]" for axis in axes)
            for line in chart.lines:
                mean = f"({np.mean(line.x):.3g}, {np.mean(line.y):.3g})"
                yield f"line {line.label!r}: {len(line.x)} points around {mean}"
            yield from (f"marker {marker.label!r}: ({marker.x:.3g}, {marker.y:.3g})" for marker in chart.markers)
        case IntervalChart():
            yield f"{chart.x_axis.title}, {chart.overall_label}"
            for row in chart.rows:
                suffix = " !" if row.is_highlighted else ""
                yield f"{row.label}: {row.value:.3g} [{row.lower_bound:.3g}, {row.upper_bound:.3g}]{suffix}"
        case Heatmap():
            for row_index, label in enumerate(chart.row_labels):
                cells = [
                    f"{chart.column_labels[cell.column_index]}: {cell.text_candidates[0]}"
                    for cell in chart.cells
                    if cell.row_index == row_index
                ]
                yield f"{label} | {', '.join(cells)}"
        case IconArray():
            groups = chart.false_negatives, chart.true_positives, chart.false_positives, chart.true_negatives
            yield "; ".join([chart.box_label, *(f"{group.label}: {group.icon_count} marks" for group in groups)])
        case _:
            raise AssertionError(f"No snapshot format is defined for {chart}")
