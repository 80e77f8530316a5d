"""Arrays passed to `reportgen.build` never collide with each other or with a column."""

import numpy as np
import pandas as pd
import pytest
from helpers import simulate_scores
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import reportgen

COLUMN_NAMES = st.sampled_from(
    [
        *("truth", "Truth", "actual", "score", "SCORE", "predicted", "weight", "by", "old", "Old", "new", "id", "fold"),
        *("split", "model", "count", "prob_0", "prob_1", "0", "1", "no", "a+b", "old (predicted)", "weight (argument)"),
        *("", " old ", "none", "é"),
    ]
)
ROW_COUNT = 80


@pytest.mark.slow
@settings(max_examples=120)
@given(
    model_names=st.lists(COLUMN_NAMES, min_size=1, max_size=3, unique=True),
    frame_names=st.lists(COLUMN_NAMES.filter(bool), max_size=4, unique=True),
    group_name=COLUMN_NAMES,
    seed=st.integers(0, 99),
)
def test_metrics_match_scikit_learn_for_any_names(model_names, frame_names, group_name, seed):
    generator = np.random.default_rng(seed)
    truth, signal = simulate_scores(generator, ROW_COUNT, prevalence=0.5)
    scores = {name: (signal + generator.random(ROW_COUNT)) / 2 for name in model_names}
    labels = {name: (scores[name] >= 0.45).astype(int) for name in reversed(model_names)}
    weights, groups = generator.uniform(0.5, 3, ROW_COUNT), np.arange(ROW_COUNT) % 2
    frame = pd.DataFrame({name: generator.normal(size=ROW_COUNT) for name in frame_names}) if frame_names else None
    result = reportgen.build(
        frame, truth=truth.astype(int), score=scores, predicted=labels, weight=weights, by={group_name: groups}
    ).to_dict()
    for name, model in zip(model_names, result["models"], strict=True):
        expected_auc = metrics.roc_auc_score(truth, scores[name], sample_weight=weights)
        expected_recall = metrics.recall_score(truth, labels[name], sample_weight=weights)
        assert model["metrics"]["roc_auc"]["value"] == pytest.approx(expected_auc)
        assert model["metrics"]["recall"]["value"] == pytest.approx(expected_recall)
        (group_results,) = model["groups"].values()
        expected_tp = weights[(groups == 1) & truth & (labels[name] == 1)].sum()
        assert group_results["1"]["counts"]["tp"] == pytest.approx(expected_tp)


@pytest.mark.parametrize("name", ["0", "no", "predicted", "actual"])
def test_an_argument_name_implies_no_role_or_class(name):
    truth, score = simulate_scores(np.random.default_rng(0), 200)
    frame = pd.DataFrame({"y_true": truth.astype(int), "probability": score})
    expected = pytest.approx(metrics.roc_auc_score(truth, score))
    for options in ({"score": {name: score}}, {"by": {name: np.arange(200) % 2}}):
        assert reportgen.build(frame, **options).to_dict()["models"][0]["metrics"]["roc_auc"]["value"] == expected


def test_a_weight_array_leaves_the_weight_column_intact():
    frame = pd.DataFrame({"actual": [1, 0] * 20, "predicted": [1, 0, 0, 0] * 10, "weight": ["light", "heavy"] * 20})
    model = reportgen.build(frame, weight=np.full(40, 2.5), by="weight").to_dict()["models"][0]
    assert model["groups"]["weight"]["light"]["counts"] == {"tp": 25, "fp": 0, "fn": 25, "tn": 0}


def test_a_column_of_the_frame_passed_as_an_array_keeps_its_name():
    frame = pd.DataFrame({"actual": [1, 0] * 20, "predicted": [1, 0, 0, 0] * 10, "region": ["N"] * 20 + ["S"] * 20})
    assert list(reportgen.build(frame, by=frame["region"]).to_dict()["models"][0]["groups"]) == ["region"]


def test_class_probabilities_argument_overrides_frame_columns():
    truth = ["cat", "dog", "emu"] * 10
    correct = pd.get_dummies(truth, dtype=float) * 0.7 + 0.1
    frame = pd.DataFrame({"actual": truth, "prob_cat": 0.9, "prob_dog": 0.05, "Prob_yak": 0.05})
    model = reportgen.build(frame, probabilities=correct).to_dict()["models"][0]
    assert (list(model["classes"]), model["metrics"]["accuracy"]["value"]) == (["cat", "dog", "emu"], 1)
    with pytest.raises(reportgen.OptionError, match="only one"):
        reportgen.build(frame, probabilities=correct, score="prob_cat")
