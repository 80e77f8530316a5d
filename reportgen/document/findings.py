"""The title and text of each finding."""

from collections.abc import Callable
from functools import partial

from reportgen.document.context import (
    FindingDescriber,
    FindingText,
    ReportContext,
    build_answers_variable,
    build_counts_variable,
    build_data_variable,
    build_estimate_variable,
    build_metrics_variable,
)
from reportgen.document.phrases import (
    LABEL_DELAY_VARIANTS,
    TREND_VERDICT_VARIANTS,
    TrendDescriber,
    describe_base_rate_effect,
    describe_calibration_example,
    describe_disparity,
    describe_excluded_rows,
    describe_proportion,
    describe_slice_conditions,
    describe_slice_result,
)
from reportgen.evaluation.binary_result import BinaryModel, VerificationSignal
from reportgen.evaluation.findings import BREAKDOWN_CODES
from reportgen.evaluation.multiclass_result import MulticlassModel
from reportgen.evaluation.result import AnyEvaluation, Finding, Skill
from reportgen.evaluation.skill import MIN_CASE_COUNT, get_effective_class_sizes, get_minority_effective_size
from reportgen.evaluation.trend_result import Trend
from reportgen.evaluation.verification_bias import AUDIT_TARGET_RECALL
from reportgen.i18n.formatter import MessageFormatter

_MAX_SPELLING_EXAMPLES = 4
_VERIFICATION_SIGNAL_VARIANTS = {
    VerificationSignal.CODED_NEGATIVE: "negative",
    VerificationSignal.MISSING_LABELS: "blank",
    VerificationSignal.DECLARED: "told",
}


def describe_finding(finding: Finding, context: ReportContext, evaluation: AnyEvaluation | None = None) -> FindingText:
    """Return the title and body of `finding`, which came from `evaluation`.

    The default is the evaluation of `context`, or that of the whole file if `finding` needs groups or periods.
    """
    evaluation = evaluation or (context.analysis.evaluation if finding.code in BREAKDOWN_CODES else context.evaluation)
    messages = context.messages.bind_namespace(
        "findings",
        metrics=build_metrics_variable(finding.model.metrics),
        data=build_data_variable(evaluation.data, context.messages),
    )
    describe = context.finding_describers.get(finding.code) or _SHARED_DESCRIBERS[finding.code]
    description = describe(finding, evaluation, messages)
    if not finding.is_other_model:
        return description
    title = messages.format("other_model", name=finding.model.name, title=description.title)
    return FindingText(title, description.body)


def format_finding(messages: MessageFormatter, message_id: str, variant: str | None = None) -> FindingText:
    """Format the title `message_id`_title, and the body `message_id` or its `variant`."""
    return FindingText(messages.format(f"{message_id}_title"), messages.format(message_id, variant))


