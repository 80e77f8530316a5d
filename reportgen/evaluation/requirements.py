"""Parsing and checking `--require` rules, such as recall>=0.8 and steady."""

import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from reportgen.errors import OptionError, quote_text, suggest_name
from reportgen.evaluation.result import Metrics, Requirement, UncheckedCause
from reportgen.evaluation.skill import MIN_CASE_COUNT
from reportgen.settings import Settings
from reportgen.stats.confusion_matrix import BinaryConfusionMatrix
from reportgen.stats.metrics import BINARY_METRICS, METRIC_ALIASES, METRICS, MULTICLASS_METRICS

STEADY = "steady"
# Below this, even a confidence interval that clears the bound is no evidence, since its approximation fails.
_MIN_CASES_FOR_CLEAR_PASS = 5
_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_RULE_PATTERN = re.compile(r"\s*([\w +-]+?)\s*(>=|<=|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?|\s*%)?)\s*")


def parse_requirements(settings: Settings) -> list[Requirement]:
    """Return the unchecked requirements for `settings.require`."""
    requirements = [_parse_rule(rule) for rule in settings.require]
    if any(requirement.metric == STEADY for requirement in requirements) and not (settings.date or settings.history):
        raise OptionError("--require steady also needs --date or --history, to detect change over time.")
    return requirements


def _parse_rule(rule: str) -> Requirement:
    if rule.strip().lower() == STEADY:
        return Requirement(STEADY, STEADY, "", 0)
    match = _RULE_PATTERN.fullmatch(rule.replace("≥", ">=").replace("≤", "<="))
    if not match:
        raise OptionError(f'--require must be steady or look like "recall>=0.8", in quotes, not {quote_text(rule)}.')
    name, known_names = re.sub("[ -]", "_", match[1].lower()), dict.fromkeys(BINARY_METRICS + MULTICLASS_METRICS)
    name = METRIC_ALIASES.get(name, name)
    if name not in known_names:
        raise OptionError(
            f"--require: there is no metric {quote_text(name)}.{suggest_name(name, known_names)} "
            f"Use one of: {', '.join(known_names)}."
        )
    bound, metric = float(match[3].replace(" ", "").replace("%", "e-2")), METRICS[name]
    if not metric.min_value <= bound <= metric.max_value:
        raise OptionError(
            f"--require {quote_text(rule)}: {name} runs from {metric.min_value:g} to {metric.max_value:g}. "
            "Write 80% as 0.8 or 80%."
        )
    return Requirement(rule, name, match[2], bound)


def satisfies_bound(requirement: Requirement, values: Any) -> Any:
    """Return whether a number, or each of an array of `values`, satisfies `requirement`, ignoring rounding error."""
    bound = requirement.bound
    return _OPERATORS[requirement.operator](np.where(np.isclose(values, bound, 1e-12, 0), bound, values), bound)


def check_requirement(requirement: Requirement, metrics: Metrics) -> Requirement:
    """Return `requirement` with its result on `metrics`. It stays unchecked if its metric has no value."""
    estimate = metrics.get(requirement.metric)
    if estimate is None or estimate.value is None:
        return mark_unchecked(requirement, UncheckedCause.UNDEFINED_METRIC)
    return replace(
        requirement,
        value=estimate.value,
        lower_bound=estimate.low,
        upper_bound=estimate.high,
        met=bool(satisfies_bound(requirement, estimate.value)),
        too_close=not (estimate.is_above(requirement.bound) or estimate.is_below(requirement.bound)),
        unchecked_cause=None,
    )


def mark_unchecked(requirement: Requirement, cause: UncheckedCause) -> Requirement:
    """Return `requirement` as neither met nor missed, because of `cause`."""
    return replace(requirement, met=None, too_close=False, unchecked_cause=cause)


def require_sample_size(checked: Requirement, sample_size: float) -> Requirement:
    """Return `checked` as unchecked if it passed on an effective `sample_size` that is too small to show that."""
    min_size = MIN_CASE_COUNT if checked.too_close else _MIN_CASES_FOR_CLEAR_PASS
    return mark_unchecked(checked, UncheckedCause.TOO_FEW_CASES) if checked.met and sample_size < min_size else checked


def adjust_for_missing_predictions(checked: Requirement, strict: Requirement) -> Requirement:
    """Return `checked` as unmet if `strict`, the same rule with missing predictions counted as errors, is unmet."""
    if checked.met and strict.met is False:
        return replace(checked, met=False, too_close=False, value_with_missing_predictions=strict.value)
    return checked


def add_implied_goals(
    settings: Settings, requirements: Sequence[Requirement], counts: BinaryConfusionMatrix
) -> Settings:
    """Return `settings` with a goal for each recall or precision requirement that `counts` fail.

    The report then says which threshold would meet it.
    """
    if settings.prevalence and counts.positives and counts.negatives:
        counts = counts.rescale_to_prevalence(settings.prevalence)
    for requirement in requirements:
        goal = f"min_{requirement.metric}"
        can_be_goal = goal in ("min_recall", "min_precision")
        if can_be_goal and ">" in requirement.operator and requirement.bound > 0 and not getattr(settings, goal):
            checked = check_requirement(requirement, counts.estimate_metrics([requirement.metric]))
            changes: dict[str, Any] = {goal: requirement.bound} if checked.met is False else {}
            settings = replace(settings, **changes)
    return settings


def get_accuracy_goal(settings: Settings, requirements: Sequence[Requirement]) -> float | None:
    """Return `--min-accuracy`, or else the highest bound of the accuracy `requirements` that are unmet."""
    unmet_bounds = [
        requirement.bound
        for requirement in requirements
        if requirement.metric == "accuracy" and ">" in requirement.operator and requirement.met is False
    ]
    return settings.min_accuracy or max(unmet_bounds, default=None)
