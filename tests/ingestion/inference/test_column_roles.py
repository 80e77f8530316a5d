"""Column roles and score scales are inferred, or the error names the option that resolves the ambiguity."""

import numpy as np
import pandas as pd
import pytest
from helpers import (
    SIX_ROW_COUNTS,
    build_json_result,
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_finding_codes,
    get_metric_value,
    make_binary_predictions,
    make_csv,
    make_six_row_csv,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import log_loss

import reportgen

UNAMBIGUOUS_LAYOUTS = [
    ("Claim Id,Actual Denied,Predicted Denied", "{id},{y},{predicted}"),
    ("default,default_prob", "{y},{p}"),
    ("is_spam,spam_probability", "{y},{p}"),
    ("churned,churnScore", "{y},{p}"),
    ("TrueOutcome,ModelPrediction", "{y},{predicted}"),
    ("Obs,y,pred", "{id},{y},{p}"),
    ("label,credit_score,predicted", "{y},{noise},{predicted}"),
    ("label,logit,probability", "{y},{p}e1,{p}"),
    ("label,score", "tensor({y}),tensor({p})"),
    ("label,score", "np.int64({y}),np.float32({p})"),
    ("label,score", "{y},\"tensor({p}, device='cuda:0')\""),
    ('"actual" "score"', '"{id}" {y} {p}'),
    ("# y_true y_score", "{y:.18e} {p:.18e}"),
    ("# y_true,y_score", "{y:.18e},{p:.18e}"),
]
AMBIGUOUS_LAYOUTS = [
    (
        "label,true_label,net_score,net_prediction",
        "{y},{y},{p},{predicted}",
        {"predicted": "net_prediction"},
        "--predicted",
    ),
    ("is_spam,target,spam_prob", "{y},1,{p}", {"truth": "is_spam"}, "--truth"),
    ("is_fraud,label,score", "{y},{predicted},{p}", {"truth": "is_fraud", "predicted": "label"}, "--truth"),
    ("defaulted,class,prob", "{y},{predicted},{p}", {"truth": "defaulted"}, "--truth"),
    ("label,margin,churn_prob", "{y},{noise},{p}", {"score": "churn_prob"}, "--score"),
    ("actual,prediction,model_b_prediction", "{y},{y},{predicted}", {"predicted": "model_b_prediction"}, "--predicted"),
    ("actual,response,xgb_proba", "{y},{y},{p}", {"score": "xgb_proba"}, "--score"),
    ("actual,probability,score", "{y},{noise},{p}", {"score": "score"}, "--score"),
]


@pytest.mark.parametrize(("header", "row_format"), UNAMBIGUOUS_LAYOUTS)
def test_roles_are_inferred_without_options(header, row_format):
    assert get_confusion_counts(build_model_result(make_six_row_csv(header, row_format))) == SIX_ROW_COUNTS


@pytest.mark.parametrize(("header", "row_format", "options", "expected_flag"), AMBIGUOUS_LAYOUTS)
def test_ambiguous_column_raises_until_the_option_is_given(header, row_format, options, expected_flag):
    assert expected_flag in get_error_message(make_six_row_csv(header, row_format))
    assert get_confusion_counts(build_model_result(make_six_row_csv(header, row_format), **options)) == SIX_ROW_COUNTS


def test_perfect_model_is_accepted_without_an_alternative_column():
    assert get_confusion_counts(build_model_result(make_six_row_csv("actual,predicted", "{y},{y}"))) == (3, 0, 0, 3)


@pytest.mark.parametrize("row_format", ["{y},{p}", "{y} {p}", "{y}\t{p}"])
def test_headerless_file_keeps_its_first_row(row_format):
    csv_text = make_six_row_csv("", row_format).lstrip()
    assert "--truth" in get_error_message(csv_text)
    assert get_confusion_counts(build_model_result(csv_text, truth="1", score="2")) == SIX_ROW_COUNTS


def test_unused_weight_column_produces_a_finding():
    csv_text = make_six_row_csv("actual,score,weight", "{y},{p},{id}.5")
    assert "weight-not-used" in get_finding_codes(csv_text)
    assert "weight-not-used" not in get_finding_codes(csv_text, weight="weight")


@pytest.mark.parametrize("row_format", ["{y},{p:.1%}", "{y},{p:.2f}e2"])
@pytest.mark.parametrize("name", ["probability", "churn_prob", "pred_proba"])
def test_percentages_with_a_probability_name_are_probabilities(name, row_format):
    csv_text = make_six_row_csv(f"actual,{name}", row_format)
    model_result = build_model_result(csv_text)
    assert get_confusion_counts(model_result) == SIX_ROW_COUNTS
    # (0.1² + 0.2² + 0.55² + 0.55² + 0.05² + 0.25²) / 6
    assert get_metric_value(model_result, "brier") == pytest.approx(0.12)
    assert (
        get_confusion_counts(build_model_result(csv_text, threshold=80))
        == get_confusion_counts(build_model_result(csv_text, threshold=0.8))
        == (1, 0, 2, 3)
    )


def test_scores_up_to_100_without_a_probability_name_are_raw_scores():
    assert "cutoff-chosen-here" in get_finding_codes(make_six_row_csv("actual,score", "{y},{p:.2f}e2"))


@pytest.mark.parametrize(("extra_row", "expected_counts"), [("1,1.00001", (3, 1, 1, 2)), ("0,-1e-9", (2, 1, 1, 3))])
def test_rounding_error_outside_the_unit_interval_is_clipped(extra_row, expected_counts):
    assert (
        get_confusion_counts(build_model_result(make_six_row_csv("actual,score", "{y},{p}") + extra_row))
        == expected_counts
    )


@pytest.mark.parametrize("sentinel", ["-1", "-999", "99", "9999"])
def test_sentinel_among_probabilities_is_a_missing_prediction(sentinel):
    csv_text = make_six_row_csv("actual,score", "{y},{p}") + f"1,{sentinel}\n"
    assert all(fragment in get_error_message(csv_text) for fragment in ("line 8", sentinel, "--unanswered"))
    assert get_confusion_counts(build_model_result(csv_text, unanswered="skip")) == SIX_ROW_COUNTS
    assert get_confusion_counts(build_model_result(csv_text, unanswered="wrong")) == (2, 1, 2, 2)
    assert build_json_result(csv_text, rename_label=f"{sentinel}={sentinel}")["data"]["rows_used"] == 7


@pytest.mark.parametrize("class_count", [2, 4])
def test_logits_are_converted_with_softmax(class_count):
    generator = np.random.default_rng(0)
    truth = generator.integers(0, class_count, 300)
    logits = generator.normal(size=(300, class_count)) + np.eye(class_count)[truth] + generator.normal(0, 5, (300, 1))
    table = pd.DataFrame(logits).add_prefix("logit_").assign(label=truth)
    assert get_metric_value(build_model_result(table), "log_loss") == pytest.approx(
        log_loss(truth, softmax(logits, axis=1))
    )


def test_ambiguous_decimal_separator_requires_the_decimal_option():
    csv_text = make_csv("actual;predicted;factor", "0;0;2.000", "0;1;3.125", "1;0;1.500", "1;1;1.250")
    assert "--decimal" in get_error_message(csv_text, weight="factor")
    assert get_confusion_counts(build_model_result(csv_text, weight="factor", decimal="point")) == (1.25, 3.125, 1.5, 2)
    assert get_confusion_counts(build_model_result(csv_text, weight="factor", decimal="comma")) == (
        1250,
        3125,
        1500,
        2000,
    )


UNRELATED_COLUMN_NAMES = """label class target y outcome response score margin prob probability p confidence pred_age
    risk_score credit_score actual_price true_name obs reference expected count n weight id row model version fold
    split total is_member has_card prob_rain predicted_income logit age region notes""".split()  # noqa: SIM905
COLUMN_GENERATORS = {
    "flags": lambda generator, row_count: generator.integers(0, 2, row_count),
    "unit interval": lambda generator, row_count: generator.random(row_count),
    "normal": lambda generator, row_count: generator.normal(50, 30, row_count),
    "counts": lambda generator, row_count: generator.integers(1, 9, row_count),
    "row numbers": lambda generator, row_count: np.arange(row_count),
    "categories": lambda generator, row_count: generator.choice(["red", "green", "blue"], row_count),
    "constant": lambda generator, row_count: np.ones(row_count, int),
    "empty": lambda generator, row_count: np.full(row_count, np.nan),
}
STANDARD_HEADERS = [("actual", "probability"), ("y_true", "y_pred"), ("label", "score"), ("is_spam", "spam_prob")]


@pytest.mark.slow
@settings(max_examples=150)
@given(
    st.sampled_from(STANDARD_HEADERS),
    st.booleans(),
    st.dictionaries(
        st.sampled_from(UNRELATED_COLUMN_NAMES), st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=3
    ),
    st.randoms(),
)
def test_unrelated_columns_raise_an_error_or_change_no_metric(names, has_hard_labels, generator_names, random):
    base_table = make_binary_predictions(120).set_axis(names, axis=1)
    if has_hard_labels:
        base_table = pd.DataFrame(
            {names[0]: base_table[names[0]], "predicted": (base_table[names[1]] >= 0.5).astype(int)}
        )
        base_table = base_table.rename(columns={"is_spam": "truth"})
    generator = np.random.default_rng(1)
    extra_columns = {
        name: COLUMN_GENERATORS[generator_name](generator, 120)
        for name, generator_name in generator_names.items()
        if name not in base_table
    }
    table = base_table.assign(**extra_columns)
    try:
        model_result = build_model_result(table[random.sample(list(table), table.shape[1])].to_csv(index=False))
    except reportgen.ReportgenError as error:
        assert "--" in str(error)
    else:
        expected = build_model_result(base_table.to_csv(index=False))
        defined_metrics = {name: metric for name, metric in expected["metrics"].items() if metric["value"] is not None}
        assert model_result["counts"] == expected["counts"]
        assert {name: model_result["metrics"][name] for name in defined_metrics} == defined_metrics
