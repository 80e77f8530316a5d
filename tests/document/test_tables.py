"""Tests of the cells of every table against values computed with pandas and scikit-learn."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import FRAUD, SAMPLES, make_multiclass_predictions
from sample_reports import COSTS, build_report_with_history, make_tickets
from sklearn import metrics

import reportgen
from reportgen.document.blocks import Explorer, Note, Table, iter_blocks

FRAUD_FRAME = pd.read_csv(FRAUD)
# With dates, counts and costs are for a typical month of 365.25 / 12 days.
FRAUD_DATES = pd.to_datetime(FRAUD_FRAME.date)
MONTH_COUNT = ((FRAUD_DATES.max() - FRAUD_DATES.min()).days + 1) / (365.25 / 12)


def get_tables(report, anchor=None):
    """Return the tables of section `anchor`, or of the first screen, as {row heading: {column heading: cell}}."""
    sections = {section.anchor: section.blocks for section in report.document.sections}
    blocks = iter_blocks(sections[anchor] if anchor else report.document.lead)
    candidates = [block.table if isinstance(block, Explorer | Note) else block for block in blocks]
    return [
        {row[0].text: dict(zip(table.head[1:], row[1:], strict=True)) for row in table.rows}
        for table in candidates
        if isinstance(table, Table) and table.head
    ]


def assert_displays_value(text, expected):
    """Assert that `text` is `expected`, rounded to the number of digits in `text`."""
    if text == "<1":
        assert 0 < expected <= 0.5
        return
    digits = re.sub(r"[^\d.]", "", text)
    displayed_value = float(digits) * (-1 if text.startswith("−") else 1)
    tolerance = 0.5 * 10 ** -len(digits.partition(".")[2])
    assert displayed_value == pytest.approx(expected * (100 if text.endswith("%") else 1), abs=tolerance + 1e-9), text


def assert_row(row, expected):
    assert list(row) == list(expected)
    for heading, value in expected.items():
        assert_displays_value(row[heading].text, value)


def compute_confusion_counts(frame, y_pred):
    (tn, fp), (fn, tp) = metrics.confusion_matrix(frame.actual, y_pred, labels=[0, 1])
    return tp, fp, fn, tn


def compute_monthly_counts(threshold):
    return np.divide(compute_confusion_counts(FRAUD_FRAME, FRAUD_FRAME.score >= threshold), MONTH_COUNT)


def assert_expected_costs(current_cell, proposed_cell, current, proposed):
    """Assert that the cells show the costs of the counts, rounded, and with the proposed one never too optimistic."""
    current_cost, proposed_cost = (float(re.sub(r"\D", "", cell.text)) for cell in (current_cell, proposed_cell))
    assert current_cost == round(200 * current[2] + 10 * current[1], -1)
    assert -5 <= proposed_cost - (200 * proposed[2] + 10 * proposed[1]) <= 0.15 * proposed_cost


@pytest.fixture(scope="module")
def fraud_report():
    return reportgen.build(FRAUD_FRAME, event="fraud", by="channel", date="date", **COSTS)


def test_outcomes(fraud_report):
    tp, fp, fn, tn = compute_confusion_counts(FRAUD_FRAME, FRAUD_FRAME.score >= 0.5)
    [table] = get_tables(fraud_report, "outcomes")
    assert_row(table["Frauds"], {"Flagged": tp, "Not flagged": fn, "Total": tp + fn})
    assert_row(table["Other cases"], {"Flagged": fp, "Not flagged": tn, "Total": fp + tn})
    assert_row(table["Total"], {"Flagged": tp + fp, "Not flagged": fn + tn, "Total": len(FRAUD_FRAME)})
    assert [cell.small for cell in table["Frauds"].values()] == ["caught", "missed", ""]
    assert [cell.small for cell in table["Other cases"].values()] == ["false alarms", "rightly left alone", ""]


def test_baselines(fraud_report):
    tp, fp, fn, tn = compute_confusion_counts(FRAUD_FRAME, FRAUD_FRAME.score >= 0.5)
    base_rate, flagged_share = FRAUD_FRAME.actual.mean(), (tp + fp) / len(FRAUD_FRAME)
    visible_table, collapsed_table = get_tables(fraud_report, "baselines")
    table = visible_table | collapsed_table
    expected = {
        "Frauds caught": (tp / (tp + fn), 0, 1, flagged_share),
        "Other cases flagged": (fp / (fp + tn), 0, 1, flagged_share),
        "Other cases left alone": (tn / (fp + tn), 1, 0, 1 - flagged_share),
        "Answers that are right": (
            (tp + tn) / len(FRAUD_FRAME),
            1 - base_rate,
            base_rate,
            base_rate * flagged_share + (1 - base_rate) * (1 - flagged_share),
        ),
    }
    for name, values in expected.items():
        assert_row(table[name], dict(zip(("This model", "Flag nothing", "Flag all", "Guess"), values, strict=True)))
    assert_displays_value(table["Alerts that are right"]["This model"].text, tp / (tp + fp))


def test_cutoffs(fraud_report):
    for heading, row in get_tables(fraud_report, "cutoffs")[0].items():
        threshold = float(row["Cut-off"].text)
        tp, fp, _, _ = compute_monthly_counts(threshold)
        assert_displays_value(heading, tp + fp)
        assert_row(row, {"Caught": tp, "False alarms": fp, "Alerts right": tp / (tp + fp), "Cut-off": threshold})


def test_alert_explorer_bars(fraud_report):
    blocks = (block for section in fraud_report.document.sections for block in iter_blocks(section.blocks))
    for stop in next(block for block in blocks if isinstance(block, Explorer)).stops:
        tp, fp, fn, _ = compute_monthly_counts(float(stop.small.split()[-1].rstrip(".")))
        assert_row({bar.label: bar for bar in stop.bars}, {"Caught": tp, "Missed": fn, "False alarms": fp})


def test_cost_explorer():
    rows = get_tables(reportgen.build(FRAUD_FRAME), "cutoffs")[0]
    sorted_labels = FRAUD_FRAME.sort_values("score", ascending=False).actual
    for ratio in (10, 20, 50):
        min_cost = (ratio * (200 - sorted_labels.cumsum()) + (1 - sorted_labels).cumsum()).min()
        tp, fp = (int(rows[str(ratio)][name].text) for name in ("Caught", "False alarms"))
        # The calibrated threshold is not tuned to this sample, so it costs slightly more than the sample's minimum.
        assert min_cost <= ratio * (200 - tp) + fp <= 1.15 * min_cost


def test_change_table(fraud_report):
    [table] = get_tables(fraud_report)
    current, proposed = map(compute_monthly_counts, (0.5, fraud_report.recommendation.threshold))
    for heading, index in (("Frauds caught", 0), ("Frauds missed", 2), ("False alarms", 1)):
        assert_row(table[heading], {"Now": current[index], "Advised": proposed[index]})
    assert_expected_costs(*table["Expected cost, rounded"].values(), current, proposed)


def test_score_histogram(fraud_report):
    for heading, row in get_tables(fraud_report, "cutoffs")[-1].items():
        low, high = map(float, heading.split(" to "))
        bin_labels = FRAUD_FRAME.actual[FRAUD_FRAME.score.between(low, high, "both" if high == 1 else "left")]
        assert_row(row, {"Frauds": bin_labels.sum(), "Other cases": (1 - bin_labels).sum()})


def test_money(fraud_report):
    [table] = get_tables(fraud_report, "money")
    counts = [compute_monthly_counts(threshold) for threshold in (np.inf, 0.5, fraud_report.recommendation.threshold)]
    costs = [row.pop("Expected cost, rounded") for row in table.values()]
    for row, (_, fp, fn, _) in zip(table.values(), counts, strict=True):
        assert_row(row, {"Missed": fn, "False alarms": fp})
    assert_displays_value(costs[0].text, round(200 * counts[0][2], -1))
    assert_expected_costs(*costs[1:], *counts[1:])


def test_gains(fraud_report):
    for heading, row in get_tables(fraud_report, "cutoffs")[1].items():
        size = int(heading.replace(",", ""))
        tp = FRAUD_FRAME.nlargest(size, "score").actual.sum()
        assert_row(row, {"Frauds found": tp, "Against random (lift)": tp / size / FRAUD_FRAME.actual.mean()})


@pytest.mark.parametrize("anchor", ["groups", "periods"])
def test_groups_and_periods(fraud_report, anchor):
    keys = FRAUD_FRAME.channel if anchor == "groups" else pd.to_datetime(FRAUD_FRAME.date).dt.strftime("%b %Y")
    table, *score_tables = get_tables(fraud_report, anchor)
    assert set(table) == set(keys) and len(score_tables) == (anchor == "groups")
    for name, group in FRAUD_FRAME.groupby(keys):
        tp, fp, fn, tn = compute_confusion_counts(group, group.score >= 0.5)
        shares = {"Cases": len(group), "Base rate": group.actual.mean(), "Flagged": (tp + fp) / len(group)}
        rates = {"Caught": tp / (tp + fn), "Alerts right": tp / (tp + fp), "Wrongly flagged": fp / (fp + tn)}
        assert_row(table[name], shares | rates)
        for score_table in score_tables:
            roc_auc = {"Ranking (ROC AUC)": metrics.roc_auc_score(group.actual, group.score)}
            assert_row(
                score_table[name], roc_auc | {"It expects": group.score.mean(), "It turns out": group.actual.mean()}
            )


def test_groups_of_several_models():
    *_, recall_table, false_positive_table = get_tables(
        reportgen.build(FRAUD_FRAME, score=["score", "old_model"], by="channel"), "groups"
    )
    for name, group in FRAUD_FRAME.groupby("channel"):
        for table, true_label in ((recall_table, 1), (false_positive_table, 0)):
            assert_row(table[name], (group[group.actual == true_label][["score", "old_model"]] >= 0.5).mean().to_dict())


def test_calibration(fraud_report):
    for heading, row in get_tables(fraud_report, "calibration")[0].items():
        low, high = (float(end) / 100 for end in re.findall(r"\d+", heading))
        bin_rows = FRAUD_FRAME[FRAUD_FRAME.score.between(low, high, "both" if high == 1 else "left")]
        expected = {"Cases": len(bin_rows), "Chance it gave": bin_rows.score.mean()}
        assert_row(row, expected | {"Share that really were": bin_rows.actual.mean()})


def test_metrics_table(fraud_report):
    [table] = get_tables(fraud_report, "methods")
    assert_displays_value(
        table["Area under the ROC curve"]["Value"].text, metrics.roc_auc_score(FRAUD_FRAME.actual, FRAUD_FRAME.score)
    )
    assert_displays_value(
        table["F1 score"]["Value"].text, metrics.f1_score(FRAUD_FRAME.actual, FRAUD_FRAME.score >= 0.5)
    )
    assert_displays_value(table["Log loss"]["Value"].text, metrics.log_loss(FRAUD_FRAME.actual, FRAUD_FRAME.score))


def test_binary_comparison():
    report = reportgen.build(FRAUD_FRAME, score=["score", "old_model"], **COSTS)
    optimal_table, current_table, ranking_table, _ = get_tables(report, "comparison")
    for name in ("score", "old_model"):
        tp, fp, fn, _ = compute_confusion_counts(FRAUD_FRAME, FRAUD_FRAME[name] >= 0.5)
        expected = {"Caught": tp, "Missed": fn, "False alarms": fp, "Cost as tested": 200 * fn + 10 * fp}
        assert_row(current_table[name], expected)
        cumulative = FRAUD_FRAME.groupby(name).actual.agg(["sum", "size"])[::-1].cumsum()
        min_cost = (200 * (200 - cumulative["sum"]) + 10 * (cumulative["size"] - cumulative["sum"])).min()
        missed, false_alarms, cost = (
            int(re.sub(r"\D", "", optimal_table[name][heading].text))
            for heading in ("Missed", "False alarms", "Cost as tested")
        )
        assert min_cost <= cost == 200 * missed + 10 * false_alarms <= 1.15 * min_cost
        expected = {
            "ROC AUC": metrics.roc_auc_score(FRAUD_FRAME.actual, FRAUD_FRAME[name]),
            "Average precision": metrics.average_precision_score(FRAUD_FRAME.actual, FRAUD_FRAME[name]),
        }
        assert_row(ranking_table[name], expected)


def test_multiclass_comparison():
    frame = make_tickets()
    report = reportgen.build(frame, predicted=["keywords", "router"])
    is_correct_by_model = {name: frame[name] == frame.truth for name in ("keywords", "router")}
    for name, is_correct in is_correct_by_model.items():
        by_class = {"Answers right, counting each class equally": is_correct.groupby(frame.truth).mean().mean()}
        assert_row(get_tables(report, "comparison")[0][name], {"Answers that are right": is_correct.mean()} | by_class)
    pair = get_tables(report, "comparison")[1]["keywords − router"]
    assert_displays_value(
        pair["Accuracy"].text, is_correct_by_model["keywords"].mean() - is_correct_by_model["router"].mean()
    )
    discordant_counts = (
        (is_correct_by_model["keywords"] & ~is_correct_by_model["router"]).sum(),
        (is_correct_by_model["router"] & ~is_correct_by_model["keywords"]).sum(),
    )
    assert pair["Only one right"].text == f"{discordant_counts[0]} to {discordant_counts[1]}"


def test_confusion_matrix_and_class_metrics():
    frame = make_multiclass_predictions()
    y_pred = frame.filter(like="prob_").idxmax(axis=1).str.removeprefix("prob_")
    report, confusion_matrix = reportgen.build(frame), pd.crosstab(frame.truth, y_pred)
    precision, recall, f1, sizes = metrics.precision_recall_fscore_support(frame.truth, y_pred, average=None)
    for class_index, name in enumerate("abcd"):
        row = get_tables(report, "mixups")[-1][name]
        assert_row(dict(sorted(row.items())), confusion_matrix.loc[name].to_dict())
        assert_displays_value(row[name].small, recall[class_index])
        expected = {"Cases": sizes, "Recognised": recall, "Right when named": precision, "Both (F1)": f1}
        assert_row(
            get_tables(report, "classes")[0][name], {key: values[class_index] for key, values in expected.items()}
        )


def test_confusion_pairs_and_coverage():
    frame = pd.read_csv(SAMPLES / "digits.csv")
    probabilities = frame.filter(like="prob_").to_numpy()
    y_pred, confidences, report = probabilities.argmax(axis=1), probabilities.max(axis=1), reportgen.build(frame)
    for heading, row in get_tables(report, "mixups")[0].items():
        true_label, predicted_label = map(int, re.findall(r"\d", heading))
        is_confused = y_pred[frame.truth == true_label] == predicted_label
        assert_row(row, {"Cases": is_confused.sum(), "Share of that class": is_confused.mean()})
    for heading, row in get_tables(report, "certainty")[0].items():
        is_accepted = confidences >= float(row["Lowest confidence"].text)
        assert_displays_value(heading, is_accepted.mean())
        assert_displays_value(row["Right"].text, (y_pred == frame.truth)[is_accepted].mean())


def test_history():
    [table] = get_tables(build_report_with_history(), "history")
    for day, tp in {"1 Jan 2026": 240, "8 Jan 2026": 236, "15 Jan 2026": 180}.items():
        expected = {"Caught": tp / 300, "Alerts right": tp / (tp + 40), "Wrongly flagged": 40 / 2000}
        assert_row(table[day], expected)