def _describe_row_exclusion(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    excluded_count = sum(evaluation.data.provenance.excluded_row_counts.values())
    title = messages.format("left_out_title", "rows" if excluded_count else "outcomes", excluded_count=excluded_count)
    return FindingText(title, messages.format("left_out", causes=describe_excluded_rows(evaluation.data, messages)))


def _describe_duplicate_ids(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    messages = messages.bind_values(duplicate_count=evaluation.data.provenance.duplicate_id_count)
    # The finding is only a note if the ids are the clusters, which the confidence intervals account for.
    return format_finding(messages, "repeated_ids", "allowed_for" if finding.severity == "note" else "ignored")


def _describe_repeated_cases(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    return format_finding(messages.bind_values(repeat_count=evaluation.data.provenance.repeat_count), "repeated_cases")


def _describe_missing_as_wrong(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    case_count = evaluation.data.provenance.missing_as_wrong_count
    return format_finding(messages.bind_values(case_count=case_count), "counted_wrong")


def _describe_unused_weight(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    column = evaluation.data.provenance.notes.unused_weight_column
    return format_finding(messages.bind_values(column=column), "unused_weight")


def _describe_positional_join(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "by_order")


def _describe_merged_labels(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    merged_labels = evaluation.data.provenance.notes.merged_labels
    spellings = merged_labels[0][:_MAX_SPELLING_EXAMPLES]
    return format_finding(messages.bind_values(spellings=spellings, class_count=len(merged_labels)), "merged")


def _describe_group_disparity(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    disparity = finding.model.breakdowns.subgroup_analysis.disparities[0]
    variant = "worse" if disparity.is_worse else "better"
    title = messages.format("group_gap_title", variant, column=disparity.column, group=disparity.group)
    return FindingText(title, describe_disparity(disparity, messages, "there"))


def _describe_base_rate_difference(
    finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter
) -> FindingText:
    disparity, base_rate_disparity = finding.model.breakdowns.subgroup_analysis.explained_by_base_rate[0]
    text = describe_base_rate_effect(disparity, base_rate_disparity, messages)
    return format_finding(messages.bind_values(text=text), "groups_differ")


def _describe_error_slice(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    assert finding.error_slice
    title = messages.format("spots.finding", conditions=describe_slice_conditions(finding.error_slice, messages))
    return FindingText(title, describe_slice_result(finding.error_slice, messages))


def _get_trend_and_describer(
    finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter
) -> tuple[Trend, TrendDescriber]:
    trend, dates = finding.model.breakdowns.trend, evaluation.data.dates
    assert trend and dates
    return trend, TrendDescriber(messages, dates.period)


def _describe_label_delay(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    trend, describer = _get_trend_and_describer(finding, evaluation, messages)
    assert trend.label_delay
    title = messages.format("late_title", LABEL_DELAY_VARIANTS[trend.label_delay.signal])
    return FindingText(title, describer.describe_label_delay(trend.label_delay))


def _describe_metric_changes(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    trend, describer = _get_trend_and_describer(finding, evaluation, messages)
    title = messages.format("changed_title", TREND_VERDICT_VARIANTS[trend.verdict])
    return FindingText(title, describer.describe_changes(trend.changes))


def _describe_mix_shift(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    trend, describer = _get_trend_and_describer(finding, evaluation, messages)
    assert trend.mix_shift
    title = messages.format("mix_title", "hides" if trend.mix_shift.change.is_standardized else "explains")
    return FindingText(title, describer.describe_mix_shift(trend.mix_shift))


def _describe_prediction_drift(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    trend, describer = _get_trend_and_describer(finding, evaluation, messages)
    return FindingText(messages.format("outputs_title"), describer.describe_drift(trend.drifts[0]))


_SHARED_DESCRIBERS: dict[str, FindingDescriber] = {
    "rows-left-out": _describe_row_exclusion,
    "repeated-ids": _describe_duplicate_ids,
    "repeated-cases": _describe_repeated_cases,
    "unanswered-counted-wrong": _describe_missing_as_wrong,
    "weight-not-used": _describe_unused_weight,
    "paired-by-order": _describe_positional_join,
    "labels-merged": _describe_merged_labels,
    "group-gap": _describe_group_disparity,
    "groups-differ": _describe_base_rate_difference,
    "weak-spot": _describe_error_slice,
    "outcomes-still-arriving": _describe_label_delay,
    "changed-over-time": _describe_metric_changes,
    "mix-shift": _describe_mix_shift,
    "outputs-moved": _describe_prediction_drift,
}


def _describe_binary_model(
    describe: Callable[[BinaryModel, MessageFormatter], FindingText],
    finding: Finding,
    evaluation: AnyEvaluation,
    messages: MessageFormatter,
) -> FindingText:
    """Call `describe`, which needs only the model of `finding`, with the binary variables bound."""
    return describe(finding.model, _bind_binary_variables(finding.model, messages))


def _bind_binary_variables(model: BinaryModel, messages: MessageFormatter) -> MessageFormatter:
    return messages.bind_values(counts=build_counts_variable(model.outcomes), min_case_count=MIN_CASE_COUNT)


def _describe_single_class(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "one_class", "no_negatives" if model.outcomes.positives else "no_positives")


def _describe_reversed_scores(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "reversed", "scores" if model.detail.scores else "labels")


def _describe_chance_level(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    if model.skill is Skill.UNDETERMINED:
        return format_finding(messages, "unclear")
    return format_finding(messages, "guessing", "scores" if model.detail.scores else "labels")


def _describe_nothing_flagged(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    counts = model.outcomes
    has_skill = model.skill is Skill.BETTER_THAN_CHANCE
    is_ranking_tested = bool(model.detail.scores and counts.positives and counts.negatives)
    body = messages.format_parts(
        "nothing_flagged",
        accuracy=bool(counts.positives),
        skill=has_skill,
        no_skill=is_ranking_tested and not has_skill,
        untested=not counts.positives,
    )
    return FindingText(messages.format("nothing_flagged_title"), body)


def _describe_suspected_leakage(model: object, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "too_good")


def _describe_no_false_negatives(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "no_misses")


def _describe_misleading_accuracy(
    finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter
) -> FindingText:
    model: BinaryModel = finding.model
    counts = model.outcomes
    majority_share = max(counts.positives, counts.negatives) / counts.total
    messages = _bind_binary_variables(model, messages).bind_values(majority_share=majority_share)
    if counts.positives > counts.negatives:
        body = messages.format_parts("accuracy_mostly_positive", compared=True, negatives=bool(counts.negatives))
        return FindingText(messages.format("accuracy_mostly_positive_title"), body)
    # The finding is a warning only if accuracy hides a low recall.
    if finding.severity == "warning":
        miss_rate = describe_proportion(counts.fn / counts.positives, messages)
        title = messages.format("accuracy_title", "misses_some" if counts.tp else "misses_all", miss_rate=miss_rate)
    else:
        title = messages.format("accuracy_title", "says_little")
    return FindingText(title, messages.format("accuracy"))


def _describe_small_minority(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    counts = model.outcomes
    effective_size = get_minority_effective_size(counts)
    is_positive = effective_size == get_effective_class_sizes(counts)[0]
    messages = messages.bind_values(
        effective_size=effective_size,
        minority=messages.event if is_positive else messages.other,
        flagged_rate=build_estimate_variable(model.metrics["recall" if is_positive else "false_positive_rate"]),
    )
    if counts.jackknife_groups is not None and effective_size < min(counts.positives, counts.negatives):
        variant = "clustered"
    else:
        variant = "weighted" if counts.is_weighted else "counted"
    return FindingText(messages.format("few_title", variant), messages.format("few"))


def _describe_tuned_threshold(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    corrected = model.detail.optimism_corrected
    if corrected is not None:
        messages = messages.bind_values(expected_recall=corrected.recall, expected_precision=corrected.precision)
    body = messages.format_parts("tuned", why=True, outlook=corrected is not None, ask=True)
    return FindingText(messages.format("tuned_title"), body)


def _describe_miscalibration(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    assert model.detail.calibration
    example = describe_calibration_example(model.detail.calibration, messages)
    return format_finding(messages.bind_values(example=example), "miscalibrated")


def _describe_unreachable_goal(finding: Finding, evaluation: AnyEvaluation, messages: MessageFormatter) -> FindingText:
    assert finding.goal
    model: BinaryModel = finding.model
    closest_point = model.detail.unreachable_goals[finding.goal]
    variant = None
    if finding.goal == "min_precision":
        if not closest_point.projected_counts.predicted_positive_count:
            variant = "no_alerts"
        else:
            variant = "labels" if closest_point.threshold is None else "scores"
    messages = _bind_binary_variables(model, messages).bind_values(
        closest=build_counts_variable(closest_point.projected_counts), capacity=evaluation.population.capacity
    )
    return format_finding(messages, f"unreached_{finding.goal}", variant)


def _describe_verification_bias(model: BinaryModel, messages: MessageFormatter) -> FindingText:
    bias = model.detail.verification_bias
    assert bias
    messages = messages.bind_namespace(
        "unchecked",
        unflagged_count=bias.predicted_negative_count,
        sampled_count=bias.audited_count,
        sample_size=bias.required_audit_size,
        min_recall=AUDIT_TARGET_RECALL,
    )
    signal_variant = _VERIFICATION_SIGNAL_VARIANTS[bias.signal]
    if bias.audited_count:
        cause_variant, audit_variant = "sampled", "weigh"
    else:
        cause_variant = signal_variant
        audit_variant = "some" if bias.required_audit_size < bias.predicted_negative_count else "all"
    sentences = [
        messages.format("why", cause_variant),
        messages.format("check", audit_variant),
        messages.format("insist") if bias.signal is VerificationSignal.CODED_NEGATIVE else "",
    ]
    return FindingText(messages.format("title", signal_variant), " ".join(filter(None, sentences)))


# These use partial rather than closures, so that a Report can be pickled.
BINARY_FINDING_DESCRIBERS: dict[str, FindingDescriber] = {
    "truth-only-for-alerts": partial(_describe_binary_model, _describe_verification_bias),
    "one-class": partial(_describe_binary_model, _describe_single_class),
    "scores-reversed": partial(_describe_binary_model, _describe_reversed_scores),
    "nothing-flagged": partial(_describe_binary_model, _describe_nothing_flagged),
    "no-better-than-guessing": partial(_describe_binary_model, _describe_chance_level),
    "too-good-to-be-true": partial(_describe_binary_model, _describe_suspected_leakage),
    "no-misses": partial(_describe_binary_model, _describe_no_false_negatives),
    "goal-out-of-reach": _describe_unreachable_goal,
    "few-positives": partial(_describe_binary_model, _describe_small_minority),
    "accuracy-misleads": _describe_misleading_accuracy,
    "cutoff-chosen-here": partial(_describe_binary_model, _describe_tuned_threshold),
    "miscalibrated": partial(_describe_binary_model, _describe_miscalibration),
}


def _describe_multiclass_model(
    describe: Callable[[MulticlassModel, MessageFormatter], FindingText],
    finding: Finding,
    evaluation: AnyEvaluation,
    messages: MessageFormatter,
) -> FindingText:
    """Call `describe`, which needs only the model of `finding`, with the multiclass variables bound."""
    model: MulticlassModel = finding.model
    messages = messages.bind_values(
        answers=build_answers_variable(model.outcomes),
        chance_level=model.detail.chance_level,
        majority_class=model.detail.majority_class,
        majority_share=model.detail.majority_share,
        min_case_count=MIN_CASE_COUNT,
    )
    return describe(model, messages)


def _describe_multiclass_single_class(model: MulticlassModel, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "one_of_many")


def _describe_multiclass_reversed_scores(model: MulticlassModel, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "reversed_many", "labels" if model.metrics["roc_auc"].value is None else "scores")


def _describe_multiclass_chance_level(model: MulticlassModel, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "unclear_many" if model.skill is Skill.UNDETERMINED else "guessing_many")


def _describe_multiclass_misleading_accuracy(model: MulticlassModel, messages: MessageFormatter) -> FindingText:
    return format_finding(messages, "accuracy_many")


def _describe_multiclass_miscalibration(model: MulticlassModel, messages: MessageFormatter) -> FindingText:
    assert model.detail.calibration
    example = describe_calibration_example(model.detail.calibration, messages, "confidence.example")
    return format_finding(messages.bind_values(example=example), "miscalibrated_many")


def _describe_small_classes(model: MulticlassModel, messages: MessageFormatter) -> FindingText:
    classes, small_classes = model.detail.classes, model.detail.small_classes
    messages = messages.bind_values(
        class_count=len(small_classes),
        smallest_class=small_classes[0],
        smallest_class_size=classes[small_classes[0]].outcomes.positives,
    )
    title = messages.format("few_many_title", "all" if len(small_classes) == len(classes) else "some")
    return FindingText(title, messages.format("few_many"))


MULTICLASS_FINDING_DESCRIBERS: dict[str, FindingDescriber] = {
    "one-class": partial(_describe_multiclass_model, _describe_multiclass_single_class),
    "scores-reversed": partial(_describe_multiclass_model, _describe_multiclass_reversed_scores),
    "no-better-than-guessing": partial(_describe_multiclass_model, _describe_multiclass_chance_level),
    "too-good-to-be-true": partial(_describe_multiclass_model, _describe_suspected_leakage),
    "few-positives": partial(_describe_multiclass_model, _describe_small_classes),
    "accuracy-misleads": partial(_describe_multiclass_model, _describe_multiclass_misleading_accuracy),
    "miscalibrated": partial(_describe_multiclass_model, _describe_multiclass_miscalibration),
}
