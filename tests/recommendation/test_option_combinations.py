"""Every goal, limit and cost, alone and with every other, takes effect, is named as overruled, or is refused."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from helpers import get_report_prose, make_binary_predictions, make_multiclass_predictions

import reportgen
from reportgen.errors import OptionError
from reportgen.recommendation.result import Action, Reason
from reportgen.settings import OPTIONS, format_flag

OPTION_SETS = {
    "threshold": {"threshold": 0.7},
    "beta": {"beta": 3},
    "min_recall": {"min_recall": 0.93},
    "min_precision": {"min_precision": 0.92},
    "min_accuracy": {"min_accuracy": 0.95},
    "capacity": {"capacity": "20%"},
    "volume": {"volume": "9000/month"},
    "prevalence": {"prevalence": 0.1},
    "currency": {"currency": "EUR"},
    "error_costs": {"cost_miss": 60, "cost_false_alarm": 20},
    "action_costs": {"cost_miss": 100, "cost_action": 10, "success_rate": 0.4},
    "amounts": {"amount": "value", "cost_false_alarm": 70},
}
# The text by which a recommendation names a goal or limit.
GOAL_TEXTS = {"min_recall": "93%", "min_precision": "92%", "min_accuracy": "95%", "capacity": "limit"}
COST_SETS = ("error_costs", "action_costs", "amounts")
COMBINATIONS = [
    names for size in (1, 2) for names in combinations(OPTION_SETS, size) if not (size > 1 and {*names} <= {*COST_SETS})
]


@cache
def make_table(kind):
    if kind == "multiclass":
        return make_multiclass_predictions().assign(value=5.5)
    table = make_binary_predictions(1500, separation=2)
    table["value"] = np.random.default_rng(1).uniform(5, 400, len(table))
    return table if kind == "scores" else table.assign(predicted=(table.pop("score") > 0.5).astype(int))


@cache
def build_report(kind, names):
    """Return the report for the option sets `names`, or the OptionError that refuses them."""
    options = {option: value for name in names for option, value in OPTION_SETS[name].items()}
    try:
        return reportgen.build(make_table(kind), **options)
    except OptionError as error:
        return error


@cache
def get_report_text(kind, names):
    report = build_report(kind, names)
    return [*get_report_prose(report), report.to_dict()["models"]]


def is_effective_or_overruled(kind, names, name):
    """Return whether the option set `name` has a visible result in the report for all of `names`."""
    report, other_names = build_report(kind, names), tuple(other for other in names if other != name)
    recommendation, text = report.analysis.recommendation, report.recommendation.text
    # Rejecting the model overrules every goal for its threshold.
    if name in GOAL_TEXTS and recommendation.reason is not Reason.UNPROFITABLE:
        return GOAL_TEXTS[name] in text or recommendation.action is Action.DO_NOT_USE
    baseline = build_report(kind, other_names)
    if isinstance(baseline, OptionError):
        return True
    if name == "beta" and kind == "scores" and recommendation.action is not Action.DO_NOT_USE:
        return report.recommendation != baseline.recommendation or recommendation.action is Action.DEPENDS
    return name in GOAL_TEXTS or get_report_text(kind, names) != get_report_text(kind, other_names)


def test_the_option_sets_cover_every_threshold_option():
    covered_options = {option for options in OPTION_SETS.values() for option in options}
    assert covered_options >= {name for name, option in OPTIONS.items() if option.group == "Cut-off"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["scores", "labels", "multiclass"])
def test_no_option_is_dropped_silently(kind):
    dropped = []
    for names in COMBINATIONS:
        report = build_report(kind, names)
        if isinstance(report, OptionError):
            assert any(format_flag(option) in str(report) for name in names for option in OPTION_SETS[name])
        else:
            dropped += [(name, names) for name in names if not is_effective_or_overruled(kind, names, name)]
    assert dropped == []


@pytest.mark.parametrize(
    ("kind", "options", "flag"),
    [
        ("scores", {"currency": "EUR"}, "--currency"),
        ("multiclass", {"volume": "9000/month"}, "--volume"),
        ("multiclass", {"checked": "alerts"}, "--checked alerts"),
    ],
)
def test_an_option_with_no_effect_is_refused(kind, options, flag):
    with pytest.raises(OptionError, match=flag):
        reportgen.build(make_table(kind), **options)


def test_the_same_options_are_accepted_where_they_have_an_effect():
    assert "EUR" in build_report("scores", ("currency", "error_costs")).recommendation.text
    report = reportgen.build(make_table("multiclass"), positive="a", volume="9000/month")
    assert any("a month" in text for text in get_report_prose(report))


@pytest.mark.parametrize("goal", [{}, {"min_recall": 0.93}, {"min_precision": 0.92}])
def test_an_unmet_goal_does_not_make_a_loss_profitable(goal):
    # Each alert costs more than the miss that it can prevent.
    report = reportgen.build(make_table("labels"), cost_miss=20, cost_action=30, **goal)
    assert report.analysis.recommendation.action is Action.DO_NOT_USE
