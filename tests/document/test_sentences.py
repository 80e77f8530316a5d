"""Property tests that report text is accurate, well formed and readable, and tests of the icon array."""

import re

import pandas as pd
import pytest
from helpers import generate_small_tables, get_first_screen_text, get_report_prose, make_predictions_from_counts
from hypothesis import given
from hypothesis import strategies as st
from sample_reports import REPORTS

import reportgen
from reportgen.document.binary import compute_cases_per_icon
from reportgen.document.blocks import find_figures
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix


def split_sentences(texts):
    return [sentence for text in texts for sentence in re.split(r"(?<=[.?])\s+", text)]


def assert_well_formed(report):
    """Assert that `report` shows no raw value or wrong plural, and has no sentence of more than 25 words."""
    document_repr = re.sub(r"\b\w+=None", "", repr(report.document))
    assert not re.search(r"\b(nan|inf|None(?! (is|was)|, in))\b|\{\{|np\.", re.sub(r"np\.float64", "", document_repr))
    for sentence in split_sentences(get_report_prose(report)):
        assert not re.search(
            r"(?<![\d.,])1 (more |fewer |positive |negative )?(cases|alerts|false alarms|rows|mistakes|times)", sentence
        )
        assert not re.search(r"(?<![\d.,])([02-9]|\d\d+) (case|alert|false alarm|row|mistake)\b", sentence)
        assert not re.search(r" [,.]|\.\.|-\d[\d.]* (more|fewer|cases|false)", sentence), sentence
        assert len(sentence.split()) <= 25, sentence
    assert report.to_json()


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "weight": st.just("w"),
        "threshold": st.sampled_from([0, 0.3, 1, 2]),
        "lower_is_positive": st.booleans(),
        "beta": st.just(2),
        "min_recall": st.sampled_from([0.5, 1]),
        "min_precision": st.sampled_from([0.5, 1]),
        "capacity": st.sampled_from([1, "30%"]),
        "prevalence": st.sampled_from([0.001, 0.9]),
        "by": st.sampled_from(["g", "w"]),
        "date": st.just("day"),
        "require": st.sampled_from(["precision>0.5", "mcc>=0", "roc_auc>0.7", "npv>=0.9"]),
        "score": st.just(["score", "other"]),
        "cluster": st.just("ward"),
        "volume": st.sampled_from(["1/year", "50000/day"]),
        "min_accuracy": st.sampled_from([0.6, 1]),
        "terms": st.just("clinical"),
    },
)
COSTS = st.sampled_from(
    [
        {},
        {},
        {"cost_miss": 5, "cost_false_alarm": 1},
        {"amount": "size_of_loss", "cost_false_alarm": 0},
        {"cost_miss": 0, "cost_false_alarm": 2},
        {"amount": "size_of_loss", "cost_action": 9, "success_rate": 0.5},
    ]
)


@pytest.mark.slow
@given(
    generate_small_tables(has_both_classes=False),
    st.sampled_from([1, 8]),
    st.sampled_from(["scores", "labels", "ranks"]),
    OPTIONS,
    COSTS,
)
def test_binary_text_holds_for_any_input(frame, copy_count, prediction_type, options, costs):
    frame = pd.concat([frame] * copy_count, ignore_index=True)
    frame = frame.assign(
        g=frame.size_of_loss % 2, day=pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.size_of_loss, "D")
    )
    frame = frame.assign(ward=frame.index % 7, **({"fold": frame.index % 3} if copy_count > 1 else {}))
    frame["other"], options = frame.w / 9, {"score": "score"} | options
    if prediction_type == "labels":
        frame["predicted"] = (frame.pop("score") >= 0.5).astype(int)
        options = {
            key: value for key, value in options.items() if key not in ("threshold", "lower_is_positive", "score")
        }
    elif prediction_type == "ranks":
        frame["score"] = frame.score * 40 - 7
        options.pop("require", None)
    assert_well_formed(reportgen.build(frame, **options, **costs, checked="alerts"))
    report = reportgen.build(frame, **options, **costs, checked="all")
    assert_well_formed(report)

    counts, first_screen_text = report.analysis.basis.model.outcomes, get_first_screen_text(report)
    answers = {section.anchor: section.answer for section in report.document.sections}
    assert ("100% of positive cases are caught" in first_screen_text) == (counts.tp > 0 and counts.fn == 0)
    assert (" 0% of positive cases are caught" in first_screen_text) == (counts.tp == 0 and counts.fn > 0)
    assert ("no mistakes" in answers["outcomes"]) == (counts.fp + counts.fn == 0)
    if answers.get("baselines", "").startswith("Yes"):
        assert counts.tp / counts.positives > counts.fp / counts.negatives
    assert answers.get("calibration", "").startswith("No") == any(
        finding.code == "miscalibrated" for finding in report.analysis.findings
    )


