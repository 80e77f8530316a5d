"""A column of sampling weights is refused until --weight names it or is "none". A measurement is accepted."""

import numpy as np
import pytest
from helpers import (
    build_model_result,
    get_confusion_counts,
    get_error_message,
    get_finding_codes,
    make_predictions_from_counts,
)

COUNTS = (80, 20, 20, 80)
GENERATOR = np.random.default_rng(0)
IS_NEGATIVE = np.repeat([False, True, False, True], COUNTS)
STRATUM_WEIGHTS = np.where(IS_NEGATIVE, 50, 1)
CONTINUOUS_WEIGHTS = GENERATOR.lognormal(2, 1, 200)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, STRATUM_WEIGHTS) for name in ("sample_weight", "SampleWeight", "weight", "wt", "w")),
        *((name, CONTINUOUS_WEIGHTS) for name in ("survey_wt", "test_sample_weights", "ipw", "Sampling Weight")),
        ("weight", CONTINUOUS_WEIGHTS / CONTINUOUS_WEIGHTS.mean()),
        ("weight", np.where(IS_NEGATIVE, 33.3, 2.5)),
    ],
)
def test_sampling_weights_are_refused_until_the_option_is_given(name, values):
    table = make_predictions_from_counts(*COUNTS, **{name: values})
    message = get_error_message(table)
    assert name in message and "--weight none" in message
    assert get_confusion_counts(build_model_result(table, weight="none")) == COUNTS
    assert "weight-not-used" not in get_finding_codes(table, weight="none")
    precision = build_model_result(table, weight=name)["metrics"]["precision"]["value"]
    assert precision == pytest.approx(values[:80].sum() / values[:100].sum())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("weight", GENERATOR.normal(78, 14, 200).round(1)),
        ("weight", GENERATOR.integers(45, 130, 200)),
        ("Weight", GENERATOR.integers(900, 4800, 200)),
        ("birth_weight", STRATUM_WEIGHTS),
        ("sample_weight", np.ones(200)),
        ("sample_weight", np.where(IS_NEGATIVE, "light", "heavy")),
        ("w", GENERATOR.normal(1, 2, 200)),
    ],
)
def test_other_columns_are_not_sampling_weights(name, values):
    table = make_predictions_from_counts(*COUNTS, **{name: values})
    assert get_confusion_counts(build_model_result(table)) == COUNTS


@pytest.mark.parametrize("engine", ["memory", "duckdb"])
def test_weights_that_vary_only_after_the_sample_are_refused(engine):
    csv_text = "actual,predicted,sample_weight\n" + "1,1,1\n0,1,1\n" * 20_000 + "0,0,50\n1,0,50\n" * 10
    assert "--weight sample_weight" in get_error_message(csv_text, engine=engine, count="none")


def test_weights_are_refused_beside_a_count_column():
    csv_text = "actual,predicted,n,sample_weight\n1,1,80,1\n0,1,20,1\n1,0,3,50\n0,0,80,50\n"
    assert "--weight sample_weight" in get_error_message(csv_text, count="n")
