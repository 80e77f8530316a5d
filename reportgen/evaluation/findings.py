"""Findings: the checks that run on every report. docs/methods.md gives each rule."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from reportgen.evaluation.binary_result import BinaryModel, ThresholdSource
from reportgen.evaluation.calibration import is_explained_by_label_delay
from reportgen.evaluation.multiclass_result import MulticlassModel
from reportgen.evaluation.result import AnyEvaluation, AnyModel, ErrorSliceSearch, Finding, Severity, Skill
from reportgen.evaluation.skill import MIN_CASE_COUNT, get_minority_effective_size
from reportgen.evaluation.trend_result import LabelDelaySignal, Trend, TrendVerdict
from reportgen.ingestion.predictions import Provenance
from reportgen.settings import Settings

# A task's own checks on one model.
type ModelCheck = Callable[[AnyModel, Settings], Iterable[Finding]]

MAJORITY_SHARE_THRESHOLD = 0.8
MIN_EXCLUDED_SHARE = 0.01
_SERIOUS_MISSING_PREDICTION_SHARE = 0.5
_SUSPICIOUS_ROC_AUC = 0.999
_MIN_TRUE_POSITIVES_WITHOUT_MISS = 100
# Accuracy is a warning if it exceeds minority recall (binary) or balanced accuracy (multiclass) by this much.
_MISLEADING_BINARY_ACCURACY, _MISLEADING_MULTICLASS_ACCURACY = 0.35, 0.15
_SEVERITY_ORDER = ("serious", "warning", "note")
_SKILL_CODES = {
    Skill.SINGLE_CLASS: "one-class",
    Skill.REVERSED: "scores-reversed",
    Skill.CHANCE_LEVEL: "no-better-than-guessing",
    Skill.UNDETERMINED: "no-better-than-guessing",
}
# These describe the rows, so they are not repeated for each model.
_SHARED_CODES = ("one-class", "truth-only-for-alerts")
# These need groups or periods.
BREAKDOWN_CODES = (
    "group-gap",
    "groups-differ",
    "outcomes-still-arriving",
    "changed-over-time",
    "outputs-moved",
    "mix-shift",
)


class FindingRule(NamedTuple):
    """A finding's default `severity`, and the codes of the findings that would account for it."""

    severity: Severity
    explained_by: tuple[str, ...] = ()


# By code, most serious first.
FINDING_RULES = {
    "truth-only-for-alerts": FindingRule("serious"),
    "one-class": FindingRule("serious"),
    "scores-reversed": FindingRule("serious"),
    "nothing-flagged": FindingRule("serious", ("one-class",)),
    "no-better-than-guessing": FindingRule("serious", ("nothing-flagged",)),
    "too-good-to-be-true": FindingRule("serious"),
    "repeated-ids": FindingRule("warning"),
    "outcomes-still-arriving": FindingRule("warning"),
    "rows-left-out": FindingRule("warning", ("truth-only-for-alerts",)),
    "no-misses": FindingRule("warning"),
    "goal-out-of-reach": FindingRule("warning", ("one-class",)),
    "changed-over-time": FindingRule("warning"),
    "outputs-moved": FindingRule("warning"),
    "group-gap": FindingRule("warning"),
    "weak-spot": FindingRule("warning"),
    "few-positives": FindingRule("warning", ("one-class", "no-better-than-guessing")),
    "accuracy-misleads": FindingRule("warning", ("one-class", "nothing-flagged", "few-positives", "changed-over-time")),
    "cutoff-chosen-here": FindingRule("warning", ("one-class",)),
    "miscalibrated": FindingRule("warning", ("scores-reversed", "no-better-than-guessing")),
    "mix-shift": FindingRule("note"),
    "groups-differ": FindingRule("note"),
    "repeated-cases": FindingRule("note"),
    "unanswered-counted-wrong": FindingRule("note"),
    "weight-not-used": FindingRule("note"),
    "paired-by-order": FindingRule("note"),
    "labels-merged": FindingRule("note"),
}