@pytest.mark.slow
@given(
    st.lists(st.tuples(*[st.sampled_from("abcdefgh")] * 3, st.floats(0.1, 1)), max_size=40),
    st.sets(st.sampled_from("gwdmcars")),
)
def test_multiclass_text_holds_for_any_input(rows, flags):
    frame = pd.DataFrame(
        [("a", "a", "a", 1.0), ("a", "b", "c", 0.5), ("a", "c", "b", 0.5), *rows],
        columns=["truth", "pred", "alt", "conf"],
    )
    frame = frame.assign(
        g=frame.index % 2, day=pd.Timestamp("2026-01-01") + pd.to_timedelta(frame.index, "D"), w=frame.conf
    )
    options_by_flag = {
        "g": {"by": "g"},
        "w": {"weight": "w"},
        "d": {"date": "day"},
        "m": {"predicted": ["pred", "alt"]},
    }
    options_by_flag |= {"c": {"cluster": "g"}, "a": {"min_accuracy": 0.5}, "r": {"require": "accuracy>0.6"}, "s": {}}
    # The flag "s" adds correct rows, since random predictions always lead to a blocking finding.
    frame = pd.concat(
        [frame, *[frame.assign(pred=frame.truth, alt=frame.truth)] * 4 * ("s" in flags)], ignore_index=True
    )
    options = {key: value for flag in flags for key, value in options_by_flag[flag].items()}
    # Random letters can resemble two label encodings, so map every label to itself.
    class_labels = sorted({*frame.truth, *frame.pred})
    report = reportgen.build(frame, rename_label=[f"{label}={label}" for label in class_labels], **options)
    assert_well_formed(report)
    assert ("100% of answers are right" in get_first_screen_text(report)) == (frame.truth == frame.pred).all()


def count_syllables(word):
    return max(len(re.findall("[aeiouy]+", re.sub("(?<![aeiouyl])e[sd]?$", "", word.lower()))), 1)


@pytest.mark.slow
@pytest.mark.parametrize("name", REPORTS)
def test_visible_text_reads_at_grade_nine_or_lower(name):
    report = REPORTS[name]()
    assert_well_formed(report)
    sentences = split_sentences(get_report_prose(report, include_collapsed=False))
    words = [word.strip(".,:;?“”()") for sentence in sentences for word in sentence.split()]
    flesch_kincaid_grade = (
        0.39 * len(words) / len(sentences) + 11.8 * sum(map(count_syllables, words)) / len(words) - 15.59
    )
    assert flesch_kincaid_grade <= 9


def build_icon_array(*confusion_counts):
    report = reportgen.build(make_predictions_from_counts(*confusion_counts))
    return find_figures(report.document.lead)[0].chart


def get_icon_counts(chart):
    groups = chart.true_positives, chart.false_positives, chart.false_negatives, chart.true_negatives
    return [group.icon_count for group in groups]


def test_icon_array_has_one_icon_per_case_for_small_samples():
    assert get_icon_counts(build_icon_array(4, 6, 0, 190)) == [4, 6, 0, 190]


def test_icon_array_keeps_small_counts_and_truncates_true_negatives():
    chart = build_icon_array(305, 1, 185, 50_000)
    assert compute_cases_per_icon(BinaryConfusionMatrix(305, 1, 185, 50_000)) == 5
    assert get_icon_counts(chart)[:3] == [61, 1, 37]
    assert chart.true_negatives.is_truncated and chart.true_negatives.label == "50,000 rightly left alone"
