"""Comparing models on the same rows: DeLong's and McNemar's paired tests, and wins over cross-validation folds."""

from collections.abc import Mapping, Sequence

from reportgen.aggregation.pairs import PairSums
from reportgen.evaluation.result import AnyModel, FoldResults, PairedComparison
from reportgen.stats.hypothesis_tests import (
    SIGNIFICANCE_LEVEL,
    PairedTestResult,
    adjust_test_for_clusters,
    apply_holm_correction,
    run_delong_test,
    run_mcnemar_test,
)
from reportgen.stats.numeric import TOLERANCE

# By metric: its value in each fold, or None where it is undefined.
type FoldValues = Mapping[str, Sequence[float | None]]


def compare_models(models: Sequence[AnyModel], pairs: Sequence[PairSums]) -> tuple[PairedComparison, ...]:
    """Return the paired tests for each of the `pairs` of `models`, with Holm's correction over all pairs."""
    auc_tests = [_compare_roc_aucs(models, pair) for pair in pairs]
    decision_tests = [_compare_decisions(pair, models[0].outcomes.total) for pair in pairs]
    auc_p_values = apply_holm_correction([test.p_value if test else 1.0 for test in auc_tests])
    decision_p_values = apply_holm_correction([test.p_value for test in decision_tests])
    return tuple(
        PairedComparison(
            model_names=(models[pair.first_index].name, models[pair.second_index].name),
            roc_auc=auc_tests[index],
            decisions=decision_tests[index],
            discordant_counts=(pair.only_first_correct, pair.only_second_correct),
            is_roc_auc_significant=auc_p_values[index] < SIGNIFICANCE_LEVEL,
            is_decisions_significant=decision_p_values[index] < SIGNIFICANCE_LEVEL,
        )
        for index, pair in enumerate(pairs)
    )


def _compare_roc_aucs(models: Sequence[AnyModel], pair: PairSums) -> PairedTestResult | None:
    first, second = (models[index].metrics["roc_auc"].value for index in (pair.first_index, pair.second_index))
    if pair.delong_variance is None or first is None or second is None:
        return None
    return adjust_test_for_clusters(run_delong_test(first - second, pair.delong_variance), pair.auc_jackknife_variance)


def _compare_decisions(pair: PairSums, case_count: float) -> PairedTestResult:
    test = run_mcnemar_test(pair.only_first_correct, pair.only_second_correct, case_count, pair.case_weight)
    return adjust_test_for_clusters(test, pair.accuracy_jackknife_variance)


def summarize_folds(column: str, models: Mapping[str, FoldValues]) -> FoldResults:
    """Count the folds of `column` that each of `models` wins: on ROC AUC if all have it, or else on accuracy."""
    metric = "roc_auc" if all("roc_auc" in values for values in models.values()) else "accuracy"
    folds = list(zip(*(values[metric] for values in models.values()), strict=True))
    win_counts = dict.fromkeys(models, 0)
    for fold in folds if len(models) > 1 else ():
        (second_best, _), (best, winner) = sorted(zip((value or 0.0 for value in fold), models, strict=True))[-2:]
        win_counts[winner] += best > second_best + TOLERANCE
    defined_values = {
        name: {key: tuple(value for value in values if value is not None) for key, values in metrics.items()}
        for name, metrics in models.items()
    }
    return FoldResults(column, len(folds), defined_values, metric, win_counts)