def collect_findings(evaluation: AnyEvaluation, model: AnyModel, check_model: ModelCheck) -> tuple[Finding, ...]:
    """Return the findings about the rows of `evaluation` and about `model`, most serious first.

    A serious fault in any other model undermines the comparison, so it is included as a warning.
    """

    def run_model_checks(checked_model: AnyModel) -> list[Finding]:
        return [*check_model(checked_model, evaluation.settings), *_check_breakdowns(checked_model)]

    findings = _link_explanations([*_check_rows(evaluation.data.provenance, model), *run_model_checks(model)])
    for other_model in evaluation.models:
        if other_model.index != model.index:
            findings += [
                replace(finding, severity="warning", is_other_model=True)
                for finding in _link_explanations(run_model_checks(other_model))
                if finding.severity == "serious" and finding.code not in _SHARED_CODES
            ]
    return _sort_findings(remove_label_delay_artifacts(findings, model.breakdowns.trend))


def add_error_slice_finding(
    findings: Sequence[Finding], search: ErrorSliceSearch | None, model: AnyModel
) -> tuple[Finding, ...]:
    """Return `findings` with one for the costliest slice that `search` found for `model`."""
    slices = search.slices[:1] if search else ()
    added = [replace(_create_finding("weak-spot", model), error_slice=error_slice) for error_slice in slices]
    return _sort_findings([*findings, *added])


def remove_label_delay_artifacts(findings: Iterable[Finding], trend: Trend | None) -> list[Finding]:
    """Return `findings` without a miscalibration that the label delay in the whole file's `trend` accounts for."""
    return [
        finding
        for finding in findings
        if not (finding.code == "miscalibrated" and is_explained_by_label_delay(finding.model, trend))
    ]


def _create_finding(code: str, model: AnyModel, is_note: bool = False) -> Finding:
    return Finding(code, "note" if is_note else FINDING_RULES[code].severity, model)


def _sort_findings(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    codes = list(FINDING_RULES)
    return tuple(sorted(findings, key=lambda item: (_SEVERITY_ORDER.index(item.severity), codes.index(item.code))))


def _link_explanations(findings: Sequence[Finding]) -> list[Finding]:
    codes, linked = {finding.code for finding in findings}, []
    for finding in findings:
        explanation = next((code for code in FINDING_RULES[finding.code].explained_by if code in codes), None)
        linked.append(replace(finding, explained_by=explanation))
    return linked


def _check_rows(provenance: Provenance, model: AnyModel) -> Iterator[Finding]:
    if severity := _rate_excluded_rows(provenance, model):
        yield Finding("rows-left-out", severity, model)
    if provenance.duplicate_id_count:
        is_clustered_by_id = provenance.cluster is not None and provenance.cluster.column == provenance.columns["id"]
        yield _create_finding("repeated-ids", model, is_note=is_clustered_by_id)
    notes = {
        "repeated-cases": provenance.repeat_count > 1,
        "unanswered-counted-wrong": provenance.missing_as_wrong_count,
        "weight-not-used": provenance.notes.unused_weight_column,
        "paired-by-order": provenance.notes.is_joined_by_position,
        "labels-merged": provenance.notes.merged_labels,
    }
    yield from (_create_finding(code, model) for code, applies in notes.items() if applies)


def _rate_excluded_rows(provenance: Provenance, model: AnyModel) -> Severity | None:
    excluded_counts, trend = provenance.excluded_row_counts, model.breakdowns.trend
    excluded_count = sum(excluded_counts.values()) + provenance.unmatched_truth_count
    if not excluded_count:
        return None
    is_label_delay = trend and trend.label_delay and trend.label_delay.signal is LabelDelaySignal.MISSING_LABELS
    if is_label_delay and set(excluded_counts) <= {"no_truth", "no_partner"}:
        return "note"
    row_count = provenance.rows_used + excluded_count
    # Missing labels are common, but a model that mostly gives no prediction has not been tested.
    if excluded_counts.get("no_prediction", 0) > _SERIOUS_MISSING_PREDICTION_SHARE * row_count:
        return "serious"
    return "warning" if excluded_count / row_count > MIN_EXCLUDED_SHARE else "note"


def _check_breakdowns(model: AnyModel) -> Iterator[Finding]:
    subgroups, trend = model.breakdowns.subgroup_analysis, model.breakdowns.trend
    if subgroups.disparities:
        yield _create_finding("group-gap", model)
    if subgroups.explained_by_base_rate:
        yield _create_finding("groups-differ", model)
    if trend and trend.label_delay:
        yield _create_finding("outcomes-still-arriving", model)
    if trend and trend.changes:
        is_degradation = trend.verdict in (TrendVerdict.WORSE, TrendVerdict.TRADED)
        yield _create_finding("changed-over-time", model, is_note=not is_degradation)
    if trend and trend.mix_shift:
        yield _create_finding("mix-shift", model)
    if trend and trend.has_unexplained_drift:
        yield _create_finding("outputs-moved", model)


def check_binary_model(model: BinaryModel, settings: Settings) -> Iterator[Finding]:
    """Yield the findings that are specific to the binary `model`."""
    counts, detail = model.outcomes, model.detail
    minority_size = get_minority_effective_size(counts)
    if model.skill in _SKILL_CODES:
        yield _create_finding(_SKILL_CODES[model.skill], model)
    if max(counts.positives, counts.negatives) / counts.total >= MAJORITY_SHARE_THRESHOLD:
        minority_rate = counts.compute_metric("true_negative_rate" if counts.positives > counts.negatives else "recall")
        accuracy = counts.compute_metric("accuracy") or 0
        is_misleading = minority_rate is not None and accuracy - minority_rate >= _MISLEADING_BINARY_ACCURACY
        yield _create_finding("accuracy-misleads", model, is_note=not is_misleading)
    # Without scores, unverified cases look the same as a model with perfect recall and low precision.
    has_no_misses = (
        not counts.fn
        and counts.tp >= _MIN_TRUE_POSITIVES_WITHOUT_MISS
        and counts.fp >= counts.tp / 10
        and counts.tn > 0
    )
    is_nearly_perfect = (model.metrics["roc_auc"].value or 0) >= _SUSPICIOUS_ROC_AUC
    checks = {
        "nothing-flagged": not counts.predicted_positive_count,
        "too-good-to-be-true": minority_size >= MIN_CASE_COUNT and is_nearly_perfect,
        "no-misses": has_no_misses and not detail.scores and not settings.checked,
        "few-positives": 0 < minority_size < MIN_CASE_COUNT,
        "cutoff-chosen-here": detail.threshold_source is ThresholdSource.TUNED,
        "miscalibrated": detail.calibration is not None and detail.calibration.is_miscalibrated,
    }
    yield from (_create_finding(code, model) for code, applies in checks.items() if applies)
    yield from (replace(_create_finding("goal-out-of-reach", model), goal=goal) for goal in detail.unreachable_goals)


def check_alerts_only_model(model: BinaryModel, settings: Settings) -> Iterator[Finding]:
    """Yield the only finding about `model` that holds where just the predicted positives were verified."""
    if model.detail.verification_bias:
        yield _create_finding("truth-only-for-alerts", model)


def check_multiclass_model(model: MulticlassModel, settings: Settings) -> Iterator[Finding]:
    """Yield the findings that are specific to the multiclass `model`."""
    detail, values = model.detail, {name: estimate.value or 0 for name, estimate in model.metrics.items()}
    if model.skill in _SKILL_CODES:
        yield _create_finding(_SKILL_CODES[model.skill], model)
    # With many classes, ROC AUC is near 1 for any good model, so accuracy must be too.
    if not detail.small_classes and min(values["roc_auc"], values["accuracy"]) >= _SUSPICIOUS_ROC_AUC:
        yield _create_finding("too-good-to-be-true", model)
    if detail.majority_share >= MAJORITY_SHARE_THRESHOLD:
        is_misleading = values["accuracy"] - values["balanced_accuracy"] >= _MISLEADING_MULTICLASS_ACCURACY
        yield _create_finding("accuracy-misleads", model, is_note=not is_misleading)
    if detail.calibration and detail.calibration.is_miscalibrated:
        yield _create_finding("miscalibrated", model)
    if detail.small_classes:
        yield _create_finding("few-positives", model)
